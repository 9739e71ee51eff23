"""Every way of stating a mesh, turned into a DOLFINx mesh with its tagged parts."""

from dataclasses import dataclass
from typing import Any

import basix.ufl
import numpy as np
import ufl
from dolfinx import graph, io, mesh
from mpi4py import MPI

from pde_envs.discrete.operators import Indices
from pde_envs.problem import Array, Grid, MeshFile

SIDES = ("left", "right", "bottom", "top", "back", "front")
FLATNESS = 1e-6  # of a mesh's size: coordinates may have been stored in single precision

Tag = tuple[int, int]  # the dimension of its entities, and its number
TagNames = dict[tuple[int, str], int]  # the number of each dimension and name


@dataclass
class TaggedMesh:
    mesh: Any
    parts: dict[Tag, Indices]  # entity numbers; unlike DOLFINx's MeshTags, parts may overlap
    names: TagNames

    @classmethod
    def of(cls, domain: Any, all_tags: list[Any], names: TagNames) -> "TaggedMesh":
        parts: dict[Tag, Indices] = {}
        for tags in all_tags:
            for number in np.unique(tags.values).tolist():
                entities = tags.indices[tags.values == number]
                parts[tags.dim, number] = np.union1d(parts.get((tags.dim, number), entities), entities)
        return cls(domain, parts, {key: number for key, number in names.items() if (key[0], number) in parts})

    def arrays(self) -> "MeshArrays":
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
        return TaggedMesh.of(domain, tags, self.names)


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


def build_mesh(description: Any) -> TaggedMesh:
    if isinstance(description, Grid):
        return _grid(description)
    if isinstance(description, MeshArrays):
        return description.rebuild()
    if isinstance(description, MeshFile):
        from pde_envs.assembly.mesh_files import read_mesh

        return read_mesh(description)
    domain, *rest = description if isinstance(description, (tuple, list)) and description else [description]
    if not isinstance(domain, mesh.Mesh):
        raise TypeError(f"mesh must be a Grid, a mesh file or a DOLFINx mesh, not {type(domain).__name__}")
    if domain.comm.size > 1:
        raise ValueError("the mesh is spread over several MPI ranks: create it on MPI.COMM_SELF")
    groups = getattr(description, "physical_groups", {})  # of dolfinx.io.gmsh's MeshData
    tags = [item for item in rest if isinstance(item, mesh.MeshTags)]
    return TaggedMesh.of(domain, tags, {(group.dim, name): group.tag for name, group in groups.items()})


def portable(description: Any) -> Any:
    """A description of the same mesh that pickles."""
    if isinstance(description, (Grid, MeshFile, MeshArrays)):
        return description
    return build_mesh(description).arrays()


def _grid(grid: Grid) -> TaggedMesh:
    limits, cells = grid.limits, [int(count) for count in grid.cells_per_axis]
    if len(cells) == 1:
        domain = mesh.create_interval(MPI.COMM_SELF, cells[0], limits[0])
    else:
        create = mesh.create_rectangle if len(cells) == 2 else mesh.create_box
        domain = create(MPI.COMM_SELF, list(limits.T), cells)
    facet_dimension = len(cells) - 1
    domain.topology.create_connectivity(facet_dimension, len(cells))
    facets = mesh.exterior_facet_indices(domain.topology)
    midpoints = mesh.compute_midpoints(domain, facet_dimension, facets)[:, : len(cells)]
    sides = abs(midpoints[:, :, None] - limits).reshape(len(facets), -1).argmin(axis=1) + 1
    names = {(facet_dimension, name): number for number, name in enumerate(SIDES[: limits.size], start=1)}
    return TaggedMesh(domain, {(facet_dimension, number): facets[sides == number] for number in names.values()}, names)
