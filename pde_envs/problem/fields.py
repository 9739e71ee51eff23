"""The unknowns of a problem, and the values that they are given."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

# A number, or a function of the points x with shape (3, n), as in DOLFINx's `interpolate`. For a vector, one per axis.
Value = float | Sequence[float] | Callable[..., Any]
ByField = Value | Mapping[str, Value]


def check_degree(degree: Any) -> None:
    if degree not in (1, 2):
        raise ValueError(f"degree must be 1 or 2, not {degree!r}")


@dataclass(frozen=True)
class Field:
    """An unknown, by default of the problem's `degree`. A vector has one component for each axis."""

    degree: int | None = None
    vector: bool = False

    def __post_init__(self) -> None:
        if self.degree is not None:
            check_degree(self.degree)


def takes_time(value: Any) -> bool:
    """Whether a value, or any in a mapping, is a function of `(x, t)`."""
    if isinstance(value, Mapping):
        return any(map(takes_time, value.values()))
    try:
        parameters = inspect.signature(value).parameters.values()
    except TypeError, ValueError:
        return False
    return sum(each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD for each in parameters) == 2


def at_time(value: Any, time: float) -> Any:
    """The same value, or mapping of values, as a function of x alone."""
    if isinstance(value, Mapping):
        return {key: at_time(each, time) for key, each in value.items()}
    return (lambda x: value(x, time)) if takes_time(value) else value
