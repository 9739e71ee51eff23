"""The cost."""

from functools import partial
from typing import Any

import ufl
from dolfinx import fem
from scipy import sparse

from pde_envs.assembly.actuators import per_actuator
from pde_envs.assembly.domain import Domain
from pde_envs.assembly.equation import functional
from pde_envs.assembly.outputs import output_cost, output_terms
from pde_envs.assembly.parameters import Varying
from pde_envs.assembly.space import System
from pde_envs.discrete.courses import Course
from pde_envs.discrete.layout import Layout
from pde_envs.discrete.nodes import nodal_values
from pde_envs.discrete.terms import StoredTerm
from pde_envs.problem import Array, Problem
from pde_envs.problem.fields import at_time, takes_time
from pde_envs.problem.parameters import with_set_points


def cost_operators(system: System, problem: Problem, constraints: list[str], varying: Varying) -> dict[str, Any]:
    """The fields of `Operators`, with every set-point at 0."""
    cost, domain = problem.cost, system.domain
    region = None if cost.region is None else domain.cells_in(cost.region, "the cost's region")
    on_state, on_gradient = (
        system.layout.levels(f"the cost's {name}", getattr(cost, name), but=constraints)
        for name in ("state", "gradient")
    )
    blocks = []
    for name, space in system.spaces.items():
        y, v = space.trial, space.test
        density = _weight(domain, on_state[name]) * y * v
        density += _weight(domain, on_gradient[name]) * ufl.dot(ufl.grad(y), ufl.grad(v))
        is_counted = on_state[name] or on_gradient[name]
        blocks.append(
            space.matrix(domain.integral(density, region)) if is_counted else sparse.csr_array((space.size,) * 2)
        )
    target = Course(partial(_target, system.layout, with_set_points(cost.target, {})))
    operators: dict[str, Any] = {
        "state_cost": sparse.block_diag(blocks, format="csr"),
        "control_cost": per_actuator("the cost's control weight", cost.control, len(problem.actuators)),
        "target": target(0.0),
        "target_course": target if takes_time(cost.target) else None,
        "outputs": output_terms(system, problem),
    }
    if cost.functional is not None:
        operators["functional"], operators["cost_is_quadratic"] = functional(system, problem, varying)
    if cost.outputs is not None:
        integral, is_quadratic = output_cost(system, cost.outputs, operators["outputs"])
        others = operators.get("functional", StoredTerm([], system.size))
        if not isinstance(others, StoredTerm):
            raise ValueError("beside a cost of outputs, the functional must be over dx or ds, of elementary functions")
        operators["functional"] = StoredTerm([*others.integrals, integral], system.size)
        operators["cost_is_quadratic"] = is_quadratic and operators.get("cost_is_quadratic", True)
        if "functional" in varying.terms:
            varying.terms["functional"] = operators["functional"]
    return operators


def _weight(domain: Domain, weight: Any) -> Any:
    """A function of x is interpolated linearly, which keeps it from going below zero."""
    if not callable(weight):
        return domain.constant(weight)
    function = fem.Function(fem.functionspace(domain.mesh, ("Lagrange", 1)))
    points = function.function_space.tabulate_dof_coordinates()[:, : domain.axes]
    function.x.array[:] = nodal_values("the cost's weight", weight, points)
    if function.x.array.min() < 0:
        raise ValueError(f"the cost's weight is negative at {points[function.x.array.argmin()].tolist()}")
    return function


def _target(layout: Layout, target: Any, time: float) -> Array:
    return layout.state("the cost's target", at_time(target, time))
