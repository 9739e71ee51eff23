import gymnasium as gym
import numpy as np
import pytest
from helpers import diffusion, heat
from scipy.linalg import block_diag
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from test_optimal import dense_system

from pde_envs import Cost, PDEEnv, rollout
from pde_envs.optimal import lqg, optimum, riccati
from pde_envs.optimal.uncertainty import noise_spread, starts_of
from sb3_hjdqn.experiments import score

pytestmark = pytest.mark.dolfinx


def sampler(x, rng):
    return 1 + rng.normal(0, 2) * x[0] + rng.normal(0, 0.5) * np.cos(3 * x[0])


def noisy_rod(**changes):
    noise = {"sampler": sampler, "sensors": [0.1, 0.75], "process_noise": 0.4, "measurement_noise": 0.2}
    return PDEEnv(heat(**noise | changes), cells=6)


def test_the_filter_knows_the_spread_of_the_starts_and_of_the_noise():
    pde = noisy_rod()
    x, starts, noise = pde.coordinates[:, 0], starts_of(pde), noise_spread(pde)
    np.testing.assert_allclose(starts.mean, 1, atol=0.15)
    expected = 4 * np.outer(x, x) + 0.25 * np.outer(np.cos(3 * x), np.cos(3 * x))
    np.testing.assert_allclose(starts.spread @ starts.spread.T, expected, rtol=0.1, atol=0.05)
    pde.reset(seed=0)
    np.testing.assert_allclose(
        noise @ noise.T, np.cov([pde.draw_noise() for _ in range(9000)], rowvar=False), atol=1e-4
    )


def test_each_control_is_riccati_feedback_from_the_gaussian_mean_given_all_readings():
    """The mean comes from conditioning the joint distribution at once, with the controls as the bounds clipped them."""
    pde, steps = noisy_rod(bounds=(-9, 0)), 12
    a, b, _, _ = dense_system(pde)
    c, starts, noise = pde.operators.sensor_matrix.toarray(), starts_of(pde), noise_spread(pde)
    controller, gain = lqg(pde), riccati(pde).gain
    # The state is `mean + response·ξ`, where ξ holds independent standard normal numbers.
    mean, response = starts.mean, block_diag(starts.spread, np.zeros((0, steps * noise.shape[1])))
    observation, memory, rows, surprises, clipped = pde.reset(seed=1)[0], None, [], [], 0
    for k in range(steps):
        rows.extend(c @ response)
        surprises.extend(observation - c @ mean)
        seen = np.array(rows)
        estimate = mean + response @ seen.T @ np.linalg.solve(seen @ seen.T + 0.04 * np.eye(len(seen)), surprises)
        control, memory = controller.predict(observation, memory)
        np.testing.assert_allclose(control, np.clip(-gain @ estimate, -9, 0), atol=1e-5)
        clipped += (control == -9).sum()
        observation, first = pde.step(control)[0], starts.spread.shape[1] + k * noise.shape[1]
        response[:, first : first + noise.shape[1]] = noise
        mean, response = a @ mean + b @ control, a @ response
    assert 0 < clipped < 2 * steps


def test_each_environment_of_a_batch_has_a_filter_that_restarts_with_its_episode():
    controller = lqg(noisy_rod(bounds=99))
    first, second = np.random.default_rng(0).normal(size=(2, 2, 2))
    memory = controller.predict(first)[1]
    controls = controller.predict(second, memory, np.array([False, True]))[0]
    np.testing.assert_allclose(controls[0], controller.predict(second[0], controller.predict(first[0])[1])[0])
    np.testing.assert_allclose(controls[1], controller.predict(second[1])[0])


def test_with_a_known_start_and_no_process_noise_sensors_lose_nothing():
    pde = PDEEnv(heat(cost=Cost(target=2.0), dirichlet={"left": 1}, sensors=[0.5], measurement_noise=1.0, bounds=99))
    assert -evaluate_policy(lqg(pde), Monitor(pde), 2)[0] == pytest.approx(optimum(pde).cost, rel=1e-5)


def test_exact_sensors_find_a_random_start_and_hold_an_unstable_rod():
    from ufl import dx

    problem = heat(
        form=lambda y, v, w: diffusion(y, v, w) - 4 * y * v * dx, dirichlet=0, bounds=99, horizon=10, dt=0.05
    )
    norms = rollout(lqg(pde := PDEEnv(problem, sensors=[0.3], initial_state="random")), pde, seed=0).norms()
    assert norms[-1] < 1e-4 * norms[0]


def test_a_problem_with_sensors_is_scored_against_lqg_under_the_same_noise():
    pde = noisy_rod(bounds=99, horizon=0.2, sensors=[0.1])
    result = score(lqg(pde), pde)
    assert result.cost_ratio == 1 and result.cost == result.optimal_cost > 1.05 * result.full_state_cost
    overconfident = lqg(noisy_rod(bounds=99, sensors=[0.1], measurement_noise=0.002))
    worse = score(overconfident, pde)
    assert worse.cost_ratio - 1 > 3 * worse.cost_ratio_error


def test_lqg_refuses_a_nonlinear_problem_and_another_environments_observation():
    with pytest.raises(ValueError, match="linear form"):
        lqg(gym.make("AllenCahn-v0"))
    with pytest.raises(ValueError, match="reads 2 values"):
        lqg(noisy_rod()).predict(np.zeros(3))
