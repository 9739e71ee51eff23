import numpy as np
import pytest
from helpers import diffusion, heat

from pde_envs import Flux, Grid, PDEEnv, rollout

pytestmark = pytest.mark.dolfinx

RING = Grid((0, 1), 400, periodic=True)


def transport(y, v, w):
    from ufl import dx

    return y.dx(0) * v * dx


def test_a_pulse_goes_once_round_a_ring_where_euler_flattens_it():
    pulse = heat(mesh=RING, form=transport, initial_state=lambda x: np.exp(-(((x[0] - 0.5) / 0.05) ** 2)), horizon=1)
    pde = PDEEnv(pulse, order=2, substeps=8)
    states = rollout(None, pde).states
    np.testing.assert_allclose(states[25], np.roll(states[0], 100), atol=1e-3)
    np.testing.assert_allclose(states[-1], states[0], atol=3e-3)
    assert rollout(None, PDEEnv(pulse)).states[60].max() == pytest.approx(0.42, abs=0.01)
    assert pde.period.tolist() == [1] and pde.grid_shape == (400,)


def test_a_nonlinear_problem_on_a_ring_is_the_same_from_any_start_along_it():
    from ufl import dx

    pde = PDEEnv(heat(mesh=RING, form=lambda y, v, w: diffusion(y, v, w) + y * y.dx(0) * v * dx), cells=30)
    start = np.random.default_rng(0).normal(size=30)
    here, there = (rollout(None, pde, start=each, steps=5).states[-1] for each in (start, np.roll(start, 7)))
    np.testing.assert_allclose(there, np.roll(here, 7), atol=1e-9)
    assert here.sum() == pytest.approx(start.sum())


@pytest.mark.parametrize(("dimension", "cells"), [(2, 12), (3, 4)])
def test_a_wave_decays_at_its_rate_on_a_torus(dimension, cells):
    grid = Grid([(0, 1)] * dimension, cells, periodic=True)
    problem = heat(mesh=grid, degree=2, actuators=[lambda x: 1], order=2)
    pde = PDEEnv(problem, initial_state=lambda x: np.sin(2 * np.pi * x[0] + 1) + np.sin(2 * np.pi * x[dimension - 1]))
    assert pde.grid_shape == (2 * cells,) * dimension
    expected = np.exp(-0.1 * 4 * np.pi**2 * 0.2) * pde.state
    np.testing.assert_allclose(rollout(None, pde, steps=20).states[-1], expected, atol=3 / cells**3)


def test_the_joined_sides_of_a_channel_are_no_boundary():
    from ufl import ds

    channel = Grid([(0, 2), (0, 1)], 4, periodic=(True, False))
    pde = PDEEnv(heat(mesh=channel, form=lambda y, v, w: y * v * ds, actuators=[Flux(lambda x: 1)]))
    assert pde.operators.stiffness.sum() == pytest.approx(4) == pde.operators.actuation.sum()
    assert pde.period.tolist() == [2, 0]
    walls = PDEEnv(heat(mesh=channel, dirichlet=0, actuators=[lambda x: 1]))
    assert walls.coordinates[walls.operators.dirichlet_nodes, 1] == pytest.approx([0] * 4 + [1] * 4)


def test_boxes_and_random_fields_wrap_round_a_ring():
    problem = heat(mesh=RING, actuators=[(-0.1, 0.1), (0.9, 1.1), (0.4, 0.6)], initial_state=1.0)
    pde = PDEEnv(problem, initial_state="random", render_mode="rgb_array")
    left, right, middle = pde.actuator_profiles
    assert (left == right).all() and (left == np.roll(middle, 200)).all()
    starts = np.array([pde.reset(seed=seed)[0] for seed in range(20)])
    assert abs(starts - np.roll(starts, 1, axis=1)).max() < 4 * np.pi / 400  # Bernstein's bound for two waves
    assert pde.render().std() > 0


def test_what_a_ring_does_not_have_is_refused():
    from ufl import avg, dS, ds

    for message, changes in {
        "Dirichlet boundary needs a boundary": {"dirichlet": 0},
        "actuator 1 .* needs a boundary": {"actuators": [Flux("left")]},
        "ds needs a boundary": {"form": lambda y, v, w: y * v * ds},
        "dS would leave out": {"form": lambda y, v, w: avg(y) * avg(v) * dS},
    }.items():
        with pytest.raises(ValueError, match=message):
            PDEEnv(heat(mesh=RING, **changes))
    with pytest.raises(ValueError, match="periodic must be"):
        Grid((0, 1), 9, periodic=(True, False))
