"""Runs the episodes that the report shows, and writes its two files."""

import base64
import json
import math
import os
from pathlib import Path
from statistics import fmean
from typing import Any

import gymnasium as gym
from jinja2 import Environment, PackageLoader
from stable_baselines3.common.vec_env import VecEnv

from pde_envs import Trajectory
from pde_envs.trajectory import Controller, pde_of
from sb3_hjdqn import formats, storage
from sb3_hjdqn.experiments.report import figures
from sb3_hjdqn.experiments.report.q_function import hold_of, q_slices
from sb3_hjdqn.experiments.report.rate_limit import rate_limited_cost
from sb3_hjdqn.experiments.scoring.curve import Curve
from sb3_hjdqn.experiments.scoring.measures import field_errors
from sb3_hjdqn.experiments.scoring.trial import EVALUATION_SEED, FEW_DRAWS, Trial

TEMPLATES = Environment(loader=PackageLoader("sb3_hjdqn.experiments"), autoescape=True)
TEMPLATES.filters["base64"] = lambda data: base64.b64encode(data).decode()


def report(
    model: Controller,
    env: gym.Env[Any, Any] | VecEnv,
    folder: str | os.PathLike[str] = "report",
    *,
    curve: Curve | None = None,
    title: str | None = None,
    seed: int = EVALUATION_SEED,
) -> dict[str, Any]:
    """Write `index.html` and `metrics.json` into `folder`, and return the metrics.

    :param model: Anything with the `predict` of Stable-Baselines3.
    :param curve: `CostRatioCallback.curve`, for the figure along training.
    :param seed: Of a random start and of noise.
    """
    trial = Trial(model, env, seed)
    pde = pde_of(trial.env)
    operators, steps = pde.operators, trial.steps
    horizons = 1 if operators.depends_on_time else 4  # such a problem ends at T, and its data may too
    runs, series, long_runs = {}, {}, {}

    def keep(name: str, run: Trajectory) -> None:
        """On a fine mesh, four horizons of states take a gigabyte."""
        series[name], runs[name] = (figures.norms_by_field(run), run.costs), run.first(steps)
        if operators.cell_type == "interval" and name != "Uncontrolled" and horizons > 1:
            long_runs[name] = run

    keep("Uncontrolled", trial.run(horizons * steps, controlled=False))
    learned = trial.run(horizons * steps)
    longer: dict[int, float] = {}
    if horizons > 1:
        longer[4] = trial.score(4 * steps, FEW_DRAWS, first=learned).cost_ratio
        keep("Optimal", trial.yardstick(4 * steps).run(seed))
        longer[2] = trial.score(2 * steps, FEW_DRAWS, first=learned.first(2 * steps)).cost_ratio
    keep("Learned", learned)
    del learned
    result, yardstick = trial.score(first=runs["Learned"]), trial.yardstick()
    runs = {"Uncontrolled": runs["Uncontrolled"], "Optimal": yardstick.run(seed), "Learned": runs["Learned"]}
    idle = (trial.run(controlled=False, draw=draw) if draw else runs["Uncontrolled"] for draw in range(result.draws))

    metrics: dict[str, Any] = {
        "format_version": formats.METRICS_VERSION,
        **vars(result),
        "uncontrolled_cost": fmean(run.cost if len(run.costs) == steps else math.inf for run in idle),
        **{f"cost_ratio_{n}T": longer.get(n) for n in (2, 4)},
        "rate_limited_cost": None if yardstick.is_random else rate_limited_cost(trial, runs["Optimal"]),
        "optimum": yardstick.method,
    }
    slices = q_slices(trial, runs["Optimal"]) if yardstick.is_riccati else None
    marks = [n * steps * pde.dt for n in (1, 2, 4)]
    drawn = {
        "states": figures.states(runs),
        "norms": figures.norms_and_costs(
            {name: (figures.norms_by_field(run), run.costs) for name, run in runs.items()}, pde.dt, []
        ),
        "controls": figures.controls({name: runs[name] for name in ("Learned", "Optimal")}),
        "training": figures.training(curve) if curve else None,
        "continued": figures.norms_and_costs(series, pde.dt, marks) if horizons > 1 else None,
        "continued_states": figures.states(long_runs) if long_runs else None,
        "q": figures.q_function(slices) if slices else None,
    }
    page = TEMPLATES.get_template("report.html").render(
        title=title or f"{type(model).__name__} on {pde.spec.id}",
        metrics=metrics,
        operators=operators,
        yardstick=yardstick,
        field_errors=field_errors(runs["Learned"], runs["Optimal"]),
        images={name: figures.png(figure) for name, figure in drawn.items() if figure is not None},
        animation=None if operators.cell_type == "interval" else figures.animation(runs),
        blew_up={name: len(costs) * pde.dt for name, (_, costs) in series.items() if len(costs) < horizons * steps},
        hold=hold_of(trial),
        old_curve=formats.has_old_ratios(curve or []),
    )
    # JSON has no infinity.
    finite = {name: None if value == math.inf else value for name, value in metrics.items()}
    storage.write_text(Path(folder, "index.html"), page)
    storage.write_text(Path(folder, "metrics.json"), json.dumps(finite, indent=2) + "\n")
    return metrics
