"""The guards of Q-learning off, on plants that need Q-learning: `python benchmarks/ablation_nonlinear.py`."""

import gymnasium as gym
import numpy as np
from beyond import mean_return
from chaos import mean_cost
from harness import arguments, run_all, table

from sb3_hjdqn import HJDQN
from sb3_hjdqn.experiments import score

VARIANTS = {
    "default": {},
    "no residual gradient": {"residual": 0},
    "no resumed search": {"resume_search": False},
}


def cost_ratio(model, env):
    return score(model, env, draws=4).cost_ratio


def minus_return(model, env):
    return mean_cost(model, env) / env.unwrapped.dt


# The environment and its options, the policy, the steps, and a figure of which less is better.
PLANTS = {
    "Kuramoto-Sivashinsky": ("KuramotoSivashinsky-v0", {}, "PDECnnPolicy", 20_000, minus_return),
    "The same, 36 actuators": ("KuramotoSivashinsky-v0", {"length": 100}, "PDECnnPolicy", 5000, cost_ratio),
    "Pendulum": ("Pendulum-v1", {}, "MlpPolicy", 20_000, lambda model, env: -mean_return(model, env.spec.id)),
    "Allen-Cahn": ("AllenCahn-v0", {}, "PDECnnPolicy", 5000, cost_ratio),
}


def measure(variant, plant, seed):
    env_id, options, policy, steps, figure = PLANTS[plant]
    env = gym.make(env_id, **options)
    return figure(HJDQN(policy, env, seed=seed, update=VARIANTS[variant]).learn(steps), env)


if __name__ == "__main__":
    options = arguments(__doc__, seeds=3, plants=list(PLANTS))
    seeds = range(options.seeds)  # they inform the defaults, so they are not the seeds of the results
    jobs = [(name, plant, seed) for seed in seeds for plant in options.plants for name in VARIANTS]
    results, rows = run_all(measure, jobs, "ablation_nonlinear", options), []
    for plant in options.plants:
        for name in VARIANTS:
            figures = [results[name, plant, seed] for seed in seeds]
            rows.append([plant, name, f"{np.median(figures):.4g}", " ".join(f"{each:.4g}" for each in figures)])
    table(["Plant", "Variant", "Median", "Each seed"], rows)
