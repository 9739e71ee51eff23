"""The best control sequence, by L-BFGS on gradients from the discrete adjoint."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import Bounds, OptimizeResult, minimize

from pde_envs.discrete.scheme import Scheme
from pde_envs.errors import SolverError
from pde_envs.optimal.controllers import LinearFeedback
from pde_envs.problem import Array

MAX_ITERATIONS = 2000
# The search ends when this many iterations together gain less than the tolerance, relative to the cost.
PATIENCE, TOLERANCE = 10, 1e-7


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

    def simulate(self, inputs: Array) -> tuple[Array, Array, Array]:
        """The states, the controls and each step's cost."""
        operators = self.scheme.operators
        states, controls, costs = np.empty((len(inputs) + 1, len(self.start))), inputs.copy(), np.empty(len(inputs))
        states[0] = self.start
        for k, control in enumerate(controls):
            if self.feedback is not None:
                control += self.feedback.control(states[k])
            if self.clip:
                np.minimum(np.maximum(control, operators.low), operators.high, out=control)
            states[k + 1], costs[k] = self.scheme.step(states[k], control, self.first_step + k)
        return states, controls, costs

    def cost_and_gradient(self, inputs: Array) -> tuple[float, Array]:
        operators = self.scheme.operators
        states, controls, costs = self.simulate(inputs)
        wanted = inputs if self.feedback is None else inputs + self.feedback.control(states[:-1])
        unclipped = abs(wanted - controls) <= 1e-9 * (operators.high - operators.low)
        gradient, costate = np.empty_like(controls), np.zeros(len(self.start))
        for k in reversed(range(len(inputs))):
            costate, by_control = self.scheme.adjoint(
                states[k], controls[k], self.first_step + k, states[k + 1], costate
            )
            gradient[k] = by_control * unclipped[k]
            if self.feedback is not None:
                costate -= gradient[k] @ self.feedback.gain
        return float(costs.sum()), gradient


def best_controls(shooting: Shooting, steps: int, cost_so_far: float = 0.0) -> Array:
    """The sequence within the bounds that has the lowest cost, or a local minimum if the problem is not convex.

    :param cost_so_far: The tolerance is relative to this plus the sequence's own cost.
    """
    operators = shooting.scheme.operators
    inputs = np.zeros((steps, len(operators.low)))
    if shooting.feedback is not None:
        unbounded = replace(shooting, clip=False)
        inputs = _minimise(unbounded.cost_and_gradient, inputs, shooting, cost_so_far)
        controls = unbounded.simulate(inputs)[1]
        if operators.within_bounds(controls):
            return controls
        inputs = _minimise(shooting.cost_and_gradient, inputs, shooting, cost_so_far)
    # A clipped control has no gradient and stays clipped, so the bounds need an open-loop pass.
    open_loop, controls = replace(shooting, feedback=None), shooting.simulate(inputs)[1]
    return _minimise(open_loop.cost_and_gradient, controls, shooting, cost_so_far, bounded=True)


def best_rate_limited(shooting: Shooting, guess: Array, longest: float, first_control: Array | None) -> Array:
    """The best sequence with `|u_{k+1} − u_k| ≤ longest`, starting from `first_control` or, if None, from anywhere.

    A move is `longest·sin|w|·w/|w|` for a free w, which obeys the limit and reaches it smoothly.
    """
    operators = shooting.scheme.operators

    def controls_of(free: Array) -> Array:
        first = free[:1] if first_control is None else first_control[None]
        moves = free[1:] * np.sinc(np.linalg.norm(free[1:], axis=1, keepdims=True) / (np.pi * reach)) / stretch
        return np.cumsum(np.vstack([first, moves]), axis=0)

    def cost_and_gradient(free: Array) -> tuple[float, Array]:
        cost, gradient = shooting.cost_and_gradient(controls_of(free))
        gradient = np.cumsum(gradient[::-1], axis=0)[::-1].copy()
        length = np.maximum(np.linalg.norm(free[1:], axis=1, keepdims=True), 1e-300)
        direction, angle = free[1:] / length, length / reach
        along = direction * (direction * gradient[1:]).sum(axis=1, keepdims=True)
        gradient[1:] = (np.cos(angle) * along + np.sinc(angle / np.pi) * (gradient[1:] - along)) / stretch
        gradient[0] *= first_control is None
        return cost, gradient

    stretch = len(guess) ** 0.5  # a move acts on all later steps; this gives it the weight of the first control
    reach = longest * stretch
    free = np.zeros_like(guess)
    free[0] = control = guess[0] if first_control is None else first_control
    for k in range(1, len(guess)):  # follow the guess as closely as the limit allows
        move = guess[k] - control
        length = max(float(np.linalg.norm(move)), 1e-300)
        fraction = min(length / longest, 0.9)
        free[k], control = move / length * reach * np.arcsin(fraction), control + move / length * longest * fraction
    free = _minimise(cost_and_gradient, free, shooting, 0.0)
    return np.clip(controls_of(free), operators.low, operators.high)


def _minimise(
    function: Callable[[Array], tuple[float, Array]],
    guess: Array,
    shooting: Shooting,
    cost_so_far: float,
    *,
    bounded: bool = False,
) -> Array:
    operators = shooting.scheme.operators
    first_cost = function(guess)[0]
    if first_cost <= TOLERANCE * cost_so_far:
        return guess
    # In these units the cost starts at 1 and the control's own share of the Hessian is the identity.
    unit = np.sqrt(first_cost / (2 * operators.dt * operators.control_cost))
    history = [1.0]

    def scaled(x: Array) -> tuple[float, Array]:
        try:
            with np.errstate(over="raise", invalid="raise"):
                cost, gradient = function(x.reshape(guess.shape) * unit)
        except (SolverError, FloatingPointError):
            return 1e3, np.zeros_like(x)  # makes the line search back off
        return cost / first_cost, (gradient * unit).ravel() / first_cost

    def stop_when_flat(intermediate_result: OptimizeResult) -> None:
        history.append(intermediate_result.fun)
        allowed = TOLERANCE * (history[-1] + cost_so_far / first_cost)
        if len(history) > PATIENCE and history[-PATIENCE - 1] - history[-1] < allowed:
            raise StopIteration

    limits = (np.tile(side / unit, len(guess)) for side in (operators.low, operators.high))
    result = minimize(
        scaled,
        (guess / unit).ravel(),
        jac=True,
        method="L-BFGS-B",
        bounds=Bounds(*limits) if bounded else None,
        callback=stop_when_flat,
        options={"maxiter": MAX_ITERATIONS, "maxcor": 30, "ftol": 1e-12, "gtol": 1e-9},
    )
    return result.x.reshape(guess.shape) * unit
