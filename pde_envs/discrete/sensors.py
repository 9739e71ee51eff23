"""Sensors as a matrix on the state, and sensors at points for operators that are already assembled."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from pde_envs.discrete.layout import Layout
from pde_envs.discrete.nodes import Indices
from pde_envs.discrete.operators import Operators
from pde_envs.problem import Array, Average, Point
from pde_envs.problem.checks import position

Reading = tuple[Array, sparse.csr_array]  # where it is taken, and its weights on one component's nodes

# The corners between which the further nodes of a quadratic simplex lie, in VTK's order.
EDGES = {
    "interval": [(0, 1)],
    "triangle": [(0, 1), (1, 2), (2, 0)],
    "tetrahedron": [(0, 1), (1, 2), (2, 0), (0, 3), (1, 3), (2, 3)],
}
OUTSIDE = 1e-4  # of a cell: a point on a curved boundary misses the mesh's by a little


def named_sensors(sensors: Any) -> dict[str, Point | Average]:
    if not (isinstance(sensors, (list, tuple, range)) or np.ndim(sensors)) or not len(sensors):
        raise ValueError(f"sensors must be a list with at least one entry, not {sensors!r}")
    return {
        f"sensor {number}": each if isinstance(each, (Point, Average)) else Point(each)
        for number, each in enumerate(sensors, start=1)
    }


def gathered(layout: Layout, sensors: dict[str, Any], read: Callable[[str, Any], Reading]) -> dict[str, Any]:
    """The fields of `Operators`. Readings are grouped by component, and otherwise keep their order."""
    readings: dict[str, list[Reading]] = {component: [] for component in layout.slices}
    for name, sensor in sensors.items():
        components, reading = layout.components(sensor.field, name), read(name, sensor)
        for component in components:
            readings[component].append(reading)
    blocks = [
        sparse.vstack([sparse.csr_array((0, len(layout.points(component)))), *(weights for _, weights in own)])
        for component, own in readings.items()
    ]
    return {
        "sensor_components": {component: len(own) for component, own in readings.items() if own},
        "sensors": np.array([x for own in readings.values() for x, _ in own]),
        "sensor_matrix": sparse.block_diag(blocks, format="csr"),
    }


def are_points(sensors: Any) -> bool:
    return all(isinstance(each, Point) for each in named_sensors(sensors).values())


def with_probes(operators: Operators, sensors: Any) -> Operators:
    """The operators of a mesh of simplices with other sensors, all at points. This needs no DOLFINx."""
    return replace(operators, **gathered(operators.layout, named_sensors(sensors), partial(_probe, operators)))


def _probe(operators: Operators, name: str, sensor: Point) -> Reading:
    layout, count = operators.layout, len(operators.mesh_points)
    x = position(name, sensor.x, operators.coordinates.shape[1])
    points, weights = _interpolation(operators, x, name)
    component = layout.components(sensor.field)[0]
    to_points = sparse.eye_array(count, format="csr") if operators.to_points is None else operators.to_points
    rows = list(layout.slices).index(component) * count + points
    return x, sparse.csr_array(weights[None]) @ to_points[rows][:, layout.slices[component]]


def _interpolation(operators: Operators, x: Array, name: str) -> tuple[Indices, Array]:
    """The points of the cell that holds x, and their basis functions there."""
    nodes = operators.mesh_points[operators.cell_nodes]
    low, high = nodes.min(axis=1), nodes.max(axis=1)
    for cell in np.flatnonzero((abs(x - (low + high) / 2) <= high - low).all(axis=1)):
        corners = nodes[cell, : len(x) + 1]
        to_shares = np.linalg.inv(np.c_[corners, np.ones(len(corners))])[:-1]
        basis = partial(_basis, EDGES[operators.cell_type][: nodes.shape[1] - len(corners)])
        # Barycentric coordinates. One correction finds them in a straight cell, and a few more in a curved one.
        shares = np.full(len(corners), 1 / len(corners))
        for _ in range(30):
            correction = (x - basis(shares) @ nodes[cell]) @ to_shares
            shares = np.clip(shares + correction, -1, 2)
            if abs(correction).max() < 1e-10:
                if shares.min() >= -OUTSIDE:
                    return operators.cell_nodes[cell], basis(shares)
                break
    raise ValueError(f"{name} at {x.tolist()} lies outside the domain")


def _basis(edges: list[tuple[int, int]], shares: Array) -> Array:
    """Lagrange's, of degree 2 if the edges have nodes."""
    if not edges:
        return shares
    return np.r_[shares * (2 * shares - 1), [4 * shares[i] * shares[j] for i, j in edges]]
