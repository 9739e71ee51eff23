import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import optuna
import pytest
import yaml

from sb3_hjdqn import HJDQN, PublishedHJDQN
from sb3_hjdqn.experiments import figures
from sb3_hjdqn.experiments.cli import main
from sb3_hjdqn.experiments.scoring import read_curve
from sb3_hjdqn.experiments.zoo.runs import load_run

RUN = Path("logs/hjdqn/PDE-Lin1D-v0_1")
MODEL = RUN / "PDE-Lin1D-v0.zip"
SHORT = "--env-kwargs horizon:0.2 --verbose 0"
TIME_FEATURE = "sb3_contrib.common.wrappers.TimeFeatureWrapper"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def hjdqn(command):
    assert main(["--traceback", *command.split()]) == 0


def metrics(folder):
    with patch.object(figures, "png", return_value=b""):  # most of a report's time, and test_report.py looks at them
        hjdqn(f"report {folder}")
    return json.loads((Path(folder) / "report" / "metrics.json").read_text())


@pytest.mark.parametrize("algo", ["hjdqn", "hjdqn-linear", "hjdqn-published", "ddpg", "td3", "sac", "crossq"])
def test_each_algorithm_trains_from_its_packaged_file_and_is_reported_as_it_was_trained(algo, capsys):
    hjdqn(f"train --algo {algo} --env PDE-Lin1D-v0 -n 60 {SHORT} -params learning_starts:40 batch_size:16 train_freq:4")
    assert str(Path(__file__).parents[1] / "hyperparams" / f"{algo}.yml") in capsys.readouterr().out
    folder = Path(f"logs/{algo}/PDE-Lin1D-v0_1")
    curve, found = read_curve(folder / "cost_ratio.csv"), metrics(folder)
    assert len(curve) == 20 and curve[-1]["steps"] == 60
    assert found["cost"] == pytest.approx(curve[-1]["cost"], rel=1e-6) and found["optimal_cost"] < 200
    hjdqn(f"enjoy --algo {algo} --env PDE-Lin1D-v0 -n 20")
    assert f"Episode Reward: {-found['cost']:.2f}" in capsys.readouterr().out


@pytest.mark.filterwarnings("ignore:No optimum")
def test_hjdqn_trains_on_an_environment_that_is_no_pde():
    hjdqn("train --env Pendulum-v1 -n 10 --env-kwargs max_episode_steps:3")
    assert type(HJDQN.load("logs/hjdqn/Pendulum-v1_1/Pendulum-v1").policy).__name__ == "MlpPolicy"


def test_the_published_settings_differ_by_problem():
    for env_id, expected in [("PDE-Lin1D-v0", (10, 1e-6, 1)), ("AllenCahn-v0", (5, 1e-3, 0.1))]:
        hjdqn(f"train --algo hjdqn-published --env {env_id} -n 1 {SHORT}")
        model = PublishedHJDQN.load(f"logs/hjdqn-published/{env_id}_1/{env_id}")
        assert (model.lipschitz_constant, model.tau, model.sigma, model.batch_size) == (*expected, 512)
        assert model.policy.optimizer.param_groups[0]["lr"] == 0.01


