"""Controllers from logs alone, and one for a range of parameters: `python benchmarks/to_a_plant.py`."""

import sys
import time
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
from accuracy import FIRST_SEED
from harness import arguments, run_all, table
from plants import PLANTS

from pde_envs import PDEEnv
from sb3_hjdqn import HJDQN
from sb3_hjdqn.experiments import score

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import uncertain_bar

LOGGED_STEPS, NOISE = 5000, 0.1  # the noise is a share of half the range
LOGGED = {  # the plant, and the gain and the set-point of the controller that is logged
    "steel bar, 3 sensors": (partial(PDEEnv, PLANTS["steel bar, 3 sensors"]), 20, 600),
    "Lin1D": (partial(gym.make, "PDE-Lin1D-v0"), 1, 0),
    "Allen-Cahn": (partial(gym.make, "AllenCahn-v0"), 2, 0),
}


class Proportional:
    """Each actuator answers the mean of what is observed on it."""

    def __init__(self, env, gain, set_point):
        profiles = np.asarray(env.unwrapped.actuator_profiles, float)
        self.means, self.space = profiles / profiles.sum(axis=1, keepdims=True), env.action_space
        self.gain, self.set_point = gain, set_point

    def predict(self, observation, *args, noise=0.0, **kwargs):
        control = self.gain * (self.set_point - self.means @ observation) + noise
        return np.clip(control, self.space.low, self.space.high), None


def log(env, controller, seed, steps=LOGGED_STEPS):
    rng, space, episodes = np.random.default_rng(seed), env.action_space, []
    length = env.unwrapped.episode_steps
    for first in range(0, steps, length):
        observations, actions, rewards = [env.reset(seed=int(rng.integers(2**31)))[0]], [], []
        for _ in range(min(length, steps - first)):
            noise = rng.normal(0, NOISE * (space.high - space.low) / 2)
            actions.append(controller.predict(observations[-1], noise=noise)[0])
            observation, reward, *_ = env.step(actions[-1])
            observations.append(observation)
            rewards.append(reward)
        episodes.append({"observations": observations, "actions": actions, "rewards": rewards})
    return episodes


def from_logs(name, seed):
    make, *law = LOGGED[name]
    env = make()
    logged = Proportional(env, *law)
    episodes, started = log(env, logged, seed), time.process_time()
    model = HJDQN.from_episodes("PDECnnPolicy", episodes, env.action_space, dt=env.unwrapped.dt, seed=seed)
    return time.process_time() - started, score(model, env).cost_ratio, score(logged, env).cost_ratio


def over_a_range(seed):
    env, started = PDEEnv(uncertain_bar.bar), time.process_time()
    model = HJDQN("PDECnnPolicy", env, seed=seed).learn()
    seconds, result = time.process_time() - started, score(model, env)
    return seconds, result.median_cost_ratio, result.worst_cost_ratio


if __name__ == "__main__":
    options = arguments(__doc__, seeds=3)
    seeds = range(FIRST_SEED, FIRST_SEED + options.seeds)
    results = run_all(over_a_range, [(seed,) for seed in seeds], "range", options)
    rows = [[seed, f"{median:.3f}", f"{worst:.3f}", f"{cpu:.0f}"] for (seed,), (cpu, median, worst) in results.items()]
    table(["Seed", "Median of 20 draws", "Worst", "CPU seconds"], rows)

    results, rows = run_all(from_logs, [(name, seed) for name in LOGGED for seed in seeds], "logs", options), []
    for name in LOGGED:
        seconds, ratios, logged = zip(*(results[name, seed] for seed in seeds), strict=True)
        rows.append([name, f"{logged[0]:.2f}", " ".join(f"{each:.3f}" for each in ratios), f"{np.median(seconds):.0f}"])
    table(["Plant", "The logged controller, without its noise", "Learned, each seed", "CPU seconds"], rows)
