from dataclasses import dataclass
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import diffusion, flow, heat

from pde_envs import Average, PDEEnv, rollout
from pde_envs.discrete.operators import Operators
from pde_envs.optimal import ControlSequence
from pde_envs.registration import STANDARD_PROBLEMS, packaged_operators

STORED = Path(__file__).parent / "data" / "operators_v1.npz"


@pytest.mark.dolfinx
def test_the_packaged_operators_equal_a_fresh_assembly(env_id, tmp_path):
    """If this fails on purpose, run `make operators`."""
    gym.make(env_id).unwrapped.operators.save(tmp_path / "fresh.npz")
    fresh, packaged = (
        np.load(path) for path in (tmp_path / "fresh.npz", packaged_operators(STANDARD_PROBLEMS[env_id]))
    )
    assert fresh.files == packaged.files
    for name in fresh.files:
        if fresh[name].dtype.kind == "f":
            np.testing.assert_allclose(packaged[name], fresh[name], rtol=1e-11, atol=1e-13, err_msg=name)
        else:
            np.testing.assert_array_equal(packaged[name], fresh[name], err_msg=name)


def test_a_file_of_format_1_still_opens():
    """y_t − 0.1 y_xx + y³ = u on an insulated interval: from y = 1, a uniform state solves y⁺ + h y⁺³ = y + h u."""
    pde = PDEEnv(STORED)
    assert pde.reset(options={"state": np.ones(11)})[0].shape == (2,)
    observation, reward = pde.step([3.0])[:2]
    np.testing.assert_allclose(observation, np.roots([0.01, 0, 1, -1.03])[-1].real, rtol=1e-6)
    assert reward == pytest.approx(-0.01 * ((1 - 0.5) ** 2 + 0.01 * 9))
    assert len({pde.reset(seed=seed)[0][0] for seed in range(5)}) > 1


def test_a_file_of_format_1_is_whole_once_upgraded_and_saved_again(tmp_path):
    Operators.load(STORED).save(tmp_path / "again.npz")
    assert np.load(tmp_path / "again.npz")["format_version"] == 3
    old, new = PDEEnv(STORED), PDEEnv(tmp_path / "again.npz")
    assert new.observation_layout["fields"]["y"]["slice"] == (0, 2) and new.period.tolist() == [0]
    np.testing.assert_array_equal(rollout(None, new, seed=1).states, rollout(None, old, seed=1).states)


def test_a_file_of_format_2_still_opens():
    """a_t − 0.1 Δa + a c = u₁ and the constraint c = a, on a channel whose wall is held at 1/(1 + t) + u₂.

    From a = 1 and without control, a = 1/(1 + t) everywhere. The cost is (a − t)² + max(a − 0.5, 0)³ on an area of 2.
    """
    pde = PDEEnv(STORED.with_name("operators_v2.npz"))
    run = rollout(None, pde, start=np.ones(len(pde.state)))
    exact = 1 / (1 + run.times)
    np.testing.assert_allclose(run.states, np.outer(exact, np.ones(len(pde.state))), atol=1e-5)
    np.testing.assert_allclose(run.costs, (0.02 * ((exact - run.times) ** 2 + (exact - 0.5) ** 3))[:-1], rtol=1e-4)
    assert pde.period.tolist() == [2, 0] and list(pde.observation_layout["fields"]) == ["a", "c"]
    assert len({pde.reset(seed=seed)[0][0] for seed in range(5)}) > 1
    pde.step([0, 0.5])
    assert pde.field("a")[0] == pytest.approx(1 / 1.01 + 0.5)


def test_a_file_does_not_guess_values_at_times_that_it_lacks():
    path = STORED.with_name("operators_v2.npz")
    for options in ({"dt": 0.005}, {"order": 1, "substeps": 3}, {"horizon": 0.2}):
        with pytest.raises(ValueError, match="only for its own dt"):
            PDEEnv(path, **options)
    with pytest.raises(ValueError, match=r"only up to t = 0\.1"):
        rollout(None, PDEEnv(path), steps=11)


def test_a_new_field_takes_its_default_in_an_older_file():
    @dataclass(frozen=True, kw_only=True, eq=False)
    class Later(Operators):
        novelty: int = 7

    assert Later.load(STORED).novelty == 7


