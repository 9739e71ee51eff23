import copy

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
    """Two channels, then convolution, BatchNorm, ReLU and pooling in the published order."""
    maps = th.stack([y, u @ q_net.profiles], dim=1).view(len(y), 2, *(1, *shape)[-2:])
    for layer in [q_net.first, *q_net.rest]:
        if isinstance(layer, (th.nn.Conv2d, th.nn.BatchNorm2d)):
            maps = layer(maps)
        elif isinstance(layer, th.nn.MaxPool2d):
            maps = layer(functional.relu(maps))
    return q_net.dense(maps.flatten(1))


@pytest.mark.parametrize("env_id", ["PDE-Lin1D-v0", "PDE-Lin2D-v0"])
def test_one_update_is_lines_11_to_13_of_algorithm_10(env_id):
    env, tau, rate, h, limit, gamma = gym.make(env_id), 0.25, 1e-3, 0.01, 10, 0.9
    settings = {"lipschitz_constant": limit, "tau": tau, "learning_rate": rate, "gamma": gamma, "sigma": 1.0}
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
    loss = (goal - as_in_the_tables(online.train(), y, u.detach(), shape)).square().mean()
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
    PublishedHJDQN("PDECnnPolicy", env, batch_size=8, seed=0).learn(5).save(tmp_path / "model")
    model = PublishedHJDQN.load(tmp_path / "model")
    assert type(model.policy.optimizer) is th.optim.Adam and model.policy.optimizer.defaults["betas"] == (0.9, 0.999)
    run = rollout(model, env, steps=6)
    y, u = th.tensor(run.states[:5]).float(), th.tensor(run.controls[:5]).float().requires_grad_()
    (gradient,) = th.autograd.grad(model.policy.q_net(y, u).sum(), u)
    assert not run.controls[0].any()
    np.testing.assert_allclose(np.diff(run.controls, axis=0), 0.05 * functional.normalize(gradient), atol=1e-5)


def test_the_noise_and_the_first_control_have_the_size_sigma_in_physical_units():
    env = gym.make("PDE-Lin1D-v0", horizon=0.02)
    model = PublishedHJDQN("MlpPolicy", env, sigma=2.0, lipschitz_constant=1e-3, gradient_steps=0, seed=0).learn(600)
    first, second = everything_in(model.replay_buffer).controls.view(300, 2, 3).unbind(1)
    assert (first.std(), (second - first).std()) == pytest.approx((2, 2), rel=0.1)


def test_the_targets_batch_statistics_lag_like_its_weights(env):
    policy = PublishedHJDQN("PDECnnPolicy", env, batch_size=8, tau=1e-5, seed=0).learn(20).policy
    online, target = (net.rest[0].running_mean.abs().max() for net in (policy.q_net, policy.q_net_target))
    assert target < 1e-3 * online
