"""Every way of stating a mesh, turned into a DOLFINx mesh with its tags."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import basix.ufl
import numpy as np
import ufl
from dolfinx import graph, io, mesh
from dolfinx.io.gmsh import model_to_mesh
from mpi4py import MPI

from pde_envs.operators import Indices
from pde_envs.problem import Array, Grid, MeshFile

SIDES = ("left", "right", "bottom", "top", "back", "front")


@dataclass
class TaggedMesh:
    mesh: Any
    tags: list[Any] = field(default_factory=list)  # DOLFINx MeshTags, of cells and of facets
    names: dict[str, tuple[int, int]] = field(default_factory=dict)  # name -> (dimension, number)


def build_mesh(description: Any) -> TaggedMesh:
    if isinstance(description, Grid):
        return _grid(description)
    if isinstance(description, MeshFile):
        return _read(description)
    if isinstance(description, MeshArrays):
        return description.rebuild()
    domain, *rest = description if isinstance(description, (tuple, list)) and description else [description]
    if not isinstance(domain, mesh.Mesh):
        raise TypeError(f"mesh must be a Grid, a mesh file or a DOLFINx mesh, not {type(domain).__name__}")
    if domain.comm.size > 1:
        raise ValueError("the mesh is spread over several MPI ranks: create it on MPI.COMM_SELF")
    groups = getattr(description, "physical_groups", {})  # of dolfinx.io.gmsh's MeshData
    tags = [item for item in rest if isinstance(item, mesh.MeshTags)]
    return TaggedMesh(domain, tags, {name: (group.dim, group.tag) for name, group in groups.items()})


def _grid(grid: Grid) -> TaggedMesh:
    limits, cells = grid.limits, [int(count) for count in grid.cells_per_axis]
    if len(cells) == 1:
        domain = mesh.create_interval(MPI.COMM_SELF, cells[0], limits[0])
    else:
        create: Any = mesh.create_rectangle if len(cells) == 2 else mesh.create_box
        domain = create(MPI.COMM_SELF, list(limits.T), cells)
    facet_dimension = len(cells) - 1
    domain.topology.create_connectivity(facet_dimension, len(cells))
    facets = mesh.exterior_facet_indices(domain.topology)
    midpoints = mesh.compute_midpoints(domain, facet_dimension, facets)[:, : len(cells)]
    sides = abs(midpoints[:, :, None] - limits).reshape(len(facets), -1).argmin(axis=1) + 1
    names = {name: (facet_dimension, number) for number, name in enumerate(SIDES[: limits.size], start=1)}
    return TaggedMesh(domain, [mesh.meshtags(domain, facet_dimension, facets, sides.astype(np.int32))], names)


def _read(file: MeshFile) -> TaggedMesh:
    paths = [Path(path) for path in (file.path, file.tags) if path is not None]
    for path in paths:
        if not path.is_file():
            raise FileNotFoundError(f"the mesh file {path} does not exist")
    readers = {".msh": _read_gmsh, ".xdmf": _read_xdmf}
    if paths[0].suffix.lower() not in readers:
        raise ValueError(f"cannot read the mesh {paths[0]}: it must be a .msh or .xdmf file")
    try:
        return readers[paths[0].suffix.lower()](paths)
    except ImportError:
        raise
    except Exception as error:  # Gmsh raises plain Exception
        raise ValueError(f"cannot read the mesh {paths[0]}: {error}") from error


def _read_gmsh(paths: list[Path]) -> TaggedMesh:
    if len(paths) > 1:
        raise ValueError("a Gmsh file holds its own tags")
    with paths[0].open("rb") as file:
        if not file.read(16).startswith((b"$MeshFormat", b"$Comments")):  # Gmsh would run any other text as a script
            raise ValueError("it does not start with $MeshFormat")
    try:
        import gmsh
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError("Reading a .msh file needs Gmsh: conda install -c conda-forge python-gmsh") from error

    users_session = gmsh.isInitialized()
    if not users_session:
        gmsh.initialize(readConfigFiles=False, interruptible=False)
        gmsh.option.setNumber("General.Terminal", 0)
    users_model = gmsh.model.getCurrent()
    gmsh.model.add("pde_envs")
    try:
        gmsh.merge(str(paths[0]))
        dimension = gmsh.model.getDimension()
        if dimension < 1 or not len(gmsh.model.mesh.getElementTypes(dimension)):
            raise ValueError("it has no cells; Gmsh saves only physical groups, so the domain needs one too")
        if not gmsh.model.getPhysicalGroups(dimension):  # DOLFINx reads only the cells of physical groups
            gmsh.model.addPhysicalGroup(dimension, [tag for _, tag in gmsh.model.getEntities(dimension)])
        points = gmsh.model.mesh.getNodes()[1].reshape(-1, 3)
        axes = int(np.flatnonzero(np.ptp(points, axis=0) > 1e-12 * np.ptp(points)).max()) + 1
        return build_mesh(model_to_mesh(gmsh.model, MPI.COMM_SELF, 0, gdim=axes))
    finally:
        gmsh.model.remove()
        if users_session:
            gmsh.model.setCurrent(users_model)
        else:
            gmsh.finalize()


def _read_xdmf(paths: list[Path]) -> TaggedMesh:
    """The first grid is the mesh. Every grid with an attribute on its cells holds tags."""
    result = None
    for path in paths:
        grids = [grid for grid in ElementTree.parse(path).iterfind("Domain/Grid") if grid.find("Topology") is not None]
        with io.XDMFFile(MPI.COMM_SELF, path, "r") as file:
            for grid in grids:
                if result is None:
                    result = TaggedMesh(file.read_mesh(name=grid.attrib["Name"]))
                    topology = result.mesh.topology
                    topology.create_connectivity(topology.dim - 1, topology.dim)
                if (attribute := grid.find("Attribute[@Center='Cell']")) is not None:
                    result.tags.append(file.read_meshtags(result.mesh, grid.attrib["Name"], attribute.get("Name")))
    if result is None:
        raise ValueError("it holds no grid")
    return result


@dataclass
class MeshArrays:
    """A DOLFINx mesh as plain arrays, which pickle."""

    cell_name: str
    degree: int
    variant: int
    points: Array
    cells: Indices
    tags: list[tuple[int, Indices, Indices]]  # dimension, the entities' vertices, their values
    names: dict[str, tuple[int, int]]

    def rebuild(self) -> TaggedMesh:
        variant = basix.LagrangeVariant(self.variant)
        element = basix.ufl.element("Lagrange", self.cell_name, self.degree, variant, shape=(self.points.shape[1],))
        domain = mesh.create_mesh(MPI.COMM_SELF, self.cells.astype(np.int64), ufl.Mesh(element), self.points)
        tags = []
        for dimension, vertices, values in self.tags:
            domain.topology.create_connectivity(dimension, domain.topology.dim)
            local, values = io.distribute_entity_data(domain, dimension, vertices.astype(np.int64), values)
            tags.append(mesh.meshtags_from_entities(domain, dimension, graph.adjacencylist(local), values))
        return TaggedMesh(domain, tags, self.names)


def portable(description: Any) -> Any:
    """A description of the same mesh that pickles."""
    if isinstance(description, (Grid, MeshFile, MeshArrays)):
        return description
    tagged = build_mesh(description)
    domain, tags = tagged.mesh, []
    for tag in tagged.tags:
        domain.topology.create_connectivity(tag.dim, domain.topology.dim)
        tags.append((tag.dim, mesh.entities_to_geometry(domain, tag.dim, tag.indices), tag.values.astype(np.int32)))
    geometry, element = domain.geometry, domain.ufl_domain().ufl_coordinate_element()
    return MeshArrays(
        cell_name=domain.topology.cell_name(),
        degree=element.degree,
        variant=int(element.lagrange_variant),
        points=geometry.x[:, : geometry.dim].copy(),
        cells=geometry.dofmaps[0].copy(),
        tags=tags,
        names=tagged.names,
    )
