"""Stepping the training environments, and abandoning the episodes that fail or run away."""

import math
import traceback
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import TrainFreq

OPENING_STEPS = 5
COST_GROWTH = 1e3  # over the cost of an episode's opening steps
MOST_FAILURES = 10  # in a row, with no step between them


class Step(NamedTuple):
    """One step of every environment. Observations are flat, and as the environment gave them."""

    observations: NDArray[Any]
    rewards: NDArray[Any]
    next_observations: NDArray[Any]
    ended: NDArray[np.bool_]
    terminated: NDArray[np.bool_]
    next_seen: NDArray[Any]  # the next observations as the policy sees them, through any `VecNormalize`


class Actor(Protocol):
    """Chooses the controls of all environments, and is told what came of them."""

    steps: NDArray[np.int64]  # taken in each episode

    def act(self, observations: NDArray[Any], action_noise: ActionNoise | None) -> NDArray[Any]: ...

    def record(self, step: Step) -> None: ...

    def is_far(self) -> NDArray[np.bool_]:
        """Where the state has left those that matter."""

    def abandon(self, worst_reward: float | None) -> None:
        """All episodes start anew. After a step that failed, `worst_reward` is the lowest of any step so far."""


class Stopped(Exception):
    """A callback has ended training."""


class CollectingAlgorithm(OffPolicyAlgorithm):
    """SB3's collection of rollouts, with the choice and the storing of controls left to an `Actor`."""

    _actor: Actor | None = None  # None until the environments have been reset for one
    _experience = 0  # environment steps over all calls of `learn`
    _opening_reward, _worst_reward = 0.0, math.inf
    _failures = _abandoned = 0
    _ran_away = False

    def _collect(self, train_freq: TrainFreq, callback: BaseCallback, log_interval: int | None) -> int:
        """Returns the steps taken. An `ArithmeticError` in a step, such as a `SolverError`, ends only the episodes."""
        assert self.env is not None and self._actor is not None and self.replay_buffer is not None
        before, self._ran_away, failed = self.num_timesteps, False, False
        try:
            rollout = self.collect_rollouts(
                self.env, callback, train_freq, self.replay_buffer, self.action_noise, 0, log_interval
            )
            if not rollout.continue_training:
                raise Stopped
        except ArithmeticError as error:
            self._failures += 1
            if self._failures > MOST_FAILURES or _came_through(error, callback):
                raise
            failed = True
        if failed or self._ran_away:
            self._abandoned += 1
            self.logger.record("rollout/abandoned_episodes", self._abandoned)
            self._actor.abandon(self._worst_reward if failed else None)
            self._reset()
        return self.num_timesteps - before

    def _reset(self) -> None:
        assert self.env is not None
        self._last_obs = self.env.reset()  # type: ignore[assignment]
        if self._vec_normalize_env is not None:
            self._last_original_obs = self._vec_normalize_env.get_original_obs()

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        assert self._actor is not None and isinstance(self._last_obs, np.ndarray)
        controls = self._actor.act(self._last_obs, action_noise)
        actions = controls.reshape(n_envs, *self.action_space.shape).astype(self.action_space.dtype)  # type: ignore[misc]
        return actions, actions

    def _store_transition(
        self,
        replay_buffer: Any,
        buffer_action: Any,
        new_obs: Any,
        reward: NDArray[Any],
        dones: NDArray[Any],
        infos: list[dict[str, Any]],
    ) -> None:
        assert self._actor is not None
        normaliser, seen, terminated = self._vec_normalize_env, new_obs, dones.copy()
        before: Any = self._last_obs if normaliser is None else self._last_original_obs
        after: Any = new_obs if normaliser is None else normaliser.get_original_obs()
        reward = reward if normaliser is None else normaliser.get_original_reward()
        self._last_obs, self._last_original_obs = new_obs, after
        for env in dones.nonzero()[0]:
            terminated[env] = not infos[env].get("TimeLimit.truncated", False)
            if (last := infos[env].get("terminal_observation")) is not None:
                after, seen = after.copy(), seen.copy()
                after[env], seen[env] = last if normaliser is None else normaliser.unnormalize_obs(last), last
        step = Step(before.reshape(len(dones), -1), reward, after.reshape(len(dones), -1), dones, terminated, seen)
        self._watch(step, self._actor)
        self._actor.record(step)
        self._experience += len(dones)

    def _watch(self, step: Step, actor: Actor) -> None:
        """An episode has run away if its cost dwarfs that of any start, and its state is far from the usual ones."""
        if not (np.isfinite(step.rewards).all() and np.isfinite(step.next_observations).all()):
            overflowed = np.isinf(step.rewards).any() or np.isinf(step.next_observations).any()
            has_grown = -self._worst_reward > COST_GROWTH**0.5 * self._opening_reward
            kind = OverflowError if overflowed or has_grown else ValueError
            raise kind("the environment returned NaN or infinity in an observation or a reward")
        if actor.steps.min() < OPENING_STEPS:
            self._opening_reward = max(
                self._opening_reward, float(abs(step.rewards[actor.steps < OPENING_STEPS]).max())
            )
        lowest, limit = float(step.rewards.min()), -COST_GROWTH * self._opening_reward
        self._worst_reward, self._failures = min(self._worst_reward, lowest), 0
        if lowest < limit < 0:
            self._ran_away |= bool(((step.rewards < limit) & ~step.ended & actor.is_far()).any())

    def _excluded_save_params(self) -> list[str]:
        # rl-zoo3 and SB3 reset the environment after loading, and a large observation would only bloat the file.
        of_a_run = ["_actor", "_opening_reward", "_worst_reward", "_failures", "_abandoned", "_ran_away"]
        return [*super()._excluded_save_params(), *of_a_run, "_last_obs", "_last_original_obs"]


def _came_through(error: Exception, callback: BaseCallback) -> bool:
    """An error in a callback, such as in an evaluation, is not the training environment's."""
    return any(frame.f_locals.get("self") is callback for frame, _ in traceback.walk_tb(error.__traceback__))
