import gymnasium as gym
import numpy as np
import pytest
import torch as th
from hypothesis import given
from hypothesis import strategies as st

from pde_envs import rollout
from sb3_hjdqn import HJDQN
from sb3_hjdqn.control import best_control, control_step
from sb3_hjdqn.layout import Field, grid_points
from sb3_hjdqn.networks.encoders import ConvolutionalEncoder
from sb3_hjdqn.networks.observer import Observer
from sb3_hjdqn.networks.q_network import QNetwork

BOX = gym.spaces.Box(np.float32([-2, 0]), np.float32([1, 3]))


class Bowl(QNetwork):
    """Q peaks where the control equals the features."""

    def __init__(self, weights=(1.0, 1.0)):
        super().__init__(BOX)
        self.weights = th.tensor(weights)

    def forward(self, features, control):
        return -((control - features) ** 2 * self.weights).sum(dim=1, keepdim=True)


def step(peak, control, reach, stop_at_peak):
    with th.no_grad():
        return control_step(Bowl(), th.tensor([peak]), th.tensor([control]), reach, stop_at_peak)[0][0].tolist()


@pytest.mark.parametrize("stop_at_peak", [False, True])
def test_far_from_the_peak_the_step_is_the_published_one(stop_at_peak):
    assert step([-0.6, 1.8], [0.0, 1.0], 0.1, stop_at_peak) == pytest.approx([-0.06, 1.08])


def test_near_the_peak_only_the_published_step_overshoots():
    assert step([0.1, 1.0], [0.0, 1.0], 0.5, True) == pytest.approx([0.1, 1.0])
    assert step([0.1, 1.0], [0.0, 1.0], 0.5, False) == pytest.approx([0.5, 1.0])


@pytest.mark.parametrize("stop_at_peak", [False, True])
def test_a_zero_gradient_means_no_move(stop_at_peak):
    assert step([0.5, 1.0], [0.5, 1.0], 1.0, stop_at_peak) == [0.5, 1.0]


def test_a_control_at_its_bound_slides_along_it():
    assert step([50.0, 2.0], [1.0, 1.0], 0.25, True) == pytest.approx([1.0, 1.25])


def test_the_argmax_finds_the_peak_or_the_nearest_bound():
    with th.no_grad():
        found = best_control(Bowl((1.0, 5.0)), th.tensor([[-1.5, 2.5], [4.0, 1.0]]))
    np.testing.assert_allclose(found, [[-1.5, 2.5], [1.0, 1.0]], atol=0.01)


@given(st.integers(0, 2**31), st.floats(1e-3, 100), st.floats(-8, 6), st.booleans())
def test_a_step_stays_within_reach_and_bounds_whatever_else_is_in_the_batch(
    q_learned, seed, reach, exponent, stop_at_peak
):
    q_net, rng = q_learned.policy.q_net, np.random.default_rng(seed)
    features = th.tensor(10**exponent * rng.normal(size=(6, q_net.input_size - 3)), dtype=th.float32)
    control = th.tensor(rng.uniform(-40, 40, (6, 3)).clip(-30, 30), dtype=th.float32)
    with th.no_grad():
        moved = control_step(q_net, features, control, reach, stop_at_peak)[0]
        alone = control_step(q_net, features[:1].repeat(6, 1), control[:1].repeat(6, 1), reach, stop_at_peak)[0]
    assert (moved - control).norm(dim=1).max() <= reach * (1 + 1e-6) + 4e-6  # float32's spacing at 30
    assert moved.abs().max() <= 30
    np.testing.assert_array_equal(alone[0], moved[0])


@pytest.mark.parametrize("net_arch", [[], [8], [8, 5, 7]])
def test_the_closed_form_gradient_equals_autograd(env, net_arch):
    q_net = HJDQN("MlpPolicy", env, policy_kwargs={"net_arch": net_arch}, seed=0).policy.q_net
    for weights in q_net.parameters():
        th.nn.init.normal_(weights, std=0.3)
    features, control = th.randn(5, q_net.input_size - 3), 10 * th.randn(5, 3)
    th.testing.assert_close(
        q_net.value_and_gradient(features, control), QNetwork.value_and_gradient(q_net, features, control)
    )


@pytest.mark.parametrize(("shape", "kernel"), [((64,), 4), ((12, 12), 3), ((6, 6, 6), 2)])
def test_the_encoder_computes_a_strided_convolution(shape, kernel):
    size, basis = np.prod(shape), th.randn(2 * np.prod(shape), 5)
    both = [Field(first + np.arange(size), grid_points(shape)) for first in (0, size)]
    resampling = ConvolutionalEncoder.resampling(both, len(shape))
    observer = Observer(centre=np.zeros(2 * size), scale=np.ones(2 * size), basis=basis, **resampling)
    encoder = ConvolutionalEncoder(5, observer.details, len(shape), channels=3)
    fields = th.randn(4, 2, *shape)
    convolve = getattr(th.nn.functional, f"conv{len(shape)}d")
    maps = th.nn.functional.silu(
        convolve(fields, encoder.kernel.T.reshape(3, 2, *[kernel] * len(shape)), stride=kernel)
    )
    expected = fields.flatten(1) @ basis + 0.3 * maps.movedim(1, -1).flatten(1) @ encoder.readout
    th.testing.assert_close(encoder(observer(fields.flatten(1))), expected)


def test_with_its_state_predict_obeys_the_rate_limit(trained, env, tmp_path):
    trained.save(tmp_path / "model")
    moves = np.linalg.norm(
        np.diff(rollout(HJDQN.load(tmp_path / "model", lipschitz_constant=10), env).controls, axis=0), axis=1
    )
    assert moves.max() == pytest.approx(0.1, abs=1e-5)


def test_only_the_environment_whose_episode_starts_forgets_its_control(q_learned, env):
    trained = q_learned
    observations = np.array([env.reset()[0]] * 2)
    actions, (memory,) = trained.predict(observations, (np.full((2, 3), 30.0),), np.array([True, False]))
    np.testing.assert_allclose(actions[0], trained.predict(observations)[0][0], atol=1e-3)
    assert np.linalg.norm(actions[1] - 30) == pytest.approx(trained.dt * trained.lipschitz_constant)
    assert (memory == actions).all() and not np.shares_memory(memory, actions)


@pytest.mark.parametrize("mode", [th.no_grad, th.inference_mode])
@pytest.mark.parametrize("activation", [th.nn.SiLU, th.nn.Tanh])
def test_predict_works_where_gradients_are_switched_off(env, mode, activation):
    model, observation = HJDQN("MlpPolicy", env, policy_kwargs={"activation_fn": activation}), env.reset()[0]
    expected = model.predict(observation, (np.ones(3),))[0]
    with mode():
        np.testing.assert_array_equal(model.predict(observation, (np.ones(3),))[0], expected)
    assert (expected != 1).any()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.zeros(7),), r"shape \(201,\)"),
        ((np.full(201, np.nan),), "NaN"),
        ((np.zeros(201), (np.zeros(6),)), "state must"),
    ],
)
def test_predict_names_bad_input(trained, arguments, message):
    with pytest.raises(ValueError, match=message):
        trained.predict(*arguments)


def test_calling_the_policy_gives_the_actions_of_predict(trained, env):
    observations = np.array([env.reset()[0], -env.reset()[0] / 2])
    np.testing.assert_array_equal(trained.policy(th.tensor(observations)), trained.predict(observations)[0])
