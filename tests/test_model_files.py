import io
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from helpers import QUICK, everything_in
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from pde_envs import PDEEnv, rollout
from sb3_hjdqn import HJDQN
from sb3_hjdqn.experiments import score
from sb3_hjdqn.policies import PDECnnPolicy

DATA = Path(__file__).parent / "data"


@pytest.fixture
def saved(trained, tmp_path):
    trained.save(tmp_path / "model")
    return tmp_path / "model.zip"


@pytest.mark.parametrize(
    ("policy", "version"), [("PDECnnPolicy", 1), ("MlpPolicy", 1), ("QuadraticPolicy", 1), ("PDECnnPolicy", 2)]
)
def test_a_model_of_each_format_acts_and_trains_as_when_it_was_saved(policy, version, monkeypatch):
    monkeypatch.setitem(HJDQN.policy_aliases[policy].options, "features", 7)  # a later change of default
    expected = json.loads((DATA / f"models_v{version}.json").read_text())[policy]
    env = PDEEnv(DATA / "operators_v1.npz")
    model = HJDQN.load(DATA / f"{policy}_v{version}.zip", env)
    np.testing.assert_allclose(rollout(model, env, steps=5, seed=0).controls[:, 0], expected["controls"], atol=0.02)
    np.testing.assert_allclose(model.q_values([0.5, 1.0], [[-4.0], [7.0]]), expected["q_values"], rtol=1e-4)
    model.load_replay_buffer(DATA / "replay_buffer_v1.pkl")
    if version == 1:
        assert everything_in(model.replay_buffer).rewards.sum() == pytest.approx(expected["stored_rewards"])
    assert (model.update.resume_search, model.policy.q_net.encoder.misses_much) == (version > 1, version == 1)
    updates = model._n_updates
    assert model.learn(20)._n_updates == updates + 10


def test_a_loaded_model_acts_identically_in_a_process_without_pde_envs(trained, saved, env):
    observation = env.reset()[0]
    program = (
        "import sys; sys.modules['pde_envs'] = None\n"
        "from sb3_hjdqn import HJDQN\n"
        f"print(HJDQN.load(sys.argv[1]).predict({observation.tolist()})[0].tolist())"
    )
    output = subprocess.run([sys.executable, "-c", program, saved], capture_output=True, text=True, check=True).stdout
    assert json.loads(output) == trained.predict(observation)[0].tolist()


def test_a_model_and_its_policy_also_save_to_streams_and_alone(trained, env, tmp_path):
    stream, observation = io.BytesIO(), env.reset()[0]
    trained.save(stream)
    trained.policy.save(tmp_path / "policy")
    for loaded in (HJDQN.load(stream), PDECnnPolicy.load(tmp_path / "policy")):
        np.testing.assert_array_equal(loaded.predict(observation)[0], trained.predict(observation)[0])


@pytest.mark.parametrize("with_buffer", [False, True])
def test_continued_training_keeps_what_was_learned(trained, saved, env, with_buffer):
    model = HJDQN.load(saved, make_vec_env("PDE-Lin1D-v0", 2))
    if with_buffer:
        trained.save_replay_buffer(saved.with_name("buffer"))
        model.load_replay_buffer(saved.with_name("buffer"))
        th.testing.assert_close(everything_in(model.replay_buffer)[1:7], everything_in(trained.replay_buffer)[1:7])
    model.learn(400, reset_num_timesteps=with_buffer is False)
    assert model._n_updates == trained._n_updates + 200 and model.hold == trained.hold
    assert score(model, env).cost_ratio < 1.1


def test_a_model_saved_during_the_warm_up_goes_on_to_learn(env, tmp_path):
    HJDQN("PDECnnPolicy", env).learn(20).save(tmp_path / "early")
    assert HJDQN.load(tmp_path / "early", env, hold=2).learn(600).hold == 2


def test_another_dt_is_refused_unless_it_is_asked_for(trained, saved):
    finer = gym.make("PDE-Lin1D-v0", dt=0.005)
    for attempt in (lambda: HJDQN.load(saved, finer), lambda: HJDQN.load(saved).set_env(finer)):
        with pytest.raises(ValueError, match=r"trained with dt=0.01, but the environment has dt=0.005"):
            attempt()
    model = HJDQN.load(saved, finer, dt=0.005)
    assert model.policy.reach == trained.policy.reach / 2 and score(model, finer).cost_ratio < 1.1


@pytest.mark.dolfinx
def test_other_observation_points_are_refused(saved):
    with pytest.raises(ValueError, match="other points"):
        HJDQN.load(saved, gym.make("PDE-Lin1D-v0", sensors=np.linspace(-0.5, 0.5, 201)))


def test_damaged_and_newer_files_are_refused_by_name(trained, saved, env, tmp_path):
    content = saved.read_bytes()
    (tmp_path / "cut.zip").write_bytes(content[:-100])
    (tmp_path / "flipped.zip").write_bytes(content[:50_000] + bytes([content[50_000] ^ 1]) + content[50_001:])
    with zipfile.ZipFile(tmp_path / "newer.zip", "w") as archive:
        archive.writestr("data", json.dumps({"format_version": 99}))
    for name, message in [("cut", "damaged"), ("flipped", "damaged"), ("newer", "format version 99")]:
        with pytest.raises(ValueError, match=f"{name}.zip .*{message}"):
            HJDQN.load(tmp_path / name)
    (tmp_path / "cut.pkl").write_bytes((DATA / "replay_buffer_v1.pkl").read_bytes()[:-50])
    for path, message in [
        (tmp_path / "cut.pkl", "cannot read .*cut.pkl"),
        (DATA / "replay_buffer_v1.pkl", "other spaces"),
    ]:
        with pytest.raises(ValueError, match=message):
            HJDQN("MlpPolicy", env).load_replay_buffer(path)


def test_a_failed_save_leaves_the_earlier_file_whole(saved, env, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    content, model = saved.read_bytes(), HJDQN("MlpPolicy", env, **QUICK)
    with monkeypatch.context() as patched:
        patched.setattr(th, "save", full_disk)
        with pytest.raises(OSError, match="No space"):
            model.save(saved)
    model.policy.q_net.bias.data[0] = np.nan
    with pytest.raises(ValueError, match="no longer finite"):
        model.save(saved)
    assert saved.read_bytes() == content and list(saved.parent.iterdir()) == [saved]


@pytest.mark.parametrize("algo", ["hjdqn", "td3"])
def test_a_kill_during_a_save_of_the_command_leaves_the_earlier_file_whole(algo, tmp_path):
    program = f"""
import os, signal, torch
from sb3_hjdqn.experiments.zoo.patches import atomic_saves
from sb3_hjdqn.experiments.zoo.algorithms import ALGOS
model = ALGOS[{algo!r}]("MlpPolicy", "Pendulum-v1", buffer_size=10)
torch.save = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
with atomic_saves():
    model.save("model")
"""
    (tmp_path / "model.zip").write_text("the earlier file")
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path).returncode == -9
    assert (tmp_path / "model.zip").read_text() == "the earlier file"


def test_a_model_acts_as_before_with_its_saved_normalisation(tmp_path):
    training = VecNormalize(make_vec_env("PDE-Lin1D-v0"))
    model = HJDQN("PDECnnPolicy", training, **QUICK).learn(200)
    model.save(tmp_path / "model")
    training.save(tmp_path / "statistics.pkl")
    restored = VecNormalize.load(tmp_path / "statistics.pkl", make_vec_env("PDE-Lin1D-v0"))
    assert score(HJDQN.load(tmp_path / "model"), restored) == score(model, gym.make("PDE-Lin1D-v0"))
