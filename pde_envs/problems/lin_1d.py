"""`PDE-Lin1D-v0`: unstable advection and diffusion on an interval."""

from typing import Any

from ufl import div, dot, dx, grad, sin

from pde_envs.problem import Cost, Grid, Problem


def advection_diffusion(y: Any, v: Any, w: Any) -> Any:
    """y_t − νΔy + a y + ∇·(b y), with a = sin x₁ and b = −x."""
    return (w.nu * dot(grad(y), grad(v)) + sin(w.x[0]) * y * v + div(-w.x * y) * v) * dx


LIN_1D = Problem(
    mesh=Grid((-1, 1), cells=200),
    form=advection_diffusion,
    nu=0.01,
    dirichlet=0.0,
    initial_state=lambda x: x[0] ** 2 + 4,
    actuators=[(-0.7, -0.4), (-0.2, 0.2), (0.4, 0.7)],
    bounds=30,
    cost=Cost(state=0, gradient=0.5, control=0.5),
    horizon=2,
)
