"""Algorithm 10 under the conditions of the author's own runs: `python benchmarks/published.py`."""

from dataclasses import replace

from harness import ENVIRONMENTS, arguments, run_all, table

from pde_envs import PDEEnv, problems, rollout
from pde_envs.registration import STANDARD_PROBLEMS
from sb3_hjdqn import PublishedHJDQN
from sb3_hjdqn.experiments import CostRatioCallback

SETTINGS = {"PDE-Lin1D-v0": {"lipschitz_constant": 10, "tau": 1e-6, "sigma": 1.0, "first_draw": "uniform"}}
CONDITIONS = {"PDE-Lin1D-v0": {"bounds": 1000}, "AllenCahn-v0": {"horizon": 2}}
CHECKPOINTS = 2222  # steps apart, as in the thesis's tables


def train(env_id, seed):
    problem = replace(getattr(problems, STANDARD_PROBLEMS[env_id]), **CONDITIONS.get(env_id, {}))
    env, eval_env = PDEEnv(problem), PDEEnv(problem)
    callback = CostRatioCallback(eval_env, CHECKPOINTS)
    PublishedHJDQN("PDECnnPolicy", env, seed=seed, **SETTINGS.get(env_id, {})).learn(callback=callback)
    return {"uncontrolled": rollout(None, eval_env).cost, "curve": callback.curve}


if __name__ == "__main__":
    options = arguments(__doc__, seeds=1, envs=ENVIRONMENTS)
    jobs = [(env, seed) for env in options.envs for seed in range(options.seeds)]
    rows = []
    for job, run in run_all(train, jobs, "published", options).items():
        last, lowest = run["curve"][-1], min(point["cost"] for point in run["curve"])
        figures = run["uncontrolled"], last["cost"], lowest, last["cost_ratio"], last["cpu_seconds"]
        rows.append([*job, *(f"{figure:.4g}" for figure in figures)])
    table(["Problem", "Seed", "J without control", "Final J", "Lowest J", "Cost ratio", "CPU seconds"], rows)
