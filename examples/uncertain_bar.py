"""One controller for any set-point from 400 to 700 K, on a steel bar of unknown conductivity. All units are SI."""

import gymnasium as gym
from ufl import dot, dx, grad

import pde_envs
from pde_envs import Cost, Grid, Problem, Source
from sb3_hjdqn import HJDQN
from sb3_hjdqn.experiments import report

AREA, PERIMETER = 0.05**2, 4 * 0.05  # of the cross-section
CAPACITY = 3.6e6  # J/(m³ K)
LOSS, AIR = 25.0, 293.0  # W/(m² K) through the sides, and K


def conduction(y, v, w):
    return (w.conductivity * AREA * dot(grad(y), grad(v)) + LOSS * PERIMETER * (y - AIR) * v) * dx


bar = Problem(
    mesh=Grid((0, 0.5), cells=100),
    mass=lambda y, v, w: CAPACITY * AREA * y * v * dx,
    form=conduction,
    parameters={"conductivity": (30, 60), "set_point": (400, 700)},  # W/(m K) and K
    observed=["set_point"],
    initial_state=AIR,
    actuators=[Source(place, total=True) for place in [(0.05, 0.12), (0.215, 0.285), (0.38, 0.45)]],
    bounds=(0, 5000),  # W
    sensors=[0.1, 0.25, 0.4],
    measurement_noise=1.0,
    cost=Cost(target="set_point", control=1e-5),
    horizon=3600,
    dt=10,
)
pde_envs.register("UncertainBar-v0", bar)

if __name__ == "__main__":
    env = gym.make("UncertainBar-v0")
    model = HJDQN("PDECnnPolicy", env, seed=0).learn(progress_bar=True)
    print(report(model, env, "reports/uncertain_bar")["cost_ratio"])
