"""The terms of an equation or a cost that no matrix covers, and their evaluation by stored quadrature rules."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from pde_envs.discrete import formulas
from pde_envs.discrete.formulas import ZERO, Evaluator, Formula, derivative, factored
from pde_envs.discrete.nodes import Indices
from pde_envs.problem import Array


class Term(Protocol):
    """A term N(y, t) of the equation; or a term of the cost, whose value is `total` and whose gradient is N.

    `N = gather @ values(y, t)`, and its Jacobian has the entries `spread @ slopes(y, t)` at `(rows, columns)`.
    For a batch, y has a column and t an entry for each member.
    """

    depends_on_time: bool

    @property
    def rows(self) -> Indices: ...

    @property
    def columns(self) -> Indices: ...

    @property
    def gather(self) -> sparse.csr_array: ...

    @property
    def spread(self) -> sparse.csr_array: ...

    def total(self, state: Array, time: Any) -> Any: ...

    def values(self, state: Array, time: Any) -> Array: ...

    def slopes(self, state: Array, time: Any) -> Array: ...

    def with_numbers(self, numbers: dict[str, float]) -> Term:
        """The term at these values of the parameters."""


def parameter_symbol(name: str) -> Formula:
    return formulas.symbol(f"p_{name}")


def jacobian(term: Term, state: Array, time: float) -> sparse.csr_array:
    entries = term.spread @ term.slopes(state, time)
    return sparse.csr_array((entries, (term.rows, term.columns)), shape=(len(state), len(state)))


@dataclass(frozen=True, eq=False)
class Integral:
    """A formula, summed over the quadrature points of some cells or facets.

    Its symbols are "t", those of `coefficients`, and for each key of `bases` "y" + key and "v" + key: a component of
    the state or of the test function, or one derivative of it.
    """

    integrand: dict[str, Any]  # a formula as arrays
    weights: Array  # (cells, points)
    nodes: dict[str, Indices]  # each cell's entries of the state, (cells, nodes)
    bases: dict[str, Array]  # their basis functions, (cells or 1, points, nodes)
    coefficients: dict[str, Array]  # (cells · points)

    def at_points(self, key: str, size: int) -> sparse.csr_array:
        """The matrix from the state to one of its symbols."""
        shape = (*self.weights.shape, self.nodes[key].shape[1])
        entries, columns = (
            np.broadcast_to(each, shape).flatten() for each in (self.bases[key], self.nodes[key][:, None])
        )
        starts = np.arange(0, len(entries) + 1, shape[2])
        return sparse.csr_array((entries, columns, starts), shape=(self.weights.size, size))

    def products(self, test: str, trial: str, factor: float, first: int, size: int) -> sparse.csr_array:
        """The matrix to the entries of each cell's matrix, from `size` slopes of which ours begin at `first`."""
        entries = np.einsum("cp,cpi,cpj->cijp", factor * self.weights, self.bases[test], self.bases[trial], order="C")
        points = np.arange(first, first + self.weights.size, dtype=np.int32).reshape(len(entries), 1, 1, -1)
        starts = np.arange(0, entries.size + 1, entries.shape[-1], dtype=np.int32)
        columns = np.broadcast_to(points, entries.shape).flatten()
        return sparse.csr_array((entries.ravel(), columns, starts), shape=(len(starts) - 1, size))


