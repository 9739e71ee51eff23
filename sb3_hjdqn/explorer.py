"""The controls of the training environments: chosen, held, and turned into transitions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch as th
from numpy.typing import NDArray

from sb3_hjdqn.base_policy import HJDQNPolicy
from sb3_hjdqn.buffers import HeldReplayBuffer, Transition
from sb3_hjdqn.calibration import Calibration
from sb3_hjdqn.collecting import Step
from sb3_hjdqn.control import Memory
from sb3_hjdqn.holding import Holds
from sb3_hjdqn.probation import Record
from sb3_hjdqn.restarts import Restarts
from sb3_hjdqn.settings import Exploration
from sb3_hjdqn.volume import Volume

# Noise before Q-learning: its standard deviation, and its correlation from one control to the next.
# White noise would barely move a diffusive system.
IDENTIFYING_NOISE, WALKING_NOISE = (0.15, 0.8), (0.3, 0.9)
LARGEST_NOISE = 0.25


class Plan(NamedTuple):
    """What the steps are collected for."""

    calibration: Calibration
    identifying: bool  # a linear model, and not yet Q-learning
    hold: int
    gamma: float
    warm_up: int  # the steps that are still to go before the first update
    progress_remaining: Callable[[], float]  # of the run


class Explorer:
    """The `Actor` of training. It keeps one control per environment."""

    def __init__(
        self, policy: HJDQNPolicy, buffer: HeldReplayBuffer, exploration: Exploration, plan: Plan, n_envs: int
    ) -> None:
        self.policy, self.buffer, self.exploration = policy, buffer, exploration
        self._low, self._high = policy.action_space.low.ravel(), policy.action_space.high.ravel()
        self._volume, self.results = Volume(), Record(n_envs)
        self.restarts = Restarts(n_envs)
        self._start_episodes(n_envs)
        self.follow(plan)

    def follow(self, plan: Plan) -> None:
        """The open holds go on, but the memory does not fit a new observer."""
        self.plan, self._warm_up = plan, plan.warm_up
        self._span = (self._high - self._low) / 2 if plan.calibration.span is None else plan.calibration.span
        self._typical_span = float(np.sqrt(np.mean(self._span**2)))
        self.memory = self.policy.controller.blank_memory(len(self.steps), self.policy.observation_size)

    def _start_episodes(self, n_envs: int) -> None:
        self.holds = Holds(n_envs)
        self.controls, self.steps = np.zeros((n_envs, len(self._low)), np.float32), np.zeros(n_envs, np.int64)
        self._drift, self._explored = np.zeros(self.controls.shape), np.ones(n_envs, bool)
        self._origins: list[Any] = [None] * n_envs  # the observation from which each open transition starts
        self._origin_states: list[Any] = [None] * n_envs  # and the filter's state there
        self._previous: list[int | None] = [None] * n_envs

    @th.inference_mode()
    def act(self, observations: NDArray[Any], action_noise: Callable[[], NDArray[Any]] | None) -> NDArray[np.float32]:
        """The controls for the next step: new ones where a hold has ended."""
        controller, due = self.policy.controller, self.holds.due
        if not (due.any() or controller.observer.has_memory):
            return self.controls
        before = self._memory()
        states = controller.observe(self._tensor(observations), before)
        self.memory = before._replace(states=states)
        if not due.any():
            return self.controls
        if self.plan.calibration.is_local and self.plan.calibration.is_final:
            self.restarts.note(states.norm(dim=1).cpu().numpy(), self.steps, self.plan.hold)
        reach = max(self.plan.hold * self.policy.reach, self.exploration.least_reach * self._typical_span)
        if self.plan.calibration.model is None and (self.plan.identifying or self._warm_up > 0):
            controls, noise = (self._low + self._high) / 2, self._coloured_noise(due)
        else:
            controls = controller.steer(states, before, reach).cpu().numpy()
            noise = self._coloured_noise(due) if self.plan.identifying else self._white_noise(reach, action_noise)
        self.controls[due] = np.minimum(np.maximum(controls + noise * self._span, self._low), self._high)[due]
        if self.plan.calibration.is_doubtful and self.plan.calibration.is_final and self._warm_up <= 0:
            self._volume.note_price(controller.q_net, states, controls, self.controls)
        self._explored[due] = noise.any(axis=1)[due]
        for env in np.flatnonzero(due) if controller.observer.has_memory else ():
            self._origin_states[env] = states[env].cpu().numpy()
        return self.controls

    def record(self, step: Step) -> None:
        """Add a step to each environment's hold, and store those that are over."""
        buffer, self._warm_up = self.buffer, self._warm_up - len(self.steps)
        self.steps += 1
        self._volume.note_rewards(step.rewards)
        if self.plan.identifying:
            self.results.add(step.rewards, self.steps, step.ended)
        for env in self.holds.due.nonzero()[0]:
            if self._origins[env] is None:
                self._origins[env] = step.observations[env].astype(np.float32)
        finished = self.holds.add(step.rewards, step.ended, self.plan.hold, self.plan.gamma).nonzero()[0]
        if len(finished) and buffer.filter_mark is not None:
            with th.inference_mode():
                end_states = self.policy.controller.observe(self._tensor(step.next_seen), self._memory()).cpu().numpy()
        for env in finished:
            end, (reward, steps) = step.next_observations[env].astype(np.float32), self.holds.close(env)
            filtered = None if buffer.filter_mark is None else np.array([self._origin_states[env], end_states[env]])
            held = self._origins[env], self.controls[env], float(reward), int(steps), end, bool(step.terminated[env])
            serial = buffer.store(Transition(*held, self._explored[env], filtered), self._previous[env])
            self._origins[env], self._previous[env] = (None, None) if step.ended[env] else (end, serial)
        self.steps[step.ended] = 0

    def is_far(self) -> NDArray[np.bool_]:
        sizes = self.memory.states[:, : self.policy.observer.features or None].norm(dim=1)
        return sizes.cpu().numpy() >= self.plan.calibration.farthest

    def abandon(self, worst_reward: float | None) -> None:
        """An episode that ran away needs no penalty: like one that a time limit ends, it has Q's value to come.

        A step that failed is blamed on the environment whose state is the largest. Its hold is stored as leading
        back to its start at the worst reward, so that failing is worth as much as earning that for ever.
        """
        env, hold = int(self.memory.states.norm(dim=1).argmax()), self.plan.hold
        if worst_reward is not None and self.plan.calibration.is_final and (origin := self._origins[env]) is not None:
            filtered = None if self.buffer.filter_mark is None else np.array([self._origin_states[env]] * 2)
            reward = worst_reward * float(np.sum(self.plan.gamma ** np.arange(hold)))
            self.buffer.store(Transition(origin, self.controls[env], reward, hold, origin, False, True, filtered))
        self.results.abandon()
        self._start_episodes(len(self.steps))

    def _memory(self) -> Memory:
        device = self.memory.states.device
        return Memory(th.tensor(self.controls, device=device), self.memory.states, th.tensor(self.steps, device=device))

    def _tensor(self, observations: NDArray[Any]) -> th.Tensor:
        return th.tensor(
            observations.reshape(len(self.controls), -1), dtype=th.float32, device=self.memory.states.device
        )

    def _coloured_noise(self, due: NDArray[np.bool_]) -> NDArray[Any]:
        size, correlation = IDENTIFYING_NOISE if self.plan.identifying else WALKING_NOISE
        kept = correlation * (self.steps > 0)[:, None]
        drift = kept * self._drift + np.sqrt(1 - kept**2) * np.random.standard_normal(self._drift.shape)
        self._drift[due] = drift[due]
        return size * self._drift

    def _white_noise(self, reach: float, action_noise: Callable[[], NDArray[Any]] | None) -> NDArray[Any]:
        exploration = self.exploration
        if action_noise is not None:  # as in SB3, 1 is half the action range
            noise = action_noise().reshape(self.controls.shape) * (self._high - self._low) / (2 * self._span + 1e-30)
        else:
            loudness = self._volume.loudness(self.plan.progress_remaining())
            size = min(LARGEST_NOISE * loudness, reach / self._typical_span / 2)
            size = size if exploration.noise is None else exploration.noise
            sizes = np.where(self.steps > 0, size, exploration.first_noise * loudness)
            noise = np.random.standard_normal(self.controls.shape) * sizes[:, None]
        if exploration.probability < 1:
            noise = noise * (np.random.random((len(noise), 1)) < exploration.probability)
        return noise
