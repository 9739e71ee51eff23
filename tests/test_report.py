import csv
import json
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import QUICK, diffusion, heat
from pages import pictures
from stable_baselines3.common.callbacks import ConvertCallback

from pde_envs import PDEEnv, SolverError, rollout
from pde_envs.optimal import ControlSequence, optimum
from sb3_hjdqn import HJDQN, PublishedHJDQN
from sb3_hjdqn.experiments import CostRatioCallback, figures, report, score
from sb3_hjdqn.experiments.report.q_function import q_slices
from sb3_hjdqn.experiments.report.rate_limit import rate_limited_cost
from sb3_hjdqn.experiments.scoring import Trial, read_curve

DATA = Path(__file__).parent / "data"
NO_CONTROL = ControlSequence(np.zeros((1, 3)))


def test_the_report_holds_the_metrics_and_every_figure_in_one_file(trained, env, tmp_path):
    curve = [
        {"steps": 1, "cost_ratio": np.inf, "relative_state_error": np.inf},
        {"steps": 2, "cost_ratio": 1.1, "relative_state_error": 0.1},
    ]
    metrics = report(trained, env, tmp_path, curve=curve, title="<script>alert(1)</script>")
    assert json.loads((tmp_path / "metrics.json").read_text()) == metrics
    cost = rollout(trained, env).cost
    expected = {
        "cost": cost,
        "optimal_cost": 284.282067,
        "uncontrolled_cost": 1999.429066,
    }
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)
    assert metrics["cost_ratio_4T"] == pytest.approx(score(trained, env, steps=800).cost_ratio)
    page, images = pictures(tmp_path)
    assert len(images) == 7 and "<script>" not in page and f"{metrics['cost_ratio']:.4f}" in page


def test_the_state_norms_are_integrals_over_the_nodal_values():
    result = score(NO_CONTROL, gym.make("AllenCahn-v0"))
    assert (result.state_norm, result.optimal_state_norm) == pytest.approx((64.03, 15.06), abs=0.005)
    env = gym.make("PDE-Lin1D-v0", horizon=0.3)
    difference = rollout(None, env).states - optimum(env).trajectory.states
    error = np.trapezoid(np.linalg.norm(difference, axis=1), dx=0.01)
    assert score(NO_CONTROL, env).state_error == pytest.approx(error)


def test_a_2d_report_is_animated(tmp_path):
    env = gym.make("PDE-Lin2D-v0", horizon=0.5)
    assert report(optimum(env), env, tmp_path)["cost_ratio"] == pytest.approx(1)
    assert max(getattr(image, "n_frames", 1) for image in pictures(tmp_path)[1]) > 10


def test_the_learned_q_is_drawn_in_the_units_of_the_exact_one(trained, env):
    for cuts in q_slices(Trial(trained, env), optimum(env).trajectory):
        for cut in cuts:
            assert cut.exact.max() < 0.02 * np.ptp(cut.exact) and np.ptp(cut.learned) == pytest.approx(
                np.ptp(cut.exact), rel=0.5
            )


def test_q_is_drawn_only_where_one_observation_has_one(trained, env, monkeypatch):
    def refuse(*_):
        raise ValueError("this model filters its sensors")

    best = optimum(env).trajectory
    noisy = gym.make("PDE-Lin1D-v0", measurement_noise=0.1)
    assert q_slices(Trial(trained, noisy), optimum(noisy).trajectory) is None
    monkeypatch.setattr(HJDQN, "q_values", refuse)
    assert q_slices(Trial(trained, env), best) is None


def test_the_rate_limit_is_converted_from_the_models_actions_to_controls():
    def lowest_cost(env, limit):
        model = HJDQN("MlpPolicy", env, lipschitz_constant=limit)
        return rate_limited_cost(Trial(model, env), optimum(env).trajectory)

    env = gym.make("PDE-Lin1D-v0", horizon=0.2, initial_state=lambda x: 4 - 4 * x[0] ** 2)
    rescaled = gym.wrappers.RescaleAction(env, np.float32(-1), np.float32(1))
    assert lowest_cost(rescaled, 3 / 30) == pytest.approx(lowest_cost(env, 3), rel=1e-3)


def test_the_report_separates_what_the_rate_limit_costs(env, tmp_path):
    metrics = report(PublishedHJDQN("MlpPolicy", env, lipschitz_constant=10), env, tmp_path)
    assert 894 < metrics["rate_limited_cost"] < 910 < metrics["cost"]


@pytest.mark.dolfinx
def test_a_run_that_blows_up_is_reported_as_such(tmp_path):
    from ufl import dx

    env = PDEEnv(
        heat(form=lambda y, v, w: diffusion(y, v, w) - y**2 * v * dx, actuators=[(0, 1)], initial_state=3.0, bounds=60)
    )
    assert report(ControlSequence(np.ones((1, 1))), env, tmp_path)["cost_ratio"] == np.inf
    stored = json.loads((tmp_path / "metrics.json").read_text())
    assert stored["cost"] is None and stored["uncontrolled_cost"] is None and stored["optimal_cost"] > 0
    assert "learned run blew up" in pictures(tmp_path)[0]


