"""The default on plants with many actuators, and on a longer ring untrained: `python benchmarks/many_actuators.py`."""

import io
import time
from functools import cache, partial

import gymnasium as gym
import numpy as np
from harness import arguments, run_all, table
from plants import PLANTS
from ufl import dot, dx, grad

from pde_envs import Cost, Grid, PDEEnv, Problem, rollout
from pde_envs.optimal import clipped_riccati
from sb3_hjdqn import HJDQN
from sb3_hjdqn.experiments import score

FIRST_SEED = 100  # the defaults were chosen on seeds below 10
UNSEEN_STARTS = {100: range(1000, 1010), 500: range(1000, 1003)}  # by the ring's length

# As in examples/allen_cahn_2d.py, with the same weight on the mean of the squared controls.
EIGHTHS = [(middle - 0.085, middle + 0.085) for middle in np.linspace(-0.875, 0.875, 8)]
ALLEN_CAHN_2D = Problem(
    mesh=Grid([(-1, 1), (-1, 1)], cells=24),
    form=lambda y, v, w: (w.nu * dot(grad(y), grad(v)) - y * (1 - y**2) * v) * dx,
    nu=0.15,
    initial_state=lambda x: 0.5 + np.sin(np.pi * x[0] / 2) * np.cos(np.pi * x[1] / 2),
    actuators=[(along_x1, along_x2) for along_x2 in EIGHTHS for along_x1 in EIGHTHS],
    bounds=10,
    cost=Cost(state=1, control=0.01 * 4 / 64),
    horizon=3,
)


def ring(length):
    return gym.make("KuramotoSivashinsky-v0", length=length)


CASES = {
    "ring": ("Kuramoto-Sivashinsky", partial(ring, 100), 5000),
    "square": ("Allen-Cahn in 2D, 8 × 8 actuators", partial(PDEEnv, ALLEN_CAHN_2D), 20_000),
    "line": ("Lin1D, 50 actuators", partial(PDEEnv, PLANTS["Lin1D, 50 actuators"]), 20_000),
}


@cache
def scoring_env(case):
    """Kept, since an environment remembers its optimum."""
    return CASES[case][1]()


@cache
def ring_and_reference(length):
    env = ring(length)
    return env, sum(rollout(clipped_riccati(env), env, seed=start).cost for start in UNSEEN_STARTS[length])


def over_riccati(model, length):
    env, reference = ring_and_reference(length)
    file = io.BytesIO()
    model.save(file)
    moved = HJDQN.load(file, env)
    return sum(rollout(moved, env, seed=start).cost for start in UNSEEN_STARTS[length]) / reference


def measure(case, seed):
    _, make, steps = CASES[case]
    env, started = make(), time.process_time()
    model = HJDQN("PDECnnPolicy", env, seed=seed).learn(steps)
    result = {"seconds": time.process_time() - started, "local": model.policy.observer.is_local}
    if case == "ring":
        ratios = {f"L = {length}, over clipped Riccati": over_riccati(model, length) for length in UNSEEN_STARTS}
    else:
        ratios = {"cost ratio": score(model, scoring_env(case)).cost_ratio}
    return result | {"ratios": ratios}


def rows(case, runs):
    name, _, steps = CASES[case]
    for measured in runs[0]["ratios"]:
        ratios = [run["ratios"][measured] for run in runs]
        yield [
            f"{name}, {measured}",
            f"{steps:,}",
            f"{np.median(ratios):.3f}",
            " ".join(f"{ratio:.3f}" for ratio in ratios),
            f"{sum(run['local'] for run in runs)} of {len(runs)}",
            f"{np.median([run['seconds'] for run in runs]):.0f}",
        ]


if __name__ == "__main__":
    options = arguments(__doc__, cases=list(CASES), seeds=3)
    seeds = range(FIRST_SEED, FIRST_SEED + options.seeds)
    results = run_all(measure, [(case, seed) for case in options.cases for seed in seeds], "many_actuators", options)
    table(
        ["Case", "Steps", "Median", "Each seed", "Local Q", "CPU seconds"],
        [row for case in options.cases for row in rows(case, [results[case, seed] for seed in seeds])],
    )
