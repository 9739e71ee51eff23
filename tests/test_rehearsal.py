"""The polynomial model, the transitions made in it, and the other fits that go beyond least squares."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_hjdqn.calibration.evidence import is_nonlinear, settles
from sb3_hjdqn.calibration.hidden import windows_for
from sb3_hjdqn.calibration.kalman import last_step_filter
from sb3_hjdqn.calibration.locality import Shapes, with_local_coupling
from sb3_hjdqn.calibration.regression import Episode
from sb3_hjdqn.networks.observer import Observer
from sb3_hjdqn.networks.q_network import QuadraticNetwork
from sb3_hjdqn.rehearsal import Rehearsal, Steps


def step(x, u):
    return x + 0.1 * (x.flip(1) * x - x**3 + u)


def reward(x, u):
    return -(x**2).sum(dim=1, keepdim=True) - 0.1 * u**2


def real_steps(noise=0.0):
    th.manual_seed(0)
    x, u = th.rand(800, 2) * 2 - 1, th.rand(800, 1) * 2 - 1
    return Steps(x, u, reward(x, u), step(x, u) + noise * th.randn_like(x), 1)


def test_rehearsed_holds_are_those_of_a_cubic_plant():
    batch = Rehearsal(QuadraticNetwork(spaces.Box(-1, 1, (1,)), 2), real_steps()).draw(200, 2, 0.9, 0.1)
    x, u = batch.states, batch.controls
    th.testing.assert_close(batch.next_states, step(step(x, u), u), atol=1e-3, rtol=0)
    th.testing.assert_close(batch.rewards, reward(x, u) + 0.9 * reward(step(x, u), u), atol=1e-3, rtol=0)


@pytest.mark.parametrize("is_all_there_is", [False, True])
def test_a_control_far_beyond_the_data_is_left_out_or_costs_extra(is_all_there_is):
    q_net = QuadraticNetwork(spaces.Box(-40, 40, (1,)), 2)
    q_net.input_scale.fill_(1)
    q_net.bias.data[0] = 10  # it wants ever more control
    batch = Rehearsal(q_net, real_steps(0.01), is_all_there_is=is_all_there_is).draw(500, 1, 1.0, 3.0)
    far = batch.controls.abs() > 25
    assert far.any() == is_all_there_is
    assert (batch.rewards[far] < 2 * reward(batch.states, batch.controls)[far]).all()


@pytest.mark.parametrize(
    ("costs", "excesses", "mean"), [([3, 0.1, 0, 0], [0, 0, 2, 4], (3 + 0.1 + 0.3 + 0.5) / 4), ([3, 0], [0, 1], 4.5)]
)
def test_beyond_the_data_an_episode_is_priced_by_its_last_cost_within_them(costs, excesses, mean):
    rehearsal = Rehearsal(QuadraticNetwork(spaces.Box(-1, 1, (1,)), 2), real_steps(), is_all_there_is=True)
    script = zip(-th.tensor(costs).float().view(-1, 1, 1), th.tensor(excesses).view(-1, 1), strict=True)
    rehearsal._step = lambda states, controls: (states, *next(script))
    assert rehearsal.mean_cost(th.zeros(1, 2), len(costs), 1.0) == pytest.approx(mean)


def episodes_of(advance, size=2):
    rng, episodes = np.random.default_rng(0), []
    for _ in range(20):
        states, controls = [rng.uniform(-1, 1, size)], rng.uniform(-1, 1, (40, 1))
        for control in controls:
            states.append(advance(states[-1], control) + 0.003 * rng.normal(size=size))
        episodes.append(Episode(np.array(states), controls, -np.sum(np.square(states[:-1]), axis=1)))
    return episodes


def test_a_product_of_state_and_control_is_nonlinear_and_noise_is_not():
    assert is_nonlinear(episodes_of(lambda x, u: x * (0.9 + 0.3 * u)))
    assert not is_nonlinear(episodes_of(lambda x, u: 0.9 * x + 0.001 * u))


def test_episodes_that_decay_settle_and_those_on_an_orbit_do_not():
    assert settles(episodes_of(lambda x, u: 0.9 * x))
    assert not settles(episodes_of(lambda x, u: np.array([x[1], -x[0]])))


def test_a_set_point_keeps_the_filter_from_reaching_back_to_the_start():
    episodes = episodes_of(lambda x, u: 0.9 * x + u)
    marked = [Episode(np.c_[z, np.full(len(z), number)], u, r) for number, (z, u, r) in enumerate(episodes)]
    assert [any(window.fading for window in windows_for(each)) for each in (episodes, marked)] == [True, False]


def test_the_filter_of_the_last_step_gives_the_states_that_it_was_scaled_on():
    kalman, (episode, *_) = last_step_filter(np.array([2.0]), episodes_of(lambda x, u: 0.9 * x + u))
    observer = Observer(centre=np.zeros(2), scale=np.ones(2), basis=np.eye(2), **kalman._asdict())
    expected, controls = (th.tensor(each, dtype=th.float32) for each in episode[:2])
    found = observer.filtered(expected[:, :2], expected.roll(1, 0), th.cat([controls[:1], controls]), th.arange(41))
    th.testing.assert_close(found, expected)
    th.testing.assert_close(found[1:, 2:4], expected[:, :2].diff(dim=0))


def test_local_coupling_finds_transport_where_noise_hides_it():
    rng, x = np.random.default_rng(0), np.linspace(0, 1, 60)
    modes = np.linalg.qr(np.cos(np.pi * np.outer(x, range(10))))[0]
    true = modes.T @ (np.eye(60, k=1) - np.eye(60)) @ modes
    noise = np.diag([1e-3] * 2 + [1e-10] * 8)
    fitted = true + rng.normal(size=(10, 10)) @ noise**0.5
    found = with_local_coupling(fitted, np.eye(10), noise, Shapes(modes, x[:, None]))
    assert np.linalg.norm(found - true) < 0.5 * np.linalg.norm(fitted - true)
