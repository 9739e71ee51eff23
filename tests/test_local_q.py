import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch as th
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack

from sb3_hjdqn import HJDQN
from sb3_hjdqn.export import export_controller
from sb3_hjdqn.lattice import find_lattice
from sb3_hjdqn.networks.q_network import QNetwork
from sb3_hjdqn.restarts import Restarts

DATA = Path(__file__).parent / "data"


class Cells(gym.Env):
    """Cells of length `spacing`, each with an actuator and two nodes along each axis, that diffuse and react."""

    def __init__(self, *shape, periodic=True, spacing=1.0, bound=2.0, reaction=lambda y, x: 0.2 * (y - y**3)):
        self.shape, self.reaction = shape, reaction
        nodes = np.indices(2 * np.array(shape)).reshape(len(shape), -1).T
        self.observation_coordinates, self.period = spacing * nodes / 2, spacing * np.array(shape) * periodic
        self.actuator_profiles = 1.0 * (np.ravel_multi_index((nodes // 2).T, shape) == np.c_[: np.prod(shape)])
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (len(nodes),))
        self.action_space = gym.spaces.Box(-bound, bound, (len(self.actuator_profiles),))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.y, self.steps = self.np_random.normal(size=self.action_space.shape) @ self.actuator_profiles / 2, 0
        return self.y.astype(np.float32), {}

    def step(self, action):
        reward, grid = -np.mean(self.y**2) - 0.1 * np.mean(action**2), self.y.reshape(2 * np.array(self.shape))
        spread = sum(np.roll(grid, side, axis) - grid for side in (1, -1) for axis in range(grid.ndim)).ravel()
        growth = self.reaction(self.y, self.observation_coordinates[:, 0])
        self.y, self.steps = self.y + 0.1 * spread + growth + 0.3 * action @ self.actuator_profiles, self.steps + 1
        return self.y.astype(np.float32), float(reward), False, self.steps == 20, {}


def local(env, **options):
    """A local Q with weights of size 1, so that nothing in it is negligible."""
    options = {"initialisation": "pca"} | options
    model = HJDQN("PDECnnPolicy", env, learning_starts=20, seed=0, policy_kwargs=options).learn(24)
    assert model.policy.observer.is_local
    for weights in model.policy.q_net.parameters():
        weights.data.normal_(std=0.3)
    return model


def gradient(model, y, u):
    y, u = (th.tensor(each, dtype=th.float32).view(1, -1) for each in (y, u))
    with th.no_grad():
        return model.policy.q_net.value_and_gradient(model.policy.observer(y), u)[1].numpy().ravel()


def cost(act, env, seed=0):
    y, state, total = env.reset(seed=seed)[0], None, 0
    for _ in range(20):
        action, state = act(y, state)
        y, reward, *_ = env.step(action)
        total -= reward
    return total


@pytest.fixture(scope="module")
def learned():
    return HJDQN("PDECnnPolicy", Cells(16), seed=0).learn(2600)


@pytest.mark.parametrize("shape", [(16,), (5, 4)])
def test_on_a_ring_or_a_torus_a_shift_by_one_cell_shifts_the_control_and_keeps_q(shape):
    model, rng = local(Cells(*shape)), np.random.default_rng(0)
    y, u = rng.normal(size=2 * np.array(shape)), rng.uniform(-1, 1, shape)
    for axis in range(len(shape)):
        shifted = np.roll(y, 2, axis).ravel(), np.roll(u, 1, axis).ravel()
        assert model.q_values(*shifted) == pytest.approx(model.q_values(y.ravel(), u.ravel()), rel=1e-5)
        expected = np.roll(gradient(model, y, u).reshape(shape), 1, axis).ravel()
        np.testing.assert_allclose(gradient(model, *shifted), expected, atol=1e-4 * abs(expected).max())


@pytest.mark.parametrize(("periodic", "felt"), [(True, [0, 1, 2, 3, 4, 16, 17, 18, 19]), (False, [0, 1, 2, 3, 4])])
def test_a_control_is_felt_only_by_the_actuators_that_share_a_patch_with_it(periodic, felt):
    model, y = local(Cells(20, periodic=periodic), patch=5), np.random.default_rng(0).normal(size=40)
    change = gradient(model, y, np.eye(20)[0]) - gradient(model, y, np.zeros(20))
    assert np.flatnonzero(change).tolist() == felt


@pytest.mark.parametrize(("shape", "periodic"), [((16,), False), ((4, 5), (True, False)), ((4, 4), True)])
def test_the_closed_form_of_the_gradient_is_that_of_autograd(shape, periodic):
    q_net = local(Cells(*shape, periodic=periodic)).policy.q_net
    inputs = th.randn(3, q_net.input_size - len(q_net.low)), th.randn(3, len(q_net.low))
    th.testing.assert_close(
        q_net.value_and_gradient(*inputs), QNetwork.value_and_gradient(q_net, *inputs), rtol=1e-4, atol=1e-4
    )


@pytest.mark.parametrize(("shape", "periodic"), [((16,), True), ((4, 5), False)])
def test_an_exported_local_q_acts_as_predict_does(shape, periodic, tmp_path):
    env = Cells(*shape, periodic=periodic)
    model, y = local(env), np.array([env.reset(seed=seed)[0] for seed in (0, 1)])
    export_controller(model, tmp_path / "local.onnx")
    controls = np.random.default_rng(0).uniform(-1, 1, (2, np.prod(shape))).astype(np.float32)
    inputs = {"observation": y, "memory": np.pad(controls, ((0, 0), (0, 1)), constant_values=1)}
    found = onnxruntime.InferenceSession(tmp_path / "local.onnx").run(["action"], inputs)[0]
    np.testing.assert_allclose(found, model.predict(y, (controls,))[0], atol=1e-3)


def test_the_weights_do_not_grow_with_the_actuators_and_all_else_grows_in_proportion():
    policies = [local(Cells(count)).policy for count in (16, 32, 64)]
    assert len({sum(each.numel() for each in policy.parameters()) for policy in policies}) == 1
    small, middle, large = (sum(each.numel() for each in policy.state_dict().values()) for policy in policies)
    assert large - middle == 2 * (middle - small)


def test_a_nonlinear_ring_turns_local_and_is_controlled_on_a_longer_one_without_training(learned, tmp_path):
    learned.save(tmp_path / "model")
    for env in (Cells(16), Cells(80)):
        model = HJDQN.load(tmp_path / "model", env)
        # The best gain for a feedback from each cell's mean. Without control, the cost is over 25 times as high.
        simple = cost(lambda y, state, env=env: (np.clip(-1.2 * env.actuator_profiles @ y, -2, 2), state), env)
        assert cost(model.predict, env) < 1.5 * simple
    assert model.batch_size == 32 and model.learn(20)._n_updates == learned._n_updates + 10


def test_a_state_repeated_round_a_longer_ring_gets_the_repeated_control(learned, tmp_path):
    learned.save(tmp_path / "model")
    model, y = HJDQN.load(tmp_path / "model"), Cells(16).reset(seed=1)[0]
    np.testing.assert_array_equal(model.predict(y)[0], learned.predict(y)[0])
    model.set_env(Cells(48))
    model.save(tmp_path / "longer")
    u = np.linspace(-1, 1, 16, dtype=np.float32)
    for longer in (model, HJDQN.load(tmp_path / "longer")):
        found = longer.predict(np.tile(y, 3), (np.tile(u, 3),))[0]
        np.testing.assert_allclose(found, np.tile(learned.predict(y, (u,))[0], 3), atol=1e-4)


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        (Cells(32, spacing=1.2), "apart"),
        (Cells(32, periodic=False), "period"),
        (Cells(8, 8), "period"),
        (Cells(32, bound=1.0), "bounds"),
        (Cells(8), "16 or more"),
        (VecFrameStack(DummyVecEnv([lambda: Cells(32)]), 2), "other fields"),
    ],
)
def test_a_local_q_refuses_what_is_not_its_ring_at_another_length_and_stays_whole(env, cause):
    model, y = local(Cells(16)), np.ones(32)
    before = model.predict(y)[0]
    with pytest.raises(ValueError, match=cause):
        model.set_env(env)
    np.testing.assert_array_equal(model.predict(y)[0], before)


