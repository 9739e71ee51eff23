import dataclasses
import pickle

import gymnasium as gym
import numpy as np
import pytest
from helpers import diffusion, heat, wave, waves
from hypothesis import given
from hypothesis import strategies as st

from pde_envs import Grid, PDEEnv, rollout
from pde_envs.discrete.terms import StoredTerm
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
        "system": lambda y, w: y**3,
        "burgers": lambda y, w: y * y.dx(0),
        "varying reaction": lambda y, w: (1 + w.x[0]) * y**3,
        "faint advection": lambda y, w: y**3 + 1e-9 * y * y.dx(0),
        "exponential": lambda y, w: ufl.exp(y),
        "every function": lambda y, w: (
            sum(
                f(y / 9) for f in (ufl.sin, ufl.cos, ufl.tan, ufl.sinh, ufl.cosh, ufl.tanh, ufl.asin, ufl.atan, ufl.erf)
            )
            + ufl.acos(y / 9) * ufl.ln(9 + y) / ufl.sqrt(9 + y)
            + (9 + y) ** (y / 9)
            + abs(y - 1) * ufl.sign(y + 9)
            + ufl.max_value(y, 1) * ufl.min_value(y, 1.2 + w.x[0])
            + ufl.conditional(ufl.Or(ufl.And(w.x[0] > 0.3, ufl.Not(w.x[0] >= 0.6)), ufl.eq(y, 9)), y**2, -y)
        ),
        "bessel": lambda y, w: ufl.bessel_J(1, y) * (1 + w.t),
        "moving source": lambda y, w: ufl.sin(9 * w.x[0] - w.t),
        "time-dependent": lambda y, w: ufl.sin(5 * w.t) * y + w.t,
    }[name]
    problem = heat(form=lambda y, v, w: diffusion(y, v, w) + term(y, w) * v * ufl.dx, dirichlet=1.5)
    if name == "system":
        return wave(form=lambda y, v, w: waves(y, v, w) + term(y[0], w) * v[1] * ufl.dx, substeps=2, horizon=0.2)
    if name == "quintic":
        return dataclasses.replace(problem, mesh=Grid([(0, 1), (0, 2)], 5), degree=2, actuators=[lambda x: x[1]])
    return problem


@pytest.mark.dolfinx
@pytest.mark.parametrize(
    ("name", "path"),
    [
        *[(name, "linear") for name in ("LIN_1D", "LIN_2D")],
        *[(name, "stored") for name in ("ALLEN_CAHN", "quintic", "burgers", "varying reaction", "faint advection")],
        *[(name, "stored") for name in ("exponential", "every function", "moving source", "time-dependent")],
        ("system", "stored"),
        ("bessel", "general"),
    ],
)
def test_every_stepper_agrees_with_dolfinx_at_every_step(name, path):
    from dolfinx_peer import DolfinxStepper

    problem = problem_named(name)
    pde = pickle.loads(pickle.dumps(PDEEnv(problem)))
    nonlinearity = pde.operators.nonlinearity
    assert path == (
        "linear" if nonlinearity is None else "stored" if isinstance(nonlinearity, StoredTerm) else "general"
    )
    controls = np.random.default_rng(0).uniform(-5, 5, (pde.episode_steps, *pde.action_space.shape))
    states = rollout(ControlSequence(controls), pde).states[1:]
    np.testing.assert_allclose(states, list(map(DolfinxStepper(problem, 1e-14).step, controls)), rtol=0, atol=1e-8)


@pytest.mark.dolfinx
def test_a_wide_band_takes_the_sparse_factorisation_with_the_same_result(monkeypatch):
    banded = rollout(None, PDEEnv(problem_named("quintic")), steps=5).states
    monkeypatch.setattr("pde_envs.discrete.factorisation.WIDEST_BAND", 2)
    np.testing.assert_allclose(rollout(None, PDEEnv(problem_named("quintic")), steps=5).states, banded, atol=1e-10)
