"""A mesh with its boundary and its periodic sides, and the places in it."""

from typing import Any

import numpy as np
import ufl
from dolfinx import fem, geometry, mesh

from pde_envs.assembly.mesh_sources import build_mesh
from pde_envs.assembly.periodic import Seam, period_of
from pde_envs.discrete.nodes import Indices, nodal_values
from pde_envs.problem import Array, Place, box_limits

BOX_TOLERANCE = 1e-9


def is_tag(place: Any) -> bool:
    return isinstance(place, (str, int, np.integer))


class Domain:
    def __init__(self, description: Any) -> None:
        self.tagged = build_mesh(description)
        self.mesh = self.tagged.mesh
        self.dimension, self.axes = self.mesh.topology.dim, self.mesh.geometry.dim
        self.size = float(np.ptp(self.mesh.geometry.x[:, : self.axes]))
        self.cells = np.arange(self.mesh.topology.index_map(self.dimension).size_local, dtype=np.int32)
        for dimension in (self.dimension - 1, self.dimension):
            self.mesh.topology.create_connectivity(dimension, self.dimension)
        self.mesh.topology.create_connectivity(self.dimension, self.dimension - 1)
        self.seams = [Seam(self.mesh, *pair) for pair in self.tagged.seams]
        self.period = period_of(self.seams, self.axes)
        outer = mesh.exterior_facet_indices(self.mesh.topology)
        self._joined = np.concatenate([outer[:0], *(facets for seam in self.seams for facets in seam.sides)])
        self.boundary = np.setdiff1d(outer, self._joined)

    def constant(self, value: float) -> Any:
        """A number that can change without a new compilation."""
        return fem.Constant(self.mesh, float(value))

    def shape_of(self, place: Any, points: Array, name: str) -> Array:
        """A function's values at the points, or a closed box's indicator. A box wraps round a periodic axis."""
        if callable(place):
            return nodal_values(name, place, points)
        limits = box_limits(name, place)
        if len(limits) != self.axes:
            raise ValueError(f"{name} must have one pair (low, high) for each of the mesh's {self.axes} axes")
        tolerance = BOX_TOLERANCE * min(1, self.size)
        offsets, wraps = points - (limits[:, 0] - tolerance), self.period > 0
        offsets[:, wraps] %= self.period[wraps]
        return ((offsets >= 0) & (offsets <= limits[:, 1] - limits[:, 0] + 2 * tolerance)).all(axis=1).astype(float)

    def cells_in(self, place: Place, name: str) -> Indices:
        return self._entities_in(place, name, self.dimension, self.cells)

    def facets_in(self, place: Place, name: str) -> Indices:
        self.require_boundary(name, unless=is_tag(place) and bool(self.tagged.parts))
        facets = self._entities_in(place, name, self.dimension - 1, self.boundary)
        if len(self._joined) and not len(facets := np.setdiff1d(facets, self._joined)):
            raise ValueError(f"{name} lies on a periodic side, which is no boundary")
        return facets

    def require_boundary(self, name: str, *, unless: bool = False) -> None:
        if not len(self.boundary) and not unless:
            raise ValueError(f"{name} needs a boundary, but the domain is periodic all round")

    def locate(self, points: Array, names: list[str]) -> list[tuple[int, Array]]:
        """For each point, a cell that holds it and its coordinates in the reference cell."""
        padded, tolerance = np.pad(points, ((0, 0), (0, 3 - self.axes))), BOX_TOLERANCE * self.size
        tree = geometry.bb_tree(self.mesh, self.dimension, padding=tolerance)
        candidates = geometry.compute_collisions_points(tree, padded)
        shape, found = self.mesh.geometry, []
        for row, point in enumerate(padded):
            cells = candidates.links(row)
            # DOLFINx's own collision test has an absolute tolerance, which is wrong for very small domains.
            distances = geometry.squared_distance(self.mesh, self.dimension, cells, np.tile(point, (len(cells), 1)))
            if not len(cells) or distances.min() > tolerance**2:
                raise ValueError(f"{names[row]} at {points[row].tolist()} lies outside the domain")
            cell = cells[distances.argmin()]
            corners = shape.x[shape.dofmaps[0][cell], : self.axes]
            found.append((cell, shape.cmaps[0].pull_back(points[row : row + 1], corners)))
        return found

    def integral(self, integrand: Any, entities: Indices | None, *, facets: bool = False) -> Any:
        """The integral over all cells or some, or over some facets, which may lie on the boundary or inside."""
        if entities is None:
            return integrand * ufl.dx
        if not facets:
            return integrand * self._measure("dx", entities)
        outer = np.isin(entities, self.boundary)
        pieces = [(integrand, "ds", entities[outer]), (ufl.avg(integrand), "dS", entities[~outer])]
        return sum(term * self._measure(kind, part) for term, kind, part in pieces if len(part))

    def tag_number(self, tag: Any, name: str, dimension: int) -> int:
        names = {label: number for (owner, label), number in self.tagged.names.items() if owner == dimension}
        numbers = [number for owner, number in self.tagged.parts if owner == dimension]
        if (number := names.get(tag, tag)) not in numbers:
            kind = "cell" if dimension == self.dimension else "facet"
            raise ValueError(f"{name}: the mesh has no {kind} tag {tag!r}; it has {[*names, *numbers] or 'none'}")
        return number

    def integration_domain(self, integral_type: str, entities: Indices, tag: Any) -> Indices:
        """The entities of a `dx(tag)`, `ds(tag)` or `dS(tag)`, as DOLFINx's assembler takes them."""
        if not len(entities):
            raise ValueError(f"the form integrates over tag {tag!r}, which marks nothing")
        if integral_type != "cell" and not len(entities := np.setdiff1d(entities, self._joined)):
            raise ValueError(f"tag {tag!r} lies on a periodic side, which is no boundary")
        if integral_type == "exterior_facet" and not len(entities := np.intersect1d(entities, self.boundary)):
            raise ValueError(
                f"tag {tag!r} lies inside the domain, where ds integrates over nothing: "
                "write dS, with ufl.avg(y) and ufl.avg(v)"
            )
        if integral_type == "interior_facet" and not len(entities := np.setdiff1d(entities, self.boundary)):
            raise ValueError(f"tag {tag!r} lies on the boundary, where dS integrates over nothing: write ds")
        return fem.compute_integration_domains(getattr(fem.IntegralType, integral_type), self.mesh.topology, entities)

    def _measure(self, kind: str, entities: Indices) -> Any:
        tags = mesh.meshtags(self.mesh, self.dimension - (kind != "dx"), entities, 1)
        return ufl.Measure(kind, self.mesh, subdomain_id=1, subdomain_data=tags)

    def _entities_in(self, place: Place, name: str, dimension: int, candidates: Any) -> Indices:
        """The entities with a tag, or the candidates whose midpoints lie in a box or satisfy a function."""
        if is_tag(place):
            return self.tagged.parts[dimension, self.tag_number(place, name, dimension)]
        midpoints = mesh.compute_midpoints(self.mesh, dimension, candidates)[:, : self.axes]
        entities = candidates[self.shape_of(place, midpoints, name) != 0]
        if not len(entities):
            raise ValueError(f"{name} covers no part of the mesh")
        return entities
