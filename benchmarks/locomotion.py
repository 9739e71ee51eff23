"""The HJ DQN paper's own tasks, after `pip install "gymnasium[mujoco]"`: `python benchmarks/locomotion.py`."""

import numpy as np
from accuracy import FIRST_SEED
from beyond import measure
from harness import arguments, run_all, table

if __name__ == "__main__":
    options = arguments(__doc__, seeds=2, steps=100_000, envs=["HalfCheetah-v5", "Hopper-v5"])
    seeds = range(FIRST_SEED, FIRST_SEED + options.seeds)
    jobs = [(env, "hjdqn", seed, options.steps) for seed in seeds for env in options.envs]
    results, rows = run_all(measure, jobs, "locomotion", options), []
    for env in options.envs:
        returns, seconds = zip(*(results[env, "hjdqn", seed, options.steps] for seed in seeds), strict=True)
        rows.append([env, " ".join(f"{each:.0f}" for each in returns), f"{np.median(seconds):.0f}"])
    table(["Task", "Mean return, each seed", "CPU seconds"], rows)
