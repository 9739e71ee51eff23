"""Transitions that Q-learning makes for itself, in a model fitted to the real ones."""

from typing import NamedTuple

import numpy as np
import torch as th

from sb3_hjdqn.buffers import Batch
from sb3_hjdqn.calibration.surrogate import fit_surrogate
from sb3_hjdqn.control import best_control, control_step
from sb3_hjdqn.networks.q_network import ScaledNetwork

ROLLOUTS, HOLDS = 320, 20  # a model's errors compound, so each rollout is short and starts from a real state
DRAWS = 2  # of each rehearsed transition, before new ones are made
NOISE = 0.25  # of the span
TOLERATED_ERROR = 0.05  # as the surrogate's own; a better fit is trusted farther from its data
LARGEST_PENALTY = 10  # times a step's cost


class Steps(NamedTuple):
    """Real transitions of equal length, as columns."""

    states: th.Tensor
    controls: th.Tensor
    rewards: th.Tensor
    next_states: th.Tensor
    length: int


class Rehearsal:
    """Short rollouts of the noisy greedy controller.

    :param is_all_there_is: Whether no real steps will come to correct Q. A step beyond the data then costs extra, so
        that Q learns to turn back. Otherwise it is left out.
    """

    def __init__(self, q_net: ScaledNetwork, real: Steps, *, is_all_there_is: bool = False) -> None:
        self.q_net, self.real, self._is_all_there_is = q_net, real, is_all_there_is
        self._scale = q_net.input_scale[real.controls.shape[1] :]
        changes = (real.next_states - real.states) * self._scale
        self.surrogate = fit_surrogate(q_net.inputs(real.states, real.controls), changes, real.rewards)
        self._best_reward, self._mean_reward = real.rewards.max().clamp_min(0), real.rewards.mean()
        self._lowest, self._highest = real.next_states.aminmax(dim=0)
        self._columns: list[th.Tensor] = []
        self._draws_left = 0

    def draw(self, count: int, hold: int, gamma: float, reach: float) -> Batch:
        if self._draws_left <= 0:
            self._columns = self._roll_out(hold, gamma, reach)
            self._draws_left = DRAWS * max(len(self._columns[0]), ROLLOUTS * HOLDS // 4)
        self._draws_left -= count
        chosen = np.random.randint(len(self._columns[0]), size=count) if len(self._columns[0]) else np.arange(0)
        states, next_states, controls, rewards, next_controls = (column[chosen] for column in self._columns)
        ones = th.ones_like(rewards)
        return Batch(chosen[:0], states, next_states, controls, rewards, hold * ones, ones, ones, next_controls)

    @property
    def real_cost(self) -> float:
        """Of a step. Costs count from the best reward, or from zero if that is more."""
        return (self._best_reward - self._mean_reward).item()

    @th.no_grad()
    def mean_cost(self, starts: th.Tensor, steps: int, reach: float) -> float:
        """Of a step, in episodes from these states under the present Q.

        Beyond the data a step costs no less than the last one within them, and extra. So leaving early is dear, while
        the model's slow drift after an episode has settled is not.
        """
        states, controls, total = starts, best_control(self.q_net, starts), 0.0
        vouched_for = starts.new_full((len(starts),), self.real_cost)
        for _ in range(steps):
            states, rewards, excess = self._step(states, controls)
            controls = control_step(self.q_net, states, controls, reach, stop_at_peak=True)[0]
            costs = self._best_reward - rewards[:, 0]
            vouched_for = th.where(excess == 0, costs, vouched_for)
            total += (th.maximum(costs, vouched_for) * (1 + excess)).mean().item()
        return total / steps

    @th.no_grad()
    def _roll_out(self, hold: int, gamma: float, reach: float) -> list[th.Tensor]:
        q_net, real, rows = self.q_net, self.real, []
        chosen = np.random.randint(len(real.states), size=ROLLOUTS)
        states = real.states[chosen]
        greedy = control_step(q_net, states, real.controls[chosen], hold * reach, stop_at_peak=True)[0]
        for _ in range(HOLDS):
            controls = th.clamp(greedy + NOISE * q_net.span * th.randn_like(greedy), q_net.low, q_net.high)
            ends, rewards, excess = states, states.new_zeros(len(states), 1), states.new_zeros(len(states))
            for taken in range(0, hold, real.length):
                ends, reward, beyond = self._step(ends, controls)
                reward = reward - (self._best_reward - th.minimum(reward, self._mean_reward)) * beyond[:, None]
                rewards, excess = rewards + gamma**taken * reward, th.maximum(excess, beyond)
            greedy = control_step(q_net, ends, controls, hold * reach, stop_at_peak=True)[0]
            row = states, ends, controls, rewards, greedy
            goes_on = excess < LARGEST_PENALTY if self._is_all_there_is else excess == 0
            rows.append(row if self._is_all_there_is else tuple(column[goes_on] for column in row))
            states, greedy = ends[goes_on], greedy[goes_on]
        return [th.cat(column) for column in zip(*rows, strict=True)]

    def _step(self, states: th.Tensor, controls: th.Tensor) -> tuple[th.Tensor, th.Tensor, th.Tensor]:
        """The next states, the rewards, and how far each step lies beyond what the data vouch for."""
        changes, rewards, leverage = self.surrogate(self.q_net.inputs(states, controls))
        excess = (leverage.sqrt() * min(self.surrogate.error / TOLERATED_ERROR, 1) - 1).clamp(0, LARGEST_PENALTY)
        margin = self._highest - self._lowest  # a polynomial would soon overflow
        ends = th.clamp(states + changes / self._scale, self._lowest - margin, self._highest + margin)
        return ends, th.minimum(rewards, self._best_reward), excess[:, 0]


def joined(real: Batch, rehearsed: Batch) -> Batch:
    """The real transitions come first, as `indices` lists only them."""
    return Batch(real.indices, *(th.cat(pair) for pair in zip(real[1:-2], rehearsed[1:-2], strict=True)))
