import dataclasses
import pickle

import gymnasium as gym
import numpy as np
import pytest
from helpers import diffusion, heat
from hypothesis import given
from hypothesis import strategies as st

from pde_envs import Grid, PDEEnv, rollout
from pde_envs.discrete.operators import Reaction
from pde_envs.optimal import ControlSequence


@pytest.mark.parametrize("env_id", ["PDE-Lin1D-v0", "PDE-Lin2D-v0"])
def test_linear_steps_superpose(env_id):
    pde = gym.make(env_id).unwrapped

    @given(st.integers(0, 2**32), st.floats(-100, 100))
    def check(seed, factor):
        rng = np.random.default_rng(seed)
        y, u = rng.normal(size=(2, len(pde.state))), rng.normal(size=(2, *pde.action_space.shape))
        first, second = (pde.scheme.step(y[i], u[i], 0)[0] for i in (0, 1))
        together = pde.scheme.step(y[0] + factor * y[1], u[0] + factor * u[1], 0)[0]
        np.testing.assert_allclose(together, first + factor * second, atol=1e-10)

    check()


def problem_named(name):
    import ufl

    from pde_envs import problems

    if hasattr(problems, name):
        return getattr(problems, name)
    term = {
        "quintic": lambda y, w: y**5 - 2 * y**2 + w.x[0],
        "burgers": lambda y, w: y * y.dx(0),
        "varying reaction": lambda y, w: (1 + w.x[0]) * y**3,
        "faint advection": lambda y, w: y**3 + 1e-9 * y * y.dx(0),
        "exponential": lambda y, w: ufl.exp(y),
        "time-dependent": lambda y, w: ufl.sin(5 * w.t) * y + w.t,
    }[name]
    problem = heat(form=lambda y, v, w: diffusion(y, v, w) + term(y, w) * v * ufl.dx, dirichlet=1.5)
    if name == "quintic":
        return dataclasses.replace(problem, mesh=Grid([(0, 1), (0, 2)], 5), degree=2, actuators=[lambda x: x[1]])
    return problem


@pytest.mark.dolfinx
@pytest.mark.parametrize(
    ("name", "path"),
    [
        *[(name, "linear") for name in ("LIN_1D", "LIN_2D")],
        *[(name, "reaction") for name in ("ALLEN_CAHN", "quintic")],
        *[
            (name, "general")
            for name in ("burgers", "varying reaction", "faint advection", "exponential", "time-dependent")
        ],
    ],
)
def test_every_stepper_agrees_with_dolfinx_at_every_step(name, path):
    from dolfinx_peer import DolfinxStepper

    problem = problem_named(name)
    pde = pickle.loads(pickle.dumps(PDEEnv(problem)))
    nonlinearity = pde.operators.nonlinearity
    assert path == (
        "linear" if nonlinearity is None else "reaction" if isinstance(nonlinearity, Reaction) else "general"
    )
    controls = np.random.default_rng(0).uniform(-5, 5, (pde.episode_steps, *pde.action_space.shape))
    states = rollout(ControlSequence(controls), pde).states[1:]
    np.testing.assert_allclose(states, list(map(DolfinxStepper(problem, 1e-14).step, controls)), rtol=0, atol=1e-8)


@pytest.mark.dolfinx
def test_a_wide_band_takes_the_sparse_factorisation_with_the_same_result(monkeypatch):
    banded = rollout(None, PDEEnv(problem_named("quintic")), steps=5).states
    monkeypatch.setattr("pde_envs.discrete.factorisation.WIDEST_BAND", 2)
    np.testing.assert_allclose(rollout(None, PDEEnv(problem_named("quintic")), steps=5).states, banded, atol=1e-10)
