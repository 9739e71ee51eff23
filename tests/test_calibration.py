"""The parts of the identified start, each against mathematics."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from hypothesis import given
from hypothesis import strategies as st
from linear_plants import LinearPlant, heated

from sb3_hjdqn import HJDQN
from sb3_hjdqn.calibration import Episode, Limits, calibrate
from sb3_hjdqn.calibration.cost import fit_cost
from sb3_hjdqn.calibration.linear_model import LinearModel, quadratic_form
from sb3_hjdqn.calibration.regression import with_ones
from sb3_hjdqn.layout import Layout


def random_model(rng, states=3, controls=2):
    """Mildly unstable at times, with a drift, a target, and a cost that couples state and control."""
    step, root = rng.normal(size=(states + controls + 1, states)) * 0.5, rng.normal(size=(states + controls + 1,) * 2)
    return LinearModel(step, root @ root.T + 0.1 * np.eye(len(root)), np.zeros((states, states)))


@given(st.integers(0, 2**32), st.integers(1, 4), st.floats(0.5, 0.95))
def test_the_exact_q_is_the_discounted_return_of_its_own_held_controls_and_peaks_at_them(seed, hold, gamma):
    rng = np.random.default_rng(seed)
    model, x, u = random_model(rng), rng.normal(size=(1, 3)), rng.normal(size=(1, 2))
    q = model.exact_q(gamma, hold)
    value, best, total = q(x, u), q.best(x), 0
    assert (q(x.repeat(9, 0), best + 1e-3 * rng.normal(size=(9, 2))) < q(x, best)).all()
    for step in range(600):
        u = q.best(x) if step and step % hold == 0 else u
        total, x = total - gamma**step * quadratic_form(model.cost, x, u), with_ones(x, u) @ model.step
    assert value == pytest.approx(total, rel=1e-5)


def test_noise_lowers_q_by_the_textbook_constant():
    """For x⁺ = w at the cost x² + u², every later step costs the variance of w."""
    q = LinearModel(np.zeros((3, 1)), np.diag([1.0, 1, 0]), np.full((1, 1), 4.0)).exact_q(0.75)
    assert q(np.ones((1, 1)), np.zeros((1, 1))) == pytest.approx(-1 - 4 * 0.75 / 0.25)


@pytest.mark.parametrize("policy", ["MlpPolicy", "QuadraticPolicy"])
@given(seed=st.integers(0, 2**32))
def test_a_network_becomes_the_exact_q(policy, seed):
    rng, plant = (
        np.random.default_rng(seed),
        LinearPlant(np.eye(3), np.ones((3, 2)), np.eye(3), 1, dt=1, steps=1, bound=4, start=0),
    )
    model, q = HJDQN(policy, plant, gamma=0.9), random_model(rng).exact_q(0.9)
    model.policy.q_net.input_origin.copy_(th.tensor(rng.normal(size=5)))
    model.policy.q_net.reward_scale.fill_(7)
    model.policy.start_from(q, 0.9)
    x, u = rng.normal(size=(1, 3)), rng.normal(size=(4, 2))
    np.testing.assert_allclose(model.q_values(x, u), q(x.repeat(4, 0), u), rtol=1e-3)


@pytest.mark.parametrize(("unit", "bonus", "coupled"), [(1, 0, False), (1e-6, 3, False), (1e6, -40, True)])
def test_a_quadratic_cost_is_recovered_in_any_units_and_with_any_constant(unit, bonus, coupled):
    rng = np.random.default_rng(0)
    x, u, factor = rng.normal(size=(900, 4)), 100 * rng.normal(size=(900, 2)), rng.normal(size=(7, 3))
    factor[4:6] *= coupled / 100
    cost = unit * (factor @ factor.T + np.diag([0, 0, 0, 0, 2e-4, 1e-5, -bonus]))
    found = fit_cost(x[:600], u[:600], -quadratic_form(cost, x[:600], u[:600]), coupled=coupled)
    np.testing.assert_allclose(quadratic_form(found.matrix, x, u), quadratic_form(cost, x, u), atol=0.05 * unit)


def logged(env, steps, size=0.2):
    """Episodes under coloured random controls."""
    rng, episodes, high = np.random.default_rng(0), [], env.action_space.high
    while sum(len(episode.rewards) for episode in episodes) < steps:
        observations, controls, rewards, ended = [env.reset(seed=len(episodes))[0]], [], [], False
        while not ended:
            controls.append(
                np.clip(0.8 * (controls or [0])[-1] + size * high * rng.normal(size=len(high)), -high, high)
            )
            observation, reward, _, ended, _ = env.step(controls[-1])
            observations.append(observation), rewards.append(reward)
        episodes.append(Episode(*map(np.array, (observations, controls, rewards))))
    return episodes


@pytest.mark.parametrize(
    ("make", "needs_memory", "is_linear"),
    [
        (lambda: heated(0), False, True),
        (lambda: heated(0, shake=1), False, True),
        (lambda: heated(0, delay=6), True, True),
        (lambda: heated(0, sensors=[0.7], noise=0.01), True, True),
        (lambda: gym.make("Pendulum-v1"), False, False),
        (lambda: gym.make("AllenCahn-v0"), False, False),
    ],
    ids=["linear", "process noise", "delay", "one sensor", "pendulum", "Allen-Cahn"],
)
def test_the_data_tell_hidden_states_from_nonlinearity_and_from_noise(make, needs_memory, is_linear):
    env = make()
    limits = Limits(1e3 * env.action_space.low, 1e3 * env.action_space.high)
    found = calibrate(logged(env, 2400), Layout(*env.observation_space.shape), limits, features=32)
    assert (found.scales.kalman is not None, found.gap < 0.01) == (needs_memory, is_linear)
