"""Gmsh's `.msh` files."""

import io
import re
import struct
import subprocess
import sys
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import basix
import numpy as np
from dolfinx import mesh
from dolfinx.io.utils import cell_perm_gmsh

from pde_envs.assembly.meshes import MeshArrays, flattened
from pde_envs.discrete.nodes import Indices
from pde_envs.errors import INSTALL_COMMAND

# Gmsh's number of an element type -> DOLFINx's cell, and the degree of the geometry
ELEMENTS = {
    kind: (cell, degree)
    for cell, kinds in {
        "point": [15],
        "interval": [1, 8, 26],
        "triangle": [2, 9, 21],
        "quadrilateral": [3, 10, 36],
        "tetrahedron": [4, 11, 29],
        "hexahedron": [5, 12, 92],
    }.items()
    for degree, kind in enumerate(kinds, start=1)
}
MESH_SECTIONS = (
    "MeshFormat",
    "PhysicalNames",
    "Entities",
    "PartitionedEntities",
    "Nodes",
    "ParametricNodes",
    "Elements",
    "Periodic",
)


@lru_cache(maxsize=1)  # a vectorised environment reads the same file many times
def read_msh(content: bytes) -> MeshArrays:
    version, binary, sections = _mesh_sections(content)
    links = _periodic_links(sections.pop("Periodic"), version, binary) if "Periodic" in sections else []
    arrays = _open_with_gmsh(
        b"".join(b"$%b\n%b\n$End%b\n" % (name.encode(), body, name.encode()) for name, body in sections.items())
    )

    def under(folder: str) -> dict[tuple[int, ...], Indices]:
        keys = [key.split("/") for key in arrays if key.startswith(f"{folder}/")]
        return {tuple(map(int, key[1:])): arrays["/".join(key)] for key in keys}

    blocks = {kind: nodes for (kind,), nodes in under("cells").items()}
    if len(blocks) > 1 or not blocks.keys() <= ELEMENTS.keys():
        raise ValueError(
            f"it has Gmsh's element types {sorted(blocks)}, but must have only lines, only triangles, only "
            "quadrangles, only tetrahedra or only hexahedra, complete and of one order up to 3"
        )
    missing_domain = "Gmsh saves only physical groups, so the domain needs one too"
    dimension = int(arrays["dimension"])
    if not blocks or dimension < 1:
        raise ValueError(f"it has no {max(dimension, 1)}D cells: mesh it in that dimension; {missing_domain}")
    ((kind, cells),) = blocks.items()

    # With Mesh.SaveAll, the file also has points and lines that served only to draw the domain.
    used = np.unique(cells)
    renumbered = np.full(len(arrays["points"]), -1)
    renumbered[used] = np.arange(len(used))
    points = flattened(arrays["points"][used], dimension)
    if points.shape[1] != dimension:
        raise ValueError(f"its cells are {dimension}D but it is curved or bent; {missing_domain}")

    parts = {}
    for (part_kind, number), nodes in under("part").items():
        rows = _in_dolfinx_order(part_kind, renumbered[nodes])
        parts[mesh.cell_dim(_cell_type(part_kind)), number] = rows[(rows >= 0).all(axis=1)]
    names = {(owner, str(name)): number for (owner, number), name in under("name").items() if str(name)}
    sides = [renumbered[np.searchsorted(arrays["tags"], pairs)] for owner, pairs in links if owner == dimension - 1]
    seams = [(points[pairs[:, 0]], points[pairs[:, 1]]) for pairs in sides if len(pairs) and (pairs >= 0).all()]
    if links and not seams:
        raise ValueError("its $Periodic section joins no two sides of the domain")
    cell_name, degree = ELEMENTS[kind]
    variant = int(basix.LagrangeVariant.equispaced)
    return MeshArrays(
        cell_name, degree, variant, points, _in_dolfinx_order(kind, renumbered[cells]), parts, names, seams
    )


def _cell_type(kind: int) -> mesh.CellType:
    return getattr(mesh.CellType, ELEMENTS[kind][0])


def _in_dolfinx_order(kind: int, elements: Indices) -> Indices:
    """Each element once: format 2 repeats it for each of its groups, reversed if the group says so."""
    _, first = np.unique(np.sort(elements), axis=0, return_index=True)
    return elements[first][:, cell_perm_gmsh(_cell_type(kind), elements.shape[1])]


