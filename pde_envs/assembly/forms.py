"""The user's UFL form: checked, and split into what can be stored and what DOLFINx must assemble at every step."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import ufl
from dolfinx import fem
from scipy import sparse
from ufl import classes
from ufl.algorithms import expand_derivatives
from ufl.algorithms.check_arities import ArityMismatch
from ufl.corealg.traversal import unique_post_traversal

from pde_envs.assembly.compiler import compiled
from pde_envs.assembly.space import Space
from pde_envs.discrete.operators import Indices, Nonlinearity, Reaction, selection
from pde_envs.problem import Array, Problem

HIGHEST_REACTION_DEGREE = 7
SCALAR_ONLY = "y and v are scalar: systems of PDEs are not supported"
LINEAR_OPERATORS = (
    classes.Sum,
    classes.Grad,
    classes.Indexed,
    classes.IndexSum,
    classes.ComponentTensor,
    classes.ListTensor,
    classes.Conj,
    classes.Real,
    classes.Restricted,
    classes.Variable,
)


class TagNumbers(dict[str, int]):
    def __missing__(self, name: str) -> int:
        raise ValueError(f"the mesh has no tag {name!r}; it has {list(self) or 'no named tags'}")


@dataclass(frozen=True)
class FormContext:
    """The `w` of `form(y, v, w)`."""

    x: Any
    t: Any
    nu: Any
    mesh: Any
    tags: TagNumbers


class GeneralForm:
    """Any form, as a `Nonlinearity` that DOLFINx assembles on each call."""

    def __init__(self, problem: Problem, space: Space | None = None) -> None:
        self._problem = problem
        self._space = space = space or Space(problem.mesh, problem.degree)
        self._state, self._time = fem.Function(space.functions), space.constant(0)
        context = FormContext(
            x=ufl.SpatialCoordinate(space.mesh),
            t=self._time,
            nu=None if problem.nu is None else space.constant(problem.nu),
            mesh=space.mesh,
            tags=TagNumbers({name: number for name, (_, number) in space.tagged.names.items()}),
        )
        self._form = form = _checked_form(problem, space, self._state, context)
        self.depends_on_time = any(constant is self._time for constant in form.constants())
        self.degree = max(_degree_in(self._state, part.integrand()) for part in expand_derivatives(form).integrals())
        if self.degree == 0:
            raise ValueError("the form does not depend on the state y")
        try:
            self._residual = compiled(fem.form, form)
        except ArityMismatch as error:
            raise ValueError(f"every term of the form must be linear in the test function v: {error}") from error
        self._jacobian = compiled(fem.form, ufl.derivative(form, self._state, space.trial))
        self._matrix = fem.create_matrix(self._jacobian)
        self.rows: Indices = np.repeat(space.nodes, np.diff(self._matrix.indptr))
        self.columns: Indices = space.nodes[self._matrix.indices]
        self.gather = selection(space.dofs, len(space.dofs))
        self.spread = sparse.eye_array(len(self.rows), format="csr")

    def __reduce__(self) -> tuple[Any, ...]:
        return GeneralForm, (self._problem,)

    def values(self, state: Array, time: float) -> Array:
        self._move_to(state, time)
        values = np.zeros(len(state))
        fem.assemble_vector(values, self._residual)
        return values

    def slopes(self, state: Array, time: float) -> Array:
        self._move_to(state, time)
        self._matrix.data[:] = 0
        fem.assemble_matrix(self._matrix, self._jacobian)
        return self._matrix.data

    def taylor_terms(self, state: Array) -> Iterator[tuple[int, Array]]:
        """The form's terms of degree 2, 3, … about y = 0, each assembled at `state`."""
        self._move_to(0 * state, 0)
        direction = fem.Function(self._space.functions)
        direction.x.array[self._space.dofs] = state
        derivative = self._form
        for power in range(1, int(self.degree) + 1):
            derivative = expand_derivatives(ufl.derivative(derivative, self._state, direction))
            if power > 1 and not derivative.empty():
                yield power, self._space.vector(derivative) / math.factorial(power)

    def _move_to(self, state: Array, time: float) -> None:
        self._state.x.array[self._space.dofs] = state
        self._time.value = time


