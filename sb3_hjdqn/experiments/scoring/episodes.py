"""An episode of any Gymnasium environment, as far as its interface shows it."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import gymnasium as gym
import numpy as np

from pde_envs import Trajectory
from pde_envs.problem import Array
from pde_envs.trajectory import Controller
from sb3_hjdqn.experiments.scoring.measures import cost_of

LONGEST_EPISODE = 100_000  # steps, of an environment that states no limit
MOST_ENTRIES = 800  # of an observation that are kept


class EndlessEpisodeError(ValueError):
    """The environment neither terminates nor truncates."""


@dataclass(frozen=True, eq=False)
class Episode:
    """Each array has a row for each step. A cost is a reward with the other sign."""

    cost: float  # infinite if it blew up
    costs: Array
    controls: Array
    outputs: dict[str, Array]  # the numbers in `info`, after each step
    observations: Array | None = None  # of an environment that is no PDE; one more row
    trajectory: Trajectory | None = None  # of a PDE

    @classmethod
    def of(cls, run: Trajectory, steps: int) -> Episode:
        outputs = {name: values[1:] for name, values in run.outputs().items()}
        return cls(cost_of(run, steps), run.costs, run.controls, outputs, trajectory=run)


def check_boxes(env: gym.Env[Any, Any]) -> None:
    for name, space in [("actions", env.action_space), ("observations", env.observation_space)]:
        if not isinstance(space, gym.spaces.Box):
            raise ValueError(f"only an environment with Box spaces can be scored, but its {name} are {space}")


def step_limit(env: gym.Env[Any, Any]) -> int | None:
    """The most steps of an episode, if the environment states that."""
    return getattr(env.spec, "max_episode_steps", None)


def play(controller: Controller | None, env: gym.Env[Any, Any], seed: int, steps: int | None = None) -> Episode:
    """Until the episode ends, or for at most `steps`. No controller means the action nearest to zero."""
    space, limit = env.action_space, steps or step_limit(env)
    assert isinstance(space, gym.spaces.Box)
    observation, memory, ended = env.reset(seed=seed)[0], None, False
    observations, actions, infos = [_entries(observation)], [], []
    costs: list[float] = []
    while not ended and len(costs) != steps:
        if limit is None and len(costs) == LONGEST_EPISODE:
            raise EndlessEpisodeError(
                f"an episode has not ended after {LONGEST_EPISODE:,} steps: wrap the environment in `TimeLimit`"
            )
        action = np.zeros(space.shape)
        if controller is not None:
            action, memory = controller.predict(observation, memory, np.array([not costs]), deterministic=True)
        actions.append(np.clip(np.reshape(action, space.shape), space.low, space.high).astype(space.dtype))
        observation, reward, terminated, truncated, info = env.step(actions[-1].copy())
        observations.append(_entries(observation))
        costs.append(-np.asarray(reward, float).item())
        infos.append({name: value for name, value in info.items() if _is_number(value)})
        ended = terminated or truncated or not (math.isfinite(costs[-1]) and np.isfinite(observations[-1]).all())
    is_finite = math.isfinite(costs[-1]) and np.isfinite(observations[-1]).all()
    outputs = {str(name): np.array([info.get(name, math.nan) for info in infos], float) for name in infos[0]}
    controls = np.reshape(actions, (len(actions), -1))
    return Episode(
        math.fsum(costs) if is_finite else math.inf, np.array(costs), controls, outputs, np.array(observations)
    )


def _entries(observation: Any) -> Array:
    entries = np.ravel(observation)
    return entries[:: math.ceil(len(entries) / MOST_ENTRIES)].astype(float)


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
