"""The user's forms, split into matrices, stored terms, and what DOLFINx must assemble at every step."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import ufl
from scipy import sparse
from ufl import classes
from ufl.algorithms import compute_form_data, expand_derivatives, expand_indices
from ufl.corealg.traversal import unique_post_traversal

from pde_envs.assembly.forms import WrittenForm
from pde_envs.assembly.general import GeneralTerm
from pde_envs.assembly.parameters import Varying
from pde_envs.assembly.space import System
from pde_envs.assembly.storing import NotStorable, stored
from pde_envs.discrete.terms import StoredTerm, Term
from pde_envs.problem import Array, Problem

# A term whose Jacobian would take more numbers than this to store is left to DOLFINx. One that is no polynomial has
# many more quadrature points, and gains less.
LARGEST_STORED_TERM = 250_000_000
SHARE_FOR_OTHER_FUNCTIONS = 0.04


def spatial_operator(system: System, problem: Problem, varying: Varying) -> dict[str, Any]:
    """The fields of `Operators` with `form = stiffness·y − source + N(y, t)`, but for the parameters' share."""
    written = WrittenForm.of(problem, "form", system)
    stiffness, source, affine, nonlinearity = _split(written, problem, "form")
    if affine is not None:
        varying.add("stiffness", affine, written)
    if nonlinearity is not None and written.parameters:
        varying.add("nonlinearity", nonlinearity, written)
    return {"stiffness": stiffness, "source": source, "nonlinearity": nonlinearity}


def mass_matrix(system: System, problem: Problem, varying: Varying) -> sparse.csr_array:
    written = WrittenForm.of(problem, "mass", system)
    if written.degree == 1 and not written.depends_on_time:
        mass, _, affine, _ = _split(written, problem, "mass")
        if affine is not None:
            varying.add("mass", affine, written)
        for number, parameter in enumerate(written.parameters.values()):
            parameter.value = math.pi + number  # any that hides no term
        if not system.vector(written.form).any():
            return mass
    raise ValueError("every term of mass must be linear in y, and none may depend on time")


def functional(system: System, problem: Problem, varying: Varying) -> tuple[Term, bool]:
    """The cost's functional, and whether it is at most quadratic."""
    written = WrittenForm.of(problem, "functional", system)
    term = _stored_term(written, list(_expanded_integrals(written))) or GeneralTerm(written, problem, "functional")
    if written.parameters:
        varying.add("functional", term, written)
    return term, written.degree <= 2


def _split(
    written: WrittenForm, problem: Problem, role: str
) -> tuple[sparse.csr_array, Array, Term | None, Term | None]:
    """A matrix and a source, the affine terms that have a parameter, and the rest."""
    is_affine = written.degree == 1 and not written.depends_on_time
    if is_affine and not written.parameters:
        return *_matrix_and_source(written, written.form), None, None
    kinds: dict[str, list[Any]] = {"fixed": [], "varying": [], "other": []}
    for integral in _expanded_integrals(written):
        terms = _summands(written, integral.integrand())
        for kind, integrals in kinds.items():
            if part := [term for term in terms if _kind_of(written, term) == kind]:
                integrals.append(integral.reconstruct(integrand=sum(part)))
    stored_terms = {kind: _stored_term(written, kinds[kind]) for kind in ("varying", "other") if kinds[kind]}
    if None in stored_terms.values():
        nothing, whole = _matrix_and_source(written, ufl.Form([])), GeneralTerm(written, problem, role)
        return (*nothing, whole, None) if is_affine else (*nothing, None, whole)
    fixed = _matrix_and_source(written, ufl.Form(kinds["fixed"]))
    return *fixed, stored_terms.get("varying"), stored_terms.get("other")


def _matrix_and_source(written: WrittenForm, form: Any) -> tuple[sparse.csr_array, Array]:
    """Of an affine form. The written form's state is zero."""
    system = written.system
    slope = expand_derivatives(ufl.derivative(form, written.state, system.trial)) if form.integrals() else form
    matrix = system.matrix(slope) if slope.integrals() else sparse.csr_array((system.size, system.size))
    source = -system.vector(form) if form.integrals() else np.zeros(system.size)
    if not (np.isfinite(matrix.data).all() and np.isfinite(source).all()):
        raise ValueError("the form has a coefficient that is NaN or infinite somewhere on the mesh")
    return matrix, source


def _stored_term(written: WrittenForm, integrals: list[Any]) -> StoredTerm | None:
    try:
        term = StoredTerm([stored(written, integral) for integral in integrals], written.system.size)
    except NotStorable:
        return None
    limit = LARGEST_STORED_TERM * (1 if written.degree < math.inf else SHARE_FOR_OTHER_FUNCTIONS)
    return term if term.spread_size <= limit else None


def _expanded_integrals(written: WrittenForm) -> Iterator[Any]:
    """The form's integrals in scalars alone, each with the quadrature degree that DOLFINx gives it as a whole."""
    groups: dict[Any, list[Any]] = {}
    for each in expand_derivatives(written.form).integrals():
        groups.setdefault((each.integral_type(), each.subdomain_id(), str(each.metadata())), []).append(each)
    for group in groups.values():
        analysed = compute_form_data(ufl.Form(group), do_apply_integral_scaling=True)
        degree = analysed.integral_data[0].integrals[0].metadata()["estimated_polynomial_degree"]
        integrand = expand_indices(sum(each.integrand() for each in group))
        yield group[0].reconstruct(integrand=integrand, metadata={"quadrature_degree": degree} | group[0].metadata())


def _is_affine(written: WrittenForm, term: Any) -> bool:
    return written.degree_of(term) <= 1 and all(node is not written.time for node in unique_post_traversal(term))


def _kind_of(written: WrittenForm, term: Any) -> str:
    return "other" if not _is_affine(written, term) else "varying" if written.has_parameter(term) else "fixed"


def _summands(written: WrittenForm, term: Any) -> list[Any]:
    """A sum's terms. Affine sums stay whole, so that (y − 300)⁵ keeps its digits."""
    if _is_affine(written, term):
        return [term]
    if isinstance(term, classes.Sum):
        return [part for operand in term.ufl_operands for part in _summands(written, operand)]
    if isinstance(term, (classes.Product, classes.Division)):
        first, second = term.ufl_operands
        if _is_affine(written, second):
            return [type(term)(part, second) for part in _summands(written, first)]
        if _is_affine(written, first) and isinstance(term, classes.Product):
            return [first * part for part in _summands(written, second)]
    return [term]
