"""Sensors."""

from typing import Any

import numpy as np
from scipy import sparse

from pde_envs.assembly.space import Space, System
from pde_envs.discrete.sensors import Reading, gathered, named_sensors
from pde_envs.problem import Average, Point
from pde_envs.problem.checks import position


def sensor_operators(system: System, sensors: Any) -> dict[str, Any]:
    """The fields of `Operators`."""
    domain, named = system.domain, named_sensors(sensors)
    points = {name: position(name, each.x, domain.axes) for name, each in named.items() if isinstance(each, Point)}
    cells = domain.locate(np.array(list(points.values())), list(points)) if points else []
    located = dict(zip(points, cells, strict=True))

    def read(name: str, sensor: Point | Average) -> Reading:
        space = system.space_of(sensor.field, name)
        if isinstance(sensor, Average):
            return _average(space, sensor, name)
        return points[name], space.evaluation_matrix([located[name]])

    return gathered(system.layout, named, read)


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