def test_a_conf_file_as_people_type_it_wins_and_its_env_kwargs_reach_evaluation():
    text = "PDE-Lin1D-v0:\n  policy: MlpPolicy\n  n_timesteps: 2e2\n  learning_rate: 1e-3\n  buffer_size: 1e4\n"
    text += "  learning_starts: '100'\n  frame_stack: 2\n  update: {residual: 2.5e-1}\n  env_kwargs: {horizon: 1e-1}\n"
    Path("mine.yml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    hjdqn("train --conf-file mine.yml --eval-freq 100 --save-freq 100")
    model = HJDQN.load(MODEL)
    assert (type(model.policy).__name__, model.buffer_size, model.update.residual) == ("MlpPolicy", 10_000, 0.25)
    assert model.lr_schedule(1) == 1e-3
    assert (np.load(RUN / "evaluations.npz")["ep_lengths"] == 10).all()
    assert (RUN / "best_model.zip").exists() and HJDQN.load(RUN / "rl_model_100_steps.zip").num_timesteps == 100
    assert metrics(RUN)["cost"] == pytest.approx(read_curve(RUN / "cost_ratio.csv")[-1]["cost"])


@pytest.mark.parametrize("algo", ["hjdqn", "td3"])
def test_two_tuning_workers_with_one_seed_share_a_study_and_draw_different_trials(algo):
    Path("mine.yml").write_text(
        "default: {policy: MlpPolicy, n_timesteps: 30, learning_starts: 25, buffer_size: 100,"
        " policy_kwargs: 'dict(activation_fn=nn.Tanh)'}"
    )
    study = f"--algo {algo} --conf-file mine.yml --storage sqlite:///study.db --study-name s --seed 1 {SHORT}"
    for _ in range(2):
        hjdqn(f"train {study} --optimize --n-trials 1 --eval-episodes 1 --no-optim-plots")
    first, second = optuna.load_study(study_name="s", storage="sqlite:///study.db").trials
    assert first.params != second.params and first.value < 0
    hjdqn(f"train {study} --trial-id 0")
    config = yaml.unsafe_load(Path(f"logs/{algo}/PDE-Lin1D-v0_1/PDE-Lin1D-v0/config.yml").read_text())
    assert config["tau"] == first.params["tau"] and "Tanh" in str(config["policy_kwargs"])


@pytest.mark.dolfinx
def test_a_users_problem_is_trained_further_and_reported_from_another_folder(tmp_path):
    shutil.copy(Path(__file__).parents[1] / "examples" / "burgers.py", "my_problem.py")
    command = [sys.executable, "-P", "-m", "sb3_hjdqn.experiments.cli"]
    subprocess.run([*command, *f"train --env Burgers-v0 --gym-packages my_problem -n 20 {SHORT}".split()], check=True)
    again = "main('train -i hjdqn/Burgers-v0_1/Burgers-v0.zip -n 4'.split()) or main(['report', 'hjdqn/Burgers-v0_1'])"
    subprocess.run([sys.executable, "-c", f"from {command[-1]} import main; exit({again})"], cwd="logs", check=True)
    found = json.loads(Path("logs/hjdqn/Burgers-v0_1/report/metrics.json").read_text())
    assert found["optimum"] == "best control sequence" and found["optimal_cost"] < found["uncontrolled_cost"]


@pytest.mark.parametrize("algo", ["hjdqn", "td3"])
def test_a_dot_in_the_environments_name_costs_no_model(algo, monkeypatch, capsys):
    name = "Heat-nu0.1-v0"
    monkeypatch.setitem(gym.registry, name, replace(gym.spec("PDE-Lin1D-v0"), id=name))
    hjdqn(f"train --algo {algo} --env {name} -n 8 --save-freq 4 --eval-freq 4 {SHORT} -params normalize:True")
    folder = Path(f"logs/{algo}/{name}_1")
    cost = metrics(folder)["cost"]
    assert cost == pytest.approx(read_curve(folder / "cost_ratio.csv")[-1]["cost"])
    for which in ("--load-best", "--load-checkpoint 4", ""):
        capsys.readouterr()
        hjdqn(f"enjoy --algo {algo} --env {name} -n 20 --no-render {which}")
    assert f"Episode Reward: {-cost:.2f}" in capsys.readouterr().out
    hjdqn(f"train --trained-agent {folder / name}.zip -n 4")
    assert Path(f"logs/{algo}/{name}_2/{name}.zip").is_file()


@pytest.mark.parametrize(
    ("algo", "flags", "steps", "size"),
    [
        ("hjdqn", "-params learning_starts:20 frame_stack:2 normalize:True", 20, 402),
        ("sac", "-params learning_starts:20 frame_stack:2 normalize:True", 20, 402),
        ("ppo", "--conf-file ppo.yml -params frame_stack:2 normalize:True", 20, 402),
        ("hjdqn", "--env-kwargs max_episode_steps:7", 7, 201),
        ("hjdqn", f"-params learning_starts:20 env_wrapper:{TIME_FEATURE}", 20, 202),
    ],
)
def test_a_wrapped_run_is_enjoyed_and_reported_as_it_was_trained(algo, flags, steps, size, capsys):
    Path("ppo.yml").write_text("default: {policy: MlpPolicy, n_steps: 20, batch_size: 20, n_epochs: 1}")
    hjdqn(f"train --algo {algo} -n 40 --eval-freq 20 --eval-episodes 1 {SHORT} {flags}")
    folder = Path(f"logs/{algo}/PDE-Lin1D-v0_1")
    assert load_run(folder)[0].observation_space.shape == (size,)
    assert (np.load(folder / "evaluations.npz")["ep_lengths"] == steps).all()
    found, last = metrics(folder), read_curve(folder / "cost_ratio.csv")[-1]
    assert [found[name] for name in ("cost", "cost_ratio")] == pytest.approx([last["cost"], last["cost_ratio"]])
    hjdqn(f"enjoy --algo {algo} -n 20 --no-render")
    assert f"Episode Reward: {-found['cost']:.2f}\nEpisode Length {steps}" in capsys.readouterr().out


def test_an_exported_run_acts_as_it_is_scored_and_no_wrapper_is_dropped_in_silence(capsys):
    onnxruntime = pytest.importorskip("onnxruntime")
    hjdqn(f"train -n 120 {SHORT} -params normalize:True")
    hjdqn(f"export {RUN}")
    session, env = onnxruntime.InferenceSession(RUN / "controller.onnx"), gym.make("PDE-Lin1D-v0", horizon=0.2)
    observation, memory, cost = env.reset()[0], np.zeros((1, session.get_inputs()[1].shape[1]), np.float32), 0
    for _ in range(20):
        action, memory = session.run(None, {"observation": observation[None], "memory": memory})
        observation, reward, *_ = env.step(action[0])
        cost -= reward
    assert cost == pytest.approx(read_curve(RUN / "cost_ratio.csv")[-1]["cost"], rel=1e-3)
    hjdqn(f"train -n 1 {SHORT} -params frame_stack:2")
    assert main(["export", "logs/hjdqn/PDE-Lin1D-v0_2"]) == 1 and "frame_stack 2" in capsys.readouterr().err


def test_the_time_feature_of_a_run_falls_from_one_to_zero_over_its_episode():
    hjdqn(f"train -n 1 {SHORT} --env-kwargs max_episode_steps:4 -params env_wrapper:{TIME_FEATURE}")
    env = load_run(RUN)[1]
    left = [env.reset()[0, -1], *(env.step(np.zeros((1, 3)))[0][0, -1] for _ in range(4))]
    assert left == [1, 0.75, 0.5, 0.25, 1]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("report nowhere", "nowhere does not exist"),
        ("report .", "not a run folder"),
        ("export .", "not a run folder"),
        ("train --algo hjdq", "unknown algorithm 'hjdq'"),
        ("train --env PDE-Lin1d-v0", "you maybe meant PDE-Lin1D-v0"),
        ("train --env-kwargs horizn:1", "horizn"),
        ("train --env-kwargs dt=0.1", "key:value"),
        ("train -params lerning_rate:0.1", "'lerning_rate' .* did you mean 'learning_rate'"),
        ("train --conf-file missing.yml", "missing.yml"),
        (f"train --conf-file {Path(__file__).parents[1] / 'LICENSE'}", "LICENSE"),
        ("enjoy --env AllenCahn-v0", "folder was not found"),
    ],
)
def test_a_mistake_gets_one_line_and_a_failing_status(command, message, capsys):
    assert main(command.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert re.search(f"^hjdqn: error: .*{message}", line) and not list(Path().glob("logs/*/*"))


def test_a_model_that_does_not_fit_its_run_gets_one_line(capsys):
    hjdqn(f"train -n 4 {SHORT}")
    HJDQN("MlpPolicy", "PDE-Lin2D-v0").save(MODEL)
    for command in (f"report {RUN}", "enjoy --no-render"):
        capsys.readouterr()
        assert main(command.split()) == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert "1089" in line and "201" in line
