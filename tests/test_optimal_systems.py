"""The adjoint, Riccati, LQG and the report on systems, boundary control and functionals."""

import runpy
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import diffusion, flow, heat, wave, waves
from scipy.linalg import solve_discrete_are

from pde_envs import Cost, Dirichlet, Field, Grid, PDEEnv, Point, Source, rollout
from pde_envs.optimal import ControlSequence, LinearFeedback, best_sequence, continuous_riccati, lqg, optimum, riccati
from pde_envs.optimal.shooting import Shooting
from sb3_hjdqn.experiments import report, score

pytestmark = pytest.mark.dolfinx

ENERGY = Cost(state={"s": 0.5}, gradient={"y": 0.5}, control=0.5)


def problem_with(kind):
    from ufl import bessel_J, ds, dx, max_value

    def cubic(y, v, w):
        return waves(y, v, w) + y[0] ** 3 * v[1] * dx

    def ceiling(y, w):
        return max_value(y - w.t, 0) ** 2 * dx

    return {
        "fields on a ring, and substeps": wave(
            mesh=Grid((0, 1), 30, periodic=True), form=cubic, dirichlet=None, substeps=2
        ),
        "a nonlinear constraint": wave(
            fields={"y": Field(degree=2), "s": Field()},
            form=lambda y, v, w: ((y[0].dx(0) * y[1] + y[1]) * v[0] + (y[1] + y[1] ** 3 - y[0]) * v[1]) * dx,
            mass=lambda y, v, w: (1 + w.x[0]) * y[0] * v[0] * dx,
            dirichlet=None,
            actuators=[(0.2, 0.5), Point(0.7, field="s")],
        ),
        "a pressure": flow(actuators=[Dirichlet("top", shape=lambda x: (x[0] * (1 - x[0]), 0))]),
        "a moving wall and target, and a ceiling": heat(
            dirichlet=lambda x, t: 9 * t,
            actuators=[Dirichlet("left")],
            cost=Cost(state=lambda x: x[0], target=lambda x, t: t, functional=ceiling),
            order=2,
        ),
        "radiation": heat(form=lambda y, v, w: diffusion(y, v, w) + y**4 * v * ds),
        "a functional left to DOLFINx": heat(cost=Cost(state=0, functional=lambda y, w: bessel_J(1, y) * dx)),
    }[kind]


@pytest.mark.parametrize(
    "kind",
    [
        "fields on a ring, and substeps",
        "a nonlinear constraint",
        "a pressure",
        "a moving wall and target, and a ceiling",
        "radiation",
        "a functional left to DOLFINx",
    ],
)
def test_the_adjoint_and_the_linearisation_leave_second_order_taylor_remainders(kind):
    pde = PDEEnv(problem_with(kind))
    shooting, rng = Shooting(pde.scheme, pde.state, first_step=3), np.random.default_rng(0)
    inputs, direction = 0.3 * rng.normal(size=(2, 6, *pde.action_space.shape))
    cost, gradient = shooting.cost_and_gradient(inputs)
    sizes = (0.008, 0.004, 0.002)
    remainders = [
        shooting.run(inputs + size * direction).cost - cost - size * (gradient * direction).sum() for size in sizes
    ]
    np.testing.assert_allclose(-np.diff(np.log2(np.abs(remainders))), 2, atol=0.03)

    linear, change = pde.scheme.linearise(pde.state, inputs[0], 3), 1e-4 * np.cos(pde.coordinates[:, 0])
    state, control = pde.state + change, inputs[0] + 1e-4 * direction[0]
    predicted = linear.advance(state) + linear.drive @ control + linear.constant
    np.testing.assert_allclose(predicted, pde.scheme.step(state, control, 3)[0], rtol=0, atol=1e-7)


def matrices(pde):
    """y⁺ = a y + b u + constant, by taking steps."""
    nodes, actuators = np.eye(len(pde.state)), np.eye(*pde.action_space.shape)
    a = [pde.scheme.step(state, 0 * actuators[0], 0)[0] for state in nodes]
    b = [pde.scheme.step(0 * nodes[0], control, 0)[0] for control in actuators]
    constant = pde.scheme.step(0 * nodes[0], 0 * actuators[0], 0)[0]
    return (a - constant).T, (b - constant).T


