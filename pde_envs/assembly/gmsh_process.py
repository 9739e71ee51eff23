"""The program that opens a mesh with Gmsh's library: `gmsh_process.py mesh.msh arrays.npz`.

It has a process of its own because the library has one global state, which may hold the user's model. The library
is also not thread-safe, takes over signals, and can crash on a damaged file.
"""

import sys
from pathlib import Path

import gmsh
import numpy as np


def convert(source: Path, target: Path) -> None:
    """Write the arrays "points", "tags", "dimension", "cells/type", "part/type/number" and "name/dimension/number"."""
    with source.open("rb") as file:
        tags_each_element = file.read(20).split()[1].startswith(b"2")
    gmsh.initialize(readConfigFiles=False)
    gmsh.option.setNumber("General.Terminal", 0)
    # Gmsh keeps groups by entity. Format 2 keeps them by element, and other programs put all elements in one entity.
    gmsh.option.setNumber("Mesh.SwitchElementTags", tags_each_element)
    gmsh.open(str(source))

    model = gmsh.model
    node_tags, points, _ = model.mesh.getNodes(returnParametricCoord=False)
    order = np.argsort(node_tags)
    sorted_tags = node_tags[order]

    def elements(dimension: int, entities: list[int]) -> dict[int, np.ndarray]:
        blocks: dict[int, list[np.ndarray]] = {}
        for entity in entities:
            for kind, numbers, nodes in zip(*model.mesh.getElements(dimension, entity), strict=True):
                blocks.setdefault(kind, []).append(np.searchsorted(sorted_tags, nodes).reshape(len(numbers), -1))
        return {kind: np.vstack(rows) for kind, rows in blocks.items()}

    arrays = {"points": points.reshape(-1, 3)[order], "tags": sorted_tags, "dimension": np.array(model.getDimension())}
    dimension = int(arrays["dimension"])
    arrays |= {f"cells/{kind}": nodes for kind, nodes in elements(dimension, [-1]).items()}
    for owner, number in model.getEntities() if tags_each_element else model.getPhysicalGroups():
        if owner >= dimension - 1 and number > 0:
            entities = [number] if tags_each_element else model.getEntitiesForPhysicalGroup(owner, number)
            arrays[f"name/{owner}/{number}"] = np.array(model.getPhysicalName(owner, number))
            arrays |= {f"part/{kind}/{number}": nodes for kind, nodes in elements(owner, entities).items()}
    np.savez(target, allow_pickle=False, **arrays)


if __name__ == "__main__":
    try:
        convert(*map(Path, sys.argv[1:]))
    except Exception as error:  # the only kind that Gmsh raises
        sys.exit(f"Gmsh says: {error}")
