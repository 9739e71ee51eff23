"""Chaos, large flows and plain Gymnasium environments, which are scored against a reference."""

import csv
import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import QUICK, Scalar, heat
from pages import pictures
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from pde_envs import Cost, PDEEnv, rollout
from pde_envs.optimal import ControlSequence, LinearFeedback, clipped_riccati, obstacles, optimum
from pde_envs.optimal.linear_quadratic import DISCOUNT, discrete_feedback
from pde_envs.optimal.subspace import slow_subspace
from sb3_hjdqn import HJDQN
from sb3_hjdqn.experiments import CostRatioCallback, report, score
from sb3_hjdqn.experiments.cli import main
from sb3_hjdqn.experiments.comparison.fingerprint import fingerprint
from sb3_hjdqn.experiments.scoring import episodes, read_curve, trial_for


def ring(**options):
    return gym.make("KuramotoSivashinsky-v0", **{"length": 22, "actuators": 8, "sensors": 8} | options)


def test_riccati_feedback_on_the_slow_modes_is_that_on_all():
    env = ring()
    scheme, states = env.unwrapped.scheme, rollout(None, env, steps=20, seed=0).states
    subspace = slow_subspace(scheme)
    assert subspace.basis.shape[1] < len(states[0]) / 2
    exact, reduced = (discrete_feedback(scheme, DISCOUNT, each).control(states) for each in (None, subspace))
    np.testing.assert_allclose(reduced, exact, atol=1e-3 * abs(exact).max())


@pytest.mark.parametrize("options", [{}, {"length": 100, "actuators": None, "sensors": None}])
def test_clipped_riccati_feedback_calms_the_ring_whatever_the_sensors_show(options):
    env = ring(**options)
    run = rollout(clipped_riccati(env), env, steps=100, seed=0)
    assert abs(run.controls).max() == 1 and run.norms("y")[-1] < 1e-3 * run.norms("y")[0]


@pytest.mark.parametrize("horizon", [2, 100])
def test_chaos_is_found_whatever_the_horizon_and_has_no_optimum(horizon):
    with pytest.raises(ValueError, match="no optimum can be computed, because the dynamics are chaotic"):
        optimum(ring(horizon=horizon))


@pytest.mark.parametrize("start", [0.0, lambda x: 1e-6 * np.sin(9 * x[0] ** 3 + 7 * x[0])])
def test_leaving_an_unstable_state_is_no_chaos(start):
    assert obstacles.obstacle(gym.make("AllenCahn-v0", initial_state=start, dt=0.1)) is None


@pytest.mark.dolfinx
def test_a_short_ring_whose_cells_only_drift_is_not_chaotic():
    assert obstacles.obstacle(ring(length=10, actuators=2, sensors=2, horizon=5)) is None


def test_chaos_is_scored_against_the_cheaper_reference_from_the_same_starts(tmp_path):
    env, idle = ring(horizon=5), ControlSequence(np.zeros((1, 8)))
    result = score(idle, env, seed=3, draws=1)
    best, uncontrolled = (rollout(each, env, seed=3).cost for each in (clipped_riccati(env), None))
    assert (result.cost_ratio, result.reference) == (pytest.approx(uncontrolled / best), "clipped Riccati feedback")
    assert result.optimal_cost is None and result.state_error is None

    metrics = report(clipped_riccati(env), env, tmp_path)
    assert (metrics["cost_ratio"], metrics["draws"], metrics["optimum"]) == (1, 16, None)
    assert json.loads((tmp_path / "metrics.json").read_text()) == metrics
    assert "No optimum can be computed, because the dynamics are chaotic" in pictures(tmp_path)[0]


def test_feedback_that_is_worse_than_no_control_is_not_the_reference():
    result = score(ControlSequence(np.zeros((1, 4))), gym.make("KuramotoSivashinsky-v0"), draws=1)
    assert (result.reference, result.cost_ratio) == ("no control", 1) and result.feedback_cost > result.cost


def test_only_a_nonlinear_problem_can_be_too_large(env, monkeypatch):
    monkeypatch.setattr(obstacles, "LARGEST_STEP", 100)
    result = score(ControlSequence(np.zeros((1, 3))), gym.make("AllenCahn-v0"))
    assert "too large" in result.no_optimum and result.draws == 1 and obstacles.obstacle(env) is None
    assert result.cost == pytest.approx(11.352404) and 3.78423 < result.feedback_cost < result.cost


@pytest.mark.dolfinx
def test_a_control_without_cost_has_the_optimum_of_a_very_cheap_one():
    free, cheap = (optimum(PDEEnv(heat(cost=Cost(control=weight), horizon=0.1))).cost for weight in (0, 1e-9))
    assert free == pytest.approx(cheap, rel=1e-4)


