"""Past observations and controls, for an algorithm that has no memory of its own."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import gymnasium as gym
import numpy as np

from pde_envs import PDEEnv


class History(gym.Wrapper[Any, Any, Any, Any]):
    """Appends to the observation the mean observation and action of each stretch of the past.

    Before an episode's start, the past is its first observation and the action zero.

    :param stretches: How many steps back each one ends. Longer ones further back span a delay, and average out noise.
    """

    def __init__(self, env: gym.Env[Any, Any], stretches: Sequence[int] = (1, 3, 9, 27)) -> None:
        super().__init__(env)
        self.stretches = list(pairwise([0, *stretches]))
        if not self.stretches or not all(isinstance(end, int) and start < end for start, end in self.stretches):
            raise ValueError(f"stretches must be rising whole numbers of steps, not {stretches!r}")
        seen, actions = (gym.spaces.flatdim(space) for space in (env.observation_space, env.action_space))
        self._past = np.zeros((stretches[-1], seen + actions))  # the latest step first
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (seen + len(stretches) * (seen + actions),))
        self.observation_layout: dict[str, Any] = {"fields": {}, "scalars": {}}  # so each entry gets its own scale

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._past[:] = np.pad(observation, (0, self._past.shape[1] - len(observation)))
        return self._extended(observation), info

    def step(self, action: Any) -> Any:
        self._past = np.vstack([np.r_[self._latest, action], self._past[:-1]])
        observation, *rest = self.env.step(action)
        return self._extended(observation), *rest

    def _extended(self, observation: Any) -> Any:
        self._latest = observation
        means = [self._past[start:end].mean(axis=0) for start, end in self.stretches]
        return np.concatenate([observation, *means], dtype=np.float32)


def behind_sensors(env: gym.Env[Any, Any], **options: Any) -> gym.Env[Any, Any]:
    """With a `History` if the problem's sensors read fewer values than its state has, and otherwise as it is."""
    if not isinstance(pde := env.unwrapped, PDEEnv):
        return env
    operators = pde.operators
    unknowns = sum(size for name, size in operators.components.items() if name not in operators.constraints)
    return History(env, **options) if len(operators.observed.coordinates) < unknowns else env
