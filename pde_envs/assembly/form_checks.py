"""Calls the user's form, and refuses what would be solved wrongly in silence."""

import traceback
from collections.abc import Callable
from typing import Any, NoReturn

import ufl
from dolfinx import fem
from ufl import classes
from ufl.algorithms import expand_derivatives
from ufl.algorithms.check_arities import ArityMismatch, check_form_arity
from ufl.algorithms.remove_complex_nodes import remove_complex_nodes
from ufl.corealg.traversal import unique_post_traversal

# A function of Python, math or NumPy -> UFL's
UFL_FUNCTIONS = {
    **{name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "exp", "sqrt", "erf", "sign")},
    **{prefix + name: f"a{name}" for name in ("sin", "cos", "tan", "tan2") for prefix in ("a", "arc")},
    **dict.fromkeys(["max", "maximum"], "max_value"),
    **dict.fromkeys(["min", "minimum"], "min_value"),
    **dict.fromkeys(["interp", "where", "heaviside", "clip", "floor", "ceil", "round"], "conditional"),
    "log": "ln",
}
# How Python, NumPy and UFL say that they wanted a number.
WANTED_A_NUMBER = ("__float__", "ufunc", "evaluated as bool", "with a sequence", "dtype('O')", "real number")
CELL_SIZES = (
    classes.CellDiameter,
    classes.CellVolume,
    classes.Circumradius,
    classes.MinCellEdgeLength,
    classes.MaxCellEdgeLength,
)


class _UsedAsNumber(BaseException):
    """Not an Exception, which UFL would swallow."""


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise _UsedAsNumber


class StateSymbol(fem.Function):
    """The `y` of a form. It has no value yet."""

    evaluate = __float__ = __complex__ = _refuse


class NumberSymbol(fem.Constant):
    """The `w.t` of a form, or a parameter. It has no value yet."""

    evaluate = __float__ = __complex__ = _refuse
    value = property(_refuse)


def called(role: str, write: Callable[..., Any], arguments: tuple[Any, ...], fields: Any) -> Any:
    """The UFL form that one of the user's functions returns."""
    unknowns = (
        f"y and v are tuples of {list(fields)}" if fields else "y and v are scalar: systems of PDEs need `fields`"
    )
    try:
        form = write(*arguments)
    except (_UsedAsNumber, TypeError, ValueError, IndexError, NotImplementedError, AttributeError) as error:
        if isinstance(error, _UsedAsNumber) or any(words in str(error) for words in WANTED_A_NUMBER):
            raise ValueError(_advice_on_functions(error)) from error
        about_shape = not isinstance(error, (TypeError, AttributeError)) and any(
            word in str(error).lower() for word in ("shape", "rank", "indices", "index", "split", "scalar", "unpack")
        )
        if about_shape or (fields and any(word in str(error) for word in ("tuple", "sequence", "to any UFL type"))):
            raise ValueError(f"the {role} is not valid UFL: {error} ({unknowns})") from error
        raise
    if isinstance(form, (list, tuple)):
        raise ValueError(f"{role} returned {len(form)} forms, but must return their sum ({unknowns})")
    if not isinstance(form, ufl.Form):
        raise ValueError(f"{role} must return a UFL form, such as `y * v * ufl.dx`, not {type(form).__name__}")
    return form


def check_form(role: str, form: Any, state: StateSymbol, test: Any, degree: int) -> None:
    if form.arguments() != (test,):
        raise ValueError(f"the {role} must use the given y and v, and no other trial or test function")
    expanded = expand_derivatives(form)
    try:
        check_form_arity(remove_complex_nodes(expanded), (test,))
    except ArityMismatch as error:
        raise ValueError(f"every term of the {role} must be linear in the test function v: {error}") from error
    _check_derivatives(expanded, (state, test), degree)


def check_functional(form: Any, state: StateSymbol, degree: int) -> None:
    if form.arguments():
        raise ValueError("the cost's functional must use the given y, and no trial or test function")
    _check_derivatives(expand_derivatives(form), (state,), degree)


def _advice_on_functions(error: BaseException) -> str:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    libraries = ("ufl", "numpy", "scipy", "pde_envs")
    own = [frame for frame in frames if frame.f_globals.get("__name__", "").partition(".")[0] not in libraries]
    names = [name for name in own[-1].f_code.co_names if name in UFL_FUNCTIONS] if own else []
    advice = [f"ufl.{UFL_FUNCTIONS[name]} for {name}" for name in names] or ["ufl.cos, ufl.exp or the like"]
    return (
        "the parameters, y, w.t and w.x are symbols, but the form uses one as a number, as Python, math and NumPy do. "
        f"Use UFL's functions: {', '.join(advice)}. For an `if` or a table, write ufl.conditional(w.t < 1, a, b)."
    )


def _check_derivatives(form: Any, unknowns: tuple[Any, ...], degree: int) -> None:
    """Lagrange elements have kinks between cells, which a second derivative would miss unless the form treats them."""

    def orders(integrals: Any, **options: bool) -> int:
        return max((_order(each.integrand(), unknowns, **options) for each in integrals), default=0)

    penalises_kinks = degree > 1 and orders(form.integrals_by_type("interior_facet"), with_stabilisation=True) > 0
    order = orders(form.integrals(), with_stabilisation=False)
    if order > (degree if penalises_kinks else 1):
        raise ValueError(
            f"the form takes a derivative of order {order} of y or v, which P{degree} elements cannot carry. "
            "Integrate by parts until only first derivatives remain. "
            "A fourth-order problem needs two fields, or degree=2 and interior penalty terms on dS."
        )


def _order(expression: Any, unknowns: tuple[Any, ...], *, with_stabilisation: bool) -> int:
    """The highest derivative of the unknowns. A term with the cell's size as a factor is stabilisation, as in SUPG."""
    orders: dict[Any, int] = {}  # −1 where there is no unknown
    stabilises: dict[Any, bool] = {}
    for node in unique_post_traversal(expression):
        operands = node.ufl_operands
        combine = all if isinstance(node, (classes.Sum, classes.ListTensor)) else any
        stabilises[node] = isinstance(node, CELL_SIZES) or combine(stabilises[operand] for operand in operands)
        order = max((orders[operand] for operand in operands), default=0 if node in set(unknowns) else -1)
        if stabilises[node] and not with_stabilisation:
            order = -1
        orders[node] = order + (order >= 0 and isinstance(node, classes.Grad))
    return orders[expression]
