"""Q-learning must not leave its start worse, so the two controllers are tried on the same episodes."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sb3_hjdqn.base_policy import HJDQNPolicy, State
from sb3_hjdqn.collecting import Step

SHARE, LARGEST_SHARE = 0.04, 0.125  # of a run's steps, for each controller
FEWEST_STEPS = 50


def trial_steps(budget: int, episode_steps: int, n_envs: int) -> int:
    """For each controller and environment: whole episodes if the budget allows, and 0 if it allows too few steps."""
    steps = min(
        math.ceil(SHARE * budget / n_envs / episode_steps) * episode_steps, int(LARGEST_SHARE * budget / n_envs)
    )
    return steps if steps >= FEWEST_STEPS else 0


class Contender:
    """An `Actor` that acts as `predict` does, and sums the rewards of each episode."""

    def __init__(self, policy: HJDQNPolicy, n_envs: int) -> None:
        self.policy, self.failed = policy, False
        self.steps = np.zeros(n_envs, np.int64)
        self._state: State | None = None
        self._returns = [[0.0] for _ in range(n_envs)]  # the last is that of the open episode

    def act(self, observations: NDArray[Any], action_noise: Any) -> NDArray[Any]:
        actions, self._state = self.policy.predict(observations, self._state, self.steps == 0)
        return actions

    def record(self, step: Step) -> None:
        self.steps = np.where(step.ended, 0, self.steps + 1)
        for returns, reward, ended in zip(self._returns, step.rewards, step.ended, strict=True):
            returns[-1] += float(reward)
            returns += [0.0] * bool(ended)

    def is_far(self) -> NDArray[np.bool_]:
        """Never: the cost of running away counts against it in full."""
        return np.zeros(len(self.steps), bool)

    def abandon(self, worst_reward: float | None) -> None:
        self.failed, self.steps[:] = True, 0

    def beats(self, other: Contender) -> bool:
        """Over the episodes that both have finished, or else over the first."""
        if self.failed or other.failed:
            return not self.failed
        lead = 0.0
        for ours, theirs in zip(self._returns, other._returns, strict=True):
            count = max(min(len(ours), len(theirs)) - 1, 1)
            lead += sum(ours[:count]) - sum(theirs[:count])
        return lead > 0
