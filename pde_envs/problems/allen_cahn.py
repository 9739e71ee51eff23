"""`AllenCahn-v0`: hold the Allen-Cahn equation at its unstable state y = 0."""

from typing import Any

from ufl import dot, dx, grad

from pde_envs.problem import Cost, Grid, Problem


def allen_cahn(y: Any, v: Any, w: Any) -> Any:
    """y_t − νΔy − y (1 − y²)."""
    return (w.nu * dot(grad(y), grad(v)) - y * (1 - y**2) * v) * dx


ALLEN_CAHN = Problem(
    mesh=Grid((-1, 1), cells=200),
    form=allen_cahn,
    nu=0.1,
    initial_state=lambda x: x[0] ** 2 + 4,
    actuators=[(-0.7, -0.4), (-0.2, 0.2), (0.4, 0.7)],
    bounds=15,
    cost=Cost(state=1, control=0.01),
    horizon=4,
)
