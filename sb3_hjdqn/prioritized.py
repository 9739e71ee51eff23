"""Prioritised replay (Schaul et al., 2016), the proportional kind."""

from typing import Any

import numpy as np
import torch as th
from numpy.typing import NDArray

from sb3_hjdqn.buffers import HeldReplayBuffer, Transition
from sb3_hjdqn.settings import check_number

LEAST_ERROR = 1e-3  # keeps every transition in play


class PrioritizedReplayBuffer(HeldReplayBuffer):
    """Draws a transition with probability p ∝ |TD error|^alpha, and weighs it by (N·p)^−beta.

    The weights are scaled to a mean of 1 in each batch. A new transition gets the highest priority so far.
    """

    def __init__(self, *args: Any, alpha: float = 0.6, beta: float = 0.4, **kwargs: Any) -> None:
        check_number("alpha", alpha, 0, 1)
        check_number("beta", beta, 0, 1)
        self.alpha, self.beta = alpha, beta
        super().__init__(*args, **kwargs)

    def reset(self) -> None:
        super().reset()
        self._highest = 1.0
        # A binary tree of sums: node i has the children 2i and 2i + 1, and the second half holds the priorities.
        self._sums = np.zeros(2)

    def store(self, transition: Transition, follows: int | None = None) -> int:
        if self.pos == len(self._sums) // 2:
            priorities, self._sums = self._sums[self.pos :], np.zeros(4 * self.pos)
            self._set_priorities(np.arange(self.pos), priorities)
        self._set_priorities(np.array([self.pos]), self._highest)
        return super().store(transition, follows)

    def fit_from_now(self, filter_mark: float | None) -> None:
        super().fit_from_now(filter_mark)
        self._sums[:] = 0

    def record_errors(self, indices: NDArray[np.int64], errors: th.Tensor) -> None:
        priorities = (errors.abs().cpu().numpy().ravel().astype(float) + LEAST_ERROR) ** self.alpha
        self._highest = max(self._highest, float(priorities.max()))
        self._set_priorities(indices, priorities)

    def _set_priorities(self, indices: NDArray[Any], priorities: Any) -> None:
        nodes = indices + len(self._sums) // 2
        self._sums[nodes] = priorities
        while nodes[0] > 1:
            nodes = nodes // 2
            self._sums[nodes] = self._sums[2 * nodes] + self._sums[2 * nodes + 1]

    def _choose(self, batch_size: int) -> tuple[NDArray[np.int64], NDArray[Any]]:
        leaves = len(self._sums) // 2
        nodes, remainders = np.ones(batch_size, np.int64), np.random.random(batch_size) * self._sums[1]
        while nodes[0] < leaves:
            left = self._sums[2 * nodes]
            go_right = (remainders >= left) & (self._sums[2 * nodes + 1] > 0)  # rounding may pass the last one
            nodes, remainders = 2 * nodes + go_right, remainders - left * go_right
        indices = nodes - leaves
        weights = self._sums[indices + leaves] ** -self.beta
        return indices, weights / weights.mean()
