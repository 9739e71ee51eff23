"""Meshes, and places in them."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from pde_envs.problem.checks import Array, finite_array

Box = tuple[float, float] | Sequence[tuple[float, float]]
# A box, the number or name of a mesh tag, or a function of x.
Place = Box | int | str | Callable[[Array], Any]

# By dimension. Beyond these, the sparse factorisation outgrows a workstation.
MAX_NODES = {1: 1_100_000, 2: 1_100_000, 3: 70_000}


def check_node_count(nodes: int, dimension: int, culprit: str) -> None:
    if nodes > MAX_NODES[dimension]:
        raise ValueError(f"{culprit} gives {nodes:,} nodes; the limit in {dimension}D is {MAX_NODES[dimension]:,}")


def box_limits(name: str, box: Box) -> Array:
    """A box as an array of shape (axes, 2)."""
    limits = np.atleast_2d(finite_array(name, box))
    if limits.ndim != 2 or limits.shape[1] != 2 or len(limits) > 3 or (limits[:, 0] > limits[:, 1]).any():
        raise ValueError(f"{name} must be one pair (low, high) per axis, with low <= high, not {box!r}")
    return limits


@dataclass(frozen=True)
class Grid:
    """An interval, rectangle or box, cut into simplices.

    Its sides carry the tags "left", "right" (x₁), "bottom", "top" (x₂), "back" and "front" (x₃), numbered 1 to 6.
    `periodic`, one flag or one per axis, joins opposite sides, which then have no tags.
    """

    extent: Box
    cells: int | Sequence[int]
    periodic: bool | Sequence[bool] = False

    def __post_init__(self) -> None:
        if (np.diff(self.limits) == 0).any():
            raise ValueError(f"extent {self.extent!r} has a side of length zero")
        counts = self.cells_per_axis
        if len(counts) != len(self.limits) or not all(isinstance(n, Integral) and int(n) >= 2 for n in counts):
            raise ValueError(f"cells must be a whole number of at least 2, or one per axis, not {self.cells!r}")
        flags = self.periodic_axes
        if len(flags) != len(counts) or not all(isinstance(flag, (bool, np.bool_)) for flag in flags):
            raise ValueError(f"periodic must be True, False, or one of them per axis, not {self.periodic!r}")
        if any(flag and count < 3 for flag, count in zip(flags, counts, strict=True)):
            raise ValueError(f"a periodic axis needs at least 3 cells, not {self.cells!r}")

    @property
    def limits(self) -> Array:
        return box_limits("extent", self.extent)

    @property
    def cells_per_axis(self) -> tuple[Any, ...]:
        return self._per_axis(self.cells)

    @property
    def periodic_axes(self) -> tuple[Any, ...]:
        return self._per_axis(self.periodic)

    def _per_axis(self, value: Any) -> tuple[Any, ...]:
        return tuple(value) if isinstance(value, (list, tuple)) else (value,) * len(self.limits)


@dataclass(frozen=True)
class MeshFile:
    """A Gmsh (.msh) or XDMF file with its tags. `tags` names a second XDMF file that holds more of them."""

    path: str | os.PathLike[str]
    tags: str | os.PathLike[str] | None = None
