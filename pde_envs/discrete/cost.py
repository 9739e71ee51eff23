"""The running cost ℓ(y, u, t) of a discretised problem."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from pde_envs.discrete.courses import Course
from pde_envs.discrete.terms import Term, jacobian
from pde_envs.problem import Array


@dataclass(frozen=True, eq=False)
class RunningCost:
    """`(y − target)ᵀ weight (y − target) + Σ control_weight_i u_i² + functional(y, t)`."""

    weight: sparse.csr_array
    control_weight: Array
    target: Array
    target_course: Course | None = None
    functional: Term | None = None

    def value(self, state: Array, control: Array, time: Any = 0.0) -> Any:
        """Of one state, or of each row."""
        deviation = state - self._target_at(time)
        weighted = self.weight @ deviation.T
        value = deviation.dot(weighted) if state.ndim == 1 else np.vecdot(deviation, weighted.T)
        value += (control * control).dot(self.control_weight)
        return value if self.functional is None else value + self.functional.total(state.T, time)

    def gradient(self, state: Array, control: Array, time: Any = 0.0) -> tuple[Array, Array]:
        """With respect to the state, and to the control; of one state, or of each row."""
        by_state = 2 * (self.weight @ (state - self._target_at(time)).T)
        if self.functional is not None:
            by_state += self.functional.gather @ self.functional.values(state.T, time)
        return by_state.T, 2 * self.control_weight * control

    def quadratic_form(self, basis: Any, origin: Array | float = 0.0) -> Array:
        """The cost of the state `origin + basis·x`, as a dense quadratic form in (x, 1).

        It is the expansion about the target at t = 0, which is exact unless a functional has a higher degree.
        """
        weight, offset, no_control = self.weight, origin - self.target, 0 * self.control_weight
        if self.functional is not None:
            weight = weight + jacobian(self.functional, self.target, 0.0) / 2
        slope = self.gradient(self.target, no_control)[0]
        quadratic = basis.T @ (weight @ basis)
        quadratic = quadratic.toarray() if sparse.issparse(quadratic) else quadratic
        linear = (basis.T @ (weight @ offset + slope / 2))[:, None]
        constant = offset @ weight @ offset + slope @ offset + self.value(self.target, no_control)
        return np.block([[quadratic, linear], [linear.T, constant]])

    def _target_at(self, time: Any) -> Array:
        return self.target if self.target_course is None else self.target_course(time)
