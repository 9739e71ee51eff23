"""Which values of the option `sensors` need no new assembly."""

from numbers import Real
from typing import Any

import numpy as np

from pde_envs.discrete.operators import Operators
from pde_envs.discrete.sensors import are_points, with_probes
from pde_envs.problem.checks import whole_number

SIMPLICES = {1: "interval", 2: "triangle", 3: "tetrahedron"}


def are_probes(sensors: Any) -> bool:
    """Whether these sensors can be put on operators that are already assembled."""
    return sensors is not None and (isinstance(sensors, Real) or are_points(sensors))


def with_sensors(operators: Operators, sensors: Any) -> Operators:
    if operators.cell_type != SIMPLICES[operators.coordinates.shape[1]]:
        raise ValueError("sensors cannot change once operators on such a mesh are assembled: use the Problem")
    if isinstance(sensors, Real):
        if not operators.is_ring:
            raise ValueError(f"sensors must be a list of positions, not {sensors!r}: only a ring takes a count")
        count = whole_number("sensors", sensors, most=20_000)
        sensors = operators.coordinates.min() + np.arange(count) * operators.period / count
    return with_probes(operators, sensors)
