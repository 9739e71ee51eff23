"""One solve of implicit Euler, by Newton's method where it is nonlinear, and its derivatives."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from pde_envs.discrete.factorisation import Pattern, Solve
from pde_envs.discrete.nodes import norm
from pde_envs.discrete.operators import Operators
from pde_envs.discrete.terms import StoredTerm
from pde_envs.errors import SolverError
from pde_envs.problem import Array

NEWTON_TOLERANCE = 1e-10  # relative to the size of the state
ROUNDING_TOLERANCE = 1e-6  # once corrections have stopped shrinking, as a pressure's do in a very short step
NEWTON_ITERATIONS = 60
SLOW_CONTRACTION = 0.02  # a Jacobian is kept while it shrinks the correction faster than this


class ImplicitEuler:
    """Solves `implicit·y⁺ + dt·N(y⁺, t⁺) = carry·y + drive·u + offset` for the next state y⁺.

    The rows of Dirichlet nodes read `y⁺ = value + lifting·u`. For a batch, y and u have a column for each member.
    """

    def __init__(self, operators: Operators, dt: float) -> None:
        self._nonlinearity = nonlinearity = operators.nonlinearity
        self._dirichlet_nodes, self._dirichlet_course = operators.dirichlet_nodes, operators.dirichlet_course
        self.is_linear = nonlinearity is None or (isinstance(nonlinearity, StoredTerm) and not nonlinearity.reads_state)
        nodes = len(operators.coordinates)
        free = np.ones(nodes)
        free[operators.dirichlet_nodes] = 0
        free_rows, self._free_dt = sparse.diags_array(free), dt * free

        drive, offset = dt * free[:, None] * operators.actuation, dt * free * operators.source
        if operators.lifting is not None:
            drive[operators.dirichlet_nodes] = operators.lifting
        if self._dirichlet_course is None:
            offset[operators.dirichlet_nodes] = operators.dirichlet_values
        self._carry, self._drive = sparse.csr_array(free_rows @ operators.mass), sparse.csr_array(drive)
        self._explicit = sparse.hstack([self._carry, self._drive, offset[:, None]], format="csr")
        implicit = sparse.coo_array(self._carry + dt * free_rows @ operators.stiffness + sparse.diags_array(1 - free))

        rows, columns = implicit.coords
        if nonlinearity is not None:
            rows, columns = np.r_[rows, nonlinearity.rows], np.r_[columns, nonlinearity.columns]
            self._gather = sparse.csr_array(dt * free_rows @ nonlinearity.gather)
        self._pattern = pattern = Pattern(rows, columns, nodes, factorised_once=self.is_linear)
        self._entries = np.bincount(pattern.slots[: implicit.nnz], implicit.data, pattern.size)
        if nonlinearity is None or self.is_linear:
            self._solve = pattern.factorise(self._entries)
        else:
            self._implicit = sparse.hstack([implicit, self._gather], format="csr")
            count, slots = len(nonlinearity.rows), pattern.slots[implicit.nnz :].astype(np.int32)
            places = slots, np.arange(count, dtype=np.int32)
            to_slots = sparse.csr_array((dt * free[nonlinearity.rows], places), shape=(pattern.size, count))
            self._spread = sparse.csc_array(to_slots @ nonlinearity.spread)

    def solve(
        self, state: Array, control: Array, time: Any, guesses: list[Array], factors: Solve | None = None
    ) -> tuple[Array, Solve]:
        """The state at `time`, and the factors of a Jacobian near it. Newton's method tries each guess in turn."""
        right_side = self._right_side(state, control, time)
        if self._nonlinearity is None:
            return self._solve(right_side), self._solve
        with np.errstate(all="ignore"):
            if self.is_linear:
                return self._solve(right_side - self._gather @ self._nonlinearity.values(state, time)), self._solve
            for guess in guesses:
                if found := self._newton(np.ascontiguousarray(guess), right_side, time, factors):
                    return found
        raise SolverError(
            f"Newton's method found no state at t = {np.max(time):g}: the solution may blow up, or dt may be too large"
        )

    def solve_linear(self, state: Array, control: Array, time: float, known: Array) -> Array:
        """For operators without a nonlinear term, where `known` takes the place of N."""
        return self._solve(self._right_side(state, control, time) - self._free_dt * known)

    def derivative(self, solution: Array, time: float) -> Callable[..., Array]:
        """How the solution answers a change in the state, and perhaps one in the control."""
        solve = self._jacobian(solution, time)
        return lambda state, control=None: solve(
            self._carry @ state + (0 if control is None else self._drive @ control)
        )

    def pull_back(self, solution: Array, time: float, costate: Array) -> tuple[Array, Array]:
        """The gradients of `costate·solution` with respect to the state and to the control."""
        gradient = self._explicit_transposed @ self._jacobian(solution, time)(costate, trans="T")
        return gradient[: len(costate)], gradient[len(costate) : -1]

    def _right_side(self, state: Array, control: Array, time: Any) -> Array:
        right_side = self._explicit @ _stacked(state, control)
        if self._dirichlet_course is not None:
            right_side[self._dirichlet_nodes] += self._dirichlet_course(time).T
        return right_side

    @cached_property
    def _explicit_transposed(self) -> sparse.csr_array:
        return self._explicit.T.tocsr()

    def _jacobian(self, state: Array, time: Any) -> Solve:
        """Solves with the derivative of the left side, taken at the new `state` or at each column."""
        if self._nonlinearity is None or self.is_linear:
            return self._solve
        entries = self._spread @ self._nonlinearity.slopes(state, time)
        if state.ndim > 1:
            return self._pattern.factorise_each(entries + self._entries[:, None])
        return self._pattern.factorise(entries + self._entries)

    def _newton(self, state: Array, right_side: Array, time: Any, solve: Solve | None) -> tuple[Array, Solve] | None:
        assert self._nonlinearity is not None
        solve, previous = solve or self._jacobian(state, time), np.inf
        start_size = norm(state)
        for _ in range(NEWTON_ITERATIONS):
            residual = self._implicit @ np.concatenate((state, self._nonlinearity.values(state, time))) - right_side
            correction = solve(residual)
            size = norm(correction)
            if size > SLOW_CONTRACTION * previous:
                solve = self._jacobian(state, time)
                correction = solve(residual)
                size = norm(correction)
            if not size < np.inf:
                break
            state = state - correction
            # What remains is about the last correction times the rate at which corrections shrink.
            remaining = size * (min(size / previous, 1) if previous < np.inf else 1)
            tolerance = NEWTON_TOLERANCE if size < previous else ROUNDING_TOLERANCE
            if remaining <= tolerance * max(norm(state), 1e-3 * start_size):
                return state, solve
            previous = size
        return None


_ONE = np.ones(1)


def _stacked(state: Array, control: Array) -> Array:
    """(y, u, 1)."""
    if state.ndim == 1:
        return np.concatenate((state, control, _ONE))
    columns = np.empty((len(state) + len(control) + 1, state.shape[1]))  # in the order that sparse products want
    columns[: len(state)], columns[len(state) : -1], columns[-1] = state, control, 1
    return columns
