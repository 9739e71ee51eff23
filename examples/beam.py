"""Damp a vibrating beam with two point forces, from one strain gauge and one velocity sensor."""

import gymnasium as gym
import numpy as np
from ufl import dx

import pde_envs
from pde_envs import Cost, Field, Grid, Point, Problem
from sb3_hjdqn import HJDQN
from sb3_hjdqn.experiments import report


def bending(y, v, w):
    """z_tt + z_xxxx = ν z_txx for the deflection z, in its velocity s = z_t and its curvature m = z_xx."""
    (s, m), (v_s, v_m) = y, v
    return ((w.nu * s - m).dx(0) * v_s.dx(0) + s.dx(0) * v_m.dx(0)) * dx


beam = Problem(
    mesh=Grid((0, 2), cells=100),
    fields={"s": Field(), "m": Field()},
    form=bending,
    nu=0.02,
    dirichlet={"s": 0.0, "m": 0.0},  # it rests on a hinge at each end
    initial_state={"m": lambda x: np.minimum(x[0] / 0.6, (2 - x[0]) / 1.4)},  # let go after a push at x = 0.6
    actuators=[Point(0.5), Point(1.2)],
    bounds=5,
    cost=Cost(state=0.5, control=0.05),  # the kinetic and the elastic energy
    horizon=6,
    dt=0.02,
)
SENSORS = [Point(0.5, field="s"), Point(1.2, field="m")]
pde_envs.register("Beam-v0", beam)

if __name__ == "__main__":
    env = gym.make("Beam-v0", sensors=SENSORS)
    model = HJDQN("PDECnnPolicy", env, seed=0).learn(progress_bar=True)
    print(report(model, env, "reports/beam")["cost_ratio"])
