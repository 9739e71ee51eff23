"""What the report shows where no optimum is known."""

from typing import Any

import numpy as np

from pde_envs.problem import Array
from sb3_hjdqn.experiments.report import figures
from sb3_hjdqn.experiments.report.figures import Contents
from sb3_hjdqn.experiments.scoring.reference_trial import FEEDBACK, MODEL, NO_CONTROL, ReferenceTrial

LABELS = {NO_CONTROL: "Uncontrolled", FEEDBACK: "Riccati feedback", MODEL: "Learned"}


def against_reference(trial: ReferenceTrial) -> Contents:
    episodes = {LABELS[name]: trial.episode(name) for name in trial.controllers}
    result = trial.score(fresh=False)
    dt = None if trial.pde is None else trial.pde.dt
    acting = {name: episode.controls for name, episode in episodes.items() if name != "Uncontrolled"}
    drawn, details = {"controls": figures.controls(acting, dt)}, dict[str, Any](caveat=result.caveat)
    if runs := {name: episode.trajectory for name, episode in episodes.items() if episode.trajectory is not None}:
        operators = runs["Learned"].operators
        drawn["states"] = figures.states(runs)
        drawn["norms"] = figures.norms_and_costs(figures.series_of(runs), operators.dt, [])
        details |= {"operators": operators, "animation": figures.animation(runs)}
    else:
        drawn["observations"] = figures.observations({name: each.observations for name, each in episodes.items()})
        drawn["returns"] = figures.courses(
            {name: {"return so far": -each.costs.cumsum()} for name, each in episodes.items()}
        )
    outputs = {name: episode.outputs for name, episode in episodes.items()}
    if outputs["Learned"]:
        drawn["outputs"] = figures.courses(outputs, dt)
    settled = {name: {output: _settled(values) for output, values in each.items()} for name, each in outputs.items()}
    absent = dict.fromkeys(["cost_ratio_2T", "cost_ratio_4T", "rate_limited_cost", "optimum"])
    metrics = vars(result) | absent | {"outputs": settled["Learned"], "uncontrolled_outputs": settled["Uncontrolled"]}
    blew_up = [name for name, episode in episodes.items() if episode.cost == np.inf]
    return metrics, drawn, details | {"settled": settled, "blew_up": blew_up}


def _settled(values: Array) -> dict[str, float]:
    """Over the second half of the episode."""
    late = values[len(values) // 2 :]
    return {"mean": float(late.mean()), "deviation": float(late.std())} if len(late) else {}
