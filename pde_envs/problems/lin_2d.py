"""`PDE-Lin2D-v0`: the equation of `PDE-Lin1D-v0` on the unit square, with nine actuators."""

import numpy as np

from pde_envs.problem import Cost, Grid, Problem
from pde_envs.problems.lin_1d import advection_diffusion

STRIPS = [(0.1, 0.3), (0.4, 0.6), (0.7, 0.9)]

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
