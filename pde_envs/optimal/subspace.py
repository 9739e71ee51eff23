"""The few directions that a linear problem visits, so that a fine mesh needs no dense n × n matrix."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.linalg import eigh

from pde_envs.discrete.scheme import LinearStep, Scheme
from pde_envs.problem import Array

SMALLEST_RESPONSE = 1e-6  # outside the basis, relative to the whole response
LONGEST_TIME = 1e6  # steps; ten times what the discount looks ahead
STEPS_PER_STAGE = 23


def linear_step(scheme: Scheme) -> LinearStep:
    """The step of a linear problem, or the linearisation of a nonlinear one about its target."""
    operators = scheme.operators
    return scheme.linearise(operators.target, np.zeros(len(operators.low)))


def reachable_basis(scheme: Scheme, starts: Array) -> Array:
    """A basis for all that the controls can make of the columns of `starts`."""
    step = linear_step(scheme)
    return visited_basis(scheme, np.column_stack([starts, step.drive, step.constant]))


def visited_basis(scheme: Scheme, seeds: Array, spacing: float = 1.25) -> Array:
    """A basis, orthonormal in L², for the free responses to the columns of `seeds`.

    :param spacing: The factor between the times at which a response is sampled.
    """
    if not seeds.any():  # LAPACK's banded solver corrupts memory on no columns
        return seeds[:, :0]
    gram = scheme.operators.gram
    block, basis, next_sample = seeds[:, seeds.any(axis=0)], seeds[:, :0], 0.0
    for step, times in _stages(scheme):
        known = basis.shape[1]
        for time in times:
            block = block / np.maximum(np.sqrt((block * (gram @ block)).sum(axis=0)), 1e-150)
            if time >= next_sample:
                next_sample, new = spacing * time, block
                for _ in range(2):  # the second pass restores the orthogonality that rounding lost
                    new = new - basis @ (basis.T @ (gram @ new))
                    squares, directions = eigh(new.T @ (gram @ new))
                    kept = squares > SMALLEST_RESPONSE**2
                    new = new @ (directions[:, kept] / np.sqrt(squares[kept]))
                basis = np.hstack([basis, new])
            block = step.advance(block)
        if basis.shape[1] == known:
            break
    return basis


def _stages(scheme: Scheme) -> Iterator[tuple[LinearStep, Array]]:
    """Steps, each with the times at which it is taken: the problem's own until 2T, and then ever longer ones.

    Riccati feedback looks further ahead than the horizon, however short that is.
    """
    operators = scheme.operators
    elapsed = float(max(2 * operators.steps, STEPS_PER_STAGE))
    yield linear_step(scheme), np.arange(elapsed)
    while operators.nonlinearity is None and elapsed < LONGEST_TIME:
        length = 3 * elapsed / STEPS_PER_STAGE
        longer = Scheme(replace(operators, dt=length * operators.dt, horizon=length * operators.dt))
        yield linear_step(longer), elapsed + length * np.arange(STEPS_PER_STAGE)
        elapsed *= 4
