"""The points of a quadrature rule on some cells or boundary facets, and the geometry and the bases at them."""

from functools import cached_property
from typing import Any

import basix
import numpy as np
from dolfinx import fem

from pde_envs.assembly.compiler import compiled
from pde_envs.assembly.domain import Domain
from pde_envs.discrete.nodes import Indices
from pde_envs.problem import Array


class Quadrature:
    """The rule that DOLFINx takes for this degree. Arrays have the axes (cells or 1, points, …).

    :param facets: For a boundary integral, the number of the facet within each of `cells`.
    """

    def __init__(self, domain: Domain, degree: int, cells: Indices, facets: Indices | None = None) -> None:
        self._domain, self.cells, self._facets = domain, cells, facets
        self._cell_type = cell_type = domain.mesh.basix_cell()
        self._map = domain.mesh.ufl_domain().ufl_coordinate_element().basix_element
        self._corners = domain.mesh.geometry.x[domain.mesh.geometry.dofmaps[0][cells], : domain.axes]
        if facets is None:
            points, self._weights = basix.make_quadrature(cell_type, degree)
            self._points = np.asarray(points)[None]
            return
        facet_type = basix.cell.subentity_types(cell_type)[domain.dimension - 1][0]
        points, self._weights = (
            basix.make_quadrature(facet_type, degree) if domain.dimension > 1 else (np.zeros((1, 0)), np.ones(1))
        )
        corners = np.asarray(basix.geometry(cell_type))[basix.topology(cell_type)[domain.dimension - 1]]
        self._edges = corners[:, 1 : domain.dimension] - corners[:, :1]  # of each facet of the reference cell
        self._points = corners[:, :1] + points @ self._edges

    @property
    def weights(self) -> Array:
        tangents = self._jacobians if self._facets is None else self._edges[self._facets, None] @ self._jacobians
        return np.sqrt(np.linalg.det(tangents @ tangents.mT)) * self._weights

    def positions(self, axis: int) -> Array:
        return (self._tables(self._map)[0] @ self._corners[..., axis, None])[..., 0]

    def normals(self, axis: int) -> Array:
        reference = np.asarray(basix.cell.facet_outward_normals(self._cell_type))[self._facets]
        normals = (self._inverses @ reference[:, None, :, None])[..., 0]
        return normals[..., axis] / np.linalg.norm(normals, axis=-1)

    def basis(self, element: Any, axis: int | None) -> Array:
        """The basis functions, or their derivatives along an axis."""
        tables = self._tables(element)
        if axis is None:
            return tables[0]
        return (self._inverses[..., axis, None, :] @ np.moveaxis(tables[1:], 0, 2))[..., 0, :]

    def evaluate(self, expression: Any) -> Array:
        """A scalar UFL expression that needs no facet."""
        points = self._points.reshape(-1, self._domain.dimension)
        values = compiled(fem.Expression, expression, points).eval(self._domain.mesh, self.cells)
        values = values.reshape(len(self.cells), *self._points.shape[:2])
        return values[np.arange(len(values)), 0 if self._facets is None else self._facets]

    def _tables(self, element: Any) -> Array:
        """The reference basis and its first derivatives, (1 + dimension, cells or 1, points, nodes)."""
        tables = np.stack(
            [element.tabulate(1, np.ascontiguousarray(points))[..., 0] for points in self._points], axis=1
        )
        return tables if self._facets is None else tables[:, self._facets]

    @cached_property
    def _jacobians(self) -> Array:
        """∂x/∂ξ with a row for each ξ. A straight simplex has one for all its points."""
        slopes = np.moveaxis(self._tables(self._map)[1:], 0, 2)
        is_affine = self._corners.shape[1] == self._domain.dimension + 1
        return (slopes[:, :1] if is_affine else slopes) @ self._corners[:, None]

    @cached_property
    def _inverses(self) -> Array:
        """∂ξ/∂x with a row for each x, also on a surface in space."""
        return self._jacobians.mT @ np.linalg.inv(self._jacobians @ self._jacobians.mT)
