"""Actor-free policies: a Q-network, its target copy, and `predict`, which takes the control step."""

import copy
import math
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.utils import get_parameters_by_name
from torch import nn

from sb3_hjdqn.buffers import Batch
from sb3_hjdqn.control import best_control, control_step
from sb3_hjdqn.encoders import CONVOLUTION, ConvolutionalEncoder, DenseEncoder, Projection
from sb3_hjdqn.geometry import grid_points
from sb3_hjdqn.q_networks import QNetwork, QuadraticNetwork
from sb3_hjdqn.settings import ControlStep, check_choice, check_number
from sb3_hjdqn.soap import Soap
from sb3_hjdqn.squares import SquaresNetwork

Memory = tuple[NDArray[Any], ...]


class HJDQNPolicy(BasePolicy):
    """The base of all policies. A subclass lists its `options` with their defaults, and defines `make_q_net`.

    :param reach: hL, the longest move of the control in one step.
    :param geometry: The environment's plain arrays, as `geometry.read_geometry` gives them.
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
        self.settings = self.resolve(options)
        self.observation_size = math.prod(observation_space.shape)
        self.q_net = self.make_q_net().eval()
        self.q_net_target = copy.deepcopy(self.q_net).requires_grad_(False)
        self.is_calibrated = False
        self._weights = list(self.q_net.parameters()), list(self.q_net_target.parameters())
        self._find_statistics()
        self.optimizer = self.settings["optimizer_class"](
            self.q_net.parameters(), lr=lr_schedule(1), **self.settings["optimizer_kwargs"]
        )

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

    def make_q_net(self) -> QNetwork:
        raise NotImplementedError

    def calibrate(self, batch: Batch) -> None:
        """Fix the network's scales from the first transitions. Later calls only add the modes that those lacked."""
        states = batch.reduced[: len(batch.controls)]
        with th.no_grad():
            if self.is_calibrated:
                self.q_net.add_modes(states, self.q_net_target)
            else:
                self.q_net.calibrate(states, batch.controls, batch.rewards, batch.steps)
                self.q_net_target.load_state_dict(self.q_net.state_dict())
        self.is_calibrated = True

    def update_target(self, tau: float) -> None:
        """Polyak averaging, of BatchNorm's statistics too."""
        with th.no_grad():
            th._foreach_lerp_(self._weights[1] + self._statistics[1], self._weights[0] + self._statistics[0], tau)

    def get_extra_state(self) -> bool:
        return self.is_calibrated

    def set_extra_state(self, state: bool) -> None:
        self.is_calibrated = state

    def _apply(self, *args: Any, **kwargs: Any) -> "HJDQNPolicy":
        super()._apply(*args, **kwargs)  # a move to another device replaces the buffers
        self._find_statistics()
        return self

    def _find_statistics(self) -> None:
        self._statistics = [get_parameters_by_name(net, ["running_"]) for net in (self.q_net, self.q_net_target)]

    def predict(  # type: ignore[override]
        self,
        observation: NDArray[Any],
        state: Memory | None = None,
        episode_start: NDArray[Any] | None = None,
        deterministic: bool = False,
    ) -> tuple[NDArray[Any], Memory]:
        """The next control, and the state to pass to the next call. There is no randomness in it.

        With its state, the control moves by at most hL. Without, it is the argmax of Q.
        """
        observations, is_batch = self._as_batch(observation)
        if state is None:
            state, starts = (None, None), None if episode_start is None else np.ones(len(observations), bool)  # type: ignore[assignment]
        else:
            starts = np.zeros(len(observations), bool)
            starts[:] = False if episode_start is None else episode_start
        controls = self.next_controls(observations, state, starts, self.reach)  # type: ignore[arg-type]
        actions = controls.reshape(-1, *self.action_space.shape).astype(self.action_space.dtype)
        memory = (controls, observations.copy()) if self.control_step.gradient_at == "previous" else (controls,)
        return actions if is_batch else actions[0], memory

    def next_controls(
        self, observations: NDArray[Any], memory: Memory, starts: NDArray[Any] | None, reach: float
    ) -> NDArray[np.float32]:
        """The greedy controls for flat observations; the argmax of Q if nothing is known of the episode."""
        with th.inference_mode():
            if starts is None or starts.all():
                if starts is not None and self.control_step.first_control == "zero":
                    return self.q_net.resting_control.repeat(len(observations), 1).cpu().numpy()
                return best_control(self.q_net, self.features(observations)).cpu().numpy().copy()
            previous = self._previous_controls(memory[0], len(observations))
            features = self.features(memory[1] if self.control_step.gradient_at == "previous" else observations)
            start = th.from_numpy(previous).to(features.device)
            controls = control_step(self.q_net, features, start, reach, self.control_step.stop_at_peak)[0].cpu().numpy()
        if starts.any():
            controls[starts] = self.next_controls(observations[starts], memory, starts[starts], reach)
        return controls

    def features(self, observations: NDArray[Any]) -> th.Tensor:
        q_net = self.q_net
        return q_net.encode(q_net.reduce(th.tensor(observations, device=q_net.low.device)))

    def set_training_mode(self, mode: bool) -> None:
        """Does nothing: the update alone puts the network in training mode, and only while it needs to."""

    def _predict(self, observation: th.Tensor, deterministic: bool = False) -> th.Tensor:  # type: ignore[override]
        features = self.q_net.encode(self.q_net.reduce(observation.float().flatten(1)))
        return best_control(self.q_net, features).view(-1, *self.action_space.shape)

    def _as_batch(self, observation: Any) -> tuple[NDArray[np.float32], bool]:
        if isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], dict):
            raise ValueError("predict takes the observation alone, not the (observation, info) that reset returns")
        observations, shape = np.asarray(observation, np.float32), self.observation_space.shape
        if shape not in (observations.shape, observations.shape[1:]):
            raise ValueError(f"the model takes observations of shape {shape}, not {observations.shape}")
        if not np.isfinite(observations).all():
            raise ValueError("the observation contains NaN or infinity")
        return observations.reshape(-1, self.observation_size), observations.shape != shape

    def _previous_controls(self, controls: Any, count: int) -> NDArray[np.float32]:
        controls = np.array(controls, np.float32)
        if controls.size != count * self.action_space.low.size:
            raise ValueError(f"state must be what predict returned for the same {count} environment(s)")
        return controls.reshape(count, -1)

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


