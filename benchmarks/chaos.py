"""The default on Kuramoto-Sivashinsky with L = 22: `python benchmarks/chaos.py`."""

import time

import gymnasium as gym
import numpy as np
from accuracy import FIRST_SEED
from harness import arguments, run_all, table

from pde_envs import rollout
from pde_envs.optimal import clipped_riccati
from sb3_hjdqn import HJDQN

STARTS = range(1000, 1016)
CASES = {
    "return, 20,000 steps": ({}, 20_000),
    "8 actuators and 8 sensors, J over clipped Riccati feedback's": ({"actuators": 8, "sensors": 8}, 20_000),
    "return, 50,000 steps": ({}, 50_000),
}


def mean_cost(controller, env):
    return np.mean([rollout(controller, env, seed=start).cost for start in STARTS])


def measure(name, seed):
    """The final model's figure, and the CPU seconds of its training."""
    options, steps = CASES[name]
    env, started = gym.make("KuramotoSivashinsky-v0", **options), time.process_time()
    model = HJDQN("PDECnnPolicy", env, seed=seed).learn(steps)
    seconds = time.process_time() - started
    unit = mean_cost(clipped_riccati(env), env) if options else -env.unwrapped.dt
    return mean_cost(model, env) / unit, seconds


if __name__ == "__main__":
    options = arguments(__doc__, seeds=3)
    seeds = range(FIRST_SEED, FIRST_SEED + options.seeds)
    results, rows = run_all(measure, [(name, seed) for name in CASES for seed in seeds], "chaos", options), []
    for name in CASES:
        figures, seconds = zip(*(results[name, seed] for seed in seeds), strict=True)
        each = " ".join(f"{figure:.4g}" for figure in figures)
        rows.append([name, f"{np.median(figures):.4g}", each, f"{np.median(seconds):.0f}"])
    table(["Case", "Median", "Each seed", "CPU seconds"], rows)
