"""The user's UFL form: checked, and split into what can be stored and what DOLFINx must assemble at every step."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import ufl
from dolfinx import fem, mesh
from scipy import sparse
from ufl import classes
from ufl.algorithms import expand_derivatives
from ufl.algorithms.check_arities import ArityMismatch
from ufl.corealg.traversal import unique_post_traversal

from pde_envs.assembly.compiler import compiled
from pde_envs.assembly.form_checks import StateSymbol, TimeSymbol, checked_form
from pde_envs.assembly.space import Space
from pde_envs.discrete.operators import Indices, Nonlinearity, Reaction, selection
from pde_envs.problem import Array, Problem

HIGHEST_REACTION_DEGREE = 7
# Terms this many times larger than their sum leave rounding errors near the tolerance of Newton's method.
LARGEST_CANCELLATION = 1e5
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


class NamedTag(int):
    """A tag's number that knows its name, because a curve and a surface may share either."""

    name: str

    def __new__(cls, number: int, name: str) -> "NamedTag":
        tag = super().__new__(cls, number)
        tag.name = name
        return tag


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
        state, time = StateSymbol(space.functions), TimeSymbol(space.mesh, 0.0)
        context = FormContext(
            x=ufl.SpatialCoordinate(space.mesh),
            t=time,
            nu=None if problem.nu is None else space.constant(problem.nu),
            mesh=space.mesh,
            tags=TagNumbers({name: NamedTag(number, name) for (_, name), number in space.tagged.names.items()}),
        )
        form = checked_form(problem.form, state, space.test, context, problem.degree)
        self._compile(_with_tags(space, form), state, time)

    def _compile(self, written: Any, state: Any, time: Any) -> None:
        """Work on copies of the form's constants and functions, so that no later change to them alters the problem."""
        space = self._space
        self._state, self._time = fem.Function(space.functions), space.constant(0)
        copies = {state: self._state, time: self._time}
        copies |= {
            each: fem.Constant(space.mesh, each.value.copy()) for each in written.constants() if each is not time
        }
        copies |= {each: each.copy() for each in written.coefficients() if each is not state}
        self._form = form = ufl.replace(written, copies)
        self.depends_on_time = any(constant is self._time for constant in form.constants())
        integrals = expand_derivatives(form).integrals()
        self.degree = max((_degree_in(self._state, part.integrand()) for part in integrals), default=0)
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

    def __deepcopy__(self, memo: dict[int, Any]) -> "GeneralForm":
        twin = object.__new__(GeneralForm)
        vars(twin).update(vars(self))
        twin._compile(self._form, self._state, self._time)
        return twin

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
            # The terms of degree 0 and 1, as they are at most nodes.
            volumes = space.mass.sum(axis=1)
            solid = volumes > 1e-9 * volumes.max()  # the corners of P2 simplices have none
            lowest = [np.median(term[solid] / volumes[solid]) for term in (-source, stiffness.sum(axis=1))]
            polynomial = np.polynomial.Polynomial([*lowest, *reaction.arrays["coefficients"][2:]])
            if _cancellation(polynomial, problem.dt) < LARGEST_CANCELLATION:
                return stiffness, source, reaction
    return sparse.csr_array(shape), zero, form


def _cancellation(g: np.polynomial.Polynomial, dt: float) -> float:
    """How far the powers of y can outweigh the step `y/dt + g(y)` that they sum to, as those of (y − 300)⁵ do."""
    y = np.r_[g.roots(), g.deriv().roots()].real
    y = y[y != 0]
    terms = np.polynomial.Polynomial(np.abs(g.coef))(abs(y))
    return float((terms / (abs(y) / dt + abs(g(y)) + abs(y * g.deriv()(y)))).max(initial=0))


def _with_tags(space: Space, form: Any) -> Any:
    """Tie each `dx(tag)`, `ds(tag)` and `dS(tag)` to its entities; DOLFINx takes a plain one as over nothing."""
    integrals = []
    for kind in dict.fromkeys(integral.integral_type() for integral in form.integrals()):
        of_kind = form.integrals_by_type(kind)
        own = next((tags for integral in of_kind if (tags := integral.subdomain_data()) is not None), None)
        if own is not None and not isinstance(own, mesh.MeshTags):  # already in the assembler's terms
            integrals += [integral.reconstruct(subdomain_data=own) for integral in of_kind]
            continue
        dimension, domains, numbers = space.dimension - (kind != "cell"), {}, []
        for integral in of_kind:
            number = integral.subdomain_id()
            if number != "everywhere":
                tag = getattr(number, "name", number)
                if own is None:
                    number = int(space.tag_number(tag, "the form", dimension))
                entities = space.tagged.parts[dimension, number] if own is None else own.find(number)
                domains[number] = space.integration_domain(kind, entities, tag)
            numbers.append(number)
        data = sorted(domains.items()) or None
        integrals += [
            integral.reconstruct(subdomain_id=number, subdomain_data=data)
            for integral, number in zip(of_kind, numbers, strict=True)
        ]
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
