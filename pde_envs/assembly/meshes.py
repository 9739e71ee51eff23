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

Tag = tuple[int, int]  # the dimension of its entities, and its number


@dataclass
class TaggedMesh:
    mesh: Any
    parts: dict[Tag, Indices]  # entity numbers; unlike DOLFINx's MeshTags, parts may overlap
    names: dict[str, Tag]

    @classmethod
    def of(cls, domain: Any, mesh_tags: list[Any], names: dict[str, Tag]) -> "TaggedMesh":
        parts: dict[Tag, Indices] = {}
        for tags in mesh_tags:
            for number in np.unique(tags.values).tolist():
                entities = tags.indices[tags.values == number]
                parts[tags.dim, number] = np.union1d(parts.get((tags.dim, number), entities), entities)
        return cls(domain, parts, names)


@dataclass
class MeshArrays:
    """A mesh as plain arrays, which pickle. Cells and the entities of parts are rows of point numbers."""

    cell_name: str
    degree: int
    variant: int
    points: Array
    cells: Indices
    parts: dict[Tag, Indices]
    names: dict[str, Tag]

    def rebuild(self) -> TaggedMesh:
        variant = basix.LagrangeVariant(self.variant)
        element = basix.ufl.element("Lagrange", self.cell_name, self.degree, variant, shape=(self.points.shape[1],))
        points = np.ascontiguousarray(self.points)
        domain = mesh.create_mesh(MPI.COMM_SELF, self.cells.astype(np.int64, order="C"), ufl.Mesh(element), points)
        tags = []
        for (dimension, number), nodes in self.parts.items():
            domain.topology.create_connectivity(dimension, domain.topology.dim)
            numbers = np.full(len(nodes), number, np.int32)
            local, numbers = io.distribute_entity_data(domain, dimension, nodes.astype(np.int64, order="C"), numbers)
            tags.append(mesh.meshtags_from_entities(domain, dimension, graph.adjacencylist(local), numbers))
        return TaggedMesh.of(domain, tags, self.names)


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
    return TaggedMesh.of(domain, tags, {name: (group.dim, group.tag) for name, group in groups.items()})


def portable(description: Any) -> Any:
    """A description of the same mesh that pickles."""
    if isinstance(description, (Grid, MeshFile, MeshArrays)):
        return description
    tagged = build_mesh(description)
    domain, parts = tagged.mesh, {}
    domain.topology.create_entity_permutations()
    for (dimension, number), entities in tagged.parts.items():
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
        names=tagged.names,
    )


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
    names = {name: (facet_dimension, number) for number, name in enumerate(SIDES[: limits.size], start=1)}
    return TaggedMesh(domain, {tag: facets[sides == tag[1]] for tag in names.values()}, names)
