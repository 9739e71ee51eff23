"""How loud exploration is, where no linear model can tell which size of noise matters."""

from typing import Any

import numpy as np
import torch as th
from numpy.typing import NDArray

from sb3_hjdqn.networks.q_network import QNetwork

LAST_PRICE = 0.005  # of the mean cost
QUIETEST = 0.05
MEMORY = 0.999  # a step


class Volume:
    """The noise falls during a run, from its full size to that whose price by the learned Q is small beside the cost.

    Until a price has been noted, it stays at its full size.
    """

    def __init__(self) -> None:
        self._loudness, self._best_reward = 1.0, -np.inf
        self._cost, self._full_price = 0.0, 0.0  # fading sums over the steps

    def loudness(self, progress_remaining: float) -> float:
        last = np.sqrt(LAST_PRICE * self._cost / self._full_price) if self._full_price > 0 else 1.0
        self._loudness = float(np.clip(last, QUIETEST, 1) ** (1 - max(progress_remaining, 0)))
        return self._loudness

    def note_rewards(self, rewards: NDArray[Any]) -> None:
        self._best_reward = max(self._best_reward, float(rewards.max()))
        self._cost = MEMORY * self._cost + self._best_reward - float(rewards.sum()) / len(rewards)
        self._full_price *= MEMORY

    def note_price(self, q_net: QNetwork, states: th.Tensor, greedy: NDArray[Any], noisy: NDArray[Any]) -> None:
        controls = th.tensor(np.vstack([greedy, noisy]), device=states.device)
        of_greedy, of_noisy = q_net(q_net.encoder(states).repeat(2, 1), controls).chunk(2)
        self._full_price += (q_net.reward_scale * (of_greedy - of_noisy).mean()).item() / self._loudness**2
