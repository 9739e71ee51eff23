"""Mesh files: which reader takes one, and the error that names it."""

from pathlib import Path

from pde_envs.assembly.meshes import TaggedMesh
from pde_envs.assembly.msh import read_msh
from pde_envs.assembly.xdmf import read_xdmf
from pde_envs.problem import MeshFile


def read_mesh(file: MeshFile) -> TaggedMesh:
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
