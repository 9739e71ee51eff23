"""Every way of stating a mesh, turned into a DOLFINx mesh with its tagged parts."""

from pathlib import Path
from typing import Any

import numpy as np
from dolfinx import mesh
from mpi4py import MPI

from pde_envs.assembly.meshes import MeshArrays, TaggedMesh
from pde_envs.assembly.msh import read_msh
from pde_envs.assembly.xdmf import read_xdmf
from pde_envs.problem import Grid, MeshFile

SIDES = ("left", "right", "bottom", "top", "back", "front")


def build_mesh(description: Any) -> TaggedMesh:
    if isinstance(description, Grid):
        return _grid(description)
    if isinstance(description, MeshArrays):
        return description.rebuild()
    if isinstance(description, MeshFile):
        return _read_file(description)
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
    tagged = TaggedMesh(domain, {}, {})
    points = domain.geometry.x[:, : len(cells)]
    for axis, is_periodic in enumerate(grid.periodic_axes):
        if is_periodic:
            low = points[points[:, axis] == points[:, axis].min()]
            tagged.seams.append((low, low + np.ptp(limits[axis]) * np.eye(len(cells))[axis]))
            continue
        for number in (2 * axis + 1, 2 * axis + 2):
            tagged.parts[facet_dimension, number] = facets[sides == number]
            tagged.names[facet_dimension, SIDES[number - 1]] = number
    return tagged


def _read_file(file: MeshFile) -> TaggedMesh:
    paths = [Path(path) for path in (file.path, file.tags) if path is not None]
    for path in paths:
        if not path.is_file():
            raise FileNotFoundError(f"the mesh file {path} does not exist")
    try:
        return _read(paths)
    except ModuleNotFoundError:
        raise
    except Exception as error:  # a damaged file can fail in the readers in any way
        raise ValueError(f"cannot read the mesh {paths[0]}: {str(error) or 'it is not in that format'}") from error


def _read(paths: list[Path]) -> TaggedMesh:
    suffix = paths[0].suffix.lower()
    if suffix == ".xdmf":
        return read_xdmf(paths)
    if suffix != ".msh":
        raise ValueError("it must be a .msh or .xdmf file")
    if len(paths) > 1:
        raise ValueError("a Gmsh file holds its own tags")
    return read_msh(paths[0].read_bytes()).rebuild()
