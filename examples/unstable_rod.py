"""Hold the unstable rod y_t = y_xx + 15y at zero through the value at one end, beside the backstepping controller."""

import gymnasium as gym
import numpy as np
from scipy.special import hyp0f1
from ufl import dot, dx, grad

import pde_envs
from pde_envs import Dirichlet, Grid, Problem
from sb3_hjdqn import HJDQN
from sb3_hjdqn.experiments import report, score

GROWTH = 15.0  # λ; above π², the rod is unstable

rod = Problem(
    mesh=Grid((0, 1), cells=200),
    form=lambda y, v, w: (dot(grad(y), grad(v)) - GROWTH * y * v) * dx,
    dirichlet={"left": 0.0},
    sampler=lambda x, rng: rng.uniform(1, 10),
    actuators=[Dirichlet("right")],
    bounds=60,
    horizon=1,
    dt=0.001,
)
pde_envs.register("UnstableRod-v0", rod)


class Backstepping:
    """u = −∫ λ x I₁(r)/r y dx with r² = λ (1 − x²), under which the rod decays as the plain heat equation does."""

    def __init__(self, env):
        self.x = x = env.unwrapped.coordinates[:, 0]
        self.kernel = -GROWTH * x * hyp0f1(2, GROWTH * (1 - x**2) / 4) / 2  # I₁(r)/r, also at r = 0

    def predict(self, observation, state=None, episode_start=None, deterministic=True):
        return np.trapezoid(self.kernel * observation, self.x)[..., None], None


if __name__ == "__main__":
    env = gym.make("UnstableRod-v0")
    model = HJDQN("PDECnnPolicy", env, seed=0).learn(progress_bar=True)
    print("Backstepping:", score(Backstepping(env), env).cost_ratio)
    print("Learned:", report(model, env, "reports/unstable_rod")["cost_ratio"])
