"""Values that follow a course in time: a target, or Dirichlet values."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np

from pde_envs.problem import Array


class Course:
    def __init__(self, function: Callable[[float], Array]) -> None:
        self._function = function

    def __call__(self, time: Any) -> Array:
        """The values at a time, or a row for each of several."""
        if np.ndim(time) == 0:
            return self._function(float(time))
        times, positions = np.unique(time, return_inverse=True)
        return np.array([self._function(each) for each in times.tolist()])[positions]

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (cloudpickle.dumps(self._function),)  # users write lambdas

    def covers(self, times: Array) -> bool:
        return not isinstance(self._function, Table) or self._function.holds(times)


def _restore(payload: bytes) -> Course:
    return Course(pickle.loads(payload))


@dataclass(frozen=True, eq=False)
class Table:
    """A course as an operator file holds it: at the times that the steps visit, and straight in between."""

    times: Array
    values: Array

    def __call__(self, time: float) -> Array:
        if time > self.times[-1] * (1 + 1e-9):
            raise ValueError(
                f"the operator file holds its values that depend on time only up to t = {self.times[-1]:g}"
            )
        after = min(max(int(np.searchsorted(self.times, time)), 1), len(self.times) - 1)
        share = (time - self.times[after - 1]) / (self.times[after] - self.times[after - 1])
        return (1 - share) * self.values[after - 1] + share * self.values[after]

    def holds(self, times: Array) -> bool:
        tolerance = 1e-9 * self.times[1]
        nearest = np.minimum(np.searchsorted(self.times, times - tolerance), len(self.times) - 1)
        return bool((abs(self.times[nearest] - times) <= tolerance).all())
