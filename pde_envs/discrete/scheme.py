"""The time step with its cost, and its derivatives. The environment, the batch and the optimal controllers share it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pde_envs.discrete.euler import ImplicitEuler
from pde_envs.discrete.operators import Operators
from pde_envs.problem import Array


@dataclass(frozen=True, eq=False)
class LinearStep:
    """`y⁺ = advance(y) + drive·u + constant`. `advance` also takes the columns of a matrix."""

    advance: Callable[[Array], Array]
    drive: Array
    constant: Array


class Scheme:
    """Step k leads from the time `k·dt` to the next, with the control held. It costs `dt·ℓ(y, u)` at its start."""

    def __init__(self, operators: Operators) -> None:
        self.operators = operators
        self._euler = ImplicitEuler(operators, operators.dt)

    def __reduce__(self) -> tuple[Any, ...]:
        return Scheme, (self.operators,)  # factorisations do not pickle

    def step(self, state: Array, control: Array, k: Any, noise: Array | None = None) -> tuple[Array, Any]:
        """The next state and the step's cost. For a batch, each argument has a row for each member.

        :param noise: Joins the state once its cost is taken.
        """
        dt = self.operators.dt
        cost = dt * self.operators.cost.value(state, control)
        solve = self._euler.solve if state.ndim == 1 else self._euler.solve_each
        return solve(state if noise is None else state + noise, control, (k + 1) * dt), cost

    def adjoint(self, state: Array, control: Array, k: int, following: Array, costate: Array) -> tuple[Array, Array]:
        """The gradients of `cost + costate·following` with respect to the state and to the control.

        :param following: The state to which the step leads.
        """
        dt = self.operators.dt
        by_state, by_control = self._euler.pull_back(following, (k + 1) * dt, costate)
        cost_by_state, cost_by_control = self.operators.cost.gradient(state, control)
        return by_state + dt * cost_by_state, by_control + dt * cost_by_control

    def linearise(self, state: Array, control: Array, k: int = 0) -> LinearStep:
        """The step to first order about a state and a control. For a linear problem it is exact."""
        following = self.step(state, control, k)[0]
        push = self._euler.derivative(following, (k + 1) * self.operators.dt)
        drive = push(np.zeros((len(state), len(control))), np.eye(len(control)))
        return LinearStep(push, drive, following - push(state, control))
