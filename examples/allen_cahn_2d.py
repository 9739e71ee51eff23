"""Allen-Cahn in 2D: hold the unstable state y = 0, from which the field would separate into y = ±1."""

import gymnasium as gym
import numpy as np
from ufl import dot, dx, grad

import pde_envs
from pde_envs import Cost, Grid, Problem
from sb3_hjdqn import HJDQN
from sb3_hjdqn.experiments import report

halves = [(-0.8, -0.2), (0.2, 0.8)]
allen_cahn = Problem(
    mesh=Grid([(-1, 1), (-1, 1)], cells=24),
    form=lambda y, v, w: (w.nu * dot(grad(y), grad(v)) - y * (1 - y**2) * v) * dx,
    nu=0.15,
    initial_state=lambda x: 0.5 + np.sin(np.pi * x[0] / 2) * np.cos(np.pi * x[1] / 2),
    actuators=[(along_x1, along_x2) for along_x2 in halves for along_x1 in halves],
    bounds=10,
    cost=Cost(state=1, control=0.01),
    horizon=3,
)
pde_envs.register("AllenCahn2D-v0", allen_cahn)

if __name__ == "__main__":
    env = gym.make("AllenCahn2D-v0")
    model = HJDQN("PDECnnPolicy", env, seed=0).learn(progress_bar=True)
    print(report(model, env, "reports/allen_cahn_2d")["cost_ratio"])
