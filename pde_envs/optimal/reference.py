"""The reference controllers of an environment, and its optimal cost J*."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from pde_envs.env import PDEEnv
from pde_envs.errors import SolverError
from pde_envs.optimal.adjoint import THOROUGH, Effort, best_rate_limited
from pde_envs.optimal.controllers import ControlSequence, Informed, LinearFeedback
from pde_envs.optimal.kalman import LQG, KalmanGains
from pde_envs.optimal.linear_quadratic import DISCOUNT, continuous_feedback, discrete_feedback
from pde_envs.optimal.memory import kept_for, remembered
from pde_envs.optimal.obstacles import obstacle
from pde_envs.optimal.search import Search
from pde_envs.optimal.shooting import Shooting
from pde_envs.optimal.subspace import MAX_DENSE_NODES, reachable_subspace, slow_subspace
from pde_envs.optimal.uncertainty import Starts, noise_spread, starts_of
from pde_envs.problem import Array
from pde_envs.problem.checks import finite_array, positive
from pde_envs.trajectory import Trajectory, episode_length, pde_of

DENSE_IS_FASTER = 500  # nodes, where one start is all that matters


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


@dataclass(frozen=True, eq=False)
class ClippedRiccati:
    pde: PDEEnv

    @property
    def feedback(self) -> LinearFeedback:
        """For the parameters that the environment now has."""
        scheme, is_small = self.pde.scheme, len(self.pde.state) <= DENSE_IS_FASTER

        def solve() -> LinearFeedback:
            return discrete_feedback(scheme, DISCOUNT, None if is_small else slow_subspace(scheme))

        return remembered(scheme, ("dense" if is_small else "slow", DISCOUNT), solve)

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[Array, None]:
        return Informed(self.pde, self.feedback).predict(observation)


def optimum(env: gym.Env[Any, Any], *, start: Array | None = None, steps: int | None = None) -> Optimum:
    """Riccati feedback where the problem is linear and that stays within the bounds; else the best sequence for 2T.

    A problem that depends on time ends at T and its controller sees the clock, so it gets the best sequence for T.

    :param start: By default the start of the environment's latest episode, or its standard start before any.
    :param steps: By default an episode's. Past the horizon, the best sequence is that for T more than these.
    """
    pde = pde_of(env)
    if reason := obstacle(pde):
        raise ValueError(
            f"no optimum can be computed, because {reason}: `score` measures against a reference, "
            "and `best_sequence` searches all the same"
        )
    starts, steps = Starts.known(_start_of(pde, start)), steps or episode_length(env)
    feedback = stabilising_feedback(pde, starts)
    if (run := riccati_run(pde, feedback, starts.mean, steps)) is not None:
        return Optimum(run, feedback)
    return Optimum(search_for(pde, starts, steps).plan.first(steps), None)


def riccati(env: gym.Env[Any, Any], *, discount: float = DISCOUNT, start: Array | None = None) -> LinearFeedback:
    """The discounted discrete Riccati feedback of a linear problem.

    Above 2,500 nodes it is solved on the subspace that `start` and the controls reach, and holds for that start.
    """
    pde = _linear(env, discount)
    return _feedback(pde, Starts.known(_start_of(pde, start)), discount, MAX_DENSE_NODES)


def clipped_riccati(env: gym.Env[Any, Any]) -> ClippedRiccati:
    """Riccati feedback of the problem's linearisation about its target, from the whole state, within the bounds.

    It is the reference where no optimum can be computed. It reads the state from `env` itself, whatever the sensors
    show, so it must run in that environment. Above 500 nodes it is solved on the slow modes.
    """
    controller = ClippedRiccati(pde_of(env))
    _ = controller.feedback  # a problem that has none is an error now, not at the first step
    return controller


def lqg(env: gym.Env[Any, Any], *, discount: float = DISCOUNT, start: Array | None = None) -> LQG:
    """The Kalman filter on the sensors of a linear problem, with Riccati feedback from its estimate.

    The filter travels in the state that `predict` returns. It is told the control as clipped to the bounds.

    :param start: A start that the filter knows exactly. By default it knows the mean and covariance of the starts.
    """
    pde = _linear(env, discount)
    starts = starts_of(pde) if start is None else Starts.known(_start_of(pde, start))
    return filtered(pde, _feedback(pde, starts, discount, DENSE_IS_FASTER), starts)


def exact_q(
    env: gym.Env[Any, Any],
    state: Array,
    controls: Array,
    *,
    hold: int = 1,
    discount: float = DISCOUNT,
    start: Array | None = None,
) -> Array:
    """The return, up to one constant, of holding each of `controls` from `state`, then following Riccati feedback.

    :param start: Of the run on which `state` lies. On a fine mesh, the states of one run then share the work.
    """
    pde = _linear(env, discount)
    cost_to_go = _feedback(pde, Starts.known(state if start is None else start), discount, DENSE_IS_FASTER).cost_to_go
    assert cost_to_go is not None
    runs = (Shooting(pde.scheme, state).run(np.tile(control, (hold, 1))) for control in controls)
    weights = discount ** np.arange(hold + 1)
    return -np.array([weights @ np.append(run.costs, cost_to_go(run.states[-1])) for run in runs])


def continuous_riccati(env: gym.Env[Any, Any], *, discount: float = DISCOUNT) -> LinearFeedback:
    """The feedback of the generalised continuous Riccati equation, for up to 2,500 nodes."""
    pde = _linear(env, discount)
    if len(pde.state) > MAX_DENSE_NODES:
        raise ValueError(f"continuous_riccati takes up to {MAX_DENSE_NODES} nodes, not {len(pde.state)}: use riccati")
    if pde.operators.constraints or pde.operators.lifting is not None:
        raise ValueError("continuous_riccati takes no constraints and no Dirichlet actuators: use riccati")
    return continuous_feedback(pde.scheme, discount)


def best_sequence(
    env: gym.Env[Any, Any],
    *,
    start: Array | None = None,
    steps: int | None = None,
    lipschitz_constant: Any = None,
    first_control: Any = None,
    effort: Effort = THOROUGH,
) -> ControlSequence:
    """The controls with the lowest cost over `steps`, by default an episode's.

    :param lipschitz_constant: L in the rate limit `|u_{k+1} − u_k| ≤ dt·L`. With one for each actuator,
        the limit is `|(u_{k+1} − u_k)/L| ≤ dt`.
    :param first_control: Under a rate limit, the value of u₀. By default it is free.
    :param effort: Of the search under a rate limit.
    """
    pde = pde_of(env)
    start = _start_of(pde, start)
    if first_control is not None:
        if lipschitz_constant is None:
            raise ValueError("first_control applies only together with lipschitz_constant")
        first_control = finite_array("first_control", first_control) + np.zeros(len(pde.operators.low))
    longest = None
    if lipschitz_constant is not None:
        limits = [positive("lipschitz_constant", each) for each in np.ravel(lipschitz_constant).tolist()]
        longest = pde.dt * np.array(limits)
        if len(limits) not in (1, len(pde.operators.low)):
            raise ValueError(f"lipschitz_constant must be one number, or one for each actuator, not {len(limits)}")
    controls = _search(pde, Starts.known(start), steps or episode_length(env)).plan.controls
    if longest is not None:
        controls = best_rate_limited(Shooting(pde.scheme, start), controls, longest, first_control, effort)
    return ControlSequence(controls)


def stabilising_feedback(pde: PDEEnv, starts: Starts) -> LinearFeedback | None:
    """Riccati feedback, for a nonlinear problem that of its linearisation about the target."""

    def solve() -> LinearFeedback | None:
        try:
            return _feedback(pde, starts, DISCOUNT, DENSE_IS_FASTER)
        except SolverError:
            return None  # the adjoint needs none on a finite horizon

    return remembered(pde.scheme, ("stabilising", starts.key), solve)


def riccati_run(pde: PDEEnv, feedback: LinearFeedback | None, start: Array, steps: int) -> Trajectory | None:
    """The noise-free episode under Riccati feedback, if that is the optimum."""
    operators = pde.operators
    if not operators.is_linear_quadratic or feedback is None:
        return None
    run = Shooting(pde.scheme, start, feedback, clip=False).run(np.zeros((steps, len(operators.low))))
    return run if operators.within_bounds(run.controls) else None


def search_for(pde: PDEEnv, starts: Starts, steps: int) -> Search:
    """The search for the sequence whose first `steps` are the optimum. It looks T past the horizon, or past them."""
    horizon = pde.operators.steps
    if pde.operators.depends_on_time:
        return _search(pde, starts, max(steps, horizon))
    if steps <= horizon:
        return _search(pde, starts, 2 * horizon)
    return _search(pde, starts, steps + horizon, shorter=2 * horizon)


def filtered(pde: PDEEnv, feedback: LinearFeedback, starts: Starts) -> LQG:
    gains = remembered(pde.scheme, ("filter", starts.key), lambda: KalmanGains(pde.scheme, starts, noise_spread(pde)))
    return LQG(pde.scheme, feedback, gains, starts.mean, pde.observation_space.shape or ())


def _search(pde: PDEEnv, starts: Starts, steps: int, shorter: int | None = None) -> Search:
    shooting = Shooting(pde.scheme, starts.mean, stabilising_feedback(pde, starts))

    kept, key = kept_for(pde.scheme), ("search", starts.key, steps, shorter)
    if key in kept:
        return Search(shooting, kept[key])
    search = Search.begin(shooting, steps) if shorter is None else _search(pde, starts, shorter).lengthened(steps)
    kept[key] = search.findings
    return search


def _start_of(pde: PDEEnv, start: Array | None) -> Array:
    return pde.episode_start if start is None else finite_array("start", start, pde.state.shape)


def _linear(env: gym.Env[Any, Any], discount: float) -> PDEEnv:
    pde = pde_of(env)
    if not pde.operators.is_linear_quadratic:
        raise ValueError(
            "Riccati feedback needs a linear form and a quadratic cost, and nothing that depends on time: "
            "use `optimum(env)`"
        )
    if not 0 < discount <= 1:
        raise ValueError(f"discount must lie in (0, 1], not {discount!r}")
    return pde


def _feedback(pde: PDEEnv, starts: Starts, discount: float, dense_up_to: int) -> LinearFeedback:
    scheme = pde.scheme
    if len(pde.state) <= dense_up_to:
        return remembered(scheme, ("dense", discount), lambda: discrete_feedback(scheme, discount))
    seeds = np.column_stack([starts.mean, starts.spread, noise_spread(pde)])
    subspace = remembered(scheme, ("subspace", starts.key), lambda: reachable_subspace(scheme, seeds))
    return remembered(scheme, ("reduced", discount, starts.key), lambda: discrete_feedback(scheme, discount, subspace))