@pytest.mark.dolfinx
def test_a_source_that_ends_at_the_horizon_is_reported(tmp_path):
    from ufl import dx, sqrt

    env = PDEEnv(heat(form=lambda y, v, w: diffusion(y, v, w) - sqrt(0.21 - w.t) * v * dx, horizon=0.2))
    metrics = report(ControlSequence(np.zeros((1, 2))), env, tmp_path)
    assert metrics["cost_ratio"] == pytest.approx(rollout(None, env).cost / optimum(env).cost)
    assert metrics["cost_ratio_4T"] is None and "Beyond the horizon" not in pictures(tmp_path)[0]


def test_a_noisy_report_gives_the_error_and_what_better_sensors_would_gain(tmp_path):
    env = gym.make("PDE-Lin1D-v0", process_noise=3.0, measurement_noise=5.0, max_episode_steps=10)
    metrics = report(NO_CONTROL, env, tmp_path, curve=read_curve(DATA / "run_0.3.0" / "cost_ratio.csv"))
    assert score(NO_CONTROL, env).numbers().items() <= metrics.items() and metrics["format_version"] == 2
    assert metrics["uncontrolled_cost"] == pytest.approx(metrics["cost"]) and metrics["optimum"] == "LQG"
    page = pictures(tmp_path)[0]
    assert f"± {metrics['cost_ratio_error']:.4f}" in page and f"{metrics['full_state_cost']:.6g}" in page
    assert "An earlier release recorded this curve" in page


def test_a_stored_curve_keeps_its_figures_and_says_which_ratio_it_has(env, tmp_path):
    old = DATA / "run_0.3.0" / "cost_ratio.csv"
    with old.open() as file:
        expected = [{name: float(value) for name, value in row.items()} for row in csv.DictReader(file)]
    assert read_curve(old) == [point | {"ratio_version": 1} for point in expected]

    progress = CostRatioCallback(gym.make("PDE-Lin1D-v0"), eval_freq=10, log_path=tmp_path)
    HJDQN("MlpPolicy", env, **QUICK).learn(20, progress)
    assert read_curve(tmp_path / "cost_ratio.csv") == progress.curve
    (tmp_path / "later.csv").write_text("steps,cost_ratio,relative_state_error,format_version\n1,1,0,3\n")
    with pytest.raises(ValueError, match="version 3, newer than 2"):
        read_curve(tmp_path / "later.csv")


def test_the_default_curve_resolves_the_first_few_hundred_steps(env):
    progress = CostRatioCallback(gym.make("PDE-Lin1D-v0"))
    HJDQN("MlpPolicy", env, seed=0).learn(20_000, [progress, ConvertCallback(lambda *_: len(progress.curve) < 5)])
    assert [point["steps"] for point in progress.curve[:5]] == [125, 250, 500, 1000, 2000]


def test_a_curve_of_format_2_opens_whole_and_is_drawn():
    with (DATA / "cost_ratio_v2.csv").open() as file:
        rows = [{name: float(value) for name, value in row.items()} for row in csv.DictReader(file)]
    curve = read_curve(DATA / "cost_ratio_v2.csv")
    assert [point | {"format_version": 2} for point in curve] == rows
    drawn = figures.training(curve).axes[1].lines[0].get_ydata()
    assert drawn.tolist() == [row["relative_state_error"] for row in rows]


def test_report_is_the_function_whatever_is_imported_first():
    program = "import sb3_hjdqn.experiments.report.figures; from sb3_hjdqn.experiments import report; print(report)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).startswith("<function report")


def test_training_goes_on_where_the_optimum_is_not_found(env, monkeypatch):
    def fail(*_):
        raise SolverError("no state")

    monkeypatch.setattr(Trial, "yardstick", fail)
    with pytest.warns(UserWarning, match="optimum was not found"):
        model = HJDQN("MlpPolicy", env, **QUICK).learn(40, CostRatioCallback(gym.make("PDE-Lin1D-v0")))
    assert model.num_timesteps == 40


def test_a_random_start_is_scored_against_its_own_optimum():
    env = gym.make("PDE-Lin1D-v0", initial_state="random")
    env.reset(seed=7)
    assert score(optimum(env), env, seed=7).cost_ratio == pytest.approx(1)


def test_what_cannot_be_scored_is_refused(trained, env):
    with pytest.raises(ValueError, match="does not fit the environment"):
        score(trained, gym.make("PDE-Lin2D-v0"))
    with pytest.raises(ValueError, match=r"Box spaces .* its actions are Discrete"):
        score(NO_CONTROL, gym.make("CartPole-v1"))
    with pytest.raises(ValueError, match="an environment of its own"):
        HJDQN("MlpPolicy", env, **QUICK).learn(10, CostRatioCallback(env))
