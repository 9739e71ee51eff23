"""Several fields, mass forms, constraints and the order in time, against mathematics."""

import pickle
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import diffusion, flow, heat, stokes, wave
from scipy.linalg import expm
from scipy.special import j0, jn_zeros

from pde_envs import Average, Cost, Dirichlet, Field, PDEEnv, Point, Source, rollout
from pde_envs.optimal import ControlSequence

pytestmark = pytest.mark.dolfinx


def last_state(problem, control=None, **options):
    controller = None if control is None else ControlSequence(np.array([control]))
    return rollout(controller, PDEEnv(problem, **options)).states[-1]


@pytest.mark.parametrize("order", [1, 2])
def test_the_error_falls_with_the_order_in_time(order):
    """y = cos(3t) + x² solves this with moving boundary values, and P2 elements hold it exactly."""
    from ufl import cos, dx, sin

    def form(y, v, w):
        exact = cos(3 * w.t) + w.x[0] ** 2
        return diffusion(y, v, w) + (y**3 - exact**3 + 3 * sin(3 * w.t) + 2 * w.nu) * v * dx

    def exact(x, t):
        return np.cos(3 * t) + x[0] ** 2

    pde = PDEEnv(heat(form=form, degree=2, dirichlet=exact, initial_state=lambda x: exact(x, 0), order=order))
    ends = [last_state(pde.operators, dt=dt) for dt in (0.02, 0.01, 0.005)]
    errors = [abs(end - exact(pde.coordinates.T, 0.5)).max() for end in ends]
    np.testing.assert_allclose(-np.diff(np.log2(errors)), order, atol=0.07)
    np.testing.assert_allclose(last_state(pde.operators, dt=0.02, substeps=4), ends[-1], atol=1e-9)


def test_a_string_keeps_its_frequency_and_its_energy():
    pde = PDEEnv(wave(cost=Cost(state={"s": 0.5}, gradient={"y": 0.5})), cells=100, horizon=4)
    run = rollout(None, pde)
    np.testing.assert_allclose(run.field("y")[:, 50], np.cos(np.pi * run.times), atol=1e-3)
    np.testing.assert_allclose(run.costs / pde.dt, np.pi**2 / 4, rtol=2e-4)
    np.testing.assert_allclose(run.norms("s"), abs(np.sin(np.pi * run.times)) * np.pi / 2**0.5, atol=2e-3)


def test_a_system_has_order_2_in_time_by_default():
    operators = PDEEnv(wave(dirichlet=None, initial_state={"y": lambda x: np.cos(np.pi * x[0])}), cells=5).operators
    exact = (
        expm(-2 * np.linalg.solve(operators.mass.toarray(), operators.stiffness.toarray())) @ operators.initial_state
    )
    errors = [abs(last_state(operators, dt=dt) - exact).max() for dt in (0.02, 0.01)]
    assert errors[0] / errors[1] == pytest.approx(4, rel=0.02)


def test_a_bar_of_two_capacities_settles_at_its_weighted_mean():
    from ufl import conditional, dx

    def mass(y, v, w):
        return conditional(w.x[0] < 0.5, 1, 4) * y * v * dx

    state = last_state(heat(mass=mass, initial_state=lambda x: x[0]), dt=100, horizon=1000)
    np.testing.assert_allclose(state, 0.65, atol=1e-9)


def test_a_bessel_mode_decays_at_its_rate_in_a_round_rod():
    from ufl import dx

    root = jn_zeros(0, 1)[0]
    problem = heat(
        form=lambda y, v, w: w.x[0] * w.nu * y.dx(0) * v.dx(0) * dx,
        mass=lambda y, v, w: w.x[0] * y * v * dx,
        dirichlet={"right": 0},
        initial_state=lambda x: j0(root * x[0]),
        cost=Cost(state=lambda x: x[0]),
        order=2,
    )
    pde = PDEEnv(problem, cells=200)
    run = rollout(None, pde)
    np.testing.assert_allclose(run.states[-1], np.exp(-0.1 * root**2 * 0.5) * pde.state, atol=3e-5)
    assert run.costs[0] / pde.dt == pytest.approx(0.5191475**2 / 2, rel=1e-4)  # ∫ r J₀² dr = J₁(root)²/2


