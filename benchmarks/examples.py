"""The examples with default settings, and their pictures for the manual: `python benchmarks/examples.py`."""

import sys
import time
from importlib import import_module
from pathlib import Path

import gymnasium as gym
from harness import arguments, run_all, table

from pde_envs import rollout
from pde_envs.optimal import optimum
from sb3_hjdqn import HJDQN
from sb3_hjdqn.experiments import figures

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "examples"))
EXAMPLES = {"burgers": "Burgers-v0", "plate": "Plate-v0", "allen_cahn_2d": "AllenCahn2D-v0", "heat_3d": "Heat3D-v0"}


def measure(name, seed):
    import_module(name)  # registers it
    env, started = gym.make(EXAMPLES[name]), time.process_time()
    model = HJDQN("PDECnnPolicy", env, seed=seed).learn()
    seconds = time.process_time() - started
    runs = {"Uncontrolled": rollout(None, env), "Learned": rollout(model, env), "Optimal": optimum(env).trajectory}
    if seed == 0:
        figures.states(runs).savefig(ROOT / "docs" / "images" / f"{name}.png", dpi=75)
    return runs["Learned"].cost / runs["Optimal"].cost, runs["Uncontrolled"].cost / runs["Optimal"].cost, seconds


if __name__ == "__main__":
    options = arguments(__doc__, seeds=2, examples=list(EXAMPLES))
    results = run_all(
        measure, [(name, seed) for name in options.examples for seed in range(options.seeds)], "examples", options
    )
    rows = []
    for name in options.examples:
        ratios, uncontrolled, seconds = zip(*(results[name, seed] for seed in range(options.seeds)), strict=True)
        each = " ".join(f"{ratio:.3f}" for ratio in ratios)
        rows.append([name, each, f"{uncontrolled[0]:.2f}", f"{max(seconds):.0f}"])
    table(["Example", "Cost ratio, each seed", "Uncontrolled", "CPU seconds"], rows)
