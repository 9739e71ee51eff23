"""`MlpPolicy` beside TD3 on other people's environments, and Zermelo's problem: `python benchmarks/beyond.py`."""

import contextlib
import io
import sys
import tempfile
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from accuracy import FIRST_SEED
from harness import arguments, run_all, table

from sb3_hjdqn import HJDQN
from sb3_hjdqn.experiments import zoo
from sb3_hjdqn.experiments.zoo.runs import load_run

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import controlgym_pdes
import zermelo

ENVIRONMENTS = ["Pendulum-v1", "CG-Linear-v0", "CG-Burgers-v0"]
STARTS = range(1000, 1050)


def mean_return(controller, env_id):
    """Over fifty unseen starts. A controller of None applies no control."""
    env, total = gym.make(env_id), 0.0
    for start in STARTS:
        observation, memory, ended = env.reset(seed=start)[0], None, False
        while not ended:
            actions = np.zeros((1, *env.action_space.shape))
            if controller is not None:
                actions, memory = controller.predict(observation[None], memory, deterministic=True)
            observation, reward, terminated, truncated, _ = env.step(actions[0])
            total, ended = total + float(reward), terminated or truncated
    return total / len(STARTS)


def measure(env_id, algo, seed, steps=20_000):
    """The final model's figure, and the CPU seconds of its training."""
    started = time.process_time()
    if env_id == "Zermelo":
        model = HJDQN("MlpPolicy", zermelo.Zermelo(), seed=seed).learn(zermelo.STEPS)
        return zermelo.voyage_time(model) / zermelo.least_time(), time.process_time() - started
    with tempfile.TemporaryDirectory() as logs, contextlib.redirect_stdout(io.StringIO()):
        flags = f"--algo {algo} --env {env_id} --seed {seed} -n {steps} --eval-freq -1 --verbose 0 --device cpu"
        zoo.run("train", [*flags.split(), "--log-folder", logs])
        seconds, model = time.process_time() - started, load_run(Path(logs, algo, f"{env_id}_1"))[0]
    return mean_return(model, env_id), seconds


if __name__ == "__main__":
    options = arguments(__doc__, seeds=2, envs=[*ENVIRONMENTS, "Zermelo"], algos=["hjdqn", "td3"])
    cells = [(env, algo) for env in options.envs for algo in options.algos if (env, algo) != ("Zermelo", "td3")]
    seeds = range(FIRST_SEED, FIRST_SEED + options.seeds)
    results, rows = run_all(measure, [(*cell, seed) for cell in cells for seed in seeds], "beyond", options), []
    for cell in cells:
        figures, seconds = zip(*(results[*cell, seed] for seed in seeds), strict=True)
        rows.append([*cell, " ".join(f"{figure:.4g}" for figure in figures), f"{np.median(seconds):.0f}"])
    rows += [[env, "no control", f"{mean_return(None, env):.4g}", ""] for env in ENVIRONMENTS]
    lqr = controlgym_pdes.PackageLQR(gym.make("CG-Linear-v0"))
    rows.append(["CG-Linear-v0", "controlgym's LQR", f"{mean_return(lqr, 'CG-Linear-v0'):.4g}", ""])
    table(["Environment", "Controller", "Mean return, or time over the least, each seed", "CPU seconds"], sorted(rows))
