"""A local Q soon knows the calm state and is short of transients, so its calm episodes end early."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

CALM = 1 / 3  # of the size of the episode's first state
FEWEST_HOLDS = 30
MOST_IN_A_ROW = 7  # then one runs to its end, for what comes late and for the episode statistics


class Restarts:
    def __init__(self, n_envs: int) -> None:
        self.are_due, self._first_sizes, self._in_a_row = False, np.zeros(n_envs), 0

    def note(self, sizes: NDArray[Any], steps: NDArray[np.int64], hold: int) -> None:
        """The size of each environment's state, and the steps that its episode has taken."""
        if (steps == 0).any():
            self._in_a_row = self._in_a_row + 1 if self.are_due else 0
        self._first_sizes[steps == 0] = sizes[steps == 0]
        is_calm = (steps >= FEWEST_HOLDS * hold) & (sizes < CALM * self._first_sizes)
        self.are_due = bool(is_calm.all()) and self._in_a_row < MOST_IN_A_ROW
