"""A new linear model may fit its data well and still fail far from them, so its first episodes are a test."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

FEWEST_EPISODES = 3  # of a model, before its successor is held against it
TEST_EPISODES = 4  # it may fail from some starts only
LARGEST_SHARE = 0.1  # of the steps, that the last fit may go without
# A failure falls short by more than this many standard deviations, and by this share of what could still be gained.
DEVIATIONS, SHORTFALL = 4, 0.25


class Record:
    """The mean reward of each episode under one model."""

    def __init__(self, n_envs: int) -> None:
        self.episodes: list[float] = []
        self._sums, self._best = np.zeros(n_envs), -np.inf

    def add(self, rewards: NDArray[Any], steps: NDArray[np.int64], ended: NDArray[np.bool_]) -> None:
        """:param steps: Taken in each episode, with this one."""
        self._sums, self._best = self._sums * (steps > 1) + rewards, max(self._best, float(rewards.max()))
        self.episodes += (self._sums / steps)[ended].tolist()

    def abandon(self) -> None:
        self.episodes.append(-np.inf)

    @property
    def is_proven(self) -> bool:
        return len(self.episodes) >= FEWEST_EPISODES and min(self.episodes) > -np.inf

    def clearly_beats(self, other: Record) -> bool:
        mean = np.mean(self.episodes)
        margin = max(DEVIATIONS * np.std(self.episodes, ddof=1), SHORTFALL * (self._best - mean))
        return bool(np.mean(other.episodes) < mean - margin)
