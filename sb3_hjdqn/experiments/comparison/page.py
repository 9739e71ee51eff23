"""What a comparison leaves: `results.csv` with a row per run, and `index.html`."""

import json
import math
from collections import defaultdict
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from sb3_hjdqn import formats, storage
from sb3_hjdqn.experiments import figures
from sb3_hjdqn.experiments.comparison.plan import Result, Run
from sb3_hjdqn.experiments.comparison.summary import GOOD_RATIO, Summary, first_good, interquartile_mean
from sb3_hjdqn.experiments.report import TEMPLATES

COLUMNS = [
    *("algo", "env", "seed", "status", "cost_ratio", "seconds", "wall_seconds", "steps", "cost", "optimal_cost"),
    *("uncontrolled_ratio", "seconds_to_1.05", "steps_to_1.05", "error", "folder", "hyperparams", "versions"),
    *("cost_ratio_error", "ratio_version", "reference", "reference_cost", "no_optimum"),
]
CLOCKS = {"steps": "solver steps", "cpu_seconds": "CPU seconds"}

Drawn = list[tuple[str, str, Summary]]  # each algorithm's colour, name and results


def check_outputs(out: Path) -> None:
    """Refuse to replace a page or a table that no comparison wrote, or a table to which the user has added columns."""
    for path, is_ours in [(out / "index.html", _is_our_page), (out / "results.csv", _is_our_table)]:
        if path.exists() and not is_ours(path.read_text("utf-8-sig", errors="replace")):
            raise FileExistsError(f"{path} is not as `hjdqn compare` writes it: move it, or choose another --out")


def _is_our_page(text: str) -> bool:
    return "<title>Comparison</title>" in text and "interquartile mean of the seeds" in text


def _is_our_table(text: str) -> bool:
    columns = text.partition("\n")[0].split(",")
    return {"algo", "status", "hyperparams"} <= set(columns) <= set(COLUMNS)


def write_results(runs: list[Run], results: list[Result | None], out: Path) -> str:
    """Write both files, and return the summary as text. A result of None is a run that has not ended."""
    check_outputs(out)
    rows = [_row(run, result) for run, result in zip(runs, results, strict=True)]
    as_text = ({name: _as_text(value) for name, value in row.items()} for row in rows)
    storage.write_csv(out / "results.csv", COLUMNS, as_text)

    summaries = summarise(runs, results)
    caveats = {env: each.caveat for env, found in summaries.items() for each in found.values() if each.caveat}
    page = TEMPLATES.get_template("comparison.html").render(
        summaries=summaries,
        caveats=caveats,
        good=GOOD_RATIO,
        curves={env: figures.png(figure) for env, found in summaries.items() if (figure := _curves(found))},
        unfinished=[row for row in rows if row["status"] != "finished"],
        old_ratios=[row for row in rows if row.get("ratio_version") == 1],
        settings={(run.algo, run.env): run for run in runs}.values(),
        versions=sorted({row["versions"] for row in rows if "versions" in row}),
    )
    storage.write_text(out / "index.html", page)
    lines = [
        f"{env:<20} {algo:<16} {summary.ratio if summary.finished else math.nan:>10.4f}"
        f"   {len(summary.finished)} of {summary.planned} runs"
        for env, found in summaries.items()
        for algo, summary in found.items()
    ]
    notes = [f"{env}: {told}" for env, told in caveats.items()]
    return "\n".join(["Final cost ratio, interquartile mean:", *lines, *notes, str(out / "index.html")])


def summarise(runs: list[Run], results: list[Result | None]) -> dict[str, dict[str, Summary]]:
    """By environment, then by algorithm."""
    groups: dict[str, dict[str, list[Result | None]]] = defaultdict(lambda: defaultdict(list))
    for run, result in zip(runs, results, strict=True):
        groups[run.env][run.algo].append(result)
    return {
        env: {
            algo: Summary([result for result in group if result and "error" not in result], len(group))
            for algo, group in by_algo.items()
        }
        for env, by_algo in groups.items()
    }