def test_a_stokes_flow_reaches_the_manufactured_solution():
    pde = PDEEnv(flow(), dt=10, horizon=100)
    pde.reset()
    for _ in range(10):
        pde.step([0])
    np.testing.assert_allclose(pde.field("u"), pde.field_coordinates("u")[:, ::-1] ** 2, atol=1e-10)
    np.testing.assert_allclose(pde.field("p"), pde.field_coordinates("p") @ [1, -1], atol=1e-9)
    np.testing.assert_array_equal(pde.field("u[1]"), pde.field("u")[:, 1])
    slices = {name: field["slice"] for name, field in pde.observation_layout["fields"].items()}
    assert slices == {"u[0]": (0, 81), "u[1]": (81, 162), "p": (162, 187)} and pde.grid_shape is None


def test_convection_and_an_open_boundary_are_stored_and_agree_with_dolfinx(monkeypatch, tmp_path):
    from ufl import FacetNormal, dot, ds, dx, grad, min_value

    def form(y, v, w):
        u, backflow = y[0], min_value(dot(y[0], FacetNormal(w.mesh)), 0)
        return stokes(y, v, w) + 9 * dot(grad(u) * u, v[0]) * dx - backflow * dot(u, v[0]) * ds(2)

    walls = dict.fromkeys(["left", "bottom", "top"], lambda x: (x[1] ** 2 - 0.5, x[0] ** 2))
    problem = flow(form=form, dirichlet={"u": walls}, horizon=0.03)
    PDEEnv(problem).operators.save(tmp_path / "flow.npz")
    monkeypatch.setattr("pde_envs.assembly.equation.LARGEST_STORED_TERM", 0)
    general = pickle.loads(pickle.dumps(PDEEnv(problem).operators))
    assert not general.stiffness.nnz
    np.testing.assert_allclose(last_state(tmp_path / "flow.npz", [9]), last_state(general, [9]), atol=1e-7)


def test_random_starts_and_noise_are_free_of_divergence():
    pde = PDEEnv(flow(), initial_state="random", process_noise=1.0)
    operators, pressure = pde.operators, pde.operators.layout.span("p")
    starts = [rollout(None, pde, steps=0, seed=seed).states[0] for seed in range(2)]
    for state in (*starts, pde.draw_noise()):
        assert abs(state[: pressure.start]).max() > 0.01 and abs(operators.stiffness[pressure] @ state).max() < 1e-12
    assert abs(starts[0] - starts[1])[: pressure.start].max() > 0.01
    np.testing.assert_allclose(starts[0][operators.dirichlet_nodes], operators.dirichlet_values, atol=1e-12)


def test_a_start_gets_the_pressure_that_belongs_to_it():
    pde = PDEEnv(flow(initial_state={"u": lambda x: (x[1] ** 2, x[0] ** 2)}))
    np.testing.assert_allclose(pde.field("p"), pde.field_coordinates("p") @ [1, -1], atol=1e-5)


def test_a_fourth_order_equation_as_two_fields_decays_at_its_rate():
    """y_t = −y_xxxx, with the constraint m = −y_xx."""
    from ufl import dx

    problem = wave(
        fields={"y": Field(), "m": Field()},
        form=lambda y, v, w: (y[1].dx(0) * v[0].dx(0) + y[1] * v[1] - y[0].dx(0) * v[1].dx(0)) * dx,
        mass=lambda y, v, w: y[0] * v[0] * dx,
        dirichlet={"y": 0, "m": 0},
        actuators=[(0.2, 0.4)],
    )
    pde = PDEEnv(problem, cells=200, dt=1e-4, horizon=0.01)
    run = rollout(None, pde)
    mode = np.outer(np.exp(-(np.pi**4) * run.times), np.sin(np.pi * pde.field_coordinates("y")[:, 0]))
    np.testing.assert_allclose(run.field("y"), mode, atol=3e-5)
    np.testing.assert_allclose(run.field("m"), np.pi**2 * mode, atol=1e-3)
    assert run.costs[0] == pytest.approx(1e-4 / 2, rel=1e-3)  # the default cost leaves out the constraint


