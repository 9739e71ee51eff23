"""What a control problem is. Plain data: nothing here needs DOLFINx."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pde_envs.errors import finite_array, positive, whole_steps

Array = NDArray[np.float64]
# A number, or a function of the points x with shape (3, n), as in DOLFINx's `interpolate`.
Field = float | Callable[[Array], Any]
Box = tuple[float, float] | Sequence[tuple[float, float]]
# A box, the number or name of a mesh tag, or a function of x.
Place = Box | int | str | Callable[[Array], Any]
Sampler = Callable[[Array, np.random.Generator], Any]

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
    """

    extent: Box
    cells: int | Sequence[int]

    def __post_init__(self) -> None:
        if (np.diff(self.limits) == 0).any():
            raise ValueError(f"extent {self.extent!r} has a side of length zero")
        counts = self.cells_per_axis
        if len(counts) != len(self.limits) or not all(isinstance(n, Integral) and int(n) >= 2 for n in counts):
            raise ValueError(f"cells must be a whole number of at least 2, or one per axis, not {self.cells!r}")

    @property
    def limits(self) -> Array:
        return box_limits("extent", self.extent)

    @property
    def cells_per_axis(self) -> tuple[Any, ...]:
        return tuple(self.cells) if isinstance(self.cells, (list, tuple)) else (self.cells,) * len(self.limits)


@dataclass(frozen=True)
class MeshFile:
    """A Gmsh (.msh) or XDMF file with its tags. `tags` names a second XDMF file that holds more of them."""

    path: str | os.PathLike[str]
    tags: str | os.PathLike[str] | None = None


@dataclass(frozen=True)
class Flux:
    """An actuator that feeds its control in through a part of the boundary."""

    where: Place


@dataclass(frozen=True)
class Cost:
    """The running cost `state·‖y − target‖² + gradient·‖∇(y − target)‖² + Σ control_i·u_i²`.

    The norms are L² norms over `region`, by default the whole domain.
    """

    state: float = 1.0
    gradient: float = 0.0
    control: float | Sequence[float] = 0.01
    target: Field = 0.0
    region: Place | None = None

    def __post_init__(self) -> None:
        weights = [positive(f"the cost's {name}", getattr(self, name), or_zero=True) for name in ("state", "gradient")]
        if not any(weights):
            raise ValueError("the cost needs a positive weight on the state or on its gradient")
        if (finite_array("the cost's control", self.control) <= 0).any():
            raise ValueError(f"the cost's control weight must be positive, not {self.control!r}")


@dataclass(frozen=True, kw_only=True, eq=False)
class Problem:
    """Steer `∫ y_t v dx + form(y, v, w) = Σ u_i ∫ b_i v`, for all test functions `v`, at the lowest cost.

    :param mesh: A `Grid`; a `MeshFile` or its path; a DOLFINx mesh, alone or in a tuple followed by its mesh tags.
    :param form: The spatial operator as a UFL form, with its source, Neumann and Robin terms.
        `w` holds `x`, `t`, `nu`, `mesh`, and `tags`, which maps the name of a tag to its number.
    :param actuators: The shapes `b_i`: boxes, cell tags, functions of x, or `Flux` of a boundary part.
    :param bounds: A limit on each `|u_i|`, or `(low, high)`, each a number or one per actuator.
    :param initial_state: The standard start, a number or a function of x.
    :param sampler: `sampler(x, rng)` draws the start of each episode, in place of the standard start.
    :param dirichlet: The state's value on the whole boundary, or a mapping from boundary parts to values.
    :param nu: A coefficient that `gym.make(..., nu=...)` may change.
    :param degree: 1 or 2, for P1 or P2 elements.
    :param sensors: The points at which the state is observed; by default, every node.
    :param process_noise: σ in the smooth random field `σ √dt ξ` that joins the state at each step.
    :param measurement_noise: The standard deviation of the error in each observed value.
    """

    mesh: Any
    form: Callable[[Any, Any, Any], Any]
    actuators: Sequence[Place | Flux]
    bounds: float | tuple[Any, Any]
    horizon: float
    dt: float = 0.01
    cost: Cost = field(default_factory=Cost)
    initial_state: Field = 0.0
    sampler: Sampler | None = None
    dirichlet: Field | Mapping[Any, Field] | None = None
    nu: float | None = None
    degree: int = 1
    sensors: Any = None
    process_noise: float = 0.0
    measurement_noise: float = 0.0

    def __post_init__(self) -> None:
        whole_steps(self.horizon, self.dt)
        if self.degree not in (1, 2):
            raise ValueError(f"degree must be 1 or 2, not {self.degree!r}")
        if self.nu is not None:
            positive("nu", self.nu)
        if not isinstance(self.actuators, (list, tuple, np.ndarray)) or len(self.actuators) == 0:
            raise ValueError(f"actuators must be a list with at least one entry, not {self.actuators!r}")
        if isinstance(self.mesh, (str, os.PathLike)):
            object.__setattr__(self, "mesh", MeshFile(self.mesh))
        if isinstance(self.mesh, MeshFile):  # worker processes may run in another folder
            files = [Path(path).resolve() for path in (self.mesh.path, self.mesh.tags) if path is not None]
            object.__setattr__(self, "mesh", MeshFile(*files))
        if isinstance(self.mesh, Grid):
            counts = self.mesh.cells_per_axis
            nodes = np.prod([self.degree * int(n) + 1 for n in counts], dtype=object)
            check_node_count(nodes, len(counts), f"cells={self.mesh.cells}")

    def varied(self, cells: int | None = None, **changes: Any) -> "Problem":
        """The same problem with other `cells`, `nu`, `actuators` or `sensors`."""
        if cells is not None:
            if not isinstance(self.mesh, Grid):
                raise ValueError("cells applies only to a problem whose mesh is a Grid")
            changes["mesh"] = replace(self.mesh, cells=cells)
        if "nu" in changes and self.nu is None:
            raise ValueError("this problem has no coefficient nu: give Problem a `nu`, and use `w.nu` in its form")
        return replace(self, **changes)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Problem":
        return self  # frozen, and Gymnasium deep-copies the arguments of every environment

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        from pde_envs.assembly.meshes import portable

        try:
            # cloudpickle, because forms and fields are usually lambdas
            return _unpickle, (cloudpickle.dumps({**vars(self), "mesh": portable(self.mesh)}),)
        except TypeError as error:
            raise TypeError(
                "this problem cannot be pickled, because its functions hold objects that cannot be "
                f"({error}). Create DOLFINx functions and constants inside the form, on `w.mesh`."
            ) from error


def _unpickle(payload: bytes) -> Problem:
    import pickle

    return Problem(**pickle.loads(payload))
