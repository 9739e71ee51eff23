"""Short runs that fail if learning breaks. The full ones are in benchmarks/accuracy.py."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import MODEL_FREE, Scalar, diffusion, heat

from pde_envs import Cost, PDEEnv, rollout
from sb3_hjdqn import HJDQN
from sb3_hjdqn.calibration import Episode, Limits, calibrate
from sb3_hjdqn.experiments import score
from sb3_hjdqn.layout import Field, Layout


@pytest.mark.parametrize("env_id", ["PDE-Lin1D-v0", "PDE-Lin2D-v0"])
def test_1500_steps_come_within_five_percent_of_the_optimum(env_id):
    env = gym.make(env_id)
    assert score(HJDQN("PDECnnPolicy", env, seed=1).learn(1500), env).cost_ratio < 1.05


def test_the_plain_loop_without_state_controls_as_well(trained, env):
    observation, cost = env.reset()[0], 0
    for _ in range(200):
        observation, reward, *_ = env.step(trained.predict(observation)[0])
        cost -= reward
    assert cost == pytest.approx(score(trained, env).cost, rel=0.01) and cost < 1.1 * 284.28


def test_the_units_of_states_and_rewards_do_not_matter(trained, env):
    scaled = gym.wrappers.TransformObservation(env, lambda y: y / 1024, env.observation_space)
    scaled = gym.wrappers.TransformReward(scaled, lambda r: r * 1024)
    model = HJDQN("PDECnnPolicy", scaled, seed=0).learn(3200)
    assert score(model, scaled).cost == pytest.approx(score(trained, env).cost, rel=0.01)


@pytest.mark.dolfinx
def test_a_target_in_kelvin_with_positive_rewards_is_tracked():
    env = PDEEnv(heat(initial_state=293.0, cost=Cost(target=295.0), dirichlet={"left": 293}, bounds=20, horizon=1))
    model = HJDQN("PDECnnPolicy", gym.wrappers.TransformReward(env, lambda r: r + 10), seed=0).learn(1600)
    assert score(model, env).cost_ratio < 1.01


@pytest.mark.dolfinx
def test_a_source_that_depends_on_time_is_anticipated():
    from ufl import dx, sin

    env = PDEEnv(heat(form=lambda y, v, w: diffusion(y, v, w) - 3 * sin(6 * w.t) * v * dx, horizon=1))
    assert 1 <= score(HJDQN("PDECnnPolicy", env, seed=0).learn(4000), env).cost_ratio < 1.2


@pytest.mark.parametrize(("terminates", "value"), [(False, -1 / (1 - 0.8)), (True, -1)])
def test_truncation_bootstraps_and_termination_does_not(terminates, value):
    env = gym.wrappers.TransformReward(Scalar(length=1, terminates=terminates), lambda _: -1.0)
    model = HJDQN("MlpPolicy", env, gamma=0.8, hold=1, learning_starts=100, batch_size=64, seed=0, **MODEL_FREE).learn(
        2000
    )
    assert model.q_values([0.3], np.zeros((1, 1))) == pytest.approx(value, rel=0.05)


class Balance(Scalar):
    """Earns 1 for each step until |x| passes 2."""

    def step(self, action):
        observation, _, _, truncated, info = super().step(action)
        return observation, 1.0, bool(abs(observation[0]) > 2), truncated, info


def test_a_life_that_need_not_end_is_worth_the_whole_discounted_sum():
    settings = {"gamma": 0.95, "hold": 1, "learning_rate": 0.01, "learning_starts": 300, "batch_size": 64, "seed": 0}
    model = HJDQN("MlpPolicy", Balance(length=50), **settings, **MODEL_FREE).learn(3000)
    assert model.q_values([0.0], np.zeros((1, 1))) == pytest.approx(1 / (1 - 0.95), rel=0.2)  # beside a cliff


def test_the_hold_follows_the_time_step():
    holds = []
    for dt in (0.005, 0.02, 0.08):
        run = rollout(None, gym.make("PDE-Lin1D-v0", dt=dt))
        episodes, limits = [Episode(run.states, run.controls, -run.costs)], Limits(-np.ones(3), np.ones(3))
        layout = Layout(201, (Field(np.arange(201), None),))
        holds.append(calibrate(episodes, layout, limits, features=32, initialisation="pca").hold)
    assert holds[0] >= 2 * holds[1] >= 4 * holds[2]


@pytest.mark.parametrize("size", [1e-20, 1, 1e20])
@pytest.mark.parametrize(
    ("speeds", "expected"), [([0.009] * 20, 9), ([0.009] * 19 + [0.2], 2), ([0.0] * 20, 16), ([0.5] * 20, 1)]
)
def test_the_hold_follows_the_root_mean_square_speed_in_any_units(size, speeds, expected):
    ends = size * np.tile([1.0, -1.0], 10)
    steps = [
        Episode(np.array([[end * (1 + speed)], [end]]), np.zeros((1, 1)), np.zeros(1))
        for end, speed in zip(ends, speeds, strict=True)
    ]
    limits = Limits(-np.ones(1), np.ones(1))
    assert calibrate(8 * steps, Layout(1), limits, features=1, initialisation="pca").hold == expected


def test_the_model_free_start_learns_too(q_learned, env):
    assert q_learned.calibration.model is None and score(q_learned, env).cost_ratio < 1.1
