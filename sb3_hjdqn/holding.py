"""Holding a control for several steps while training, which HJDQN and its rivals both do."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


class Holds:
    """The hold that is open in each environment."""

    def __init__(self, n_envs: int) -> None:
        self.steps, self.rewards = np.zeros(n_envs, int), np.zeros(n_envs)

    @property
    def due(self) -> NDArray[np.bool_]:
        """Where a new control must be chosen."""
        return self.steps == 0

    def add(self, rewards: NDArray[Any], dones: NDArray[Any], length: int, gamma: float = 1.0) -> NDArray[np.bool_]:
        """Count one step of every environment, and tell which holds it completes."""
        self.rewards += gamma**self.steps * rewards
        self.steps += 1
        return dones | (self.steps >= length)

    def close(self, envs: Any) -> tuple[Any, Any]:
        """The discounted rewards and the steps of these environments' holds, which then start anew."""
        held = self.rewards[envs].copy(), self.steps[envs].copy()
        self.rewards[envs], self.steps[envs] = 0, 0
        return held
