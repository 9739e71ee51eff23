"""The reference controllers of an environment, and its optimal cost J*."""

from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

import gymnasium as gym
import numpy as np

from pde_envs.discrete.scheme import Scheme
from pde_envs.env import PDEEnv
from pde_envs.errors import SolverError
from pde_envs.optimal.adjoint import Shooting, best_controls, best_rate_limited
from pde_envs.optimal.controllers import ControlSequence, LinearFeedback
from pde_envs.optimal.linear_quadratic import DISCOUNT, MAX_DENSE_NODES, continuous_feedback, discrete_feedback
from pde_envs.problem import Array
from pde_envs.problem.checks import finite_array, positive
from pde_envs.trajectory import Trajectory, episode_length, pde_of

DENSE_IS_FASTER = 500  # nodes, where one start is all that matters

_dense_feedbacks: WeakKeyDictionary[Scheme, dict[float, LinearFeedback]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Optimum:
    """The long-horizon optimum from one start, without noise and with the full state known."""

    trajectory: Trajectory
    feedback: LinearFeedback | None  # None where the optimum is a sequence found by the adjoint

    @property
    def cost(self) -> float:
        """J*."""
        return self.trajectory.cost

    @property
    def method(self) -> str:
        return "best control sequence" if self.feedback is None else "Riccati feedback"

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[Array, Any]:
        """Replay the optimal controls."""
        return ControlSequence(self.trajectory.controls).predict(observation, state, episode_start)


def optimum(env: gym.Env[Any, Any], *, start: Array | None = None, steps: int | None = None) -> Optimum:
    """Riccati feedback where the problem is linear and that stays within the bounds; else the best sequence for 2T.

    A problem that depends on time ends at T and its controller sees the clock, so it gets the best sequence for T.

    :param start: By default the start of the environment's latest episode, or its standard start before any.
    :param steps: By default an episode's. Past the horizon, each further T begins a new best sequence for 2T.
    """
    pde = pde_of(env)
    operators, start = pde.operators, _start_of(pde, start)
    steps = steps or episode_length(env)
    feedback = _stabilising_feedback(pde.scheme, start)
    if operators.nonlinearity is None and feedback is not None:
        run = Shooting(pde.scheme, start, feedback, clip=False).simulate(np.zeros((steps, len(operators.low))))
        if operators.within_bounds(run[1]):
            return Optimum(Trajectory(operators, *run), feedback)

    shooting, controls, cost = Shooting(pde.scheme, start, feedback), [], 0.0
    lookahead = operators.steps * (1 if operators.depends_on_time else 2)
    while shooting.first_step < steps:
        controls.append(best_controls(shooting, lookahead, cost)[: operators.steps])
        states, _, costs = replace(shooting, feedback=None).simulate(controls[-1])
        shooting = replace(shooting, start=states[-1], first_step=shooting.first_step + operators.steps)
        cost += costs.sum()
    return Optimum(Trajectory(operators, *Shooting(pde.scheme, start).simulate(np.vstack(controls)[:steps])), None)


def riccati(env: gym.Env[Any, Any], *, discount: float = DISCOUNT, start: Array | None = None) -> LinearFeedback:
    """The discounted discrete Riccati feedback of a linear problem.

    Above 2,500 nodes it is solved on the subspace that `start` and the controls reach, and holds for that start.
    """
    pde = _linear(env, discount)
    return _feedback(pde.scheme, _start_of(pde, start), discount, MAX_DENSE_NODES)


def exact_q(
    env: gym.Env[Any, Any], state: Array, controls: Array, *, hold: int = 1, discount: float = DISCOUNT
) -> Array:
    """The return, up to one constant, of holding each of `controls` from `state`, then following Riccati feedback."""
    pde = _linear(env, discount)
    cost_to_go = _feedback(pde.scheme, state, discount, DENSE_IS_FASTER).cost_to_go
    assert cost_to_go is not None
    runs = (Shooting(pde.scheme, state).simulate(np.tile(control, (hold, 1))) for control in controls)
    weights = discount ** np.arange(hold + 1)
    return -np.array([weights @ np.append(costs, cost_to_go(states[-1])) for states, _, costs in runs])


def continuous_riccati(env: gym.Env[Any, Any], *, discount: float = DISCOUNT) -> LinearFeedback:
    """The feedback of the generalised continuous Riccati equation, for up to 2,500 nodes."""
    pde = _linear(env, discount)
    if len(pde.state) > MAX_DENSE_NODES:
        raise ValueError(f"continuous_riccati takes up to {MAX_DENSE_NODES} nodes, not {len(pde.state)}: use riccati")
    return continuous_feedback(pde.scheme, discount)


def best_sequence(
    env: gym.Env[Any, Any],
    *,
    start: Array | None = None,
    steps: int | None = None,
    lipschitz_constant: float | None = None,
    first_control: Any = None,
) -> ControlSequence:
    """The controls with the lowest cost over `steps`, by default an episode's.

    :param lipschitz_constant: L in the rate limit `|u_{k+1} − u_k| ≤ dt·L`.
    :param first_control: Under a rate limit, the value of u₀. By default it is free.
    """
    pde = pde_of(env)
    start = _start_of(pde, start)
    if first_control is not None:
        if lipschitz_constant is None:
            raise ValueError("first_control applies only together with lipschitz_constant")
        first_control = finite_array("first_control", first_control) + np.zeros(len(pde.operators.low))
    longest = None if lipschitz_constant is None else pde.dt * positive("lipschitz_constant", lipschitz_constant)
    shooting = Shooting(pde.scheme, start, _stabilising_feedback(pde.scheme, start))
    controls = best_controls(shooting, steps or episode_length(env))
    if longest is not None:
        controls = best_rate_limited(Shooting(pde.scheme, start), controls, longest, first_control)
    return ControlSequence(controls)


def _start_of(pde: PDEEnv, start: Array | None) -> Array:
    return pde.episode_start if start is None else finite_array("start", start, pde.state.shape)


def _linear(env: gym.Env[Any, Any], discount: float) -> PDEEnv:
    pde = pde_of(env)
    if pde.operators.nonlinearity is not None:
        raise ValueError("Riccati feedback needs a linear form that does not depend on time: use `optimum(env)`")
    if not 0 < discount <= 1:
        raise ValueError(f"discount must lie in (0, 1], not {discount!r}")
    return pde


def _feedback(scheme: Scheme, start: Array, discount: float, dense_up_to: int) -> LinearFeedback:
    if len(start) > dense_up_to:
        return discrete_feedback(scheme, discount, reachable_from=start)
    known = _dense_feedbacks.setdefault(scheme, {})
    if discount not in known:
        known[discount] = discrete_feedback(scheme, discount)
    return known[discount]


def _stabilising_feedback(scheme: Scheme, start: Array) -> LinearFeedback | None:
    try:
        return _feedback(scheme, start, DISCOUNT, DENSE_IS_FASTER)
    except SolverError:
        return None  # the adjoint needs none on a finite horizon
