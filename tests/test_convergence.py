"""Manufactured solutions: each standard form, with the source that makes a chosen function solve it."""

import dataclasses

import numpy as np
import pytest

from pde_envs import PDEEnv, rollout

pytestmark = [pytest.mark.dolfinx, pytest.mark.parametrize("name", ["LIN_1D", "LIN_2D", "ALLEN_CAHN"])]


def error_at_the_end(name, cells, dt, *, linear_in_time, degree=1):
    """Implicit Euler is exact for a solution linear in time, which leaves the error in space alone."""
    import ufl

    from pde_envs import problems

    problem, dimension = getattr(problems, name), 2 if name == "LIN_2D" else 1

    def exact(x, t, module):
        wave = module.cos if name == "ALLEN_CAHN" else module.sin
        shape = wave(np.pi * x[0]) * (wave(np.pi * x[1]) if dimension == 2 else 1)
        return shape * (1 + t if linear_in_time else module.cos(4 * t))

    def form(y, v, w):
        t = ufl.variable(w.t)
        solution = exact(w.x, t, ufl)
        lower_order = (
            solution**3 - solution if name == "ALLEN_CAHN" else ufl.sin(w.x[0]) * solution - ufl.div(w.x * solution)
        )
        source = ufl.diff(solution, t) - w.nu * ufl.div(ufl.grad(solution)) + lower_order
        return problem.form(y, v, w) - source * v * ufl.dx(degree=6)

    changes = {"form": form, "initial_state": lambda x: exact(x, 0, np), "actuators": [lambda x: 1], "degree": degree}
    pde = PDEEnv(dataclasses.replace(problem, **changes), cells=cells, nu=0.2, dt=dt, horizon=0.5)
    error = rollout(None, pde).states[-1] - exact(pde.coordinates.T, 0.5, np)
    return np.sqrt(error @ pde.operators.mass @ error)


def test_order_two_in_space(name):
    errors = [error_at_the_end(name, cells, 0.1, linear_in_time=True) for cells in (16, 32, 64)]
    np.testing.assert_allclose(-np.diff(np.log2(errors)), 2, atol=0.1)


def test_order_one_in_time(name):
    cells = 16 if name == "LIN_2D" else 100
    errors = [error_at_the_end(name, cells, dt, linear_in_time=False, degree=2) for dt in (0.025, 0.0125, 0.00625)]
    np.testing.assert_allclose(-np.diff(np.log2(errors)), 1, atol=0.1)