@pytest.mark.dolfinx
def test_saved_operators_step_as_the_problem_does(tmp_path):
    from ufl import dx

    pde = PDEEnv(heat(form=lambda y, v, w: diffusion(y, v, w) + (y**3 - 1) * v * dx, dirichlet=2, process_noise=0.1))
    pde.operators.save(tmp_path / "new" / "heat.npz")
    controller = ControlSequence(np.array([[1.0, -2.0]]))
    runs = [rollout(controller, env, seed=0) for env in (pde, PDEEnv(tmp_path / "new" / "heat.npz"))]
    np.testing.assert_array_equal(runs[0].states, runs[1].states)
    assert runs[0].cost == runs[1].cost


@pytest.mark.dolfinx
def test_a_saved_system_starts_and_steps_as_the_problem_does(tmp_path):
    pde = PDEEnv(flow(process_noise={"u": 0.1}, measurement_noise={"p": 0.1}), initial_state="random")
    pde.operators.save(tmp_path / "flow.npz")
    stored = PDEEnv(tmp_path / "flow.npz", initial_state="random")
    np.testing.assert_array_equal(stored.reset(seed=0)[0], pde.reset(seed=0)[0])
    np.testing.assert_equal(stored.step([3]), pde.step([3]))


@pytest.mark.dolfinx
def test_a_form_that_needs_dolfinx_is_not_saved(tmp_path):
    from ufl import bessel_J, dx

    problem = heat(form=lambda y, v, w: diffusion(y, v, w) + bessel_J(1, y) * (1 + w.t) * v * dx)
    with pytest.raises(ValueError, match="needs DOLFINx at every step"):
        PDEEnv(problem).operators.save(tmp_path / "bessel.npz")
    assert not list(tmp_path.iterdir())


def test_damaged_newer_and_pickled_files_are_refused_by_name(tmp_path):
    arrays = dict(np.load(STORED))
    (tmp_path / "cut.npz").write_bytes(STORED.read_bytes()[:-200])
    (tmp_path / "empty.npz").touch()
    np.savez(tmp_path / "newer.npz", **arrays | {"format_version": 99})
    np.savez(tmp_path / "pickled.npz", **arrays | {"dt": np.array({}, dtype=object)})
    for name, message in [("cut", "damaged"), ("empty", "damaged"), ("newer", "version 99"), ("pickled", "damaged")]:
        with pytest.raises(ValueError, match=f"{name}.npz .*{message}"):
            Operators.load(tmp_path / f"{name}.npz")


def test_an_option_that_needs_assembly_is_refused_on_a_file():
    with pytest.raises(ValueError, match="cells cannot change"):
        PDEEnv(STORED, cells=5)


def test_point_sensors_on_a_file_read_the_finite_element_function():
    pde = PDEEnv(packaged_operators("LIN_2D"), sensors=[(0.3, 0.41), (1, 0.5)], initial_state=lambda x: x[0] + 2 * x[1])
    np.testing.assert_allclose(pde.reset()[0], [1.12, 2], rtol=1e-6)
    with pytest.raises(ValueError, match="sensors cannot change"):
        PDEEnv(STORED, sensors=[Average((0, 0.5))])
    with pytest.raises(ValueError, match="only a ring takes a count"):
        PDEEnv(STORED, sensors=3)


def test_a_file_of_format_3_with_parameters_still_opens():
    """c y_t − 0.1 y_xx + k² y + k y² = k + u, insulated. The cost is (y − goal)² + k y, and the output is ∫y."""
    pde = PDEEnv(STORED.with_name("parameters_v3.npz"), initial_state=2.0)
    assert pde.parameter_ranges == {"c": (1, 2), "k": (3, 4), "goal": (5, 6)}
    c, k, goal = pde.reset(seed=0)[1]["parameters"].values()
    observation, reward, _, _, info = pde.step([0.0])
    y = np.roots([0.01 * k, c + 0.01 * k**2, -2 * c - 0.01 * k]).max()
    np.testing.assert_allclose([*observation, info["total"]], [y, goal, y], rtol=1e-6)
    assert reward == pytest.approx(-0.01 * ((2 - goal) ** 2 + 2 * k))


def test_a_file_of_format_3_with_an_attractor_still_opens():
    """y_t + y_x = 0 on a ring of length 1: the cycle is a sine that travels round it."""
    pde, x = PDEEnv(STORED.with_name("attractor_v3.npz")), np.arange(20) / 20
    waves = np.array([pde.reset(seed=seed)[0] @ np.exp(2j * np.pi * x) / 10 for seed in range(40)])
    np.testing.assert_allclose(abs(waves), 1, rtol=2e-3)
    assert len(set(waves)) == 40 and abs(waves.mean()) < 0.3
