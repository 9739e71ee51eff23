import gymnasium as gym
import numpy as np
import pytest
from helpers import QUICK, diffusion, heat
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import solve_discrete_are
from scipy.optimize import minimize
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from test_optimal import dense_system

from pde_envs import Cost, PDEEnv, rollout
from pde_envs.optimal import ControlSequence, best_sequence, optimum, riccati
from pde_envs.optimal.search import Search
from sb3_hjdqn import HJDQN
from sb3_hjdqn.experiments import CostRatioCallback, score

NO_CONTROL = ControlSequence(np.zeros((1, 2)))
PUSH = ControlSequence(np.vstack([np.full((20, 2), 5.0), np.zeros(2)]))


def with_term(term, cells=10, **changes):
    from ufl import dx

    return PDEEnv(heat(form=lambda y, v, w: diffusion(y, v, w) + term(y, w) * v * dx, **changes), cells=cells)


def bistable():
    cost = Cost(target=1.0, control=0.1)
    return with_term(lambda y, w: -3 * y * (1 - y**2), 50, initial_state=-1.0, cost=cost, horizon=4, dt=0.04)


@pytest.mark.dolfinx
def test_a_linear_problem_charges_the_riccati_cost_of_the_state_that_is_left():
    pde = PDEEnv(heat(horizon=0.05, bounds=50), cells=6)
    a, b, q, r = dense_system(pde)
    p = pde.dt * solve_discrete_are(0.99999**0.5 * a, 0.99999**0.5 * b, q, r)
    run, best = rollout(None, pde), optimum(pde).trajectory
    left = run.states[-1] @ p @ run.states[-1] - best.states[-1] @ p @ best.states[-1]
    assert run.cost < best.cost
    assert score(NO_CONTROL, pde).cost_ratio == pytest.approx((run.cost + left) / best.cost, rel=1e-6)


@pytest.mark.dolfinx
def test_a_nonlinear_problem_charges_the_lowest_cost_of_a_further_horizon():
    pde = with_term(lambda y, w: y**3, horizon=0.2, dt=0.05, bounds=2)

    def cost_to_go(state):
        def cost(controls):
            return rollout(ControlSequence(controls.reshape(4, 2)), pde, start=state).cost

        return minimize(cost, np.zeros(8), bounds=[(-2, 2)] * 8, tol=1e-12).fun

    run, best = rollout(None, pde), optimum(pde).trajectory
    expected = (run.cost + cost_to_go(run.states[-1]) - cost_to_go(best.states[-1])) / best.cost
    assert score(NO_CONTROL, pde).cost_ratio == pytest.approx(expected, abs=1e-4)


@pytest.mark.dolfinx
@pytest.mark.parametrize("steps", [3, 10, 25])
@pytest.mark.parametrize("kind", ["linear", "bounded", "nonlinear", "time-dependent"])
def test_no_controller_scores_below_one(kind, steps):
    term = {"nonlinear": lambda y, w: y**3, "time-dependent": lambda y, w: w.t * y}.get(kind, lambda y, w: -y)
    pde = with_term(term, horizon=0.1, bounds=2 if kind == "bounded" else 99, cost=Cost(target=0.3))
    best, letting_go = optimum(pde, steps=steps).trajectory.controls, best_sequence(pde, steps=steps).controls

    @settings(max_examples=6)
    @given(st.floats(0, 1), st.floats(0.99, 1.01))
    def check(share, factor):
        controls = factor * (best + share**4 * (letting_go - best))
        assert score(ControlSequence(controls), pde, steps=steps).cost_ratio > 1 - 1e-6

    check()
    assert score(ControlSequence(best), pde, steps=steps).cost_ratio == pytest.approx(1, abs=1e-5)


@pytest.mark.dolfinx
def test_the_discount_gives_no_advantage_over_many_small_steps():
    pde = PDEEnv(heat(dt=2e-4, horizon=0.4, bounds=99), cells=4)
    assert score(riccati(pde, discount=1), pde).cost_ratio >= 1


