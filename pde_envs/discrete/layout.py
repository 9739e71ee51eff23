"""Which entries of a state, or of an observation, belong to which field."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from pde_envs.discrete.nodes import at_points, nodal_values
from pde_envs.problem import Array
from pde_envs.problem.checks import finite_array


class Layout:
    """One component follows another. A scalar field is one component, and a vector u is "u[0]", "u[1]" and so on."""

    def __init__(self, sizes: Mapping[str, int], coordinates: Array) -> None:
        self.coordinates = coordinates
        stops = accumulate(sizes.values())
        self.slices = {name: slice(stop - size, stop) for (name, size), stop in zip(sizes.items(), stops, strict=True)}
        self.fields: dict[str, list[str]] = {}
        for name in sizes:
            self.fields.setdefault(name.partition("[")[0], []).append(name)

    def components(self, name: str | None, what: str = "the state") -> list[str]:
        """Those of a field, by default the first, or the one of this name."""
        if name is None:
            return next(iter(self.fields.values()))
        if name not in self.fields and name not in self.slices:
            raise ValueError(f"{what}: there is no field {name!r}; the problem has {list(self.fields | self.slices)}")
        return self.fields.get(name, [name])

    def is_vector(self, name: str | None) -> bool:
        name = next(iter(self.fields)) if name is None else name
        return name not in self.slices

    def span(self, name: str) -> slice:
        """The entries of a field or a component."""
        components = self.components(name)
        return slice(self.slices[components[0]].start, self.slices[components[-1]].stop)

    def points(self, name: str | None) -> Array:
        return self.coordinates[self.slices[self.components(name)[0]]]

    def field(self, states: Array, name: str) -> Array:
        """A field's values in a state, or in each row. A vector's components are the last axis."""
        values = [states[..., self.slices[component]] for component in self.components(name)]
        return np.stack(values, axis=-1) if self.is_vector(name) else values[0].copy()

    def named(self, what: str, values: Any) -> Mapping[str, Any]:
        """`values` as a mapping from names. Only where there is one field may the name be left out."""
        if isinstance(values, Mapping):
            for name in values:
                self.components(name, what)
            return values
        if len(self.fields) > 1:
            raise ValueError(f"{what} must go by field, as in {{{next(iter(self.fields))!r}: ...}}")
        return dict.fromkeys(self.fields, values)

    def evaluate(self, what: str, name: str | None, value: Any, points: Array) -> dict[str, Array]:
        """A field's value at some points, for each of its components."""
        components = self.components(name, what)
        if not self.is_vector(name):
            return {components[0]: nodal_values(what, value, points)}
        value = at_points(value, points)
        if isinstance(value, np.ndarray) and value.shape == (len(points), len(components)) != value.shape[::-1]:
            value = value.T  # as `field` returns it
        rows = value if isinstance(value, Sequence) or np.ndim(value) else [value] * len(components)
        if len(rows) != len(components):
            raise ValueError(f"{what} must give {len(components)} components of a vector, not {len(rows)}")
        return {component: nodal_values(what, row, points) for component, row in zip(components, rows, strict=True)}

    def state(self, what: str, values: Any) -> Array:
        """A whole state, from its entries or from values by name. A field that is left out is zero."""
        state = np.zeros(len(self.coordinates))
        if len(self.slices) > 1 and not isinstance(values, Mapping) and not callable(values):
            array = finite_array(what, values)
            if array.shape == state.shape or (array.ndim == 0 and array == 0):
                return state + array
        for name, value in self.named(what, values).items():
            for component, nodal in self.evaluate(what, name, value, self.points(name)).items():
                state[self.slices[component]] = nodal
        return state

    def sampled(self, what: str, values: Any) -> Array:
        """A whole state from values at the positions of all entries, of which each field takes its own."""
        state = np.zeros(len(self.coordinates))
        for name, value in self.named(what, values).items():
            for component, nodal in self.evaluate(what, name, value, self.coordinates).items():
                state[self.slices[component]] = nodal[self.slices[component]]
        return state

    def levels(self, what: str, levels: Any, but: Sequence[str] = ()) -> dict[str, Any]:
        """One for each component: from levels by name and else 0, or from one level for all `but` some."""
        if not isinstance(levels, Mapping):
            return {component: 0.0 if component in but else levels for component in self.slices}
        given = {component: level for name, level in levels.items() for component in self.components(name, what)}
        return dict.fromkeys(self.slices, 0.0) | given

    def per_entry(self, levels: Mapping[str, float]) -> Array:
        """Each component's number, repeated for its entries."""
        return np.concatenate([np.full(len(self.points(name)), float(levels[name])) for name in self.slices])
