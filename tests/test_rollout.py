import copy

import gymnasium as gym
import numpy as np
import pytest
from helpers import diffusion, heat
from sb3_contrib.common.wrappers import TimeFeatureWrapper
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor

from pde_envs import PDEEnv, rollout
from pde_envs.optimal import ControlSequence, optimum
from pde_envs.vector import PDEVecEnv
from sb3_hjdqn.experiments import score

PUSH = ControlSequence(np.array([[1.0, -2.0, 3.0]]))
NOISY = {"initial_state": "random", "process_noise": 0.1, "measurement_noise": 0.1}


def test_an_episode_goes_on_after_a_rollout_as_if_there_had_been_none():
    env = gym.make("PDE-Lin1D-v0", max_episode_steps=3, **NOISY)
    env.reset(seed=0)
    env.step([1, 1, 1])
    twin = copy.deepcopy(env)
    rollout(PUSH, env, steps=7), rollout(None, env, seed=5)
    assert optimum(env).cost == optimum(twin).cost
    for _ in range(2):
        np.testing.assert_equal(env.step([1, 2, 3]), twin.step([1, 2, 3]))
    np.testing.assert_equal(env.reset(), twin.reset())


def test_rollouts_without_a_seed_differ_and_follow_the_environments_seed():
    env = gym.make("PDE-Lin1D-v0", **NOISY)
    costs = []
    for _ in range(2):
        env.reset(seed=0)
        costs.append([rollout(None, env, steps=2).cost for _ in range(3)])
    assert costs[0] == costs[1] and len(set(costs[0])) == 3


def test_a_time_limit_sets_the_length_of_a_rollout_which_can_go_past_it():
    whole = rollout(PUSH, gym.make("PDE-Lin1D-v0"), steps=12)
    env = Monitor(gym.make("PDE-Lin1D-v0", max_episode_steps=5, horizon=0.1))
    np.testing.assert_array_equal(rollout(PUSH, env).states, whole.states[:6])
    np.testing.assert_array_equal(rollout(PUSH, env, steps=12).states, whole.states)


@pytest.mark.parametrize("vectorised", [lambda name, n, **kw: make_vec_env(name, n, env_kwargs=kw), PDEVecEnv])
def test_a_vectorised_environment_is_scored_over_its_time_limit(vectorised):
    whole, env = rollout(PUSH, gym.make("PDE-Lin1D-v0"), steps=8), vectorised("PDE-Lin1D-v0", 2, max_episode_steps=5)
    assert score(PUSH, env).cost == pytest.approx(whole.first(5).cost)
    assert score(PUSH, env, steps=8).cost == pytest.approx(whole.cost)


def test_a_wrapper_that_holds_the_environment_sees_the_rollouts_state(env):
    class Echo:
        def predict(self, observation, *_, **__):
            return np.full(3, observation[0]), None

    clock = gym.wrappers.TransformObservation(env, lambda _: np.array([env.unwrapped.time]), None)
    np.testing.assert_allclose(rollout(Echo(), clock, steps=3).controls[:, 0], [0, 0.01, 0.02])


@pytest.mark.parametrize(
    ("options", "length"), [({}, 200), ({"horizon": 0.5, "dt": 0.05}, 10), ({"max_episode_steps": 4}, 4)]
)
def test_the_time_feature_is_the_share_of_the_episode_that_is_left(options, length):
    made = gym.make("PDE-Lin1D-v0", **options)
    for env in [Monitor(made)] + [PDEEnv(made.unwrapped.operators)] * ("max_episode_steps" not in options):
        env = TimeFeatureWrapper(env)
        env.reset()
        assert env.step([0, 0, 0])[0][-1] == pytest.approx(1 - 1 / length)


@pytest.mark.dolfinx
def test_a_problem_that_depends_on_time_states_its_clock_and_terminates_at_the_horizon_alone():
    from ufl import dx

    problem = heat(form=lambda y, v, w: diffusion(y, v, w) + 9 * w.t * y * v * dx, horizon=0.02, sensors=[0.1, 0.7])
    pde = PDEEnv(problem)
    expected = {"fields": {"y": {"slice": (0, 2), "coordinates": np.array([[0.1], [0.7]])}}, "scalars": {"time": 2}}
    np.testing.assert_equal(pde.observation_layout, expected)
    pde.reset()
    assert [pde.step([0, 0])[2] for _ in range(2)] == [False, True]
    short = PDEVecEnv(pde, 1, max_episode_steps=1)
    short.reset()
    assert short.step(np.zeros((1, 2)))[3][0]["TimeLimit.truncated"]
