import pickle

import gymnasium as gym
import numpy as np
import pytest
from helpers import MODEL_FREE, QUICK, diffusion, flow, heat, wave, waves
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor

from pde_envs import Cost, Dirichlet, Grid, PDEEnv, SolverError
from pde_envs.vector import PDEVecEnv
from sb3_hjdqn import HJDQN


def assert_same_trajectories(make, steps):
    batch, dummy = PDEVecEnv(make(), 3), DummyVecEnv([make] * 3)
    batch.seed(7), dummy.seed(7)
    np.testing.assert_array_equal(batch.reset(), dummy.reset())
    for step, actions in enumerate(np.random.default_rng(0).uniform(-40, 40, (steps, 3, *batch.action_space.shape))):
        if step == 1:  # from here on, the episodes end at different times
            batch.env_method("reset", indices=[1]), dummy.env_method("reset", indices=[1])
        (*found, found_infos), (*expected, expected_infos) = batch.step(actions), dummy.step(actions)
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-7, strict=True)
        for ours, theirs in zip(found_infos, expected_infos, strict=True):
            assert ours.keys() == theirs.keys()
            for key in ours:
                np.testing.assert_allclose(ours[key], theirs[key], rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("options", [{}, {"initial_state": "random", "process_noise": 0.3, "measurement_noise": 0.1}])
def test_a_batch_has_the_trajectories_of_separate_environments(env_id, options):
    assert_same_trajectories(lambda: gym.make(env_id, horizon=0.05, **options).unwrapped, 12)


@pytest.mark.dolfinx
@pytest.mark.parametrize(
    "kind", ["2D reaction", "time-dependent", "general", "system on a ring", "moving wall", "constraint"]
)
def test_so_has_a_batch_of_a_users_problem(kind):
    from ufl import bessel_J, dx, max_value

    if kind == "2D reaction":
        changes = {"mesh": Grid([(0, 1), (0, 1)], 4), "actuators": [lambda x: x[0]], "sensors": [(0.3, 0.4)]}
        problem = heat(form=lambda y, v, w: diffusion(y, v, w) + y**3 * v * dx, horizon=0.03, **changes)
    elif kind == "general":
        problem = heat(form=lambda y, v, w: diffusion(y, v, w) + bessel_J(1, y) * (1 + w.t) * v * dx, horizon=0.03)
    elif kind == "system on a ring":
        changes = {"mesh": Grid((0, 1), 30, periodic=True), "dirichlet": None, "process_noise": 0.3, "horizon": 0.03}
        problem = wave(form=lambda y, v, w: waves(y, v, w) + y[0] ** 3 * v[1] * dx, **changes)
    elif kind == "moving wall":
        cost = Cost(target=lambda x, t: t, functional=lambda y, w: max_value(y - w.t, 0) ** 2 * dx)
        walls = {"dirichlet": lambda x, t: 9 * t, "actuators": [Dirichlet("left")]}
        problem = heat(cost=cost, order=2, substeps=2, horizon=0.03, **walls)
    elif kind == "constraint":
        problem = flow(horizon=0.03, process_noise=0.3)
    else:
        problem = heat(form=lambda y, v, w: diffusion(y, v, w) + 9 * w.t * y * v * dx, horizon=0.03)
    assert_same_trajectories(lambda: PDEEnv(problem), 8)


def test_a_batch_ends_its_episodes_at_max_episode_steps():
    gym.register("Short-v0", gym.spec("AllenCahn-v0").entry_point, max_episode_steps=3, kwargs={"name": "ALLEN_CAHN"})
    bare = gym.make("AllenCahn-v0").unwrapped
    for env, options in [
        ("AllenCahn-v0", {"max_episode_steps": 3}),
        (bare, {"max_episode_steps": 3}),
        ("Short-v0", {}),
    ]:
        batch = PDEVecEnv(env, 2, **options)
        batch.reset()
        steps = [batch.step(np.zeros((2, 3))) for _ in range(6)]
        assert [dones[0] for _, _, dones, _ in steps] == [False, False, True] * 2
        assert steps[2][3][0]["TimeLimit.truncated"]
    assert bare.episode_steps == 400


def test_copies_of_a_seeded_environment_draw_their_own_starts():
    env = gym.make("PDE-Lin1D-v0", initial_state="random").unwrapped
    env.reset(seed=0)
    first, second = PDEVecEnv(env, 2).reset()
    assert not np.allclose(first, second)


def test_a_failed_step_changes_no_state_and_the_batch_pickles():
    batch = PDEVecEnv("PDE-Lin1D-v0", 2)
    batch.reset()
    with pytest.raises(ValueError, match="NaN"):
        batch.step([[0, 0, 0], [0, np.nan, 0]])
    with pytest.raises(ValueError, match=r"shape \(2, 3\)"):
        batch.step([0, 0, 0])
    twin = pickle.loads(pickle.dumps(batch))
    np.testing.assert_array_equal(twin.step(np.ones((2, 3)))[0], batch.step(np.ones((2, 3)))[0])
    batch.set_attr("state", np.full(201, 1e20), [1])
    kept = batch.get_attr("state")[0].copy()
    with pytest.raises(SolverError, match="blew up"):
        batch.step(np.ones((2, 3)))
    assert (batch.get_attr("state")[0] == kept).all() and batch.get_attr("steps_taken") == [1, 1]


def test_what_a_batch_cannot_honour_is_refused(env):
    with pytest.raises(ValueError, match="bypass wrappers"):
        PDEVecEnv(env, 2)
    with pytest.raises(ValueError, match="n_envs"):
        PDEVecEnv("PDE-Lin1D-v0", 0)


def test_hjdqn_trains_on_a_batch():
    model = HJDQN("PDECnnPolicy", VecMonitor(PDEVecEnv("AllenCahn-v0", 4, horizon=0.2)), **QUICK, **MODEL_FREE).learn(
        160
    )
    assert model.dt == 0.01 and model._n_updates and [episode["l"] for episode in model.ep_info_buffer] == [20] * 8
