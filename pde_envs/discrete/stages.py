"""The implicit solves of which a time step is made.

Order 1 is implicit Euler. Order 2 is Alexander's two-stage diagonally implicit Runge-Kutta method, which is two Euler
solves with one matrix. It needs no earlier state. Unlike Crank-Nicolson it is L-stable and ends on a solve, so a jump
in a boundary value does not ring, and constraints hold after every step.
"""

from numbers import Integral
from typing import Any

MOST_SUBSTEPS = 10_000
GAMMA = 1 - 0.5**0.5
# Euler's second solve starts from the first one's change, stretched by this much.
STRETCH = (1 - GAMMA) / GAMMA


def check_stages(order: Any, substeps: Any) -> None:
    if not isinstance(order, Integral) or order not in (1, 2):
        raise ValueError(f"order must be 1 or 2, not {order!r}")
    if not isinstance(substeps, Integral) or not 1 <= int(substeps) <= MOST_SUBSTEPS:
        raise ValueError(f"substeps must be a whole number from 1 to {MOST_SUBSTEPS:,}, not {substeps!r}")


def stage_ends(order: int, substeps: int) -> list[float]:
    """The share of dt that has passed after each solve. The first is also the length of them all."""
    return [(substep + end) / substeps for substep in range(substeps) for end in (GAMMA, 1)[-order:]]
