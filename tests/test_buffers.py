import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from helpers import Scalar, everything_in
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_hjdqn import HJDQN, HeldReplayBuffer, PrioritizedReplayBuffer
from sb3_hjdqn.buffers import Transition


def fill(buffer, numbers, serial=None):
    for number in numbers:
        transition = Transition(np.float32([number]), np.zeros(1), number, 1, np.float32([number + 1]), False, False)
        serial = buffer.add(transition, serial)
    return serial


def test_environments_that_end_at_different_times_keep_their_own_controls_and_holds():
    envs, gamma = [Scalar(length=6), Scalar(length=9, terminates=True)], 0.9
    model = HJDQN(
        "MlpPolicy", DummyVecEnv([lambda e=e: e for e in envs]), hold=4, gamma=gamma, learning_starts=16, seed=0
    )
    batch = everything_in(model.learn(72).replay_buffer)
    for env, holds in zip(envs, ([4, 2] * 6, [4, 4, 1] * 4), strict=True):
        changes = np.flatnonzero(np.diff(env.actions, prepend=9, append=9))
        assert np.diff(changes).tolist() == holds
    states, following = batch.reduced.flatten().chunk(2)
    for y, end, u, reward, steps, continues in th.column_stack([states, following, *batch[2:6]]).tolist():
        total = 0
        for step in range(int(steps)):
            total, y = total - gamma**step * (y**2 + Scalar.k * u**2), Scalar.a * y + Scalar.b * u
        assert (end, reward) == pytest.approx((y, total), rel=1e-4, abs=1e-5)
        assert continues == (steps != 1)


@pytest.mark.parametrize("kind", [HeldReplayBuffer, PrioritizedReplayBuffer])
@given(st.integers(1, 80), st.lists(st.integers(1, 70), min_size=1, max_size=4), st.booleans())
def test_a_full_buffer_keeps_the_newest_transitions_and_their_links(kind, capacity, counts, via_file):
    buffer, added, serial = kind(capacity, Scalar.observation_space, Scalar.action_space, "cpu"), 0, None
    for count in counts:
        serial, added = fill(buffer, range(added, added + count), serial), added + count
        buffer = pickle.loads(pickle.dumps(buffer)) if via_file else buffer
        batch = buffer.draw(50, th.neg, trace_length=2)
        first, second = batch.rewards.chunk(2)
        assert buffer.size() == min(added, capacity) and first.min() >= added - capacity
        th.testing.assert_close(batch.reduced, -th.cat([batch.rewards, batch.rewards + 1]))
        th.testing.assert_close(batch.follows[1], (first < added - 1).float())
        th.testing.assert_close(second, first + batch.follows[1])


def test_each_observation_is_stored_once_and_memory_follows_the_steps_taken():
    model = HJDQN("PDECnnPolicy", gym.make("PDE-Lin2D-v0"), hold=4).learn(400)
    assert len(pickle.dumps(model.replay_buffer)) < 1.1 * 101 * 1089 * 4
    assert model.replay_buffer.sample(7).observations.shape == (7, 1089)


def test_prioritised_replay_draws_in_proportion_and_its_weights_undo_that():
    np.random.seed(0)
    buffer = PrioritizedReplayBuffer(100, Scalar.observation_space, Scalar.action_space, "cpu", alpha=0.5, beta=1)
    fill(buffer, range(4))
    buffer.record_errors(np.arange(4), th.tensor([1.0, -4.0, 9.0, 16.0]))
    fill(buffer, [4])  # gets the highest priority so far
    batch = buffer.draw(100_000, th.neg)
    np.testing.assert_allclose(np.bincount(batch.indices) / 100_000, np.array([1, 2, 3, 4, 4]) / 14, atol=0.005)
    np.testing.assert_allclose(np.bincount(batch.indices, batch.weights.flatten()) / 100_000, 0.2, atol=0.01)
