"""Replay of held transitions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.buffers import BaseBuffer, ReplayBuffer
from stable_baselines3.common.type_aliases import ReplayBufferSamples
from stable_baselines3.common.vec_env import VecNormalize

FORMAT_VERSION = 1
LARGEST_CACHED = 2048  # numbers in a reduced observation
REDUCED_AT_ONCE = 256

Reduce = Callable[[th.Tensor], th.Tensor]


class Transition(NamedTuple):
    """One control, held for `steps` steps. Observations are flat and the control is in the action's own units."""

    observation: NDArray[np.float32]
    control: NDArray[np.float32]
    reward: float  # the discounted sum over the steps
    steps: int
    next_observation: NDArray[np.float32]
    terminated: bool
    explored: bool  # whether noise moved the control away from the greedy one


class Batch(NamedTuple):
    """Transitions as columns. With traces, the sampled ones come first, then their successors, and so on."""

    indices: NDArray[np.int64]
    reduced: th.Tensor  # all first states, then all next states
    controls: th.Tensor
    rewards: th.Tensor
    steps: th.Tensor
    continues: th.Tensor  # 0 where the episode terminated
    explored: th.Tensor
    next_controls: th.Tensor  # the best found so far for each next state; at first, the control itself
    follows: th.Tensor | None  # with traces: 1 where the transition really follows the one before it
    weights: th.Tensor | None  # of importance


