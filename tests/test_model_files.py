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
from helpers import QUICK, Delayed, everything_in
from stable_baselines3 import TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from pde_envs import PDEEnv, rollout
from sb3_hjdqn import HJDQN, PublishedHJDQN
from sb3_hjdqn.experiments import rivals, score
from sb3_hjdqn.policies import PDECnnPolicy

DATA = Path(__file__).parent / "data"
RELEASED = json.loads((DATA / "release_0.3.0.json").read_text())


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
    assert model.update.resume_search == (version > 1)
    updates = model._n_updates
    assert model.learn(20)._n_updates == updates + 10


@pytest.mark.dolfinx
@pytest.mark.parametrize(
    ("name", "file", "algorithm"),
    [
        *[(name, f"{name}_v2.zip", HJDQN) for name in ("convolving", "dense", "warming_up")],
        ("published", "published_v2.zip", PublishedHJDQN),
        ("rival", "rival_v1.zip", rivals.TD3),
        ("rival", "rival_v1.zip", TD3),
    ],
)
def test_each_kind_of_model_of_release_0_3_0_acts_as_then_and_trains_on(name, file, algorithm, tmp_path):
    expected, env = RELEASED[name], gym.make("PDE-Lin1D-v0", cells=20, horizon=0.5)
    algorithm.load(DATA / file).save(tmp_path / "again")
    for path in (DATA / file, tmp_path / "again"):
        model = algorithm.load(path, env)
        np.testing.assert_allclose(rollout(model, env, steps=5).controls, expected["controls"], atol=0.02)
        if name != "rival":
            found = model.q_values(env.reset()[0], [[-4.0, 0, 1], [7.0, 2, -3]])
            np.testing.assert_allclose(found, expected["q_values"], rtol=1e-4)
    updates = model._n_updates
    assert model.learn({"warming_up": 700, "rival": 120}.get(name, 12))._n_updates > updates


def test_a_prioritised_buffer_of_format_1_keeps_its_transitions_and_priorities():
    expected, model = RELEASED["prioritized_buffer"], HJDQN.load(DATA / "convolving_v2.zip")
    model.load_replay_buffer(DATA / "prioritized_buffer_v1.pkl")
    buffer = model.replay_buffer
    found = buffer.size(), everything_in(buffer).rewards.sum().item(), buffer._sums[1]
    assert found == pytest.approx((expected["size"], expected["rewards"], expected["priorities"]))
    assert buffer.draw(8, model.policy.observer).weights.mean() == pytest.approx(1)


@pytest.mark.parametrize("name", ["filtering", "identified"])
def test_a_model_of_format_3_acts_and_trains_as_when_it_was_saved(name):
    expected, env = json.loads((DATA / "models_v3.json").read_text())[name], PDEEnv(DATA / "operators_v1.npz")
    env = env if name == "identified" else Delayed(env)
    model = HJDQN.load(DATA / f"{name}_v3.zip", env)
    np.testing.assert_allclose(rollout(model, env, steps=8, seed=0).controls[:, 0], expected, atol=0.02)
    if name == "filtering":
        model.load_replay_buffer(DATA / "replay_buffer_v2.pkl")
        assert len(model.replay_buffer.fitted) > 50 and model.policy.observer.has_memory
        updates = model._n_updates
        assert model.learn(20)._n_updates == updates + 10


def test_load_takes_the_policy_kwargs_that_the_model_was_built_with_and_no_others(env, tmp_path):
    built_with = {"net_arch": (8, 4), "activation_fn": th.nn.Tanh, "optimizer_kwargs": None}
    HJDQN("MlpPolicy", env, policy_kwargs=built_with).save(tmp_path / "model")
    assert HJDQN.load(tmp_path / "model", policy_kwargs=built_with).policy.q_net.layers[0].shape == (8, 4)
    with pytest.raises(ValueError, match=r"net_arch=\[8\], but the model was built with"):
        HJDQN.load(tmp_path / "model", policy_kwargs={"net_arch": [8]})


def test_a_new_model_takes_over_the_parameters_of_a_trained_one(trained, saved, env):
    observation = env.reset()[0]
    for source in (saved, trained.get_parameters()):
        model = HJDQN("PDECnnPolicy", env)
        model.set_parameters(source)
        np.testing.assert_array_equal(model.predict(observation)[0], trained.predict(observation)[0])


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
def test_continued_q_learning_keeps_what_was_learned(q_learned, saved, env, with_buffer):
    trained = q_learned
    trained.save(saved)
    model = HJDQN.load(saved, make_vec_env("PDE-Lin1D-v0", 2))
    if with_buffer:
        trained.save_replay_buffer(saved.with_name("buffer"))
        model.load_replay_buffer(saved.with_name("buffer"))
        th.testing.assert_close(everything_in(model.replay_buffer)[1:7], everything_in(trained.replay_buffer)[1:7])
    model.learn(400, reset_num_timesteps=with_buffer is False)
    assert model._n_updates == trained._n_updates + 200 and model.hold == trained.hold
    assert score(model, env).cost_ratio < 1.1


def test_a_few_further_steps_leave_an_identified_start_and_more_fit_it_to_a_changed_plant(trained, saved, env):
    model = HJDQN.load(saved, env).learn(400)
    assert rollout(model, env).cost == rollout(trained, env).cost
    reversed_wires = gym.wrappers.TransformAction(env, np.negative, env.action_space)
    assert score(HJDQN.load(saved, reversed_wires).learn(3200), reversed_wires).cost_ratio < 1.5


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


def as_if_from_python_3_12(model, path):
    model.save(path.with_name("own.zip"))
    with zipfile.ZipFile(path.with_name("own.zip")) as own, zipfile.ZipFile(path, "w") as other:
        for name in own.namelist():
            other.writestr(name, "- Python: 3.12.13" if name == "system_info.txt" else own.read(name))
    return path


def test_a_schedule_from_another_python_is_never_run_and_the_controller_is_whole(tmp_path):
    model = HJDQN("MlpPolicy", "Pendulum-v1", learning_rate=lambda left: 0.5 * left, seed=0).learn(120)
    path, observation = as_if_from_python_3_12(model, tmp_path / "other.zip"), np.float32([1, 0, 0.3])
    with pytest.warns(UserWarning, match="pass learning_rate"):
        loaded = HJDQN.load(path)
    assert loaded.lr_schedule(1) == 0.005 and loaded.predict(observation)[0] == model.predict(observation)[0]
    assert HJDQN.load(path, learning_rate=lambda left: 0.25).lr_schedule(1) == 0.25
    assert HJDQN.load(tmp_path / "own.zip").lr_schedule(1) == 0.5


def test_other_code_from_another_python_is_asked_for_by_name(tmp_path):
    settings = {"activation_fn": type("Own", (th.nn.SiLU,), {"extra_repr": lambda self: "own"})}
    path = as_if_from_python_3_12(HJDQN("MlpPolicy", "Pendulum-v1", policy_kwargs=settings), tmp_path / "other.zip")
    with pytest.raises(ValueError, match=r"another version of Python: pass \['policy_kwargs'\] again"):
        HJDQN.load(path)
    assert "Own(own)" in repr(HJDQN.load(path, custom_objects={"policy_kwargs": settings}).policy)
