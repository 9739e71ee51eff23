"""Each ingredient of Q-learning off, and each further method on: `python benchmarks/ablation.py`. It resumes."""

import gymnasium as gym
import numpy as np
import torch as th
from harness import ENVIRONMENTS, arguments, run_all, table

from sb3_hjdqn import HJDQN, PrioritizedReplayBuffer
from sb3_hjdqn.experiments import score
from sb3_hjdqn.hjdqn import DivergenceError

# Each changes the model-free start, since the identified one leaves Q-learning nothing to do on a linear problem.
VARIANTS = {
    "model-free start": {},
    "identified start": {"policy_kwargs": {"initialisation": "identified"}},
    "no hold": {"hold": 1},
    "tight rate limit, L = 10": {"lipschitz_constant": 10},
    "slow target, τ = 0.001": {"tau": 0.001},
    "no residual gradient (plain TD)": {"update": {"residual": 0}},
    "Adam": {"policy_kwargs": {"optimizer_class": th.optim.Adam, "optimizer_kwargs": {"betas": [0.9, 0.99]}}},
    "no value cap": {"update": {"value_cap": None}},
    "L = 10, no value cap": {"lipschitz_constant": 10, "update": {"value_cap": None}},
    "L = 10, exploring within L": {"lipschitz_constant": 10, "exploration": {"least_reach": 0}},
    "one step from u in the target": {"update": {"resume_search": False}},
    "squared loss": {"update": {"loss": "squared"}},
    "no origin prior": {"update": {"origin_prior": 0}},
    "full steps": {"control_step": {"stop_at_peak": False}},
    "gradient at the previous state": {"control_step": {"gradient_at": "previous"}},
    "first control zero": {"control_step": {"first_control": "zero"}},
    "no learning-rate decay": {"learning_rate_decay": False},
    "16 features": {"policy_kwargs": {"features": 16}},
    "2 features": {"policy_kwargs": {"features": 2}},
    "2 features, no convolution": {"policy_kwargs": {"features": 2, "channels": 0}},
    "no MLP in the head": {"policy_kwargs": {"net_arch": []}},
    "random initialisation": {"policy_kwargs": {"initialisation": "random"}},
    "hybrid initialisation": {"policy_kwargs": {"initialisation": "hybrid"}},
    "k-means initialisation": {"policy_kwargs": {"initialisation": "kmeans"}},
    "mutual-information initialisation": {"policy_kwargs": {"initialisation": "mutual_information"}},
    "value iteration": {"update": {"method": "value_iteration"}},
    "policy iteration": {"update": {"method": "policy_iteration"}},
    "Bellman residual": {"update": {"residual": 1}, "tau": 1},
    "TD(λ = 0.5)": {"update": {"trace_decay": 0.5, "cut_traces": False}},
    "Q(λ = 0.5)": {"update": {"trace_decay": 0.5}, "exploration": {"probability": 0.5}},
    "prioritised replay": {"replay_buffer_class": PrioritizedReplayBuffer},
    "MlpPolicy": {"policy": "MlpPolicy"},
    "QuadraticPolicy": {"policy": "QuadraticPolicy"},
}


def measure(variant, env_id, seed, steps):
    env = gym.make(env_id)
    settings = {"policy": "PDECnnPolicy"} | VARIANTS[variant]
    settings["policy_kwargs"] = {"initialisation": "pca"} | settings.get("policy_kwargs", {})
    try:
        model = HJDQN(env=env, seed=seed, **settings).learn(steps)
    except DivergenceError:
        return np.inf
    return score(model, env).cost_ratio


if __name__ == "__main__":
    options = arguments(__doc__, seeds=2, steps=5000, variants=list(VARIANTS))
    seeds = range(options.seeds)  # they inform the defaults, so they are not the seeds of the results
    jobs = [(name, env, seed, options.steps) for seed in seeds for name in options.variants for env in ENVIRONMENTS]
    results = run_all(measure, jobs, "ablation", options)

    def cell(name, env):
        return " ".join(
            f"{ratio:.4g}" if ratio >= 10 else f"{ratio:.3f}"
            for ratio in sorted(results[name, env, seed, options.steps] for seed in seeds)
        )

    table(["Variant", *ENVIRONMENTS], [[name, *(cell(name, env) for env in ENVIRONMENTS)] for name in options.variants])
