import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnx
import onnxruntime
import pytest
import torch as th
from helpers import QUICK, Scalar
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from pde_envs import rollout
from sb3_hjdqn import HJDQN, PublishedHJDQN

DATA = Path(__file__).parent / "data"
SOON = {"first_update": 0, "batch_size": 16, "seed": 0}

EPISODES = """
import json, sys
sys.modules["torch"] = None
import gymnasium, numpy as np, onnxruntime, pde_envs

env = gymnasium.make("PDE-Lin1D-v0")
for path in sys.argv[1:]:
    session = onnxruntime.InferenceSession(path)
    memory = np.zeros((1, session.get_inputs()[1].shape[1]), np.float32)
    (observation, _), cost, ended = env.reset(), 0.0, False
    while not ended:
        action, memory = session.run(["action", "next_memory"], {"observation": observation[None], "memory": memory})
        observation, reward, _, ended, _ = env.step(action[0])
        cost -= reward
    print(cost)
"""


def exported(model, folder, **options):
    model.export(folder / "controller.onnx", **options)
    onnx.checker.check_model(folder / "controller.onnx", full_check=True)
    return onnxruntime.InferenceSession(folder / "controller.onnx")


def assert_acts_as_predict(model, session, observations, seen=lambda observation: observation):
    """On a batch, of which the first environment starts a new episode at the last step."""
    count, state = observations.shape[1], None
    memory = np.zeros((count, session.get_inputs()[1].shape[1]), np.float32)
    for step, observation in enumerate(observations.astype(np.float32)):
        starts = (np.arange(count) == 0) & (step == len(observations) - 1) | (step == 0)
        memory[starts] = 0
        action, memory = session.run(None, {"observation": observation, "memory": memory})
        expected, state = model.predict(seen(observation), state, starts)
        assert action.shape == expected.shape
        np.testing.assert_allclose(action, expected, atol=2e-3 * abs(expected).max())


def around(centre, size=1.0):
    return centre + size * np.random.default_rng(0).normal(size=(5, 3, *np.shape(centre)))


def test_an_episode_without_pytorch_costs_what_it_does_under_predict(trained, q_learned, env, tmp_path):
    models = [trained, q_learned, HJDQN("QuadraticPolicy", env, seed=0).learn(400)]
    models += [PublishedHJDQN(policy, env, **SOON).learn(50) for policy in ("PDECnnPolicy", "MlpPolicy")]
    paths = [tmp_path / f"{number}.onnx" for number in range(len(models))]
    for model, path in zip(models, paths, strict=True):
        model.export(path)
    costs = subprocess.check_output([sys.executable, "-c", EPISODES, *paths]).split()
    assert [float(cost) for cost in costs] == pytest.approx([rollout(model, env).cost for model in models], rel=1e-3)
    assert sorted(tmp_path.iterdir()) == paths


@pytest.mark.parametrize("file", sorted(path.name for path in DATA.glob("*_v?.zip") if "rival" not in path.name))
def test_every_stored_model_exports_and_acts_as_under_predict(file, tmp_path):
    model = (PublishedHJDQN if "published" in file else HJDQN).load(DATA / file)
    assert_acts_as_predict(model, exported(model, tmp_path), around(np.zeros(model.observation_space.shape), 0.3))


@pytest.mark.parametrize("activation", ["Tanh", "ReLU", "LeakyReLU", "ELU", "GELU", "Softplus", "Mish"])
def test_the_gradient_is_exported_through_any_activation(activation, tmp_path):
    model = HJDQN("MlpPolicy", Scalar(), policy_kwargs={"activation_fn": getattr(th.nn, activation)}, seed=0)
    for weights in model.policy.q_net.layers:
        th.nn.init.normal_(weights, std=0.1)
    assert_acts_as_predict(model, exported(model, tmp_path), around(np.zeros(1)))


@pytest.mark.parametrize("rule", [{"gradient_at": "previous"}, {"first_control": "zero", "stop_at_peak": False}])
def test_each_control_step_is_exported_with_its_rate_limit(q_learned, env, rule, tmp_path):
    q_learned.save(tmp_path / "model")
    model = HJDQN.load(tmp_path / "model", control_step=rule, lipschitz_constant=50)
    assert_acts_as_predict(model, exported(model, tmp_path), around(env.reset()[0]))


