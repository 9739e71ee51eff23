"""What a flow needs of the library: a semi-implicit step, outputs and their cost, pictures, and probes."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pde_envs import Cost, Dirichlet, Field, Grid, PDEEnv, Point, Problem
from pde_envs.discrete.sensors import with_probes
from pde_envs.optimal import optimum
from pde_envs.rendering import shown
from pde_envs.vector import PDEVecEnv

ufl = pytest.importorskip("ufl")
pytestmark = pytest.mark.dolfinx


def burgers(y, v, w):
    return (w.nu * y.dx(0) * v.dx(0) + y * y.dx(0) * v) * ufl.dx


def heat(y, v, w):
    return w.nu * y.dx(0) * v.dx(0) * ufl.dx


def mean(y, w):
    return y * ufl.dx


BURGERS = Problem(
    mesh=Grid((0, 1), cells=100),
    form=burgers,
    nu=0.02,
    dirichlet=0.0,
    initial_state=lambda x: np.sin(np.pi * x[0]),
    actuators=[(0.2, 0.4), Dirichlet("left")],
    bounds=50,
    dt=0.05,
    horizon=0.5,
    order=2,
)


@pytest.fixture(scope="module")
def operators():
    return PDEEnv(BURGERS).operators


def end(operators, control, steps=10, **changes):
    env = PDEEnv(replace(operators, **changes))
    for _ in range(steps):
        env.step(control)
    return env.state


def test_the_semi_implicit_step_tends_to_the_implicit_one_at_second_order(operators):
    exact = end(operators, [1, 0], substeps=128)
    errors = [abs(end(operators, [1, 0], substeps=n, semi_implicit=True) - exact).max() for n in (8, 16)]
    assert errors[0] < 1e-3
    assert errors[0] / errors[1] == pytest.approx(4, rel=0.1)


@pytest.mark.parametrize("inflow", [1, 2, 4])
def test_the_semi_implicit_step_stays_right_where_its_explicit_part_is_unstable(operators, inflow):
    exact = end(operators, [0, inflow], substeps=32)
    assert abs(end(operators, [0, inflow], substeps=4, semi_implicit=True) - exact).max() < 0.02 * inflow


def test_a_semi_implicit_batch_steps_as_its_members_do(operators):
    controls = np.array([[1.0, 0.0], [0.0, 3.0]])
    batch = PDEVecEnv(PDEEnv(replace(operators, semi_implicit=True, substeps=4)), 2)
    batch.reset()
    batch.step(controls)
    for member, control in zip(batch.envs, controls, strict=True):
        assert member.state == pytest.approx(end(operators, control, 1, semi_implicit=True, substeps=4))


def test_outputs_are_in_info_and_in_the_cost_also_from_a_file(tmp_path):
    outputs = {"mean": mean, "slope": lambda y, w: y.dx(0) * ufl.ds(w.tags["left"])}
    outputs["energy"] = lambda y, w: y**2 * ufl.dx
    cost = Cost(state=0, control=0, outputs=lambda slope, mean: ufl.exp(mean) + 0.1 * (slope - 1) ** 2)
    problem = replace(BURGERS, outputs=outputs, cost=cost, initial_state=lambda x: 3 * x[0], semi_implicit=True)
    PDEEnv(problem).operators.save(tmp_path / "burgers.npz")
    env = PDEEnv(tmp_path / "burgers.npz")
    assert env.operators.semi_implicit and not env.operators.cost_is_quadratic
    assert env.reset()[1] == pytest.approx({"mean": 1.5, "slope": 3, "energy": 3})
    _, reward, _, _, info = env.step([0, 0])
    assert reward == pytest.approx(-0.05 * (np.exp(1.5) + 0.4))
    assert info["mean"] == pytest.approx(np.trapezoid(env.state, dx=0.01))


def test_a_quadratic_cost_of_outputs_has_riccati_feedback_that_brings_them_to_their_target():
    cost = Cost(state=0, control=1e-6, outputs=lambda mean: (mean - 2) ** 2)
    env = PDEEnv(replace(BURGERS, form=heat, actuators=[(0.2, 0.4)], bounds=1e4, outputs={"mean": mean}, cost=cost))
    best = optimum(env)
    assert "Riccati" in best.method
    assert np.trapezoid(best.trajectory.states[-1], dx=0.01) == pytest.approx(2, rel=1e-3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"semi_implicit": True, "order": 1}, "has order 2"),
        ({"outputs": [mean]}, "outputs must map names"),
        ({"outputs": {"mean": lambda y, w: y}}, "the output 'mean'.*UFL form"),
        ({"cost": Cost(outputs=lambda drag: drag)}, "takes 'drag'"),
        ({"outputs": {"e": lambda y, w: y**2 * ufl.dx}, "cost": Cost(outputs=lambda e: e)}, "'e' is nonlinear"),
        ({"outputs": {"m": mean}, "cost": Cost(outputs=lambda m: np.exp(m))}, "UFL's elementary functions"),
        ({"outputs": {"m": mean}, "cost": Cost(outputs=lambda m: max(m, 0))}, "UFL's elementary functions"),
        ({"parameters": {"k": (1, 2)}, "outputs": {"m": lambda y, w: w.k * y * ufl.dx}}, "cannot use the parameter"),
        ({"pictures": {"square": lambda y, w: y**2}}, "'square' must be linear"),
        ({"pictures": {"celsius": lambda y, w: y - 273}}, "'celsius' must be linear"),
        ({"pictures": {"slope": lambda y, w: ufl.grad(y)}}, "'slope' must be a scalar"),
    ],
)
def test_a_wrong_output_or_picture_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        PDEEnv(replace(BURGERS, **changes))


def test_a_picture_of_a_quadratic_field_s_derivative_is_exact():
    pictures = {"slope": lambda y, w: y.dx(0)}
    problem = replace(BURGERS, degree=2, initial_state=lambda x: x[0] ** 2, pictures=pictures)
    env = PDEEnv(problem, render_mode="rgb_array")
    assert shown(env.operators, env.state)["slope"] == pytest.approx(2 * env.coordinates[:, 0])
    assert env.render().shape == (480, 640, 3)


@pytest.fixture(scope="module", params=[1, 2, 3])
def polynomials(request):
    problem = Problem(
        mesh=Grid([(0, 1)] * request.param, cells=2),
        fields={"a": Field(degree=2), "b": Field()},
        form=lambda y, v, w: (y[0] * v[0] + y[1] * v[1]) * ufl.dx,
        initial_state={"a": lambda x: x.sum(axis=0) ** 2, "b": lambda x: x.sum(axis=0)},
        actuators=[Point([0.5] * request.param)],
        bounds=1,
        horizon=1,
    )
    return PDEEnv(problem).operators


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.floats(0, 1), min_size=3, max_size=3))
def test_probes_read_polynomials_of_their_field_s_degree_exactly(polynomials, point):
    x = point[: polynomials.coordinates.shape[1]]
    probed = with_probes(polynomials, [Point(x, field="b"), x])
    assert probed.sensor_matrix @ probed.initial_state == pytest.approx([sum(x) ** 2, sum(x)], abs=1e-7)
