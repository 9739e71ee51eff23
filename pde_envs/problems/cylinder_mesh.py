"""The geometry of `Cylinder-v0`. Run as a program, this writes its mesh of curved triangles."""

from pathlib import Path

import numpy as np

LENGTH, HEIGHT = 2.2, 0.41
CENTRE, RADIUS = (0.2, 0.2), 0.05
JET_WIDTH = np.radians(10)
MESH = Path(__file__).parents[1] / "data" / "cylinder.msh"


def cell_size(x: float, y: float) -> float:
    """Half a jet at the cylinder, moderate in the near wake, and coarse towards the outlet."""
    distance = np.hypot(x - CENTRE[0], y - CENTRE[1]) - RADIUS
    in_channel = np.interp(x, [0, 0.15, 0.55, 1.4, LENGTH], [0.0576, 0.036, 0.036, 0.09, 0.108])
    return min(0.0044 + 0.3 * distance, in_channel)


def write_mesh(path: Path) -> None:
    import gmsh

    gmsh.initialize(readConfigFiles=False)
    model, shapes = gmsh.model, gmsh.model.geo
    corners = [shapes.addPoint(x, y, 0) for x, y in [(0, 0), (LENGTH, 0), (LENGTH, HEIGHT), (0, HEIGHT)]]
    bottom, _, top, inlet = sides = [shapes.addLine(corners[i], corners[(i + 1) % 4]) for i in range(4)]
    centre = shapes.addPoint(*CENTRE, 0)
    angles = [middle + side * JET_WIDTH / 2 for middle in (np.pi / 2, 3 * np.pi / 2) for side in (-1, 1)]
    ends = [shapes.addPoint(CENTRE[0] + RADIUS * np.cos(a), CENTRE[1] + RADIUS * np.sin(a), 0) for a in angles]
    arcs = [shapes.addCircleArc(ends[i], centre, ends[(i + 1) % 4]) for i in range(4)]
    fluid = shapes.addPlaneSurface([shapes.addCurveLoop(sides), shapes.addCurveLoop(arcs)])
    shapes.synchronize()
    for name, curves in {"inlet": [inlet], "walls": [bottom, top], "cylinder": arcs, "jets": arcs[::2]}.items():
        model.addPhysicalGroup(1, curves, name=name)
    model.addPhysicalGroup(2, [fluid], name="fluid")

    model.mesh.setSizeCallback(lambda dimension, tag, x, y, z, size: cell_size(x, y))
    gmsh.option.setNumber("Mesh.MeshSizeExtendFromBoundary", 0)
    gmsh.option.setNumber("Mesh.Smoothing", 5)
    model.mesh.generate(2)
    model.mesh.setOrder(2)
    gmsh.write(str(path))
    gmsh.finalize()


if __name__ == "__main__":
    write_mesh(MESH)
