"""Viscous Burgers: damp a wave that steepens into a front."""

import gymnasium as gym
import numpy as np
from ufl import dx

import pde_envs
from pde_envs import Cost, Grid, Problem
from sb3_hjdqn import HJDQN
from sb3_hjdqn.experiments import report

burgers = Problem(
    mesh=Grid((0, 1), cells=128),
    form=lambda y, v, w: (w.nu * y.dx(0) * v.dx(0) + y * y.dx(0) * v) * dx,
    nu=0.01,
    dirichlet=0.0,
    initial_state=lambda x: np.sin(2 * np.pi * x[0]) + 0.5 * np.sin(np.pi * x[0]),
    actuators=[(0.1, 0.25), (0.3, 0.45), (0.55, 0.7), (0.75, 0.9)],
    bounds=10,
    cost=Cost(state=1, control=0.01),
    horizon=2,
)
pde_envs.register("Burgers-v0", burgers)

if __name__ == "__main__":
    env = gym.make("Burgers-v0")
    model = HJDQN("PDECnnPolicy", env, seed=0).learn(progress_bar=True)
    print(report(model, env, "reports/burgers")["cost_ratio"])
