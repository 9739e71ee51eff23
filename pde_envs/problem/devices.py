"""Actuators and sensors. `field` names a field, or one component such as "u[0]"; by default it is the first field."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from pde_envs.problem.domain import Place
from pde_envs.problem.fields import Value


@dataclass(frozen=True)
class _Load:
    where: Place
    shape: Value = 1.0
    _: KW_ONLY
    field: str | None = None
    total: bool = False


class Source(_Load):
    """An actuator that feeds its control times `shape` into a part of the domain. A bare place stands for one.

    With `total`, the control is what the whole part receives, such as a heater's power, on any mesh.
    """


class Flux(_Load):
    """As `Source`, through a part of the boundary."""


@dataclass(frozen=True)
class Dirichlet:
    """An actuator whose control times `shape` is the field's value on a part of the boundary.

    It adds to any value that the problem's `dirichlet` gives there.
    """

    where: Place
    shape: Value = 1.0
    _: KW_ONLY
    field: str | None = None


@dataclass(frozen=True)
class Point:
    """As an actuator, a unit point source at `x`. As a sensor, the field's value there."""

    x: Any
    _: KW_ONLY
    field: str | None = None


@dataclass(frozen=True)
class Average:
    """A sensor that reads a field's mean over a part of the domain, or of the `boundary`."""

    where: Place
    _: KW_ONLY
    field: str | None = None
    boundary: bool = False


Actuator = Place | Source | Flux | Dirichlet | Point
