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
PLANTS = {  # the policy, the steps, and a figure of which less is better
    "KuramotoSivashinsky-v0": ("PDECnnPolicy", 20_000, lambda model, env: mean_cost(model, env) / env.unwrapped.dt),
    "Pendulum-v1": ("MlpPolicy", 20_000, lambda model, env: -mean_return(model, env.spec.id)),
    "AllenCahn-v0": ("PDECnnPolicy", 5000, lambda model, env: score(model, env).cost_ratio),
}


def measure(variant, env_id, seed):
    (policy, steps, figure), env = PLANTS[env_id], gym.make(env_id)
    return figure(HJDQN(policy, env, seed=seed, update=VARIANTS[variant]).learn(steps), env)


if __name__ == "__main__":
    options = arguments(__doc__, seeds=3)
    seeds = range(options.seeds)  # they inform the defaults, so they are not the seeds of the results
    jobs = [(name, env_id, seed) for seed in seeds for env_id in PLANTS for name in VARIANTS]
    results, rows = run_all(measure, jobs, "ablation_nonlinear", options), []
    for env_id in PLANTS:
        for name in VARIANTS:
            figures = [results[name, env_id, seed] for seed in seeds]
            rows.append([env_id, name, f"{np.median(figures):.4g}", " ".join(f"{each:.4g}" for each in figures)])
    table(["Plant", "Variant", "Median", "Each seed"], rows)
