import copy
import gc
import pickle
import sys
from contextlib import suppress

import gymnasium as gym
import numpy as np
import psutil
import pytest
from helpers import diffusion, heat

from pde_envs import PDEEnv, SolverError, rollout


def test_reset_takes_a_state_and_leaves_nothing_of_the_last_episode(env_id):
    env, fresh = gym.make(env_id), gym.make(env_id)
    start = np.cos(env.unwrapped.coordinates[:, 0])
    env.reset()
    for _ in range(5):
        env.step(env.action_space.high)
    observation, _ = env.reset(options={"state": start})
    np.testing.assert_array_equal(observation, start.astype(np.float32))
    np.testing.assert_array_equal(rollout(None, env, steps=5).states, rollout(None, fresh, steps=5).states)


def test_nothing_that_was_returned_or_passed_in_changes_later(env):
    start = np.ones(201)
    first = env.reset(options={"state": start})[0]
    second = env.step([1, 2, 3])[0]
    kept = second.copy()
    env.step([1, 2, 3])
    assert (start == 1).all() and (first == 1).all() and (second == kept).all()


def test_actions_may_be_lists_integers_or_float64_and_are_clipped(env):
    results = []
    for action in ([30, -2, 0], np.array([99, -2, 0]), np.array([1e9, -2.0, 0.0]), np.float32([30, -2, 0])):
        env.reset()
        results.append(np.append(*env.step(action)[:2]))
    assert (np.array(results) == results[0]).all()


@pytest.mark.parametrize(
    ("action", "message"), [([np.nan, 0, 0], "NaN"), ([np.inf, 0, 0], "infinity"), ([1, 2], "shape"), ("up", "numbers")]
)
def test_a_bad_action_is_refused_and_changes_nothing(env, action, message):
    env.reset()
    env.step([0, 0, 0])
    state = env.unwrapped.state.copy()
    with pytest.raises(ValueError, match=f"action.*{message}"):
        env.step(action)
    assert (env.unwrapped.state == state).all() and env.unwrapped.time == 0.01


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dt": 0}, "dt must be a positive"),
        ({"dt": "0.01"}, "dt must be a positive"),
        ({"horizon": 0.015}, "horizon=0.015 is not a whole number of steps"),
        ({"horizn": 1}, "horizn"),
        ({"initial_state": "randm"}, "initial_state"),
        ({"measurement_noise": -1}, "measurement_noise"),
        pytest.param({"cells": 10**7}, "cells=10000000 gives .* the limit", marks=pytest.mark.dolfinx),
        pytest.param({"cells": 2.5}, "cells must be a whole number", marks=pytest.mark.dolfinx),
        pytest.param({"nu": -1}, "nu must be a positive", marks=pytest.mark.dolfinx),
        pytest.param({"actuators": []}, "actuators must be", marks=pytest.mark.dolfinx),
    ],
)
def test_a_bad_option_is_refused_by_name(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        gym.make("PDE-Lin1D-v0", **options)


@pytest.mark.parametrize(("options", "message"), [({"stat": 0}, "'stat'"), ({"state": [1, 2]}, r"shape \(201,\)")])
def test_a_bad_reset_option_is_refused_by_name(env, options, message):
    with pytest.raises(ValueError, match=message):
        env.reset(options=options)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_made_mid_episode_goes_on_identically(env_id, clone):
    env = gym.make(env_id, process_noise=0.1, measurement_noise=0.1)
    env.reset(seed=0)
    env.step(env.action_space.high)
    twin = clone(env)
    for _ in range(3):
        np.testing.assert_array_equal(twin.step(env.action_space.low)[0], env.step(env.action_space.low)[0])


def test_noise_has_the_stated_size():
    clean = gym.make("AllenCahn-v0", initial_state=0.0)
    measured = gym.make("AllenCahn-v0", initial_state=0.0, measurement_noise=0.3)
    assert measured.reset(seed=0)[0].std() == pytest.approx(0.3, rel=0.15) and not measured.unwrapped.state.any()
    shaken = gym.make("AllenCahn-v0", initial_state=0.0, process_noise=2.0)
    kicks = [rollout(None, shaken, steps=1, seed=seed).states[1] for seed in range(300)]
    assert np.sqrt(np.mean(np.square(kicks))) == pytest.approx(2.0 * 0.01**0.5, rel=0.1)
    assert not rollout(None, clean, steps=1).states.any()


@pytest.mark.dolfinx
@pytest.mark.parametrize("growth", [lambda y: y**2, lambda y: 90 * y])
def test_a_blow_up_raises_and_keeps_the_last_valid_state(growth):
    from ufl import dx

    env = PDEEnv(heat(form=lambda y, v, w: diffusion(y, v, w) - growth(y) * v * dx, initial_state=5.0))
    with pytest.raises(SolverError, match=r"bl[oe]w up") as caught:
        rollout(None, env)
    with pytest.raises(SolverError, match=r"bl[oe]w up"):
        for _ in range(env.episode_steps):
            env.step([0, 0])
    np.testing.assert_array_equal(env.state, caught.value.trajectory.states[-1])
    assert np.isfinite(env.state).all() and env.state.min() > 10


@pytest.mark.dolfinx
def test_environments_do_not_use_up_mpi_communicators():
    """Open MPI has 65,000. Here 20 are left, and an assembly borrows five."""
    from mpi4py import MPI

    taken, environments = [], []
    with suppress(MPI.Exception):
        while len(taken) < 100_000:
            taken.append(MPI.COMM_SELF.Dup())
    try:
        for _ in range(20):
            taken.pop().Free()
        for _ in range(8):
            environments += [PDEEnv(heat(), cells=5) for _ in range(3)]
            gc.collect()
    finally:
        for communicator in taken:
            communicator.Free()
    assert len(taken) < 99_000 and sum(len(env.state) for env in environments) == 144


@pytest.mark.parametrize("env_id", ["AllenCahn-v0", pytest.param("general", marks=pytest.mark.dolfinx)])
def test_memory_stays_flat_over_thousands_of_steps(env_id):
    def form(y, v, w):
        from ufl import bessel_J, dx

        return diffusion(y, v, w) + bessel_J(1, y) * (1 + w.t) * v * dx

    env, sizes = PDEEnv(heat(form=form)) if env_id == "general" else gym.make(env_id), []
    for steps in (1000, 5000):
        for step in range(steps):
            if step % env.unwrapped.episode_steps == 0:
                env.reset()
            env.step(np.zeros(env.action_space.shape))
        gc.collect()
        heap = psutil.heap_info()  # exact, unlike the resident size; Python's small objects lie outside it
        sizes.append(heap.heap_used + heap.mmap_used + 32 * sys.getallocatedblocks())
    assert sizes[1] - sizes[0] < 20 * 5000
