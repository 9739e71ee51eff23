"""`Cylinder-v0`: lower the drag of a cylinder in a channel at Re = 100 with two jets.

The flow is Schäfer and Turek's case 2D-2, and the jets are those of Rabault et al. (2019).
"""

from functools import partial
from typing import Any

import numpy as np
from ufl import FacetNormal, curl, div, dot, ds, dx, grad, inner, sym

from pde_envs.problem import Array, Attractor, Cost, Dirichlet, Field, Problem
from pde_envs.problems.cylinder_mesh import CENTRE, HEIGHT, JET_WIDTH, MESH, RADIUS

# The weight of a term that vanishes for the exact flow. It keeps the pressure's error out of the velocity.
GRAD_DIV = 0.05
PROBES = [(x, y) for y in (0.14, 0.2, 0.26) for x in (0.27, 0.35, 0.45, 0.55)]


def navier_stokes(y: Any, v: Any, w: Any) -> Any:
    """u_t + (u·∇)u − νΔu + ∇p = 0 and ∇·u = 0. At the outlet, ν ∂u/∂n = p n."""
    (u, p), (v, q) = y, v
    momentum = dot(grad(u) * u, v) + w.nu * inner(grad(u), grad(v)) - p * div(v) + GRAD_DIV * div(u) * div(v)
    return (momentum + q * div(u)) * dx(degree=4)


def inflow(x: Array) -> tuple[Array, float]:
    """A parabola with the mean 1."""
    return 6 * x[1] * (HEIGHT - x[1]) / HEIGHT**2, 0


def jets(x: Array) -> Array:
    """Radial, with a cosine profile. A flow rate of 1 leaves the top, and enters the bottom."""
    radial = (x[:2] - np.c_[list(CENTRE)]) / RADIUS
    profile = np.pi / (2 * JET_WIDTH * RADIUS) * np.cos(np.pi * np.arcsin(radial[0]) / JET_WIDTH)
    return np.sign(radial[1]) * profile * radial


def force(axis: int, y: Any, w: Any) -> Any:
    """The stress on the cylinder, over ½ U² D with the mean inflow U = 1. The normal points into the cylinder."""
    (u, p), n = y, FacetNormal(w.mesh)
    return (p * n - 2 * w.nu * sym(grad(u)) * n)[axis] / RADIUS * ds(w.tags["cylinder"], degree=4)


def cylinder() -> Problem:
    return Problem(
        mesh=MESH,
        fields={"u": Field(degree=2, vector=True), "p": Field()},
        mass=lambda y, v, w: dot(y[0], v[0]) * dx,
        form=navier_stokes,
        nu=0.001,
        dirichlet={"u": {"inlet": inflow, "walls": 0, "cylinder": 0}},
        actuators=[Dirichlet("jets", shape=jets)],
        bounds=0.01,
        sensors=PROBES,
        outputs={"drag": partial(force, 0), "lift": partial(force, 1)},
        cost=Cost(state=0, outputs=lambda drag, lift: drag + 0.2 * lift**2, control=0.03 / 0.01**2),
        pictures={"vorticity": lambda y, w: curl(y[0])},
        sampler=Attractor(settle=10, spacing=0.025, count=13),  # one period of the shedding
        dt=0.025,
        horizon=4,
        substeps=4,
        semi_implicit=True,
    )
