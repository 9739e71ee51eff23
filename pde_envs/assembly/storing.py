"""UFL integrals as formulas on quadrature points, which need no DOLFINx from then on."""

from typing import Any

import numpy as np
from ufl import classes
from ufl.corealg.traversal import unique_post_traversal

from pde_envs.assembly.forms import WrittenForm
from pde_envs.assembly.quadrature import Quadrature
from pde_envs.discrete import formulas
from pde_envs.discrete.formulas import Evaluator, Formula, apply, number, symbol
from pde_envs.discrete.terms import Integral, parameter_symbol
from pde_envs.problem import Array

# UFL's class -> the operation of a formula
OPERATIONS = {
    **{name: name.lower() for name in ("Power", "Sqrt", "Exp", "Ln", "Erf", "Abs", "Asin", "Acos", "Atan")},
    **{name: name.lower() for name in ("Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh")},
    "Sum": "add",
    "Product": "multiply",
    "Division": "divide",
    "MaxValue": "max",
    "MinValue": "min",
    "Conditional": "where",
    "LT": "less",
    "LE": "less_equal",
    "EQ": "equal",
    "AndCondition": "and",
    "OrCondition": "or",
    "NotCondition": "not",
}
MIRRORED = {"GT": "less", "GE": "less_equal"}


class NotStorable(Exception):
    """An integral needs something that formulas do not have."""


def stored(written: WrittenForm, integral: Any) -> Integral:
    """`integral` has its indices expanded, and its quadrature degree stated."""
    quadrature = _quadrature(written, integral)
    translation = _Translation(written, quadrature)
    try:
        formula, coefficients = _with_known_parts(translation.formula(integral.integrand()), translation.known)
    except RecursionError as error:
        raise NotStorable from error
    system, weights = written.system, quadrature.weights
    nodes, bases = {}, {}
    for key in sorted({name[1:] for name in formula.symbols if name[0] in "yv"}):
        index, _, axis = key.partition("_")
        component = list(system.spaces)[int(index)]
        nodes[key] = system.cell_entries(component)[quadrature.cells]
        bases[key] = quadrature.basis(system.spaces[component].element, int(axis) if axis else None)
    coefficients = {name: np.broadcast_to(values, weights.shape).flatten() for name, values in coefficients.items()}
    return Integral(formulas.to_arrays(formula), weights, nodes, bases, coefficients)


def as_formula(expression: Any, terminals: dict[Any, Formula]) -> Formula:
    """A scalar UFL expression of numbers and these terminals alone."""
    return _Arithmetic(terminals).formula(expression)


def _quadrature(written: WrittenForm, integral: Any) -> Quadrature:
    domain, kind, number = written.system.domain, integral.integral_type(), integral.subdomain_id()
    if kind not in ("cell", "exterior_facet") or integral.metadata().keys() != {"quadrature_degree"}:
        raise NotStorable
    if number != "everywhere":
        entities = np.asarray(dict(integral.subdomain_data())[number], np.int32)
    else:
        entities = domain.cells if kind == "cell" else domain.integration_domain(kind, domain.boundary, "ds")
    places = [entities] if kind == "cell" else entities.reshape(-1, 2).T.copy()
    return Quadrature(domain, integral.metadata()["quadrature_degree"], *places)


class _Arithmetic:
    """From UFL to a formula."""

    def __init__(self, terminals: dict[Any, Formula]) -> None:
        self._done = dict(terminals)

    def formula(self, node: Any) -> Formula:
        if node not in self._done:
            self._done[node] = self._translate(node)
        return self._done[node]

    def _translate(self, node: Any) -> Formula:
        kind = type(node).__name__
        if kind in OPERATIONS:
            return apply(OPERATIONS[kind], *map(self.formula, node.ufl_operands))
        if kind in MIRRORED:
            return apply(MIRRORED[kind], *map(self.formula, node.ufl_operands[::-1]))
        if kind == "NE":
            return apply("not", apply("equal", *map(self.formula, node.ufl_operands)))
        if kind in ("Conj", "Real", "Variable"):
            return self.formula(node.ufl_operands[0])
        if isinstance(node, (classes.RealValue, classes.Zero)):
            return number(float(node))
        return self._terminal(node)

    def _terminal(self, node: Any) -> Formula:
        raise NotStorable


class _Translation(_Arithmetic):
    """Of an integrand. What depends on position alone becomes a symbol, with its values in `known`."""

    def __init__(self, written: WrittenForm, quadrature: Quadrature) -> None:
        super().__init__({})
        self._written, self._quadrature = written, quadrature
        self.known: dict[str, Array] = {}

    def _terminal(self, node: Any) -> Formula:
        base, indices = node.ufl_operands if isinstance(node, classes.Indexed) else (node, ())
        indices = tuple(map(int, indices))
        function = base.ufl_operands[0] if isinstance(base, classes.Grad) else base
        if function is self._written.state or isinstance(function, classes.Argument):
            key = "_".join(map(str, indices if function.ufl_shape else (0, *indices)))
            return symbol(("y" if function is self._written.state else "v") + key)
        if base is self._written.time:
            return symbol("t")
        for name, parameter in self._written.parameters.items():
            if base is parameter:
                return parameter_symbol(name)
        if isinstance(base, classes.Constant):
            return number(base.value[indices])
        name = f"known{len(self.known)}"
        self.known[name] = self._values_of(node, base, indices)
        return symbol(name)

    def _values_of(self, node: Any, base: Any, indices: tuple[int, ...]) -> Array:
        if isinstance(base, classes.SpatialCoordinate):
            return self._quadrature.positions(*indices)
        if isinstance(base, classes.FacetNormal):
            return self._quadrature.normals(*indices)
        if self._written.has_parameter(node):
            raise NotStorable
        for part in unique_post_traversal(node):
            varies = part is self._written.state or part is self._written.time or isinstance(part, classes.Argument)
            if varies or isinstance(part, (classes.GeometricFacetQuantity, classes.CellAvg, classes.FacetAvg)):
                raise NotStorable
        return self._quadrature.evaluate(node)


def _with_known_parts(formula: Formula, known: dict[str, Array]) -> tuple[Formula, dict[str, Array]]:
    """Compute once each largest part that depends on position alone."""
    varying = [part for part in formulas.in_order([formula]) if not part.symbols <= known.keys()]
    candidates = dict.fromkeys([formula, *(each for part in varying for each in part.operands)])
    parts = [part for part in candidates if part.symbols and part.symbols <= known.keys()]
    names = [f"c{index}" for index in range(len(parts))]
    with np.errstate(all="ignore"):
        values = Evaluator(parts)(known)
    replacements = dict(zip(parts, map(symbol, names), strict=True))
    return formulas.substitute(formula, replacements), dict(zip(names, values, strict=True))
