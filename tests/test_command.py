import json
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import optuna
import pytest
import yaml

from sb3_hjdqn import HJDQN, PublishedHJDQN
from sb3_hjdqn.experiments.callbacks import read_curve
from sb3_hjdqn.experiments.cli import main

RUN = Path("logs/hjdqn/PDE-Lin1D-v0_1")
MODEL = RUN / "PDE-Lin1D-v0.zip"
SHORT = "--env-kwargs horizon:0.2 --verbose 0"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def hjdqn(command):
    assert main(["--traceback", *command.split()]) == 0


def metrics(folder):
    hjdqn(f"report {folder}")
    return json.loads((Path(folder) / "report" / "metrics.json").read_text())


@pytest.mark.parametrize("algo", ["hjdqn", "hjdqn-published", "ddpg", "td3", "sac"])
def test_each_algorithm_trains_from_its_packaged_file_and_is_reported_as_it_was_trained(algo, capsys):
    hjdqn(f"train --algo {algo} --env PDE-Lin1D-v0 -n 60 {SHORT} -params learning_starts:40 batch_size:16")
    assert str(Path(__file__).parents[1] / "hyperparams" / f"{algo}.yml") in capsys.readouterr().out
    folder = Path(f"logs/{algo}/PDE-Lin1D-v0_1")
    curve, found = read_curve(folder / "cost_ratio.csv"), metrics(folder)
    assert len(curve) == 20 and curve[-1]["steps"] == 60
    assert found["cost"] == pytest.approx(curve[-1]["cost"], rel=1e-6) and found["optimal_cost"] < 200
    hjdqn(f"enjoy --algo {algo} --env PDE-Lin1D-v0 -n 20")
    assert f"Episode Reward: {-found['cost']:.2f}" in capsys.readouterr().out


def test_hjdqn_trains_on_an_environment_that_is_no_pde():
    hjdqn("train --env Pendulum-v1 -n 10")
    assert type(HJDQN.load("logs/hjdqn/Pendulum-v1_1/Pendulum-v1").policy).__name__ == "MlpPolicy"


def test_the_published_settings_differ_by_problem():
    for env_id, expected in [("PDE-Lin1D-v0", (10, 1e-5, 1)), ("AllenCahn-v0", (5, 1e-3, 0.1))]:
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
    assert model.policy.optimizer.param_groups[0]["lr"] < 1e-5  # the zoo's constant schedule keeps the decay
    assert (np.load(RUN / "evaluations.npz")["ep_lengths"] == 10).all()
    assert (RUN / "best_model.zip").exists() and HJDQN.load(RUN / "rl_model_100_steps.zip").num_timesteps == 100
    assert metrics(RUN)["cost"] == pytest.approx(read_curve(RUN / "cost_ratio.csv")[-1]["cost"])


def test_a_trained_agent_goes_on_with_its_scales_and_buffer():
    hjdqn("train -n 700 --save-replay-buffer --env-kwargs horizon:0.2 initial_state:random -params hold:2")
    hjdqn(f"train -n 100 --trained-agent {MODEL} {SHORT}")
    first, second = HJDQN.load(MODEL), HJDQN.load("logs/hjdqn/PDE-Lin1D-v0_2/PDE-Lin1D-v0.zip")
    assert second._n_updates == first._n_updates + 50
    assert (second.policy.q_net.encoder.basis == first.policy.q_net.encoder.basis).all()


@pytest.mark.parametrize("algo", ["hjdqn", "td3"])
def test_two_tuning_workers_with_one_seed_share_a_study_and_draw_different_trials(algo):
    Path("mine.yml").write_text(
        "default: {policy: MlpPolicy, n_timesteps: 30, learning_starts: 25, buffer_size: 100,"
        " policy_kwargs: 'dict(activation_fn=nn.Tanh)'}"
    )
    study = f"--algo {algo} --conf-file mine.yml --storage sqlite:///study.db --study-name s --seed 1 {SHORT}"
    for _ in range(2):
        hjdqn(f"train {study} --optimize --n-trials 1 --no-optim-plots")
    first, second = optuna.load_study(study_name="s", storage="sqlite:///study.db").trials
    assert first.params != second.params and first.value < 0
    hjdqn(f"train {study} --trial-id 0")
    config = yaml.unsafe_load(Path(f"logs/{algo}/PDE-Lin1D-v0_1/PDE-Lin1D-v0/config.yml").read_text())
    assert config["tau"] == first.params["tau"] and "Tanh" in str(config["policy_kwargs"])


@pytest.mark.dolfinx
def test_a_users_problem_trains_and_is_reported_from_another_folder(tmp_path):
    shutil.copy(Path(__file__).parents[1] / "examples" / "burgers.py", "my_problem.py")
    command = [sys.executable, "-P", "-m", "sb3_hjdqn.experiments.cli"]
    subprocess.run([*command, *f"train --env Burgers-v0 --gym-packages my_problem -n 20 {SHORT}".split()], check=True)
    subprocess.run([*command, "report", "hjdqn/Burgers-v0_1"], cwd="logs", check=True)
    found = json.loads(Path("logs/hjdqn/Burgers-v0_1/report/metrics.json").read_text())
    assert found["optimum"] == "best control sequence" and found["optimal_cost"] < found["uncontrolled_cost"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_is_finished_from_its_checkpoint(number):
    process = subprocess.Popen([sys.executable, "-m", "sb3_hjdqn.experiments.cli", *f"train -n 2000 {SHORT}".split()])
    while not (RUN / "cost_ratio.csv").exists() and process.poll() is None:
        time.sleep(0.01)
    process.send_signal(number)
    assert process.wait() == 128 + number and 0 < HJDQN.load(MODEL).num_timesteps < 2000
    hjdqn(f"train --trained-agent {MODEL} --save-replay-buffer {SHORT}")
    model = HJDQN.load("logs/hjdqn/PDE-Lin1D-v0_2/PDE-Lin1D-v0.zip")
    model.load_replay_buffer("logs/hjdqn/PDE-Lin1D-v0_2/replay_buffer.pkl")
    assert 2000 <= model.num_timesteps < 2004 and model.replay_buffer.steps_added > 1960


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("report nowhere", "nowhere does not exist"),
        ("report .", "not a run folder"),
        ("train --algo hjdq", "unknown algorithm 'hjdq'"),
        ("train --env PDE-Lin1d-v0", "you maybe meant PDE-Lin1D-v0"),
        ("train --env-kwargs horizn:1", "horizn"),
        ("train --env-kwargs dt=0.1", "key:value"),
        ("train -params lerning_rate:0.1", "'lerning_rate' .* did you mean 'learning_rate'"),
        ("train --conf-file missing.yml", "missing.yml"),
        (f"train --conf-file {Path(__file__).parents[1] / 'LICENSE'}", "ends in .yml"),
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