def test_the_published_network_exports_in_two_dimensions(tmp_path):
    env = gym.make("PDE-Lin2D-v0")
    model = PublishedHJDQN("PDECnnPolicy", env, train_freq=4, **SOON).learn(4)
    assert_acts_as_predict(model, exported(model, tmp_path), around(env.reset()[0]))


class Picture(gym.Env):
    observation_space, action_space = gym.spaces.Box(-9, 9, (12, 10)), gym.spaces.Box(-2, 1, (2, 2))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(np.zeros(4))[0], {}

    def step(self, action):
        return self.np_random.normal(size=(12, 10)).astype(np.float32), -float((action**2).sum()), False, False, {}


def test_observations_and_actions_keep_their_shapes(tmp_path):
    options = {"initialisation": "hybrid", "features": 4}
    model = HJDQN("PDECnnPolicy", Picture(), policy_kwargs=options, hold=1, **QUICK).learn(120)
    session = exported(model, tmp_path)
    assert model.policy.observer.details and session.get_inputs()[0].shape == ["batch", 12, 10]
    assert_acts_as_predict(model, session, around(np.zeros((12, 10))))


@pytest.fixture(scope="module")
def normalised():
    env = VecNormalize(make_vec_env(Scalar), clip_obs=1.5)
    return HJDQN("MlpPolicy", env, **QUICK).learn(200), env


def test_the_file_takes_raw_observations_where_the_model_learned_from_normalised_ones(normalised, tmp_path):
    model, env = normalised
    assert_acts_as_predict(model, exported(model, tmp_path), around(np.zeros(1), 3), env.normalize_obs)


def test_a_loaded_model_is_not_exported_without_its_statistics(normalised, tmp_path):
    model, env = normalised
    model.save(tmp_path / "model"), env.save(tmp_path / "statistics.pkl")
    model = HJDQN.load(tmp_path / "model")
    with pytest.raises(ValueError, match="learned from normalised observations"):
        model.export(tmp_path / "controller.onnx")
    session = exported(model, tmp_path, vec_normalize=tmp_path / "statistics.pkl")
    assert_acts_as_predict(model, session, around(np.zeros(1), 3), env.normalize_obs)


def test_a_refused_export_names_its_cause_and_keeps_the_earlier_file(normalised, env, tmp_path, monkeypatch):
    path, model = tmp_path / "controller.onnx", HJDQN("MlpPolicy", env, policy_kwargs={"activation_fn": th.nn.RReLU})
    path.write_text("earlier")
    with pytest.raises(NotImplementedError, match="rrelu"):
        model.export(path)
    with pytest.raises(ValueError, match=r"shape \(1,\), but the model takes \(201,\)"):
        model.export(path, normalised[1])
    with pytest.raises(ValueError, match="must be a VecNormalize"):
        model.export(path, env)
    model.policy.q_net.first.data[0, 0] = np.nan
    with pytest.raises(ValueError, match="no longer finite"):
        model.export(path)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match=r"sb3-hjdqn\[export\]"):
        model.export(path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["earlier"]


def test_an_observation_that_is_not_finite_leaves_the_control_where_it_was(q_learned, env, tmp_path):
    session, observation = exported(q_learned, tmp_path), env.reset()[0][None]
    action, memory = session.run(None, {"observation": observation, "memory": np.zeros((1, 4), np.float32)})
    for bad in (np.nan, np.inf):
        observation[0, 50] = bad
        np.testing.assert_array_equal(session.run(None, {"observation": observation, "memory": memory})[0], action)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_the_recipe_in_sb3s_manual_exports_the_argmax(q_learned, env, tmp_path):
    class Wrapper(th.nn.Module):
        def __init__(self, policy):
            super().__init__()
            self.policy = policy

        def forward(self, observation):
            return self.policy(observation, deterministic=True)

    observation, path = env.reset()[0][None], tmp_path / "policy.onnx"
    th.onnx.export(Wrapper(q_learned.policy).eval(), th.randn(1, 201), path, opset_version=17, input_names=["input"])
    (action,) = onnxruntime.InferenceSession(path).run(None, {"input": observation})
    np.testing.assert_allclose(action, q_learned.predict(observation)[0], atol=0.02)
