"""The expected values come from a separate dense-matrix implementation."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env as check_gymnasium
from stable_baselines3 import DDPG, PPO, SAC, TD3
from stable_baselines3.common.env_checker import check_env as check_sb3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv

from pde_envs import rollout
from pde_envs.optimal import ControlSequence

# steps, uncontrolled cost and largest value, the probe's cost and last norm
REFERENCE = {
    "PDE-Lin1D-v0": (200, 1999.429066, 30.760194, 2133.475707, 15.644519),
    "PDE-Lin2D-v0": (500, 233.642469, 9.150313, 309.510949, 0.103747),
    "AllenCahn-v0": (400, 11.352404, 5, 11.934209, 1.390327),
}


def test_the_uncontrolled_episode_matches_the_reference(env_id):
    steps, cost, largest, _, _ = REFERENCE[env_id]
    env = gym.make(env_id)
    observations, rewards, truncated = [env.reset()[0]], [], False
    while not truncated:
        observation, reward, terminated, truncated, _ = env.step(np.zeros(env.action_space.shape))
        assert not terminated
        observations.append(observation)
        rewards.append(reward)
    assert len(rewards) == steps
    assert -sum(rewards) == pytest.approx(cost, abs=1e-6)
    assert np.max(observations) == pytest.approx(largest, rel=1e-6)


def test_the_probe_control_matches_the_reference(env_id):
    steps, _, _, cost, last_norm = REFERENCE[env_id]
    env = gym.make(env_id)
    probe = np.sin(0.01 * np.outer(np.arange(steps), np.arange(1, env.action_space.shape[0] + 1)))
    run = rollout(ControlSequence(probe), env)
    assert run.cost == pytest.approx(cost, abs=1e-6)
    assert run.norms()[-1] == pytest.approx(last_norm, abs=1e-6)


def test_the_observation_reshapes_to_the_grid_with_x1_fastest():
    pde = gym.make("PDE-Lin2D-v0").unwrapped
    axis = np.linspace(0, 1, 33)
    np.testing.assert_allclose(
        pde.coordinates.reshape(*pde.grid_shape, 2), np.dstack(np.meshgrid(axis, axis)), atol=1e-12
    )
    np.testing.assert_allclose(pde.reset()[0].reshape(33, 33), 3 * np.outer(*[np.sin(np.pi * axis)] * 2), atol=1e-6)


@pytest.mark.filterwarnings("ignore::UserWarning")  # advice on unbounded and unnormalised spaces
@pytest.mark.parametrize("initial_state", [None, "random"])
def test_both_checkers_pass(env_id, initial_state):
    check_gymnasium(gym.make(env_id, initial_state=initial_state).unwrapped, skip_render_check=bool(initial_state))
    check_sb3(gym.make(env_id, initial_state=initial_state))


def test_a_frame_shows_the_state(env_id):
    env = gym.make(env_id, render_mode="rgb_array")
    env.reset()
    first = env.render()
    for _ in range(10):
        env.step(env.action_space.high)
    assert first.shape == (480, 640, 3) and first.dtype == np.uint8
    assert (env.render() != first)[100:].any()  # below the title


def test_human_rendering_draws_each_step_into_a_window():
    from matplotlib import pyplot

    env = gym.make("PDE-Lin1D-v0", render_mode="human")
    env.reset()
    env.step([0, 0, 0])
    np.testing.assert_array_equal(pyplot.gca().lines[0].get_ydata(), env.unwrapped.state)
    env.close()
    assert not pyplot.get_fignums()


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_sb3_algorithms_train_in_worker_processes(method):
    env = make_vec_env("AllenCahn-v0", 2, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": method})
    for algorithm in (DDPG, TD3, SAC, PPO):
        options = {"n_steps": 32} if algorithm is PPO else {"buffer_size": 200, "learning_starts": 20, "batch_size": 8}
        model = algorithm("MlpPolicy", env, policy_kwargs={"net_arch": [8]}, seed=0, **options)
        before = model.policy.parameters_to_vector()
        after = model.learn(64).policy.parameters_to_vector()
        assert np.isfinite(after).all() and (after != before).any()
    env.close()


def test_random_starts_are_seeded_smooth_of_either_sign_and_no_larger_than_the_standard_one(env_id):
    standard, env = gym.make(env_id).reset()[0], gym.make(env_id, initial_state="random")
    starts = np.array([env.reset(seed=seed)[0] for seed in range(30)])
    np.testing.assert_array_equal(env.reset(seed=3)[0], starts[3])
    assert (abs(starts) <= abs(standard) + 1e-6).all() and abs(starts).max() > 0.6 * standard.max()
    assert 5 < (starts.mean(axis=1) > 0).sum() < 25
    assert abs(np.diff(starts.reshape(30, *env.unwrapped.grid_shape))).max() < 0.25 * standard.max()


@pytest.mark.dolfinx
def test_options_change_the_problem():
    env = gym.make("PDE-Lin2D-v0", cells=10, nu=0.5, dt=0.05, horizon=1, actuators=[[(0, 0.5), (0.5, 1)]])
    run = rollout(None, env)
    assert run.states.shape == (21, 121) and run.controls.shape == (20, 1)
    x = env.unwrapped.coordinates
    np.testing.assert_array_equal(env.unwrapped.actuator_profiles[0], (x[:, 0] < 0.51) & (x[:, 1] > 0.49))
    assert run.norms()[-1] < 1e-2 * rollout(None, gym.make("PDE-Lin2D-v0", cells=10, dt=0.05, horizon=1)).norms()[-1]
