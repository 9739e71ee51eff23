"""A DOLFINx mesh with its tagged parts and periodic sides, and the same as plain arrays."""

from dataclasses import dataclass, field, replace
from typing import Any

import basix.ufl
import numpy as np
import ufl
from dolfinx import graph, io, mesh
from mpi4py import MPI

from pde_envs.discrete.nodes import Indices
from pde_envs.problem import Array

FLATNESS = 1e-6  # of a mesh's size: coordinates may have been stored in single precision

Tag = tuple[int, int]  # the dimension of its entities, and its number
Seams = list[tuple[Array, Array]]  # the vertices of a periodic side, and their images on the opposite one
TagNames = dict[tuple[int, str], int]  # the number of each dimension and name


@dataclass
class TaggedMesh:
    mesh: Any
    parts: dict[Tag, Indices]  # entity numbers; unlike DOLFINx's MeshTags, parts may overlap
    names: TagNames
    seams: Seams = field(default_factory=list)

    @classmethod
    def of(cls, domain: Any, all_tags: list[Any], names: TagNames) -> TaggedMesh:
        parts: dict[Tag, Indices] = {}
        for tags in all_tags:
            for number in np.unique(tags.values).tolist():
                entities = tags.indices[tags.values == number]
                parts[tags.dim, number] = np.union1d(parts.get((tags.dim, number), entities), entities)
        return cls(domain, parts, {key: number for key, number in names.items() if (key[0], number) in parts})

    def arrays(self) -> MeshArrays:
        domain, parts = self.mesh, {}
        domain.topology.create_entity_permutations()
        for (dimension, number), entities in self.parts.items():
            domain.topology.create_connectivity(dimension, domain.topology.dim)
            parts[dimension, number] = mesh.entities_to_geometry(domain, dimension, entities)
        geometry, element = domain.geometry, domain.ufl_domain().ufl_coordinate_element()
        return MeshArrays(
            cell_name=domain.topology.cell_name(),
            degree=element.degree,
            variant=int(element.lagrange_variant),
            points=geometry.x[:, : geometry.dim].copy(),
            cells=geometry.dofmaps[0].copy(),
            parts=parts,
            names=self.names,
            seams=self.seams,
        )


@dataclass
class MeshArrays:
    """A mesh as plain arrays, which pickle. Cells and the entities of parts are rows of point numbers."""

    cell_name: str
    degree: int
    variant: int
    points: Array
    cells: Indices
    parts: dict[Tag, Indices]
    names: TagNames
    seams: Seams = field(default_factory=list)

    def rebuild(self) -> TaggedMesh:
        variant = basix.LagrangeVariant(self.variant)
        element = basix.ufl.element("Lagrange", self.cell_name, self.degree, variant, shape=(self.points.shape[1],))
        points = np.ascontiguousarray(self.points)
        domain = mesh.create_mesh(MPI.COMM_SELF, self.cells.astype(np.int64, order="C"), ufl.Mesh(element), points)
        tags = [
            mesh_tags(domain, dimension, nodes, np.full(len(nodes), number))
            for (dimension, number), nodes in self.parts.items()
            if len(nodes)
        ]
        return replace(TaggedMesh.of(domain, tags, self.names), seams=self.seams)


def mesh_tags(domain: Any, dimension: int, nodes: Indices, numbers: Any) -> Any:
    """DOLFINx's tags for entities that are given as rows of the point numbers from which `domain` was made."""
    domain.topology.create_connectivity(dimension, domain.topology.dim)
    nodes, numbers = nodes.astype(np.int64, order="C"), numbers.astype(np.int32)
    local, numbers = io.distribute_entity_data(domain, dimension, nodes, numbers)
    return mesh.meshtags_from_entities(domain, dimension, graph.adjacencylist(local), numbers)


def flattened(points: Array, dimension: int) -> Array:
    """The points' coordinates within their plane or line, if they lie in one; otherwise the points as they are.

    The new axes are the old ones as projected onto it and made orthonormal, without those that are most nearly normal.
    """
    offsets = points - points.mean(axis=0)
    _, extents, directions = np.linalg.svd(offsets, full_matrices=False)
    if points.shape[1] == dimension or extents[dimension:].max(initial=0) > FLATNESS * extents[0]:
        return points
    projection = directions[:dimension].T @ directions[:dimension]
    axes = np.sort(np.argsort(-projection.diagonal().round(6), kind="stable")[:dimension])
    if np.ptp(np.delete(points, axes, axis=1), axis=0).max() <= FLATNESS * np.ptp(offsets):
        return points[:, axes]
    basis, triangle = np.linalg.qr(projection[:, axes])
    return points @ (basis * np.sign(triangle.diagonal()))
