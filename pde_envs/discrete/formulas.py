"""Pointwise formulas, which NumPy evaluates on arrays. They can be differentiated, and stored without any code."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from scipy import special


class Formula:
    """A number, a symbol, or an operation on other formulas. Equal formulas are one object, computed once."""

    __slots__ = ("__weakref__", "operands", "operation", "symbols", "value")

    def __init__(self, operation: str, operands: tuple[Formula, ...], value: Any) -> None:
        self.operation, self.operands, self.value = operation, operands, value
        self.symbols: frozenset[str] = frozenset([value] if operation == "symbol" else []).union(
            *(each.symbols for each in operands)
        )

    def __add__(self, other: Formula | float) -> Formula:
        return apply("add", self, other)

    def __mul__(self, other: Formula | float) -> Formula:
        return apply("multiply", self, other)

    def __truediv__(self, other: Formula | float) -> Formula:
        return apply("divide", self, other)

    def __pow__(self, other: Formula | float) -> Formula:
        return apply("power", self, other)

    def __neg__(self) -> Formula:
        return self * -1


def _cube(a: Any) -> Any:
    result = a * a
    result *= a  # in place: this is the inner loop of Newton's method
    return result


# Each operation's function, and its partial derivatives as formulas of its result f and its operands.
OPERATIONS: dict[str, tuple[Callable[..., Any], Callable[..., Sequence[Any]] | None]] = {
    "add": (np.add, lambda f, a, b: (1, 1)),
    "subtract": (np.subtract, lambda f, a, b: (1, -1)),
    "multiply": (np.multiply, lambda f, a, b: (b, a)),
    "divide": (np.divide, lambda f, a, b: (ONE / b, -f / b)),
    "power": (np.power, lambda f, a, b: (b * a ** (b + -1), f * apply("ln", a))),
    "square": (np.square, lambda f, a: (a * 2,)),
    "cube": (_cube, lambda f, a: (a**2 * 3,)),
    "sqrt": (np.sqrt, lambda f, a: (number(0.5) / f,)),
    "exp": (np.exp, lambda f, a: (f,)),
    "ln": (np.log, lambda f, a: (ONE / a,)),
    "sin": (np.sin, lambda f, a: (apply("cos", a),)),
    "cos": (np.cos, lambda f, a: (-apply("sin", a),)),
    "tan": (np.tan, lambda f, a: (f**2 + 1,)),
    "sinh": (np.sinh, lambda f, a: (apply("cosh", a),)),
    "cosh": (np.cosh, lambda f, a: (apply("sinh", a),)),
    "tanh": (np.tanh, lambda f, a: (-(f**2) + 1,)),
    "asin": (np.arcsin, lambda f, a: (ONE / apply("cos", f),)),
    "acos": (np.arccos, lambda f, a: (-ONE / apply("sin", f),)),
    "atan": (np.arctan, lambda f, a: (ONE / (a**2 + 1),)),
    "erf": (special.erf, lambda f, a: (apply("exp", -(a**2)) * (2 / np.pi**0.5),)),
    "abs": (np.abs, lambda f, a: (apply("sign", a),)),
    "max": (np.maximum, None),
    "min": (np.minimum, None),
    "where": (np.where, None),
    # These are constant between their jumps.
    "sign": (np.sign, None),
    "less": (np.less, None),
    "less_equal": (np.less_equal, None),
    "equal": (np.equal, None),
    "and": (np.logical_and, None),
    "or": (np.logical_or, None),
    "not": (np.logical_not, None),
}

_existing: WeakValueDictionary[Any, Formula] = WeakValueDictionary()


def _unique(operation: str, operands: tuple[Formula, ...] = (), value: Any = None) -> Formula:
    return _existing.setdefault((operation, operands, value), Formula(operation, operands, value))


def number(value: float) -> Formula:
    return _unique("number", value=float(value))


def symbol(name: str) -> Formula:
    return _unique("symbol", value=name)


ZERO: Formula = number(0)
ONE: Formula = number(1)


def apply(operation: str, *arguments: Formula | float) -> Formula:
    """The operation on its arguments, without the work that numbers among them make needless."""
    operands = tuple(each if isinstance(each, Formula) else number(each) for each in arguments)
    if not any(each.symbols for each in operands):
        with np.errstate(all="ignore"):
            return number(OPERATIONS[operation][0](*(each.value for each in operands)))
    if operation in ("add", "multiply") and not operands[1].symbols:
        operands = operands[::-1]
    first, last = operands[0], operands[-1]
    if (operation, first) in (("add", ZERO), ("multiply", ONE)) or (operation == "where" and operands[1] is last):
        return last
    if (operation in ("multiply", "divide") and first is ZERO) or (operation in ("divide", "power") and last is ONE):
        return first
    if operation == "power" and last is ZERO:
        return ONE
    if operation == "power" and last.value in range(2, 17):  # NumPy's own whole powers are many times slower
        half, is_odd = divmod(last.value, 2)
        return _unique("cube", (first,)) if last.value == 3 else _unique("square", (first**half,)) * first**is_odd
    (a, rest_of_first), (b, rest_of_last) = factored(first), factored(last)
    if operation == "multiply" and (b != 1 or (a != 1 and first.symbols)):
        return rest_of_first * rest_of_last * (a * b)
    if operation == "multiply" and (power := _as_power(first, last) or _as_power(last, first)):
        return power
    if operation == "add" and -1 in (a, b) and last.symbols and (b == -1 or first.symbols):
        return _unique("subtract", (first, rest_of_last) if b == -1 else (last, rest_of_first))
    return _unique(operation, operands)


def _as_power(base: Formula, factor: Formula) -> Formula | None:
    """Their product as a square or a cube, whose derivative is the shorter."""
    if factor is base:
        return base**2
    return base**3 if factor.operation == "square" and factor.operands[0] is base else None


def factored(formula: Formula) -> tuple[float, Formula]:
    """A number and a formula whose product this is. Products keep their number outermost."""
    if formula.operation == "multiply" and not formula.operands[0].symbols:
        return formula.operands[0].value, formula.operands[1]
    return (1.0, formula) if formula.symbols else (formula.value, ONE)


def in_order(formulas: Iterable[Formula]) -> list[Formula]:
    """The formulas and all their parts, each once and after its operands."""
    ordered: dict[Formula, None] = {}
    waiting = list(formulas)
    while waiting:
        if missing := [each for each in waiting[-1].operands if each not in ordered]:
            waiting += missing
        else:
            ordered[waiting.pop()] = None
    return list(ordered)


def derivative(formula: Formula, name: str) -> Formula:
    """With respect to the symbol of this name."""
    slopes: dict[Formula, Formula] = {}
    for part in in_order([formula]):
        inner = [slopes[each] for each in part.operands]
        if name not in part.symbols or not inner:
            slopes[part] = ONE if name in part.symbols else ZERO
        elif part.operation == "where":
            slopes[part] = apply("where", part.operands[0], *inner[1:])
        elif part.operation in ("max", "min"):
            a, b = part.operands
            slopes[part] = apply("where", apply("less", *((b, a) if part.operation == "max" else (a, b))), *inner)
        elif rule := OPERATIONS[part.operation][1]:
            partials = rule(part, *part.operands)
            slopes[part] = sum((slope * partial for slope, partial in zip(inner, partials, strict=True)), ZERO)
        else:
            slopes[part] = ZERO
    return slopes[formula]


def substitute(formula: Formula, replacements: Mapping[Formula, Formula]) -> Formula:
    new = dict(replacements)
    for part in in_order([formula]):
        if part not in new:
            new[part] = apply(part.operation, *(new[each] for each in part.operands)) if part.operands else part
    return new[formula]


class Evaluator:
    """Computes some formulas from the values of their symbols."""

    def __init__(self, formulas: Sequence[Formula]) -> None:
        parts = in_order(formulas)
        index = {part: position for position, part in enumerate(parts)}
        self.symbols = {part.value: index[part] for part in parts if part.operation == "symbol"}
        self._numbers = [np.array(part.value) for part in parts]  # NumPy takes these faster than floats
        self._steps = [
            (index[part], OPERATIONS[part.operation][0], _picker([index[each] for each in part.operands]))
            for part in parts
            if part.operands
        ]
        self._results = [index[formula] for formula in formulas]

    def __call__(self, symbols: Mapping[str, Any]) -> list[Any]:
        values = self._numbers.copy()
        for name, position in self.symbols.items():
            values[position] = symbols[name]
        for position, function, operands in self._steps:
            values[position] = function(*operands(values))
        return [values[position] for position in self._results]


def _picker(positions: list[int]) -> Callable[[list[Any]], Sequence[Any]]:
    return itemgetter(*positions) if len(positions) > 1 else itemgetter(slice(positions[0], positions[0] + 1))


def to_arrays(formula: Formula) -> dict[str, Any]:
    """One row for each part. The last is the formula itself."""
    parts = in_order([formula])
    index = {part: position for position, part in enumerate(parts)}
    return {
        "operations": np.array([part.operation for part in parts]),
        "operands": np.array([[*(index[each] for each in part.operands), -1, -1, -1][:3] for part in parts]),
        "numbers": np.array([part.value if part.operation == "number" else 0.0 for part in parts]),
        "names": np.array([part.value if part.operation == "symbol" else "" for part in parts]),
    }


def from_arrays(operations: Any, operands: Any, numbers: Any, names: Any) -> Formula:
    parts: list[Formula] = []
    for operation, row, value, name in zip(operations.tolist(), operands, numbers, names.tolist(), strict=True):
        if operation in ("number", "symbol"):
            parts.append(symbol(name) if name else number(value))
        else:
            parts.append(apply(operation, *(parts[each] for each in row if each >= 0)))
    return parts[-1]
