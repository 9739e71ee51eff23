"""The best control sequence, by L-BFGS on gradients from the discrete adjoint."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import Bounds, OptimizeResult, minimize

from pde_envs.errors import SolverError
from pde_envs.optimal.linear_quadratic import control_weights
from pde_envs.optimal.shooting import Shooting
from pde_envs.problem import Array
from pde_envs.trajectory import Trajectory


@dataclass(frozen=True)
class Effort:
    """A search ends when `patience` iterations together gain less than `tolerance`, relative to the cost."""

    tolerance: float
    patience: int
    iterations: int
    trusts_slope: bool = True  # it also ends when the gradient promises no more than that


THOROUGH = Effort(1e-7, patience=10, iterations=2000, trusts_slope=False)  # for J*
CONTINUED = Effort(1e-6, patience=5, iterations=500)  # for runs past T
QUICK = Effort(2e-5, patience=3, iterations=30)  # for V, which each score needs anew
ROUGH = Effort(1e-5, patience=10, iterations=150, trusts_slope=False)  # for a figure that is only a guide


def best_run(shooting: Shooting, steps: int) -> Trajectory:
    """The sequence within the bounds that has the lowest cost, or a local minimum if the problem is not convex."""
    operators = shooting.scheme.operators
    inputs = np.zeros((steps, len(operators.low)))
    if shooting.feedback is not None:
        unbounded = replace(shooting, clip=False)
        inputs = _minimise(unbounded.cost_and_gradient, inputs, unbounded, THOROUGH)
        if operators.within_bounds((run := unbounded.run(inputs)).controls):
            return run
    return improved(shooting, shooting.run(inputs), THOROUGH)


def improved(shooting: Shooting, run: Trajectory, effort: Effort, cost_so_far: float = 0.0) -> Trajectory:
    """The local minimum within the bounds to which `run` leads.

    :param cost_so_far: The tolerance is relative to this plus the run's own cost.
    """

    def descend(shooting: Shooting, run: Trajectory, guess: Array) -> Trajectory:
        inputs = _minimise(
            lambda inputs: shooting.cost_and_gradient(inputs, run if inputs is guess else None),
            guess,
            shooting,
            effort,
            cost_so_far,
            bounded=shooting.feedback is None,
        )
        return run if inputs is guess else shooting.run(inputs)

    operators = shooting.scheme.operators
    if shooting.feedback is not None:
        # Right at a bound the clipped cost has a kink, on which the line search fails. Beyond it, the run is the same.
        beyond = (run.controls >= operators.high) * 1.0 - (run.controls <= operators.low)
        run = descend(shooting, run, shooting.inputs_for(run) + beyond * (operators.high - operators.low))
        if ((operators.low < run.controls) & (run.controls < operators.high)).all():
            return run
    # A clipped control has no gradient and stays clipped, so the bounds need an open-loop pass.
    return descend(replace(shooting, feedback=None), run, run.controls)


def best_rate_limited(
    shooting: Shooting, guess: Array, longest: Array, first_control: Array | None, effort: Effort
) -> Array:
    """The best sequence with `|(u_{k+1} − u_k)/longest| ≤ 1`, starting from `first_control` or, if None, from anywhere.

    A move is `longest·sin|w|·w/|w|` for a free w, which obeys the limit and reaches it smoothly.
    """
    operators = shooting.scheme.operators
    shape, radius = longest / longest.max(), longest.max()

    def controls_of(free: Array) -> Array:
        first = free[:1] if first_control is None else first_control[None]
        moves = free[1:] * np.sinc(np.linalg.norm(free[1:], axis=1, keepdims=True) / (np.pi * reach)) / stretch
        return np.cumsum(np.vstack([first, shape * moves]), axis=0)

    def cost_and_gradient(free: Array) -> tuple[float, Array]:
        cost, gradient = shooting.cost_and_gradient(controls_of(free))
        gradient = np.cumsum(gradient[::-1], axis=0)[::-1].copy()
        gradient[1:] *= shape
        length = np.maximum(np.linalg.norm(free[1:], axis=1, keepdims=True), 1e-300)
        direction, angle = free[1:] / length, length / reach
        along = direction * (direction * gradient[1:]).sum(axis=1, keepdims=True)
        gradient[1:] = (np.cos(angle) * along + np.sinc(angle / np.pi) * (gradient[1:] - along)) / stretch
        gradient[0] *= first_control is None
        return cost, gradient

    stretch = len(guess) ** 0.5  # a move acts on all later steps; this gives it the weight of the first control
    reach = radius * stretch
    # A jump is best met by a ramp around it, which is the mean of one that starts there and one that ends there.
    ramps = (_following(guess, guess[0], longest) + _following(guess[::-1], guess[-1], longest)[::-1]) / 2
    starts = [_following(each, each[0] if first_control is None else first_control, longest) for each in (guess, ramps)]
    start = min(starts, key=lambda controls: shooting.run(controls).cost)
    moves = np.diff(start, axis=0) / shape
    lengths = np.maximum(np.linalg.norm(moves, axis=1, keepdims=True), 1e-300)
    free = np.vstack([start[0], moves / lengths * reach * np.arcsin(lengths / radius)])
    free = _minimise(cost_and_gradient, free, shooting, effort)
    return np.clip(controls_of(free), operators.low, operators.high)


def _following(wanted: Array, first: Array, longest: Array) -> Array:
    """As near to `wanted` as nine tenths of the rate limit allow. At the limit itself, a move has no gradient."""
    controls = [first]
    for control in wanted[1:]:
        move = control - controls[-1]
        controls.append(controls[-1] + move / max(float(np.linalg.norm(move / longest)) / 0.9, 1))
    return np.array(controls)


def _minimise(
    function: Callable[[Array], tuple[float, Array]],
    guess: Array,
    shooting: Shooting,
    effort: Effort,
    cost_so_far: float = 0.0,
    *,
    bounded: bool = False,
) -> Array:
    operators, feedback = shooting.scheme.operators, shooting.feedback
    first_cost, first_gradient = function(guess)
    if not first_gradient.any() or 0 < first_cost <= effort.tolerance * cost_so_far:
        return guess
    size = abs(first_cost) or 1.0  # a functional may make the cost negative
    # `x @ unit` is the change in the inputs. In units of `size`, the cost's Hessian is about the identity: exactly so
    # for a linear problem under Riccati feedback, and without feedback in the control's own share.
    curvature: Any = (
        np.diag(operators.dt * control_weights(shooting.scheme)) if feedback is None else feedback.curvature
    )
    unit = np.linalg.inv(np.linalg.cholesky(curvature)) * np.sqrt(size / 2)
    room = [(side - guess) / unit.diagonal() for side in (operators.low, operators.high)] if bounded else None
    history, slope = [first_cost / size], first_gradient @ unit.T / size

    def allowed() -> float:
        return effort.tolerance * abs(history[-1] + cost_so_far / size)

    def is_level() -> bool:
        return effort.trusts_slope and not bounded and (slope**2).sum() / 2 < allowed()

    def scaled(x: Array) -> tuple[float, Array]:
        nonlocal slope
        try:
            with np.errstate(over="raise", invalid="raise"):
                cost, gradient = (
                    function(guess + x.reshape(guess.shape) @ unit) if x.any() else (first_cost, first_gradient)
                )
        except SolverError, FloatingPointError:
            return 1e3, np.zeros_like(x)  # makes the line search back off
        slope = gradient @ unit.T / size
        return cost / size, slope.ravel()

    def stop_when_flat(intermediate_result: OptimizeResult) -> None:
        history.append(intermediate_result.fun)
        if is_level() or (len(history) > effort.patience and history[-effort.patience - 1] - history[-1] < allowed()):
            raise StopIteration

    if is_level():
        return guess
    result = minimize(
        scaled,
        np.zeros(guess.size),
        jac=True,
        method="L-BFGS-B",
        bounds=None if room is None else Bounds(*(side.ravel() for side in room)),
        callback=stop_when_flat,
        options={"maxiter": effort.iterations, "maxcor": 30, "ftol": 1e-12, "gtol": 1e-9},
    )
    best = guess + result.x.reshape(guess.shape) @ unit
    return np.clip(best, operators.low, operators.high) if bounded else best
