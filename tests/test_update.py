"""The update's loss, its search for the next control, and the features that it works on."""

import copy

import numpy as np
import pytest
import torch as th
from helpers import MODEL_FREE, QUICK, Scalar
from torch.nn import functional

from sb3_hjdqn import HJDQN, Update
from sb3_hjdqn.calibration import Episode, Limits, calibrate
from sb3_hjdqn.layout import Field, Layout
from sb3_hjdqn.update import Task, bellman_fit


def described_loss(model, batch, next_controls, episodic):
    """The default loss, straight from its description."""
    q, frozen, update = model.policy.q_net, model.policy.q_net_target, model.update
    states, next_states = batch.states, batch.next_states
    rewards, discounts = batch.rewards / q.reward_scale, model.gamma**batch.steps
    spans = (1 - discounts) / (1 - model.gamma)
    values, through_target = q(q.encoder(states), batch.controls), q(q.encoder(next_states), next_controls)
    next_values = frozen(frozen.encoder(next_states), next_controls) + 0.5 * (through_target - through_target.detach())
    next_level = frozen.offset + 0.5 * (q.offset - q.offset.detach())
    level = 25 * (q.offset - discounts * next_level) if episodic else q.steady_reward / q.hold * spans
    sizes = rewards.abs()
    floors = -0.25 * (sizes + sizes.mean()) * (1 / (1 - discounts)).clamp_min(250)
    targets = th.maximum(rewards - level + discounts * next_values, th.minimum(values.detach(), floors))
    errors = (targets - values) / (sizes + 0.02 * sizes.mean() + 0.02 * values.detach().abs())
    return functional.huber_loss(errors, 0 * errors.detach(), delta=0.3) + update.origin_prior * q.bias.norm()


@pytest.mark.parametrize("episodic", [False, True])
@pytest.mark.parametrize(
    ("policy", "options"),
    [
        ("PDECnnPolicy", {}),
        ("PDECnnPolicy", {"initialisation": "random", "net_arch": [8, 5, 7]}),
        ("MlpPolicy", {"initialisation": "random", "net_arch": []}),
        ("MlpPolicy", {"activation_fn": th.nn.Tanh}),
        ("QuadraticPolicy", {}),
    ],
)
def test_the_loss_and_its_gradient_are_those_of_the_manual(env, policy, options, episodic):
    model = HJDQN(policy, env, policy_kwargs=options, gamma=0.9, hold=4, **QUICK).learn(160)
    q_net = model.policy.q_net
    for weights in q_net.parameters():
        weights.data += 0.3 * th.randn_like(weights)
    batch = model.replay_buffer.draw(64, model.policy.observer)
    fit = bellman_fit(model.policy, batch, model.update, Task(model.gamma, 4, episodic))
    q_net.zero_grad()
    fit.loss.backward()
    found = {name: copy.deepcopy(weights.grad) for name, weights in q_net.named_parameters()}
    q_net.zero_grad()
    loss = described_loss(model, batch, fit.next_controls.clone(), episodic)
    loss.backward()
    assert fit.loss.item() == pytest.approx(loss.item(), rel=1e-4)
    th.testing.assert_close(found, {name: each.grad for name, each in q_net.named_parameters()}, rtol=2e-3, atol=1e-4)


@pytest.mark.parametrize("limit", [1e4, 20])
def test_repeated_targets_climb_a_narrow_ridge_and_keep_the_rate_limit(env, limit):
    model = HJDQN(
        "QuadraticPolicy", env, learning_rate=0, lipschitz_constant=limit, hold=2, **QUICK, **MODEL_FREE
    ).learn(104)
    q_net, buffer = model.policy.q_net, model.replay_buffer
    q_net.weights.data.zero_()[:3, :3] = -th.diag(th.tensor([30.0, 1, 1]))
    buffer._choose = lambda _: (np.arange(buffer.size()), None)
    model.train(200)
    batch = buffer.draw(1, model.policy.observer)
    single = bellman_fit(model.policy, batch, Update(resume_search=False), Task(model.gamma)).next_controls
    if limit == 20:
        np.testing.assert_allclose((batch.next_controls - batch.controls).norm(dim=1), 2 * 0.01 * limit, rtol=1e-4)
    else:
        assert batch.next_controls.abs().max() < 0.01 and single.norm(dim=1).median() > 3


@pytest.mark.parametrize(("length", "terminates", "fitted"), [(10, False, [4]), (10, True, [2, 4]), (3, False, [3])])
def test_a_hold_that_the_time_limit_cut_short_is_not_fitted(length, terminates, fitted):
    model, seen = HJDQN("MlpPolicy", Scalar(length, terminates), hold=4, **QUICK, **MODEL_FREE).learn(120), set()
    buffer = model.replay_buffer
    buffer.record_errors = lambda indices, errors: seen.update(
        buffer.gather(indices[errors.numpy().ravel() != 0], None).steps.ravel().tolist()
    )
    model.train(5)
    assert sorted(seen) == fitted


def test_an_episodic_task_of_costs_alone_keeps_q_below_zero():
    model = HJDQN("MlpPolicy", Scalar(terminates=True), **QUICK, **MODEL_FREE).learn(600)
    assert model.policy.q_net.episodic_level() == 0 and model._n_updates


@pytest.mark.parametrize(("rank", "modes", "too_few"), [(12, 12, False), (80, 32, True)])
def test_the_modes_follow_the_rank_of_the_states_and_an_encoder_joins_where_they_are_too_few(rank, modes, too_few):
    rng, layout = np.random.default_rng(0), Layout(80, (Field(np.arange(80), None),))
    states = rng.normal(size=(301, rank)) @ np.linalg.qr(rng.normal(size=(80, 80)))[0][:rank]
    episode, limits = Episode(states, np.zeros((300, 1)), np.zeros(300)), Limits(-np.ones(1), np.ones(1))
    scales = calibrate([episode], layout, limits, features=32, initialisation="pca").scales
    assert (scales.modes.basis.shape[1], scales.too_few_modes) == (modes, too_few)