@pytest.mark.parametrize("kind", ["boundary control of a string", "a lid on a box"])
def test_riccati_feedback_is_scipys(kind):
    problem = wave(mesh=Grid((0, 1), 8), actuators=[Dirichlet("right", field="s")], dirichlet={"s": 0}, cost=ENERGY)
    if kind == "a lid on a box":
        problem = problem_with("a pressure").varied(cells=3, dirichlet={"u": 0})
    pde, discount = PDEEnv(problem), 0.99
    a, b = (discount**0.5 * each for each in matrices(pde))
    r = np.diag(pde.operators.control_cost)
    p = solve_discrete_are(a, b, pde.operators.state_cost.toarray(), r, balanced=False)
    np.testing.assert_allclose(
        riccati(pde, discount=discount).gain, np.linalg.solve(r + b.T @ p @ b, b.T @ p @ a), atol=1e-6
    )
    with pytest.raises(ValueError, match="no constraints and no Dirichlet actuators"):
        continuous_riccati(pde)


def test_on_a_string_the_continuous_feedback_is_nearly_the_discrete_one():
    pde = PDEEnv(wave(cost=ENERGY, actuators=[Source((0.2, 0.5), field="s")]), cells=10)
    assert rollout(continuous_riccati(pde), pde).cost == pytest.approx(optimum(pde).cost, rel=0.01)


def test_the_optimum_of_a_fine_string_is_the_same_in_any_units_and_for_any_horizon():
    from ufl import dx

    def form(y, v, w):
        return (-y[1] * v[0] / w.nu + w.nu * y[0].dx(0) * v[1].dx(0)) * dx

    expected = optimum(PDEEnv(wave(cost=ENERGY), cells=100), steps=20).cost  # from the dense equation
    for unit in (1, 1e7):
        cost = Cost(state={"s": 0.5 / unit**2}, gradient={"y": 0.5}, control=0.5 / unit**2)
        best = optimum(PDEEnv(wave(form=form, nu=unit, cost=cost, bounds=50 * unit), cells=300, horizon=0.2))
        assert best.feedback is not None and best.cost == pytest.approx(expected, rel=3e-4)


def test_a_quadratic_functional_has_the_riccati_feedback_of_the_same_cost():
    from ufl import dx

    plain, written = Cost(target=2), Cost(state=0, functional=lambda y, w: (y - 2) ** 2 * dx)
    one, other = (optimum(PDEEnv(heat(cost=cost, bounds=99))) for cost in (plain, written))
    assert other.feedback is not None and other.cost == pytest.approx(one.cost, rel=1e-9)


def test_a_cost_below_zero_has_its_optimum_and_a_worse_controller_scores_above_1():
    from ufl import dx

    costs = [Cost(functional=lambda y, w, shift=shift: (y**4 - shift) * dx) for shift in (1, 51)]
    higher, lower = (PDEEnv(heat(cost=cost, horizon=0.2)) for cost in costs)
    assert best_sequence(lower).controls == pytest.approx(best_sequence(higher).controls, abs=0.02)
    assert optimum(lower).cost < 0 and score(ControlSequence(np.zeros((1, 2))), lower).cost_ratio > 1.01
    with pytest.raises(ValueError, match="quadratic cost"):
        riccati(lower)


def test_lqg_on_a_system_is_the_textbooks_filter_with_each_sensors_own_error():
    sensors, errors = [0.5, Point(0.25, field="s")], {"y": 0.01, "s": 0.2}
    pde = PDEEnv(wave(cost=ENERGY), cells=8, sensors=sensors, process_noise={"s": 1.0}, measurement_noise=errors)
    (a, b), c, modes = matrices(pde), pde.operators.sensor_matrix.toarray(), pde.random_fields.noise_modes
    gain, controller, memory = riccati(pde).gain, lqg(pde), None
    observation, estimate, covariance = pde.reset(seed=0)[0], pde.state.copy(), 0 * a
    for _ in range(30):
        weights = covariance @ c.T @ np.linalg.inv(c @ covariance @ c.T + np.diag([0.01, 0.2]) ** 2)
        estimate += weights @ (observation - c @ estimate)
        control, memory = controller.predict(observation, memory)
        np.testing.assert_allclose(control, -gain @ estimate, atol=1e-5)
        estimate, covariance = (
            a @ estimate + b @ control,
            a @ (covariance - weights @ c @ covariance + modes.T @ modes) @ a.T,
        )
        observation = pde.step(control)[0]