@pytest.mark.dolfinx
def test_the_optimum_crosses_into_the_better_valley():
    pde = bistable()
    assert optimum(pde).cost < rollout(PUSH, pde).cost < 0.5 * rollout(None, pde).cost


@pytest.mark.dolfinx
def test_the_search_also_starts_from_the_scored_controllers_own_sequence(monkeypatch):
    expected = optimum(bistable()).cost
    monkeypatch.setattr(Search, "_try_pushes", lambda self: None)
    pde = bistable()
    assert optimum(pde).cost > 15
    assert score(PUSH, pde).optimal_cost == pytest.approx(expected, rel=1e-4) == optimum(pde).cost


@pytest.mark.dolfinx
def test_an_optimum_is_found_where_the_linearised_feedback_blows_up():
    pde = with_term(lambda y, w: -(y**2), actuators=[(0, 1)], initial_state=6.0, cost=Cost(control=1), bounds=99)
    strong = ControlSequence(np.vstack([np.full((10, 1), -70.0), [0]]))
    assert optimum(pde).cost < rollout(strong, pde).cost


@pytest.mark.dolfinx
def test_under_noise_the_ratio_is_that_of_the_expected_costs_within_its_error():
    pde = PDEEnv(heat(initial_state=0.0, process_noise=0.5, horizon=0.3, bounds=99), cells=6)
    a, b, q, r = dense_system(pde)
    p, gain = pde.dt * solve_discrete_are(a, b, q, r), riccati(pde).gain
    noise = a @ np.cov([pde.draw_noise() for _ in pde.reset(seed=0)[0].repeat(3000)], rowvar=False) @ a.T

    def expected(gain):
        covariance, cost = 0 * q, 0
        for _ in range(30):
            cost += pde.dt * np.trace((q + gain.T @ r @ gain) @ covariance)
            covariance = (a - b @ gain) @ covariance @ (a - b @ gain).T + noise
        return cost, np.trace(p @ covariance)

    best, idle = expected(gain), expected(0 * gain)
    result = score(NO_CONTROL, pde, draws=200)
    assert (
        abs(result.cost_ratio - (sum(idle) - best[1]) / best[0]) < 3 * result.cost_ratio_error < 0.3 * result.cost_ratio
    )
    assert result.optimal_cost == pytest.approx(best[0], rel=0.15)
    perfect = score(riccati(pde), pde)
    assert perfect.cost == pytest.approx(perfect.optimal_cost) and perfect.cost_ratio == pytest.approx(1)


@pytest.mark.dolfinx
def test_a_noisy_nonlinear_problem_is_scored_against_feedback():
    pde = with_term(lambda y, w: y**3 - 3 * y, initial_state=0.0, process_noise=0.2, horizon=1, dt=0.05)
    result = score(NO_CONTROL, pde)
    assert 0 < 3 * result.optimal_cost < result.cost and 3 < result.cost_ratio < np.inf


@pytest.mark.parametrize("change", [lambda r: r + 1, lambda r: -r, lambda r: -(r**2), lambda r: max(r, -1)])
@pytest.mark.parametrize("vectorised", [False, True])
def test_a_wrapper_that_changes_the_reward_is_refused(change, vectorised):
    env = gym.wrappers.TransformReward(gym.make("PDE-Lin1D-v0", horizon=0.2), change)
    with pytest.raises(ValueError, match="a wrapper changes the reward"):
        score(riccati(env), VecNormalize(DummyVecEnv([lambda: env]), norm_obs=False) if vectorised else env)


def test_other_units_of_the_reward_leave_the_score_as_it_is(env):
    controller = ControlSequence(np.ones((1, 3)))
    assert score(controller, gym.wrappers.TransformReward(env, lambda r: 1e-3 * r)) == score(controller, env)


def test_training_goes_on_where_the_reward_cannot_be_scored(env):
    progress = CostRatioCallback(gym.wrappers.TransformReward(gym.make("PDE-Lin1D-v0"), lambda r: r + 1))
    with pytest.warns(UserWarning, match="a wrapper changes the reward"):
        assert HJDQN("MlpPolicy", env, **QUICK).learn(20, progress).num_timesteps == 20
