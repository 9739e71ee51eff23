"""Each episode is scored against the optimum for its own parameters."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from helpers import heat
from pages import pictures

from pde_envs import Cost, PDEEnv, rollout
from pde_envs.optimal import ControlSequence, lqg, optimum, riccati
from sb3_hjdqn.experiments import report, score
from sb3_hjdqn.experiments.comparison.fingerprint import fingerprint

pytestmark = pytest.mark.dolfinx
PUSH = ControlSequence(np.ones((1, 2)))
PLAIN = heat(horizon=0.1, bounds=99)


def conduction(y, v, w):
    from ufl import dx

    return w.k * y.dx(0) * v.dx(0) * dx


@pytest.fixture(scope="module")
def operators():
    ranges = {"k": (0.05, 0.5), "level": (1, 3)}
    problem = replace(PLAIN, form=conduction, parameters=ranges, observed=["level"], cost=Cost(target="level"))
    return PDEEnv(problem).operators


def stated(k, level):
    """The same problem without parameters."""
    return PDEEnv(replace(PLAIN, nu=k, cost=Cost(target=level)))


def test_each_draw_has_the_ratio_of_the_problem_with_those_numbers(operators):
    result = score(PUSH, PDEEnv(operators))
    ratios = [episode["cost_ratio"] for episode in result.episodes]
    assert len(set(ratios)) == result.draws == 20
    assert (result.median_cost_ratio, result.worst_cost_ratio) == (np.median(ratios), max(ratios))
    for episode in result.episodes[:3]:
        assert episode["cost_ratio"] == pytest.approx(score(PUSH, stated(**episode["parameters"])).cost_ratio)


def test_fixed_parameters_give_one_episode_whatever_the_environment_ran_last(operators):
    env = PDEEnv(operators, parameters={"k": 0.2, "level": 2})
    controller = riccati(env)
    env.reset(options={"parameters": {"k": 0.4, "level": 1}})
    result = score(controller, env)
    assert (result.draws, result.episodes) == (1, None) and result.cost_ratio == pytest.approx(1)
    assert result.optimal_cost == pytest.approx(optimum(stated(0.2, 2)).cost) and env.parameters["k"] == 0.4


def test_under_noise_the_filter_for_a_draw_scores_one_on_that_draw_alone(operators):
    env = PDEEnv(operators, process_noise=0.3, measurement_noise=0.1, initial_state="random")
    env.reset(seed=5)
    first, second = score(lqg(env), env, seed=5, draws=2).episodes
    assert first["cost_ratio"] == pytest.approx(1) and second["cost_ratio"] > 1.001


def test_the_report_shows_the_range_and_its_worst_case(operators, tmp_path):
    metrics = report(PUSH, PDEEnv(operators), tmp_path)
    worst = max(metrics["corners"] + metrics["episodes"], key=lambda each: each["cost_ratio"])
    assert len(metrics["corners"]) == 4
    assert metrics["cost_ratio_2T"] == pytest.approx(score(PUSH, stated(**worst["parameters"]), steps=20).cost_ratio)
    page = pictures(tmp_path)[0]
    assert all(f"{each:.4f}" in page for each in (worst["cost_ratio"], metrics["median_cost_ratio"]))


class Moves(gym.Wrapper):
    """Sets parameters anew after the fourth step."""

    def __init__(self, env, **values):
        super().__init__(env)
        self.values = values

    def step(self, action):
        result = self.env.step(action)
        if self.unwrapped.steps_taken == 4:
            self.unwrapped.set_parameters(**self.values)
        return result


def test_a_set_point_that_moves_is_scored_as_a_moving_target(operators, tmp_path):
    def level(t):
        return 1.0 if t < 0.035 else 3.0

    scheduled = PDEEnv(operators, parameters={"k": 0.2, "level": level})
    wrapped = Moves(PDEEnv(operators, parameters={"k": 0.2, "level": 1}), level=3)
    moving = stated(0.2, lambda x, t: level(t))
    expected = score(PUSH, moving).cost_ratio
    assert score(PUSH, scheduled).cost_ratio == pytest.approx(expected)
    metrics = report(PUSH, wrapped, tmp_path)
    assert (metrics["cost_ratio"], metrics["uncontrolled_cost"]) == pytest.approx(
        (expected, rollout(None, moving).cost)
    )
    assert "knows in advance" in pictures(tmp_path)[0]


def test_a_coefficient_that_a_wrapper_changes_is_refused(operators):
    with pytest.raises(ValueError, match="a wrapper changes 'k' within the episode"):
        score(PUSH, Moves(PDEEnv(operators), k=0.3))


def test_the_digest_follows_the_ranges_and_not_the_latest_draw(operators):
    env = PDEEnv(operators)
    assert fingerprint(env) == fingerprint(env) != fingerprint(PDEEnv(operators, parameters={"k": (0.1, 0.45)}))
