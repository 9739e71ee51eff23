"""Actuators, and the bounds on their controls."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pde_envs.assembly.boundary import nodes_at
from pde_envs.assembly.domain import is_tag
from pde_envs.assembly.space import System
from pde_envs.discrete.nodes import at_points
from pde_envs.problem import Array, Average, Dirichlet, Flux, Point, Source
from pde_envs.problem.checks import finite_array, position
from pde_envs.problem.fields import takes_time


@dataclass(frozen=True, eq=False)
class Actuation:
    """What one unit of a control does. Each array is like the state."""

    name: str
    profile: Array  # its shape at the nodes
    load: Array
    fixes: Any = False  # for a `Dirichlet` actuator, whether each entry takes the profile as its value


def actuation(system: System, actuator: Any, number: int) -> Actuation:
    if isinstance(actuator, Average):
        raise ValueError(f"actuator {number} is an Average, which is a sensor: use Source")
    if not isinstance(actuator, (Source, Flux, Dirichlet, Point)):
        actuator = Source(actuator)
    place = actuator.x if isinstance(actuator, Point) else actuator.where
    name = f"actuator {number}" + ("" if callable(place) else f" ({place!r})")
    if isinstance(actuator, Point):
        return _point(system, actuator, name)
    return _dirichlet(system, actuator, name) if isinstance(actuator, Dirichlet) else _load(system, actuator, name)


def _point(system: System, actuator: Point, name: str) -> Actuation:
    components, domain = system.layout.components(actuator.field, name), system.domain
    if len(components) > 1:
        raise ValueError(f"{name} needs a direction: name one component, as in field={components[0]!r}")
    located = domain.locate(position(name, actuator.x, domain.axes)[None], [name])
    load = system.scattered({components[0]: system.spaces[components[0]].evaluation_matrix(located).toarray()[0]})
    return Actuation(name, load, load)


def _dirichlet(system: System, actuator: Dirichlet, name: str) -> Actuation:
    space = system.space_of(actuator.field, name)
    covered = np.zeros(space.size, bool)
    covered[nodes_at(space, actuator.where, name)] = True
    shapes = _shapes(system, actuator, covered, name)
    fixes = system.scattered(dict.fromkeys(shapes, covered)) != 0
    return Actuation(name, system.scattered(shapes), np.zeros(system.size), fixes)


def _load(system: System, actuator: Source | Flux, name: str) -> Actuation:
    space, domain, place = system.space_of(actuator.field, name), system.domain, actuator.where
    on_boundary = isinstance(actuator, Flux)
    if is_tag(place):
        entities = domain.facets_in(place, name) if on_boundary else domain.cells_in(place, name)
        cover = np.zeros(space.size)
        cover[space.nodes_on(entities, facets=on_boundary)] = 1
        mass = space.mass_on(entities, facets=on_boundary)
    elif on_boundary:
        domain.require_boundary(name)
        is_outer = np.isin(np.arange(space.size), space.nodes_on(domain.boundary, facets=True))
        cover, mass = (
            is_outer * domain.shape_of(place, space.coordinates, name),
            space.mass_on(domain.boundary, facets=True),
        )
    else:
        # A function may give a vector, so it is taken as the shape.
        if (
            callable(place)
            and np.isscalar(actuator.shape)
            and actuator.shape == 1
            and system.layout.is_vector(actuator.field)
        ):
            actuator = Source(lambda x: 1, place, field=actuator.field, total=actuator.total)
        cover, mass = domain.shape_of(actuator.where, space.coordinates, name), space.mass
    if not cover.any():
        raise ValueError(f"{name} covers no node of the {'boundary' if on_boundary else 'mesh'}")
    shapes = _shapes(system, actuator, cover, name)
    loads = {component: mass @ shape for component, shape in shapes.items()}
    total = 1.0
    if actuator.total:
        sums = [load.sum() for load in loads.values()]
        total = sums[0] if len(sums) == 1 else float(np.linalg.norm(sums))
        if abs(total) <= 1e-9 * sum(abs(load).sum() for load in loads.values()):
            raise ValueError(f"{name} adds up to zero, so it cannot be given by its total")
    return Actuation(name, system.scattered(shapes) / total, system.scattered(loads) / total)


def _shapes(system: System, actuator: Source | Flux | Dirichlet, cover: Array, name: str) -> dict[str, Array]:
    """The actuator's shape times `cover`, for each component that it acts on."""
    layout, covered = system.layout, cover != 0
    points, components = layout.points(actuator.field)[covered], layout.components(actuator.field)
    if takes_time(actuator.shape):
        raise ValueError(f"the shape of {name} must be a function of x alone, not of (x, t)")
    value = at_points(actuator.shape, points)
    if len(components) > 1 and np.isscalar(value):
        raise ValueError(f"{name} needs a direction: give it a vector as its shape, or field={components[0]!r}")
    shapes = {component: np.zeros(len(cover)) for component in components}
    for component, values in layout.evaluate(f"the shape of {name}", actuator.field, value, points).items():
        shapes[component][covered] = cover[covered] * values
    if not any(shape.any() for shape in shapes.values()):
        raise ValueError(f"{name} has no effect: its shape is zero at all its nodes")
    return shapes


def per_actuator(name: str, values: Any, count: int) -> Array:
    array = finite_array(name, values)
    if array.shape not in ((), (count,)):
        raise ValueError(f"{name} must be one number, or one for each of the {count} actuators, not {values!r}")
    return np.broadcast_to(array, count).copy()


def control_bounds(bounds: Any, count: int) -> tuple[Array, Array]:
    pair: Any = (-finite_array("bounds", bounds), bounds) if np.isscalar(bounds) else tuple(bounds)
    if not isinstance(bounds, tuple) and len(pair) == count and all(np.ndim(each) == 0 and each > 0 for each in pair):
        limits = np.asarray(bounds).tolist()
        raise ValueError(
            f"bounds={limits} is ambiguous. For a limit on the size of each control, write "
            f"bounds=({[-limit for limit in limits]}, {limits}). For one range that all controls share, write "
            f"a tuple: bounds=({min(limits)}, {max(limits)})."
        )
    if len(pair) == 2:
        low, high = (per_actuator("bounds", side, count) for side in pair)
        if (low < high).all():
            return low, high
    raise ValueError(f"bounds must be a positive number or (low, high) with low < high, not {bounds!r}")
