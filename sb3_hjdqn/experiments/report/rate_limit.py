"""What HJDQN's rate limit costs even a perfect learner."""

import numpy as np
from gymnasium import spaces

from pde_envs import SolverError, Trajectory, rollout
from pde_envs.optimal import ControlSequence, best_sequence
from pde_envs.optimal.adjoint import ROUGH, THOROUGH
from pde_envs.problem import Array
from pde_envs.trajectory import pde_of
from sb3_hjdqn.experiments.scoring import Trial
from sb3_hjdqn.hjdqn import HJDQN

# Nodes times steps. The best sequence under a rate limit takes up to 2,000 runs of the solver.
LARGEST_RATE_LIMITED = 1_000_000


def rate_limited_cost(trial: Trial, optimal: Trajectory) -> float | None:
    """The lowest cost that the limit allows, where the optimum breaks it. The limit is in the model's actions."""
    model, pde = trial.model, trial.yardstick(len(optimal.costs), optimal).pde
    if not isinstance(model, HJDQN) or optimal.states.size > LARGEST_RATE_LIMITED:
        return None
    if (conversion := _actions_to_controls(trial)) is None:
        return None
    (scale, offset), space = conversion, model.action_space
    assert isinstance(space, spaces.Box) and model.dt and model.lipschitz_constant
    first = offset + scale * np.clip(0, space.low, space.high) if model.control_step.first_control == "zero" else None
    controls = optimal.controls if first is None else np.vstack([first, optimal.controls])
    longest = model.dt * model.lipschitz_constant * abs(scale)
    if np.linalg.norm(np.diff(controls, axis=0) / longest, axis=1).max(initial=0) <= 1:
        return None
    start, steps = optimal.states[0], len(optimal.costs)
    effort = ROUGH if "lipschitz_constant" in model.from_data else THOROUGH  # only the user's limit is the plant's
    sequence = best_sequence(
        pde, start=start, steps=steps, lipschitz_constant=longest / pde.dt, first_control=first, effort=effort
    )
    return rollout(sequence, pde, start=start, steps=steps).cost


def _actions_to_controls(trial: Trial) -> tuple[Array, Array] | None:
    """The scale and offset by which wrappers turn each action into a control; None if they do more than that."""
    space = trial.model.action_space
    if space.shape != pde_of(trial.env).action_space.shape:
        return None
    fractions = np.array([[0.4], [0.6], [0.45], [0.5]]) + np.random.default_rng(0).uniform(0, 0.03, (4, *space.shape))
    actions = space.low + fractions * (space.high - space.low)
    try:
        controls = rollout(ControlSequence(actions), trial.env, steps=len(actions), seed=trial.seed).controls
    except SolverError:
        return None
    scale = (controls[1] - controls[0]) / (actions[1] - actions[0])
    offset = controls[0] - scale * actions[0]
    is_affine = (abs(offset + scale * actions - controls) < 1e-4 * abs(controls[1] - controls[0])).all()
    return (scale, offset) if is_affine else None
