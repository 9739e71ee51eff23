"""The statement of a control problem: its equation, actuators and cost."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from pde_envs.problem.checks import finite_array, positive, whole_steps
from pde_envs.problem.devices import Actuator
from pde_envs.problem.domain import Grid, MeshFile, Place, check_node_count
from pde_envs.problem.fields import ByField, Field, Value, check_degree, takes_time
from pde_envs.problem.parameters import Range, check_known, checked_ranges, set_points_in
from pde_envs.problem.starts import Attractor, Sampler


@dataclass(frozen=True)
class Cost:
    """The running cost `state·‖y − target‖² + gradient·‖∇(y − target)‖² + Σ control_i·u_i²`.

    The norms are L² norms over `region`, by default the whole domain. `state` and `gradient` are numbers or functions
    of x, and `target` may be a function of `(x, t)`, or the name of a parameter. With several fields, all three go by
    name; one weight counts for every field that has a time derivative. `functional(y, w)` returns a further cost, as a
    UFL integral. `outputs` returns one from the problem's outputs that its arguments name, which must be linear in y.
    """

    state: ByField = 1.0
    gradient: ByField = 0.0
    control: float | Sequence[float] = 0.01
    target: Value | str | Mapping[str, Value | str] = 0.0
    region: Place | None = None
    functional: Callable[[Any, Any], Any] | None = None
    outputs: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        weights = [
            callable(weight) or positive(f"the cost's {name}", weight, or_zero=True)
            for name, given in (("state", self.state), ("gradient", self.gradient))
            for weight in (given.values() if isinstance(given, Mapping) else [given])
        ]
        if not any(weights) and self.functional is None and self.outputs is None:
            raise ValueError("the cost needs a positive weight on the state or on its gradient, or a functional")
        if self.outputs is not None and not callable(self.outputs):
            raise ValueError("the cost's outputs must be a function of the outputs, as `lambda lift: lift**2` is")
        if (finite_array("the cost's control", self.control) < 0).any():
            raise ValueError(f"the cost's control weight must be positive or zero, not {self.control!r}")
        if set_points_in(self.target) and takes_time(self.target):
            raise ValueError("the cost's target cannot have both a parameter and a function of time: use a schedule")


@dataclass(frozen=True, kw_only=True, eq=False)
class Problem:
    """Steer `mass(y_t, v, w) + form(y, v, w) = Σ u_i ∫ b_i v`, for all test functions `v`, at the lowest cost.

    :param mesh: A `Grid`; a `MeshFile` or its path; a DOLFINx mesh, alone or in a tuple followed by its mesh tags.
    :param form: The spatial operator as a UFL form, with its source, Neumann and Robin terms.
        `w` holds `x`, `t`, `nu`, each parameter, `mesh`, and `tags`, which maps the name of a tag to its number.
    :param fields: Named unknowns, in place of one scalar. `y` and `v` are then tuples in this order, and `dirichlet`,
        `initial_state`, what `sampler` returns and the cost go by name.
    :param mass: The form under the time derivative, by default `y·v dx` for every field. A field that it leaves out
        is a constraint.
    :param actuators: The shapes `b_i` as boxes, cell tags or functions of x; `Source`, `Flux`, `Point`, `Dirichlet`.
    :param bounds: A limit on each `|u_i|`, or `(low, high)`, each a number or one per actuator.
    :param initial_state: The standard start, a number or a function of x.
    :param sampler: `sampler(x, rng)`, or an `Attractor`, draws each episode's start in place of the standard one.
    :param dirichlet: The state's value on the whole boundary, or a mapping from boundary parts to values.
        A value may be a function of `(x, t)`.
    :param nu: A coefficient that `gym.make(..., nu=...)` may change.
    :param parameters: Named coefficients and set-points, each drawn for an episode from its range `(low, high)`.
    :param observed: The names of those that the observation shows.
    :param degree: 1 or 2, for P1 or P2 elements.
    :param order: In time, 1 or 2. By default 1, or 2 with `fields` or `semi_implicit`.
    :param substeps: The solver's steps in each `dt`.
    :param semi_implicit: Linearise the nonlinear terms once, and take their remainder explicitly, as suits a flow.
    :param outputs: By name, functions `(y, w)` that return a UFL integral, such as a force. `info` has their values.
    :param pictures: By name, functions `(y, w)` that return a scalar, linear in y, to render in place of the fields.
    :param sensors: Positions, `Point`s and `Average`s, at which the state is observed; by default, every node.
    :param process_noise: σ in the smooth random field `σ √dt ξ` that joins the state at each step.
    :param measurement_noise: The standard deviation of the error in each observed value.
    """

    mesh: Any
    form: Callable[[Any, Any, Any], Any]
    fields: Mapping[str, Field] | None = None
    mass: Callable[[Any, Any, Any], Any] | None = None
    actuators: Sequence[Actuator]
    bounds: float | tuple[Any, Any]
    horizon: float
    dt: float = 0.01
    cost: Cost = field(default_factory=Cost)
    initial_state: ByField = 0.0
    sampler: Sampler | Attractor | None = None
    dirichlet: Value | Mapping[Any, Any] | None = None
    nu: float | None = None
    parameters: Mapping[str, Range | float] = field(default_factory=dict)
    observed: Sequence[str] = ()
    degree: int = 1
    order: int | None = None
    substeps: int = 1
    semi_implicit: bool = False
    outputs: Mapping[str, Callable[[Any, Any], Any]] = field(default_factory=dict)
    pictures: Mapping[str, Callable[[Any, Any], Any]] = field(default_factory=dict)
    sensors: Any = None
    process_noise: float | Mapping[str, float] = 0.0
    measurement_noise: float | Mapping[str, float] = 0.0

    def __post_init__(self) -> None:
        whole_steps(self.horizon, self.dt)
        check_degree(self.degree)
        if self.fields is not None and not (
            isinstance(self.fields, Mapping)
            and self.fields
            and all(str(name).isidentifier() and isinstance(each, Field) for name, each in self.fields.items())
        ):
            raise ValueError(f"fields must map names to a Field, as {{'y': Field()}} does, not {self.fields!r}")
        for kind, given in (("outputs", self.outputs), ("pictures", self.pictures)):
            if not (
                isinstance(given, Mapping) and all(str(key).isidentifier() and callable(given[key]) for key in given)
            ):
                raise ValueError(f"{kind} must map names, such as 'drag', to functions of (y, w), not {given!r}")
        if self.nu is not None:
            positive("nu", self.nu)
        self._check_parameters()
        if not isinstance(self.actuators, (list, tuple, np.ndarray)) or len(self.actuators) == 0:
            raise ValueError(f"actuators must be a list with at least one entry, not {self.actuators!r}")
        if isinstance(self.mesh, (str, os.PathLike)):
            object.__setattr__(self, "mesh", MeshFile(self.mesh))
        if isinstance(self.mesh, MeshFile):  # worker processes may run in another folder
            files = [Path(path).resolve() for path in (self.mesh.path, self.mesh.tags) if path is not None]
            object.__setattr__(self, "mesh", MeshFile(*files))
        if isinstance(self.mesh, Grid):
            counts = self.mesh.cells_per_axis
            degrees = self.component_degrees(len(counts)).values()
            nodes = sum(np.prod([degree * int(n) + 1 for n in counts], dtype=object) for degree in degrees)
            check_node_count(nodes, len(counts), f"cells={self.mesh.cells}")

    def _check_parameters(self) -> None:
        ranges = checked_ranges(self.parameters)
        if "nu" in ranges and self.nu is not None:
            raise ValueError("nu is both a number and one of the parameters: set nu=None")
        if not isinstance(self.observed, (list, tuple)) or len(set(self.observed)) < len(self.observed):
            raise ValueError(f"observed must be a list of parameters' names, each once, not {self.observed!r}")
        check_known("observed", self.observed, ranges)
        check_known("the cost's target", set_points_in(self.cost.target), ranges)

    def component_degrees(self, dimension: int) -> dict[str, int]:
        """For each scalar field, and for "u[0]", "u[1]" and so on of a vector u."""
        return {
            component: each.degree or self.degree
            for name, each in (self.fields or {"y": Field()}).items()
            for component in ([f"{name}[{axis}]" for axis in range(dimension)] if each.vector else [name])
        }

    def varied(self, cells: int | None = None, **changes: Any) -> Problem:
        """The same problem with other `cells`, `nu`, `actuators` or `sensors`."""
        if cells is not None:
            if not isinstance(self.mesh, Grid):
                raise ValueError("cells applies only to a problem whose mesh is a Grid")
            changes["mesh"] = replace(self.mesh, cells=cells)
        if "nu" in changes and self.nu is None:
            raise ValueError("this problem has no coefficient nu: give Problem a `nu`, and use `w.nu` in its form")
        return replace(self, **changes)

    def __deepcopy__(self, memo: dict[int, Any]) -> Problem:
        return self  # frozen, and Gymnasium deep-copies the arguments of every environment
