"""Logged episodes: what is refused, and how they enter a replay buffer."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from sb3_hjdqn.buffers import HeldReplayBuffer, Transition
from sb3_hjdqn.calibration.evidence import bends
from sb3_hjdqn.calibration.modes import find_modes, sample_of
from sb3_hjdqn.calibration.regression import Array, Episode, regress, steps_of, with_ones
from sb3_hjdqn.layout import Layout

FEWEST_STEPS = 100
ROUNDING = 1e-6  # of the range, by which an action may pass its bound
LEAST_FREEDOM = 0.01  # of a control's spread, that must be left once the observation and the others are known
LEAST_SPREAD = 1e-6  # of its range


class Log(NamedTuple):
    episodes: list[Episode]  # flat
    terminated: list[bool]
    observation_shape: tuple[int, ...]


def read_log(episodes: Iterable[Any], action_space: spaces.Box) -> Log:
    """An episode is a mapping or object with `observations`, `actions` and `rewards`, and maybe `terminations`."""
    if isinstance(episodes, Mapping) or hasattr(episodes, "observations"):
        raise ValueError("episodes must be a list of episodes: put a single one in a list")
    log = Log([], [], ())
    for number, episode in enumerate(episodes):
        name = f"episode {number}"
        observations, actions, rewards = (_array(episode, name, key) for key in ("observations", "actions", "rewards"))
        if not len(observations) - 1 == len(actions) == len(rewards) == rewards.size:
            raise ValueError(
                f"{name} has {len(observations)} observations, {len(actions)} actions and {rewards.size} rewards: it "
                "needs one action and one reward a step, and one observation more"
            )
        if not len(rewards):
            continue
        shape = observations.shape[1:] or (1,)
        if log.episodes and shape != log.observation_shape:
            raise ValueError(f"{name} has observations of shape {shape}, but earlier ones have {log.observation_shape}")
        actions = _within_bounds(actions, name, action_space)
        log.episodes.append(Episode(observations.reshape(len(observations), -1), actions, rewards.ravel()))
        log.terminated.append(bool(np.any(_entry(episode, "terminations"))))
        log = log._replace(observation_shape=shape)
    if (steps := sum(len(episode.rewards) for episode in log.episodes)) < FEWEST_STEPS:
        raise ValueError(f"the episodes hold {steps} steps, and at least {FEWEST_STEPS} are needed")
    return log


def check_controls_vary(log: Log, layout: Layout, action_space: spaces.Box) -> None:
    """A control's effect shows only in what it does apart from the observation and the other controls."""
    modes, ranges = find_modes(*sample_of(log.episodes), layout, 64), (action_space.high - action_space.low).ravel()
    z, u, *_ = steps_of([each._replace(observations=modes.features(each.observations)) for each in log.episodes])
    at_bound = (u == action_space.low.ravel()) | (u == action_space.high.ravel())
    for index in np.flatnonzero(ranges):
        # A clipped linear law bends at the bounds, which reveals nothing. A control that only switches is judged whole.
        rows = ~at_bound[:, index] if np.mean(at_bound[:, index]) < 0.9 else np.ones(len(u), bool)
        control, others, states = u[rows, index], np.delete(u[rows], index, axis=1), z[rows]
        known = with_ones(states[:, : len(states) // 4], others, bends(states, 0 * others[:, :0]))
        left = control - known @ regress(known, control[:, None], np.ones(len(control)))[:, 0]
        if left.std() <= max(LEAST_FREEDOM * control.std(), LEAST_SPREAD * ranges[index]):
            raise ValueError(
                f"the logged actions vary too little to reveal their effect: action {index} is constant, or follows "
                "from the observation and the other actions. Log again with independent noise on every action"
            )


def fill(buffer: HeldReplayBuffer, log: Log) -> None:
    for (observations, controls, rewards), terminated in zip(log.episodes, log.terminated, strict=True):
        rows, serial = list(observations), None
        for k, (control, reward) in enumerate(zip(controls, rewards, strict=True)):
            ends = terminated and k == len(rewards) - 1
            serial = buffer.store(Transition(rows[k], control, float(reward), 1, rows[k + 1], ends, True), serial)


def _entry(episode: Any, key: str) -> Any:
    return episode.get(key) if isinstance(episode, Mapping) else getattr(episode, key, None)


def _array(episode: Any, name: str, key: str) -> Array:
    if (values := _entry(episode, key)) is None:
        raise ValueError(f"{name} has no `{key}`: it needs `observations`, `actions` and `rewards`")
    try:
        with np.errstate(over="ignore"):
            array = np.array(values, float if key == "rewards" else np.float32, ndmin=1)
    except (TypeError, ValueError) as error:
        raise ValueError(f"the {key} of {name} are ragged, or not all numbers: {error}") from error
    if len(faults := np.argwhere(~np.isfinite(array))):
        raise ValueError(f"the {key} of {name} hold NaN or infinity at step {faults[0][0]}")
    return array


def _within_bounds(actions: Array, name: str, action_space: spaces.Box) -> Array:
    low, high = action_space.low.ravel(), action_space.high.ravel()
    if actions[0].size != len(low):
        raise ValueError(f"the actions of {name} have shape {actions.shape[1:]}, not {action_space.shape}")
    actions, slack = actions.reshape(len(actions), -1), ROUNDING * (high - low)
    if len(faults := np.argwhere((actions < low - slack) | (actions > high + slack))):
        step, index = faults[0]
        raise ValueError(
            f"the actions of {name} pass their bounds: at step {step}, action {index} is {actions[step, index]:g}, "
            f"outside [{low[index]:g}, {high[index]:g}]. Log what the plant received, after any clipping"
        )
    return np.clip(actions, low, high).astype(np.float32)
