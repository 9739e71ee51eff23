"""What all policies share: a controller around a Q-network, that network's target copy, and `predict`."""

import copy
import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.utils import get_parameters_by_name

from sb3_hjdqn import formats
from sb3_hjdqn.control import Controller, Memory
from sb3_hjdqn.networks.observer import Observer
from sb3_hjdqn.networks.q_network import QNetwork
from sb3_hjdqn.settings import ControlStep, check_choice
from sb3_hjdqn.soap import Soap

State = tuple[NDArray[Any], ...]

MOST_CALLS_WITHOUT_STATE = 5  # in a row, to a controller with memory


class HJDQNPolicy(BasePolicy):
    """The base of all policies. A subclass lists its `options` with their defaults, and defines `make_q_net`.

    The networks' shapes follow from the observer, so a new calibration or loaded weights build them anew.

    :param reach: hL, the longest move of the control in one step.
    :param geometry: The environment's plain data, as `geometry.read_geometry` gives them.
    :param options: What `policy_kwargs` holds.
    """

    options: ClassVar[dict[str, Any]] = {"optimizer_class": Soap, "optimizer_kwargs": None}
    is_small: ClassVar[bool] = False  # whether one CPU thread is the fastest place for its network
    action_space: spaces.Box
    observation_space: spaces.Box

    def __init__(
        self,
        observation_space: spaces.Box,
        action_space: spaces.Box,
        lr_schedule: Schedule,
        *,
        reach: float,
        control_step: ControlStep | dict[str, Any],
        geometry: dict[str, Any],
        **options: Any,
    ) -> None:
        super().__init__(observation_space, action_space)
        self.reach, self.control_step, self.geometry = reach, ControlStep.of(control_step), geometry
        self.settings, self._first_rate = self.resolve(options), lr_schedule(1)
        self.observation_size = math.prod(observation_space.shape)
        self._without_state: list[NDArray[Any]] = []
        self._build(self.first_observer(), th.device("cpu"))

    @classmethod
    def resolve(cls, options: dict[str, Any]) -> dict[str, Any]:
        """Every option with its value, which a saved model keeps whatever the defaults become."""
        for name in options:
            check_choice(f"a key of policy_kwargs for {cls.__name__}", name, *cls.options)
        resolved = copy.deepcopy(cls.options | options)
        if resolved["optimizer_kwargs"] is None:
            resolved["optimizer_kwargs"] = (
                {"betas": [0.9, 0.99], "eps": 1e-9} if resolved["optimizer_class"] is Soap else {}
            )
        return resolved

    def first_observer(self) -> Observer:
        """The one that serves before any data."""
        return Observer()

    def make_q_net(self, observer: Observer) -> QNetwork:
        raise NotImplementedError

    @property
    def q_net(self) -> QNetwork:
        return self.controller.q_net

    @property
    def observer(self) -> Observer:
        return self.controller.observer

    def _build(self, observer: Observer, device: th.device) -> None:
        self.controller = Controller(observer, self.make_q_net(observer), self.control_step).to(device).eval()
        self.q_net_target = copy.deepcopy(self.q_net).requires_grad_(False)
        self.optimizer = self.settings["optimizer_class"](
            self.q_net.parameters(), lr=self._first_rate, **self.settings["optimizer_kwargs"]
        )
        self._find_averaged()

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        weights, prefix = formats.upgrade_weights(state_dict), "controller.observer."
        arrays = {name.removeprefix(prefix): array for name, array in weights.items() if name.startswith(prefix)}
        if arrays:
            with th.random.fork_rng([]):
                self._build(Observer(**arrays), self.device)
        return super().load_state_dict(weights, *args, **kwargs)

    def confine(self, low: NDArray[Any] | float, high: NDArray[Any] | float) -> None:
        """Keep the controls within these bounds, besides those of the action space."""
        bounds = self.action_space.low.ravel(), self.action_space.high.ravel()
        for net in (self.q_net, self.q_net_target):
            net.low.copy_(th.as_tensor(np.clip(low, *bounds)))
            net.high.copy_(th.as_tensor(np.clip(high, *bounds)))

    def update_target(self, tau: float) -> None:
        """Polyak averaging, of BatchNorm's statistics too."""
        with th.no_grad():
            th._foreach_lerp_(self._averaged[1], self._averaged[0], tau)

    def _apply(self, *args: Any, **kwargs: Any) -> HJDQNPolicy:
        super()._apply(*args, **kwargs)  # a move to another device replaces the buffers
        self._find_averaged()
        return self

    def _find_averaged(self) -> None:
        nets = self.q_net, self.q_net_target
        self._averaged = [[*net.parameters(), *get_parameters_by_name(net, ["running_"])] for net in nets]

    def forward(self, observation: th.Tensor, deterministic: bool = False) -> th.Tensor:
        """The argmax of Q for each observation, in the action's own units."""
        with th.no_grad():
            controls = self.controller.argmax(self.lone_states(observation.float().flatten(1)))
        return controls.view(-1, *self.action_space.shape)

    def _predict(self, observation: th.Tensor, deterministic: bool = False) -> th.Tensor:  # type: ignore[override]
        return self(observation)

    def lone_states(self, observations: th.Tensor) -> th.Tensor:
        if self.observer.has_memory:
            raise ValueError("one observation does not reveal this plant's state: use `predict`, and pass its state on")
        return self.observer(observations)

    def predict(  # type: ignore[override]
        self,
        observation: NDArray[Any],
        state: State | None = None,
        episode_start: NDArray[Any] | None = None,
        deterministic: bool = False,
    ) -> tuple[NDArray[Any], State]:
        """The next control, and the state to pass to the next call. There is no randomness in it.

        With its state, the control moves by at most hL. Without, it is the argmax of Q.
        """
        observations, is_batch = self._as_batch(observation)
        controller = self.controller
        if controller.observer.has_memory:
            self._check_state_is_kept(observations, state is not None or np.any(episode_start))  # type: ignore[arg-type]
        with th.inference_mode():
            memory = self._memory(state, episode_start, len(observations))
            inputs = th.tensor(observations, device=memory.controls.device)
            if state is None and episode_start is None:  # nothing says that an episode starts here
                states = controller.observe(inputs, memory)
                memory = Memory(controller.argmax(states).clone(), states, memory.steps + 1)
            else:
                memory = controller.forward(inputs, memory, self.reach)[1]
        state = tuple(part.cpu().numpy() for part in (memory if self.remembers_states() else memory[:1]))
        actions = state[0].reshape(-1, *self.action_space.shape).astype(self.action_space.dtype)
        return actions if is_batch else actions[0], state

    def set_training_mode(self, mode: bool) -> None:
        """Does nothing: the update alone puts the network in training mode, and only while it needs to."""

    def remembers_states(self) -> bool:
        """Otherwise the controls are all of `predict`'s state."""
        return self.controller.observer.has_memory or self.control_step.gradient_at == "previous"

    def _memory(self, state: State | None, episode_start: Any, count: int) -> Memory:
        if state is None:
            return self.controller.blank_memory(count, self.observation_size)
        controls = np.array(state[0], np.float32)
        if controls.size != count * self.action_space.low.size or len(state) != (3 if self.remembers_states() else 1):
            raise ValueError(f"state must be what predict returned for the same {count} environment(s)")
        states, steps = (
            (np.array(part) for part in state[1:]) if len(state) > 1 else (controls, np.ones(count, np.int64))
        )
        if episode_start is not None:
            steps = np.where(episode_start, 0, steps)
        device = self.controller.q_net.low.device
        return Memory(*(th.as_tensor(part, device=device) for part in (controls.reshape(count, -1), states, steps)))

    def _check_state_is_kept(self, observations: NDArray[Any], is_kept: bool) -> None:
        if is_kept:
            self._without_state = []
        elif not any(np.array_equal(observations, earlier) for earlier in self._without_state):
            self._without_state.append(observations.copy())
        if len(self._without_state) > MOST_CALLS_WITHOUT_STATE:
            self._without_state = []
            raise ValueError(
                "one observation does not reveal this plant's state, so the controller needs its memory: loop with "
                "`action, state = model.predict(observation, state)`, or pass episode_start=True to start an episode"
            )

    def _as_batch(self, observation: Any) -> tuple[NDArray[np.float32], bool]:
        if isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], dict):
            raise ValueError("predict takes the observation alone, not the (observation, info) that reset returns")
        observations, shape = np.asarray(observation, np.float32), self.observation_space.shape
        if shape not in (observations.shape, observations.shape[1:]):
            raise ValueError(f"the model takes observations of shape {shape}, not {observations.shape}")
        if not np.isfinite(observations).all():
            raise ValueError("the observation contains NaN or infinity")
        return observations.reshape(-1, self.observation_size), observations.shape != shape

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {
            "observation_space": self.observation_space,
            "action_space": self.action_space,
            "lr_schedule": self._dummy_schedule,
            "reach": self.reach,
            "control_step": vars(self.control_step),
            "geometry": self.geometry,
            **self.settings,
        }
