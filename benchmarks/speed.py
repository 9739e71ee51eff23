"""Speed as ratios against peers, side by side on one thread: `python benchmarks/speed.py`."""

from timing import exported_step, in_units, seconds  # isort: split

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
from dolfinx_peer import DolfinxStepper
from harness import ENVIRONMENTS, arguments, table
from stable_baselines3 import DDPG, TD3
from stable_baselines3.common.vec_env import DummyVecEnv

from pde_envs import PDEEnv, problems
from pde_envs.registration import STANDARD_PROBLEMS
from pde_envs.vector import PDEVecEnv
from sb3_hjdqn import HJDQN, PublishedHJDQN
from sb3_hjdqn.experiments import report

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import steel_bar  # noqa: F401  (registers it)

HJDQN_COMMAND = [sys.executable, "-m", "sb3_hjdqn.experiments.cli"]


def compared(options):
    """Each problem's runs in the `results.csv` of `hjdqn compare`: HJDQN's, and those of each rival."""
    runs = pd.read_csv(options.comparison).query("status == 'finished' and env in @ENVIRONMENTS")
    for env_id, of_env in runs.groupby("env", sort=False):
        yield env_id, of_env.query("algo == 'hjdqn'"), of_env[~of_env.algo.str.startswith("hjdqn")].groupby("algo")


def to_good_ratio(options):
    """A run that never reaches 1.05 counts with its whole time. Rivals that mostly get there rank first."""

    def rank(runs):
        times = runs["seconds_to_1.05"]
        return times.isna().mean() >= 0.5, times.fillna(runs.seconds).median()

    for env_id, ours, rivals in compared(options):
        (never, theirs), algo = min((rank(runs), algo) for algo, runs in rivals)
        yield env_id, algo.upper() + ", whole run: it never gets there" * bool(never), rank(ours)[1], theirs


def whole_run(options):
    for env_id, ours, rivals in compared(options):
        theirs = rivals.seconds.median()
        yield env_id, theirs.idxmin().upper(), ours.seconds.median(), theirs.min()


def reporting(options):
    for env_id in (ENVIRONMENTS[0], "SteelBar-v0"):
        model = HJDQN("PDECnnPolicy", env := gym.make(env_id), seed=0)
        with tempfile.TemporaryDirectory() as folder:
            training, writing = seconds(model.learn, partial(report, model, env, folder), rounds=1)
        yield env_id, "its own `learn()`", writing, training


def update(options):
    for env_id, width in [*((env_id, 64) for env_id in [*ENVIRONMENTS, "Pendulum-v1"]), (ENVIRONMENTS[0], 256)]:
        layers = {"policy_kwargs": {"net_arch": [width, width]}, "buffer_size": 2000, "seed": 0}
        ours = HJDQN("MlpPolicy", env_id, learning_starts=500, **layers).learn(1000)
        peer = DDPG("MlpPolicy", env_id, learning_starts=990, **layers).learn(1000)
        times = seconds(partial(ours.train, 60, 256), partial(peer.train, 60, 256))
        yield env_id, f"DDPG, {width}-{width}, batch 256", *times / 60


def predict(options):
    for env_id in ENVIRONMENTS:
        ours, peer = HJDQN("PDECnnPolicy", env_id, seed=0).learn(2200), TD3("MlpPolicy", env_id, buffer_size=1)
        observation = gym.make(env_id).reset()[0]
        state = ours.predict(observation)[1]
        calls = partial(ours.predict, observation, state), partial(peer.predict, observation, deterministic=True)
        yield env_id, "TD3", *seconds(*calls, calls=1000)


def controllers():
    """One of each kind, trained just long enough to have its final form."""
    model_free = {"learning_starts": 300, "seed": 0, "policy_kwargs": {"initialisation": "pca"}}
    for env_id in ENVIRONMENTS:
        yield f"{env_id}, identified", HJDQN("PDECnnPolicy", env_id, learning_starts=800, seed=0).learn(400)
        yield f"{env_id}, learned", HJDQN("PDECnnPolicy", env_id, **model_free).learn(400)
    sensors = gym.make("PDE-Lin1D-v0", sensors=[-0.5, 0, 0.5], measurement_noise=0.1)
    model = HJDQN("PDECnnPolicy", sensors, learning_starts=1000, seed=0).learn(1000)
    model.policy.q_net.layers[-1].data.normal_(std=1e-3)  # as after Q-learning: an MLP that is zero costs nothing
    assert model.policy.observer.has_memory
    yield "three sensors, learned", model
    ring = gym.make("KuramotoSivashinsky-v0", length=100)
    yield "36 actuators, local Q", HJDQN("PDECnnPolicy", ring, **model_free).learn(400)
    for env_id in ENVIRONMENTS[:2]:
        yield f"{env_id}, published", PublishedHJDQN("PDECnnPolicy", env_id, seed=0)


def exported(options):
    """A step of the ONNX file."""
    for name, model in controllers():
        peer, (observation,) = TD3("MlpPolicy", model.env, buffer_size=1), model.env.reset()
        calls = exported_step(model, observation), partial(peer.predict, observation, deterministic=True)
        yield name, "TD3's predict", *seconds(*calls, calls=500)


def step(options):
    for env_id, name in STANDARD_PROBLEMS.items():
        env, peer = gym.make(env_id), DolfinxStepper(getattr(problems, name))
        steps = env.unwrapped.episode_steps
        controls = np.sin(np.outer(np.arange(steps) * 0.01, 1 + np.arange(env.action_space.shape[0])))

        def episode(stepper, controls=controls):
            stepper.reset()
            for control in controls:
                stepper.step(control)

        times = seconds(partial(episode, env), partial(episode, peer), rounds=5)
        np.testing.assert_allclose(env.unwrapped.state, peer.state.x.array[peer.order], atol=1e-6)
        yield env_id, type(peer.solver).__name__, *times / steps


def vector_step(options):
    for env_id in ENVIRONMENTS:
        ours = PDEVecEnv(env_id, 64)
        peer = DummyVecEnv([partial(PDEEnv, ours.envs[0].operators)] * 64)
        actions = np.random.default_rng(0).uniform(-3, 3, (64, *ours.action_space.shape))
        ours.reset(), peer.reset()
        times = seconds(partial(ours.step, actions), partial(peer.step, actions), calls=25)
        np.testing.assert_allclose(ours.get_attr("state"), peer.get_attr("state"), atol=1e-7)
        yield env_id, "DummyVecEnv", *times


def start(options):
    run = partial(subprocess.run, check=True, capture_output=True)
    peer = partial(run, [sys.executable, "-c", "import gymnasium"])
    for name, command in [
        ("import pde_envs", [sys.executable, "-c", "import pde_envs"]),
        ("hjdqn --help", [*HJDQN_COMMAND, "--help"]),
    ]:
        yield name, "import gymnasium", *seconds(partial(run, command), peer, rounds=11)


PARTS = {
    part.__name__: part
    for part in (to_good_ratio, whole_run, reporting, update, predict, exported, step, vector_step, start)
}

if __name__ == "__main__":
    comparison = Path(__file__).parent / "results" / "comparison" / "results.csv"
    options = arguments(__doc__, parts=list(PARTS), comparison=comparison)
    rows = [
        [name, case, peer, in_units(ours), in_units(theirs), f"{theirs / ours:.2f}"]
        for name in options.parts
        for case, peer, ours, theirs in PARTS[name](options)
    ]
    table(["What", "Case", "Peer", "Ours", "Peer's", "Times faster"], rows)
