"""The settings that follow from the calibration, and when the next one is due. One set serves every problem."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sb3_hjdqn.calibration import Calibration
from sb3_hjdqn.calibration.linear_model import start_gamma
from sb3_hjdqn.calibration.verdict import SMALLEST_GAP

TOTAL_TIMESTEPS = 20_000
FIRST_CALIBRATION = 100  # steps
HOLDS_AHEAD = 500
FIRST_SHARE = 1e-3  # of the identified Q, from which Q-learning starts
WARM_UP_HOLDS, SHORTEST_WARM_UP = 125, 500
# Q-learning begins once the gap that a linear model leaves, times the steps it has had, reaches the patience.
PATIENCE, PATIENCE_WITH_MEMORY, FEWEST_STEPS = 50, 200, 800
LARGEST_UNSEEN = 0.05
FEWEST_TO_TURN_LOCAL = 400  # steps; with fewer, a linear model of many actuators predicts poorly on any plant
FEWEST_TO_BE_STUCK = 3000
UPDATES_FROM_LOGS = 4000
REHEARSED_SHARE, REHEARSED_FEATURES = 0.75, range(6, 33)  # the share is of a batch
REHEARSED_GAP = 0.2
FEWEST_FOR_SURROGATE, LARGEST_SURROGATE_ERROR = 600, 0.6
BATCH_SIZE, LEARNING_RATE = 256, 5e-3
LOCAL_FITTING = {"batch_size": 32, "learning_rate": 1.5e-2}  # each transition holds a patch for every actuator


def buffer_size(observation_size: int) -> int:
    return min(1_000_000, 2**31 // (4 * observation_size))


def for_environments(steps: int, n_envs: int) -> int:
    """Parallel environments need more steps in all, to get past their starts."""
    return steps * min(n_envs, 4)


def for_the_start(calibration: Calibration, half_range: NDArray[Any], dt: float) -> dict[str, Any]:
    """An exact Q needs no hold, and no rate limit: a step may cross the whole range."""
    gamma = start_gamma(calibration.episode_steps)
    return {"hold": 1, "gamma": gamma, "lipschitz_constant": 2 * float(np.linalg.norm(half_range)) / dt}


def for_q_learning(
    calibration: Calibration, half_range: NDArray[Any], dt: float, hold: int, n_envs: int
) -> dict[str, Any]:
    """hL is a quarter of the way to a corner of the controls that matter. Q then barely feels the limit."""
    span = half_range if calibration.span is None else calibration.span
    if calibration.model is None:
        warm_up = calibration.given_up_at + for_environments(max(WARM_UP_HOLDS * hold, SHORTEST_WARM_UP), n_envs)
    else:  # the single steps so far are of no use for a longer hold
        warm_up = calibration.steps + for_environments(WARM_UP_HOLDS * hold, n_envs) * (hold > 1)
    return {
        "hold": hold,
        "gamma": 1 - 1 / (HOLDS_AHEAD * hold),
        "lipschitz_constant": 0.25 * float(np.linalg.norm(span.astype(float))) / dt,
        "learning_starts": warm_up,
    } | (LOCAL_FITTING if calibration.is_local else {})


def refit_is_due(calibration: Calibration, identifies: bool, steps: int, remaining: int, n_envs: int) -> bool:
    """A linear model is fitted whenever the steps have doubled, unless the end is near, and at the end."""
    last, first = calibration.steps, calibration.given_up_at + for_environments(FIRST_CALIBRATION, n_envs)
    if not identifies:  # one early calibration finds the hold
        return last <= calibration.given_up_at and steps >= first
    if steps < last:  # it was loaded without its replay buffer, and its plant may have changed since
        last //= 4
    return steps >= 1.25 * last if remaining <= 0 else steps >= max(first, 2 * last) and remaining > 0.6 * steps


def leaves_something_to_learn(calibration: Calibration, remaining: int, n_envs: int) -> bool:
    """Whether to end the identification.

    Q-learning keeps the modes, so they must have stopped changing. It needs at least half of a run, or the next one.
    """
    assert calibration.scales is not None
    steps = calibration.steps / for_environments(1, n_envs)
    patience = PATIENCE if calibration.scales.kalman is None else PATIENCE_WITH_MEMORY
    modes_hold = calibration.unseen < LARGEST_UNSEEN or 7 * calibration.steps > remaining or calibration.is_refuted
    has_time = steps >= FEWEST_STEPS and not 0 < remaining < calibration.steps
    return modes_hold and has_time and calibration.gap >= max(SMALLEST_GAP, patience / steps)


def may_turn_local(steps: int, of_this_run: int, remaining: int) -> bool:
    """A local Q starts from nothing, so it needs half of a run, or a series of short runs that has just begun."""
    return steps >= FEWEST_TO_TURN_LOCAL and (steps <= remaining or of_this_run < steps <= 2 * FEWEST_STEPS)


def may_give_up(steps: int, remaining: int) -> bool:
    """A filter takes several fits to calm a plant, and the model-free start then needs most of a run."""
    return FEWEST_TO_BE_STUCK <= steps <= remaining / 2


def rehearses(calibration: Calibration, features: int) -> bool:
    """Real steps cover a space of a few features well enough, and a polynomial of many lacks too many products."""
    has_failed = calibration.given_up_at > 0 or (calibration.gap >= REHEARSED_GAP and not calibration.is_doubtful)
    return has_failed and features in REHEARSED_FEATURES


def surrogate_is_due(transitions: int, fitted_on: int) -> bool:
    return transitions >= max(FEWEST_FOR_SURROGATE, 1.3 * fitted_on)


def cosine_decay(progress_remaining: float) -> float:
    return (1 - math.cos(math.pi * max(progress_remaining, 0))) / 2


def updates(gradient_steps: int | None, steps_collected: int) -> int:
    if gradient_steps is None:
        return (steps_collected + 1) // 2
    return steps_collected if gradient_steps < 0 else gradient_steps
