"""The rollout loop that serves every controller, and what it records."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import gymnasium as gym
import numpy as np

from pde_envs import paraview
from pde_envs.discrete.operators import Operators
from pde_envs.env import PDEEnv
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

    operators: Operators
    states: Array  # (N + 1, nodes)
    controls: Array  # (N, actuators)
    costs: Array  # dt·ℓ of each step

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

    def first(self, steps: int) -> "Trajectory":
        """A copy of the first steps, which lets the rest be freed."""
        return Trajectory(self.operators, self.states[: steps + 1].copy(), self.controls[:steps], self.costs[:steps])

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
) -> Trajectory:
    """Run one episode and record each solver step, whatever wrappers lie in between.

    The environment's state, clock and random generator are afterwards what they were.

    :param controller: None for no control: u = 0, or the nearest value within the bounds.
    :param steps: By default an episode's. More continue the run past its end.
    :param seed: Of a random start and of noise. Without one, each call draws anew.
    :param start: The first state, by default what `reset` gives.
    """
    pde, length = pde_of(env), episode_length(env)
    steps = length if steps is None else steps
    if not isinstance(steps, int | np.integer) or steps < 0:
        raise ValueError(f"steps must be a whole number that is not negative, not {steps!r}")
    actuators = len(pde.operators.low)
    run = Trajectory(
        pde.operators, np.empty((steps + 1, len(pde.state))), np.empty((steps, actuators)), np.empty(steps)
    )
    taken, memory, ended = 0, None, False
    with pde.separate_episode() as log, _without_time_limits(env):
        observation, _ = env.reset(seed=seed, options=None if start is None else {"state": start})
        run.states[0] = pde.state
        log.clear()
        try:
            while taken < steps:
                if ended and taken < length:
                    raise ValueError(f"a wrapper ended the episode after {taken} of {steps} steps")
                if controller is None:
                    pde.step(np.zeros(actuators))
                else:
                    action, memory = controller.predict(observation, memory, np.array([not taken]), deterministic=True)
                    observation, _, terminated, truncated, _ = env.step(action)
                    ended = terminated or truncated
                taken = _move(log, run, taken)
        except SolverError as error:
            error.trajectory = run.first(_move(log, run, taken))
            raise
    return run


def _move(log: list[Any], run: Trajectory, taken: int) -> int:
    """Empty the log into `run`, which holds `taken` steps so far, and return how many it then holds."""
    for step in log[: len(run.costs) - taken]:  # a wrapper that repeats actions may go further
        run.controls[taken], run.costs[taken], run.states[taken + 1] = step[:3]
        taken += 1
    log.clear()
    return taken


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
