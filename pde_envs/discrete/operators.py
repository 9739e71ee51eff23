"""A problem after discretisation in space."""

import copy
import os
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from pde_envs.discrete import operator_files
from pde_envs.discrete.cost import RunningCost
from pde_envs.discrete.nodes import nodal_values
from pde_envs.problem import Array, Sampler
from pde_envs.problem.checks import positive, whole_steps

STORED_DRAWS = 256

Indices = NDArray[np.integer[Any]]


class Nonlinearity(Protocol):
    """The part N(y, t) of the spatial operator that stored matrices do not cover.

    `N = gather @ values(y, t)`, and its Jacobian has the entries `spread @ slopes(y, t)` at `(rows, columns)`.
    """

    rows: Indices
    columns: Indices
    gather: sparse.csr_array
    spread: sparse.csr_array
    depends_on_time: bool

    def values(self, state: Array, time: float) -> Array: ...

    def slopes(self, state: Array, time: float) -> Array: ...


class Reaction:
    """The pointwise term `∫ g(y) v dx` for a polynomial g, by a stored quadrature rule."""

    depends_on_time = False

    def __init__(self, coefficients: Array, basis: Array, cell_nodes: Indices, weights: Array) -> None:
        """
        :param coefficients: Of g, lowest power first.
        :param basis: A cell's basis functions at its quadrature points, (points, nodes per cell).
        :param cell_nodes: (cells, nodes per cell).
        :param weights: Of the quadrature points, (cells, points).
        """
        self.arrays = {"coefficients": coefficients, "basis": basis, "cell_nodes": cell_nodes, "weights": weights}
        self._polynomial = coefficients.tolist()
        self._derivative = np.polynomial.polynomial.polyder(coefficients).tolist()
        nodes, width = int(cell_nodes.max()) + 1, cell_nodes.shape[1]
        each_cell = sparse.eye_array(len(cell_nodes))
        weigh = sparse.diags_array(weights.ravel())
        self._to_points = sparse.csr_array(sparse.kron(each_cell, basis) @ selection(cell_nodes.ravel(), nodes))
        self.gather = sparse.csr_array(self._to_points.T @ weigh)
        self.rows, self.columns = np.repeat(cell_nodes, width), np.tile(cell_nodes, width).ravel()
        products = np.einsum("pi,pj->ijp", basis, basis).reshape(width**2, -1)
        self.spread = sparse.csr_array(sparse.kron(each_cell, products) @ weigh)

    def values(self, state: Array, time: float) -> Array:
        return _horner(self._polynomial, self._to_points @ state)

    def slopes(self, state: Array, time: float) -> Array:
        return _horner(self._derivative, self._to_points @ state)


def _horner(coefficients: list[float], x: Array) -> Array:
    """A polynomial without a constant term. Zero terms are skipped: this is the inner loop of Newton's method."""
    result = coefficients[-1] * x
    for coefficient in coefficients[-2:0:-1]:
        if coefficient:
            result += coefficient
        result *= x
    return result


def selection(indices: Indices, size: int) -> sparse.csr_array:
    """The matrix that picks `indices` from a vector of length `size`."""
    return sparse.csr_array((np.ones(len(indices)), indices, np.arange(len(indices) + 1)), shape=(len(indices), size))


@dataclass(frozen=True, kw_only=True, eq=False)
class Operators:
    """`mass·y' + stiffness·y + N(y, t) = source + actuation·u`, with nodes ordered by position, x₁ fastest."""

    coordinates: Array  # (nodes, dimension)
    cell_type: str
    cell_nodes: Indices  # in VTK's order
    mass: sparse.csr_array
    stiffness: sparse.csr_array
    source: Array
    nonlinearity: Nonlinearity | None = None
    dirichlet_nodes: Indices
    dirichlet_values: Array

    actuation: Array  # (nodes, actuators)
    actuator_profiles: Array  # (actuators, nodes)
    low: Array
    high: Array

    state_cost: sparse.csr_array
    control_cost: Array
    target: Array

    dt: float
    horizon: float
    initial_state: Array
    sampler: Sampler | None = None
    sensors: Array | None = None  # (sensors, dimension)
    sensor_matrix: sparse.csr_array | None = None
    process_noise: float
    measurement_noise: float

    def __post_init__(self) -> None:
        whole_steps(self.horizon, self.dt)
        positive("process_noise", self.process_noise, or_zero=True)
        positive("measurement_noise", self.measurement_noise, or_zero=True)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Operators":
        # Gymnasium deep-copies an environment's arguments for each wrapper. Only DOLFINx's objects ever change.
        if isinstance(self.nonlinearity, Reaction | None):
            return self
        return replace(self, nonlinearity=copy.deepcopy(self.nonlinearity, memo))

    @property
    def steps(self) -> int:
        return whole_steps(self.horizon, self.dt)

    @property
    def depends_on_time(self) -> bool:
        return self.nonlinearity is not None and self.nonlinearity.depends_on_time

    @property
    def gram(self) -> sparse.csr_array:
        """The matrix of the L² inner product."""
        return self.mass

    @cached_property
    def cost(self) -> RunningCost:
        return RunningCost(self.state_cost, self.control_cost, self.target)

    def within_bounds(self, controls: Array) -> bool:
        return bool(((self.low <= controls) & (controls <= self.high)).all())

    def draw_start(self, rng: np.random.Generator) -> Array:
        if (sampler := self.sampler) is None:
            return self.initial_state.copy()
        return nodal_values("the initial state", lambda x: sampler(x, rng), self.coordinates)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.npz` file of plain arrays. A sampler is stored as 256 of its draws."""
        if not isinstance(self.nonlinearity, Reaction | None):
            raise ValueError(
                "this form needs DOLFINx at every step, so it has no operator file: only linear forms and "
                "polynomial reactions with constant coefficients, none depending on time, can be stored"
            )
        contents = {field.name: getattr(self, field.name) for field in fields(self)}
        if self.nonlinearity is not None:
            contents["nonlinearity"] = self.nonlinearity.arrays
        if self.sampler is not None:
            rng = np.random.default_rng(0)
            contents["sampler"] = np.array([self.draw_start(rng) for _ in range(STORED_DRAWS)])
        operator_files.write(path, contents)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Operators":
        return operator_files.read(path, cls._from_contents)

    @classmethod
    def _from_contents(cls, contents: dict[str, Any]) -> "Operators":
        if "nonlinearity" in contents:
            contents["nonlinearity"] = Reaction(**contents["nonlinearity"])
        if "sampler" in contents:
            contents["sampler"] = partial(_pick_draw, contents["sampler"])
        return cls(**contents)


def _pick_draw(draws: Array, x: Array, rng: np.random.Generator) -> Array:
    return draws[rng.integers(len(draws))]
