"""Each interface at a usual size and at ten times that: `python benchmarks/growth.py`."""

from timing import cpu_clock, exported_step, in_units, seconds  # isort: split

import tempfile
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
from harness import arguments, run_all, table
from to_a_plant import Proportional, log

from sb3_hjdqn import HJDQN
from sb3_hjdqn.experiments import report

STEPS = 3000
# By row, the environment and its options for a size, and the two sizes.
CASES = {
    "Lin1D, cells": ("PDE-Lin1D-v0", lambda size: {"cells": size}, (200, 2000)),
    "Lin2D, cells a side": ("PDE-Lin2D-v0", lambda size: {"cells": size}, (32, 103)),
    "Allen-Cahn, cells": ("AllenCahn-v0", lambda size: {"cells": size}, (200, 2000)),
    "Uncertain bar, cells": ("UncertainBar-v0", lambda size: {"cells": size}, (100, 1000)),
    "Uncertain bar, sensors": ("UncertainBar-v0", lambda size: {"sensors": np.linspace(0.1, 0.4, size)}, (30,)),
    "Kuramoto-Sivashinsky, actuators": ("KuramotoSivashinsky-v0", lambda size: {"length": size / 0.36}, (18, 180)),
    "Lin1D, logged steps": ("PDE-Lin1D-v0", lambda size: {}, (5000, 50_000)),
}


def measure(name, size):
    env_id, options, _ = CASES[name]
    env = gym.make(env_id, **options(size))
    episodes = log(env, Proportional(env, 1, 0), 0, size) if "logged" in name else None
    started = cpu_clock()
    if episodes:
        model = HJDQN.from_episodes("PDECnnPolicy", episodes, env.action_space, dt=env.unwrapped.dt, seed=0)
    else:
        model = HJDQN("PDECnnPolicy", env, seed=0).learn(STEPS)
    training, observation = cpu_clock() - started, env.reset()[0]
    acting = partial(model.predict, observation, model.predict(observation)[1]), exported_step(model, observation)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.zip")
        files = [partial(report, model, env, folder), partial(model.save, path), partial(HJDQN.load, path)]
        files.append(partial(model.export, path.with_suffix(".onnx")))
        return [training, *seconds(*files, rounds=1), *seconds(*acting, calls=200)]


if __name__ == "__main__":
    jobs = [(name, size) for name, (*_, sizes) in CASES.items() for size in sizes]
    results = run_all(measure, jobs, "growth", arguments(__doc__))
    rows = [[name, f"{size:,}", *map(in_units, times)] for (name, size), times in results.items()]
    table(["Case", "Size", "Training", "`report`", "`save`", "`load`", "`export`", "`predict`", "ONNX step"], rows)
