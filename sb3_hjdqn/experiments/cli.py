"""The `hjdqn` command."""

import argparse
import os
import sys
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from sb3_hjdqn.experiments import mpi

ZOO_COMMANDS = {
    "train": "train or tune any algorithm; takes rl-zoo3's flags (see `hjdqn train --help`)",
    "enjoy": "watch a trained controller; takes rl-zoo3's flags (see `hjdqn enjoy --help`)",
}
COMPARED = ["hjdqn", "hjdqn-linear", "td3", "ddpg", "sac", "crossq"]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="hjdqn", description="Learn PDE controllers and measure them against the optimum."
    )
    parser.add_argument("--traceback", action="store_true", help="show where an error came from")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, description in ZOO_COMMANDS.items():
        commands.add_parser(name, help=description, add_help=False)
    report = commands.add_parser("report", help="write RUN_FOLDER/report/index.html and metrics.json")
    export = commands.add_parser("export", help="write a run's whole controller as one ONNX file")
    for each in (report, export):
        each.add_argument("run_folder", type=Path, metavar="RUN_FOLDER", help="such as logs/hjdqn/PDE-Lin1D-v0_1")
    export.add_argument("--out", type=Path, metavar="FILE", help="default: RUN_FOLDER/controller.onnx")
    _add_compare(commands.add_parser("compare", help="train several algorithms, and write a table and curves"))
    return parser


def _add_compare(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--algos", nargs="+", default=COMPARED, help=f"default: {' '.join(COMPARED)}")
    add(
        "--envs",
        nargs="+",
        default=["PDE-Lin1D-v0", "PDE-Lin2D-v0", "AllenCahn-v0"],
        help="default: the thesis's three",
    )
    add("--seeds", type=partial(_count, 1), default=5, help="how many (default: 5)")
    add("--first-seed", type=partial(_count, 0), default=0, help="default: 0")
    add("-n", "--n-timesteps", type=partial(_count, 1), default=20_000, help="solver steps a run (default: 20000)")
    add("--out", type=Path, default=Path("comparison"), metavar="FOLDER", help="default: comparison")
    several = partial(add, nargs="+", action="extend", default=[])
    several("--env-kwargs", metavar="KEY:VALUE", help="options of every environment")
    several("--gym-packages", metavar="MODULE", help="modules that register your problems")
    add("--conf-dir", type=Path, metavar="FOLDER", help="holds ALGO.yml files that replace the packaged ones")
    add("--device", default="cpu", help="PyTorch's device (default: cpu)")
    where = parser.add_mutually_exclusive_group().add_argument
    where("--jobs", type=partial(_count, 1), help="runs at a time on this machine (default: one a core)")
    where("--scheduler", metavar="ADDRESS", help="of an existing Dask cluster")


def _count(least: int, text: str) -> int:
    """A whole number, which may be typed as 2e4."""
    with suppress(ValueError):
        if float(text).is_integer() and float(text) >= least:
            return int(float(text))
    raise argparse.ArgumentTypeError(f"must be a whole number of at least {least}, not {text!r}")


def _compare(options: argparse.Namespace) -> int:
    if find_spec("distributed") is None:
        raise ModuleNotFoundError("compare needs Dask: run `pip install 'sb3-hjdqn[dask]'`")
    from sb3_hjdqn.experiments.comparison.dispatch import compare

    return compare(options)


def _export(folder: Path, path: Path | None) -> int:
    from sb3_hjdqn.experiments.zoo.runs import export_run

    path = folder if path is None else path
    path = path / "controller.onnx" if path.is_dir() else path
    path = path if path.suffix.lower() == ".onnx" else path.with_name(f"{path.name}.onnx")
    export_run(folder, path)
    print(path)
    return 0


def _report(folder: Path) -> int:
    from sb3_hjdqn.experiments.scoring.measures import caveat
    from sb3_hjdqn.experiments.zoo.runs import report_run

    metrics = report_run(folder)
    against = metrics["reference"] if metrics["no_optimum"] else "optimal"
    if told := caveat(metrics["no_optimum"], metrics["reference"]):
        print(told)
    print(f"cost {metrics['cost']:.6g}, {against} {metrics['reference_cost']:.6g}, ratio {metrics['cost_ratio']:.4f}")
    if metrics["episodes"]:
        median, worst = metrics["median_cost_ratio"], metrics["worst_cost_ratio"]
        print(f"over {metrics['draws']} draws of the parameters: median ratio {median:.4f}, worst {worst:.4f}")
    print(folder / "report" / "index.html")
    return 0


def main(arguments: list[str] | None = None) -> int:
    parser = _parser()
    options, flags = parser.parse_known_args(arguments)
    if flags and options.command not in ZOO_COMMANDS:
        parser.error(f"unrecognized arguments: {' '.join(flags)}")
    for variable in filter(mpi.is_launchers, list(os.environ)):
        del os.environ[variable]
    try:
        if "run_folder" in options and not options.run_folder.is_dir():  # before the slow imports
            raise FileNotFoundError(f"the run folder {options.run_folder} does not exist")
        if options.command == "export":
            return _export(options.run_folder, options.out)
        if options.command == "report":
            return _report(options.run_folder)
        if options.command == "compare":
            return _compare(options)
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
