"""A form that the user wrote: called, checked, and tied to the mesh's tags."""

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import ufl
from dolfinx import fem, mesh
from ufl import classes
from ufl.algorithms import expand_derivatives
from ufl.corealg.traversal import unique_post_traversal

from pde_envs.assembly.domain import Domain
from pde_envs.assembly.form_checks import NumberSymbol, StateSymbol, called, check_form, check_functional
from pde_envs.assembly.space import System
from pde_envs.problem import Problem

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
TRUE_BOUNDARY = 2**30  # the number under which a periodic domain's `ds` leaves out the joined sides


class NamedTag(int):
    """A tag's number that knows its name, because a curve and a surface may share either."""

    name: str

    def __new__(cls, number: int, name: str) -> NamedTag:
        tag = super().__new__(cls, number)
        tag.name = name
        return tag


class TagNumbers(dict[str, int]):
    def __missing__(self, name: str) -> int:
        raise ValueError(f"the mesh has no tag {name!r}; it has {list(self) or 'no named tags'}")


class FormContext(SimpleNamespace):
    """The `w` of `form(y, v, w)`."""

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"w has no {name!r}: it has {list(vars(self))}. Name a new one in Problem's parameters")


class WrittenForm:
    """A UFL form of `state`, `time` and `parameters`. It has copies of the user's constants and functions."""

    def __init__(self, system: System, form: Any, state: Any, time: Any, parameters: dict[str, Any]) -> None:
        self.system, self.state, self.time = system, fem.Function(system.functions), system.domain.constant(0)
        used = {name: each for name, each in parameters.items() if each in set(form.constants())}
        self.parameters = {name: system.domain.constant(0) for name in used}
        copies = {state: self.state, time: self.time} | {each: self.parameters[name] for name, each in used.items()}
        copies |= {
            each: fem.Constant(system.domain.mesh, each.value.copy()) for each in form.constants() if each not in copies
        }
        copies |= {each: each.copy() for each in form.coefficients() if each not in copies}
        self.form = ufl.replace(form, copies)
        self.depends_on_time = any(constant is self.time for constant in self.form.constants())
        self.degree = max(
            (self.degree_of(part.integrand()) for part in expand_derivatives(self.form).integrals()), default=0
        )

    @classmethod
    def of(cls, problem: Problem, role: str, system: System) -> WrittenForm:
        """The problem's "form", its "mass", or its cost's "functional"."""
        domain = system.domain
        state, time = StateSymbol(system.functions), NumberSymbol(domain.mesh, 0.0)
        parameters = {name: NumberSymbol(domain.mesh, 0.0) for name in problem.parameters}
        w = FormContext(
            x=ufl.SpatialCoordinate(domain.mesh),
            t=time,
            nu=None if problem.nu is None else domain.constant(problem.nu),
            mesh=domain.mesh,
            tags=TagNumbers({name: NamedTag(number, name) for (_, name), number in domain.tagged.names.items()}),
        )
        vars(w).update(parameters)
        y, v = system.as_fields(state), system.as_fields(system.test)
        write: Callable[..., Any] = getattr(problem.cost if role == "functional" else problem, role)
        form = called(role, write, (y, w) if role == "functional" else (y, v, w), problem.fields)
        degree = min(space.degree for space in system.spaces.values())
        if role == "functional":
            check_functional(form, state, degree)
        else:
            check_form(role, form, state, system.test, degree)
        written = cls(system, _with_tags(domain, form), state, time, parameters)
        if written.degree == 0:
            raise ValueError(f"the {role} does not depend on the state y")
        return written

    def has_parameter(self, expression: Any) -> bool:
        symbols = set(self.parameters.values())
        return any(node in symbols for node in unique_post_traversal(expression))

    def degree_of(self, expression: Any) -> float:
        """An expression's degree as a polynomial in the state and its derivatives; infinite if it is none."""
        degrees: dict[Any, float] = {}
        for node in unique_post_traversal(expression):
            operands = [degrees[operand] for operand in node.ufl_operands]
            if not any(operands):
                degrees[node] = float(node is self.state)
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


def _with_tags(domain: Domain, form: Any) -> Any:
    """Tie each `dx(tag)`, `ds(tag)` and `dS(tag)` to its entities; DOLFINx takes a plain one as over nothing."""
    integrals = []
    for kind in dict.fromkeys(integral.integral_type() for integral in form.integrals()):
        of_kind = form.integrals_by_type(kind)
        own = next((tags for integral in of_kind if (tags := integral.subdomain_data()) is not None), None)
        if own is not None and not isinstance(own, mesh.MeshTags):  # already in the assembler's terms
            integrals += [integral.reconstruct(subdomain_data=own) for integral in of_kind]
            continue
        dimension, domains, numbers = domain.dimension - (kind != "cell"), {}, []
        for integral in of_kind:
            number = integral.subdomain_id()
            if number != "everywhere":
                tag = getattr(number, "name", number)
                if own is None:
                    number = int(domain.tag_number(tag, "the form", dimension))
                entities = domain.tagged.parts[dimension, number] if own is None else own.find(number)
                domains[number] = domain.integration_domain(kind, entities, tag)
            elif domain.seams and kind == "exterior_facet":
                domain.require_boundary("ds")
                number = TRUE_BOUNDARY
                domains[number] = domain.integration_domain(kind, domain.boundary, "ds")
            elif domain.seams and kind == "interior_facet":
                raise ValueError(
                    "dS would leave out the facets at which a periodic domain is joined: "
                    "write a fourth-order equation as two fields"
                )
            numbers.append(number)
        data = sorted(domains.items()) or None
        integrals += [
            integral.reconstruct(subdomain_id=number, subdomain_data=data)
            for integral, number in zip(of_kind, numbers, strict=True)
        ]
    return ufl.Form(integrals)
