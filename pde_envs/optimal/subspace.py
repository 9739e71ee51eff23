"""The few directions that a linear problem visits, so that a fine mesh needs no dense n × n matrix."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import eigh

from pde_envs.discrete.scheme import LinearStep, Scheme
from pde_envs.errors import SolverError
from pde_envs.optimal.memory import remembered
from pde_envs.problem import Array

SMALLEST_RESPONSE = 1e-6  # outside the basis, relative to the whole response
UNREACHED = 1e-11  # a component this much smaller than another holds only rounding errors
LONGEST_TIME = 1e6  # steps; ten times what the discount looks ahead
STEPS_PER_STAGE = 23
MOST_WAVE_STAGES, MOST_WAVE_DIRECTIONS = 200, 1000
MAX_DENSE_NODES = 2500
SLOW_STEPS, FADED = 4, 1e-4  # a direction is fast if so many steps shrink it to this
MOST_SLOW_DIRECTIONS = 2048


class Subspace(NamedTuple):
    """A state is about `basis·x`, with `x = projection·state`."""

    basis: Array
    projection: Array


def linear_step(scheme: Scheme) -> LinearStep:
    """The step of a linear problem, or the linearisation of a nonlinear one about its target."""
    operators = scheme.operators
    return scheme.linearise(operators.target, np.zeros(len(operators.low)))


def field_sizes(scheme: Scheme) -> dict[str, float]:
    """Each component's usual share of the response to the start or to a control, whichever is largest.

    Fields have their own units, so what is negligible in one may be all there is of another.
    """

    def measure() -> dict[str, float]:
        operators, step = scheme.operators, linear_step(scheme)
        block = np.column_stack([operators.initial_state, step.drive])
        starts = [entries.start for entries in operators.layout.slices.values()]
        shares = []
        for _ in range(max(operators.steps, STEPS_PER_STAGE)):
            parts = np.add.reduceat(block * (operators.gram @ block), starts)
            totals = np.maximum(parts.sum(axis=0), 1e-300)
            shares.append(parts / totals)
            block = step.advance(block / totals**0.5)
        sizes = np.sqrt(np.median(shares, axis=0).max(axis=1))
        return dict(zip(operators.components, np.where(sizes > UNREACHED, sizes, 1).tolist(), strict=True))

    components = scheme.operators.components
    return remembered(scheme, "sizes", measure) if len(components) > 1 else dict.fromkeys(components, 1.0)


def inner_product(scheme: Scheme) -> sparse.csr_array:
    """That of L², with each component in units of its size."""
    operators = scheme.operators
    return sparse.diags_array(operators.layout.per_entry(field_sizes(scheme)) ** -2) @ operators.gram


def reachable_subspace(scheme: Scheme, starts: Array) -> Subspace:
    """All that the controls can make of the columns of `starts`."""
    step = linear_step(scheme)
    return visited_subspace(scheme, np.column_stack([starts, step.drive, step.constant]))


def slow_subspace(scheme: Scheme) -> Subspace:
    """The directions that outlast a few steps, from whatever start, and those in which the controls push."""
    step, gram, rng = linear_step(scheme), scheme.operators.gram, np.random.default_rng(0)
    size = len(step.constant)
    basis = np.zeros((size, 0))
    while basis.shape[1] < MOST_SLOW_DIRECTIONS:
        block = rng.standard_normal((size, count := max(basis.shape[1] // 2, 32)))
        block /= _lengths(block, gram) * (count / size) ** 0.5  # so that each direction's share is about 1
        for _ in range(SLOW_STEPS):
            block = step.advance(block)
        known, basis = basis.shape[1], _extended(basis, block, gram, FADED)
        if basis.shape[1] < known + count:
            pushes = np.column_stack([step.drive, step.constant])
            basis = _extended(basis, pushes / _lengths(pushes, gram), gram, SMALLEST_RESPONSE)
            return Subspace(basis, (gram @ basis).T)
    raise SolverError(
        f"more than {MOST_SLOW_DIRECTIONS:,} modes of this problem are slow: too many for Riccati feedback"
    )


def visited_subspace(scheme: Scheme, seeds: Array, spacing: float = 1.25) -> Subspace:
    """That of the free responses to the columns of `seeds`.

    :param spacing: The factor between the times at which a response is sampled.
    """
    gram = inner_product(scheme)
    basis = _visited_basis(scheme, seeds, gram, spacing) if seeds.any() else seeds[:, :0]
    return Subspace(basis, (gram @ basis).T)


def _visited_basis(scheme: Scheme, seeds: Array, gram: sparse.csr_array, spacing: float) -> Array:
    operators = scheme.operators
    if operators.order == 1 and len(operators.components) == 1:
        return _sampled(seeds, gram, _stages(scheme), spacing)[0]

    # A wave does not slow down as diffusion does, so every step is sampled until nothing new comes.
    step = linear_step(scheme)
    basis, is_complete = _sampled(
        seeds, gram, [(step, np.zeros(STEPS_PER_STAGE))] * MOST_WAVE_STAGES, spacing, MOST_WAVE_DIRECTIONS
    )
    if is_complete and not _has_false_growth(step, basis, gram):
        return basis
    if len(seeds) > MAX_DENSE_NODES:
        raise SolverError(
            f"the Riccati equation of this problem has no small subspace, and its {len(seeds):,} nodes are more than "
            f"{MAX_DENSE_NODES:,}: use a coarser mesh, or `optimum(env)`"
        )
    return np.linalg.inv(np.linalg.cholesky(gram.toarray())).T


def _sampled(
    seeds: Array,
    gram: sparse.csr_array,
    stages: Iterable[tuple[LinearStep, Array]],
    spacing: float,
    most: float = np.inf,
) -> tuple[Array, bool]:
    """The basis, and whether a whole stage has added nothing to it."""
    block, basis, next_sample = seeds[:, seeds.any(axis=0)], seeds[:, :0], 0.0
    for step, times in stages:
        known = basis.shape[1]
        for time in times:
            block = block / _lengths(block, gram)
            if time >= next_sample:
                next_sample, basis = spacing * time, _extended(basis, block, gram, SMALLEST_RESPONSE)
            block = step.advance(block)
        if not known < basis.shape[1] <= most:
            break
    return basis, basis.shape[1] == known


def _lengths(columns: Array, gram: sparse.csr_array) -> Array:
    return np.maximum(np.sqrt((columns * (gram @ columns)).sum(axis=0)), 1e-150)


def _extended(basis: Array, new: Array, gram: sparse.csr_array, smallest: float) -> Array:
    """The orthonormal basis, with each direction in which the new columns leave it by more than `smallest`."""
    for _ in range(2):  # the second pass restores the orthogonality that rounding lost
        new = new - basis @ (basis.T @ (gram @ new))
        squares, directions = eigh(new.T @ (gram @ new))
        kept = squares > smallest**2
        new = new @ (directions[:, kept] / np.sqrt(squares[kept]))
    return np.hstack([basis, new])


def _has_false_growth(step: LinearStep, basis: Array, gram: sparse.csr_array) -> bool:
    """Projection can make a wave's mode grow. Riccati feedback would then fight what the problem does not have."""
    advanced = step.advance(basis)
    factors, modes = np.linalg.eig(basis.T @ (gram @ advanced))
    grows = abs(factors) > 1 + 1e-6
    errors = advanced @ modes[:, grows] - basis @ modes[:, grows] * factors[grows]
    return bool((np.sqrt(abs(errors.conj() * (gram @ errors)).sum(axis=0)) > 0.1 * (abs(factors[grows]) - 1)).any())


def _stages(scheme: Scheme) -> Iterator[tuple[LinearStep, Array]]:
    """Steps, each with the times at which it is taken: the problem's own until 2T, and then ever longer ones.

    Riccati feedback looks further ahead than the horizon, however short that is.
    """
    operators = scheme.operators
    elapsed = float(max(2 * operators.steps, STEPS_PER_STAGE))
    yield linear_step(scheme), np.arange(elapsed)
    while operators.nonlinearity is None and not operators.depends_on_time and elapsed < LONGEST_TIME:
        length = 3 * elapsed / STEPS_PER_STAGE
        longer = Scheme(replace(operators, dt=length * operators.dt, horizon=length * operators.dt))
        yield linear_step(longer), elapsed + length * np.arange(STEPS_PER_STAGE)
        elapsed *= 4
