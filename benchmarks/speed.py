"""Speed as ratios against peers, side by side on one thread: `python benchmarks/speed.py`."""

import os

os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pandas as pd
from dolfinx_peer import DolfinxStepper
from harness import ENVIRONMENTS, arguments, table
from stable_baselines3 import DDPG, TD3
from stable_baselines3.common.vec_env import DummyVecEnv

from pde_envs import PDEEnv, problems
from pde_envs.optimal import optimum
from pde_envs.registration import STANDARD_PROBLEMS
from pde_envs.vector import PDEVecEnv
from sb3_hjdqn import HJDQN, PublishedHJDQN
from sb3_hjdqn.experiments import report

TEN_TIMES_THE_NODES = dict(zip(ENVIRONMENTS, (2000, 103, 2000), strict=True))  # in cells per side
HJDQN_COMMAND = [sys.executable, "-m", "sb3_hjdqn.experiments.cli"]


def cpu_clock():
    """Of this process and its finished children. Unlike the wall clock, it stands while other programs run."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def seconds(*functions, calls=1, rounds=7):
    """Each function's median time per call. They take turns, so that a change in the machine's speed meets all."""
    times = np.empty((rounds, len(functions)))
    for turn, index in np.ndindex(times.shape):
        started = cpu_clock()
        for _ in range(calls):
            functions[index]()
        times[turn, index] = (cpu_clock() - started) / calls
    return np.median(times, axis=0)


def to_good_ratio(options):
    """From the `results.csv` of `hjdqn compare`. A run that never reaches 1.05 counts with its whole time."""
    runs = pd.read_csv(options.comparison).query("status == 'finished' and algo != 'hjdqn-published'")
    runs["time"], runs["never"] = runs["seconds_to_1.05"].fillna(runs.seconds), runs["seconds_to_1.05"].isna()
    for env_id, of_env in runs.groupby("env", sort=False):
        found = of_env.groupby("algo").agg(time=("time", "median"), never=("never", "mean"))
        rivals = found.drop("hjdqn")
        best = (rivals[rivals.never < 0.5] if (rivals.never < 0.5).any() else rivals).time.idxmin()
        whole = ", whole run: it never gets there" if rivals.never[best] >= 0.5 else ""
        yield env_id, f"{best.upper()}{whole}", found.time["hjdqn"], found.time[best]


def learn(options):
    for env_id in ENVIRONMENTS:
        ours = HJDQN("PDECnnPolicy", env_id, seed=0)
        peer = TD3("MlpPolicy", env_id, batch_size=128, buffer_size=20_000, policy_kwargs={"net_arch": [256, 256]})
        yield env_id, "TD3, 256-256", *seconds(ours.learn, partial(peer.learn, 20_000), rounds=1)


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
    threads = onnxruntime.SessionOptions()
    threads.intra_op_num_threads = 1
    for name, model in controllers():
        with tempfile.TemporaryDirectory() as folder:
            model.export(path := Path(folder, "controller.onnx"))
            session = onnxruntime.InferenceSession(path, threads)
        peer, observations = TD3("MlpPolicy", model.env, buffer_size=1), model.env.reset()
        inputs = {"observation": observations, "memory": np.zeros((1, session.get_inputs()[1].shape[1]), "f")}
        inputs["memory"] = session.run(None, inputs)[1]
        calls = partial(session.run, None, inputs), partial(peer.predict, observations[0], deterministic=True)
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


def growth():
    """Seconds at the standard size, and at ten times the nodes."""
    rows = []
    for env_id, fine in TEN_TIMES_THE_NODES.items():
        for cells in (None, fine):
            with tempfile.TemporaryDirectory() as folder:
                env, path = gym.make(env_id, cells=cells), Path(folder, "model.zip")
                model = HJDQN("PDECnnPolicy", env, seed=0)
                steps = [partial(model.learn, 3000), partial(optimum, env), partial(report, model, env, folder)]
                times = seconds(*steps, partial(model.save, path), partial(HJDQN.load, path), rounds=1)
                flags = (
                    f"compare --algos hjdqn --envs {env_id} --seeds 1 -n 4 --env-kwargs cells:{cells} --out {folder}"
                )
                compare = partial(subprocess.run, [*HJDQN_COMMAND, *flags.split()], check=True, capture_output=True)
                times = [*times, *seconds(compare, compare, rounds=1)]
            rows.append([env_id, f"{len(env.unwrapped.state):,}", *(f"{each:.2f}" for each in times)])
    names = ["`learn(3000)`", "`optimum`", "`report`", "`save`", "`load`", "`compare`, one empty run", "the same again"]
    table(["Problem", "Nodes", *names], rows)


def in_units(value):
    unit, size = ("s", 1) if value >= 0.5 else ("ms", 1e-3) if value >= 5e-4 else ("µs", 1e-6)
    return f"{value / size:.3g} {unit}"


PARTS = {part.__name__: part for part in (to_good_ratio, learn, update, predict, exported, step, vector_step, start)}

if __name__ == "__main__":
    comparison = Path(__file__).parent / "results" / "comparison" / "results.csv"
    options = arguments(__doc__, parts=[*PARTS, "growth"], comparison=comparison)
    rows = [
        [name, case, peer, in_units(ours), in_units(theirs), f"{theirs / ours:.2f}"]
        for name in options.parts
        if name != "growth"
        for case, peer, ours, theirs in PARTS[name](options)
    ]
    if rows:
        table(["What", "Case", "Peer", "Ours", "Peer's", "Times faster"], rows)
    if "growth" in options.parts:
        growth()
