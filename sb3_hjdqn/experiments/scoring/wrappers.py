"""What scoring must know of an environment's wrappers."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize, unwrap_vec_normalize

from pde_envs import Trajectory
from pde_envs.trajectory import pde_of

SMALLEST_REWARD = 1e-30  # that float32 holds to all its digits


class ChangedProblemError(ValueError):
    """A wrapper poses another problem than the one whose optimum is known."""


def refuse_changes(parameters: Sequence[str]) -> None:
    if parameters:
        raise ChangedProblemError(
            f"a wrapper changes {parameters[0]!r} within the episode, and no reference follows that: "
            "give a set-point a schedule, or write a coefficient's course into the form with `w.t`"
        )


class RewardLog(gym.Wrapper[Any, Any, Any, Any]):
    """Keeps the rewards as they come through all wrappers, each with the solver's step at which it came."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        self._pde = pde_of(env)
        self._entries: list[tuple[int, float]] = []

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self._entries.append((self._pde.steps_taken, float(result[1])))
        return result

    def reward_factor(self, run: Trajectory) -> float:
        """The rewards over `−dt·ℓ`. A change of units leaves the ratio as it is; any other change is refused."""
        entries = [entry for entry in self._entries if entry[0] <= len(run.costs) and np.isfinite(entry[1])]
        ends, rewards = [0, *(end for end, _ in entries)], np.array([reward for _, reward in entries])
        costs = np.array([run.costs[start:end].sum() for start, end in pairwise(ends)])
        paid = costs > SMALLEST_REWARD
        factor = float(np.median(-rewards[paid] / costs[paid])) if paid.any() else 1.0
        if factor <= 0 or not np.allclose(rewards, -factor * costs, rtol=1e-4, atol=SMALLEST_REWARD * max(factor, 1)):
            raise ChangedProblemError(
                "a wrapper changes the reward by more than a constant factor, but the optimum is known only for the "
                "problem's own cost: score on an environment without that wrapper, or state the change in `Cost`"
            )
        return factor


def single(env: gym.Env[Any, Any] | VecEnv) -> gym.Env[Any, Any]:
    return FirstOfVector(env) if isinstance(env, VecEnv) else env


class FirstOfVector(gym.Env[Any, Any]):
    """The first environment of a `DummyVecEnv`, seen through all its vector wrappers. The others idle along."""

    def __init__(self, vector: VecEnv) -> None:
        if not isinstance(vector.unwrapped, DummyVecEnv):
            raise ValueError("scoring needs the environment in this process: pass one environment, or a DummyVecEnv")
        self._vector, self.env = vector, vector.unwrapped.envs[0]
        self.observation_space, self.action_space = vector.observation_space, vector.action_space
        self.spec = self.env.spec

    @property
    def unwrapped(self) -> gym.Env[Any, Any]:
        return self.env.unwrapped

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._vector.seed(seed)
        self._vector.set_options(options)
        return self._frozen(self._vector.reset)[0], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observations, rewards, dones, infos = self._frozen(
            self._vector.step, np.array([action] * self._vector.num_envs)
        )
        normaliser = unwrap_vec_normalize(self._vector)
        if normaliser is not None and np.allclose(rewards, normaliser.normalize_reward(normaliser.old_reward), atol=0):
            rewards = normaliser.old_reward  # it only rescales them for the learner
        return infos[0].get("terminal_observation", observations[0]), rewards[0], False, dones[0], infos[0]

    def _frozen(self, method: Any, *arguments: Any) -> Any:
        """Evaluation must not move the statistics of `VecNormalize`."""
        normaliser: VecNormalize | None = unwrap_vec_normalize(self._vector)
        if normaliser is None or not normaliser.training:
            return method(*arguments)
        try:
            normaliser.training = False
            return method(*arguments)
        finally:
            normaliser.training = True
