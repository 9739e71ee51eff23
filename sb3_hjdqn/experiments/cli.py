"""The `hjdqn` command."""

import argparse
import sys
from pathlib import Path

ZOO_COMMANDS = {
    "train": "train or tune any algorithm; takes rl-zoo3's flags (see `hjdqn train --help`)",
    "enjoy": "watch a trained controller; takes rl-zoo3's flags (see `hjdqn enjoy --help`)",
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="hjdqn", description="Learn PDE controllers and measure them against the optimum."
    )
    parser.add_argument("--traceback", action="store_true", help="show where an error came from")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, description in ZOO_COMMANDS.items():
        commands.add_parser(name, help=description, add_help=False)
    report = commands.add_parser("report", help="write RUN_FOLDER/report/index.html and metrics.json")
    report.add_argument("run_folder", type=Path, metavar="RUN_FOLDER", help="such as logs/hjdqn/PDE-Lin1D-v0_1")
    return parser


def _report(folder: Path) -> int:
    if not folder.is_dir():  # before the slow imports
        raise FileNotFoundError(f"the run folder {folder} does not exist")
    from sb3_hjdqn.experiments.runs import report_run

    metrics = report_run(folder)
    print(f"cost {metrics['cost']:.6g}, optimal {metrics['optimal_cost']:.6g}, ratio {metrics['cost_ratio']:.4f}")
    print(folder / "report" / "index.html")
    return 0


def main(arguments: list[str] | None = None) -> int:
    parser = _parser()
    options, flags = parser.parse_known_args(arguments)
    if flags and options.command not in ZOO_COMMANDS:
        parser.error(f"unrecognized arguments: {' '.join(flags)}")
    try:
        if options.command == "report":
            return _report(options.run_folder)
        from sb3_hjdqn.experiments import zoo

        return zoo.run(options.command, flags)
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if options.traceback:
            raise
        print(f"hjdqn: error: {' '.join(str(error).split()) or type(error).__name__}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
