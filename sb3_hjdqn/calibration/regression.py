"""Episodes, and the weighted least squares that every fit here rests on."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

BULK = 3  # times the median distance from the middle
PRECISION = 1e-5  # of a signal's size; what is smaller is taken for rounding in float32 observations


class Episode(NamedTuple):
    """Single steps in a row. It has one observation more than controls and rewards."""

    observations: Array
    controls: Array
    rewards: Array


def steps_of(episodes: list[Episode]) -> tuple[Array, Array, Array, Array]:
    """All observations, controls, rewards and next observations."""
    columns = zip(*((y[:-1], u, r, y[1:]) for y, u, r in episodes), strict=True)
    return tuple(map(np.concatenate, columns))  # type: ignore[return-value]


def size_weights(states: Array, usual: Array | None = None) -> Array:
    """One over each state's distance from the bulk, and 1 within it, so that a runaway does not own a fit.

    :param usual: The bulk reaches at least as far as most of these states.
    """
    middle = np.median(states, axis=0)
    distances = np.linalg.norm(states - middle, axis=1)
    radius = max(BULK * np.median(distances), 0 if usual is None else np.median(np.linalg.norm(usual - middle, axis=1)))
    return 1 / np.maximum(distances / (radius or 1), 1)


def with_ones(*columns: Array) -> Array:
    return np.column_stack([*columns, np.ones(len(columns[0]))])


def whitener(inputs: Array, weights: Array, precision: float = PRECISION) -> Array:
    """The matrix that makes the weighted inputs uncorrelated and of size 1, less the directions that are empty."""
    weighted = inputs * weights[:, None]
    moments = weighted.T @ weighted / len(inputs)
    sizes = np.sqrt(np.where(moments.diagonal() > 0, moments.diagonal(), 1))
    variances, directions = np.linalg.eigh(moments / np.outer(sizes, sizes))
    kept = variances > precision**2
    return directions[:, kept] / np.sqrt(variances[kept]) / sizes[:, None]


def regress(inputs: Array, targets: Array, weights: Array, precision: float = PRECISION) -> Array:
    """The matrix with `inputs @ matrix ≈ targets`."""
    whiten = whitener(inputs, weights, precision)
    return whiten @ (whiten.T @ (inputs.T @ (targets * weights[:, None] ** 2))) / len(inputs)


def is_held_out(rows: int) -> Array:
    """Every fourth stretch of the rows. Single rows would be predicted by their neighbours."""
    return np.arange(rows) * 16 // rows % 4 == 3


def held_out_errors(inputs: Array, targets: Array, weights: Array) -> Array:
    """Each target's mean squared error, when the held-out rows are predicted from the others."""
    held_out = is_held_out(len(inputs))
    matrix = regress(inputs[~held_out], targets[~held_out], weights[~held_out])
    return np.mean(((inputs[held_out] @ matrix - targets[held_out]) * weights[held_out, None]) ** 2, axis=0)


def lagged(signal: Array, lags: int) -> Array:
    """Row k holds the rows k, k − 1, … of `signal`, for each k that has that many."""
    return np.hstack([signal[lags - 1 - lag : len(signal) - lag] for lag in range(lags)])
