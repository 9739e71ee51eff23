"""One solve of implicit Euler, by Newton's method where it is nonlinear, and its derivatives."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import sparse

from pde_envs.discrete.factorisation import Pattern, Solve
from pde_envs.discrete.operators import Operators, Reaction, selection
from pde_envs.errors import SolverError
from pde_envs.problem import Array

NEWTON_TOLERANCE = 1e-10  # relative to the size of the state
NEWTON_ITERATIONS = 60
SLOW_CONTRACTION = 0.02  # a Jacobian is kept while it shrinks the correction faster than this


class ImplicitEuler:
    """Solves `implicit·y⁺ + dt·N(y⁺, t⁺) = carry·y + drive·u + offset` for the next state y⁺.

    The rows of Dirichlet nodes read `y⁺ = value`.
    """

    def __init__(self, operators: Operators, dt: float) -> None:
        self._nonlinearity = nonlinearity = operators.nonlinearity
        nodes = len(operators.coordinates)
        free = np.ones(nodes)
        free[operators.dirichlet_nodes] = 0
        free_rows = sparse.diags_array(free)

        self._carry = sparse.csr_array(free_rows @ operators.mass)
        self._drive = sparse.csr_array(dt * free[:, None] * operators.actuation)
        offset = dt * free * operators.source
        offset[operators.dirichlet_nodes] = operators.dirichlet_values
        self._explicit = sparse.hstack([self._carry, self._drive, offset[:, None]], format="csr")
        implicit = sparse.coo_array(self._carry + dt * free_rows @ operators.stiffness + sparse.diags_array(1 - free))

        rows, columns = implicit.coords
        if nonlinearity is not None:
            rows, columns = np.r_[rows, nonlinearity.rows], np.r_[columns, nonlinearity.columns]
        self._pattern = pattern = Pattern(rows, columns, nodes, factorised_once=nonlinearity is None)
        self._entries = np.bincount(pattern.slots[: implicit.nnz], implicit.data, pattern.size)
        if nonlinearity is None:
            self._solve = pattern.factorise(self._entries)
        else:
            self._implicit = sparse.hstack([implicit, dt * free_rows @ nonlinearity.gather], format="csr")
            to_slots = selection(pattern.slots[implicit.nnz :], pattern.size).T
            weighted = sparse.diags_array(dt * free[nonlinearity.rows]) @ nonlinearity.spread
            self._spread = sparse.csc_array(to_slots @ weighted)

    def solve(self, state: Array, control: Array, time: float) -> Array:
        """The state at `time`, one step after `state`."""
        return self._advance(state, np.concatenate((state, control, _ONE)), time)

    def solve_each(self, states: Array, controls: Array, times: Array) -> Array:
        """`solve` for each row, as one batch unless DOLFINx must assemble each."""
        if not isinstance(self._nonlinearity, Reaction | None):
            return np.array(list(map(self.solve, states, controls, times)))
        columns = np.empty((self._explicit.shape[1], len(states)))
        columns[: states.shape[1]], columns[states.shape[1] : -1], columns[-1] = states.T, controls.T, 1
        return np.ascontiguousarray(self._advance(columns[: states.shape[1]], columns, times.max()).T)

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

    @cached_property
    def _explicit_transposed(self) -> sparse.csr_array:
        return self._explicit.T.tocsr()

    def _advance(self, state: Array, known: Array, time: float) -> Array:
        if self._nonlinearity is None:
            return self._solve(self._explicit @ known)
        with np.errstate(over="ignore", invalid="ignore"):
            return self._newton(state, self._explicit @ known, time)

    def _jacobian(self, state: Array, time: float) -> Solve:
        """Solves with the derivative of the step's left side, taken at the new `state` or at each column."""
        if self._nonlinearity is None:
            return self._solve
        entries = self._spread @ self._nonlinearity.slopes(state, time)
        if state.ndim > 1:
            return self._pattern.factorise_each(entries + self._entries[:, None])
        return self._pattern.factorise(entries + self._entries)

    def _newton(self, state: Array, right_side: Array, time: float) -> Array:
        assert self._nonlinearity is not None
        solve, previous = self._jacobian(state, time), np.inf
        start_size = np.vdot(state, state)
        for _ in range(NEWTON_ITERATIONS):
            residual = self._implicit @ np.concatenate((state, self._nonlinearity.values(state, time))) - right_side
            correction = solve(residual)
            size = np.vdot(correction, correction) ** 0.5
            if size > SLOW_CONTRACTION * previous:
                solve = self._jacobian(state, time)
                correction = solve(residual)
                size = np.vdot(correction, correction) ** 0.5
            if not size < np.inf:
                break
            state = state - correction
            # What remains is about the last correction times the rate at which corrections shrink.
            remaining = size * (min(size / previous, 1) if previous < np.inf else 1)
            if remaining <= NEWTON_TOLERANCE * max(np.vdot(state, state), 1e-6 * start_size) ** 0.5:
                return state
            previous = size
        raise SolverError(
            f"Newton's method found no state at t = {time:g}: the solution may blow up, or dt may be too large"
        )


_ONE = np.ones(1)
