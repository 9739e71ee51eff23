"""The only door to DOLFINx: it turns a `Problem` into sparse `Operators`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import ufl

from pde_envs.assembly.forms import split_operator
from pde_envs.assembly.space import Space
from pde_envs.discrete.nodes import nodal_values
from pde_envs.discrete.operators import Indices, Operators
from pde_envs.errors import restore_sigpipe
from pde_envs.problem import Array, Flux, Problem
from pde_envs.problem.checks import finite_array

restore_sigpipe()


def assemble(problem: Problem) -> Operators:
    space = Space(problem.mesh, problem.degree)
    coordinates, cost = space.coordinates, problem.cost
    dirichlet_nodes, dirichlet_values = _dirichlet(space, problem.dirichlet)
    actuation, profiles = _actuators(space, problem, dirichlet_nodes)
    low, high = _bounds(problem.bounds, len(profiles))
    sensors = None if problem.sensors is None else _sensor_points(problem.sensors, coordinates.shape[1])
    sensor_matrix = None if sensors is None else space.evaluation_matrix(sensors)
    stiffness, source, nonlinearity = split_operator(space, problem)

    y, v = space.trial, space.test
    density = space.constant(cost.state) * y * v + space.constant(cost.gradient) * ufl.dot(ufl.grad(y), ufl.grad(v))
    region = None if cost.region is None else space.cells_in(cost.region, "the cost's region")
    state_cost = space.matrix(density * ufl.dx if region is None else space.integral(density, region))
    cell_type, cell_nodes = space.vtk_cells()
    return Operators(
        coordinates=coordinates,
        cell_type=cell_type,
        cell_nodes=cell_nodes,
        mass=space.mass,
        stiffness=stiffness,
        source=source,
        nonlinearity=nonlinearity,
        dirichlet_nodes=dirichlet_nodes,
        dirichlet_values=dirichlet_values,
        actuation=actuation,
        actuator_profiles=profiles,
        low=low,
        high=high,
        state_cost=state_cost,
        control_cost=_per_actuator("the cost's control weight", cost.control, len(profiles)),
        target=nodal_values("the cost's target", cost.target, coordinates),
        dt=problem.dt,
        horizon=problem.horizon,
        initial_state=nodal_values("initial_state", problem.initial_state, coordinates),
        sampler=problem.sampler,
        sensors=sensors,
        sensor_matrix=sensor_matrix,
        process_noise=problem.process_noise,
        measurement_noise=problem.measurement_noise,
    )


def _dirichlet(space: Space, conditions: Any) -> tuple[Indices, Array]:
    if not isinstance(conditions, Mapping):
        conditions = {} if conditions is None else {(lambda x: True): conditions}
    values = np.full(len(space.coordinates), np.nan)
    for place, value in conditions.items():
        nodes = space.nodes_on(space.facets_in(place, "a Dirichlet boundary"), facets=True)
        values[nodes] = nodal_values("a Dirichlet value", value, space.coordinates[nodes])
    nodes = np.flatnonzero(~np.isnan(values))
    return nodes, values[nodes]


def _actuators(space: Space, problem: Problem, dirichlet_nodes: Indices) -> tuple[Array, Array]:
    """The load vectors as columns, and the nodal shapes as rows."""
    loads, profiles = [], []
    for number, actuator in enumerate(problem.actuators, start=1):
        on_boundary = isinstance(actuator, Flux)
        place = actuator.where if isinstance(actuator, Flux) else actuator
        name = f"actuator {number}" + ("" if callable(place) else f" ({place!r})")
        if isinstance(place, (str, int, np.integer)):
            entities = space.facets_in(place, name) if on_boundary else space.cells_in(place, name)
            profile = np.zeros(len(space.coordinates))
            profile[space.nodes_on(entities, facets=on_boundary)] = 1
            load = space.vector(space.integral(space.test, entities, facets=on_boundary))
        else:
            profile = space.shape_of(place, space.coordinates, name)
            if on_boundary:
                inside = np.ones(len(profile), bool)
                inside[space.nodes_on(space.boundary, facets=True)] = False
                profile[inside] = 0
            load = (space.matrix(space.trial * space.test * ufl.ds) if on_boundary else space.mass) @ profile
        if not profile.any():
            raise ValueError(f"{name} covers no node of the {'boundary' if on_boundary else 'mesh'}")
        if not abs(np.delete(load, dirichlet_nodes)).max(initial=0) > 1e-12 * abs(load).max():
            raise ValueError(f"{name} has no effect: it acts only where the state has Dirichlet values")
        loads.append(load)
        profiles.append(profile)
    return np.column_stack(loads), np.array(profiles)


def _per_actuator(name: str, values: Any, count: int) -> Array:
    array = finite_array(name, values)
    if array.shape not in ((), (count,)):
        raise ValueError(f"{name} must be one number, or one for each of the {count} actuators, not {values!r}")
    return np.broadcast_to(array, count).copy()


def _bounds(bounds: Any, count: int) -> tuple[Array, Array]:
    pair: Any = (-finite_array("bounds", bounds), bounds) if np.isscalar(bounds) else tuple(bounds)
    if not isinstance(bounds, tuple) and len(pair) == count and all(np.ndim(each) == 0 and each > 0 for each in pair):
        limits = np.asarray(bounds).tolist()
        raise ValueError(
            f"bounds={limits} is ambiguous. For a limit on the size of each control, write "
            f"bounds=({[-limit for limit in limits]}, {limits}). For one range that all controls share, write "
            f"a tuple: bounds=({min(limits)}, {max(limits)})."
        )
    if len(pair) == 2:
        low, high = (_per_actuator("bounds", side, count) for side in pair)
        if (low < high).all():
            return low, high
    raise ValueError(f"bounds must be a positive number or (low, high) with low < high, not {bounds!r}")


def _sensor_points(sensors: Any, dimension: int) -> Array:
    points = finite_array("sensors", sensors)
    if dimension == 1 and points.ndim == 1:
        points = points[:, None]
    if points.ndim != 2 or points.shape[1] != dimension or len(points) == 0:
        raise ValueError(f"sensors must be a list of points with {dimension} coordinates each, not {sensors!r}")
    return points
