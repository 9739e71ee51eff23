"""One step of each example of docs/systems.md beside DOLFINx solving it: `python benchmarks/systems.py`."""

import os

os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import runpy
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from dolfinx_peer import DolfinxStepper
from harness import table
from speed import seconds

from pde_envs import PDEEnv, rollout
from pde_envs.optimal import ControlSequence

EXAMPLES = {"beam": "beam", "unstable_rod": "rod", "fitzhugh_nagumo": "pulse", "steel_bar": "bar"}
STEPS = 200


def episode(reset, stepper, controls):
    reset()
    for control in controls:
        stepper.step(control)


def row(example, problem, refinement):
    problem = problem.varied(cells=refinement * problem.mesh.cells)
    # DOLFINx alone has no periodic domains, so it gets the ring cut open, which is no more work.
    cut_open = replace(problem, mesh=replace(problem.mesh, periodic=False))
    env, twin, peer = PDEEnv(problem), PDEEnv(cut_open), DolfinxStepper(cut_open)
    low, high = env.operators.low, env.operators.high
    waves = np.sin(np.outer(np.arange(STEPS) / 20, 1 + np.arange(len(low))))
    controls = (low + high) / 2 + 0.02 * (high - low) * waves
    expected = rollout(ControlSequence(controls), twin, steps=STEPS, seed=0).states

    ours, theirs = seconds(
        partial(episode, partial(env.reset, seed=0), env, controls),
        partial(episode, partial(peer.reset, expected[0]), peer, controls),
    )
    np.testing.assert_allclose(peer.state.x.array[peer.order], expected[-1], atol=1e-6 * abs(expected).max())
    times = (f"{1e6 * each / STEPS:.0f} µs" for each in (ours, theirs))
    return example, f"{len(env.state):,}", *times, f"{theirs / ours:.1f}"


if __name__ == "__main__":
    folder = Path(__file__).parents[1] / "examples"
    problems = {example: runpy.run_path(folder / f"{example}.py")[name] for example, name in EXAMPLES.items()}
    rows = [row(example, problem, refinement) for example, problem in problems.items() for refinement in (1, 10)]
    table(["Example", "Unknowns", "Our step", "DOLFINx's", "Times faster"], rows)
