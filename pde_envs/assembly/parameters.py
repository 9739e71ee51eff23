"""Collects what a problem's parameters change, while the rest is assembled."""

from dataclasses import replace
from typing import Any

from pde_envs.assembly.forms import WrittenForm
from pde_envs.discrete.layout import Layout
from pde_envs.discrete.parameters import Parameters
from pde_envs.discrete.terms import Term
from pde_envs.problem import Problem
from pde_envs.problem.parameters import checked_ranges, set_points_in, with_set_points


class Varying:
    """`terms` and `used` fill up as the forms are written."""

    def __init__(self) -> None:
        self.terms: dict[str, Term] = {}
        self.used: set[str] = set()

    def add(self, role: str, term: Term, written: WrittenForm) -> None:
        self.terms[role] = term
        self.used |= written.parameters.keys()

    def equation_in_the_middle(self, problem: Problem, fixed: dict[str, Any]) -> dict[str, Any]:
        parameters = self._of_terms(problem, fixed)
        return parameters.changes(parameters.middle)

    def parameters(self, problem: Problem, layout: Layout, fixed: dict[str, Any]) -> Parameters:
        """:param fixed: The fields of `Operators`, assembled without the parameters' terms and set-points."""
        target = problem.cost.target
        set_points = {
            name: layout.state("the cost's target", with_set_points(target, {name: 1.0})) - fixed["target"]
            for name in set_points_in(target)
        }
        if idle := [name for name in problem.parameters if name not in self.used | set_points.keys()]:
            raise ValueError(f"the parameter {idle[0]!r} has no effect: use w.{idle[0]}, or name it as the target")
        parameters = self._of_terms(problem, fixed)
        if not set_points:
            return parameters
        return replace(parameters, set_points=set_points, fixed=parameters.fixed | {"target": fixed["target"]})

    def _of_terms(self, problem: Problem, fixed: dict[str, Any]) -> Parameters:
        needed = {"mass": "mass" in self.terms, "stiffness": "stiffness" in self.terms}
        needed["source"] = needed["stiffness"]
        return Parameters(
            ranges=checked_ranges(problem.parameters),
            observed=tuple(problem.observed),
            coefficients=tuple(sorted(self.used)),
            terms=self.terms,
            fixed={name: fixed[name] for name, is_needed in needed.items() if is_needed},
        )