def test_a_domain_with_edges_keeps_its_length():
    with pytest.raises(ValueError, match="only a periodic axis"):
        local(Cells(16, periodic=False)).set_env(Cells(20, periodic=False))


def test_a_linear_plant_whose_coefficients_vary_keeps_its_linear_model():
    model = HJDQN("PDECnnPolicy", Cells(16, reaction=lambda y, x: 0.1 * np.sin(x**2) * y), seed=0).learn(800)
    assert model.uses_start and not model.policy.observer.is_local and model.batch_size == 256
    with pytest.raises(ValueError, match="Only a local Q can move"):
        model.set_env(Cells(32))


@pytest.mark.parametrize(
    ("decay", "lengths"), [(0.9, [60] * 7 + [200, 60]), (0.99, [110] * 7 + [200, 110]), (1, [200] * 9)]
)
def test_a_calm_episode_ends_early_unless_it_is_an_eighth(decay, lengths):
    restarts = Restarts(1)

    def episode():
        for step in range(0, 200, 2):
            restarts.note(np.array([decay**step]), np.array([step]), hold=2)
            if restarts.are_due:
                return step
        return 200

    assert [episode() for _ in range(9)] == lengths


def test_a_series_of_short_runs_turns_local_too():
    model = HJDQN("PDECnnPolicy", Cells(16), seed=0)
    assert [model.learn(400).policy.observer.is_local for _ in range(2)] == [False, True]


