"""Run folders that are opened again: an earlier release's, one trained further, and one stopped by a signal."""

import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from stable_baselines3.common.callbacks import BaseCallback

from sb3_hjdqn import HJDQN
from sb3_hjdqn.experiments import score
from sb3_hjdqn.experiments.cli import main
from sb3_hjdqn.experiments.zoo.runs import load_run

FIRST, SECOND = (Path(f"logs/hjdqn/PDE-Lin1D-v0_{number}") for number in (1, 2))
MODEL = "PDE-Lin1D-v0.zip"
SHORT = "--env-kwargs horizon:0.1 --verbose 0"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def hjdqn(command):
    assert main(["--traceback", *command.split()]) == 0


def observations_seen(statistics):
    return round(pickle.loads(statistics.read_bytes()).obs_rms.count)


def test_a_run_of_release_0_3_0_is_reported_enjoyed_and_trained_further(capsys):
    cost_in_that_release = 92.5392241232526  # with `normalize` and `horizon:0.4`
    shutil.copytree(Path(__file__).parent / "data" / "run_0.3.0", FIRST)
    hjdqn(f"report {FIRST}")
    assert json.loads((FIRST / "report/metrics.json").read_text())["cost"] == pytest.approx(cost_in_that_release, 1e-4)
    shutil.copy(FIRST / MODEL, FIRST / "best_model.zip")  # which had no statistics of its own
    for which in ("", "--load-best"):
        hjdqn(f"enjoy -n 40 --no-render {which}")
        assert "Episode Reward: -92.54\nEpisode Length 40" in capsys.readouterr().out
    hjdqn(f"train --trained-agent {FIRST / 'best_model.zip'} -n 4 -params learning_rate:1e-12")
    assert score(*load_run(SECOND)[:2]).cost == pytest.approx(cost_in_that_release, rel=0.01)
    before, after = (observations_seen(run / "PDE-Lin1D-v0/vecnormalize.pkl") for run in (FIRST, SECOND))
    assert after == before + 5  # a reset and four steps


def test_a_trained_agent_keeps_its_runs_algorithm_problem_and_settings_under_the_new_flags():
    Path("mine.yml").write_text("default: {policy: MlpPolicy, hold: 2, frame_stack: 2, env_kwargs: {dt: 0.02}}")
    hjdqn(f"train --algo td3 --env AllenCahn-v0 --conf-file mine.yml -n 8 {SHORT} -params buffer_size:50 tau:0.3")
    Path("mine.yml").unlink()
    hjdqn("train -i logs/td3/AllenCahn-v0_1/AllenCahn-v0.zip --env-kwargs initial_state:1 -params gamma:0.5")
    model, env, run = load_run(Path("logs/td3/AllenCahn-v0_2"))
    assert run.hyperparams["env_kwargs"] == {"dt": 0.02, "horizon": 0.1, "initial_state": 1}
    assert env.get_attr("episode_steps") == [5] and (env.reset()[0, 201:] == 1).all()
    assert (model.hold, model.tau, model.gamma, model.num_timesteps) == (2, 0.3, 0.5, 8)


def test_each_saved_model_goes_on_with_the_statistics_of_its_own_moment(capsys):
    hjdqn(f"train -n 28 --save-freq 8 --eval-freq 16 {SHORT} -params normalize:True")
    for number, (name, steps) in enumerate([("rl_model_8_steps.zip", 8), ("best_model.zip", 16), (MODEL, 28)], 2):
        hjdqn(f"train --trained-agent {FIRST / name} -n 4")
        statistics = Path(f"logs/hjdqn/PDE-Lin1D-v0_{number}/PDE-Lin1D-v0/vecnormalize.pkl")
        assert observations_seen(statistics) == 1 + steps + 1 + 4  # each run's first reset counts
    (FIRST / "PDE-Lin1D-v0/vecnormalize.pkl").unlink()  # as after a kill
    hjdqn("enjoy --exp-id 1 --load-checkpoint 8 -n 1 --no-render")
    assert main(["train", "--trained-agent", str(FIRST / MODEL)]) == 1
    assert "vecnormalize.pkl does not exist" in capsys.readouterr().err


class SignalTwice(BaseCallback):
    def __init__(self, number):
        super().__init__()
        self.number = number

    def _on_step(self):
        for _ in range(2 * (self.num_timesteps == 12)):
            signal.raise_signal(self.number)
        return True


def train_into(number):
    callback = f"{{{__name__}.SignalTwice: {{number: {int(number)}}}}}"
    Path("mine.yml").write_text(f"default: {{policy: MlpPolicy, n_timesteps: 40, callback: [{callback}]}}")
    return main(f"--traceback train --conf-file mine.yml {SHORT}".split())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_stopped_run_is_saved_and_then_finished_on_its_schedule(number):
    assert train_into(number) == 128 + number and HJDQN.load(FIRST / MODEL).num_timesteps == 12
    assert (FIRST / "replay_buffer.pkl").is_file()
    hjdqn(f"train --trained-agent {FIRST / MODEL}")
    assert HJDQN.load(SECOND / MODEL).num_timesteps == 40


def test_under_nohup_a_hang_up_does_not_stop_the_run():
    earlier = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        assert train_into(signal.SIGHUP) == 0 and HJDQN.load(FIRST / MODEL).num_timesteps == 40
    finally:
        signal.signal(signal.SIGHUP, earlier)


def test_signals_to_all_of_a_runs_processes_save_it_though_its_terminal_is_gone():
    flags = f"train -n 4000 --vec-env subproc --eval-freq -1 {SHORT} --verbose 1 --log-interval 1"
    terminal, screen = os.openpty()
    command = [sys.executable, "-m", "sb3_hjdqn.experiments.cli", *flags.split()]
    process = subprocess.Popen(command, stdout=screen, stderr=screen, start_new_session=True)
    os.close(screen)
    try:
        while b"total_timesteps" not in os.read(terminal, 10_000):
            time.sleep(0.01)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            os.killpg(process.pid, number)
        os.close(terminal)
        assert process.wait(60) != 0
    finally:
        process.kill()
    model = HJDQN.load(FIRST / MODEL)
    model.load_replay_buffer(FIRST / "replay_buffer.pkl")
    assert 10 <= model.num_timesteps < 4000 and model.replay_buffer.size() > 0
