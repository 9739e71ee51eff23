"""Heat in 3D: remove a hot spot from an insulated cube, through its six faces."""

import gymnasium as gym
import numpy as np
from ufl import dot, dx, grad

import pde_envs
from pde_envs import Cost, Flux, Grid, Problem
from sb3_hjdqn import HJDQN
from sb3_hjdqn.experiments import report

cube = Problem(
    mesh=Grid([(0, 1)] * 3, cells=12),
    form=lambda y, v, w: w.nu * dot(grad(y), grad(v)) * dx,
    nu=0.1,
    initial_state=lambda x: 10 * np.exp(-8 * ((x[0] - 0.3) ** 2 + (x[1] - 0.6) ** 2 + (x[2] - 0.5) ** 2)),
    actuators=[Flux(face) for face in ("left", "right", "bottom", "top", "back", "front")],
    bounds=5,
    cost=Cost(state=1, control=0.1),
    horizon=2,
)
pde_envs.register("Heat3D-v0", cube)

if __name__ == "__main__":
    env = gym.make("Heat3D-v0")
    model = HJDQN("PDECnnPolicy", env, seed=0).learn(progress_bar=True)
    print(report(model, env, "reports/heat_3d")["cost_ratio"])