class StoredTerm:
    """A `Term` that is a sum of integrals, and needs no DOLFINx."""

    def __init__(self, integrals: Sequence[Integral], size: int) -> None:
        self.integrals, self._size = integrals, size
        self._integrands = [(each, formulas.from_arrays(**each.integrand)) for each in integrals]
        self.depends_on_time = any("t" in formula.symbols for _, formula in self._integrands)
        # A form is linear in v, so its derivative by a symbol of v is what that symbol multiplies.
        letter = "v" if any(name[0] == "v" for _, formula in self._integrands for name in formula.symbols) else "y"
        self._factors = [
            (integral, test, factor)
            for integral, formula in self._integrands
            for test in integral.bases
            if (factor := derivative(formula, letter + test)) is not ZERO
        ]
        self._partials = [
            (integral, test, trial, partial)
            for integral, test, factor in self._factors
            for trial in integral.bases
            if (partial := derivative(factor, "y" + trial)) is not ZERO
        ]
        self.reads_state = any(name[0] == "y" for _, formula in self._integrands for name in formula.symbols)
        # A number that multiplies a whole formula moves into `gather` or `spread`.
        self.values = _AtPoints([(integral, factored(factor)[1]) for integral, _, factor in self._factors], size)
        self.slopes = _AtPoints([(integral, factored(partial)[1]) for integral, _, _, partial in self._partials], size)

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredTerm, (self.integrals, self._size)

    def with_numbers(self, numbers: dict[str, float]) -> StoredTerm:
        replacements = {parameter_symbol(name): formulas.number(value) for name, value in numbers.items()}
        integrals = [
            replace(each, integrand=formulas.to_arrays(formulas.substitute(formula, replacements)))
            for each, formula in self._integrands
        ]
        return StoredTerm(integrals, self._size)

    def total(self, state: Array, time: Any) -> Any:
        weights, integrands = self._summands
        return weights.dot(integrands(state, time))

    @cached_property
    def _summands(self) -> tuple[Array, _AtPoints]:
        weights = np.concatenate([factored(formula)[0] * each.weights.ravel() for each, formula in self._integrands])
        return weights, _AtPoints([(each, factored(formula)[1]) for each, formula in self._integrands], self._size)

    @cached_property
    def gather(self) -> sparse.csr_array:
        blocks = [
            each.at_points(test, self._size).T * (factored(factor)[0] * each.weights.ravel())
            for each, test, factor in self._factors
        ]
        return sparse.hstack([sparse.csr_array((self._size, 0)), *blocks], format="csr")

    @property
    def spread(self) -> sparse.csr_array:
        """Made anew each time, because it is large and seldom needed."""
        *firsts, size = accumulate((each.weights.size for each, *_ in self._partials), initial=0)
        blocks = [
            each.products(test, trial, factored(partial)[0], first, size)
            for (each, test, trial, partial), first in zip(self._partials, firsts, strict=True)
        ]
        return sparse.vstack([sparse.csr_array((0, size)), *blocks], format="csr")

    @property
    def spread_size(self) -> int:
        """How many numbers `spread` would hold."""
        return sum(
            each.weights.size * each.nodes[a].shape[1] * each.nodes[b].shape[1] for each, a, b, _ in self._partials
        )

    @cached_property
    def rows(self) -> Indices:
        blocks = [np.repeat(each.nodes[test], each.nodes[trial].shape[1]) for each, test, trial, _ in self._partials]
        return np.concatenate([np.zeros(0, int), *blocks])

    @cached_property
    def columns(self) -> Indices:
        blocks = [np.tile(each.nodes[trial], each.nodes[test].shape[1]) for each, test, trial, _ in self._partials]
        return np.concatenate([np.zeros(0, int), *(block.ravel() for block in blocks)])

    def contents(self) -> dict[str, Any]:
        return {str(number): vars(integral) for number, integral in enumerate(self.integrals)}

    @classmethod
    def from_contents(cls, contents: dict[str, Any], size: int) -> StoredTerm:
        empty: dict[str, Any] = {"nodes": {}, "bases": {}, "coefficients": {}}  # a file leaves these out
        return cls([Integral(**empty | each) for each in contents.values()], size)


class _AtPoints:
    """Formulas, each at the points of its integral, one after another."""

    def __init__(self, items: Sequence[tuple[Integral, Formula]], size: int) -> None:
        self._groups = []
        for integral in dict.fromkeys(integral for integral, _ in items):
            evaluator = Evaluator([formula for each, formula in items if each is integral])
            readers = {name: integral.at_points(name[1:], size) for name in evaluator.symbols if name[0] == "y"}
            self._groups.append((integral, evaluator, readers))

    def __call__(self, state: Array, time: Any) -> Array:
        pieces = []
        for integral, evaluator, readers in self._groups:
            symbols = {"t": time}
            for name, reader in readers.items():
                symbols[name] = reader @ state
            for name, values in integral.coefficients.items():
                symbols[name] = values if state.ndim == 1 else values[:, None]
            shape = (integral.weights.size, *state.shape[1:])
            for values in evaluator(symbols):
                pieces.append(values if getattr(values, "shape", ()) == shape else np.full(shape, values))
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces or [state[:0]])
