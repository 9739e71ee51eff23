"""Replay of held transitions."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.buffers import BaseBuffer, ReplayBuffer
from stable_baselines3.common.type_aliases import ReplayBufferSamples
from stable_baselines3.common.vec_env import VecNormalize

from sb3_hjdqn import formats
from sb3_hjdqn.calibration import Episode
from sb3_hjdqn.networks.observer import Observer

LARGEST_CACHED = 2048  # numbers in a state
OBSERVED_AT_ONCE = 256


class Transition(NamedTuple):
    """One control, held for `steps` steps. Observations are flat and the control is in the action's own units."""

    observation: NDArray[np.float32]
    control: NDArray[np.float32]
    reward: float  # the discounted sum over the steps
    steps: int
    next_observation: NDArray[np.float32]
    terminated: bool
    explored: bool  # whether noise moved the control away from the greedy one
    filtered: NDArray[np.float32] | None = None  # a controller with memory: its states at both ends


class Batch(NamedTuple):
    """Transitions as columns. With traces, the drawn ones come first, then their successors, and so on."""

    indices: NDArray[np.int64]
    states: th.Tensor
    next_states: th.Tensor
    controls: th.Tensor
    rewards: th.Tensor
    steps: th.Tensor
    continues: th.Tensor  # 0 where the episode terminated
    explored: th.Tensor
    next_controls: th.Tensor  # the best found so far for each next state; at first, the control itself
    follows: th.Tensor | None = None  # with traces: 1 where the transition really follows the one before it
    weights: th.Tensor | None = None  # of importance

    def drawn(self) -> Batch:
        """Without the successors."""
        return Batch(self.indices, *(column[: len(self.indices)] for column in self[1:-2]), None, self.weights)  # type: ignore[call-arg]


