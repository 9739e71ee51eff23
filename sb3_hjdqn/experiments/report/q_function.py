"""The learned Q beside the exact one."""

from typing import Any

import numpy as np
import torch as th

from pde_envs import Trajectory
from pde_envs.optimal import exact_q
from pde_envs.problem import Array
from pde_envs.trajectory import pde_of
from sb3_hjdqn.experiments.report.figures import MOST_PANELS, QSlice
from sb3_hjdqn.experiments.scoring import Trial
from sb3_hjdqn.hjdqn import HJDQN


def hold_of(trial: Trial) -> int:
    return int(getattr(trial.model, "hold", 1))


def q_slices(trial: Trial, optimal: Trajectory) -> list[list[QSlice]] | None:
    """Q along each of the first controls at two states of the optimal run; None without a Q of the whole state."""
    model: Any = trial.model
    operators = optimal.operators
    same_actions = trial.env.action_space == pde_of(trial.env).action_space
    if not (isinstance(model, HJDQN) or hasattr(model, "critic")) or not same_actions:
        return None
    if operators.sensors is not None or operators.measurement_deviations.any():
        return None
    pde, shown = trial.yardstick(len(optimal.costs), optimal).pde, range(min(len(operators.low), MOST_PANELS))
    slices: list[list[QSlice]] = [[] for _ in shown]
    for step in (0, len(optimal.costs) // 4):
        state, best = optimal.states[step], optimal.controls[step]
        with pde_of(trial.env).separate_episode():
            options = {"state": state, "parameters": optimal.parameters}
            observation = trial.normalised(trial.env.reset(seed=trial.seed, options=options)[0])
        sweeps = np.linspace(operators.low, operators.high, 21).T[shown]
        controls = np.tile(best, (*sweeps.shape, 1))
        controls[shown, :, shown] = sweeps
        controls = np.vstack([best, *controls])
        try:
            learned = _learned_q(model, observation, controls) * trial.reward_unit
        except ValueError:  # a model with memory has no Q of a lone observation
            return None
        exact = exact_q(
            pde, state, controls, hold=hold_of(trial), discount=model.gamma or 1e-9, start=optimal.states[0]
        )
        exact, learned = ((values[1:] - values[0]).reshape(sweeps.shape) for values in (exact, learned))
        for index, along_control in enumerate(slices):
            along_control.append(QSlice(index, step * operators.dt, sweeps[index], learned[index], exact[index]))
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
