import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from helpers import MODEL_FREE, Scalar, everything_in
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.logger import configure
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_hjdqn import HJDQN, HeldReplayBuffer, PrioritizedReplayBuffer
from sb3_hjdqn.buffers import Transition
from sb3_hjdqn.networks.observer import Observer

NEGATED = Observer(centre=[0.0], scale=[1.0], basis=[[-1.0]])


def fill(buffer, numbers, serial=None):
    for number in numbers:
        transition = Transition(np.float32([number]), np.zeros(1), number, 1, np.float32([number + 1]), False, False)
        serial = buffer.store(transition, serial)
    return serial


def test_environments_that_end_at_different_times_keep_their_own_controls_and_holds():
    envs, gamma = [Scalar(length=6), Scalar(length=9, terminates=True)], 0.9
    vector = DummyVecEnv([lambda e=e: e for e in envs])
    model = HJDQN("MlpPolicy", vector, hold=4, gamma=gamma, learning_starts=16, seed=0, **MODEL_FREE)
    batch = everything_in(model.learn(72).replay_buffer)
    for env, holds in zip(envs, ([4, 2] * 6, [4, 4, 1] * 4), strict=True):
        changes = np.flatnonzero(np.diff(env.actions, prepend=9, append=9))
        assert np.diff(changes).tolist() == holds
    for y, end, u, reward, steps, continues in th.column_stack(batch[1:7]).tolist():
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
        batch = buffer.draw(50, NEGATED, trace_length=2)
        first, second = batch.rewards.chunk(2)
        assert buffer.size() == min(added, capacity) and first.min() >= added - capacity
        th.testing.assert_close((batch.states, batch.next_states), (-batch.rewards, -batch.rewards - 1))
        th.testing.assert_close(batch.follows[1], (first < added - 1).float())
        th.testing.assert_close(second, first + batch.follows[1])


def test_each_observation_is_stored_once_and_memory_follows_the_steps_taken():
    model = HJDQN("PDECnnPolicy", gym.make("PDE-Lin2D-v0"), hold=4, **MODEL_FREE).learn(400)
    assert len(pickle.dumps(model.replay_buffer)) < 1.1 * 101 * 1089 * 4
    assert model.replay_buffer.sample(7).observations.shape == (7, 1089)


def test_prioritised_replay_draws_in_proportion_and_its_weights_undo_that():
    np.random.seed(0)
    buffer = PrioritizedReplayBuffer(100, Scalar.observation_space, Scalar.action_space, "cpu", alpha=0.5, beta=1)
    fill(buffer, range(4))
    buffer.record_errors(np.arange(4), th.tensor([1.0, -4.0, 9.0, 16.0]))
    fill(buffer, [4])  # gets the highest priority so far
    batch = buffer.draw(100_000, NEGATED)
    np.testing.assert_allclose(np.bincount(batch.indices) / 100_000, np.array([1, 2, 3, 4, 4]) / 14, atol=0.005)
    np.testing.assert_allclose(np.bincount(batch.indices, batch.weights.flatten()) / 100_000, 0.2, atol=0.01)


@pytest.mark.parametrize("kind", [HeldReplayBuffer, PrioritizedReplayBuffer])
def test_only_later_transitions_are_drawn_once_the_earlier_are_set_aside(kind):
    buffer = kind(100, Scalar.observation_space, Scalar.action_space, "cpu")
    fill(buffer, range(30))
    buffer.fit_from_now(None)
    fill(buffer, range(30, 35))
    assert set(buffer.draw(200, NEGATED).rewards.ravel().tolist()) == set(range(30, 35)) and buffer.size() == 35


def test_steps_given_to_sb3s_add_form_episodes_and_train_a_controller():
    envs = DummyVecEnv([Scalar, lambda: Scalar(length=7, terminates=True)])
    model, rng = HJDQN("MlpPolicy", envs, learning_rate=0, seed=0), np.random.default_rng(0)
    observations = envs.reset()
    for actions in rng.uniform(-1, 1, (70, 2, 1)):
        following, rewards, dones, infos = envs.step(actions)
        ends = [info.get("terminal_observation", each) for info, each in zip(infos, following, strict=True)]
        model.replay_buffer.add(observations, np.array(ends), actions, rewards, dones, infos)
        observations = following
    assert sorted(len(episode.rewards) for episode in model.replay_buffer.episodes()) == [7] * 10 + [10] * 7
    assert everything_in(model.replay_buffer).continues.sum() == 140 - 10
    model.set_logger(configure(None, []))
    model.train(1)
    assert model.predict([1.0])[0] == pytest.approx(-Scalar.gain(), rel=0.01)


def test_the_default_buffer_of_a_fine_mesh_stays_within_two_gibibytes():
    env = gym.wrappers.TransformObservation(Scalar(), np.copy, gym.spaces.Box(-1, 1, (2**16,)))
    assert HJDQN("MlpPolicy", env).buffer_size == 2**13 and HJDQN("MlpPolicy", Scalar()).buffer_size == 10**6