def _row(run: Run, result: Result | None) -> dict[str, Any]:
    row = {"algo": run.algo, "env": run.env, "seed": run.seed, "hyperparams": json.dumps(run.hyperparams)}
    if result is None:
        return row | {"status": "unfinished"}
    row["folder"] = run.folder(Path()).as_posix()
    if "error" in result:
        return row | {"status": "failed", "error": result["error"]}
    final, good = result["curve"][-1], first_good(result) or {}
    return row | {
        "status": "finished",
        **{name: final.get(name) for name in ("cost_ratio", "cost_ratio_error", "cost", "optimal_cost")},
        "reference_cost": final.get("reference_cost", final.get("optimal_cost")),
        **{name: result.get(name) for name in ("reference", "no_optimum")},
        "ratio_version": final.get("ratio_version", formats.CURVE_VERSION),
        "seconds": round(final["cpu_seconds"], 3),
        "wall_seconds": round(final["seconds"], 3),
        "steps": int(final["steps"]),
        "uncontrolled_ratio": result["uncontrolled_ratio"],
        "seconds_to_1.05": round(good["cpu_seconds"], 3) if good else None,
        "steps_to_1.05": int(good["steps"]) if good else None,
        "versions": json.dumps(result["versions"]),
    }


def _as_text(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


def _curves(summaries: dict[str, Summary]) -> Figure | None:
    drawn = [(f"C{index}", *entry) for index, entry in enumerate(summaries.items()) if entry[1].finished]
    if not drawn:
        return None
    figure, (panels,) = figures.panels(1, 2, 3.8, sharey=True)
    (_draw_costs if drawn[0][2].caveat else _draw_excess)(panels, drawn)
    for panel, label in zip(panels, CLOCKS.values(), strict=True):
        panel.set_xlabel(label)
    panels[1].set_xscale("log")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right upper")
    return figure


def _draw_excess(panels: Any, drawn: Drawn) -> None:
    uncontrolled = drawn[0][2].finished[0]["uncontrolled_ratio"]
    finals = [summary.ratio for _, _, summary in drawn]
    top = 100 * 3 * max([2, *(ratio for ratio in [uncontrolled, *finals] if math.isfinite(ratio))])
    excess = [np.minimum(100 * (summary.along_training("cost_ratio") - 1), 10 * top) for _, _, summary in drawn]
    _draw_bands(panels, drawn, excess)
    for panel in panels:
        if math.isfinite(uncontrolled):
            panel.axhline(100 * (uncontrolled - 1), label="uncontrolled", **figures.LINES["Uncontrolled"])
        panel.axhline(100 * (GOOD_RATIO - 1), color="0.5", linestyle=":", label=f"cost ratio {GOOD_RATIO}")
        panel.axhline(0, label="optimal", **figures.LINES["Optimal"])
    figures.excess_axis(panels[0], min(each.min() for each in excess), top)


def _draw_costs(panels: Any, drawn: Drawn) -> None:
    costs = [summary.along_training("cost") for _, _, summary in drawn]
    _draw_bands(panels, drawn, costs)
    final = drawn[0][2].finished[0]["curve"][-1]
    for panel, (name, line) in product(
        panels, [("uncontrolled_cost", "Uncontrolled"), ("feedback_cost", "Riccati feedback")]
    ):
        if math.isfinite(final.get(name, math.inf)):
            panel.axhline(final[name], label=line, **figures.LINES[line], linestyle="--")
    panels[0].set(ylabel="cost", yscale="log" if min(each.min() for each in costs) > 0 else "linear")


def _draw_bands(panels: Any, drawn: Drawn, values: list[Any]) -> None:
    for panel, clock in zip(panels, CLOCKS, strict=True):
        for (colour, algo, summary), seeds in zip(drawn, values, strict=True):
            x = np.median(summary.along_training(clock), axis=0)
            panel.plot(x, interquartile_mean(seeds), color=colour, linewidth=2, label=algo)
            panel.fill_between(x, seeds.min(axis=0), seeds.max(axis=0), color=colour, alpha=0.15, linewidth=0)
