import numpy as np
import pytest
import torch as th
from helpers import QUICK, Scalar

from sb3_hjdqn import HJDQN
from sb3_hjdqn.networks.initialisation import BINS, by_information, cluster_centres, mutual_information


@pytest.fixture(autouse=True)
def seeded():
    np.random.seed(0)
    th.manual_seed(0)


def test_kmeans_points_a_unit_at_each_of_two_clusters():
    direction = th.tensor([0.6, 0.8, 0.0])
    inputs = 5 + th.cat([direction.expand(200, 3), -direction.expand(200, 3)]) + 0.05 * th.randn(400, 3)
    along = direction @ cluster_centres(inputs, th.zeros(400), 2)
    assert sorted(along.tolist()) == pytest.approx([-1, 1], abs=1e-3)


def test_mutual_information_is_the_entropy_for_a_copy_and_near_its_closed_form_for_gaussians():
    first, second = th.randn(2, 20_000)
    assert mutual_information(first, first.exp()) == pytest.approx(np.log(BINS), rel=1e-4)
    assert mutual_information(first, second) == pytest.approx(0, abs=0.003)
    assert mutual_information(first, 0.6 * first + 0.8 * second) == pytest.approx(-np.log(0.8), rel=0.15)


def test_an_input_that_tells_nothing_of_the_reward_gets_small_weights():
    inputs = th.randn(2000, 2)
    told, untold = by_information(inputs, -(inputs[:, 0] ** 2), 100).abs().amax(dim=1)
    assert told > 0.9 and untold < 0.05


@pytest.mark.parametrize("rule", [cluster_centres, by_information])
def test_few_and_equal_examples_still_give_every_unit_finite_weights(rule):
    weights = rule(th.ones(3, 4), th.ones(3), 8)
    assert weights.shape == (4, 8) and weights.isfinite().all()


@pytest.mark.parametrize("initialisation", ["kmeans", "mutual_information"])
def test_the_first_hidden_layer_starts_with_signals_of_size_1(initialisation):
    options = {"policy_kwargs": {"initialisation": initialisation}, "learning_rate": 0}
    model = HJDQN("MlpPolicy", Scalar(), **options, **QUICK).learn(104)
    examples, q_net = th.tensor(model.calibration.scales.examples, dtype=th.float32), model.policy.q_net
    signals = q_net.inputs(examples[:, 1:2], examples[:, :1]) @ q_net.first[:, q_net.widths[0] :]
    assert signals.square().mean().item() == pytest.approx(1, rel=1e-4)


@pytest.mark.parametrize("terminates", [False, True])
def test_headroom_raises_the_ceiling_of_q_and_leaves_its_first_values(terminates):
    def untrained(headroom):
        options = {"initialisation": "pca", "headroom": headroom}
        model = HJDQN("MlpPolicy", Scalar(10, terminates), policy_kwargs=options, learning_rate=0, hold=2, **QUICK)
        at_rest = model.learn(120).q_values([0.0], np.zeros((1, 1))).item()
        unit = model.policy.q_net.reward_scale.item()
        return at_rest / unit, model._in_reward_units(th.zeros(())).item() / unit

    np.testing.assert_allclose(np.subtract(untrained(200), untrained(0)), [0, 200], atol=2)
