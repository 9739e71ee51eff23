"""The rollout loop that serves every controller, and what it records."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import gymnasium as gym
import numpy as np

from pde_envs import paraview
from pde_envs.discrete.operators import Operators
from pde_envs.discrete.parameters import Values
from pde_envs.env import LoggedStep, PDEEnv
from pde_envs.errors import SolverError
from pde_envs.problem import Array


class Controller(Protocol):
    """Anything with the `predict` of Stable-Baselines3."""

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[Any, Any]: ...


@dataclass(frozen=True, eq=False)
class Trajectory:
    """An episode of N solver steps."""

    operators: Operators  # at the episode's parameters
    states: Array  # (N + 1, nodes)
    controls: Array  # (N, actuators)
    costs: Array  # dt·ℓ of each step
    changed: tuple[str, ...] = ()  # the parameters that a wrapper set anew within the episode

    @property
    def parameters(self) -> dict[str, float]:
        """Their values at the start."""
        return self.operators.parameters.at_time(0.0)

    @property
    def cost(self) -> float:
        """J, the sum of the steps' costs."""
        return float(self.costs.sum())

    @property
    def times(self) -> Array:
        return self.operators.dt * np.arange(len(self.states), dtype=float)

    def field(self, name: str) -> Array:
        """One field's nodal values at each time: (N + 1, nodes), or (N + 1, nodes, dimension) for a vector."""
        return self.operators.layout.field(self.states, name)

    def norms(self, field: str | None = None) -> Array:
        """The L² norm of each state, or of one of its fields."""
        entries = slice(None) if field is None else self.operators.layout.span(field)
        gram = self.operators.gram[entries, entries]
        return np.sqrt([state.dot(gram @ state) for state in self.states[:, entries]])

    def outputs(self) -> dict[str, Array]:
        """Each of the problem's outputs at each time."""
        terms, moments = self.operators.outputs, list(zip(self.states, self.times, strict=True))
        return {name: np.array([term.total(*moment) for moment in moments]) for name, term in terms.items()}

    def first(self, steps: int) -> Trajectory:
        """A copy of the first steps, which lets the rest be freed."""
        states = self.states[: steps + 1].copy()
        return replace(self, states=states, controls=self.controls[:steps], costs=self.costs[:steps])

    def export(self, path: str | os.PathLike[str], every: int = 1) -> Path:
        """Write a `.pvd` time series for ParaView, with its frames in a folder beside it."""
        return paraview.export(self.operators, self.states, self.controls, path, every)


def pde_of(env: gym.Env[Any, Any]) -> PDEEnv:
    """The `PDEEnv` inside any wrappers."""
    if not isinstance(env.unwrapped, PDEEnv):
        raise ValueError(f"{env.unwrapped} is not an environment of pde_envs, so its optimum is not known")
    return env.unwrapped


def episode_length(env: gym.Env[Any, Any]) -> int:
    """The steps of an episode: the horizon's, or fewer under a `TimeLimit`."""
    return min([pde_of(env).episode_steps, *(limit._max_episode_steps for limit in _time_limits(env))])


def rollout(
    controller: Controller | None,
    env: gym.Env[Any, Any],
    *,
    steps: int | None = None,
    seed: int | None = None,
    start: Array | None = None,
    parameters: Mapping[str, Any] | None = None,
) -> Trajectory:
    """Run one episode and record each solver step, whatever wrappers lie in between.

    The environment's state, clock and random generator are afterwards what they were.

    :param controller: None for no control: u = 0, or the nearest value within the bounds.
    :param steps: By default an episode's. More continue the run past its end.
    :param seed: Of a random start and of noise. Without one, each call draws anew.
    :param start: The first state, by default what `reset` gives.
    :param parameters: Values for some of the problem's parameters, as in `reset`. The others are drawn.
    """
    pde, length = pde_of(env), episode_length(env)
    steps = length if steps is None else steps
    if not isinstance(steps, int | np.integer) or steps < 0:
        raise ValueError(f"steps must be a whole number that is not negative, not {steps!r}")
    actuators = len(pde.operators.low)
    options = {name: value for name, value in [("state", start), ("parameters", parameters)] if value is not None}
    in_force: list[Values] = []
    memory, ended = None, False
    with pde.separate_episode() as log, _without_time_limits(env):
        observation, _ = env.reset(seed=seed, options=options or None)
        states, controls = np.empty((steps + 1, len(pde.state))), np.empty((steps, actuators))
        run = Trajectory(pde.operators, states, controls, np.empty(steps))
        run.states[0] = pde.state
        log.clear()
        try:
            while (taken := len(in_force)) < steps:
                if ended and taken < length:
                    raise ValueError(f"a wrapper ended the episode after {taken} of {steps} steps")
                if controller is None:
                    pde.step(np.zeros(actuators))
                else:
                    action, memory = controller.predict(observation, memory, np.array([not taken]), deterministic=True)
                    observation, _, terminated, truncated, _ = env.step(action)
                    ended = terminated or truncated
                _move(log, run, in_force)
        except SolverError as error:
            _move(log, run, in_force)
            error.trajectory = _with_changes(run, in_force).first(len(in_force))
            raise
    return _with_changes(run, in_force)


def _move(log: list[LoggedStep], run: Trajectory, in_force: list[Values]) -> None:
    """Empty the log into `run`, and into `in_force`, which has the parameters of each step so far."""
    for control, cost, state, values in log[: len(run.costs) - len(in_force)]:  # a wrapper may go further
        k = len(in_force)
        run.controls[k], run.costs[k], run.states[k + 1] = control, cost, state
        in_force.append(values)
    log.clear()


def _with_changes(run: Trajectory, in_force: list[Values]) -> Trajectory:
    """A set-point that a wrapper has moved gets its course as a schedule."""
    parameters, dt = run.operators.parameters, run.operators.dt
    changed = tuple(name for name, value in parameters.values.items() if any(each[name] != value for each in in_force))
    if not changed:
        return run

    def schedule(name: str, time: float) -> Any:
        value = in_force[min(round(time / dt), len(in_force) - 1)][name]
        return value(time) if callable(value) else value

    schedules = {name: partial(schedule, name) for name in changed if name not in parameters.coefficients}
    return replace(run, operators=run.operators.at(parameters.checked(schedules)), changed=changed)


def _time_limits(env: Any) -> Iterator[Any]:
    while env is not None:
        if "_max_episode_steps" in vars(env):  # not by class, because rl-zoo3 replaces Gymnasium's
            yield env
        env = getattr(env, "env", None)


@contextmanager
def _without_time_limits(env: gym.Env[Any, Any]) -> Iterator[None]:
    """At a limit, a vectorised environment would reset itself and a `Monitor` would refuse to go on."""
    limits = [(limit, limit._max_episode_steps, limit._elapsed_steps) for limit in _time_limits(env)]
    for limit, _, _ in limits:
        limit._max_episode_steps = sys.maxsize
    try:
        yield
    finally:
        for limit, length, elapsed in limits:
            limit._max_episode_steps, limit._elapsed_steps = length, elapsed or 0
