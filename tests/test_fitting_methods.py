import gymnasium as gym
import numpy as np
import pytest
import torch as th
from helpers import MODEL_FREE, Scalar, everything_in
from scipy.linalg import solve_discrete_are

from sb3_hjdqn import HJDQN, PrioritizedReplayBuffer, Update
from sb3_hjdqn.buffers import Transition
from sb3_hjdqn.experiments import score
from sb3_hjdqn.networks.q_network import QNetwork
from sb3_hjdqn.policies import HJDQNPolicy
from sb3_hjdqn.update import Task, bellman_fit


@pytest.mark.parametrize(
    "settings",
    [
        {"update": Update(method="value_iteration")},
        {"update": Update(method="policy_iteration", sweep=100)},
        {"update": Update(residual=1), "tau": 1},
    ],
    ids=["value iteration", "policy iteration", "Bellman residual"],
)
def test_each_method_recovers_the_riccati_feedback_of_the_scalar_problem(settings):
    a, b, k, gamma = Scalar.a, Scalar.b, Scalar.k, 0.85
    p = solve_discrete_are(gamma**0.5 * a, gamma**0.5 * b, 1, k).item()
    gain = Scalar.gain(gamma)
    settings = settings | MODEL_FREE
    model = HJDQN("QuadraticPolicy", Scalar(), gamma=gamma, hold=1, lipschitz_constant=6, seed=0, **settings).learn(
        4000
    )
    states = np.linspace(-1, 1, 5)[:, None]
    np.testing.assert_allclose(model.predict(states)[0], -gain * states, atol=0.01)
    assert model.q_values([1.0], [[-gain]]) == pytest.approx(-p, rel=0.02)


class OneWeight(QNetwork):
    def __init__(self, action_space):
        super().__init__(action_space)
        self.weight = th.nn.Parameter(th.ones(()))

    def forward(self, features, control):
        return self.weight * features + 0 * control


class OneWeightPolicy(HJDQNPolicy):
    """Q(y, u) = weight · y."""

    def make_q_net(self, observer):
        return OneWeight(self.action_space)


def one_weight_model(transitions, **settings):
    """`transitions` are (y, reward, y', explored) in order, and every batch holds each of them once."""
    model = HJDQN(
        OneWeightPolicy,
        Scalar(),
        learning_rate_decay=False,
        policy_kwargs={"optimizer_class": th.optim.SGD},
        **settings,
    )
    model._setup_learn(1)
    serial = None
    for y, reward, following, explored in transitions:
        transition = Transition(np.float32([y]), np.zeros(1), reward, 1, np.float32([following]), False, explored)
        serial = model.replay_buffer.store(transition, serial)
    model.replay_buffer._choose = lambda _: (np.arange(len(transitions)), None)
    return model


TWO_STATES = [(1, 0, 2, False), (2, 0, 2, False)]  # the lecture's example: both lead to state 2, at no cost


@pytest.mark.parametrize("alpha", [0.5, 0.8, 0.9, 0.99])
def test_value_iteration_multiplies_the_weight_by_six_fifths_alpha_and_diverges_above_five_sixths(alpha):
    update = Update(method="value_iteration", sweep=25, loss="squared", value_cap=None)
    model = one_weight_model(TWO_STATES, gamma=alpha, learning_rate=0.1, update=update)
    for sweep in range(1, 11):
        model.train(25)
        assert model.policy.q_net.weight.item() == pytest.approx((6 * alpha / 5) ** sweep, rel=1e-4)
    assert (model.policy.q_net.weight.item() > 1) == (alpha > 5 / 6)


@pytest.mark.parametrize("alpha", [0.9, 0.99])
def test_the_residual_method_converges_where_value_iteration_diverges(alpha):
    model = one_weight_model(
        TWO_STATES, gamma=alpha, tau=1, learning_rate=0.1, update=Update(residual=1, loss="squared", value_cap=None)
    )
    model.train(250)
    assert abs(model.policy.q_net.weight.item()) < 1e-5


@pytest.mark.parametrize("cut_traces", [False, True])
def test_the_lambda_return_mixes_the_n_step_returns_and_q_lambda_stops_at_exploration(cut_traces):
    gamma, decay = 0.9, 0.6
    update = Update(trace_decay=decay, cut_traces=cut_traces, loss="squared", value_cap=None)
    model = one_weight_model([(1, 5, 2, True), (2, -3, 4, False), (4, 7, 3, True)], gamma=gamma, update=update)
    batch = model.replay_buffer.draw(3, model.policy.observer, None, update.trace_length)
    errors = bellman_fit(model.policy, batch, update, Task(gamma)).errors.ravel().tolist()
    one, two, three = 5 + gamma * 2, 5 - gamma * 3 + gamma**2 * 4, 5 - gamma * 3 + gamma**2 * 7 + gamma**3 * 3
    tail = two if cut_traces else (1 - decay) * two + decay * three
    assert errors[0] + 1 == pytest.approx((1 - decay) * one + decay * tail)
    assert errors[2] + 4 == pytest.approx(7 + gamma * 3)


@pytest.mark.parametrize(
    "settings",
    [
        {"update": {"trace_decay": 0.5}, "exploration": {"probability": 0.5}},
        {"replay_buffer_class": PrioritizedReplayBuffer},
        {"policy_kwargs": {"initialisation": "hybrid"}},
    ],
    ids=["Q(lambda)", "prioritised", "hybrid"],
)
def test_each_further_method_learns_to_control(settings, env):
    assert (
        score(HJDQN("PDECnnPolicy", env, seed=0, batch_size=128, **MODEL_FREE | settings).learn(3000), env).cost_ratio
        < 2
    )


@pytest.mark.parametrize("initialisation", ["pca", "hybrid"])
def test_the_initialisations_fit_the_first_states(initialisation):
    options = {"initialisation": initialisation, "features": 16}
    model = HJDQN("PDECnnPolicy", gym.make("AllenCahn-v0"), policy_kwargs=options, seed=0)
    while not model.calibration.is_final:
        model.learn(4, reset_num_timesteps=False)
    observer, q_net, observations = model.policy.observer, model.policy.q_net, everything_in(model.replay_buffer).states
    directions, states = observer.basis / observer.basis.norm(dim=0), observations - observer.centre
    np.testing.assert_allclose(directions.T @ directions, np.eye(observer.features), atol=1e-4)
    inputs = q_net.inputs(observer(observations)[:, : observer.features], th.zeros(len(states), 3))[:, 3:]
    sizes = inputs.square().mean(dim=0).sqrt()
    if initialisation == "pca":
        assert (states - states @ directions @ directions.T).norm() < 0.01 * states.norm()
        assert 1 <= sizes.max() < 1.5 and sizes.min() < 0.05  # the scales weigh outliers less
    else:
        assert 0.8 < sizes.min() < sizes.max() < 1.5


@pytest.mark.parametrize(("state", "error"), [(-100, -25), (-120, -5), (-500, 0)])
def test_targets_push_q_down_no_further_than_the_cap(state, error):
    """The cost is 1 and so is its mean, so the cap is 0.25 · 250 · 2 = 125."""
    model = one_weight_model([(state, -1, -1000, False)], gamma=0.9)
    batch = model.replay_buffer.draw(1, model.policy.observer)
    assert bellman_fit(model.policy, batch, Update(loss="squared"), Task(0.9)).errors.item() == pytest.approx(
        error, abs=1e-4
    )
