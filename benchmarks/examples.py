"""The examples with default settings, and their pictures for the manual: `python benchmarks/examples.py`."""

import sys
import time
from importlib import import_module
from pathlib import Path

import gymnasium as gym
from accuracy import FIRST_SEED
from harness import arguments, run_all, table

from pde_envs import rollout
from pde_envs.optimal import optimum
from sb3_hjdqn import HJDQN
from sb3_hjdqn.experiments import figures, score

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "examples"))
# By row: the example's module, its environment, and where the module has the options of `gym.make`.
EXAMPLES = {
    "burgers": ("burgers", "Burgers-v0", None),
    "plate": ("plate", "Plate-v0", None),
    "allen_cahn_2d": ("allen_cahn_2d", "AllenCahn2D-v0", None),
    "heat_3d": ("heat_3d", "Heat3D-v0", None),
    "beam": ("beam", "Beam-v0", None),
    "beam, 2 sensors": ("beam", "Beam-v0", lambda module: {"sensors": module.SENSORS}),
    "unstable_rod": ("unstable_rod", "UnstableRod-v0", None),
    "fitzhugh_nagumo": ("fitzhugh_nagumo", "FitzHughNagumo-v0", None),
    "steel_bar": ("steel_bar", "SteelBar-v0", None),
    "steel_bar, 3 thermocouples": ("steel_bar", "SteelBar-v0", lambda module: module.THERMOCOUPLES),
}


def measure(name, seed):
    file, env_id, options = EXAMPLES[name]
    module = import_module(file)  # registers it
    env, started = gym.make(env_id, **options(module) if options else {}), time.process_time()
    model = HJDQN("PDECnnPolicy", env, seed=seed).learn()
    seconds = time.process_time() - started
    ratio = score(model, env).cost_ratio
    runs = {"Uncontrolled": rollout(None, env, seed=0), "Learned": rollout(model, env, seed=0)}
    runs["Optimal"] = optimum(env, start=runs["Learned"].states[0]).trajectory
    if seed == FIRST_SEED and not options:
        figures.states(runs).savefig(ROOT / "docs" / "images" / f"{name}.png", dpi=75)
    return ratio, runs["Uncontrolled"].cost / runs["Optimal"].cost, seconds


if __name__ == "__main__":
    options = arguments(__doc__, seeds=2, examples=list(EXAMPLES))
    seeds = range(FIRST_SEED, FIRST_SEED + options.seeds)
    results = run_all(measure, [(name, seed) for name in options.examples for seed in seeds], "examples", options)
    rows = []
    for name in options.examples:
        ratios, uncontrolled, seconds = zip(*(results[name, seed] for seed in seeds), strict=True)
        each = " ".join(f"{ratio:.3f}" for ratio in ratios)
        rows.append([name, each, f"{uncontrolled[0]:.3g}", f"{max(seconds):.0f}"])
    table(["Example", "Cost ratio, each seed", "J/J* without control", "CPU seconds"], rows)