def _mesh_sections(content: bytes) -> tuple[float, bool, dict[str, bytes]]:
    """The version, whether it is binary, and the mesh alone. Without $MeshFormat first, Gmsh would run a script."""
    header = re.search(rb"\$MeshFormat\s+(\d(?:\.\d+)?)\s+([01])\s", content)
    if header is None:
        raise ValueError("it has no $MeshFormat header, so it is not a Gmsh mesh of format 2 or 4")
    version, binary = float(header[1]), header[2] == b"1"
    if version > 4.2:
        raise ValueError(f"it has format {version}, newer than 4.2: save it with Mesh.MshFileVersion = 4.1")
    if not binary:
        content = b"\n".join(filter(None, map(bytes.strip, content.splitlines())))
    sections = {}
    for name in MESH_SECTIONS:
        start = content.find(opening := f"${name}\n".encode())
        if 0 <= start < (end := content.find(f"\n$End{name}".encode(), start)):
            sections[name] = content[start + len(opening) : end]
    if not {"MeshFormat", "Elements"} <= sections.keys() or (b"\n$Periodic" in content and "Periodic" not in sections):
        raise ValueError("it is cut short, or it has no elements")
    if version == 4.2:
        sections["MeshFormat"] = sections["MeshFormat"].replace(b"4.2", b"4.1", 1)
        for name in sections.keys() & {"Entities", "PartitionedEntities"}:
            sections[name] = _without_embedded(sections[name], binary, partitioned=name != "Entities")
    return version, binary, sections


def _periodic_links(section: bytes, version: float, binary: bool) -> list[tuple[int, Indices]]:
    """Each link's dimension and pairs of node tags. Gmsh's library drops a link whose sides are in no group."""
    if version < 4.1:  # the transformation, which the pairs imply, may be left out
        section = re.sub(rb"(?m)^Affine.*$", b"", section)
    stream, words = io.BytesIO(section), iter(section.split())

    def read(kind: str, count: int = 1) -> Any:
        if binary and version >= 4:
            return np.frombuffer(stream.read(count * np.dtype(kind).itemsize), kind, count)
        return np.fromiter(map(float, words), float, count).astype(kind)

    if 4 <= version < 4.1:
        raise ValueError("it has a $Periodic section in format 4.0: save it with Mesh.MshFileVersion = 4.1")
    links = []
    for _ in range(read("u8")[0]):
        dimension = read("i4", 3)[0]
        if version >= 4.1:
            read("f8", int(read("u8")[0]))
        links.append((int(dimension), read("u8", 2 * int(read("u8")[0])).reshape(-1, 2)))
    return links


def _without_embedded(section: bytes, binary: bool, partitioned: bool) -> bytes:
    """Entities as format 4.1 has them. Gmsh 4 cannot read 4.2, which ends each with a list of those embedded in it."""
    words, position = section.split(), 0
    kept: list[bytes] = []

    def copy(code: str, count: int = 1) -> bytes:
        nonlocal position
        start, position = position, position + count * (struct.calcsize(code) if binary else 1)
        if position > len(section if binary else words):
            raise ValueError("its list of entities is cut short")
        kept.append(section[start:position] if binary else b" ".join(words[start:position]))
        return kept[-1]

    def length() -> int:
        return struct.unpack("Q", copy("Q"))[0] if binary else int(copy("Q"))

    if partitioned:
        length()  # of partitions
        copy("i", 2 * length())  # ghosts
    for dimension, count in enumerate([length() for _ in range(4)]):
        for _ in range(count):
            copy("i")  # its tag
            if partitioned:
                copy("i", 2)  # its parent
                copy("i", length())  # partitions
            copy("d", 6 if dimension else 3)  # its place
            copy("i", length())  # physical groups
            if dimension:
                copy("i", length())  # its boundary
                copy("i", 2 * length())  # the dimension and tag of each embedded entity
                del kept[-2:]
    return (b"" if binary else b"\n").join(kept)


def _open_with_gmsh(content: bytes) -> dict[str, Any]:
    if find_spec("gmsh") is None:
        raise ModuleNotFoundError(f"Reading a .msh file needs Gmsh's library. Run `{INSTALL_COMMAND}`.", name="gmsh")
    # A folder of its own, because Gmsh also runs any option file that lies beside a mesh.
    with TemporaryDirectory() as folder:
        source, target = Path(folder, "mesh.msh"), Path(folder, "arrays.npz")
        source.write_bytes(content)
        program = [sys.executable, "-P", str(Path(__file__).with_name("gmsh_process.py")), str(source), str(target)]
        run = subprocess.run(program, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
        if run.returncode:
            raise ValueError((run.stderr.strip() or "Gmsh crashed on it").splitlines()[-1].replace(str(source), "it"))
        with np.load(target) as arrays:
            return dict(arrays)
