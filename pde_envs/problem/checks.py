"""The checks of input that several modules share."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


def positive(name: str, value: Any, *, or_zero: bool = False) -> float:
    """Return `value` as a float, or raise an error that names it."""
    is_number = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    if not is_number or value < 0 or (value == 0 and not or_zero):
        raise ValueError(f"{name} must be a {'non-negative' if or_zero else 'positive'} number, not {value!r}")
    return float(value)


def whole_number(name: str, value: Any, *, most: int) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or not 1 <= int(value) <= most:
        raise ValueError(f"{name} must be a whole number from 1 to {most:,}, not {value!r}")
    return int(value)


def finite_array(name: str, values: Any, shape: tuple[int, ...] | None = None) -> Array:
    """Return a float64 copy of `values`, or raise an error that names it."""
    try:
        array = np.array(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers: {error}") from error
    if shape is not None and array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}")
    if np.count_nonzero(np.isfinite(array)) < array.size:  # every action passes here, and `all` is slower
        raise ValueError(f"{name} contains NaN or infinity")
    return array


def position(name: str, x: Any, axes: int) -> Array:
    point = np.atleast_1d(finite_array(name, x))
    if point.shape != (axes,):
        raise ValueError(f"{name} must be a point with {axes} coordinates, not {x!r}")
    return point


def whole_steps(horizon: float, dt: float) -> int:
    """The number of time steps in `horizon`."""
    steps = positive("dt", dt) ** -1 * positive("horizon", horizon)
    if abs(steps - round(steps)) > 1e-9 * steps:
        raise ValueError(f"horizon={horizon} is not a whole number of steps of dt={dt}")
    return round(steps)
