"""What is derived from the state: outputs such as a force, their cost, and pictures such as the vorticity."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import ufl
from dolfinx import fem
from scipy import sparse
from ufl.algorithms import expand_derivatives

from pde_envs.assembly.compiler import compiled
from pde_envs.assembly.equation import functional
from pde_envs.assembly.forms import WrittenForm
from pde_envs.assembly.parameters import Varying
from pde_envs.assembly.space import System
from pde_envs.assembly.storing import NotStorable, as_formula
from pde_envs.discrete import formulas
from pde_envs.discrete.nodes import Indices
from pde_envs.discrete.terms import Integral, StoredTerm
from pde_envs.problem import Cost, Problem

# The second derivative of a cost on outputs is dense in the entries that they read.
MOST_ENTRIES = 5000


def output_terms(system: System, problem: Problem) -> dict[str, StoredTerm]:
    terms, varying = {}, Varying()
    for name, integral in problem.outputs.items():
        try:
            term, _ = functional(system, replace(problem, cost=Cost(functional=integral)), varying)
        except ValueError as error:
            raise ValueError(f"the output {name!r}: {error}") from error
        if varying.used:
            raise ValueError(f"the output {name!r} cannot use the parameter {min(varying.used)!r}")
        if not isinstance(term, StoredTerm):
            raise ValueError(
                f"the output {name!r} must be over dx or ds, of UFL's elementary functions and first derivatives"
            )
        terms[name] = term
    return terms


def output_cost(system: System, price: Callable[..., Any], outputs: dict[str, StoredTerm]) -> tuple[Integral, bool]:
    """The cost of the outputs, and whether it is at most quadratic.

    It is an integral with one point, at which each output's weights on the state take the place of a basis.
    """
    zero, symbols, values, bases = np.zeros(system.size), {}, {}, {}
    nodes: dict[str, Indices] = {}
    for name in inspect.signature(price).parameters:
        if name not in outputs:
            raise ValueError(f"the cost's outputs takes {name!r}, but the problem's outputs are {list(outputs)}")
        term = outputs[name]
        if term.spread_size or term.depends_on_time:
            raise ValueError(f"the output {name!r} is nonlinear or depends on time: give it as the cost's functional")
        weights = term.gather @ term.values(zero, 0.0)
        nodes[name], bases[name] = np.flatnonzero(weights)[None], weights[weights != 0][None, None]
        symbols[name] = ufl.Constant(system.domain.mesh.ufl_domain())
        values[symbols[name]] = formulas.symbol("y" + name) + float(term.total(zero, 0.0))
    try:
        formula = as_formula(ufl.as_ufl(price(**symbols)), values)
    except (NotStorable, TypeError, ValueError) as error:
        raise ValueError("the cost's outputs must return one number, made with UFL's elementary functions") from error
    integral = Integral(formulas.to_arrays(formula), np.ones((1, 1)), nodes, bases, {})
    if StoredTerm([integral], system.size).spread_size > MOST_ENTRIES**2:
        raise ValueError(f"a nonlinear cost of outputs may read at most {MOST_ENTRIES:,} entries of the state")
    slopes = [formulas.derivative(formula, name) for name in formula.symbols]
    return integral, not any(formulas.derivative(each, name).symbols for each in slopes for name in each.symbols)


def picture_matrices(system: System, problem: Problem) -> dict[str, sparse.csr_array]:
    """For each picture, the matrix from the state to the mesh's points: the mean over the cells that meet there."""
    finest, matrices = system.finest, {}
    points = finest.cell_points
    for name, quantity in problem.pictures.items():
        slope = compiled(fem.Expression, _slope(system, problem, name, quantity), finest.element.points)
        entries = slope.eval(system.domain.mesh, system.domain.cells).reshape(*points.shape, -1)
        entries /= np.bincount(points.ravel())[points][..., None]
        places = np.broadcast_arrays(points[..., None], system.entries[system.functions.dofmap.list][:, None])
        rows, columns = (each.ravel() for each in places)
        matrices[name] = sparse.csr_array((entries.ravel(), (rows, columns)), shape=(len(finest.points), system.size))
        matrices[name].eliminate_zeros()
    return matrices


def _slope(system: System, problem: Problem, name: str, quantity: Callable[[Any, Any], Any]) -> Any:
    """The quantity as a function of the trial function."""
    try:
        integrated = Cost(functional=lambda y, w: quantity(y, w) * ufl.dx)
        written = WrittenForm.of(replace(problem, cost=integrated), "functional", system)
    except ValueError as error:
        raise ValueError(f"the picture {name!r} must be a scalar UFL expression of y: {error}") from error
    (integral,) = expand_derivatives(written.form).integrals()
    at_zero = ufl.replace(integral.integrand(), {written.state: ufl.zero(*written.state.ufl_shape)})
    if written.degree > 1 or written.depends_on_time or written.parameters or expand_derivatives(at_zero) != 0:
        raise ValueError(f"the picture {name!r} must be linear in y, and use neither time nor parameters")
    return ufl.replace(integral.integrand(), {written.state: system.trial})
