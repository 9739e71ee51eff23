"""The cost of a sequence of controls, and its gradient from the discrete adjoint."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pde_envs.discrete.scheme import Scheme
from pde_envs.optimal.controllers import LinearFeedback
from pde_envs.optimal.memory import remembered
from pde_envs.optimal.subspace import linear_step
from pde_envs.problem import Array
from pde_envs.trajectory import Trajectory

DENSE_NODES = 250  # up to which a product with the step's matrix is quicker than a sparse solve
BLOCK = 30_000  # entries of the states whose costs are taken in one call


@dataclass(frozen=True, eq=False)
class Shooting:
    """The cost as a function of the inputs v, where the control is `clip(v + feedback(y))`.

    Around an unstable state, the cost of an open-loop sequence is so ill-conditioned that L-BFGS stalls.
    A stabilising feedback changes only the parametrisation, and cures that.
    """

    scheme: Scheme
    start: Array
    feedback: LinearFeedback | None = None
    first_step: int = 0
    clip: bool = True

    def run(self, inputs: Array) -> Trajectory:
        operators, steps = self.scheme.operators, _steps(self.scheme)
        states, controls, costs = np.empty((len(inputs) + 1, len(self.start))), inputs.copy(), np.empty(len(inputs))
        states[0] = self.start
        for k, control in enumerate(controls):
            if self.feedback is not None:
                control += self.feedback.control(states[k])
            if self.clip:
                np.minimum(np.maximum(control, operators.low), operators.high, out=control)
            states[k + 1] = steps.advance(states[k], control, self.first_step + k)
        for block, times in self._blocks(len(inputs)):
            costs[block] = operators.dt * operators.cost.value(states[block], controls[block], times)
        return Trajectory(operators, states, controls, costs)

    def inputs_for(self, run: Trajectory) -> Array:
        """The inputs that give this run."""
        return run.controls if self.feedback is None else run.controls - self.feedback.control(run.states[:-1])

    def cost_and_gradient(self, inputs: Array, run: Trajectory | None = None) -> tuple[float, Array]:
        """:param run: That of these inputs, if it is at hand."""
        operators, steps, run = self.scheme.operators, _steps(self.scheme), run or self.run(inputs)
        states, controls = run.states, run.controls
        wanted = inputs if self.feedback is None else inputs + self.feedback.control(states[:-1])
        unclipped = abs(wanted - controls) <= 1e-9 * (operators.high - operators.low)
        gradient, costate = np.empty_like(controls), np.zeros(len(self.start))
        for block, times in self._blocks(len(inputs)):
            slopes = operators.cost.gradient(states[block], controls[block], times)
            by_state, gradient[block] = (operators.dt * each for each in slopes)
            for k in reversed(range(block.start, block.stop)):
                costate, by_control = steps.pull_back(
                    states[k], controls[k], self.first_step + k, states[k + 1], costate
                )
                costate += by_state[k - block.start]
                gradient[k] = (gradient[k] + by_control) * unclipped[k]
                if self.feedback is not None:
                    costate -= gradient[k] @ self.feedback.gain
        return run.cost, gradient

    def _blocks(self, steps: int) -> Iterator[tuple[slice, Array]]:
        """Some steps with their times, from the last to the first."""
        length = 1 + BLOCK // len(self.start)
        for stop in range(steps, 0, -length):
            block = slice(max(stop - length, 0), stop)
            yield block, self.scheme.operators.dt * (self.first_step + np.r_[block])


class _DenseSteps:
    """`Scheme`'s step and its transpose as matrices, for a small linear problem."""

    def __init__(self, scheme: Scheme) -> None:
        step = linear_step(scheme)
        self._a, self._b, self._c = step.advance(np.eye(len(step.constant))), step.drive, step.constant
        self._a[abs(self._a) < 1e-100] = 0  # subnormal numbers slow matrix products tenfold

    def advance(self, state: Array, control: Array, k: int) -> Array:
        return self._a.dot(state) + self._b.dot(control) + self._c

    def pull_back(self, state: Array, control: Array, k: int, following: Array, costate: Array) -> tuple[Array, Array]:
        return costate.dot(self._a), costate.dot(self._b)


def _steps(scheme: Scheme) -> Scheme | _DenseSteps:
    operators = scheme.operators
    if operators.nonlinearity is None and operators.dirichlet_course is None and len(operators.target) <= DENSE_NODES:
        return remembered(scheme, "dense steps", lambda: _DenseSteps(scheme))
    return scheme
