"""Dirichlet values."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from pde_envs.assembly.space import Space, System
from pde_envs.discrete.courses import Course
from pde_envs.discrete.layout import Layout
from pde_envs.discrete.nodes import Indices
from pde_envs.problem import Array, Point, Problem
from pde_envs.problem.checks import position
from pde_envs.problem.fields import at_time, takes_time

Condition = tuple[str, Indices, Any]  # a field, some of its nodes, and their value
LEAK = 0.01  # of the flow through the boundary: interpolating its values leaves some


def nodes_at(space: Space, place: Any, name: str) -> Indices:
    """Those on a part of the boundary, or the one at a `Point`."""
    if not isinstance(place, Point):
        return space.nodes_on(space.domain.facets_in(place, name), facets=True)
    x = position(name, place.x, space.domain.axes)
    nodes = np.flatnonzero(space.domain.shape_of(np.c_[x, x], space.coordinates, name))
    if not len(nodes):
        raise ValueError(f"{name} at {x.tolist()} is not a node of the mesh")
    return nodes


class DirichletValues:
    """The entries of the state that are prescribed. Those that only an actuator or `pin` adds have the value 0."""

    def __init__(self, system: System, problem: Problem) -> None:
        self._layout = layout = system.layout
        by_field = {"y": problem.dirichlet} if problem.fields is None else problem.dirichlet
        self._conditions: list[Condition] = []
        for field, given in ({} if by_field is None else layout.named("dirichlet", by_field)).items():
            places = given if isinstance(given, Mapping) else {} if given is None else {(lambda x: True): given}
            space = system.space_of(field, "dirichlet")
            self._conditions += [
                (field, nodes_at(space, place, "a Dirichlet boundary"), value) for place, value in places.items()
            ]
        self.is_fixed = np.zeros(system.size, bool)
        for field, nodes, _ in self._conditions:
            for component in layout.components(field):
                self.is_fixed[layout.slices[component]][nodes] = True

    @property
    def nodes(self) -> Indices:
        return np.flatnonzero(self.is_fixed)

    @property
    def course(self) -> Course:
        return Course(partial(_values, self._layout, self._conditions, self.nodes))

    @property
    def depend_on_time(self) -> bool:
        return any(takes_time(value) for _, _, value in self._conditions)

    def pin_levels(
        self, constraints: list[str], jacobian: sparse.csr_array, liftings: dict[str, Array], horizon: float
    ) -> None:
        """Hold at 0 the first node of a constraint whose level nothing sets, as a pressure in a closed box.

        That drops one equation, which the others imply only if nothing flows in on balance.
        """
        everywhere = np.arange(len(self.is_fixed))
        times = np.linspace(0, horizon, 8) if self.depend_on_time else [0.0]
        inflows = [("dirichlet", _values(self._layout, self._conditions, everywhere, time)) for time in times]
        inflows += liftings.items()
        for name in constraints:
            entries, free = self._layout.slices[name], ~self.is_fixed
            level = np.zeros(len(free))
            level[entries] = 1
            if not free[entries].all() or abs(jacobian @ level)[free].max() > 1e-9 * (abs(jacobian) @ level).max():
                continue
            if not (abs(jacobian) @ level).any():
                raise ValueError(f"the field {name!r} is neither in mass nor in the form")
            outflow = level @ jacobian
            for origin, values in inflows if abs(outflow[free]).max() <= 1e-9 * abs(outflow).max() else ():
                if (
                    abs(outflow @ values)
                    > LEAK * abs(outflow) @ abs(values) + 1e-9 * abs(outflow).max() * abs(values).max()
                ):
                    raise ValueError(
                        f"{origin} would make something flow into or out of a closed domain, which the constraint "
                        f"{name!r} forbids: balance it, or leave a part of the boundary open"
                    )
            self.is_fixed[entries.start] = True


def _values(layout: Layout, conditions: list[Condition], entries: Indices, time: float) -> Array:
    """Where conditions overlap, the later one holds."""
    values = np.zeros(len(layout.coordinates))
    for field, nodes, value in conditions:
        found = layout.evaluate("a Dirichlet value", field, at_time(value, time), layout.points(field)[nodes])
        for component, nodal in found.items():
            values[layout.slices[component]][nodes] = nodal
    return values[entries]
