"""A problem after discretisation in space."""

import copy
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from pde_envs.discrete import operator_files
from pde_envs.discrete.cost import RunningCost
from pde_envs.discrete.courses import Course, Table
from pde_envs.discrete.layout import Layout
from pde_envs.discrete.nodes import Indices, at_points
from pde_envs.discrete.parameters import Parameters, Values
from pde_envs.discrete.stages import check_stages, stage_ends
from pde_envs.discrete.terms import StoredTerm, Term
from pde_envs.problem import Array, Attractor, Sampler
from pde_envs.problem.checks import finite_array, positive, whole_steps

STORED_DRAWS = 256
TERMS = ("nonlinearity", "functional")
COURSES = ("dirichlet_course", "target_course")


@dataclass(frozen=True, kw_only=True, eq=False)
class Operators:
    """`mass·y' + stiffness·y + N(y, t) = source + actuation·u`, and `y = value + lifting·u` at the Dirichlet nodes.

    The state holds one component after another, each ordered by position with x₁ fastest. Nodes that a periodic
    domain joins are one entry. The rows of `mass` for a constraint are zero.
    """

    components: dict[str, int]  # the number of entries of each
    coordinates: Array  # (entries, dimension)
    period: Array  # of each axis, or 0

    # The mesh as it is drawn. Where its points are not the state's, `to_points` gives each component at them in turn.
    cell_type: str
    cell_nodes: Indices  # in VTK's order
    points: Array | None = None
    to_points: sparse.csr_array | None = None
    pictures: dict[str, sparse.csr_array] = field(default_factory=dict)  # from the state to the mesh's points

    mass: sparse.csr_array
    gram: sparse.csr_array  # of the L² inner product
    stiffness: sparse.csr_array
    source: Array
    nonlinearity: Term | None = None
    dirichlet_nodes: Indices
    dirichlet_values: Array  # at t = 0
    dirichlet_course: Course | None = None

    actuation: Array  # (entries, actuators)
    lifting: Array | None = None  # (Dirichlet nodes, actuators)
    actuator_profiles: Array  # (actuators, entries)
    low: Array
    high: Array

    state_cost: sparse.csr_array
    control_cost: Array
    target: Array  # at t = 0
    target_course: Course | None = None
    functional: Term | None = None
    cost_is_quadratic: bool = True
    outputs: dict[str, StoredTerm] = field(default_factory=dict)

    dt: float
    horizon: float
    order: int = 1
    substeps: int = 1
    semi_implicit: bool = False
    initial_state: Array
    sampler: Sampler | Attractor | None = None
    sensor_components: dict[str, int] | None = None
    sensors: Array | None = None  # (sensors, dimension)
    sensor_matrix: sparse.csr_array | None = None
    process_noise: float | Mapping[str, float] = 0.0
    measurement_noise: float | Mapping[str, float] = 0.0
    parameters: Parameters = field(default_factory=Parameters)

    def __post_init__(self) -> None:
        whole_steps(self.horizon, self.dt)
        check_stages(self.order, self.substeps)
        if self.semi_implicit and self.order != 2:
            raise ValueError(f"a semi-implicit step has order 2, not {self.order}")
        for name in ("process_noise", "measurement_noise"):
            for level in self.layout.levels(name, getattr(self, name)).values():
                positive(name, level, or_zero=True)
        if isinstance(self.process_noise, Mapping):
            levels = self.layout.levels("process_noise", self.process_noise)
            if idle := [name for name in self.constraints if levels[name]]:
                raise ValueError(f"process_noise cannot act on {idle[0]!r}, which has no time derivative")
        if not all(course.covers(self._times()) for course in self._present(COURSES).values()):
            raise ValueError(
                "this operator file holds values that depend on time only for its own dt, order and substeps, "
                "and up to its own horizon: use the Problem"
            )
        if isinstance(self.sampler, Attractor):
            self._check_attractor(self.sampler)

    def _check_attractor(self, attractor: Attractor) -> None:
        moves = self.dirichlet_course or (self.nonlinearity is not None and self.nonlinearity.depends_on_time)
        if moves or self.parameters.terms.keys() - {"functional"}:
            raise ValueError("an Attractor needs an equation that depends neither on time nor on parameters")
        if attractor.shifts and not self.is_ring:
            raise ValueError("the attractor's shifts need a ring: a periodic domain in 1D")
        if attractor.states is not None:
            finite_array("the attractor's states", attractor.states, (attractor.count, len(self.coordinates)))

    def __deepcopy__(self, memo: dict[int, Any]) -> Operators:
        # Gymnasium deep-copies an environment's arguments for each wrapper. Only DOLFINx's objects ever change.
        if not self._needs_dolfinx():
            return self
        return replace(self, **copy.deepcopy(self._present((*TERMS, "parameters")), memo))

    def at(self, values: Values) -> Operators:
        """With these values for some or all of the parameters."""
        values = {**self.parameters.values, **values}
        return self if values == self.parameters.values else replace(self, **self.parameters.changes(values))

    @property
    def steps(self) -> int:
        return whole_steps(self.horizon, self.dt)

    @cached_property
    def depends_on_time(self) -> bool:
        return bool(self._present(COURSES)) or any(term.depends_on_time for term in self._present(TERMS).values())

    @property
    def is_ring(self) -> bool:
        return len(self.period) == 1 and bool(self.period[0])

    @property
    def is_linear_quadratic(self) -> bool:
        """Whether Riccati's equation applies."""
        return self.nonlinearity is None and self.cost_is_quadratic and not self.depends_on_time

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.components, self.coordinates)

    @cached_property
    def observed(self) -> Layout:
        """The layout of what the sensors read, or of the state if there are none."""
        if self.sensor_components is None or self.sensors is None:
            return self.layout
        return Layout(self.sensor_components, self.sensors)

    @cached_property
    def measurement_deviations(self) -> Array:
        """The standard deviation of the error in each observed value."""
        return self.observed.per_entry(self.layout.levels("measurement_noise", self.measurement_noise))

    @cached_property
    def constraints(self) -> list[str]:
        """The components that have no time derivative."""
        return without_time_derivative(self.layout, self.mass)

    @cached_property
    def cost(self) -> RunningCost:
        return RunningCost(self.state_cost, self.control_cost, self.target, self.target_course, self.functional)

    @property
    def mesh_points(self) -> Array:
        return self.coordinates if self.points is None else self.points

    def on_mesh(self, states: Array) -> dict[str, Array]:
        """Each component of a state, or of each row, at `mesh_points`."""
        values = states if self.to_points is None else (self.to_points @ states.T).T
        return dict(zip(self.components, np.split(values, len(self.components), axis=-1), strict=True))

    def within_bounds(self, controls: Array) -> bool:
        return bool(((self.low <= controls) & (controls <= self.high)).all())

    def sampled_start(self, sampler: Sampler, rng: np.random.Generator) -> Array:
        return self.layout.sampled("the sampler's start", at_points(lambda x: sampler(x, rng), self.coordinates))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.npz` file of plain arrays. It keeps the parameters' ranges, and 256 draws of a sampler."""
        if self._needs_dolfinx():
            raise ValueError(
                "this problem needs DOLFINx at every step or draw, so it has no operator file: a term that is "
                "nonlinear, depends on time or has a parameter must be over dx or ds, of UFL's elementary functions "
                "and first derivatives"
            )
        operator_files.write(path, self.at(self.parameters.middle)._contents())

    def _contents(self) -> dict[str, Any]:
        contents = {each.name: getattr(self, each.name) for each in fields(self)}
        contents["parameters"] = self.parameters.contents() if self.parameters.ranges else None
        contents |= {name: term.contents() for name, term in self._present(TERMS).items()}
        contents["semi_implicit"] = self.semi_implicit or None  # a default is left out
        contents["outputs"] = {name: term.contents() for name, term in self.outputs.items()}
        for name, course in self._present(COURSES).items():
            contents[name] = {"times": self._times(), "values": course(self._times())}
        if isinstance(self.sampler, _StoredDraws):
            contents["sampler"] = self.sampler.draws
        elif isinstance(self.sampler, Attractor):
            contents["sampler"] = vars(self.sampler)
        elif self.sampler is not None:
            rng = np.random.default_rng(0)
            contents["sampler"] = np.array([self.sampled_start(self.sampler, rng) for _ in range(STORED_DRAWS)])
        return contents

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Operators:
        return operator_files.read(path, cls._from_contents)

    @classmethod
    def _from_contents(cls, contents: dict[str, Any]) -> Operators:
        for name in contents.keys() & TERMS:
            contents[name] = StoredTerm.from_contents(contents[name], len(contents["coordinates"]))
        for name, term in contents.get("outputs", {}).items():
            contents["outputs"][name] = StoredTerm.from_contents(term, len(contents["coordinates"]))
        for name in contents.keys() & COURSES:
            contents[name] = Course(Table(**contents[name]))
        if "parameters" in contents:
            contents["parameters"] = Parameters.from_contents(contents["parameters"], len(contents["coordinates"]))
        if isinstance(contents.get("sampler"), dict):
            contents["sampler"] = Attractor(**contents["sampler"])
        elif "sampler" in contents:
            contents["sampler"] = _StoredDraws(contents["sampler"], list(contents["components"]))
        return cls(**contents)

    def _present(self, names: tuple[str, ...]) -> dict[str, Any]:
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    def _needs_dolfinx(self) -> bool:
        terms = [*self._present(TERMS).values(), *self.parameters.terms.values()]
        return not all(isinstance(term, StoredTerm) for term in terms)

    def _times(self) -> Array:
        """All that an episode visits."""
        return np.r_[0, np.add.outer(np.arange(self.steps), stage_ends(self.order, self.substeps)).ravel() * self.dt]


def without_time_derivative(layout: Layout, mass: sparse.csr_array) -> list[str]:
    in_use = abs(mass).sum(axis=0)
    return [name for name, entries in layout.slices.items() if not in_use[entries].any()]


@dataclass(frozen=True, eq=False)
class _StoredDraws:
    """The sampler of an operator file."""

    draws: Array
    components: list[str]

    def __call__(self, x: Array, rng: np.random.Generator) -> dict[str, Array]:
        return dict.fromkeys(self.components, self.draws[rng.integers(len(self.draws))])
