"""A convex quadratic cost, fitted to the rewards."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from sb3_hjdqn.calibration.regression import Array, with_ones

FEWEST_ITERATIONS, MOST_ITERATIONS = 300, 1000
LARGEST_SAMPLE = 4000
FLOOR = 0.05  # of the median cost; smaller costs count by their absolute error
EXACT_ENOUGH = 2e-4
WHITENING = 0.25  # 1 would converge soonest, but to a cost that is arbitrary wherever the data are thin
THOROUGH = 2000, 1e-6, 0.5  # iterations, misfit and whitening


class CostFit(NamedTuple):
    matrix: Array  # `−reward ≈ (x, u, 1)ᵀ matrix (x, u, 1)`
    misfit: float  # the typical relative error


def fit_cost(
    states: Array,
    controls: Array,
    rewards: Array,
    *,
    coupled: bool = False,
    rank: int | None = None,
    thorough: bool = False,
) -> CostFit:
    """Fit `‖F (x, 1)‖² + Σ r_i u_i² + c`, which is convex whatever the data.

    Costs span decades, so errors count in proportion to the cost, as in a gamma regression. The search starts from
    a multiple of ‖x‖², and that remains in the directions of which the data say nothing.

    :param coupled: Whether F also sees u, as it must if the reward is taken after the step.
    :param rank: The most rows of F.
    :param thorough: Whether to go on until the cost is right in directions that the data barely show.
    """
    iterations = int(np.clip(len(rewards) // 10, FEWEST_ITERATIONS, MOST_ITERATIONS))
    iterations, enough, whitening = THOROUGH if thorough else (iterations, EXACT_ENOUGH, WHITENING)
    chosen, best = np.random.default_rng(0).permutation(len(rewards))[:LARGEST_SAMPLE], rewards.max()
    states, controls, excess = states[chosen], controls[chosen], best - rewards[chosen]
    unit = float(np.median(excess) or excess.max() or 1)
    costs = excess / unit + FLOOR

    control_units = np.maximum(np.mean(controls**2 / costs[:, None], axis=0), 1e-300) * controls.shape[1]
    squares, everything = controls**2 / control_units, with_ones(states, controls)
    seen = np.r_[np.ones(states.shape[1]), coupled * np.std(states) / np.maximum(controls.std(axis=0), 1e-300), 0]
    to_inputs, first_factor = _conditioned(everything, seen, 1 / costs, whitening)
    inputs, first_factor = everything @ to_inputs, first_factor[:, :rank]

    def unpack(parameters: Array) -> tuple[Array, Array, float]:
        factor, roots, constant = np.split(parameters, [first_factor.size, len(parameters) - 1])
        return factor.reshape(first_factor.shape), roots, constant.item()

    def deviance(parameters: Array) -> tuple[float, Array]:
        factor, roots, constant = unpack(parameters)
        outputs = inputs @ factor
        raw = np.einsum("ij,ij->i", outputs, outputs) + squares @ roots**2 + constant
        fitted = np.maximum(raw, FLOOR / 2)  # below it, the deviance goes on along its tangent
        slopes = (1 - costs / fitted) / fitted / len(costs)
        value = np.mean(costs / fitted - 1 - np.log(costs / fitted)) + slopes @ (raw - fitted)
        outputs *= 2 * slopes[:, None]
        return value, np.r_[(inputs.T @ outputs).ravel(), 2 * roots * (slopes @ squares), slopes.sum()]

    def stop_when_exact(intermediate_result: OptimizeResult) -> None:
        if 2 * intermediate_result.fun < enough**2:
            raise StopIteration

    guess = np.r_[first_factor.ravel(), np.full(controls.shape[1], 0.5), 0]
    options = {"maxiter": iterations, "ftol": 0, "gtol": 1e-9}
    found = minimize(deviance, guess, jac=True, method="L-BFGS-B", callback=stop_when_exact, options=options)
    factor, roots, constant = unpack(found.x)
    factor = to_inputs @ factor
    diagonal = np.r_[np.zeros(states.shape[1]), (roots**2 + 1e-6) / control_units, constant - FLOOR - best / unit]
    return CostFit(unit * (factor @ factor.T + np.diag(diagonal)), float(np.sqrt(2 * max(found.fun, 0))))


def _conditioned(columns: Array, seen: Array, weights: Array, whitening: float) -> tuple[Array, Array]:
    """The matrix that centres and partly whitens the columns, scaled by `seen`; and ‖x‖² as a factor on the result."""
    centre = np.average(columns, axis=0, weights=weights)
    centring = np.diag(seen)
    centring[-1] -= centre * seen
    centring = centring[:, seen > 0]
    deviations = columns @ centring
    variances, directions = np.linalg.eigh((deviations.T * weights) @ deviations / len(columns))
    largest = variances[-1] or 1
    sizes = np.sqrt(np.maximum(variances[::-1] / largest, 1e-10))
    constant = np.eye(len(seen))[-1] / np.sqrt(weights.mean())
    to_inputs = np.column_stack([constant, centring @ directions[:, ::-1] / sizes**whitening / largest**0.5])
    return to_inputs, np.diag(np.r_[0.3, sizes**whitening]) / np.sqrt(2 * max(sizes @ sizes, 1))
