"""Algorithm 10 with the published settings, beside the default: `python benchmarks/published.py`."""

import gymnasium as gym
from harness import ENVIRONMENTS, arguments, run_all, table

from sb3_hjdqn import HJDQN, PublishedHJDQN
from sb3_hjdqn.experiments import CostRatioCallback

PUBLISHED = {"PDE-Lin1D-v0": {"lipschitz_constant": 10, "tau": 1e-5, "sigma": 1.0}}


def train(env_id, algorithm, seed):
    env = gym.make(env_id)
    if algorithm == "published":
        model = PublishedHJDQN("PDECnnPolicy", env, seed=seed, **PUBLISHED.get(env_id, {}))
    else:
        model = HJDQN("PDECnnPolicy", env, seed=seed)
    callback = CostRatioCallback(gym.make(env_id))
    model.learn(callback=callback)
    return callback.curve


if __name__ == "__main__":
    options = arguments(__doc__, seeds=1, envs=ENVIRONMENTS, algorithms=["published", "default"])
    jobs = [(env, name, seed) for env in options.envs for name in options.algorithms for seed in range(options.seeds)]
    columns = ["cost_ratio", "state_norm", "relative_state_error"]
    rows = []
    for job, curve in run_all(train, jobs, "published", options).items():
        cells = [f"{curve[-1][name]:.3f} ({min(point[name] for point in curve):.3f})" for name in columns]
        rows.append([*job, *cells, f"{curve[-1]['optimal_state_norm']:.2f}", f"{curve[-1]['seconds']:.0f}"])
    table(
        ["Problem", "Algorithm", "Seed", *(f"{name}: final (lowest)" for name in columns), "Optimum's norm", "Seconds"],
        rows,
    )