class Balance(gym.Env):
    """A reward of 1 for each step until |x| reaches 1. Without control, x doubles from 1/16."""

    observation_space = action_space = gym.spaces.Box(-2, 2, (1,))

    def reset(self, *, seed=None, options=None):
        self.x = np.float32([1 / 16])
        return self.x, {}

    def step(self, action):
        self.x = 2 * self.x + action
        return self.x, 1.0, bool(abs(self.x) >= 1), False, {"$\\size<script>$": abs(self.x.item()), "note": "text"}


DEADBEAT = LinearFeedback(np.array([[2.0]]), np.zeros(1))


@pytest.mark.parametrize("vectorised", [False, True])
def test_positive_rewards_and_episodes_that_terminate_are_scored(vectorised, tmp_path):
    env = gym.wrappers.TimeLimit(Balance(), 6)
    metrics = report(
        DEADBEAT, VecNormalize(DummyVecEnv([lambda: env]), norm_obs=False) if vectorised else env, tmp_path
    )
    assert (metrics["cost"], metrics["uncontrolled_cost"], metrics["cost_ratio"]) == (-6, -4, 0.5)
    assert list(metrics["uncontrolled_outputs"].values()) == [{"mean": 0.75, "deviation": 0.25}]
    page, images = pictures(tmp_path)
    assert len(images) == 4 and "<script>" not in page and "equations are not known" in page


def test_a_plant_in_numpy_is_scored_from_the_same_starts():
    """The cost is the square of the start times a number, so the ratio has no error."""
    a, b, k, gain = Scalar.a, Scalar.b, Scalar.k, Scalar.gain()
    expected = (1 + k * gain**2) * ((a - b * gain) ** np.arange(0, 20, 2)).sum() / (a ** np.arange(0, 20, 2)).sum()
    result = score(LinearFeedback(np.array([[gain]]), np.zeros(1)), Scalar())
    assert result.cost_ratio == pytest.approx(expected) and result.cost_ratio_error < 1e-6


def test_an_episode_without_an_end_is_refused_unless_steps_are_given(monkeypatch):
    monkeypatch.setattr(episodes, "LONGEST_EPISODE", 50)
    with pytest.raises(ValueError, match="has not ended after 50 steps"):
        score(DEADBEAT, Balance())
    assert score(DEADBEAT, Balance(), steps=60).cost == -60


def test_the_training_curve_says_once_that_it_has_no_optimum(tmp_path):
    progress = CostRatioCallback(Scalar(), eval_freq=10, log_path=tmp_path)
    with pytest.warns(UserWarning, match="No optimum .* against no control") as caught:
        model = HJDQN("MlpPolicy", Scalar(), **QUICK).learn(30, progress)
    assert len(caught) == 1 and read_curve(tmp_path / "cost_ratio.csv") == progress.curve
    assert progress.latest == score(model, Scalar()) and "optimal_cost" not in progress.curve[-1]


def test_the_digest_of_any_environment_follows_its_dynamics():
    first, again, other = (fingerprint(gym.make("Pendulum-v1", g=g)) for g in (10.0, 10.0, 9.81))
    assert first == again != other


def test_the_comparison_and_the_report_take_any_environment_with_box_spaces(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    flags = "compare --algos hjdqn --envs Pendulum-v1 --seeds 1 -n 20 --env-kwargs max_episode_steps:5"
    assert main(flags.split()) == 0
    with open("comparison/results.csv") as file:
        (row,) = csv.DictReader(file)
    assert (row["reference"], row["optimal_cost"], row["seconds_to_1.05"]) == ("no control", "", "")
    assert "No optimum" in capsys.readouterr().out and "No optimum" in Path("comparison/index.html").read_text()
    assert main(["report", f"comparison/{row['folder']}"]) == 0
    assert (
        f"no control {float(row['reference_cost']):.6g}, ratio {float(row['cost_ratio']):.4f}"
        in capsys.readouterr().out
    )


def test_the_cylinder_is_scored_against_no_control_with_the_drag_of_its_info():
    env, jets = gym.make("Cylinder-v0"), ControlSequence(np.full((1, 1), 0.005))
    trial = trial_for(jets, env, seed=0)
    assert "too large" in trial.no_optimum and list(trial.controllers) == ["no control", "the model"]
    env.reset(seed=0)
    drag = [env.step(jets.controls[0])[4]["drag"] for _ in range(2)]
    assert trial.episode("the model", steps=2).outputs["drag"] == pytest.approx(drag)
