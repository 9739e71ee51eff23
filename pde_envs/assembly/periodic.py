"""Periodic domains: which sides are joined, and which nodes thereby become one."""

from typing import Any

import numpy as np
from dolfinx import fem, mesh
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from pde_envs.discrete.nodes import Indices
from pde_envs.problem import Array

TOLERANCE = 1e-6  # of a shift: coordinates may have been stored in single precision
MISMATCH = "the periodic sides of the mesh do not match node for node"


class Seam:
    """Two sides that are joined, given by the vertices of the one and their images on the other."""

    def __init__(self, domain: Any, points: Array, images: Array) -> None:
        self._tolerance = 1e-12 * abs(domain.geometry.x).max()
        self.sides = [self._facets_between(domain, each) for each in (points, images)]
        if not 0 < len(self.sides[0]) == len(self.sides[1]):
            raise ValueError(MISMATCH)
        self._centres = points.mean(axis=0), images.mean(axis=0)
        self._turn = np.linalg.lstsq(points - self._centres[0], images - self._centres[1], rcond=1e-8)[0]
        self.shift = self._centres[1] - self._centres[0]
        self.is_shift = np.allclose(images - points, self.shift, rtol=0, atol=TOLERANCE * abs(self.shift).max())

    def pairs(self, functions: Any, points: Array) -> Indices:
        """Each degree of freedom on the one side, and below it its image on the other."""
        facet_dimension = functions.mesh.topology.dim - 1
        own, other = (fem.locate_dofs_topological(functions, facet_dimension, facets) for facets in self.sides)
        images = (points[own] - self._centres[0]) @ self._turn + self._centres[1]
        distances, nearest = KDTree(points[other]).query(images, k=2)
        if (distances[:, 0] > 0.01 * distances[:, 1]).any():
            raise ValueError(MISMATCH)
        return np.array([own, other[nearest[:, 0]]])

    def _facets_between(self, domain: Any, vertices: Array) -> Indices:
        tree = KDTree(vertices)
        return mesh.locate_entities_boundary(
            domain, domain.topology.dim - 1, lambda x: tree.query(x[: vertices.shape[1]].T)[0] <= self._tolerance
        )


def period_of(seams: list[Seam], axes: int) -> Array:
    """For each axis, the length of a shift along it alone that joins two sides, or 0."""
    period = np.zeros(axes)
    for shift in (abs(seam.shift) for seam in seams if seam.is_shift):
        if np.count_nonzero(shift > TOLERANCE * shift.max()) == 1:
            period[shift.argmax()] = shift.max()
    return period


def first_of_joined(pairs: Indices, count: int) -> Indices:
    """For each of `count` nodes, the lowest of those to which `pairs` join it, directly or not."""
    graph = sparse.coo_array((np.ones(pairs.shape[1]), pairs), shape=(count, count))
    groups = connected_components(graph, directed=False)[1]
    return np.unique(groups, return_index=True)[1][groups]
