"""A linear plant with a quadratic cost, and its exact Q."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_discrete_are

from sb3_hjdqn.calibration.regression import Array, Episode, steps_of, with_ones

LARGEST_DISCOUNT = 1 - 1e-6


def start_gamma(episode_steps: int) -> float:
    """The discount of the identified start. Without one, a mode that the fit leaves barely unstable would own Q."""
    return 1 - 1 / max(2000, 5 * episode_steps)


class Quadratic(NamedTuple):
    """`Q(x, u) = −(x, u, 1)ᵀ matrix (x, u, 1)`, whose best control is `(x, 1) @ gain`."""

    matrix: Array
    gain: Array

    def best(self, states: Array) -> Array:
        return with_ones(states) @ self.gain

    def __call__(self, states: Array, controls: Array) -> Array:
        return -quadratic_form(self.matrix, states, controls)

    def bellman_errors(self, episodes: list[Episode], gamma: float) -> Array:
        """Each over its step's cost and the median one. What they share is left out: it changes no control."""
        x, u, rewards, next_x = steps_of(episodes)
        costs = rewards.max() - rewards
        errors = (rewards + gamma * self(next_x, self.best(next_x)) - self(x, u)) / (costs + (np.median(costs) or 1))
        return errors - np.median(errors)

    @property
    def curvature(self) -> Array:
        """What a departure δ from the best control costs: `δᵀ curvature δ`."""
        size = len(self.gain) - 1
        return self.matrix[size:-1, size:-1]

    def as_squares(self) -> tuple[Array, Array, float]:
        """F, b and c with `Q = c − ‖(x, u) @ F + b‖²`."""
        units = np.sqrt(np.maximum(self.matrix.diagonal()[:-1], 1e-300))
        sizes, directions = np.linalg.eigh(self.matrix[:-1, :-1] / np.outer(units, units))
        kept = sizes > 1e-12 * sizes.max()
        roots, directions = np.sqrt(sizes[kept]), directions[:, kept]
        bias = self.matrix[-1, :-1] / units @ directions / roots
        return units[:, None] * directions * roots, bias, float(bias @ bias - self.matrix[-1, -1])


def quadratic_form(matrix: Array, states: Array, controls: Array) -> Array:
    inputs = with_ones(states, controls)
    return np.einsum("ij,ij->i", inputs @ matrix, inputs)


class LinearModel(NamedTuple):
    """The next state is `(x, u, 1) @ step` plus noise, and a step costs `(x, u, 1)ᵀ cost (x, u, 1)`."""

    step: Array
    cost: Array
    noise: Array  # its covariance

    def exact_q(self, gamma: float, hold: int = 1) -> Quadratic:
        """The value of holding u for `hold` steps, and then each best control as long. Raises `LinAlgError` if none."""
        size, gamma = self.step.shape[1], min(gamma, LARGEST_DISCOUNT)
        x, u = slice(size), slice(size, -1)
        one_step = np.eye(len(self.step))
        one_step[:, x] = self.step
        step, cost = np.eye(len(one_step)), np.zeros_like(self.cost)
        for _ in range(hold):
            step, cost = gamma**0.5 * step @ one_step, cost + step @ self.cost @ step.T
        discount, a, b = gamma**hold, step[x, x].T, step[u, x].T

        # The cost from x on is xᵀPx + 2pᵀx + c.
        cost = (cost + cost.T) / 2
        # In units in which the costs of state and control are of size 1. SciPy's own balancing fails for a delay.
        unit = np.trace(cost[x, x]) or 1
        to_units = np.sqrt(np.r_[np.full(size, 1 / unit), 1 / cost.diagonal()[u], 0])
        scaled = cost * np.outer(to_units, to_units)
        b = b * to_units[u] * unit**0.5
        try:
            big_p = unit * solve_discrete_are(a, b, scaled[x, x], scaled[u, u], s=scaled[x, u], balanced=False)
        except ValueError as error:
            raise np.linalg.LinAlgError(error) from error
        matrix = cost + step[:, x] @ big_p @ step[:, x].T
        closed_loop = np.vstack([np.eye(size), -np.linalg.solve(matrix[u, u], matrix[u, x])]).T
        p = np.linalg.solve(np.eye(size) - discount**0.5 * closed_loop @ step[:-1, x], closed_loop @ matrix[:-1, -1])
        linear = discount**0.5 * step[:, x] @ p
        matrix[:, -1] += linear
        matrix[-1, :] += linear
        gain = -np.linalg.solve(matrix[u, u], np.delete(matrix[u], u, axis=1)).T
        steady = matrix[-1, -1] + gain[-1] @ matrix[u, -1] + hold * discount * np.trace(big_p @ self.noise)
        matrix[-1, -1] += hold * discount * np.trace(big_p @ self.noise) + discount * steady / (1 - discount)
        if not np.isfinite(matrix).all() or np.linalg.eigvalsh(matrix[u, u]).min() <= 0:
            raise np.linalg.LinAlgError("the fitted model has no optimal control")
        return Quadratic(matrix, gain)

    def rehearse(self, q: Quadratic, starts: Array, steps: int, *, noisy: bool) -> tuple[Array, Array]:
        """The states and the best controls of an episode from each start, with the steps along the first axis."""
        size, states = self.step.shape[1], [starts]
        closed_loop = np.delete(self.step, slice(size, -1), axis=0) + q.gain @ self.step[size:-1]
        kicks = np.random.default_rng(0).multivariate_normal(
            np.zeros(size), noisy * self.noise, (steps - 1, len(starts)), check_valid="ignore", method="eigh"
        )
        for kick in kicks + closed_loop[-1]:
            states.append(states[-1] @ closed_loop[:-1] + kick)
        return np.array(states), np.array(states) @ q.gain[:-1] + q.gain[-1]