def test_a_sampler_and_the_noise_go_by_field():
    problem = wave(sampler=lambda x, rng: {"s": rng.normal() * x[0]}, sensors=[0.5, Point(0.25, field="s")])
    pde = PDEEnv(problem, process_noise={"s": 1.0}, measurement_noise={"y": 0.1})
    noisy, exact = pde.reset(seed=5)[0]
    assert noisy != 0 and exact == pytest.approx(0.25 * np.random.default_rng(5).normal())
    noise = pde.operators.layout.field(pde.draw_noise(), "s")
    assert noise[0] == noise[-1] == 0 != noise[20] and not pde.draw_noise()[:41].any()


def test_sensors_read_any_field_at_a_point_or_averaged_over_a_place():
    sensors = [Average([(0, 0.5), (0, 1)], field="p"), (0.3, 0.7), Average("top", field="u[1]")]
    pde = PDEEnv(flow(initial_state={"u": lambda x: (x[1] ** 2, x[0] ** 2)}), sensors=sensors)
    np.testing.assert_allclose(pde.reset()[0], [0.49, 0.09, 1 / 3, -0.25], atol=1e-5)
    fields = pde.observation_layout["fields"]
    assert [field["slice"] for field in fields.values()] == [(0, 1), (1, 3), (3, 4)]
    np.testing.assert_allclose(pde.observation_coordinates, [(0.3, 0.7), (0.3, 0.7), (0.5, 1), (0.25, 0.5)])


def test_an_actuator_on_a_vector_pushes_in_its_direction():
    actuators = [
        lambda x: (x[0], 0),
        Source(lambda x: x[0], np.array([3, 4]), total=True),
        Point((0.4, 0.4), field="u[1]"),
    ]
    pde = PDEEnv(flow(actuators=actuators), sensors=[Average([(0, 0), (0, 1)], boundary=True)])
    forces = pde.operators.layout.field(pde.operators.actuation.T, "u").sum(axis=1)
    np.testing.assert_allclose(forces, [(0.5, 0), (0.6, 0.8), (0, 1)], atol=1e-12)
    np.testing.assert_allclose(pde.reset()[0], [1 / 3, 0], atol=1e-7)


def test_each_field_is_exported_and_drawn(tmp_path):
    import meshio

    pde = PDEEnv(flow(), dt=10, horizon=100, render_mode="rgb_array")
    frame = ElementTree.parse(rollout(None, pde).export(tmp_path / "flow", every=10)).findall("Collection/DataSet")[-1]
    mesh = meshio.read(tmp_path / frame.get("file"))
    np.testing.assert_allclose(mesh.point_data["u"], mesh.points[:, [1, 0, 2]] ** 2, atol=1e-9)
    np.testing.assert_allclose(mesh.point_data["p"], mesh.points @ [1, -1, 0], atol=1e-9)
    assert mesh.point_data.keys() == {"u", "p", "control of u"}
    assert pde.render().shape == (720, 640, 3)


def test_a_mistake_in_a_system_is_named():
    from ufl import dx

    for message, problem in {
        "dirichlet must go by field": wave(dirichlet=0.0),
        "initial_state must go by field": wave(initial_state=1.0),
        "no field 'z'; the problem has .*'s'": wave(cost=Cost(state={"z": 1})),
        "actuator 1 .* no field 'z'": wave(actuators=[Point(0.3, field="z")]),
        r"tuples of \['y', 's'\]": wave(form=lambda y, v, w: y * v * dx),
        "mass must be linear": wave(mass=lambda y, v, w: y[0] ** 2 * v[0] * dx),
        "x alone": wave(initial_state={"y": lambda x, t: t}),
        "order must be": wave(order=3),
        "order must be 1 or 2, not 2.0": wave(order=2.0),
        "shape of actuator 1 .* x alone": wave(actuators=[Source((0, 1), lambda x, t: t)]),
        "substeps must be": wave(substeps=0.5),
        "needs a direction": flow(actuators=[[(0, 1), (0, 1)]]),
        "2 components of a vector": flow(initial_state={"u": (1, 2, 3)}),
        "dirichlet would make something flow": flow(dirichlet={"u": lambda x: (x[0], 0)}),
        "actuator 1 .* closed domain": flow(actuators=[Dirichlet("top", shape=(0, 1))]),
        "cannot act on 'p'": flow(process_noise={"p": 1}),
    }.items():
        with pytest.raises(ValueError, match=message):
            PDEEnv(problem)
    with pytest.raises(ValueError, match="fields must map names"):
        wave(fields=["y", "s"])
