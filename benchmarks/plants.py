"""Plants that are hard to learn: unstable, in physical units, noisy, or seen through a few sensors."""

from dataclasses import replace

import numpy as np
from ufl import ds, dx

from pde_envs import Cost, Flux, Grid, Problem
from pde_envs.problems import ALLEN_CAHN, LIN_1D


def rod(reaction, **rest):
    return Problem(
        mesh=Grid((0, 1), 50),
        form=lambda y, v, w: (0.1 * y.dx(0) * v.dx(0) - reaction(y) * v) * dx,
        dirichlet=0.0,
        initial_state=lambda x: np.sin(np.pi * x[0]),
        actuators=[(0.2, 0.4), (0.6, 0.8)],
        **rest,
    )


FLUX_ROD = Problem(
    mesh=Grid((0, 1), 200),
    form=lambda y, v, w: (y.dx(0) * v.dx(0) - 12 * y * v) * dx,
    dirichlet={"left": 0.0},
    initial_state=5.0,
    sampler=lambda x, rng: rng.uniform(1, 10),
    actuators=[Flux("right")],
    bounds=200,
    horizon=1,
    dt=0.001,
)
DIRICHLET_ROD = replace(
    FLUX_ROD,
    form=lambda y, v, w: (y.dx(0) * v.dx(0) - 15 * y * v) * dx + 1e6 * y * v * ds(w.tags["right"]),
    actuators=[Flux(lambda x: 1e6 * (x[0] > 0.999))],
    bounds=60,
)

# 50 mm square steel. The equation is divided by ρc, and a heater's watts are spread over its volume.
CAPACITY, AREA, PERIMETER = 3.6e6, 0.05**2, 0.2
STEEL_BAR = Problem(
    mesh=Grid((0, 0.5), 100),
    form=lambda y, v, w: (45 * y.dx(0) * v.dx(0) + 25 * PERIMETER / AREA * (y - 293) * v) / CAPACITY * dx,
    initial_state=293.0,
    actuators=[
        lambda x, left=left: (abs(x[0] - left - 0.035) < 0.0351) / (CAPACITY * AREA * 0.075)
        for left in (0.05, 0.215, 0.38)
    ],
    bounds=(0, 5000),
    cost=Cost(control=1e-5, target=600.0),
    horizon=3600,
    dt=10,
)

TRANSPORT = Problem(
    mesh=Grid((0, 1), 200),
    form=lambda y, v, w: (y.dx(0) * v + 0.005 * y.dx(0) * v.dx(0) - 1.5 * y * v) * dx,
    dirichlet={"left": 0.0},
    actuators=[lambda x: np.exp(-(((x[0] - 0.3) / 0.04) ** 2))],
    bounds=20,
    cost=Cost(control=1e-4, region=(0.7, 1)),
    horizon=4,
    process_noise=0.5,
)

PLANTS = {
    "unstable rod": rod(lambda y: 4 * y, bounds=20, horizon=2),
    "unstable rod, T = 10": rod(lambda y: 4 * y, bounds=20, horizon=10),
    "rod that blows up": rod(lambda y: y**2, bounds=10, horizon=3),
    "unstable rod, flux control": FLUX_ROD,
    "unstable rod, Dirichlet control": DIRICHLET_ROD,
    "Lin1D, T = 20": replace(LIN_1D, horizon=20),
    "Lin1D, 50 actuators": replace(LIN_1D, actuators=[(left, left + 0.04) for left in np.linspace(-1, 0.96, 50)]),
    "Allen-Cahn, bounds × 100": replace(ALLEN_CAHN, bounds=1500),
    "steel bar": STEEL_BAR,
    "steel bar, 3 sensors": replace(STEEL_BAR, sensors=[0.1, 0.25, 0.4], measurement_noise=1.0),
    "noisy transport": TRANSPORT,
    "noisy transport, 3 sensors": replace(TRANSPORT, sensors=[0.1, 0.6, 0.9]),
}
