"""Riccati feedback for a linear problem, or for the linearisation of a nonlinear one about its target."""

from functools import partial

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag

from pde_envs.discrete.scheme import Scheme
from pde_envs.optimal.controllers import LinearFeedback
from pde_envs.optimal.doubling import solve_continuous, solve_discrete
from pde_envs.optimal.subspace import Subspace, linear_step
from pde_envs.problem import Array

DISCOUNT = 0.99999  # a step
FREE_CONTROL_WEIGHT = 1e-6  # over the most that the state's answer to one step of that control could cost


def control_weights(scheme: Scheme) -> Array:
    """The diagonal of R. The methods here divide by it, so a control that is free gets a negligible weight."""
    operators = scheme.operators
    if operators.control_cost.all():
        return operators.control_cost
    drive, heaviest = linear_step(scheme).drive, (operators.state_cost.diagonal() / operators.gram.diagonal()).max()
    least = FREE_CONTROL_WEIGHT * (heaviest or 1.0) * (drive * (operators.gram @ drive)).sum(axis=0)
    return np.where(operators.control_cost > 0, operators.control_cost, np.where(least > 0, least, 1.0))


def discrete_feedback(scheme: Scheme, discount: float, subspace: Subspace | None = None) -> LinearFeedback:
    """The optimal feedback for the time-stepped system.

    :param subspace: On which to solve. The feedback is optimal there alone.
    """
    operators = scheme.operators
    no_control = np.zeros(len(operators.low))
    step = linear_step(scheme)
    if subspace is None:
        basis = projection = sparse.eye_array(len(operators.target))
        advanced = step.advance(basis.toarray())
    else:
        basis, projection = subspace
        advanced = step.advance(basis)

    a = block_diag(projection @ advanced, 1)
    a[:-1, -1] = projection @ step.constant
    b = np.vstack([projection @ step.drive, no_control])
    a, b, r = discount**0.5 * a, discount**0.5 * b, np.diag(control_weights(scheme))
    p = solve_discrete(a, b @ np.linalg.solve(r, b.T), operators.cost.quadratic_form(basis))
    curvature = r + b.T @ p @ b
    gain = np.linalg.solve(curvature, b.T @ p @ a)
    cost_to_go = partial(_quadratic, operators.dt * p, projection)
    scalars = len(operators.parameters.observed)
    return LinearFeedback(gain[:, :-1] @ projection, -gain[:, -1], cost_to_go, operators.dt * curvature, scalars)


def _quadratic(matrix: Array, projection: Array, state: Array) -> float:
    augmented = np.append(projection @ state, 1)
    return float(augmented @ matrix @ augmented)


def continuous_feedback(scheme: Scheme, discount: float) -> LinearFeedback:
    """The feedback of the thesis's generalised Riccati equation (7.23), on the nodes without Dirichlet values."""
    operators = scheme.operators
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
    weighted = b.T / control_weights(scheme)[:, None]
    q = operators.cost.quadratic_form(basis, boundary)
    gain = weighted @ solve_continuous(a, b @ weighted, q, shift=0.5 / operators.dt)
    return LinearFeedback(gain[:, :-1] @ basis.T, -gain[:, -1], scalars=len(operators.parameters.observed))
