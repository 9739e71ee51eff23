"""What the algorithm may know of an environment besides its transitions: the time step and the geometry."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree
from stable_baselines3.common.vec_env import VecEnv

NAMES = ("observation_coordinates", "grid_shape", "actuator_profiles")


def read(env: VecEnv, name: str) -> Any:
    """An attribute of the environments, through any wrappers and processes; None if they have none."""
    return env.get_attr(name, [0])[0] if env.has_attr(name) else None


def read_dt(env: VecEnv) -> float | None:
    if not env.has_attr("dt"):
        return None
    first, *others = env.get_attr("dt")
    if any(dt != first for dt in others):
        raise ValueError(f"all environments must have the same dt, not {[first, *others]}")
    return None if first is None else float(first)


def read_geometry(env: VecEnv) -> dict[str, Any]:
    return {name: value for name in NAMES if (value := read(env, name)) is not None}


def check_same_geometry(saved: dict[str, Any], found: dict[str, Any]) -> None:
    """Refuse an environment whose observations mean something else than those the model learned from."""
    name = "observation_coordinates"
    if name in saved and name in found:
        before, now = np.asarray(saved[name]), np.asarray(found[name])
        if before.shape != now.shape or not np.allclose(before, now, rtol=0, atol=1e-6 * np.ptp(before)):
            raise ValueError("the environment observes the state at other points than the model was trained on")


def grid_points(shape: tuple[int, ...]) -> NDArray[Any]:
    """Coordinates for the entries of an array of this shape, the last axis first."""
    return np.indices(shape).reshape(len(shape), -1)[::-1].T.astype(float)


def pooling(points: NDArray[Any], cells_per_axis: int) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Resampling from scattered points to a regular grid over their bounding box, as (cell, point, weight) triples.

    A cell averages the points within it, or takes the nearest if it has none.
    """
    unit = (points - points.min(axis=0)) / np.maximum(np.ptp(points, axis=0), 1e-300)
    shape = (cells_per_axis,) * points.shape[1]
    indices = np.minimum((unit * cells_per_axis + 1e-6).astype(int), cells_per_axis - 1)
    cells = np.ravel_multi_index(tuple(indices.T[::-1]), shape)
    empty = np.setdiff1d(np.arange(np.prod(shape)), cells)
    nearest = KDTree(unit).query((grid_points(shape)[empty] + 0.5) / cells_per_axis)[1]
    cells, sources = np.r_[cells, empty], np.r_[np.arange(len(points)), nearest]
    return cells, sources, 1 / np.bincount(cells)[cells]
