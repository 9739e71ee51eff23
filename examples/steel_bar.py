"""Heat a steel bar from 293 K to 600 K with three heaters, and keep it below a ceiling of 620 K. All units are SI."""

import gymnasium as gym
from ufl import dot, dx, grad, max_value

import pde_envs
from pde_envs import Cost, Grid, Problem, Source
from sb3_hjdqn import HJDQN
from sb3_hjdqn.experiments import report

AREA, PERIMETER = 0.05**2, 4 * 0.05  # of the cross-section
CAPACITY, CONDUCTIVITY = 3.6e6, 45.0  # J/(m³ K) and W/(m K)
LOSS, AIR = 25.0, 293.0  # W/(m² K) through the sides, and K


def conduction(y, v, w):
    return (CONDUCTIVITY * AREA * dot(grad(y), grad(v)) + LOSS * PERIMETER * (y - AIR) * v) * dx


bar = Problem(
    mesh=Grid((0, 0.5), cells=100),
    mass=lambda y, v, w: CAPACITY * AREA * y * v * dx,
    form=conduction,
    initial_state=AIR,
    actuators=[Source(place, total=True) for place in [(0.05, 0.12), (0.215, 0.285), (0.38, 0.45)]],
    bounds=(0, 5000),  # W
    cost=Cost(target=600.0, control=1e-5, functional=lambda y, w: 100 * max_value(y - 620, 0) ** 2 * dx),
    horizon=3600,
    dt=10,
)
THERMOCOUPLES = {"sensors": [0.1, 0.25, 0.4], "measurement_noise": 1.0}  # options of gym.make
pde_envs.register("SteelBar-v0", bar)

if __name__ == "__main__":
    env = gym.make("SteelBar-v0")
    model = HJDQN("PDECnnPolicy", env, seed=0).learn(progress_bar=True)
    print(report(model, env, "reports/steel_bar")["cost_ratio"])