def split_operator(space: Space, problem: Problem) -> tuple[sparse.csr_array, Array, Nonlinearity | None]:
    """The stiffness matrix, source and nonlinearity, with `form = stiffness·y − source + N(y, t)`."""
    form = GeneralForm(problem, space)
    zero = np.zeros(len(space.coordinates))
    shape = (len(zero), len(zero))
    if not form.depends_on_time and form.degree <= HIGHEST_REACTION_DEGREE:
        stiffness = sparse.csr_array((form.slopes(zero, 0).copy(), (form.rows, form.columns)), shape=shape)
        source = -form.gather @ form.values(zero, 0)
        if not (np.isfinite(stiffness.data).all() and np.isfinite(source).all()):
            raise ValueError("the form has a coefficient that is NaN or infinite somewhere on the mesh")
        if form.degree == 1:
            return stiffness, source, None
        if (reaction := _as_reaction(space, problem, form)) is not None:
            return stiffness, source, reaction
    return sparse.csr_array(shape), zero, form


def _checked_form(problem: Problem, space: Space, state: Any, context: FormContext) -> Any:
    try:
        form = problem.form(state, space.test, context)
    except (ValueError, IndexError, NotImplementedError) as error:
        if any(word in str(error).lower() for word in ("shape", "rank", "indices", "index", "split", "scalar")):
            raise ValueError(f"the form is not valid UFL: {error} ({SCALAR_ONLY})") from error
        raise
    if isinstance(form, (list, tuple)):
        raise ValueError(f"form returned {len(form)} forms, but {SCALAR_ONLY}")
    if not isinstance(form, ufl.Form):
        raise ValueError(f"form must return a UFL form, such as `y * v * ufl.dx`, not {type(form).__name__}")
    if form.arguments() != (space.test,):
        raise ValueError(f"the form must use the given y and v, and no other trial or test function; {SCALAR_ONLY}")
    return _with_tags(space, form)


def _with_tags(space: Space, form: Any) -> Any:
    """Tie a plain `ds(3)` or `dx(3)` to the mesh's tags; DOLFINx would take it as an integral over nothing."""
    integrals = []
    for kind in dict.fromkeys(integral.integral_type() for integral in form.integrals()):
        of_kind = form.integrals_by_type(kind)
        domains = next((own for integral in of_kind if (own := integral.subdomain_data()) is not None), None)
        numbers = {number for each in of_kind for number in np.ravel(each.subdomain_id()).tolist()} - {"everywhere"}
        if domains is None and numbers:
            domains = [(number, space.integration_domain(kind, number)) for number in numbers]
        integrals += [integral.reconstruct(subdomain_data=domains) for integral in of_kind]
    return ufl.Form(integrals)


def _degree_in(state: Any, expression: Any) -> float:
    """The degree of an expression as a polynomial in the state and its derivatives; infinite if it is none."""
    degrees: dict[Any, float] = {}
    for node in unique_post_traversal(expression):
        operands = [degrees[operand] for operand in node.ufl_operands]
        if not any(operands):
            degrees[node] = float(node is state)
        elif isinstance(node, LINEAR_OPERATORS) or (isinstance(node, classes.Division) and not operands[1]):
            degrees[node] = max(operands)
        elif isinstance(node, classes.Product):
            degrees[node] = sum(operands)
        elif isinstance(node, classes.Power) and _is_natural(node.ufl_operands[1]):
            degrees[node] = operands[0] * float(node.ufl_operands[1])
        else:
            degrees[node] = math.inf
    return degrees[expression]


def _is_natural(exponent: Any) -> bool:
    return isinstance(exponent, classes.RealValue) and float(exponent) >= 1 and float(exponent).is_integer()


def _as_reaction(space: Space, problem: Problem, form: GeneralForm) -> Reaction | None:
    """The form's terms of degree 2 and more as `∫ g(y) v dx`, if that is what they are.

    Each power is isolated by differentiating at zero, so a term is judged at its own scale, however small.
    """
    degree = int(form.degree)
    basis, weights = space.quadrature((degree + 1) * problem.degree)
    probe = np.random.default_rng(0).uniform(0.5, 1.5, len(space.coordinates))
    coefficients = np.zeros(degree + 1)
    for power, term in form.taylor_terms(probe):
        monomial = Reaction(np.eye(power + 1)[power], basis, space.cell_nodes, weights)
        expected = monomial.gather @ monomial.values(probe, 0)
        coefficients[power] = term @ expected / (expected @ expected)
        if abs(term - coefficients[power] * expected).max() > 1e-11 * abs(term).max():
            return None
    return Reaction(coefficients, basis, space.cell_nodes, weights)