def test_a_moving_target_is_scored_through_noisy_sensors():
    pde = PDEEnv(
        heat(cost=Cost(target=lambda x, t: t / 9), horizon=3, dt=0.1, bounds=99), sensors=[0.3, 0.7], process_noise=1.0
    )
    assert score(best_sequence(pde), pde, draws=8).cost_ratio > 2  # noise builds up without feedback


def test_the_report_has_a_row_for_each_field(tmp_path):
    pde = PDEEnv(wave(cost=ENERGY), cells=10, horizon=0.2)
    idle, best = rollout(None, pde), optimum(pde).trajectory
    report(ControlSequence(np.zeros((1, 1))), pde, tmp_path)
    for field in ("y", "s"):
        error, size = (
            np.trapezoid(np.linalg.norm(each, axis=1))
            for each in (idle.field(field) - best.field(field), best.field(field))
        )
        assert f"the field {field}</th><td>{error / size:.6g}<" in (tmp_path / "index.html").read_text()


@pytest.fixture
def example(monkeypatch):
    monkeypatch.setattr("pde_envs.registration._user_problems", {})
    known = set(gym.registry)
    yield lambda name: runpy.run_path(Path(__file__).parents[1] / "examples" / f"{name}.py")
    for env_id in set(gym.registry) - known:
        del gym.registry[env_id]


def test_the_beam_swings_at_its_lowest_frequency_unless_it_is_damped(example):
    example("beam")
    env = gym.make("Beam-v0")
    idle = rollout(None, env)
    mode = idle.field("m") @ np.sin(np.pi * env.unwrapped.field_coordinates("m")[:, 0] / 2)
    frequency = (np.pi / 2) ** 2
    np.testing.assert_allclose(
        mode / mode[0], np.exp(-0.01 * frequency * idle.times) * np.cos(frequency * idle.times), atol=0.015
    )
    assert idle.cost > 8 * optimum(env).cost


def test_under_backstepping_the_unstable_rod_decays_as_the_heat_equation_does(example):
    backstepping, env = example("unstable_rod")["Backstepping"], gym.make("UnstableRod-v0")
    for controller, rate in [(None, 15 - np.pi**2), (backstepping(env), -(np.pi**2))]:
        norms = rollout(controller, env, seed=0).norms()
        assert np.log(norms[900] / norms[600]) / 0.3 == pytest.approx(rate, rel=0.005)


def test_the_pulse_runs_on_round_its_ring_unless_the_electrodes_stop_it(example):
    example("fitzhugh_nagumo")
    env = gym.make("FitzHughNagumo-v0")
    idle = rollout(None, env)
    voltage = idle.field("voltage")
    assert voltage.max(axis=1).min() > 0.9 and voltage[300].argmax() > 130 > 30 > voltage[400].argmax()
    proportional = LinearFeedback(gain=0.02 * env.unwrapped.actuator_profiles, bias=np.zeros(5))
    stopped = rollout(proportional, env)
    assert abs(stopped.field("voltage")[-1]).max() < 0.01 and stopped.cost < idle.cost / 7


def test_the_steel_bar_takes_its_watts_and_its_optimum_keeps_near_the_ceiling(example):
    example("steel_bar")
    env = gym.make("SteelBar-v0", horizon=400)
    run = rollout(ControlSequence(np.array([[5000.0, 0, 0]])), env, steps=1)
    assert np.trapezoid(run.states[1] - 293, dx=0.005) * 3.6e6 * 0.05**2 == pytest.approx(5000 * 10, rel=0.01)
    assert 620 < optimum(env).trajectory.states.max() < 630
