"""Coefficients and set-points that are drawn for each episode."""

from collections.abc import Collection, Mapping
from numbers import Real
from typing import Any

from pde_envs.problem.checks import finite_array

Range = tuple[float, float]
TAKEN_NAMES = ("x", "t", "mesh", "tags", "time")  # by `w`, and by the observation's layout


def as_range(name: str, given: Any) -> Range:
    """A number is a range of one value."""
    limits = finite_array(f"the parameter {name!r}", [given] * 2 if isinstance(given, Real) else given)
    if limits.shape != (2,) or limits[0] > limits[1]:
        raise ValueError(f"the parameter {name!r} must be a number or (low, high) with low <= high, not {given!r}")
    return float(limits[0]), float(limits[1])


def checked_ranges(parameters: Any) -> dict[str, Range]:
    if not isinstance(parameters, Mapping):
        raise ValueError(f"parameters must map names to ranges, as {{'k': (30, 60)}} does, not {parameters!r}")
    for name in parameters:
        if not isinstance(name, str) or not name.isidentifier() or name in TAKEN_NAMES:
            raise ValueError(f"a parameter's name must be an identifier other than {TAKEN_NAMES}, not {name!r}")
    return {name: as_range(name, given) for name, given in parameters.items()}


def check_known(what: str, names: Any, known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise ValueError(f"{what}: there is no parameter {name!r}; the problem has {list(known) or 'none'}")


def set_points_in(target: Any) -> list[str]:
    """The parameters that a cost's target names."""
    values = target.values() if isinstance(target, Mapping) else [target]
    return list(dict.fromkeys(value for value in values if isinstance(value, str)))


def with_set_points(target: Any, values: Mapping[str, float]) -> Any:
    """The target with numbers for its set-points, which are 0 where `values` has none."""
    if isinstance(target, Mapping):
        return {field: with_set_points(each, values) for field, each in target.items()}
    return values.get(target, 0.0) if isinstance(target, str) else target
