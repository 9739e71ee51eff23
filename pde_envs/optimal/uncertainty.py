"""What a controller cannot know in advance: the start, the parameters and the process noise."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pde_envs.discrete.operators import Operators
from pde_envs.env import PDEEnv
from pde_envs.optimal.memory import remembered
from pde_envs.problem import Array

START_DRAWS = 2048
DRAWS_FOR_DIRECTIONS = 256


@dataclass(frozen=True, eq=False)
class Starts:
    """The mean of the starts, and a factor of their covariance `spread·spreadᵀ`."""

    mean: Array
    spread: Array

    @classmethod
    def known(cls, start: Array) -> Starts:
        return cls(start, np.zeros((len(start), 0)))

    @property
    def key(self) -> tuple[bytes, int]:
        """Tells apart the starts of one problem."""
        return self.mean.tobytes(), self.spread.shape[1]


def has_random_start(pde: PDEEnv) -> bool:
    return pde.random_start or pde.operators.sampler is not None


def drawn_ranges(pde: PDEEnv) -> dict[str, tuple[float, float]]:
    """Of the parameters that are neither fixed nor on a schedule."""
    values = pde.operators.parameters.values
    return {
        name: ends for name, ends in pde.parameter_ranges.items() if ends[0] < ends[1] and not callable(values[name])
    }


def pinned(pde: PDEEnv, operators: Operators, **options: Any) -> PDEEnv:
    """A new environment like `pde`, whose parameters stay at those of `operators`."""
    starts = "random" if pde.random_start else None
    return PDEEnv(operators, parameters=operators.parameters.values, initial_state=starts, **options)


def starts_of(pde: PDEEnv) -> Starts:
    if not has_random_start(pde):
        return Starts.known(pde.random_fields.standard_start)
    return remembered(pde.scheme, "starts", lambda: _sampled_starts(pde))


def noise_spread(pde: PDEEnv) -> Array:
    """A factor of the covariance of the noise that joins the state before each step."""
    if not pde.operators.process_noise:
        return np.zeros((len(pde.state), 0))
    return pde.random_fields.noise_modes.T


def _sampled_starts(pde: PDEEnv) -> Starts:
    """A sampler can only be asked for draws. The first give the directions, so that the rest need not be stored."""
    quiet = pinned(pde, pde.operators, measurement_noise=0)

    def draw(seed: int | None = None) -> Array:
        quiet.reset(seed=seed)
        return quiet.state

    origin = draw(seed=0)
    _, sizes, directions = np.linalg.svd([draw() - origin for _ in range(DRAWS_FOR_DIRECTIONS)], full_matrices=False)
    directions = directions[sizes > 1e-6 * sizes[0]]
    draws = np.array([directions @ (draw() - origin) for _ in range(START_DRAWS)])
    _, sizes, axes = np.linalg.svd((draws - draws.mean(axis=0)) / START_DRAWS**0.5, full_matrices=False)
    return Starts(origin + draws.mean(axis=0) @ directions, (axes @ directions).T * sizes)
