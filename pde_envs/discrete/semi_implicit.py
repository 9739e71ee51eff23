"""A step for nonlinear problems that needs no Newton's method, and no new factorisation.

The nonlinear term is split into its linearisation about a typical state, which is implicit, and a remainder, which is
explicit. The method is (2, 2, 2) of Ascher, Ruuth and Spiteri (1997). Its implicit part is that of `stages.py`.
"""

from dataclasses import replace
from functools import cache, partial

import numpy as np
from scipy import sparse

from pde_envs.discrete.euler import ImplicitEuler
from pde_envs.discrete.operators import Operators
from pde_envs.discrete.stages import GAMMA, STRETCH
from pde_envs.discrete.terms import jacobian
from pde_envs.problem import Array

# The remainder's change in the first stage, extrapolated by this much, makes the second stage of second order.
LEAD = 1 / (2 * GAMMA**2)
# A step that fails is tried again with its substeps multiplied by each of these.
REFINEMENTS = (1, 2, 4)
# How far a first stage may lie off the straight line through its substep, as a share of the field's largest value.
LARGEST_BEND = 0.002


class SemiImplicit:
    def __init__(self, operators: Operators, typical: Array) -> None:
        assert operators.nonlinearity is not None
        self._operators, self._term = operators, operators.nonlinearity
        self._slope = jacobian(self._term, typical, 0.0)
        self._gather = sparse.csr_array(self._term.gather)
        linearised = replace(operators, stiffness=operators.stiffness + self._slope, nonlinearity=None)
        self._euler = cache(partial(_first_stage, linearised))
        layout = operators.layout
        self._moving = [layout.span(name) for name, own in layout.fields.items() if own[0] not in operators.constraints]

    def advance(self, state: Array, control: Array, k: int) -> Array | None:
        """The state after step k, or None if the remainder is too large to be explicit."""
        with np.errstate(all="ignore"):
            attempts = (self._attempt(state, control, k, each * self._operators.substeps) for each in REFINEMENTS)
            return next((found for found in attempts if found is not None), None)

    def _attempt(self, state: Array, control: Array, k: int, substeps: int) -> Array | None:
        euler, length = self._euler(substeps), self._operators.dt / substeps
        for time in k * self._operators.dt + length * np.arange(substeps):
            before, remainder = state, self._remainder(state, time)
            stage = euler.solve_linear(before, control, time + GAMMA * length, remainder)
            remainder += LEAD * (self._remainder(stage, time + GAMMA * length) - remainder)
            state = euler.solve_linear(before + STRETCH * (stage - before), control, time + length, remainder)
        # An instability shows as a bend long before it spoils the flow. A jump of the control has passed by now.
        bend = abs(stage - before - GAMMA * (state - before))
        is_smooth = all(bend[each].max() <= LARGEST_BEND * abs(state[each]).max() < np.inf for each in self._moving)
        return state if is_smooth else None

    def _remainder(self, state: Array, time: float) -> Array:
        return self._gather @ self._term.values(state, time) - self._slope @ state


def _first_stage(operators: Operators, substeps: int) -> ImplicitEuler:
    return ImplicitEuler(operators, GAMMA * operators.dt / substeps)
