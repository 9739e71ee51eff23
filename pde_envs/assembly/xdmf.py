"""XDMF files, with their numbers in HDF5 or inline."""

from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import basix.ufl
import numpy as np
from dolfinx import io, mesh
from dolfinx.io.utils import cell_perm_vtk
from mpi4py import MPI

from pde_envs.assembly.meshes import MeshArrays, TaggedMesh, flattened, mesh_tags
from pde_envs.discrete.nodes import Indices
from pde_envs.problem import Array

# XDMF's topology -> DOLFINx's cell, and the degree of the geometry
TOPOLOGIES = {
    name: (cell, degree)
    for cell, names in {
        "point": ["polyvertex"],
        "interval": ["polyline", "edge_3"],
        "triangle": ["triangle", "triangle_6"],
        "quadrilateral": ["quadrilateral", "quadrilateral_9"],
        "tetrahedron": ["tetrahedron", "tetrahedron_10"],
        "hexahedron": ["hexahedron", "hexahedron_27"],
    }.items()
    for degree, name in enumerate(names, start=1)
}


def read_xdmf(paths: list[Path]) -> TaggedMesh:
    """The first grid is the mesh. Every grid with an attribute on its cells holds tags."""
    grids = [(path, grid) for path in paths for grid in ElementTree.parse(path).iterfind("Domain/Grid[Topology]")]
    if not grids:
        raise ValueError("it holds no grid")
    domain = _mesh(*grids[0])
    domain.topology.create_connectivity(domain.topology.dim - 1, domain.topology.dim)
    attributes = [(path, grid, grid.find("Attribute[@Center='Cell']")) for path, grid in grids]
    tags = [_tags(domain, path, grid, attribute) for path, grid, attribute in attributes if attribute is not None]
    tagged = TaggedMesh.of(domain, tags, {})
    if domain.geometry.dim == domain.topology.dim:
        return tagged
    arrays = tagged.arrays()
    return replace(arrays, points=flattened(arrays.points, domain.topology.dim)).rebuild()


def _mesh(path: Path, grid: ElementTree.Element) -> Any:
    if not _is_inline(grid):
        with io.XDMFFile(MPI.COMM_SELF, path, "r") as file:
            return file.read_mesh(name=grid.attrib["Name"])
    cell_name, degree, cells = _topology(grid)
    geometry = _child(grid, "Geometry")
    axes = geometry.get("GeometryType", geometry.get("Type", "XYZ")).upper()
    if axes not in ("XY", "XYZ"):
        raise ValueError(f"its geometry is {axes}, but must be XY or XYZ")
    points = _numbers(geometry).reshape(-1, len(axes))
    if not 0 <= cells.min() <= cells.max() < len(points):
        raise ValueError(f"its cells must number its {len(points)} points from 0")
    return MeshArrays(cell_name, degree, int(basix.LagrangeVariant.equispaced), points, cells, {}, {}).rebuild().mesh


def _tags(domain: Any, path: Path, grid: ElementTree.Element, attribute: ElementTree.Element) -> Any:
    if not _is_inline(grid):
        with io.XDMFFile(MPI.COMM_SELF, path, "r") as file:
            return file.read_meshtags(domain, grid.attrib["Name"], attribute.get("Name"))
    cell_name, _, entities = _topology(grid)
    numbers = _numbers(attribute)
    if len(numbers) != len(entities):
        raise ValueError(f"it has {len(numbers)} tags for {len(entities)} cells")
    return mesh_tags(domain, mesh.cell_dim(getattr(mesh.CellType, cell_name)), entities, numbers)


def _is_inline(grid: ElementTree.Element) -> bool:
    return _child(grid, "Topology/DataItem").get("Format", "XML") == "XML"


def _topology(grid: ElementTree.Element) -> tuple[str, int, Indices]:
    topology = _child(grid, "Topology")
    name = topology.get("TopologyType", topology.get("Type", ""))
    if name.lower() not in TOPOLOGIES:
        raise ValueError(f"its topology is {name!r}, but each grid must have just one of {list(TOPOLOGIES)}")
    cell_name, degree = TOPOLOGIES[name.lower()]
    cell = getattr(mesh.CellType, cell_name)
    width = 1 if cell_name == "point" else len(basix.ufl.element("Lagrange", cell_name, degree).basix_element.points)
    return cell_name, degree, _numbers(topology).astype(np.int64).reshape(-1, width)[:, cell_perm_vtk(cell, width)]


def _numbers(parent: ElementTree.Element) -> Array:
    item = _child(parent, "DataItem")
    numbers = np.array((item.text or "").split(), float)
    if len(numbers) != np.prod([int(size) for size in item.attrib["Dimensions"].split()]):
        raise ValueError(f"its {parent.tag} has {len(numbers)} numbers, not {item.attrib['Dimensions']!r}")
    return numbers


def _child(parent: ElementTree.Element, path: str) -> ElementTree.Element:
    if (child := parent.find(path)) is None:
        raise ValueError(f"its {parent.tag} has no {path}")
    return child
