"""Stop a FitzHugh-Nagumo pulse that runs round a ring of excitable tissue, with five electrodes."""

import gymnasium as gym
import numpy as np
from ufl import dot, dx, grad

import pde_envs
from pde_envs import Cost, Field, Grid, Problem
from sb3_hjdqn import HJDQN
from sb3_hjdqn.experiments import report


def excitation(y, v, w):
    """The voltage e_t = e_xx + e (1 − e)(e − 0.1) − r, and the recovery r_t = 0.005 (e − 3r)."""
    (e, r), (v_e, v_r) = y, v
    return (dot(grad(e), grad(v_e)) + (r - e * (1 - e) * (e - 0.1)) * v_e - 0.005 * (e - 3 * r) * v_r) * dx


def bump(centre, width):
    return lambda x: np.exp(-(((x[0] - centre) / width) ** 4))


pulse = Problem(
    mesh=Grid((0, 150), cells=150, periodic=True),
    fields={"voltage": Field(), "recovery": Field()},
    form=excitation,
    # Tissue that has yet to recover lies behind the pulse, so that it runs one way.
    initial_state={"voltage": bump(55, 10), "recovery": lambda x: 0.1 * bump(35, 15)(x)},
    actuators=[(start, start + 20) for start in range(0, 150, 30)],
    bounds=0.5,
    cost=Cost(state={"voltage": 1}, control=200),
    horizon=200,
    dt=0.5,
)
pde_envs.register("FitzHughNagumo-v0", pulse)

if __name__ == "__main__":
    env = gym.make("FitzHughNagumo-v0")
    model = HJDQN("PDECnnPolicy", env, seed=0).learn(progress_bar=True)
    print(report(model, env, "reports/fitzhugh_nagumo")["cost_ratio"])
