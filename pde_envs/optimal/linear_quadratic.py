"""Riccati feedback for a linear problem, or for the linearisation of a nonlinear one about its target."""

from functools import partial

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag, eigh

from pde_envs.discrete.stepping import Stepper
from pde_envs.optimal.controllers import LinearFeedback
from pde_envs.optimal.doubling import solve_continuous, solve_discrete
from pde_envs.problem import Array

DISCOUNT = 0.99999  # a step
MAX_DENSE_NODES = 2500
SNAPSHOT_SPACING = 1.25


def discrete_feedback(stepper: Stepper, discount: float, reachable_from: Array | None = None) -> LinearFeedback:
    """The optimal feedback for the time-stepped system.

    :param reachable_from: Solve on the subspace that this start and the controls can reach, which needs no
        dense n × n matrix. The feedback is then optimal for this start alone.
    """
    operators = stepper.operators
    target, no_control = operators.target, np.zeros(len(operators.low))
    solve = stepper.jacobian(target, operators.dt)
    drive = solve(stepper.drive.toarray())
    constant = stepper.step(target, no_control, operators.dt) - solve(stepper.carry @ target)
    if reachable_from is None:
        basis = projection = sparse.eye_array(len(target))
        advanced = solve(stepper.carry.toarray())
    else:
        basis = _reachable_basis(stepper, np.column_stack([reachable_from, drive, constant]))
        projection = (operators.mass @ basis).T
        advanced = solve(stepper.carry @ basis)

    a = block_diag(projection @ advanced, 1)
    a[:-1, -1] = projection @ constant
    b = np.vstack([projection @ drive, no_control])
    a, b, r = discount**0.5 * a, discount**0.5 * b, np.diag(operators.control_cost)
    p = solve_discrete(a, b @ np.linalg.solve(r, b.T), _state_cost(operators.state_cost, basis, target))
    gain = np.linalg.solve(r + b.T @ p @ b, b.T @ p @ a)
    return LinearFeedback(gain[:, :-1] @ projection, -gain[:, -1], partial(_quadratic, operators.dt * p, projection))


def _quadratic(matrix: Array, projection: Array, state: Array) -> float:
    augmented = np.append(projection @ state, 1)
    return float(augmented @ matrix @ augmented)


def continuous_feedback(stepper: Stepper, discount: float) -> LinearFeedback:
    """The feedback of the thesis's generalised Riccati equation (7.23), on the nodes without Dirichlet values."""
    operators = stepper.operators
    boundary = np.zeros(len(operators.target))
    boundary[operators.dirichlet_nodes] = operators.dirichlet_values
    basis = sparse.eye_array(len(boundary), format="csc")[
        :, np.setdiff1d(range(len(boundary)), operators.dirichlet_nodes)
    ]
    forcing = np.column_stack([operators.source - operators.stiffness @ boundary, operators.actuation])
    system = np.hstack([-(basis.T @ operators.stiffness @ basis).toarray(), basis.T @ forcing])
    system = np.linalg.solve((basis.T @ operators.mass @ basis).toarray(), system)
    a, b = np.hsplit(np.vstack([system, np.zeros(system.shape[1])]), [len(system) + 1])

    a, b = discount * a - (1 - discount) / (2 * operators.dt) * np.eye(len(a)), discount * b
    weighted = b.T / operators.control_cost[:, None]
    q = _state_cost(operators.state_cost, basis, operators.target - boundary)
    gain = weighted @ solve_continuous(a, b @ weighted, q, shift=0.5 / operators.dt)
    return LinearFeedback(gain[:, :-1] @ basis.T, -gain[:, -1])


def _state_cost(weight: sparse.csr_array, basis: Array, target: Array) -> Array:
    """The cost of the state `basis·x` as a quadratic form in (x, 1)."""
    quadratic = basis.T @ (weight @ basis)
    linear = -(basis.T @ (weight @ target))[:, None]
    quadratic = quadratic.toarray() if sparse.issparse(quadratic) else quadratic
    return np.block([[quadratic, linear], [linear.T, target @ weight @ target]])


def _reachable_basis(stepper: Stepper, seeds: Array) -> Array:
    """A basis, orthonormal in L², for the free responses to `seeds` at geometrically spaced times up to 2T."""
    operators = stepper.operators
    solve = stepper.jacobian(operators.target, operators.dt)
    block, basis, next_snapshot = seeds[:, seeds.any(axis=0)], seeds[:, :0], 0.0
    for step in range(2 * operators.steps):
        block = block / np.maximum(np.sqrt((block * (operators.mass @ block)).sum(axis=0)), 1e-150)
        if step >= next_snapshot:
            next_snapshot = SNAPSHOT_SPACING * step
            new = block
            for _ in range(2):  # the second pass restores the orthogonality that rounding lost
                new = new - basis @ (basis.T @ (operators.mass @ new))
                sizes, directions = eigh(new.T @ (operators.mass @ new))
                new = new @ (directions[:, sizes > 1e-12] / np.sqrt(sizes[sizes > 1e-12]))
            basis = np.hstack([basis, new])
        block = solve(stepper.carry @ block)
    return basis
