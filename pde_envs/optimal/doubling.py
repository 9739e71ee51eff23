"""Algebraic Riccati equations by the structure-preserving doubling algorithm.

The last coordinate of the state is the constant 1, which carries sources, boundary values and targets.
"""

import numpy as np
from scipy.linalg import lu_factor, lu_solve

from pde_envs.errors import SolverError
from pde_envs.problem import Array

DOUBLINGS = 30
TOLERANCE = 1e-9


def solve_discrete(a: Array, g: Array, q: Array) -> Array:
    """The P with `P = q + aᵀP(I + gP)⁻¹a`, where `g = B R⁻¹ Bᵀ`. Each pass doubles the horizon."""
    with np.errstate(over="ignore", invalid="ignore"):
        for _ in range(DOUBLINGS):
            coupling = np.eye(len(a)) + g @ q
            if not np.isfinite(coupling).all():
                break
            factors = lu_factor(coupling, check_finite=False)
            advanced = lu_solve(factors, a, check_finite=False)
            change = a.T @ (q @ advanced)
            q = q + (change + change.T) / 2
            # The corner holds the steady cost. It converges only by discounting, and no control depends on it.
            parts = (np.s_[:-1, :-1], np.s_[:-1, -1])
            if all(abs(change[part]).max() <= TOLERANCE * abs(q[part]).max() < np.inf for part in parts):
                return q
            g = g + a @ lu_solve(factors, g, check_finite=False) @ a.T
            a = a @ advanced
            a[abs(a) < 1e-100] = 0  # subnormal numbers slow matrix products tenfold
    raise SolverError("the Riccati equation has no solution: the actuators cannot stabilise this system")


def solve_continuous(a: Array, g: Array, q: Array, shift: float) -> Array:
    """The P with `0 = q + aᵀP + Pa − PgP`, after a Cayley transform about `shift` to the discrete equation."""
    identity = np.eye(len(a))
    resolvent = np.linalg.inv(a - shift * identity)
    scaled = 2 * shift * np.linalg.inv(a - shift * identity + g @ resolvent.T @ q)
    return solve_discrete(identity + scaled, scaled @ g @ resolvent.T, scaled.T @ q @ resolvent)
