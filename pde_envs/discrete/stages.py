"""The implicit solves of which a time step is made.

Order 1 is implicit Euler. Order 2 is Alexander's two-stage diagonally implicit Runge-Kutta method, which is two Euler
solves with one matrix. It needs no earlier state. Unlike Crank-Nicolson it is L-stable and ends on a solve, so a jump
in a boundary value does not ring, and constraints hold after every step.
"""

from typing import Any

GAMMA = 1 - 0.5**0.5
# Euler's second solve starts from the first one's change, stretched by this much.
STRETCH = (1 - GAMMA) / GAMMA


def check_stages(order: Any, substeps: Any) -> None:
    if order not in (1, 2):
        raise ValueError(f"order must be 1 or 2, not {order!r}")
    if isinstance(substeps, bool) or not hasattr(substeps, "__index__") or substeps < 1:
        raise ValueError(f"substeps must be a whole number of at least 1, not {substeps!r}")


def stage_ends(order: int, substeps: int) -> list[float]:
    """The share of dt that has passed after each solve. The first is also the length of them all."""
    return [(substep + end) / substeps for substep in range(substeps) for end in (GAMMA, 1)[-order:]]
