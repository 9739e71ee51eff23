"""The final model's cost ratio with default settings, case by case: `python benchmarks/accuracy.py`."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial

import gymnasium as gym
import numpy as np
from harness import ENVIRONMENTS, arguments, run_all, table
from linear_plants import LINEAR_PLANTS, UNSEEN_PLANTS, LinearPlant
from plants import PLANTS

from pde_envs import PDEEnv, rollout
from pde_envs.optimal import best_sequence, optimum
from sb3_hjdqn import HJDQN
from sb3_hjdqn.experiments import score

LIN_1D, LIN_2D, ALLEN_CAHN = ENVIRONMENTS
FIRST_SEED = 100  # the defaults were chosen on seeds below 10
UNSEEN_STARTS = range(1000, 1020)
OTHER_ACTUATORS = {
    LIN_1D: [(-0.8, -0.5), (-0.3, -0.1), (0.1, 0.3), (0.5, 0.8)],
    LIN_2D: [(a, b) for a in [(0.1, 0.4), (0.6, 0.9)] for b in [(0.1, 0.4), (0.6, 0.9)]],
    ALLEN_CAHN: [(-0.8, -0.4), (0.2, 0.6)],
}


@dataclass(frozen=True)
class Case:
    group: str
    make: Callable[..., gym.Env]
    settings: dict = field(default_factory=dict)
    steps: int = 20_000
    seeds: int = 3


def rescaled(env_id, scale):
    env = gym.make(env_id)
    env = gym.wrappers.TransformObservation(env, lambda y: y * scale, env.observation_space)
    return gym.wrappers.TransformReward(env, lambda r: r / scale)


def standard_cases(env_id):
    def varied(seeds=1, steps=20_000, **options):
        return Case("variations", partial(gym.make, env_id, **options), steps=steps, seeds=seeds)

    make = partial(gym.make, env_id)
    yield "default", Case("standard", make, seeds=10)
    yield "5,000 steps", Case("standard", make, steps=5000)
    yield "1,500 steps", Case("standard", make, steps=1500)
    yield "random starts", varied(3, initial_state="random")
    nu, cells, horizon = {LIN_1D: (0.03, 800, 4), LIN_2D: (0.03, 64, 2), ALLEN_CAHN: (0.05, 50, 8)}[env_id]
    for name, value in [("nu", nu), ("cells", cells), ("horizon", horizon)]:
        yield f"{name}={value}", varied(**{name: value})
    yield f"{len(OTHER_ACTUATORS[env_id])} actuators", varied(actuators=OTHER_ACTUATORS[env_id])
    for scale in (1e3, 1e-3):
        yield f"states × {scale:g}, rewards ÷ {scale:g}", Case("variations", partial(rescaled, env_id, scale), seeds=1)
    if env_id != LIN_2D:
        yield "dt=0.0025", varied(1, 80_000, dt=0.0025)
        yield "dt=0.04", varied(3, 5000, dt=0.04)
        yield "L=10", Case("variations", make, {"lipschitz_constant": 10})
    if env_id == LIN_1D:
        yield "16 sensors", varied(3, sensors=np.linspace(-0.94, 0.94, 16).tolist())
        yield "3 sensors", varied(sensors=[-0.55, 0, 0.55])


def cases():
    for env_id in ENVIRONMENTS:
        yield from (((env_id, name), case) for name, case in standard_cases(env_id))
    for name, problem in PLANTS.items():
        yield (name, ""), Case("plants", partial(PDEEnv, problem))
        if name.startswith("unstable rod"):
            yield (name, "1,500 steps"), Case("plants", partial(PDEEnv, problem), steps=1500)
    for name, make in LINEAR_PLANTS.items():
        yield (name, ""), Case("numpy", make, seeds=3 if name.startswith("random LQ") else 1)
    for name, make in UNSEEN_PLANTS.items():
        yield (name, "unseen"), Case("numpy", make, seeds=2)


CASES = dict(cases())


@cache
def scoring_env(problem, name):
    """Kept, since an environment remembers its optimum."""
    return CASES[problem, name].make()


@cache
def lowest_cost_under_limit(env_id, limit):
    env = gym.make(env_id)
    return rollout(best_sequence(env, lipschitz_constant=limit), env).cost


def measure(problem, name, seed):
    """The cost ratios of one run, by what was measured."""
    case, env = CASES[problem, name], scoring_env(problem, name)
    policy, started = "MlpPolicy" if isinstance(env, LinearPlant) else "PDECnnPolicy", time.process_time()
    model = HJDQN(policy, case.make(), seed=seed, **case.settings).learn(case.steps)
    result = {"seconds": time.process_time() - started, "learned": not model.uses_start}
    if isinstance(env, LinearPlant):
        ratios = {"": [env.cost_ratio(model)]}
    elif name == "random starts":
        ratios = {"each of 20 unseen": [score(model, env, seed=start).cost_ratio for start in UNSEEN_STARTS]}
    elif name == "L=10":
        ratios = {"J over the lowest under L": [rollout(model, env).cost / lowest_cost_under_limit(problem, 10)]}
    elif name == "16 sensors":
        ratios = {"on 800 cells": [score(model, case.make(cells=800)).cost_ratio]}
    else:
        ratios = {"": [score(model, env).cost_ratio]}
    if name == "default":
        result["last_norm"] = rollout(model, env, steps=4 * env.unwrapped.episode_steps).norms()[-1]
        result["plain"] = rollout(model, env).cost / optimum(env).cost
    return result | {"ratios": ratios}


def row(key, runs):
    ((measured, _),) = runs[0]["ratios"].items()
    ratios = np.array([run["ratios"][measured] for run in runs])
    return [
        ", ".join(filter(None, [*key, measured])),
        f"{np.median(ratios):.4f}",
        f"{ratios.max():.4f}",
        " ".join(f"{ratio:.4f}" for ratio in np.median(ratios, axis=1)),
        f"{sum(run['learned'] for run in runs)} of {len(runs)}",
        f"{np.median([run['seconds'] for run in runs]):.0f}",
    ]


if __name__ == "__main__":
    options = arguments(__doc__, groups=["standard", "plants", "numpy", "variations"], most_seeds=10)
    for group in options.groups:
        counts = {key: min(case.seeds, options.most_seeds) for key, case in CASES.items() if case.group == group}
        seeds = {key: range(FIRST_SEED, FIRST_SEED + count) for key, count in counts.items()}
        results = run_all(measure, [(*key, seed) for key in seeds for seed in seeds[key]], "accuracy", options)
        rows = [row(key, [results[*key, seed] for seed in seeds[key]]) for key in seeds]
        table(["Case", "Median", "Worst", "Each seed", "Ends on a learned Q", "CPU seconds"], rows)
        if norms := [result["last_norm"] for result in results.values() if "last_norm" in result]:
            print(f"\n‖y(4T)‖ is at most {max(norms):.2g}")