class HeldReplayBuffer(ReplayBuffer):
    """Transitions that end at different times in different environments, added one at a time.

    `buffer_size` counts transitions. Memory follows those stored, and one observation is shared by the
    transition that ends in it and the one that starts from it.
    """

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
        self.first_fitted = 0  # the serial number from which on transitions are drawn
        self.filter_mark: float | None = None  # of the filter whose states those carry
        self._observations: list[tuple[NDArray[np.float32], ...]] = []  # at both ends, and then any filtered states
        self._open: dict[int, int | None] = {}  # by environment, what the next step given to `add` may follow
        # Columns: the control, then reward, steps, continues and explored.
        self._table = np.empty((0, self.action_dim + 4), np.float32)
        self._successors = np.empty(0, np.int64)
        self._next_controls = np.empty((0, self.action_dim), np.float32)
        self._cache: _States | None = None

    def add(
        self,
        obs: NDArray[Any],
        next_obs: NDArray[Any],
        action: NDArray[Any],
        reward: NDArray[Any],
        done: NDArray[Any],
        infos: list[dict[str, Any]],
    ) -> None:
        """As in SB3: one step of each environment. The actions are in their own units."""
        starts, ends, controls = (
            np.array(each, np.float32).reshape(len(infos), -1) for each in (obs, next_obs, action)
        )
        for env, (info, gain, ended) in enumerate(zip(infos, np.ravel(reward), np.ravel(done), strict=True)):
            start, follows = starts[env], self._open.get(env)
            if follows is not None and np.array_equal(start, self._observations[follows % self.buffer_size][1]):
                start = self._observations[follows % self.buffer_size][1]
            else:
                follows = None
            terminated = bool(ended) and not info.get("TimeLimit.truncated", False)
            serial = self.store(Transition(start, controls[env], float(gain), 1, ends[env], terminated, True), follows)
            self._open[env] = None if ended else serial

    def store(self, transition: Transition, follows: int | None = None) -> int:
        """Returns the transition's serial number, which its successor passes as `follows`."""
        if self.filter_mark is not None and transition.filtered is None:
            raise ValueError("this model fits Q on its filter's states, so only `learn` can add to its replay buffer")
        slot = self.pos
        if slot == len(self._table):
            capacity = min(max(2 * slot, 64), self.buffer_size)
            self._table, self._successors = _grown(self._table, capacity), _grown(self._successors, capacity)
            self._next_controls = _grown(self._next_controls, capacity)
        filtered = () if transition.filtered is None else transition.filtered
        self._observations[slot : slot + 1] = [(transition.observation, transition.next_observation, *filtered)]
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

    def fit_from_now(self, filter_mark: float | None) -> None:
        """Draw only the transitions that are still to come."""
        self.first_fitted, self.filter_mark = self.added, filter_mark

    @property
    def fitted(self) -> range:
        """The serial numbers that are drawn from."""
        return range(max(self.first_fitted, self.added - self.buffer_size), self.added)

    def draw(
        self, batch_size: int, observer: Observer, env: VecNormalize | None = None, trace_length: int = 1
    ) -> Batch:
        """A random batch, its observations turned into states."""
        indices, weights = self._choose(batch_size)
        chain, follows = [indices], [np.ones(batch_size, np.float32)]
        for _ in range(trace_length - 1):
            successors = self._successors[chain[-1]]
            chain.append(np.where(successors < 0, chain[-1], successors))
            follows.append(follows[-1] * (successors >= 0))
        return self.gather(np.concatenate(chain), observer, env)._replace(
            indices=indices,
            follows=self.to_torch(np.array(follows)[..., None]) if trace_length > 1 else None,
            weights=None if weights is None else self.to_torch(weights.astype(np.float32)[:, None]),
        )

    def gather(self, indices: NDArray[np.int64], observer: Observer | None, env: VecNormalize | None = None) -> Batch:
        """Without an observer, the states are the observations."""
        columns = self.to_torch(self._rows(indices, env), copy=False).split_with_sizes([self.action_dim, 1, 1, 1, 1], 1)
        fixed = observer is not None and (observer.has_memory or env is None or not env.norm_obs)
        if observer is not None and fixed and self._cached(observer):
            states = self.to_torch(self._cache.array.take(indices, axis=1), copy=False)  # type: ignore[union-attr]
        else:
            states = self._states(indices, observer, env)
        return Batch(indices, *states, *columns, self.to_torch(self._next_controls.take(indices, axis=0), copy=False))  # type: ignore[call-arg]

    def episodes(self, steps: int = 1, env: VecNormalize | None = None) -> list[Episode]:
        """The unbroken runs of transitions that span `steps` steps, oldest first, with their rewards a step."""
        slots = np.array(self.fitted, np.int64) % self.buffer_size
        slots = slots[self._table[slots, -3] == steps].tolist()
        waiting, episodes = set(slots), []
        for slot in slots:
            run = []
            while slot in waiting:
                waiting.remove(slot)
                run.append(slot)
                slot = int(self._successors[slot])
            if run:
                observations: Any = [self._observations[run[0]][0], *(self._observations[each][1] for each in run)]
                rows = self._rows(np.array(run), env).astype(float)
                observations = observations if env is None else self._normalised(np.array(observations), env)
                episodes.append(Episode(observations, rows[:, :-4], rows[:, -4] / steps))
        return episodes

    def record_next_controls(self, indices: NDArray[np.int64], controls: th.Tensor) -> None:
        self._next_controls[indices] = controls.cpu().numpy()[: len(indices)]

    def record_errors(self, indices: NDArray[np.int64], errors: th.Tensor) -> None:
        """Told the TD errors of each drawn batch."""

    def _choose(self, batch_size: int) -> tuple[NDArray[np.int64], NDArray[Any] | None]:
        return np.random.randint(self.fitted.start, self.added, size=batch_size) % self.buffer_size, None

    def _get_samples(self, batch_inds: NDArray[Any], env: VecNormalize | None = None) -> ReplayBufferSamples:
        batch = self.gather(batch_inds, None, env)
        observations, next_observations = (each.view(-1, *self.obs_shape) for each in (batch.states, batch.next_states))
        return ReplayBufferSamples(observations, batch.controls, next_observations, 1 - batch.continues, batch.rewards)

    def _rows(self, indices: NDArray[np.int64], env: VecNormalize | None) -> NDArray[np.float32]:
        rows = self._table.take(indices, axis=0)
        if env is not None and env.norm_reward:  # VecNormalize clips the reward of one step, not a hold's sum
            rows[:, -4] = env.normalize_reward(rows[:, -4] / rows[:, -3]) * rows[:, -3]
        return rows

    def _normalised(self, observations: NDArray[Any], env: VecNormalize) -> NDArray[Any]:
        return np.reshape(env.normalize_obs(observations.reshape(-1, *self.obs_shape)), observations.shape)  # type: ignore[arg-type]

    def _states(self, indices: NDArray[np.int64], observer: Observer | None, env: VecNormalize | None) -> th.Tensor:
        """At the transitions' starts and at their ends, along the first axis."""
        filtered = observer is not None and observer.has_memory
        rows = np.array([self._observations[slot][end + 2 * filtered] for end in (0, 1) for slot in indices.tolist()])
        states = self.to_torch(rows if env is None or filtered else self._normalised(rows, env), copy=False)
        return (states if observer is None or filtered else observer(states)).view(2, len(indices), -1)

    def _cached(self, observer: Observer) -> bool:
        """Bring the states up to date, unless they are too large to keep. An observer never changes, so they hold."""
        if self._cache is None or self._cache.observer is not observer:
            width = observer.features + observer.details or int(np.prod(self.obs_shape))
            self._cache = _States(observer, np.empty((2, 0, width), np.float32))
        cache = self._cache
        if cache.array.shape[2] > LARGEST_CACHED:
            return False
        if missing := len(self._table) - cache.array.shape[1]:
            cache.array = np.pad(cache.array, ((0, 0), (0, missing), (0, 0)))
        for first in range(max(cache.up_to, self.fitted.start), self.added, OBSERVED_AT_ONCE):
            slots = np.arange(first, min(first + OBSERVED_AT_ONCE, self.added)) % self.buffer_size
            cache.array[:, slots] = self._states(slots, observer, None).cpu()
        cache.up_to = self.added
        return True

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name not in ("_cache", "_next_controls", "_open")}
        state |= {"_table": self._table[: self.size()], "_successors": self._successors[: self.size()]}
        return state | {"device": "cpu", "format_version": formats.BUFFER_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(formats.upgrade_buffer(state), device=th.device("cpu"), _cache=None, _open={})
        self.has_gains = bool((self._table[:, -4] > 0).any())
        self.longest_hold = int(self._table[:, -3].max(initial=0))
        self._next_controls = self._table[:, :-4].copy()  # not stored: a few draws find them again


@dataclass
class _States:
    """What one observer makes of the stored observations, so that an update's cost does not depend on the mesh."""

    observer: Observer
    array: NDArray[np.float32]
    up_to: int = 0  # a serial number


def _grown(array: NDArray[Any], rows: int) -> NDArray[Any]:
    return np.concatenate([array, np.zeros((rows - len(array), *array.shape[1:]), array.dtype)])