class MlpPolicy(HJDQNPolicy):
    """For any Box environment.

    Options: `features`, the most numbers that an observation is reduced to; `net_arch` and `activation_fn` of
    the MLP; `outputs`, the number of squares that Q sums; `initialisation`, "pca", "hybrid" or "random".
    """

    is_small = True
    options: ClassVar[dict[str, Any]] = HJDQNPolicy.options | {
        "features": 32,
        "net_arch": [64, 64],
        "activation_fn": nn.SiLU,
        "outputs": 32,
        "initialisation": "pca",
    }

    def make_q_net(self) -> QNetwork:
        settings = self.settings
        check_choice("initialisation", settings["initialisation"], "pca", "hybrid", "random")
        if not isinstance(settings["net_arch"], (list, tuple)):
            raise ValueError(f"net_arch must list the Q-network's layer widths, not {settings['net_arch']!r}")
        for name, value in [("features", settings["features"]), ("outputs", settings["outputs"])]:
            check_number(name, value, 1, whole=True)
        for width in settings["net_arch"]:
            check_number("a width in net_arch", width, 1, whole=True)
        encoder = self.make_encoder(self.observation_size, settings["features"], settings["initialisation"])
        head = [settings[name] for name in ("net_arch", "outputs", "activation_fn", "initialisation")]
        return SquaresNetwork(self.action_space, encoder, *head)

    def make_encoder(self, size: int, features: int, initialisation: str) -> Projection:
        return (DenseEncoder if size > features else Projection)(size, features, initialisation)


class QuadraticPolicy(HJDQNPolicy):
    """A Q that is linear in its weights: one for each monomial up to degree 2 in the control and `features`."""

    is_small = True
    options: ClassVar[dict[str, Any]] = HJDQNPolicy.options | {"features": 16}

    def make_q_net(self) -> QNetwork:
        check_number("features", self.settings["features"], 1, whole=True)
        return QuadraticNetwork(self.action_space, Projection(self.observation_size, self.settings["features"], "pca"))


class PDECnnPolicy(MlpPolicy):
    """For a field observed on a grid, on a mesh or at sensors, in one to three dimensions.

    Further options: `channels` of the convolution, and `grid_shape` for an environment that has no geometry.
    """

    options: ClassVar[dict[str, Any]] = MlpPolicy.options | {"channels": 4, "grid_shape": None}

    def make_encoder(self, size: int, features: int, initialisation: str) -> Projection:
        check_number("channels", self.settings["channels"], 0, whole=True)
        points = self._points()
        if len(points) > size or points.shape[1] not in CONVOLUTION:
            raise ValueError(
                f"PDECnnPolicy cannot place an observation of {size} values on {len(points)} points in "
                f"{points.shape[1]}D: pass the right policy_kwargs={{'grid_shape': ...}}, or use MlpPolicy"
            )
        if not self.settings["channels"]:
            return Projection(size, features, initialisation, field_size=size - size % len(points))
        return ConvolutionalEncoder(size, features, initialisation, points, self.settings["channels"])

    def _points(self) -> NDArray[Any]:
        if self.settings["grid_shape"] is None and "observation_coordinates" in self.geometry:
            points = np.asarray(self.geometry["observation_coordinates"], float)
            return points.reshape(len(points), -1)
        shape = self.settings["grid_shape"] or self.geometry.get("grid_shape")
        if shape is None and len(self.observation_space.shape) < 2:
            raise ValueError(
                "PDECnnPolicy found no grid: the environment has neither `observation_coordinates` nor "
                "`grid_shape`. Pass policy_kwargs={'grid_shape': ...}, or use MlpPolicy"
            )
        return grid_points(tuple(shape or self.observation_space.shape))
