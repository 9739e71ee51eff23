"""Figures come from a separate dense-matrix implementation."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import diffusion, heat
from scipy.linalg import solve_continuous_are, solve_discrete_lyapunov
from scipy.optimize import lsq_linear
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from pde_envs import Cost, Flux, PDEEnv, rollout
from pde_envs.optimal import ControlSequence, best_sequence, continuous_riccati, exact_q, optimum, riccati
from pde_envs.optimal.shooting import Shooting

FIRST_CONTROLS = {
    "PDE-Lin1D-v0": [-20.5696, -1.4838, -6.3523],
    "PDE-Lin2D-v0": [-2.3089, -4.2092, -1.7359, -4.9559, -8.6367, -3.8970, -2.4480, -4.6565, -2.0070],
}
OPTIMAL_COSTS = {"PDE-Lin1D-v0": 284.282067, "PDE-Lin2D-v0": 73.277759, "AllenCahn-v0": 3.784236}


@pytest.mark.parametrize(("env_id", "continuous_cost"), [("PDE-Lin1D-v0", 284.46), ("PDE-Lin2D-v0", 73.31)])
def test_both_riccati_feedbacks_match_the_reference(env_id, continuous_cost):
    env = gym.make(env_id)
    run = rollout(riccati(env), env)
    assert run.cost == pytest.approx(OPTIMAL_COSTS[env_id], abs=2e-6)
    np.testing.assert_allclose(run.controls[0], FIRST_CONTROLS[env_id], atol=6e-5)
    assert rollout(continuous_riccati(env), env).cost == pytest.approx(continuous_cost, abs=0.005)


def test_the_optimal_cost_matches_the_reference_and_its_controller_attains_it(env_id):
    best = optimum(gym.make(env_id))
    assert best.cost == pytest.approx(OPTIMAL_COSTS[env_id], abs=1e-6)
    returns = evaluate_policy(best, make_vec_env(env_id, 2), n_eval_episodes=4, return_episode_rewards=True)[0]
    np.testing.assert_allclose(returns, -best.cost, rtol=1e-6)


@pytest.mark.parametrize(
    ("env_id", "cost"), [("PDE-Lin1D-v0", 277.2119), ("PDE-Lin2D-v0", 73.27775), ("AllenCahn-v0", 3.78423)]
)
def test_the_best_sequence_matches_the_reference(env_id, cost):
    env = gym.make(env_id)
    assert rollout(best_sequence(env), env).cost == pytest.approx(cost, rel=1e-6)


@pytest.mark.parametrize(("limit", "from_above"), [(10, 405), (50, 277.7)])
def test_the_best_rate_limited_sequence_obeys_its_limit_and_matches_the_reference(env, limit, from_above):
    run = rollout(best_sequence(env, lipschitz_constant=limit), env)
    assert np.linalg.norm(np.diff(run.controls, axis=0), axis=1).max() <= 0.01 * limit * (1 + 1e-12)
    assert 0.99 * from_above < run.cost < from_above + 0.05


def test_starting_from_zero_under_a_rate_limit_costs_three_times_the_optimum(env):
    run = rollout(best_sequence(env, lipschitz_constant=10, first_control=0), env)
    assert not run.controls[0].any()
    # The reference lets u₀ take the first move, one step sooner.
    sooner = best_sequence(env, lipschitz_constant=10, first_control=run.controls[1])
    assert rollout(sooner, env).cost == pytest.approx(894, abs=1) and 894 < run.cost < 910


def dense_system(pde):
    """y⁺ = a y + b u, for a problem without Dirichlet nodes."""
    operators = pde.operators
    implicit = (operators.mass + pde.dt * operators.stiffness).toarray()
    a, b = np.linalg.solve(implicit, operators.mass.toarray()), np.linalg.solve(implicit, pde.dt * operators.actuation)
    return a, b, operators.state_cost.toarray(), np.diag(operators.control_cost)


@pytest.mark.dolfinx
def test_value_iteration_and_policy_iteration_reach_the_riccati_feedback():
    pde, discount = PDEEnv(heat(), cells=6), 0.98
    a, b, q, r = dense_system(pde)

    def greedy(p):
        return np.linalg.solve(r + discount * b.T @ p @ b, discount * b.T @ p @ a)

    p = 0 * q
    for _ in range(1500):
        gain = greedy(p)
        p = q + gain.T @ r @ gain + discount * (a - b @ gain).T @ p @ (a - b @ gain)
    np.testing.assert_allclose(riccati(pde, discount=discount).gain, greedy(p), atol=1e-8)
    gain = 0 * gain
    for _ in range(12):
        gain = greedy(solve_discrete_lyapunov(discount**0.5 * (a - b @ gain).T, q + gain.T @ r @ gain))
    np.testing.assert_allclose(riccati(pde, discount=discount).gain, gain, atol=1e-8)

    controls = np.array([[0.0, 0.0], [1.0, -3.0]])
    following = a @ pde.state + controls @ b.T
    expected = -pde.dt * np.diag(controls @ r @ controls.T + discount * following @ p @ following.T)
    assert np.diff(exact_q(pde, pde.state, controls, discount=discount)) == pytest.approx(np.diff(expected))


@pytest.mark.dolfinx
def test_the_continuous_feedback_solves_the_generalised_riccati_equation():
    pde, discount = PDEEnv(heat(), cells=6), 0.98
    mass, stiffness = pde.operators.mass.toarray(), pde.operators.stiffness.toarray()
    a, b = -discount * stiffness - (1 - discount) / (2 * pde.dt) * mass, discount * pde.operators.actuation
    p = solve_continuous_are(a, b, mass, 0.01 * np.eye(2), e=mass)
    np.testing.assert_allclose(continuous_riccati(pde, discount=discount).gain, b.T @ p @ mass / 0.01, atol=1e-7)


@pytest.mark.dolfinx
@pytest.mark.parametrize("cells", [20, 600])
def test_riccati_feedback_with_a_target_and_boundary_values_is_the_best_long_sequence(cells):
    problem = heat(
        cost=Cost(target=lambda x: 2 * x[0]), dirichlet={"left": 1.5}, actuators=[(0.4, 0.6), Flux("right")], bounds=99
    )
    pde = PDEEnv(problem, cells=cells)
    best = optimum(pde)
    long = Shooting(pde.scheme, pde.state)
    controls = best_sequence(pde, steps=500).controls
    assert best.feedback is not None and abs(long.cost_and_gradient(controls)[1]).max() < 1e-5
    np.testing.assert_allclose(best.trajectory.controls, controls[:50], atol=0.01)
    assert rollout(continuous_riccati(pde), pde).cost == pytest.approx(best.cost, rel=0.03)


@pytest.mark.dolfinx
def test_where_riccati_feedback_would_pass_the_bounds_the_optimum_solves_the_bounded_least_squares_problem():
    pde = PDEEnv(heat(bounds=(-4, 0), horizon=0.3), cells=6)
    a, b, q, _ = dense_system(pde)
    root, response, free, rows, sides = np.linalg.cholesky(q).T, np.zeros((7, 120)), pde.state, [], []
    for k in range(60):
        rows.append(root @ response)
        sides.append(-root @ free)
        response, free = a @ response, a @ free
        response[:, 2 * k : 2 * k + 2] = b
    expected = lsq_linear(np.vstack([*rows, 0.1 * np.eye(120)]), np.r_[*sides, np.zeros(120)], (-4, 0), "bvls").x
    best = optimum(pde)
    assert best.feedback is None and best.trajectory.controls.min() == -4
    assert best.cost == pytest.approx(rollout(ControlSequence(expected.reshape(60, 2)), pde).cost, rel=1e-4)


@pytest.mark.dolfinx
@pytest.mark.parametrize("with_feedback", [False, True])
@pytest.mark.parametrize("term", [lambda y, w: y, lambda y, w: y**3, lambda y, w: (1 + w.t) * y * y.dx(0)])
def test_the_adjoint_gradient_leaves_a_second_order_taylor_remainder(term, with_feedback):
    from ufl import dx

    shared = {"dirichlet": {"left": 1}, "cost": Cost(gradient=0.1, target=0.5), "bounds": 50}
    pde = PDEEnv(heat(form=lambda y, v, w: diffusion(y, v, w) + term(y, w) * v * dx, **shared))
    shooting = Shooting(pde.scheme, pde.state, riccati(PDEEnv(heat(**shared))) if with_feedback else None, first_step=7)
    inputs, direction = np.random.default_rng(0).normal(size=(2, 30, 2))
    cost, gradient = shooting.cost_and_gradient(inputs)
    remainders = [
        shooting.cost_and_gradient(inputs + size * direction)[0] - cost - size * (gradient * direction).sum()
        for size in (0.1, 0.05, 0.025)
    ]
    np.testing.assert_allclose(-np.diff(np.log2(remainders)), 2, atol=0.02)


@pytest.mark.dolfinx
def test_a_system_that_cannot_be_stabilised_still_has_a_best_sequence():
    from ufl import dx

    unreachable_mean = heat(
        form=lambda y, v, w: diffusion(y, v, w) - y * v * dx, actuators=[lambda x: np.cos(np.pi * x[0])]
    )
    pde = PDEEnv(unreachable_mean, initial_state=lambda x: 1 + x[0])
    assert optimum(pde).cost < rollout(None, pde).cost


@pytest.mark.dolfinx
def test_on_a_short_horizon_a_fine_mesh_has_the_optimum_of_the_dense_riccati_equation():
    env = gym.make("PDE-Lin1D-v0", cells=500, horizon=0.05)
    assert optimum(env).cost == pytest.approx(rollout(riccati(env), env).cost, rel=1e-5)


def test_the_optimum_follows_the_start_and_ignores_noise():
    env = gym.make("PDE-Lin1D-v0", process_noise=1.0)
    env.reset(options={"state": -0.5 * env.unwrapped.operators.initial_state})
    env.step([1, 1, 1])
    assert optimum(env).cost == pytest.approx(284.282067 / 4)


def test_riccati_refuses_a_nonlinear_problem():
    with pytest.raises(ValueError, match="linear form"):
        riccati(gym.make("AllenCahn-v0"))
