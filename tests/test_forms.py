import copy
import math

import gymnasium as gym
import numpy as np
import pytest
from helpers import diffusion, heat
from scipy.interpolate import CubicSpline
from scipy.optimize import brentq

from pde_envs import Grid, PDEEnv, rollout

pytestmark = pytest.mark.dolfinx


def with_term(term, **changes):
    from ufl import dx

    return heat(form=lambda y, v, w: diffusion(y, v, w) + term(y, w) * v * dx, **changes)


@pytest.mark.parametrize(
    ("term", "advice"),
    [
        (lambda y, w: math.cos(6 * w.t), "ufl.cos for cos"),
        (lambda y, w: np.cos(6 * w.t), "ufl.cos for cos"),
        (lambda y, w: np.interp(w.t, [0, 1], [0, 1]), "ufl.conditional for interp"),
        (lambda y, w: np.interp(w.x[0], [0, 1], [0, 1]), "ufl.conditional for interp"),
        (lambda y, w: CubicSpline([0, 1], [0, 1])(w.t), "ufl.conditional"),
        (lambda y, w: math.exp(y), "ufl.exp for exp"),
        (lambda y, w: math.log(1 + y**2), "ufl.ln for log"),
        (lambda y, w: math.sin(w.x[0]), "ufl.sin for sin"),
        (lambda y, w: max(y, 0), "ufl.max_value for max"),
        (lambda y, w: 1 if w.t < 1 else 0, "ufl.conditional"),
        (lambda y, w: round(w.t), "ufl.conditional"),
        (lambda y, w: float(w.t), "symbols"),
        (lambda y, w: w.t.value, "symbols"),
    ],
)
def test_a_symbol_used_as_a_number_is_refused_with_the_name_of_ufls_function(term, advice):
    with pytest.raises(ValueError, match=advice):
        PDEEnv(with_term(term))


def test_nu_may_be_used_as_a_number():
    operators = PDEEnv(with_term(lambda y, w: math.sqrt(40 * w.nu) * y)).operators
    assert operators.stiffness.sum() == pytest.approx(2)


@pytest.mark.parametrize("degree", [1, 2])
def test_derivatives_that_the_elements_cannot_carry_are_refused(degree):
    from ufl import CellDiameter, div, dx, grad

    for form in [
        lambda y, v, w: div(grad(y)) * div(grad(v)) * dx,
        lambda y, v, w: (y - div((1 + y**2) * grad(y))) * v * dx,
        lambda y, v, w: y * v.dx(0, 0) * dx,
        lambda y, v, w: (y.dx(0, 0, 0) * v + CellDiameter(w.mesh) * y.dx(0) * v.dx(0)) * dx,
    ]:
        with pytest.raises(ValueError, match=f"P{degree} elements cannot carry"):
            PDEEnv(heat(form=form, degree=degree))


def test_interior_penalty_and_stabilisation_may_take_second_derivatives():
    from ufl import CellDiameter, FacetNormal, avg, div, dS, dx, grad, jump

    def plate(y, v, w):
        kink_y, kink_v = (jump(grad(each), FacetNormal(w.mesh)) for each in (y, v))
        penalty = 200 * kink_y * kink_v - avg(div(grad(y))) * kink_v - kink_y * avg(div(grad(v)))
        return div(grad(y)) * div(grad(v)) * dx + penalty * dS

    pde = PDEEnv(heat(form=plate, degree=2, dirichlet=0, initial_state=lambda x: np.sin(np.pi * x[0])))
    assert rollout(None, pde, steps=1).states[1].max() == pytest.approx(1 / (1 + 0.01 * np.pi**4), rel=0.01)

    supg = heat(form=lambda y, v, w: CellDiameter(w.mesh) * div(grad(y)) * v.dx(0) * dx, degree=2)
    operators = PDEEnv(supg).operators
    x = operators.coordinates[:, 0]
    assert x @ operators.stiffness @ x**2 == pytest.approx(2 / 20)


@pytest.mark.parametrize("g", [lambda y: (y - 300) ** 5, lambda y: y * (y - 300) ** 3], ids=["one root", "two roots"])
def test_a_high_power_of_a_difference_keeps_its_digits(g):
    states = rollout(None, PDEEnv(with_term(lambda y, w: g(y), initial_state=301.0)), steps=5).states
    expected = 301.0
    for _ in range(5):
        expected = brentq(lambda y, old=expected: y + 0.01 * g(y) - old, 300, 301)
    np.testing.assert_allclose(states[-1], expected, rtol=0, atol=1e-6)


def test_radiation_in_kelvin_still_has_an_operator_file(tmp_path):
    problem = with_term(lambda y, w: 1e-9 * (y**4 - 300.0**4), initial_state=600.0)
    PDEEnv(problem).operators.save(tmp_path / "radiation.npz")
    expected = brentq(lambda y: y + 1e-11 * (y**4 - 300**4) - 600, 300, 600)
    np.testing.assert_allclose(rollout(None, PDEEnv(tmp_path / "radiation.npz"), steps=1).states[1], expected)


@pytest.mark.parametrize("path", ["stored", "general"])
def test_a_problem_keeps_the_constants_and_functions_with_which_it_was_made(path):
    from dolfinx import fem, mesh
    from mpi4py import MPI

    domain = mesh.create_unit_interval(MPI.COMM_SELF, 20)
    rate, source = fem.Constant(domain, 1.0), fem.Function(fem.functionspace(domain, ("Lagrange", 1)))
    term = {"stored": lambda y, w: rate * y - source, "general": lambda y, w: rate * abs(y) - source}[path]
    pde = PDEEnv(with_term(term, mesh=domain, initial_state=1.0))
    rate.value, source.x.array[:] = 5.0, 3.0
    for each in (pde, copy.deepcopy(pde)):
        np.testing.assert_allclose(rollout(None, each, steps=3).states[-1], 1.01**-3)


def test_a_list_of_limits_is_refused_with_both_spellings():
    with pytest.raises(ValueError, match=r"bounds=\(\[-2, -5\], \[2, 5\]\).* bounds=\(2, 5\)"):
        PDEEnv(heat(bounds=[2, 5]))
    for bounds, low, high in [(([-2, -5], [2, 5]), [-2, -5], [2, 5]), ((2, 5), 2, 5), ([-2, 5], -2, 5)]:
        space = PDEEnv(heat(bounds=bounds)).action_space
        assert (space.low == low).all() and (space.high == high).all()


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("__version__", "0.9.0", "0.11 or later, but 0.9.0"),
        ("__version__", "0.10.0.post1", "0.11 or later, but 0.10"),
        ("default_scalar_type", np.complex128, "real numbers .* complex128"),
    ],
)
def test_an_unfit_dolfinx_is_named_and_the_standard_problems_run_without_it(name, value, message, monkeypatch):
    monkeypatch.setattr(f"dolfinx.{name}", value)
    monkeypatch.delattr("dolfinx.fem.functionspace")
    with pytest.raises(ModuleNotFoundError, match=message):
        PDEEnv(heat(mesh=Grid((0, 1), 5)))
    assert rollout(None, gym.make("PDE-Lin1D-v0")).cost == pytest.approx(1999.429066)
