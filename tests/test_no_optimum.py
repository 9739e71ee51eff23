"""Chaos, large flows and plain Gymnasium environments, which are scored against a reference."""

import gymnasium as gym
import numpy as np
import pytest

from pde_envs import rollout
from pde_envs.optimal import clipped_riccati
from pde_envs.optimal.linear_quadratic import DISCOUNT, discrete_feedback
from pde_envs.optimal.subspace import slow_subspace


def ring(**options):
    return gym.make("KuramotoSivashinsky-v0", **{"length": 22, "actuators": 8, "sensors": 8} | options)


def test_riccati_feedback_on_the_slow_modes_is_that_on_all():
    env = ring()
    scheme, states = env.unwrapped.scheme, rollout(None, env, steps=20, seed=0).states
    subspace = slow_subspace(scheme)
    assert subspace.basis.shape[1] < len(states[0]) / 2
    exact, reduced = (discrete_feedback(scheme, DISCOUNT, each).control(states) for each in (None, subspace))
    np.testing.assert_allclose(reduced, exact, atol=1e-3 * abs(exact).max())


@pytest.mark.parametrize("options", [{}, {"length": 100, "actuators": None, "sensors": None}])
def test_clipped_riccati_feedback_calms_the_ring_whatever_the_sensors_show(options):
    env = ring(**options)
    run = rollout(clipped_riccati(env), env, steps=100, seed=0)
    assert abs(run.controls).max() == 1 and run.norms("y")[-1] < 1e-3 * run.norms("y")[0]
