"""The report: one self-contained page, and its figures as numbers."""

import base64
import json
import math
import os
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from jinja2 import Environment, PackageLoader
from stable_baselines3.common.vec_env import VecEnv

from pde_envs import Trajectory, rollout
from pde_envs.optimal import best_sequence, exact_q
from pde_envs.problem import Array
from pde_envs.trajectory import Controller, pde_of
from sb3_hjdqn import storage
from sb3_hjdqn.experiments import figures
from sb3_hjdqn.experiments.callbacks import Curve
from sb3_hjdqn.experiments.scoring import EVALUATION_SEED, Score, Trial
from sb3_hjdqn.hjdqn import HJDQN

FORMAT_VERSION = 1
# Nodes times steps. The best sequence under a rate limit takes up to 2,000 runs of the solver.
LARGEST_RATE_LIMITED = 1_000_000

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
    operators, steps = pde.operators, pde.operators.steps
    runs, series, long_runs = {}, {}, {}
    for name in ("Uncontrolled", "Optimal", "Learned"):
        if name == "Optimal":
            best = trial.optimum(4 * steps)
            run, method, is_riccati = best.trajectory, best.method, best.feedback is not None
            del best
        else:
            run = trial.run(4 * steps, controlled=name == "Learned")
        series[name], runs[name] = (run.norms(), run.costs), run.first(steps)
        if operators.cell_type == "interval" and name != "Uncontrolled":
            long_runs[name] = run
        del run  # on a fine mesh, four horizons of states take a gigabyte

    def cost_until(name: str, horizons: int) -> float:
        costs = series[name][1][: horizons * steps]
        return float(costs.sum()) if len(costs) == horizons * steps else math.inf

    metrics = {
        "format_version": FORMAT_VERSION,
        **vars(Score.of(runs["Learned"], runs["Optimal"])),
        "uncontrolled_cost": cost_until("Uncontrolled", 1),
        **{f"cost_ratio_{n}T": Score.ratio(cost_until("Learned", n), cost_until("Optimal", n)) for n in (2, 4)},
        "rate_limited_cost": _rate_limited_cost(trial, runs["Optimal"]),
        "optimum": method,
    }
    within_horizon = {name: (norms[: steps + 1], costs[:steps]) for name, (norms, costs) in series.items()}
    slices = _q_slices(trial, runs["Optimal"]) if is_riccati else None
    drawn = {
        "states": figures.states(runs),
        "norms": figures.norms_and_costs(within_horizon, pde.dt, []),
        "controls": figures.controls({name: runs[name] for name in ("Learned", "Optimal")}),
        "training": figures.training(curve) if curve else None,
        "continued": figures.norms_and_costs(series, pde.dt, [n * operators.horizon for n in (1, 2, 4)]),
        "continued_states": figures.states(long_runs) if long_runs else None,
        "q": figures.q_function(slices) if slices else None,
    }
    page = TEMPLATES.get_template("report.html").render(
        title=title or f"{type(model).__name__} on {pde.spec.id if pde.spec else 'a PDE'}",
        metrics=metrics,
        operators=operators,
        images={name: figures.png(figure) for name, figure in drawn.items() if figure is not None},
        animation=None if operators.cell_type == "interval" else figures.animation(runs),
        blew_up={name: len(costs) * pde.dt for name, (_, costs) in series.items() if len(costs) < 4 * steps},
        hold=_hold(trial),
    )
    # JSON has no infinity.
    finite = {name: None if value == math.inf else value for name, value in metrics.items()}
    storage.write_text(Path(folder, "index.html"), page)
    storage.write_text(Path(folder, "metrics.json"), json.dumps(finite, indent=2) + "\n")
    return metrics


def _rate_limited_cost(trial: Trial, optimal: Trajectory) -> float | None:
    """The lowest cost that HJDQN's rate limit allows, where the optimum breaks that limit."""
    model, pde = trial.model, pde_of(trial.env)
    if not isinstance(model, HJDQN) or optimal.states.size > LARGEST_RATE_LIMITED:
        return None
    first = np.clip(0, pde.operators.low, pde.operators.high) if model.control_step.first_control == "zero" else None
    controls = optimal.controls if first is None else np.vstack([first, optimal.controls])
    if np.linalg.norm(np.diff(controls, axis=0), axis=1).max(initial=0) <= model.policy.reach:
        return None
    quiet = type(pde)(pde.operators, process_noise=0, initial_state=optimal.states[0])
    sequence = best_sequence(quiet, lipschitz_constant=model.policy.reach / pde.dt, first_control=first)
    return rollout(sequence, quiet).cost


def _hold(trial: Trial) -> int:
    return int(getattr(trial.model, "hold", 1))


def _q_slices(trial: Trial, optimal: Trajectory) -> list[list[figures.QSlice]] | None:
    """For each control, Q along it at two states of the optimal run; None for a model without a Q-function."""
    model: Any = trial.model
    operators = optimal.operators
    same_actions = trial.env.action_space == pde_of(trial.env).action_space
    if not (isinstance(model, HJDQN) or hasattr(model, "critic")) or not same_actions:
        return None
    slices: list[list[figures.QSlice]] = [[] for _ in operators.low]
    for step in (0, len(optimal.costs) // 4):
        state, best = optimal.states[step], optimal.controls[step]
        observation = trial.normalised(trial.env.reset(seed=trial.seed, options={"state": state})[0])
        sweeps = np.linspace(operators.low, operators.high, 21).T
        controls = np.tile(best, (*sweeps.shape, 1))
        controls[range(len(best)), :, range(len(best))] = sweeps
        controls = np.vstack([best, *controls])
        exact = exact_q(trial.env, state, controls, hold=_hold(trial), discount=model.gamma or 1e-9)
        learned = _learned_q(model, observation, controls) * trial.reward_unit
        exact, learned = ((values[1:] - values[0]).reshape(sweeps.shape) for values in (exact, learned))
        for index, along_control in enumerate(slices):
            along_control.append(figures.QSlice(step * operators.dt, sweeps[index], learned[index], exact[index]))
    return slices


def _learned_q(model: Any, observation: Array, controls: Array) -> Array:
    if isinstance(model, HJDQN):
        return model.q_values(observation, controls)
    observations = model.policy.obs_to_tensor(np.array([observation] * len(controls)))[0]
    actions = th.tensor(model.policy.scale_action(controls), dtype=th.float32, device=model.device)
    with th.no_grad():
        values = model.critic(observations, actions)
    values = th.cat(values, dim=1) if isinstance(values, tuple) else values.flatten(1)
    return values.mean(dim=1).cpu().double().numpy()
