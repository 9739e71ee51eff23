"""Lin2D on a fine mesh: time, peak memory and the cost ratio: `python benchmarks/large_mesh.py`."""

import resource
import sys
import time

import gymnasium as gym
from harness import arguments, run_all, table

from pde_envs import rollout
from pde_envs.optimal import optimum
from sb3_hjdqn import HJDQN


def measure(cells, steps):
    results = {}

    def timed(name, function):
        started = time.process_time()
        value = function()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        results[name] = f"{time.process_time() - started:.1f} s, peak so far {peak / 2**30:.2f} GiB"
        return value

    env = timed("gym.make", lambda: gym.make("PDE-Lin2D-v0", cells=cells))
    model = timed(f"learn({steps})", lambda: HJDQN("PDECnnPolicy", env, seed=0).learn(steps))
    cost = timed("one controlled episode", lambda: rollout(model, env).cost)
    best = timed("optimum", lambda: optimum(env).cost)
    return results | {"nodes": len(env.unwrapped.state), "J*": f"{best:.4f}", "cost ratio": f"{cost / best:.4f}"}


if __name__ == "__main__":
    options = arguments(__doc__, cells=256, steps=20_000)
    (results,) = run_all(measure, [(options.cells, options.steps)], "large_mesh", options).values()
    table(["", "Measured"], results.items())
