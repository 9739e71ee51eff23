from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from pde_envs import PDEEnv, rollout
from pde_envs.optimal import ControlSequence
from pde_envs.registration import BENCHMARKS

KS = "KuramotoSivashinsky-v0"


def ring(**options):
    return gym.make(KS, **options).unwrapped


def state_of(pde, y):
    return np.r_[y, 0 * y]  # a step finds the second field from the first


@pytest.mark.parametrize(("length", "wave"), [(22, 1), (22, 2), (22, 3), (22, 4), (22, 5), (100, 11), (100, 20)])
def test_a_small_wave_grows_at_k_squared_minus_k_to_the_fourth(length, wave):
    pde, k = ring(length=length), 2 * np.pi * wave / length
    start = state_of(pde, 1e-7 * np.sin(k * pde.field_coordinates("y")[:, 0]))
    norms = rollout(None, pde, start=start, steps=8).norms("y")
    assert np.log(norms[8] / norms[4]) == pytest.approx(k**2 - k**4, rel=0.02, abs=1e-3)


def test_a_controlled_run_follows_a_spectral_solution():
    pde, u = ring(actuators=8), np.sin(np.arange(8.0))
    run = rollout(ControlSequence(u[None]), pde, seed=0, steps=20)
    x, k, h = np.arange(64) * 22 / 64, 2 * np.pi * np.arange(33) / 22, 0.005
    distance = abs(x - 2.75 * np.arange(8)[:, None])
    forcing = u @ np.exp(-(np.minimum(distance, 22 - distance) ** 2) / 0.32) / (0.4 * np.sqrt(2 * np.pi))
    half_step, y, cost = np.exp(h / 2 * (k**2 - k**4)), np.fft.rfft(run.field("y")[0]), 0

    def slope(y):
        return np.fft.rfft(forcing) - 0.5j * k * np.fft.rfft(np.fft.irfft(y) ** 2)

    for step in range(1000):  # the midpoint rule, with an integrating factor
        cost += 0.25 * (np.mean(np.fft.irfft(y) ** 2) + 0.1 * np.mean(u**2)) * (step % 50 == 0)
        y = half_step * (half_step * y + h * slope(half_step * (y + h / 2 * slope(y))))
    np.testing.assert_allclose(run.field("y")[-1], np.fft.irfft(y), atol=0.02)
    assert run.cost == pytest.approx(cost, rel=2e-3)


@pytest.mark.parametrize(("length", "cost"), [(22, 138.5), (100, 175), (500, 175)])
def test_the_stored_starts_have_the_mean_energy_of_the_chaos_and_no_drift(length, cost):
    pde = ring(length=length)
    states, operators = pde.operators.sampler.states, pde.operators
    assert 100 * operators.cost.value(states, 0 * operators.low).mean() == pytest.approx(cost, rel=0.04)
    assert abs(states @ operators.mass).max() > 0.1 and abs((states @ operators.mass).sum(axis=1)).max() < 1e-6


def test_episodes_without_control_keep_the_mean_energy():
    pde = ring()
    assert np.mean([rollout(None, pde, seed=seed).cost for seed in range(8)]) == pytest.approx(138.5, rel=0.05)


def test_each_seed_has_a_start_of_its_own():
    pde = ring()
    starts = np.array([pde.reset(seed=seed)[0] for seed in range(30)])
    np.testing.assert_array_equal(pde.reset(seed=7)[0], starts[7])
    np.testing.assert_allclose(starts[7], pde.field("y"), atol=1e-6)
    assert np.linalg.norm(starts - starts[:, None], axis=2)[np.triu_indices(30, 1)].min() > 0.5


def test_the_default_has_werner_and_peitzs_actuators_and_charges_no_control():
    pde = ring()
    x = pde.observation_coordinates[:, 0]
    np.testing.assert_allclose(x, np.arange(64) * 22 / 64, atol=1e-12)
    shapes = np.exp(-((x - np.array([[0], [5.5], [11], [16.5]])) ** 2) / 0.32) / np.sqrt(0.8 * np.pi)
    np.testing.assert_allclose(pde.actuator_profiles, shapes, atol=1e-12)
    assert (pde.period.tolist(), pde.dt, pde.episode_steps, pde.action_space.high.tolist()) == (
        [22],
        0.25,
        400,
        [1] * 4,
    )
    pde.reset(options={"state": state_of(pde, np.full(64, 3.0))})
    assert pde.step(np.ones(4))[1] == pytest.approx(-0.25 * 9)


def test_long_rings_share_their_actuators_shape_and_spacing():
    short, long = ring(length=100), ring(length=500)
    assert short.actuator_profiles.shape == (36, 288) and long.actuator_profiles.shape == (180, 1440)
    np.testing.assert_allclose(np.roll(short.actuator_profiles[0], 80), long.actuator_profiles[10, :288], atol=1e-10)


@pytest.mark.filterwarnings("ignore::UserWarning")  # advice on unbounded spaces
def test_eight_sensors_lie_at_the_eight_actuators():
    pde = ring(length=22, actuators=8, sensors=8)
    check_env(pde, skip_render_check=True)
    np.testing.assert_allclose(pde.observation_coordinates[:, 0], 2.75 * np.arange(8))
    np.testing.assert_allclose(pde.reset(seed=0)[0], pde.field("y")[::8], atol=1e-6)


@pytest.mark.dolfinx
@pytest.mark.parametrize("settings", BENCHMARKS[KS].packaged[:-1], ids=str)
def test_the_packaged_rings_step_as_a_fresh_assembly_does(settings):
    """If this fails on purpose, run `make operators`."""
    packaged = ring(**settings)
    fresh = PDEEnv(replace(BENCHMARKS[KS].problem(settings), sampler=packaged.operators.sampler))
    np.testing.assert_allclose(fresh.reset(seed=0)[0], packaged.reset(seed=0)[0], atol=1e-6)
    action = np.cos(np.arange(len(fresh.action_space.low)))
    for ours, theirs in zip(fresh.step(action)[:2], packaged.step(action)[:2], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


@pytest.mark.dolfinx
@pytest.mark.parametrize(
    "options", [{"length": 0}, {"length": "22"}, {"length": 1e9}, {"actuators": 2.5}, {"actuators": 0}, {"sensors": 0}]
)
def test_a_wrong_setting_is_refused_by_name(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must"):
        ring(**options)
