import gymnasium as gym
import numpy as np
import pytest
import sb3_contrib
import stable_baselines3 as sb3
import torch as th
from helpers import Scalar
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_hjdqn.experiments import rivals
from sb3_hjdqn.experiments.history import History, behind_sensors

SMALL = {
    "learning_starts": 20,
    "batch_size": 8,
    "buffer_size": 100,
    "seed": 0,
}


@pytest.mark.parametrize("name", ["DDPG", "TD3", "SAC", "CrossQ"])
def test_without_further_settings_a_rival_is_sb3s_own(name):
    settings = SMALL | {"policy_kwargs": {"net_arch": [16]}}
    modules = rivals, sb3_contrib if name == "CrossQ" else sb3
    ours, theirs = (getattr(module, name)("MlpPolicy", Scalar(), **settings).learn(40) for module in modules)
    th.testing.assert_close(ours.policy.state_dict(), theirs.policy.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("normalise", [False, True])
def test_a_hold_is_one_transition_and_the_budget_counts_the_environments_steps(normalise):
    scalar = Scalar(length=10)
    env = make_vec_env(lambda: scalar)
    model = rivals.TD3("MlpPolicy", VecNormalize(env) if normalise else env, hold=4, **SMALL).learn(30)
    buffer, actions = model.replay_buffer, np.reshape(scalar.actions, (3, 10))
    assert buffer.size() == 6 and (actions == actions[:, [0, 0, 0, 0, 4, 4, 4, 4, 8, 8]]).all()
    x, u, reward = buffer.observations[0].item(), actions[0, 0], 0
    for _ in range(4):
        reward, x = reward - x**2 - Scalar.k * u**2, Scalar.a * x + Scalar.b * u
    assert (buffer.rewards[0].item(), buffer.next_observations[0].item()) == pytest.approx((reward, x), rel=1e-5)


@pytest.mark.parametrize("name", ["TD3", "SAC"])
def test_scaling_gives_features_and_rewards_of_size_one_and_survives_saving(name, env, tmp_path):
    model = getattr(rivals, name)("MlpPolicy", env, hold=2, scaling=True, learning_rate_decay=True, **SMALL).learn(21)
    stored = th.tensor(model.replay_buffer.observations[:10, 0])
    for network in (model.actor, model.critic, model.critic_target):
        assert network.features_extractor(stored).square().mean(dim=0).max().item() == pytest.approx(1, rel=1e-3)
        th.testing.assert_close(network.features_extractor(stored), model.actor.features_extractor(stored))
    assert abs(model.replay_buffer.rewards[:10]).mean() == pytest.approx(1) and model.reward_scale > 1
    assert model.actor.optimizer.param_groups[0]["lr"] == 0
    model.save(tmp_path / "model")
    plain = getattr(sb3, name).load(tmp_path / "model")
    np.testing.assert_array_equal(*(each.predict(stored.numpy(), deterministic=True)[0] for each in (plain, model)))
    assert type(model).load(tmp_path / "model", env).learn(40).reward_scale == model.reward_scale


def test_the_history_holds_the_mean_observation_and_action_of_each_stretch():
    env = History(Scalar(), stretches=(1, 3))
    x = [env.reset(seed=0)[0][0]]
    for action in (1.0, 2.0):
        x.append((observation := env.step(np.array([action]))[0])[0])
    np.testing.assert_allclose(observation, [x[2], x[1], 2, x[0], (1 + 0) / 2], rtol=1e-6)
    np.testing.assert_array_equal(env.reset(seed=0)[0], [x[0], x[0], 0, x[0], 0])


def test_only_a_rival_behind_few_sensors_gets_a_history_and_sees_all_of_it():
    whole, few = (behind_sensors(gym.make("KuramotoSivashinsky-v0", actuators=8, sensors=n)) for n in (None, 8))
    assert whole.observation_space.shape == (64,) and few.observation_space.shape == (8 + 4 * 16,)
    model = rivals.CrossQ("MlpPolicy", few, scaling=True, policy_kwargs={"net_arch": [16]}, **SMALL).learn(21)
    assert th.linalg.matrix_rank(model.actor.features_extractor.projection.basis) == 72