class HeldReplayBuffer(ReplayBuffer):
    """Transitions that end at different times in different environments, added one at a time.

    `buffer_size` counts transitions. Memory follows those stored, and one observation is shared by the
    transition that ends in it and the one that starts from it.
    """

    _reduce: Reduce | None

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        device: th.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
    ) -> None:
        # Not ReplayBuffer's own, which would allocate every slot now.
        BaseBuffer.__init__(self, buffer_size, observation_space, action_space, device, n_envs)
        self.optimize_memory_usage, self.handle_timeout_termination = False, True
        self.reset()

    def reset(self) -> None:
        super().reset()
        self.added = self.steps_added = self.longest_hold = 0
        self.episodic = self.has_gains = False  # whether any transition has terminated, or had a positive reward
        self._states: list[tuple[NDArray[np.float32], NDArray[np.float32]]] = []
        # Columns: the control, then reward, steps, continues and explored.
        self._table = np.empty((0, self.action_dim + 4), np.float32)
        self._successors = np.empty(0, np.int64)
        self._next_controls = np.empty((0, self.action_dim), np.float32)
        self.forget_reduced()

    def add(self, transition: Transition, follows: int | None = None) -> int:  # type: ignore[override]
        """Store a transition and return its serial number, which its successor passes as `follows`."""
        slot = self.pos
        if slot == len(self._table):
            capacity = min(max(2 * slot, 64), self.buffer_size)
            self._table, self._successors = _grown(self._table, capacity), _grown(self._successors, capacity)
            self._next_controls = _grown(self._next_controls, capacity)
        self._states[slot : slot + 1] = [(transition.observation, transition.next_observation)]
        self._table[slot, :-4] = self._next_controls[slot] = transition.control
        self._table[slot, -4:] = transition.reward, transition.steps, not transition.terminated, transition.explored
        self._successors[slot] = -1
        if follows is not None and self.added - follows < self.buffer_size:
            self._successors[follows % self.buffer_size] = slot
        self.episodic |= transition.terminated
        self.has_gains |= transition.reward > 0
        self.longest_hold = max(self.longest_hold, transition.steps)
        self.added, self.steps_added = self.added + 1, self.steps_added + transition.steps
        self.pos, self.full = self.added % self.buffer_size, self.added >= self.buffer_size
        return self.added - 1

    def draw(self, batch_size: int, reduce: Reduce, env: VecNormalize | None = None, trace_length: int = 1) -> Batch:
        """A random batch, its observations passed through `reduce`."""
        indices, weights = self._choose(batch_size)
        chain, follows = [indices], [np.ones(batch_size, np.float32)]
        for _ in range(trace_length - 1):
            successors = self._successors[chain[-1]]
            chain.append(np.where(successors < 0, chain[-1], successors))
            follows.append(follows[-1] * (successors >= 0))
        return self.gather(np.concatenate(chain), reduce, env)._replace(
            indices=indices,
            follows=self.to_torch(np.array(follows)[..., None]) if trace_length > 1 else None,
            weights=None if weights is None else self.to_torch(weights.astype(np.float32)[:, None]),
        )

    def gather(self, indices: NDArray[np.int64], reduce: Reduce | None, env: VecNormalize | None = None) -> Batch:
        rows = self._table.take(indices, axis=0)
        if env is not None and env.norm_reward:  # VecNormalize clips the reward of one step, not a hold's sum
            rows[:, -4] = env.normalize_reward(rows[:, -4] / rows[:, -3]) * rows[:, -3]
        columns = self.to_torch(rows, copy=False).split_with_sizes([self.action_dim, 1, 1, 1, 1], 1)
        if reduce is not None and (env is None or not env.norm_obs) and self._cache_reduced(reduce):
            reduced = self.to_torch(self._reduced.take(np.concatenate((2 * indices, 2 * indices + 1)), 0), copy=False)
        else:
            reduced = self._observations(indices, env)
            reduced = reduced if reduce is None else reduce(reduced)
        next_controls = self.to_torch(self._next_controls.take(indices, axis=0), copy=False)
        return Batch(indices, reduced, *columns, next_controls, None, None)  # type: ignore[call-arg]

    def record_next_controls(self, indices: NDArray[np.int64], controls: th.Tensor) -> None:
        self._next_controls[indices] = controls.cpu().numpy()[: len(indices)]

    def record_errors(self, indices: NDArray[np.int64], errors: NDArray[Any]) -> None:
        """Told the TD errors of each drawn batch."""

    def _choose(self, batch_size: int) -> tuple[NDArray[np.int64], NDArray[Any] | None]:
        return np.random.randint(self.size(), size=batch_size), None

    def _get_samples(self, batch_inds: NDArray[Any], env: VecNormalize | None = None) -> ReplayBufferSamples:
        batch = self.gather(batch_inds, None, env)
        observations, next_observations = batch.reduced.view(2, -1, *self.obs_shape)
        return ReplayBufferSamples(observations, batch.controls, next_observations, 1 - batch.continues, batch.rewards)

    def _observations(self, indices: NDArray[np.int64], env: VecNormalize | None) -> th.Tensor:
        states = np.array([self._states[index][end] for end in (0, 1) for index in indices.tolist()])
        if env is not None:
            states = np.reshape(env.normalize_obs(states.reshape(-1, *self.obs_shape)), states.shape)  # type: ignore[arg-type]
        return self.to_torch(states, copy=False)

    def _cache_reduced(self, reduce: Reduce) -> bool:
        """Bring the reduced observations up to date, unless they are too large to keep."""
        if reduce != self._reduce:
            width = reduce(self._observations(np.zeros(1, np.int64), None)).shape[1]
            self._reduce, self._reduced, self._reduced_up_to = reduce, np.empty((0, width), np.float32), 0
        if self._reduced.shape[1] > LARGEST_CACHED:
            return False
        if len(self._reduced) < 2 * len(self._table):
            self._reduced = _grown(self._reduced, 2 * len(self._table))
        for first in range(max(self._reduced_up_to, self.added - self.buffer_size), self.added, REDUCED_AT_ONCE):
            slots = np.arange(first, min(first + REDUCED_AT_ONCE, self.added)) % self.buffer_size
            self._reduced[np.concatenate((2 * slots, 2 * slots + 1))] = reduce(self._observations(slots, None)).cpu()
        self._reduced_up_to = self.added
        return True

    def forget_reduced(self) -> None:
        """For when the network's fixed stage has been replaced."""
        self._reduce = None
        self._reduced, self._reduced_up_to = np.empty((0, 0), np.float32), 0

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if not name.startswith(("_reduce", "_next"))}
        state |= {"_table": self._table[: self.size()], "_successors": self._successors[: self.size()]}
        return state | {"device": "cpu", "format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if (version := state.pop("format_version")) > FORMAT_VERSION:
            raise ValueError(f"it has format version {version}, newer than {FORMAT_VERSION}: upgrade sb3-hjdqn")
        vars(self).update(state, device=th.device("cpu"))
        self.has_gains = bool((self._table[:, -4] > 0).any())
        self.longest_hold = int(self._table[:, -3].max(initial=0))
        self._next_controls = self._table[:, :-4].copy()  # not stored: a few draws find them again
        self.forget_reduced()


def _grown(array: NDArray[Any], rows: int) -> NDArray[Any]:
    return np.concatenate([array, np.zeros((rows - len(array), *array.shape[1:]), array.dtype)])
