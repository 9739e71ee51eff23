"""`Cylinder-v0` against the converged values of Schäfer and Turek's case 2D-2, and against conservation laws."""

import subprocess
import sys
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from scipy.interpolate import CubicSpline

from pde_envs import Average, PDEEnv, Point
from pde_envs.optimal import optimum
from pde_envs.rendering import shown

CYLINDER = "Cylinder-v0"


@pytest.fixture(scope="module")
def flow():
    return gym.make(CYLINDER, render_mode="rgb_array").unwrapped


def forces(flow, jets):
    return np.array([[(info := flow.step([rate])[4])["drag"], info["lift"]] for rate in jets]).T


def test_without_control_the_peaks_and_the_strouhal_number_are_the_benchmark_s(flow):
    flow.reset(seed=0)
    times = flow.dt * np.arange(54)
    drag, lift = (CubicSpline(times, each) for each in forces(flow, 0 * times))
    last_period = np.linspace(times[-16], times[-2], 500)
    zeros = lift.roots(extrapolate=False)
    assert drag(last_period).max() == pytest.approx(3.2274, rel=0.01)
    assert lift(last_period).max() == pytest.approx(0.9866, rel=0.03)
    assert 0.1 / np.mean(zeros[2:] - zeros[:-2]) == pytest.approx(0.3018, rel=0.01)


def test_starts_lie_all_round_the_cycle_and_follow_the_seed(flow):
    lifts = np.array([(flow.reset(seed=seed)[1]["lift"], flow.step([0])[4]["lift"]) for seed in range(16)])
    turn = 2 * np.pi * 3.018 * flow.dt
    phasors = lifts[:, 0] + 1j * (lifts[:, 0] * np.cos(turn) - lifts[:, 1]) / np.sin(turn)
    assert abs(phasors) == pytest.approx(1, abs=0.12)
    assert len(set(np.floor(np.angle(phasors) / (np.pi / 2)))) == 4
    assert flow.reset(seed=3)[1]["lift"] == lifts[3, 0]


def test_the_harshest_jets_give_the_forces_of_a_finer_step(flow):
    """Full blowing, and then switching in time with the shedding, at every step, and at random."""
    k = np.arange(14)
    jets = (
        0.01
        * np.r_[k * 0 + 1, np.sign(np.sin(0.47 * k + 3)), (-1) ** k[:4], np.random.default_rng(0).uniform(-1, 1, 4)]
    )
    fine = PDEEnv(replace(flow.operators, substeps=12))
    flow.reset(seed=0)
    fine.reset(options={"state": flow.state})
    drag, lift = forces(flow, jets)
    fine_drag, fine_lift = forces(fine, jets)
    assert np.ptp(lift) > 4
    assert drag == pytest.approx(fine_drag, rel=0.01)
    assert lift == pytest.approx(fine_lift, abs=0.06)


def test_the_jets_carry_their_flow_rate_out_of_the_top_and_into_the_bottom():
    angles = np.radians(np.linspace(-5, 5, 41))
    top = np.c_[np.sin(angles), np.cos(angles)]
    normals = np.r_[top, -top]
    env = gym.make(CYLINDER, sensors=0.2 + 0.05 * normals)
    env.reset(seed=0)
    outflow = np.vecdot(env.step([0.004])[0].reshape(2, -1).T, normals).reshape(2, -1)
    assert np.trapezoid(outflow, 0.05 * angles) == pytest.approx([0.004, -0.004], rel=0.005)


def test_the_reward_is_the_cost_of_the_forces_and_of_the_jets(flow):
    _, info = flow.reset(seed=1)
    assert flow.step([0.005])[1] == pytest.approx(-0.025 * (info["drag"] + 0.2 * info["lift"] ** 2 + 0.03 * 0.5**2))


def test_it_renders_the_vorticity(flow):
    flow.reset(seed=0)

    ((name, values),) = shown(flow.operators, flow.operators.layout.state("", {"u": lambda x: (-x[1], x[0])})).items()
    assert name == "vorticity" and values == pytest.approx(2)
    red, _, blue = np.moveaxis(flow.render()[:, :780].astype(int), 2, 0)
    assert (red > blue + 60).mean() > 0.02 and (blue > red + 60).mean() > 0.02


def test_it_has_no_computable_optimum(flow):
    with pytest.raises(ValueError, match="no optimum can be computed"):
        optimum(flow)


def test_a_probe_inside_the_cylinder_is_refused():
    with pytest.raises(ValueError, match=r"sensor 2 at \[0.2, 0.249\] lies outside"):
        gym.make(CYLINDER, sensors=[(0.3, 0.2), (0.2, 0.249)])


def test_it_runs_with_other_probes_and_a_longer_horizon_without_dolfinx():
    program = f"""
import sys
sys.modules.update(dolfinx=None, ufl=None, gmsh=None)
import gymnasium as gym, pde_envs
env = gym.make({CYLINDER!r}, sensors=[(0.4, 0.2), pde_envs.Point((0.15, 0.2), field="p")], horizon=10)
env.reset(seed=0)
print(env.step([0.0])[0].shape, env.spec.max_episode_steps)
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert run.stdout == "(3,) 400\n", run.stderr


@pytest.mark.dolfinx
def test_the_packaged_flow_steps_and_probes_as_a_fresh_assembly_does():
    """If this fails on purpose, run `make operators`."""
    points = [(0.3, 0.25), (0.24, 0.232), Point((0.164, 0.236), field="p")]
    packaged = gym.make(CYLINDER, sensors=points)
    fresh = gym.make(CYLINDER, sensors=[*points, Average("inlet", field="p")])
    for env in (packaged, fresh):
        env.reset(seed=0)
    ours, theirs = packaged.step([0.003]), fresh.step([0.003])
    assert ours[0] == pytest.approx(theirs[0][:-1], abs=1e-3)
    assert ours[1] == pytest.approx(theirs[1]) and ours[4] == pytest.approx(theirs[4])
