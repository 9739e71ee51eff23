import copy
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from helpers import everything_in
from torch.nn import functional

from pde_envs import rollout
from sb3_hjdqn import PublishedHJDQN


@pytest.mark.parametrize(
    ("policy", "env_id", "count"),
    [
        ("MlpPolicy", "PDE-Lin1D-v0", 118_529),
        ("PDECnnPolicy", "PDE-Lin1D-v0", 34_085),
        ("PDECnnPolicy", "PDE-Lin2D-v0", 61_267),
    ],
)
def test_the_networks_have_the_published_numbers_of_parameters(policy, env_id, count):
    assert (
        sum(weights.numel() for weights in PublishedHJDQN(policy, gym.make(env_id)).policy.q_net.parameters()) == count
    )


def as_in_the_tables(q_net, y, u, shape):
    """Two channels, then convolution, BatchNorm on the batch's statistics, ReLU and pooling in the published order."""
    maps = th.stack([y, u @ q_net.profiles], dim=1).view(len(y), 2, *(1, *shape)[-2:])
    for layer in [q_net.first, *q_net.rest]:
        if isinstance(layer, th.nn.Conv2d):
            maps = layer(maps)
        elif isinstance(layer, th.nn.BatchNorm2d):
            maps = functional.batch_norm(maps, None, None, layer.weight, layer.bias, training=True)
        elif isinstance(layer, th.nn.MaxPool2d):
            maps = layer(functional.relu(maps))
    return q_net.dense(maps.flatten(1))


@pytest.mark.parametrize("env_id", ["PDE-Lin1D-v0", "PDE-Lin2D-v0"])
def test_one_update_is_lines_11_to_13_of_algorithm_10(env_id):
    env, tau, rate, h, limit, gamma = gym.make(env_id), 0.25, 1e-3, 0.01, 10, 0.9
    settings = {"lipschitz_constant": limit, "tau": tau, "learning_rate": rate, "gamma": gamma, "sigma": 1.0}
    settings |= {"first_update": 0, "train_freq": 1}
    model = PublishedHJDQN(
        "PDECnnPolicy", env, batch_size=8, seed=0, policy_kwargs={"optimizer_class": th.optim.SGD}, **settings
    )
    model.learn(12)
    online, target, shape = (
        copy.deepcopy(model.policy.q_net),
        copy.deepcopy(model.policy.q_net_target),
        env.unwrapped.grid_shape,
    )
    batch = everything_in(model.replay_buffer)
    y, next_y, u = batch.states, batch.next_states, batch.controls.clone().requires_grad_()

    (gradient,) = th.autograd.grad(as_in_the_tables(online, y, u, shape).sum(), u)
    next_u = u + h * limit * gradient / gradient.norm(dim=1, keepdim=True)
    goal = batch.rewards + gamma * as_in_the_tables(target, next_y, next_u, shape).detach()
    loss = (goal - as_in_the_tables(online, y, u.detach(), shape)).square().mean()
    online.zero_grad()
    loss.backward()
    th.optim.SGD(online.parameters(), rate).step()

    model.replay_buffer._choose = lambda _: (np.arange(12), None)
    model.train(1)
    assert model.logger.name_to_value["train/loss"] == pytest.approx(loss.item(), rel=1e-4)
    th.testing.assert_close(model.policy.q_net.state_dict(), online.state_dict(), rtol=1e-4, atol=1e-5)
    for name, found in model.policy.q_net_target.state_dict().items():
        if found.is_floating_point():
            th.testing.assert_close(
                found, target.state_dict()[name].lerp(online.state_dict()[name], tau), rtol=1e-4, atol=1e-5
            )


def test_evaluation_starts_at_zero_and_takes_full_steps_along_the_gradient_at_the_previous_state(env, tmp_path):
    PublishedHJDQN("PDECnnPolicy", env, batch_size=8, first_update=0, train_freq=5, seed=0).learn(5).save(
        tmp_path / "model"
    )
    model = PublishedHJDQN.load(tmp_path / "model")
    assert type(model.policy.optimizer) is th.optim.Adam and model.policy.optimizer.defaults["betas"] == (0.9, 0.999)
    run = rollout(model, env, steps=6)
    y, u = th.tensor(run.states[:5]).float(), th.tensor(run.controls[:5]).float().requires_grad_()
    one_at_a_time = sum(as_in_the_tables(model.policy.q_net, y[[k]], u[[k]], (201,)) for k in range(5))
    (gradient,) = th.autograd.grad(one_at_a_time, u)
    assert not run.controls[0].any()
    np.testing.assert_allclose(np.diff(run.controls, axis=0), 0.05 * functional.normalize(gradient), atol=1e-5)


@pytest.mark.parametrize(("first_draw", "size"), [("normal", 1), ("uniform", 30 / 3**0.5), (None, 0.2)])
def test_the_noise_and_the_first_control_have_their_sizes_in_physical_units(first_draw, size):
    env, settings = gym.make("PDE-Lin1D-v0", horizon=0.02), {"lipschitz_constant": 1e-3, "gradient_steps": 0}
    model = PublishedHJDQN("MlpPolicy", env, sigma=0.2, first_draw=first_draw, seed=0, **settings).learn(300)
    first, second = everything_in(model.replay_buffer).controls.view(150, 2, 3).unbind(1)
    assert (first.std(), (second - first).std()) == pytest.approx((size, 0.2), rel=0.1)


def test_updates_come_fifty_at_a_time_from_step_400(env):
    model = PublishedHJDQN("MlpPolicy", env, batch_size=4, policy_kwargs={"net_arch": [4]})
    assert [model.learn(steps, reset_num_timesteps=False)._n_updates for steps in (350, 50, 50)] == [0, 50, 100]


def test_a_loaded_model_keeps_the_conventions_that_it_was_trained_with(env, tmp_path):
    PublishedHJDQN("PDECnnPolicy", env, first_draw="uniform").save(tmp_path / "model")
    new, old = map(PublishedHJDQN.load, (tmp_path / "model", Path(__file__).parent / "data" / "published_v2.zip"))
    assert (new.first_draw, new.first_update, new.policy.q_net.rest[0].track_running_stats) == ("uniform", 400, False)
    assert (old.first_draw, old.first_update, old.policy.q_net.rest[0].track_running_stats) == (None, 0, True)
