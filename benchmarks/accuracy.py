"""The final model's cost ratio with default settings, case by case: `python benchmarks/accuracy.py`."""

import time
from dataclasses import dataclass, field
from functools import cache

import gymnasium as gym
import numpy as np
from harness import ENVIRONMENTS, arguments, run_all, table

from pde_envs import rollout
from pde_envs.optimal import best_sequence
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
    env_id: str
    options: dict = field(default_factory=dict)
    settings: dict = field(default_factory=dict)
    steps: int = 20_000
    seeds: int = 3
    state_scale: float = 1.0
    reward_scale: float = 1.0

    def make(self, **options):
        env = gym.make(self.env_id, **self.options | options)
        if self.state_scale != 1:
            env = gym.wrappers.TransformObservation(env, lambda y: y * self.state_scale, env.observation_space)
        return env if self.reward_scale == 1 else gym.wrappers.TransformReward(env, lambda r: r * self.reward_scale)


def cases():
    for env_id in ENVIRONMENTS:
        yield "default", Case(env_id, seeds=10)
        yield "5,000 steps", Case(env_id, steps=5000, seeds=10)
        yield "random starts", Case(env_id, {"initial_state": "random"})
        nu, cells, horizon = {LIN_1D: (0.03, 800, 4), LIN_2D: (0.03, 64, 2), ALLEN_CAHN: (0.05, 50, 8)}[env_id]
        for name, value in [("nu", nu), ("cells", cells), ("horizon", horizon)]:
            yield f"{name}={value}", Case(env_id, {name: value}, seeds=1)
        yield f"{len(OTHER_ACTUATORS[env_id])} actuators", Case(env_id, {"actuators": OTHER_ACTUATORS[env_id]}, seeds=1)
        for scale in (1e3, 1e-3):
            yield (
                f"states × {scale:g}, rewards ÷ {scale:g}",
                Case(env_id, state_scale=scale, reward_scale=1 / scale, seeds=1),
            )
    for env_id in (LIN_1D, ALLEN_CAHN):
        for dt in (0.0025, 0.04):
            yield f"dt={dt}", Case(env_id, {"dt": dt}, steps=round(200 / dt), seeds=1 if dt < 0.01 else 3)
        yield "L=10", Case(env_id, settings={"lipschitz_constant": 10})
    yield "16 sensors", Case(LIN_1D, {"sensors": np.linspace(-0.94, 0.94, 16).tolist()})


CASES = {(name, case.env_id): case for name, case in cases()}


@cache
def lowest_cost_under_limit(env_id, limit):
    env = gym.make(env_id)
    return rollout(best_sequence(env, lipschitz_constant=limit), env).cost


def measure(name, env_id, seed, settings=None):
    """The cost ratios of one run, by what was measured."""
    case = CASES[name, env_id]
    started = time.process_time()
    model = HJDQN("PDECnnPolicy", case.make(), seed=seed, **case.settings | (settings or {})).learn(case.steps)
    seconds, env = time.process_time() - started, case.make()
    if name == "random starts":
        ratios = {"each of 20 unseen": [score(model, env, seed=start).cost_ratio for start in UNSEEN_STARTS]}
    elif name == "L=10":
        ratios = {"against the best under L": [score(model, env).cost / lowest_cost_under_limit(env_id, 10)]}
    elif name == "16 sensors":
        ratios = {"on 800 cells": [score(model, case.make(cells=800)).cost_ratio]}
    else:
        ratios = {"": [score(model, env).cost_ratio]}
    result = {"seconds": seconds, "ratios": ratios}
    if name == "default":
        steps = 4 * env.unwrapped.episode_steps
        ratios["run to 4T"] = [score(model, env, steps=steps).cost_ratio]
        result["last_norm"] = rollout(model, env, steps=steps).norms()[-1]
    return result


if __name__ == "__main__":
    options = arguments(__doc__, cases=list(dict.fromkeys(name for name, _ in CASES)), envs=ENVIRONMENTS)
    chosen = {key: case for key, case in CASES.items() if key[0] in options.cases and key[1] in options.envs}
    jobs = [(*key, FIRST_SEED + seed) for key, case in chosen.items() for seed in range(case.seeds)]
    results, rows = run_all(measure, jobs, "accuracy", options), []
    for key in chosen:
        runs = [result for job, result in results.items() if job[:2] == key]
        for measured in runs[0]["ratios"]:
            ratios = np.array([run["ratios"][measured] for run in runs])
            each = " ".join(f"{ratio:.4f}" for ratio in np.median(ratios, axis=1))
            seconds = np.median([run["seconds"] for run in runs])
            name = ", ".join(filter(None, [key[0], measured]))
            rows.append([key[1], name, f"{np.median(ratios):.4f}", f"{ratios.max():.4f}", each, f"{seconds:.0f}"])
        if "last_norm" in runs[0]:
            print(f"{key[1]}: ‖y(4T)‖ is at most {max(run['last_norm'] for run in runs):.2g}")
    table(["Problem", "Case", "Median", "Worst", "Each seed", "CPU seconds"], rows)
