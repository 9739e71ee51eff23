"""The origins and sizes of states, controls and rewards, and the pace at which the state changes."""

import math
from typing import NamedTuple

import numpy as np

from sb3_hjdqn.calibration.kalman import Kalman
from sb3_hjdqn.calibration.modes import Modes
from sb3_hjdqn.calibration.regression import Array, Episode, size_weights
from sb3_hjdqn.calibration.start import Limits
from sb3_hjdqn.layout import Layout

CHANGE_PER_HOLD, LONGEST_HOLD = 0.075, 16  # of the state's size, and in steps
PACE_STEPS = 4  # over which a change is measured, so that noise and a single jump count less
OFFSET_DOMINATES = 5  # a mean this many times the spread is an offset, as with temperatures in kelvin
OFFSET_IN_PACE = 30  # the same for the hold, which a state that has barely moved must not shorten
WHITENING = 0.25  # 1 would give every feature the same size, and lets Q fit noise in the weak ones


class Scales(NamedTuple):
    """What the networks are built from."""

    modes: Modes
    too_few_modes: bool
    kalman: Kalman | None
    origin: Array  # of the control and then the state
    units: Array  # of the same
    examples: Array  # rows of the same, each followed by its reward
    best_reward: float  # a step; 0 unless the rewards have an offset
    reward_size: float
    constant_reward: bool


def state_units(sizes: Array, initialisation: str) -> Array:
    largest, whitening = sizes.max() or 1, {"hybrid": 1, "random": 0}.get(initialisation, WHITENING)
    return np.maximum(sizes, 1e-3 * largest) ** whitening * largest ** (1 - whitening)


def find_origin(
    modes: Modes, layout: Layout, states: Array, weights: Array, limits: Limits, rest: Array | None, factor: float
) -> Array:
    """Where Q is expected to peak. That is zero, unless the model rests elsewhere or the observation has an offset."""
    zero, seen = np.zeros(states.shape[1]), slice(modes.basis.shape[1])
    zero[seen] = modes.features(np.where(modes.offsets(layout, factor), modes.centre, 0))
    no_control = np.clip(0, limits.low, limits.high)
    if rest is not None:
        (control, state), mean = np.split(rest, [len(no_control)]), np.average(states, axis=0, weights=weights)
        spread = np.sqrt(np.average(np.sum((states - mean) ** 2, axis=1), weights=weights))
        is_near_the_data = np.linalg.norm(state - mean) < 2 * spread
        if is_near_the_data and np.linalg.norm((state - zero)[seen]) > spread / 2:
            return np.r_[np.clip(control, limits.low, limits.high), state]
        zero[seen.stop :] = state[seen.stop :]
    return np.r_[no_control, zero]


def find_hold(episodes: list[Episode], origin: Array) -> int:
    """The steps in which the state changes noticeably.

    Over fewer, the control's effect on Q drowns in its error. Over more, the best held control runs ahead of the
    optimal one, and that costs most where the state is fastest: so a brief transient must count, as it does in a norm.
    """
    lag = min(PACE_STEPS, max(len(episode.rewards) for episode in episodes))
    before, after = (np.vstack([each.observations[part] for each in episodes]) for part in (np.s_[:-lag], np.s_[lag:]))
    weights = size_weights(before, np.array([episode.observations[0] for episode in episodes]))[:, None]
    change, size = np.linalg.norm((after - before) * weights) / lag, np.linalg.norm((after - origin) * weights)
    return math.ceil(np.clip(CHANGE_PER_HOLD * size / max(float(change), 1e-150), 1, LONGEST_HOLD))


def reward_scales(rewards: Array, weights: Array) -> tuple[float, float, bool]:
    """The last three entries of `Scales`."""
    best, spread = float(rewards.max()), float(np.ptp(rewards))
    if spread <= 1e-6 * abs(best):  # a constant reward is its own scale
        return best, abs(best) or 1.0, True
    best *= best > 0 or -best > OFFSET_DOMINATES * spread
    return best, float(np.average(abs(rewards - best), weights=weights)), False
