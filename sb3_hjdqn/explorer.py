"""The controls of the training environments: chosen, held, and turned into transitions."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sb3_hjdqn.buffers import HeldReplayBuffer, Transition
from sb3_hjdqn.policies import HJDQNPolicy
from sb3_hjdqn.settings import Exploration

WALK_SIZE, WALK_MEMORY = 0.3, 0.9  # the warm-up's standard deviation, and its correlation between decisions
LARGEST_NOISE = 0.25


class Explorer:
    """Keeps one control per environment, from a reset of all of them until the next."""

    def __init__(self, policy: HJDQNPolicy, exploration: Exploration, n_envs: int) -> None:
        self.policy, self.exploration = policy, exploration
        self._low, self._high = policy.action_space.low.ravel(), policy.action_space.high.ravel()
        self._half_range = (self._high - self._low) / 2
        self._typical_half_range = float(np.sqrt(np.mean(self._half_range**2)))
        self.controls = np.zeros((n_envs, len(self._low)), np.float32)
        self._starts = np.ones(n_envs, bool)
        self._explored = np.zeros(n_envs, bool)
        self._held, self._rewards = np.zeros(n_envs, int), np.zeros(n_envs)
        self._decided_at = np.zeros((n_envs, policy.observation_size), np.float32)
        self._origins: list[Any] = [None] * n_envs  # the observation from which each open transition starts
        self._previous: list[int | None] = [None] * n_envs

    def act(
        self, observations: NDArray[Any], hold: int, warming_up: bool, action_noise: Callable[[], NDArray[Any]] | None
    ) -> NDArray[np.float32]:
        """The controls for the next step: new ones where a hold has ended."""
        deciding = np.flatnonzero(self._held == 0)
        if len(deciding):
            observations = observations.reshape(len(self.controls), -1)[deciding].astype(np.float32, copy=False)
            starts, controls = self._starts[deciding], self.controls[deciding]
            if warming_up:
                controls, explored = self._walk(controls, starts), np.ones(len(deciding), bool)
            else:
                reach = max(hold * self.policy.reach, self.exploration.least_reach * self._typical_half_range)
                greedy = self.policy.next_controls(observations, (controls, self._decided_at[deciding]), starts, reach)
                noise = self._noise(deciding, reach, action_noise)
                controls, explored = greedy + noise * self._half_range, noise.any(axis=1)
            self.controls[deciding] = np.minimum(np.maximum(controls, self._low), self._high)
            self._explored[deciding], self._decided_at[deciding], self._starts[deciding] = explored, observations, False
        return self.controls

    def record(
        self,
        buffer: HeldReplayBuffer,
        env: int,
        step: tuple[NDArray[Any], float, NDArray[Any]],
        ended: bool,
        terminated: bool,
        hold: int,
        gamma: float,
    ) -> None:
        """Add one environment's (observation, reward, next observation) to its hold, and store that if it is over."""
        observation, reward, next_observation = step
        if self._origins[env] is None:
            self._origins[env] = observation.astype(np.float32).ravel()
        self._rewards[env] += gamma ** self._held[env] * reward
        self._held[env] += 1
        if not ended and self._held[env] < hold:
            return
        end = next_observation.astype(np.float32).ravel()
        if not (np.isfinite(self._rewards[env]) and np.isfinite(end).all()):
            raise ValueError("the environment returned NaN or infinity in an observation or a reward")
        held = (self._origins[env], self.controls[env], self._rewards[env], int(self._held[env]), end)
        serial = buffer.add(Transition(*held, terminated, self._explored[env]), self._previous[env])
        self._origins[env], self._previous[env] = (None, None) if ended else (end, serial)
        self._held[env], self._rewards[env], self._starts[env] = 0, 0, ended

    def forget_predecessors(self) -> None:
        """For when the buffer has been replaced."""
        self._previous = [None] * len(self._previous)

    def _walk(self, controls: NDArray[Any], starts: NDArray[Any]) -> NDArray[Any]:
        """A damped random walk about the middle of the range. White noise would barely move a diffusive system."""
        memory, middle = np.where(starts, 0, WALK_MEMORY)[:, None], self._low + self._half_range
        kicks = np.random.standard_normal(controls.shape) * WALK_SIZE * self._half_range
        return middle + memory * (controls - middle) + np.sqrt(1 - memory**2) * kicks

    def _noise(
        self, deciding: NDArray[Any], reach: float, action_noise: Callable[[], NDArray[Any]] | None
    ) -> NDArray[Any]:
        exploration, shape = self.exploration, (len(deciding), len(self._low))
        if action_noise is not None:
            noise = action_noise().reshape(len(self.controls), -1)[deciding]
        else:
            size = exploration.noise
            if size is None:
                size = min(LARGEST_NOISE, reach / self._typical_half_range / 2)
            sizes = np.where(self._starts[deciding], exploration.first_noise, size)
            noise = np.random.standard_normal(shape) * sizes[:, None]
        if exploration.probability < 1:
            noise = noise * (np.random.random((len(deciding), 1)) < exploration.probability)
        return noise
