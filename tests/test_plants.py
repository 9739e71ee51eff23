"""Short runs of the default on plants that are unstable, in other units, or partly hidden."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from helpers import MODEL_FREE, Scalar, diffusion, everything_in, heat
from linear_plants import LINEAR_PLANTS, heated, random_lq, vibrating
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from pde_envs import PDEEnv, SolverError, rollout
from sb3_hjdqn import HJDQN
from sb3_hjdqn.experiments import score


@pytest.fixture(scope="module")
def filtering():
    return HJDQN("MlpPolicy", heated(3, sensors=[0.6], noise=0.01, shake=0.1), seed=0).learn(2400)


@pytest.mark.parametrize(
    ("plant", "steps"),
    [(heated(6), 400), (vibrating(1, [0.23, 0.61]), 1000), (random_lq(6), 1600), (heated(2, delay=5), 1600)],
    ids=["unstable rod", "string", "random LQ", "delay"],
)
def test_a_short_run_controls_a_linear_plant_nearly_as_well_as_lqg(plant, steps):
    assert plant.cost_ratio(HJDQN("MlpPolicy", plant, seed=0).learn(steps), range(3)) < 1.03


def test_the_quadratic_policy_controls_lin_2d():
    env = gym.make("PDE-Lin2D-v0")
    assert score(HJDQN("QuadraticPolicy", env, seed=0).learn(1500), env).cost_ratio < 1.05


def test_one_noisy_sensor_is_filtered_nearly_as_well_as_by_lqg(filtering):
    assert heated(3, sensors=[0.6], noise=0.01, shake=0.1).cost_ratio(filtering, range(4)) < 1.1


def test_each_environment_has_its_own_memory_and_an_episodes_start_clears_it(filtering):
    envs = make_vec_env(lambda: heated(3, sensors=[0.6]), 2)
    envs.seed(0)
    found = evaluate_policy(filtering, envs, 4, return_episode_rewards=True)[0]
    plant = heated(3, sensors=[0.6])
    alone = [plant.cost(filtering, seed) for seed in (0, 1, None)]  # the last goes on with the second's generator
    np.testing.assert_allclose([found[0], found[1], found[3]], -np.array(alone), rtol=1e-3)


def test_a_loop_that_drops_the_state_of_a_filter_is_told_so(filtering):
    with pytest.raises(ValueError, match=r"state = model\.predict\(observation, state\)"):
        for value in range(10):
            filtering.predict([value])
    for value in range(10):
        filtering.predict([value], episode_start=np.array([True]))
    with pytest.raises(ValueError, match="does not reveal"):
        filtering.policy(th.ones(1, 1))


def test_q_learning_on_a_filters_states_fits_the_states_that_predict_has():
    plant = heated(0, delay=4, sensors=[0.3, 0.6])
    model = HJDQN("MlpPolicy", plant, learning_starts=900, hold=1, gradient_steps=0, seed=0).learn(900)
    model.learn(300)
    buffer, memory = model.replay_buffer, model.policy.controller.blank_memory(1, 2)
    slots = np.array(buffer.fitted[:20])
    batch, raw = buffer.gather(slots, model.policy.observer), buffer.gather(slots, None)
    for step in range(20):
        state = model.policy.controller.observe(raw.states[[step]], memory)
        th.testing.assert_close(state, batch.states[[step]])
        memory = type(memory)(raw.controls[[step]], state, memory.steps + 1)
    th.testing.assert_close(batch.next_states[:-1], batch.states[1:])


def test_kelvin_gives_the_controller_of_celsius_and_a_regulator_at_rest_stays_there():
    plant = heated(3)
    kelvin = gym.wrappers.TransformObservation(heated(3), lambda y: y + 273.15, plant.observation_space)
    models = [HJDQN("MlpPolicy", env, seed=0).learn(900) for env in (plant, kelvin)]
    start = plant.reset(seed=1)[0]
    first = models[0].predict(start)[0]
    assert models[1].predict(start + 273.15)[0] == pytest.approx(first, rel=0.01)
    assert abs(models[0].predict(0 * start)[0]) < 1e-3 * abs(first)
    assert abs(models[1].predict(0 * start + 273.15)[0]) < 1e-3 * abs(first)


def test_exploration_follows_the_controls_that_matter_and_not_the_bounds():
    sizes = []
    for bound in (40, 4000):
        plant = heated(3)
        plant.action_space = gym.spaces.Box(-bound, bound, (1,))
        sizes.append(
            everything_in(HJDQN("MlpPolicy", plant, seed=0).learn(1200).replay_buffer).controls[-300:].std().item()
        )
    assert sizes[1] == pytest.approx(sizes[0], rel=0.3)


@pytest.mark.dolfinx
def test_a_run_outlives_solver_errors_and_controls_a_rod_that_blows_up():
    from ufl import dx

    env = PDEEnv(heat(form=lambda y, v, w: diffusion(y, v, w) - y**2 * v * dx, bounds=40, horizon=1))
    with pytest.raises(SolverError):
        rollout(None, env)
    model = HJDQN("PDECnnPolicy", env, batch_size=128, seed=0).learn(4500)
    assert model._abandoned and score(model, env).cost_ratio < 1.3


class Cliff(Scalar):
    """A step fails beyond x = 1."""

    def step(self, action):
        if self.a * self.x + self.b * action > 1:
            raise SolverError("no state")
        return super().step(action)


def test_a_failed_step_pays_no_better_than_staying_in_control():
    model = HJDQN("MlpPolicy", Cliff(), hold=1, gamma=0.9, learning_starts=100, seed=0, **MODEL_FREE).learn(1500)
    batch = everything_in(model.replay_buffer)
    failed = (batch.states == batch.next_states).ravel()
    assert failed.any() and batch.continues.all()
    for slot in np.flatnonzero(failed):
        assert batch.rewards[slot] == batch.rewards[: slot + 1].min()


def test_an_episode_that_overflows_is_abandoned_and_spoils_no_scale():
    plant = Scalar(length=1000)
    plant.a, plant.b = 2.5, 2.0
    model = HJDQN("MlpPolicy", plant, seed=0).learn(600)
    assert model._abandoned and model.policy.observer.scale < 30
    assert abs(plant.a + plant.b * model.predict([0.5])[0] / 0.5) < 0.4


@pytest.mark.parametrize(("reward", "error"), [(lambda _: np.nan, ValueError), (lambda _: 1 / 0, ZeroDivisionError)])
def test_an_environment_that_is_broken_ends_the_run(reward, error):
    with pytest.raises(error):
        HJDQN("MlpPolicy", gym.wrappers.TransformReward(Scalar(), reward)).learn(100)


def test_an_error_in_a_callback_is_not_taken_for_a_failed_step():
    with pytest.raises(ZeroDivisionError):
        HJDQN("MlpPolicy", Scalar()).learn(100, lambda local, _: 1 / (local["self"].num_timesteps - 7))


def test_q_learning_that_does_harm_is_set_aside_and_taken_up_again():
    plant = heated(3)
    model = HJDQN(
        "MlpPolicy", plant, learning_starts=400, learning_rate=0.3, learning_rate_decay=False, batch_size=16, seed=0
    ).learn(1600)
    assert model._n_updates and model.uses_start and plant.cost_ratio(model, range(3)) < 1.01
    set_aside = model.policy.q_net_target.first.clone()
    model.gradient_steps = 0
    assert not model.learn(8).uses_start and th.equal(model.policy.q_net.first, set_aside)


def test_q_learning_improves_on_the_start_of_a_nonlinear_plant():
    env = gym.make("AllenCahn-v0")
    model = HJDQN("PDECnnPolicy", env, seed=0).learn(5000)
    learned, uses_start = score(model, env).cost_ratio, model.uses_start
    model._use_start(True)
    assert not uses_start and learned < 1.02 < score(model, env).cost_ratio


def test_a_run_that_ends_as_its_model_is_refuted_still_ends_on_that_model():
    model = HJDQN("MlpPolicy", "Pendulum-v1", seed=2).learn(800)
    assert model.calibration.is_refuted and model.uses_start


@pytest.mark.parametrize("seed", [1, 2])
def test_a_cost_that_arises_downstream_of_the_only_sensor_is_met_by_feedforward(seed):
    """Seed 1 meets a filter with a falsely unstable mode, and seed 2 data whose mean is far from the start."""
    channel = LINEAR_PLANTS["channel, 1 sensor upstream"]()
    assert channel.cost_ratio(HJDQN("MlpPolicy", channel, seed=seed).learn(1600), range(3)) < 1.2


def test_a_few_sensors_on_chaos_get_memory_even_where_no_filter_is_found():
    model = HJDQN("PDECnnPolicy", gym.make("KuramotoSivashinsky-v0", actuators=8, sensors=8), seed=4)
    model.learn(20_000, lambda *_: model.num_timesteps < 1000)
    assert model.calibration.given_up_at == 800 and model.policy.observer.has_memory
