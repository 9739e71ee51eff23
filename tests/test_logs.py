"""Learning from logged episodes alone."""

from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from helpers import Scalar
from hypothesis import given
from hypothesis import strategies as st
from linear_plants import heated

from sb3_hjdqn import HJDQN


def logged(env, law, lengths, seed=0):
    rng, episodes = np.random.default_rng(seed), []
    for length in lengths:
        observations, actions, rewards = [env.reset(seed=int(rng.integers(1000)))[0]], [], []
        for _ in range(length):
            actions.append(np.clip(law(observations[-1], rng), env.action_space.low, env.action_space.high))
            observation, reward, *_ = env.step(actions[-1])
            observations.append(observation)
            rewards.append(reward)
        episodes.append({"observations": observations, "actions": actions, "rewards": rewards})
    return episodes


def scalar_log(noise=0.3):
    return logged(Scalar(), lambda y, rng: -0.3 * y + noise * rng.normal(size=1), [10, 7, 0, 9] * 8)


def learned(episodes, **arguments):
    return HJDQN.from_episodes("MlpPolicy", episodes, Scalar.action_space, seed=0, **arguments)


def test_episodes_of_any_length_and_kind_give_the_riccati_gain():
    model = learned(SimpleNamespace(**episode) for episode in scalar_log())
    assert model.predict([0.5])[0] == pytest.approx(-0.5 * Scalar.gain(), rel=2e-3)


def test_a_model_from_logs_of_one_noisy_sensor_is_saved_and_goes_on_learning(tmp_path):
    plant = heated(3, sensors=[0.6], noise=0.01, shake=0.1)
    episodes = logged(plant, lambda y, rng: -8 * y + 4 * rng.normal(size=1), [300, 200, 250] * 3)
    HJDQN.from_episodes("PDECnnPolicy", episodes, plant.action_space, dt=plant.dt, seed=0).save(tmp_path / "model")
    model = HJDQN.load(tmp_path / "model", plant)
    proportional = SimpleNamespace(predict=lambda y, memory: (-8 * y, None))
    ratio = plant.cost_ratio(model, range(3))
    assert model.policy.observer.has_memory and ratio < min(1.3, plant.cost_ratio(proportional, range(3)))
    assert plant.cost_ratio(model.learn(100), range(3)) <= ratio


def test_the_controls_stay_near_the_logged_ones_until_the_plant_can_be_asked():
    episodes = logged(Scalar(), lambda y, rng: rng.uniform(-0.05, 0.05, 1), [10] * 20)
    model = learned(episodes)
    assert -0.15 <= model.predict([1.0])[0] < -0.1
    bounded = gym.wrappers.TransformObservation(Scalar(), lambda y: y, gym.spaces.Box(-99, 99, (1,)))
    model.set_env(bounded)
    assert model.learn(100).predict([1.0])[0] == pytest.approx(-Scalar.gain(), rel=0.01)


class Bistable(Scalar):
    """x' = x − x³ + u, whose origin is unstable."""

    def step(self, action):
        reward = -0.05 * float(self.x[0] ** 2 + 0.1 * action[0] ** 2)
        self.x, self.steps = self.x + 0.05 * (self.x - self.x**3 + action), self.steps + 1
        return self.x.astype(np.float32), reward, False, self.steps == self.length, {}

    def reset(self, **options):
        super().reset(**options)
        self.x = self.x / 10 + 2
        return self.x.astype(np.float32), {}

    def cost(self, law):
        return -np.sum(logged(self, law, [80])[0]["rewards"])


@pytest.mark.parametrize("updates", [0, 600])
def test_on_a_nonlinear_plant_the_result_beats_the_logged_controller_with_or_without_q_learning(updates):
    plant = Bistable(length=80)
    episodes = logged(plant, lambda y, rng: -0.8 * y + rng.normal(size=1), [80] * 12)
    model = learned(episodes, updates=updates, batch_size=64)
    cost = plant.cost(lambda y, rng: model.predict(y)[0])
    assert cost < -np.mean([np.sum(episode["rewards"]) for episode in episodes])
    if updates:
        assert not model.uses_start and cost < 1.1 * least_cost(plant)
        model.set_env(plant)
        model.learn(200)
        assert plant.cost(lambda y, rng: model.predict(y)[0]) < 1.1 * least_cost(plant)


def least_cost(plant):
    """By dynamic programming on a grid."""
    x, u = np.linspace(-0.5, 2.5, 301)[:, None], np.linspace(-3, 3, 121)
    values = np.zeros(len(x))
    for _ in range(plant.length):
        values = (0.05 * (x**2 + 0.1 * u**2) + np.interp(x + 0.05 * (x - x**3 + u), x[:, 0], values)).min(axis=1)
    return np.interp(logged(plant, None, [0])[0]["observations"][0][0], x[:, 0], values)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda episode: episode["observations"].pop(), "episode 1 has 7 observations, 7 actions and 7 rewards"),
        (lambda episode: episode["observations"].__setitem__(2, [1, 2]), "observations of episode 1 are ragged"),
        (lambda episode: episode.update(observations=np.ones((8, 2))), r"shape \(2,\), but earlier ones have \(1,\)"),
        (lambda episode: episode.update(actions=np.ones((7, 2))), r"actions of episode 1 have shape \(2,\)"),
        (lambda episode: episode["actions"].__setitem__(3, [3.1]), "pass their bounds: at step 3, action 0 is 3.1"),
        (lambda episode: episode.pop("rewards"), "episode 1 has no `rewards`"),
    ],
)
def test_a_faulty_episode_is_refused_by_name(change, message):
    episodes = scalar_log()
    change(episodes[1])
    with pytest.raises(ValueError, match=message):
        learned(episodes)


@given(st.sampled_from(["observations", "actions", "rewards"]), st.integers(0, 6), st.sampled_from([np.nan, np.inf]))
def test_a_value_that_is_not_finite_is_refused_with_its_place(key, step, value):
    episodes = scalar_log()[:2]
    episodes[1][key][step] += value
    with pytest.raises(ValueError, match=f"{key} of episode 1 hold NaN or infinity at step {step}"):
        learned(episodes)


@pytest.mark.parametrize("law", [lambda y: 0 * y, lambda y: 0 * y + 0.1, lambda y: -0.3 * y, lambda y: -3.5 * y])
def test_controls_that_are_constant_or_follow_from_the_observation_are_refused(law):
    with pytest.raises(ValueError, match="vary too little to reveal their effect: action 0"):
        learned(logged(Scalar(), lambda y, rng: law(y), [10] * 30))


def test_too_few_steps_are_refused():
    with pytest.raises(ValueError, match="hold 0 steps"):
        learned([])
