"""Gmsh and XDMF files."""

from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree

import basix
import meshio
import numpy as np
from dolfinx import io, mesh
from dolfinx.io.utils import cell_perm_vtk
from mpi4py import MPI

from pde_envs.assembly.meshes import MeshArrays, TaggedMesh
from pde_envs.problem import MeshFile

# meshio's name of a cell type -> DOLFINx's, and the degree of the geometry
CELL_TYPES = {
    "vertex": ("point", 1),
    **{name: ("interval", degree) for degree, name in enumerate(["line", "line3"], 1)},
    **{name: ("triangle", degree) for degree, name in enumerate(["triangle", "triangle6"], 1)},
    **{name: ("quadrilateral", degree) for degree, name in enumerate(["quad", "quad9"], 1)},
    **{name: ("tetrahedron", degree) for degree, name in enumerate(["tetra", "tetra10"], 1)},
    "hexahedron": ("hexahedron", 1),
}


def read_mesh(file: MeshFile) -> TaggedMesh:
    paths = [Path(path) for path in (file.path, file.tags) if path is not None]
    for path in paths:
        if not path.is_file():
            raise FileNotFoundError(f"the mesh file {path} does not exist")
    read = {".msh": _read_gmsh, ".xdmf": _read_xdmf}.get(paths[0].suffix.lower())
    if read is None:
        raise ValueError(f"cannot read the mesh {paths[0]}: it must be a .msh or .xdmf file")
    try:
        return read(paths)
    except Exception as error:  # a damaged file can fail in the readers in any way
        raise ValueError(f"cannot read the mesh {paths[0]}: {str(error) or 'it is not in that format'}") from error


def _read_gmsh(paths: list[Path]) -> TaggedMesh:
    if len(paths) > 1:
        raise ValueError("a Gmsh file holds its own tags")
    if b"$EndElements" not in paths[0].read_bytes():  # meshio would return what precedes a cut
        raise ValueError("it is cut short, or it is not a Gmsh mesh")
    data = meshio.gmsh.read(paths[0])
    dimension = max(block.dim for block in data.cells)
    axes = int(np.flatnonzero(np.ptp(data.points, axis=0) > 1e-12 * np.ptp(data.points)).max()) + 1
    if axes != dimension:
        raise ValueError(
            f"its cells are {dimension}D but its points span {axes} axes; "
            "Gmsh saves only physical groups, so the domain needs one too"
        )
    kinds = {block.type for block in data.cells if block.dim == dimension}
    if len(kinds) > 1 or not kinds <= CELL_TYPES.keys():
        raise ValueError(f"it has the cell types {sorted(kinds)}, but must have just one of {list(CELL_TYPES)[1:]}")

    names = {name: (int(owner), int(number)) for name, (number, owner) in data.field_data.items()}
    cells, parts = [], defaultdict(list)
    for index, block in enumerate(data.cells):
        if block.dim < dimension - 1:
            continue
        shape = getattr(mesh.CellType, CELL_TYPES[block.type][0])
        nodes = block.data[:, cell_perm_vtk(shape, block.data.shape[1])]
        if block.dim == dimension:
            cells.append(nodes)
        if "gmsh:physical" in data.cell_data:
            numbers = data.cell_data["gmsh:physical"][index]
            for number in np.unique(numbers[numbers > 0]).tolist():
                parts[block.dim, number].append(nodes[numbers == number])
        for name in names.keys() & data.cell_sets.keys():  # a cell's second and later groups are only here
            if len(members := data.cell_sets[name][index]):
                parts[names[name]].append(nodes[members])
    cell_name, degree = CELL_TYPES[kinds.pop()]
    return MeshArrays(
        cell_name=cell_name,
        degree=degree,
        variant=int(basix.LagrangeVariant.equispaced),
        points=data.points[:, :axes],
        cells=np.unique(np.vstack(cells), axis=0),  # format 2 repeats a cell for each of its groups
        parts={key: np.unique(np.vstack(blocks), axis=0) for key, blocks in parts.items()},
        names=names,
    ).rebuild()


def _read_xdmf(paths: list[Path]) -> TaggedMesh:
    """The first grid is the mesh. Every grid with an attribute on its cells holds tags."""
    domain, tags = None, []
    for path in paths:
        grids = [grid for grid in ElementTree.parse(path).iterfind("Domain/Grid") if grid.find("Topology") is not None]
        with io.XDMFFile(MPI.COMM_SELF, path, "r") as file:
            for grid in grids:
                if domain is None:
                    domain = file.read_mesh(name=grid.attrib["Name"])
                    domain.topology.create_connectivity(domain.topology.dim - 1, domain.topology.dim)
                if (attribute := grid.find("Attribute[@Center='Cell']")) is not None:
                    tags.append(file.read_meshtags(domain, grid.attrib["Name"], attribute.get("Name")))
    if domain is None:
        raise ValueError("it holds no grid")
    return TaggedMesh.of(domain, tags, {})
