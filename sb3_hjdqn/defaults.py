"""The settings that come from the spaces and the first data, so that one set of defaults serves every problem."""

import math

import numpy as np
import torch as th
from gymnasium import spaces
from numpy.typing import NDArray

TOTAL_TIMESTEPS = 20_000
CHANGE_PER_DECISION = 0.075  # of the state's size
PROBE_HOLD, LONGEST_HOLD = 4, 16
DECISIONS_AHEAD = 500
LARGEST_SAMPLE = 512


def reach(action_space: spaces.Box) -> float:
    """hL: a quarter of the way from the middle of the action range to a corner. Q then barely feels the limit."""
    return 0.25 * float(np.linalg.norm(action_space.high.astype(float) - action_space.low)) / 2


def probe_steps(n_envs: int, learning_starts: int | None) -> int:
    """The first steps of the warm-up, which measure how fast the state changes."""
    steps = 100 * min(n_envs, 4)
    return steps if learning_starts is None else max(1, min(steps, learning_starts))


def hold(observations: th.Tensor, steps: th.Tensor) -> int:
    """The steps in which the state changes noticeably.

    Over fewer, the control's effect on Q drowns in its error. Over more, the best held control runs ahead of the
    optimal one, and that costs most where the state is fastest: so a brief transient must count, as it does in a norm.
    """
    states, next_states = observations.chunk(2)
    mean = states.mean(dim=0)
    if mean.square().sum() > 30**2 * (states - mean).square().sum(dim=1).mean() > 0:
        states, next_states = states - mean, next_states - mean  # an offset, as with temperatures in kelvin
    change = ((next_states - states) / steps).double().norm() / next_states.double().norm().clamp_min(1e-30)
    return math.ceil((CHANGE_PER_DECISION / change).clamp(1, LONGEST_HOLD))


def gamma(hold: int) -> float:
    return 1 - 1 / (DECISIONS_AHEAD * hold)


def warm_up_steps(hold: int, n_envs: int) -> int:
    return max(500, 125 * hold) * min(n_envs, 4)


def cosine_decay(progress_remaining: float) -> float:
    return (1 - math.cos(math.pi * max(progress_remaining, 0))) / 2


def updates(gradient_steps: int | None, steps_collected: int) -> int:
    if gradient_steps is None:
        return (steps_collected + 1) // 2
    return steps_collected if gradient_steps < 0 else gradient_steps


def sample_of(size: int) -> NDArray[np.int64]:
    """Evenly spread indices of the transitions from which scales are measured."""
    return np.linspace(0, size - 1, min(size, LARGEST_SAMPLE)).round().astype(np.int64)
