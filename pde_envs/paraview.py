"""A run as a time series for ParaView."""

import os
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from pde_envs.discrete.operators import Operators
from pde_envs.problem import Array


def export(operators: Operators, states: Array, controls: Array, path: str | os.PathLike[str], every: int) -> Path:
    import meshio

    path = Path(path) if Path(path).suffix == ".pvd" else Path(f"{path}.pvd")
    folder = path.with_name(f"{path.stem}_frames")
    folder.mkdir(parents=True, exist_ok=True)
    points = _in_three_dimensions(operators.mesh_points)
    shape = {"interval": "curve"}.get(operators.cell_type, operators.cell_type)
    # VTK reorders the nodes of a Lagrange hexahedron in files of the version that meshio writes.
    kind = "hexahedron27" if operators.cell_nodes.shape[1] == 27 else f"VTK_LAGRANGE_{shape.upper()}"
    series = ElementTree.Element("VTKFile", type="Collection", version="0.1")
    collection = ElementTree.SubElement(series, "Collection")
    for step in range(0, len(states), every):
        data = _point_data(operators, states[step], controls[min(step, len(controls) - 1)])
        frame = folder / f"{step:06d}.vtu"
        meshio.write_points_cells(frame, points, [(kind, operators.cell_nodes)], point_data=data)
        time = f"{step * operators.dt:.12g}"
        ElementTree.SubElement(collection, "DataSet", timestep=time, file=f"{folder.name}/{frame.name}")
    ElementTree.ElementTree(series).write(path, encoding="utf-8", xml_declaration=True)
    return path


def _point_data(operators: Operators, state: Array, control: Array) -> dict[str, Array]:
    """Each field, and `Σ u_i b_i` on those that have an actuator."""
    fields, controls = _fields(operators, state), _fields(operators, control @ operators.actuator_profiles)
    if list(operators.components) == ["y"]:
        return {"state": fields["y"], "control": controls["y"]}
    actuated = [name for name in fields if operators.actuator_profiles[:, operators.layout.span(name)].any()]
    return fields | {f"control of {name}": controls[name] for name in actuated}


def _fields(operators: Operators, state: Array) -> dict[str, Array]:
    values, layout = operators.on_mesh(state), operators.layout
    return {
        name: _in_three_dimensions(np.column_stack([values[each] for each in components]))
        if layout.is_vector(name)
        else values[name]
        for name, components in layout.fields.items()
    }


def _in_three_dimensions(vectors: Array) -> Array:
    return np.pad(vectors, ((0, 0), (0, 3 - vectors.shape[1])))
