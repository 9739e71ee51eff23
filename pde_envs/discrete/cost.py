"""The running cost ℓ(y, u) of a discretised problem."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from pde_envs.problem import Array


@dataclass(frozen=True, eq=False)
class RunningCost:
    """`(y − target)ᵀ weight (y − target) + Σ control_weight_i u_i²`."""

    weight: sparse.csr_array
    control_weight: Array
    target: Array

    def value(self, state: Array, control: Array) -> Any:
        """Of one state, or of each row."""
        deviation = state - self.target
        return np.vecdot(deviation, (self.weight @ deviation.T).T) + (control * control).dot(self.control_weight)

    def gradient(self, state: Array, control: Array) -> tuple[Array, Array]:
        """With respect to the state, and to the control."""
        return 2 * (self.weight @ (state - self.target)), 2 * self.control_weight * control

    def quadratic_form(self, basis: Any, origin: Array | float = 0.0) -> Array:
        """The cost of the state `origin + basis·x`, as a dense quadratic form in (x, 1)."""
        weight, target = self.weight, self.target - origin
        quadratic = basis.T @ (weight @ basis)
        linear = -(basis.T @ (weight @ target))[:, None]
        quadratic = quadratic.toarray() if sparse.issparse(quadratic) else quadratic
        return np.block([[quadratic, linear], [linear.T, target @ weight @ target]])
