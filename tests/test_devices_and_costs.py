"""Point and boundary control, totals, and costs beyond the quadratic one."""

import pickle

import numpy as np
import pytest
from helpers import heat

from pde_envs import Cost, Dirichlet, Flux, Grid, PDEEnv, Point, Source, rollout
from pde_envs.optimal import ControlSequence

pytestmark = pytest.mark.dolfinx


def steady_state(problem, control):
    pde = PDEEnv(problem, dt=1e4, horizon=5e4)
    return pde.coordinates[:, 0], rollout(ControlSequence(np.array([control])), pde).states[-1]


@pytest.mark.parametrize(("cells", "degree"), [(2, 1), (14, 1), (6, 2)])
def test_a_unit_point_source_gives_a_quarter_in_the_middle(cells, degree):
    problem = heat(mesh=Grid((0, 1), cells), degree=degree, nu=1.0, dirichlet=0, actuators=[Point(0.5)])
    x, state = steady_state(problem, [1])
    np.testing.assert_allclose(state, np.minimum(x, 1 - x) / 2, atol=1e-10)


@pytest.mark.parametrize("cells", [7, 40])
def test_a_heater_given_by_its_total_delivers_it_on_any_mesh(cells):
    heaters = [Source([(0.1, 0.33), (0.2, 0.6)], total=True), Flux([(1, 1), (0.2, 0.6)], total=True)]
    heaters.append(Flux("top", shape=lambda x: x[0], total=True))
    pde = PDEEnv(heat(mesh=Grid([(0, 1), (0, 1)], cells), actuators=heaters, bounds=5000, initial_state=0, horizon=0.1))
    for control in 5000 * np.eye(3):
        state = rollout(ControlSequence(control[None]), pde).states[-1]
        assert (pde.operators.mass @ state).sum() == pytest.approx(5000 * 0.1)


def test_a_boundary_control_adds_its_shape_to_the_dirichlet_value():
    problem = heat(mesh=Grid([(0, 1), (0, 1)], 4), dirichlet=1.0, actuators=[Dirichlet(lambda x: 1, lambda x: x[0])])
    x, state = steady_state(problem, [3])
    np.testing.assert_allclose(state, 1 + 3 * x, atol=1e-9)


def test_a_step_in_a_boundary_control_spreads_as_the_series_says():
    pde = PDEEnv(heat(dirichlet={Point(0): 0}, actuators=[Dirichlet("right")], initial_state=0, order=2), cells=200)
    x, n = pde.coordinates, np.arange(1, 60)
    exact = x[:, 0] + np.sin(n * np.pi * x) @ (2 * (-1) ** n / (n * np.pi) * np.exp(-0.1 * (n * np.pi) ** 2 * 0.5))
    np.testing.assert_allclose(rollout(ControlSequence(np.ones((1, 1))), pde).states[-1], exact, atol=2e-5)


def test_a_target_that_moves_is_met_at_each_steps_time_and_shows_the_clock():
    pde = PDEEnv(heat(initial_state=1.0, cost=Cost(target=lambda x, t: 1 + t * x[0])))
    run = rollout(None, pickle.loads(pickle.dumps(pde)))
    np.testing.assert_allclose(run.costs, 0.01 * run.times[:-1] ** 2 / 3, atol=1e-15)
    assert pde.observation_layout["scalars"] == {"time": 21}


@pytest.mark.parametrize("is_stored", [True, False])
def test_a_functional_costs_its_integral(is_stored, monkeypatch):
    from ufl import ds, dx, max_value

    if not is_stored:
        monkeypatch.setattr("pde_envs.assembly.equation.LARGEST_STORED_TERM", 0)
    cost = Cost(state=0, functional=lambda y, w: max_value(y - 0.5, 0) ** 2 * dx + w.x[0] * y.dx(0) * y * ds)
    pde = PDEEnv(heat(cost=cost, initial_state=lambda x: x[0]))
    assert pde.step([0, 0])[1] == pytest.approx(-0.01 * (0.5**3 / 3 + 1))


@pytest.mark.parametrize("cell_type", ["quadrilateral", "tetrahedron", "hexahedron", "curved"])
def test_stored_terms_integrate_over_any_cell_and_its_facets(cell_type):
    """By the divergence theorem both integrals are the volume, for y = x₁ and a coefficient f = x₁."""
    from dolfinx import fem, mesh
    from mpi4py import MPI
    from test_mesh_files import DATA
    from ufl import FacetNormal, ds, dx

    def volumes(y, w):
        f = fem.Function(fem.functionspace(w.mesh, ("Lagrange", 2)))
        f.interpolate(lambda x: x[0])
        return y.dx(0) * dx + 10 * y.dx(0) * f * FacetNormal(w.mesh)[0] * ds

    domain, volume = DATA / "curved_plate.msh", 2 - np.pi * 0.04
    if cell_type != "curved":
        create, cells = (mesh.create_unit_square, [2, 3]) if cell_type[0] == "q" else (mesh.create_unit_cube, [2, 1, 2])
        domain, volume = create(MPI.COMM_SELF, *cells, getattr(mesh.CellType, cell_type)), 2
        domain.geometry.x[:, 0] = 2 * domain.geometry.x[:, 0] + domain.geometry.x[:, 1]
    problem = heat(mesh=domain, degree=2, actuators=[lambda x: 1], cost=Cost(state=0, functional=volumes))
    pde = PDEEnv(problem, initial_state=lambda x: x[0])
    assert pde.step([0])[1] == pytest.approx(-0.01 * 11 * volume, rel=1e-3 if cell_type == "curved" else 1e-10)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"actuators": [Point(1.5)]}, r"actuator 1 \(1.5\) at \[1.5\] lies outside"),
        ({"actuators": [Point((0.5, 0.5))]}, "must be a point with 1 coordinates"),
        ({"actuators": [Point(0)], "dirichlet": 0}, "has no effect"),
        ({"actuators": [Source(lambda x: x[0] - 0.5, total=True)]}, "adds up to zero"),
        ({"dirichlet": {Point(0.51): 0}}, "not a node"),
        ({"cost": Cost(state=lambda x: x[0] - 0.5)}, "weight is negative at"),
        ({"cost": Cost(functional=lambda y, w: y)}, "functional must return a UFL form"),
    ],
)
def test_a_mistake_in_a_device_or_a_cost_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        PDEEnv(heat(**changes))


def test_the_costs_gradient_at_each_row_is_its_slope():
    from ufl import dx, max_value

    stated = Cost(target=lambda x, t: t, functional=lambda y, w: max_value(y - w.t, 0) ** 2 * dx)
    cost, rng = PDEEnv(heat(cost=stated)).operators.cost, np.random.default_rng(0)
    (states, change), controls, times = rng.normal(size=(2, 3, 21)), rng.normal(size=(3, 2)), np.array([0, 0.1, 0.4])
    ahead, behind = (cost.value(states + size * change, controls + size, times) for size in (1e-6, -1e-6))
    by_state, by_control = cost.gradient(states, controls, times)
    np.testing.assert_allclose(np.vecdot(by_state, change) + by_control.sum(axis=1), (ahead - behind) / 2e-6, rtol=1e-5)