def test_a_local_q_of_format_4_acts_as_when_it_was_saved():
    expected = json.loads((DATA / "local_v4.json").read_text())
    model = HJDQN.load(DATA / "local_v4.zip", Cells(4, 5, periodic=(True, False)))
    assert model.q_values(np.sin(np.arange(80)), np.cos(np.arange(20))) == pytest.approx(expected["q_value"], rel=1e-4)
    np.testing.assert_allclose(model.predict(np.sin(np.arange(80)))[0], expected["controls"], atol=0.02)


@pytest.mark.parametrize("seed", range(5))
def test_the_lattice_is_found_in_any_order_and_its_samples_follow_a_smooth_field(seed):
    rng, period = np.random.default_rng(seed), np.array([10.0, 0.0])
    points = np.indices((60, 31)).reshape(2, -1).T / 6
    sites = rng.permutation(np.indices((10, 5)).reshape(2, -1).T)
    centres = sites + np.array([rng.uniform(0, 10), 0.5])
    offsets = points - (centres + rng.uniform(-0.05, 0.05, centres.shape))[:, None]
    offsets[..., 0] = (offsets[..., 0] + 5) % 10 - 5
    lattice = find_lattice([points], np.exp(-np.sum(offsets**2, axis=2) / 0.1), period)
    np.testing.assert_allclose(lattice.spacing, 1, atol=0.02)
    np.testing.assert_allclose((lattice.centres - centres + 5) % 10, 5, atol=0.05)

    def field(x):
        return np.sin(0.2 * np.pi * x[:, 0]) + 0.1 * x[:, 1]

    samples = lattice.sampling(points) @ field(points)
    np.testing.assert_allclose(samples.reshape(50, 4).mean(axis=1), field(centres), atol=0.05)


@pytest.mark.parametrize(
    "change",
    [
        lambda profiles: profiles[:20],  # they cover half of the domain
        lambda profiles: np.delete(profiles, 17, axis=0),
        lambda profiles: profiles * (-1) ** np.c_[:40],
        lambda profiles: profiles * (np.c_[:40] != 3),
        lambda profiles: profiles + 0.1,  # each acts everywhere
        lambda profiles: profiles[[0] * 40],
        lambda profiles: profiles[::4],
    ],
)
@pytest.mark.parametrize("periodic", [False, True])
def test_actuators_that_are_few_unlike_wide_or_uneven_form_no_lattice(change, periodic):
    env = Cells(40, periodic=periodic)
    assert find_lattice([env.observation_coordinates], env.actuator_profiles, env.period) is not None
    assert find_lattice([env.observation_coordinates], change(env.actuator_profiles), env.period) is None


@pytest.mark.parametrize("options", [{"patch": 4}, {"patch": -1}, {"patch_arch": []}, {"patch_arch": [8, 0]}])
def test_a_patch_that_cannot_be_built_is_refused_at_once(options):
    with pytest.raises(ValueError, match="patch"):
        HJDQN("PDECnnPolicy", Cells(16), policy_kwargs=options)
