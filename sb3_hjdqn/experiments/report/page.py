"""Writes the report's two files."""

import base64
import json
import math
import os
from pathlib import Path
from typing import Any

import gymnasium as gym
from jinja2 import Environment, PackageLoader
from stable_baselines3.common.vec_env import VecEnv

from pde_envs.trajectory import Controller
from sb3_hjdqn import formats, storage
from sb3_hjdqn.experiments.report import figures
from sb3_hjdqn.experiments.report.against_optimum import against_optimum
from sb3_hjdqn.experiments.report.against_reference import against_reference
from sb3_hjdqn.experiments.scoring import EVALUATION_SEED, Curve, Trial, trial_for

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
    :param seed: Of a random start, of the parameters and of noise.
    """
    trial = trial_for(model, env, seed)
    found, drawn, details = against_optimum(trial) if isinstance(trial, Trial) else against_reference(trial)
    metrics = {"format_version": formats.METRICS_VERSION, **found}
    if curve:
        drawn["training"] = figures.training(curve, metrics["reference"] if metrics["no_optimum"] else None)
    if metrics["episodes"]:
        drawn["range"] = figures.across_range(metrics["episodes"], metrics.get("corners") or [])
    spec = trial.env.unwrapped.spec
    page = TEMPLATES.get_template("reference_report.html" if metrics["no_optimum"] else "optimum_report.html").render(
        title=title or f"{type(model).__name__} on {spec.id if spec else type(trial.env.unwrapped).__name__}",
        metrics=metrics,
        images={name: figures.png(figure) for name, figure in drawn.items()},
        old_curve=formats.has_old_ratios(curve or []),
        **details,
    )
    storage.write_text(Path(folder, "index.html"), page)
    storage.write_text(Path(folder, "metrics.json"), json.dumps(_finite(metrics), indent=2) + "\n")
    return metrics


def _finite(value: Any) -> Any:
    """JSON has no infinity."""
    if isinstance(value, dict):
        return {name: _finite(each) for name, each in value.items()}
    if isinstance(value, list):
        return [_finite(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
