"""How the operators depend on a problem's parameters."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from pde_envs.discrete.courses import Course
from pde_envs.discrete.terms import StoredTerm, Term, jacobian
from pde_envs.problem import Array
from pde_envs.problem.checks import finite_array
from pde_envs.problem.parameters import Range, as_range, check_known

Values = Mapping[str, float | Course]  # a set-point may follow a schedule


@dataclass(frozen=True, kw_only=True, eq=False)
class Parameters:
    """The parts of `Operators` that a draw changes, with the parameters as symbols.

    A term that is affine in the state becomes a matrix again at each draw, so a linear problem stays linear.
    """

    ranges: dict[str, Range] = field(default_factory=dict)
    observed: tuple[str, ...] = ()
    values: Values = field(default_factory=dict)  # those at which the operators now are
    coefficients: tuple[str, ...] = ()  # the parameters that the terms use
    terms: dict[str, Term] = field(default_factory=dict)  # for "mass", "stiffness", "nonlinearity", "functional"
    set_points: dict[str, Array] = field(default_factory=dict)  # what one unit of each adds to the target
    fixed: dict[str, Any] = field(default_factory=dict)  # the rest of "mass", "stiffness", "source", "target"

    @property
    def middle(self) -> dict[str, float]:
        return {name: (low + high) / 2 for name, (low, high) in self.ranges.items()}

    def draw(self, rng: np.random.Generator) -> dict[str, float]:
        return {name: rng.uniform(*limits) for name, limits in self.ranges.items()}

    def at_time(self, time: float) -> dict[str, float]:
        return {name: float(value(time)) if callable(value) else value for name, value in self.values.items()}

    def checked(self, given: Any) -> Values:
        """A user's numbers and schedules."""
        self._check_names(given)
        values: dict[str, float | Course] = {}
        for name, value in given.items():
            if callable(value) and name in self.coefficients:
                raise ValueError(
                    f"only a set-point can follow a schedule, and a form uses {name!r}: "
                    "write the schedule there with w.t, or call set_parameters"
                )
            if callable(value):
                values[name] = value if isinstance(value, Course) else Course(partial(_scheduled, name, value))
            elif isinstance(value, Real):
                values[name] = as_range(name, value)[0]
            else:
                raise ValueError(f"the parameter {name!r} must be a number or a function of time, not {value!r}")
        return values

    def narrowed(self, given: Any) -> tuple[Parameters, Values]:
        """With the ranges and numbers that a user gives in place of its ranges; and the schedules among them."""
        self._check_names(given)
        schedules = self.checked({name: value for name, value in given.items() if callable(value)})
        ranges = {name: as_range(name, value) for name, value in given.items() if name not in schedules}
        return replace(self, ranges=self.ranges | ranges), schedules

    def changes(self, values: Values) -> dict[str, Any]:
        """The fields of `Operators` at these values."""
        changes = self.fixed | {"parameters": replace(self, values=values)}
        numbers = changes["parameters"].at_time(0.0)
        for role, symbolic in self.terms.items():
            term = symbolic.with_numbers(numbers)
            if role not in self.fixed:
                changes[role] = term
                continue
            zero = np.zeros(self.fixed[role].shape[0])
            with np.errstate(all="ignore"):
                matrix, load = jacobian(term, zero, 0.0), term.gather @ term.values(zero, 0.0)
            if not (np.isfinite(matrix.data).all() and np.isfinite(load).all()):
                raise ValueError(f"with {numbers}, the form has a coefficient that is NaN or infinite")
            changes[role] = self.fixed[role] + matrix
            if role == "stiffness":
                changes["source"] = self.fixed["source"] - load
        if self.set_points:
            target = Course(partial(_target, self.fixed["target"], self.set_points, values))
            changes |= {"target": target(0.0), "target_course": target if any(map(callable, values.values())) else None}
        return changes

    def contents(self) -> dict[str, Any]:
        terms = {role: term.contents() for role, term in self.terms.items() if isinstance(term, StoredTerm)}
        return vars(self) | {"terms": terms}

    @classmethod
    def from_contents(cls, contents: dict[str, Any], size: int) -> Parameters:
        contents["ranges"] = {name: as_range(name, limits) for name, limits in contents["ranges"].items()}
        contents["terms"] = {
            role: StoredTerm.from_contents(term, size) for role, term in contents.get("terms", {}).items()
        }
        contents |= {name: tuple(contents[name].tolist()) for name in ("observed", "coefficients")}
        return cls(**contents)

    def _check_names(self, given: Any) -> None:
        if not isinstance(given, Mapping):
            raise ValueError(f"parameters must map names to values, as {{'k': 45}} does, not {given!r}")
        check_known("parameters", given, self.ranges)


def _scheduled(name: str, schedule: Any, time: float) -> Array:
    return finite_array(f"the schedule of {name!r} at t = {time:g}", schedule(time), ())


def _target(fixed: Array, set_points: dict[str, Array], values: Values, time: float) -> Array:
    now = {name: value(time) if callable(value) else value for name, value in values.items()}
    return fixed + sum(now[name] * profile for name, profile in set_points.items())
