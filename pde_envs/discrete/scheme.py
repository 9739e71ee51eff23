"""The time step with its cost, and its derivatives. The environment, the batch and the optimal controllers share it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pde_envs.discrete.euler import ImplicitEuler
from pde_envs.discrete.operators import Operators
from pde_envs.discrete.semi_implicit import SemiImplicit
from pde_envs.discrete.stages import STRETCH, stage_ends
from pde_envs.problem import Array, Attractor

INSTANT = 1e-4  # of dt


@dataclass(frozen=True, eq=False)
class LinearStep:
    """`y⁺ = advance(y) + drive·u + constant`. `advance` also takes the columns of a matrix."""

    advance: Callable[[Array], Array]
    drive: Array
    constant: Array


class Scheme:
    """Step k leads from the time `k·dt` to the next, with the control held. It costs `dt·ℓ(y, u, t)` at its start.

    The derivatives of a semi-implicit step are those of the implicit one, from which it differs at second order.
    """

    def __init__(self, operators: Operators) -> None:
        self.operators = operators
        self._ends = stage_ends(operators.order, operators.substeps)
        self._semi_implicit: SemiImplicit | None = None
        if operators.semi_implicit and operators.nonlinearity is not None:
            self._semi_implicit = SemiImplicit(operators, self._typical_state())
        else:
            _ = self._euler  # a singular matrix is an error now, not at the first step

    def __reduce__(self) -> tuple[Any, ...]:
        return Scheme, (self.operators,)  # factorisations do not pickle

    def step(self, state: Array, control: Array, k: Any, noise: Array | None = None) -> tuple[Array, Any]:
        """The next state and the step's cost. For a batch, each argument has a row for each member.

        :param noise: Joins the state once its cost is taken.
        """
        dt = self.operators.dt
        cost = dt * self.operators.cost.value(state, control, k * dt)
        return self.advance(state if noise is None else state + noise, control, k), cost

    def advance(self, state: Array, control: Array, k: Any) -> Array:
        """The next state alone."""
        if self._semi_implicit is not None:
            return self._semi_implicit_step(state, control, k)
        if state.ndim == 1:
            return self._solutions(state, control, k)[-1]
        return np.ascontiguousarray(self._solutions(state.T, control.T, k)[-1].T)

    def pull_back(self, state: Array, control: Array, k: int, following: Array, costate: Array) -> tuple[Array, Array]:
        """The gradients of `costate·following` with respect to the state and to the control.

        :param following: The state to which the step leads.
        """
        dt, order = self.operators.dt, self.operators.order
        solutions = [following] * len(self._ends)
        if len(solutions) > 1 and not self._euler.is_linear:
            solutions = self._solutions(state, control, k)
        by_control = np.zeros(len(control))
        past_first_stage: Any = 0.0
        for stage in reversed(range(len(solutions))):
            costate, share = self._euler.pull_back(solutions[stage], (k + self._ends[stage]) * dt, costate)
            by_control += share
            if stage % order:
                costate, past_first_stage = STRETCH * costate, (1 - STRETCH) * costate
            else:
                costate += past_first_stage
        return costate, by_control

    def linearise(self, state: Array, control: Array, k: int = 0) -> LinearStep:
        """The step to first order about a state and a control. For a linear problem it is exact."""
        solutions, dt = self._solutions(state, control, k), self.operators.dt
        stages = [self._euler.derivative(each, (k + end) * dt) for each, end in zip(solutions, self._ends, strict=True)]

        def push(change: Array, control_change: Array | None = None) -> Array:
            before = change
            for stage, solve in enumerate(stages):
                before, change = change, solve(self._start_of(stage, before, change), control_change)
            return change

        drive = push(np.zeros((len(state), len(control))), np.eye(len(control)))
        return LinearStep(push, drive, solutions[-1] - push(state, control))

    @cached_property
    def _euler(self) -> ImplicitEuler:
        return ImplicitEuler(self.operators, self._ends[0] * self.operators.dt)

    def _semi_implicit_step(self, state: Array, control: Array, k: Any) -> Array:
        """Where it fails, Newton's method takes the step."""
        assert self._semi_implicit is not None
        if state.ndim > 1:
            return np.array(
                list(map(self._semi_implicit_step, state, control, np.broadcast_to(k, len(state)), strict=True))
            )
        following = self._semi_implicit.advance(state, control, k)
        return self._solutions(state, control, k)[-1] if following is None else following

    def _typical_state(self) -> Array:
        """The mean of an attractor's states where they are known, and otherwise the standard start."""
        sampler = self.operators.sampler
        if isinstance(sampler, Attractor) and sampler.states is not None:
            return np.mean(sampler.states, axis=0)
        return self.constrained(self.operators.initial_state)

    def _solutions(self, state: Array, control: Array, k: Any) -> list[Array]:
        """Of each stage. Newton's method hands its factorisation on from one to the next."""
        solutions, before, factors = [], state, None
        for stage, end in enumerate(self._ends):
            start, guesses = self._start_of(stage, before, state), [state]
            if start is not state and not self._euler.is_linear:
                # Going straight on saves iterations, but after a sudden change it may leave the form's domain.
                guesses.insert(0, start + (state - before))
            before = state
            state, factors = self._euler.solve(start, control, (k + end) * self.operators.dt, guesses, factors)
            solutions.append(state)
        return solutions

    def _start_of(self, stage: int, before: Array, latest: Array) -> Array:
        return before + STRETCH * (latest - before) if stage % self.operators.order else latest

    # Constraints are met by two steps too short for anything else to happen. The first moves the state onto them, and
    # the second finds the fields that have no time derivative, such as the pressure.

    def constrained(self, state: Array) -> Array:
        """The start nearest to `state` that meets the problem's constraints, if it has any."""
        operators = self.operators
        if not operators.constraints:
            return state
        guess, no_control = state, np.zeros(len(operators.low))
        for count in (1, 2):
            state = self._instant.solve(state, no_control, count * INSTANT * operators.dt, [guess])[0]
        return state

    def constrained_changes(self, changes: Array) -> Array:
        """For each column, the nearest change of the standard start that keeps the constraints."""
        if not self.operators.constraints:
            return changes
        push = self._instant.derivative(self.operators.initial_state, 0.0)
        return push(push(changes))

    @cached_property
    def _instant(self) -> ImplicitEuler:
        return ImplicitEuler(self.operators, INSTANT * self.operators.dt)
