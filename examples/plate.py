"""Bring a plate with a hole from 20 °C to 60 °C and keep it there, by heating its ends and the rim of the hole."""

from pathlib import Path

import gymnasium as gym
from ufl import dot, ds, dx, grad

import pde_envs
from pde_envs import Cost, Flux, Problem
from sb3_hjdqn import HJDQN
from sb3_hjdqn.experiments import report


def heat(y, v, w):
    """Conduction, with the long sides losing heat to air at 20 °C."""
    return w.nu * dot(grad(y), grad(v)) * dx + 0.2 * (y - 20) * v * ds(w.tags["sides"])


plate = Problem(
    mesh=Path(__file__).with_name("plate.msh"),  # from plate.geo
    form=heat,
    nu=0.3,
    initial_state=20.0,
    actuators=[Flux("left"), Flux("right"), Flux("hole")],
    bounds=(0, 60),  # heaters cannot cool
    cost=Cost(state=1, control=0.05, target=60.0),
    horizon=3,
)
pde_envs.register("Plate-v0", plate)

if __name__ == "__main__":
    env = gym.make("Plate-v0")
    model = HJDQN("PDECnnPolicy", env, seed=0).learn(progress_bar=True)
    print(report(model, env, "reports/plate")["cost_ratio"])
