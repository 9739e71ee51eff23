"""Sensors."""

from typing import Any

import numpy as np
from scipy import sparse

from pde_envs.assembly.space import Space, System
from pde_envs.problem import Array, Average, Point
from pde_envs.problem.checks import position

Reading = tuple[Array, sparse.csr_array]  # where it is taken, and its weights on one component's nodes


def sensor_operators(system: System, sensors: Any) -> dict[str, Any]:
    """The fields of `Operators`. Readings are grouped by component, and otherwise keep their order."""
    if not (isinstance(sensors, (list, tuple, range)) or np.ndim(sensors)) or not len(sensors):
        raise ValueError(f"sensors must be a list with at least one entry, not {sensors!r}")
    domain = system.domain
    named = {
        f"sensor {number}": each if isinstance(each, (Point, Average)) else Point(each)
        for number, each in enumerate(sensors, start=1)
    }
    points = {name: position(name, each.x, domain.axes) for name, each in named.items() if isinstance(each, Point)}
    cells = domain.locate(np.array(list(points.values())), list(points)) if points else []
    located = dict(zip(points, cells, strict=True))

    readings: dict[str, list[Reading]] = {component: [] for component in system.spaces}
    for name, sensor in named.items():
        space = system.space_of(sensor.field, name)
        reading = (
            _average(space, sensor, name)
            if isinstance(sensor, Average)
            else (points[name], space.evaluation_matrix([located[name]]))
        )
        for component in system.layout.components(sensor.field):
            readings[component].append(reading)
    blocks = [
        sparse.vstack([sparse.csr_array((0, system.sizes[component])), *(weights for _, weights in own)])
        for component, own in readings.items()
    ]
    return {
        "sensor_components": {component: len(own) for component, own in readings.items() if own},
        "sensors": np.array([x for own in readings.values() for x, _ in own]),
        "sensor_matrix": sparse.block_diag(blocks, format="csr"),
    }


def _average(space: Space, sensor: Average, name: str) -> Reading:
    domain = space.domain
    owners = {owner for owner, label in domain.tagged.names if isinstance(sensor.where, str) and label == sensor.where}
    on_boundary = sensor.boundary or owners == {domain.dimension - 1}
    entities = domain.facets_in(sensor.where, name) if on_boundary else domain.cells_in(sensor.where, name)
    weights = space.mass_on(entities, facets=on_boundary).sum(axis=0)
    weights /= weights.sum()
    # Its position is the centroid, taken on the near side of a periodic seam.
    anchor = space.coordinates[weights.argmax()]
    offsets, wraps = space.coordinates - anchor, domain.period > 0
    offsets[:, wraps] -= np.round(offsets[:, wraps] / domain.period[wraps]) * domain.period[wraps]
    return anchor + weights @ offsets, sparse.csr_array(weights[None])
