"""Points in space: their order, the grid they may form, and the values of fields at them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.linalg.blas import ddot

from pde_envs.problem import Array
from pde_envs.problem.checks import finite_array
from pde_envs.problem.fields import takes_time

Indices = NDArray[np.integer[Any]]


def position_keys(points: Array) -> NDArray[np.int64]:
    """Whole numbers, (dimension, points), that order coordinates and are equal where those differ only by rounding."""
    keys = np.empty(points.T.shape, np.int64)
    for key, axis in zip(keys, points.T, strict=True):
        order = np.argsort(axis)
        key[order] = np.cumsum(np.diff(axis[order], prepend=axis.min()) > 1e-9 * np.ptp(axis))
    return keys


def grid_shape(points: Array) -> tuple[int, ...] | None:
    """The shape (…, x₂, x₁) of the grid that the points fill in order, if they do."""
    keys = position_keys(points)[::-1]
    shape = tuple(int(key.max()) + 1 for key in keys)
    if np.prod(shape, dtype=float) != len(points):
        return None
    return shape if np.array_equal(np.indices(shape).reshape(keys.shape), keys) else None


def norm(values: Array) -> float:
    """The Euclidean norm of all entries, in a fraction of the time that NumPy takes for a short array."""
    flat = values.ravel()
    return ddot(flat, flat) ** 0.5


def selection(indices: Indices, size: int) -> sparse.csr_array:
    """The matrix that picks `indices` from a vector of length `size`."""
    return sparse.csr_array((np.ones(len(indices)), indices, np.arange(len(indices) + 1)), shape=(len(indices), size))


def at_points(value: Any, coordinates: Array) -> Any:
    """What a function of x gives at the points; any other value as it is."""
    if not callable(value):
        return value
    x = np.zeros((3, len(coordinates)))
    x[: coordinates.shape[1]] = coordinates.T
    return value(x)


def nodal_values(name: str, field: Any, coordinates: Array) -> Array:
    """The values of a number, an array or a function of x at the given points."""
    try:
        values = finite_array(name, at_points(field, coordinates))
    except TypeError as error:
        if takes_time(field):
            raise ValueError(f"{name} must be a function of x alone, not of (x, t)") from error
        raise
    if values.shape not in ((), (len(coordinates),)):
        raise ValueError(f"{name} must give one value for each of {len(coordinates)} points, not shape {values.shape}")
    return np.broadcast_to(values, len(coordinates)).copy()
