"""The three standard problems. Run this module to regenerate the operator files that the wheel carries."""

from typing import Any

import numpy as np
from ufl import div, dot, dx, grad, sin

from pde_envs.assembly import assemble
from pde_envs.problem import Cost, Grid, Problem
from pde_envs.registration import STANDARD_PROBLEMS, packaged_operators


def advection_diffusion(y: Any, v: Any, w: Any) -> Any:
    """y_t − νΔy + a y + ∇·(b y), with a = sin x₁ and b = −x."""
    return (w.nu * dot(grad(y), grad(v)) + sin(w.x[0]) * y * v + div(-w.x * y) * v) * dx


def allen_cahn(y: Any, v: Any, w: Any) -> Any:
    """y_t − νΔy − y (1 − y²)."""
    return (w.nu * dot(grad(y), grad(v)) - y * (1 - y**2) * v) * dx


INTERVALS = [(-0.7, -0.4), (-0.2, 0.2), (0.4, 0.7)]
STRIPS = [(0.1, 0.3), (0.4, 0.6), (0.7, 0.9)]

LIN_1D = Problem(
    mesh=Grid((-1, 1), cells=200),
    form=advection_diffusion,
    nu=0.01,
    dirichlet=0.0,
    initial_state=lambda x: x[0] ** 2 + 4,
    actuators=INTERVALS,
    bounds=30,
    cost=Cost(state=0, gradient=0.5, control=0.5),
    horizon=2,
)

LIN_2D = Problem(
    mesh=Grid([(0, 1), (0, 1)], cells=32),
    form=advection_diffusion,
    nu=0.01,
    dirichlet=0.0,
    initial_state=lambda x: 3 * np.sin(np.pi * x[0]) * np.sin(np.pi * x[1]),
    actuators=[(along_x1, along_x2) for along_x2 in STRIPS for along_x1 in STRIPS],
    bounds=15,
    cost=Cost(state=0, gradient=0.5, control=0.5),
    horizon=5,
)

ALLEN_CAHN = Problem(
    mesh=Grid((-1, 1), cells=200),
    form=allen_cahn,
    nu=0.1,
    initial_state=lambda x: x[0] ** 2 + 4,
    actuators=INTERVALS,
    bounds=15,
    cost=Cost(state=1, control=0.01),
    horizon=4,
)

if __name__ == "__main__":
    for name in STANDARD_PROBLEMS.values():
        assemble(globals()[name]).save(packaged_operators(name))
