"""Actor-free policies: a controller around a Q-network, that network's target copy, and `predict`."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, cast

import numpy as np
import torch as th
from gymnasium import spaces
from numpy.typing import NDArray
from scipy import sparse
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.utils import get_parameters_by_name
from torch import nn

from sb3_hjdqn import formats
from sb3_hjdqn.calibration import Scales
from sb3_hjdqn.calibration.cells import cell_basis
from sb3_hjdqn.calibration.linear_model import Quadratic
from sb3_hjdqn.calibration.modes import Modes
from sb3_hjdqn.control import Controller, Memory
from sb3_hjdqn.lattice import FEWEST_ACTUATORS
from sb3_hjdqn.layout import Field, Layout, grid_points, layout_if_stated, stated_layout, with_lattice
from sb3_hjdqn.networks.encoders import CONVOLUTION, ConvolutionalEncoder, DenseEncoder
from sb3_hjdqn.networks.initialisation import FROM_DATA
from sb3_hjdqn.networks.local import LocalNetwork
from sb3_hjdqn.networks.observer import Observer
from sb3_hjdqn.networks.q_network import QNetwork, QuadraticNetwork, ScaledNetwork
from sb3_hjdqn.networks.squares import SquaresNetwork
from sb3_hjdqn.settings import ControlStep, check_choice, check_number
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
        state = tuple(part.cpu().numpy() for part in (memory if self._remembers_states() else memory[:1]))
        actions = state[0].reshape(-1, *self.action_space.shape).astype(self.action_space.dtype)
        return actions if is_batch else actions[0], state

    def set_training_mode(self, mode: bool) -> None:
        """Does nothing: the update alone puts the network in training mode, and only while it needs to."""

    def _remembers_states(self) -> bool:
        """Otherwise the controls are all of `predict`'s state."""
        return self.controller.observer.has_memory or self.control_step.gradient_at == "previous"

    def _memory(self, state: State | None, episode_start: Any, count: int) -> Memory:
        if state is None:
            return self.controller.blank_memory(count, self.observation_size)
        controls = np.array(state[0], np.float32)
        if controls.size != count * self.action_space.low.size or len(state) != (3 if self._remembers_states() else 1):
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


class CalibratedPolicy(HJDQNPolicy):
    """A policy whose observer and scales come from the data.

    Options: `features`, the most modes that an observation is reduced to; `initialisation`, one of `initialisations`.
    """

    is_small = True
    options: ClassVar[dict[str, Any]] = HJDQNPolicy.options | {"features": 64, "initialisation": "identified"}
    initialisations: ClassVar[tuple[str, ...]] = ("identified", "pca")
    q_net: ScaledNetwork

    def first_observer(self) -> Observer:
        check_number("features", self.settings["features"], 1, whole=True)
        check_choice("initialisation", self.settings["initialisation"], *self.initialisations)
        size, self.layout = self.observation_size, self.read_layout()
        return Observer(
            centre=np.zeros(size), scale=np.ones(size), basis=np.eye(size, min(size, self.settings["features"]))
        )

    def read_layout(self) -> Layout:
        return layout_if_stated(self.observation_size, self.geometry)

    def adopt(self, scales: Scales, hold: int) -> None:
        """New networks, on these scales."""
        self._build(self.make_observer(scales), self.device)
        with th.no_grad():
            self.q_net.take_scales(scales, hold)
        self.q_net_target.load_state_dict(self.q_net.state_dict())

    def make_observer(self, scales: Scales) -> Observer:
        arrays = scales.modes._asdict()
        if scales.kalman is not None:
            arrays |= scales.kalman._asdict()
        elif scales.too_few_modes or self.settings["initialisation"] in ("hybrid", "random"):
            arrays |= self.resampling()
        return Observer(**arrays)

    def start_from(self, q: Quadratic, gamma: float) -> None:
        """Make the online network this Q."""
        with th.no_grad():
            self.q_net.start_from(q, gamma)
            for name, weights in self.q_net.encoder.named_parameters():
                if name != "kernel":  # the encoder adds nothing yet
                    weights.zero_()

    def resampling(self) -> dict[str, NDArray[Any]]:
        """What an observer needs, to show the encoder what the modes miss. Empty if there is no encoder."""
        return {}


class QuadraticPolicy(CalibratedPolicy):
    """A Q that is linear in its weights: one for each monomial up to degree 2 in the control and the state."""

    def make_q_net(self, observer: Observer) -> QNetwork:
        return QuadraticNetwork(self.action_space, observer.features)


class MlpPolicy(CalibratedPolicy):
    """For any Box environment.

    Further options: `net_arch` and `activation_fn` of the MLP; `outputs`, the number of squares that Q sums.
    """

    options: ClassVar[dict[str, Any]] = CalibratedPolicy.options | {
        "net_arch": [64, 64],
        "activation_fn": nn.SiLU,
        "outputs": 32,
    }
    initialisations = ("identified", "pca", "random", *FROM_DATA)
    q_net: SquaresNetwork

    def make_q_net(self, observer: Observer) -> QNetwork:
        net_arch, outputs = self.settings["net_arch"], self.settings["outputs"]
        if not isinstance(net_arch, (list, tuple)):
            raise ValueError(f"net_arch must list the Q-network's layer widths, not {net_arch!r}")
        check_number("outputs", outputs, 1, whole=True)
        for width in net_arch:
            check_number("a width in net_arch", width, 1, whole=True)
        if self.settings["initialisation"] == "identified":  # a quadratic Q takes as many squares as it has inputs
            outputs = max(outputs, observer.features + self.action_space.low.size)
        encoder = self.make_encoder(observer) if observer.details else None
        return SquaresNetwork(
            self.action_space, observer.features, encoder, list(net_arch), outputs, self.settings["activation_fn"]
        )

    def adopt(self, scales: Scales, hold: int) -> None:
        super().adopt(scales, hold)
        if rule := FROM_DATA.get(self.settings["initialisation"]):
            with th.no_grad():
                self.q_net.initialise(rule, th.tensor(scales.examples, dtype=th.float32, device=self.device))
            self.update_target(1)

    def resampling(self) -> dict[str, NDArray[Any]]:
        return (
            DenseEncoder.resampling(self.observation_size) if self.observation_size > self.settings["features"] else {}
        )

    def make_encoder(self, observer: Observer) -> nn.Module:
        return DenseEncoder(observer.features, observer.details)


class PDECnnPolicy(MlpPolicy):
    """For fields observed on a grid, on a mesh or at sensors, in one to three dimensions.

    Where many like actuators cover the domain, Q may be local: one term, summed over a patch around each.

    Further options: `patch`, its cells along each axis, or 0 for no local Q; `patch_arch`, the widths of the term's
    layers and outputs; `channels` of the global Q's convolution; `grid_shape` for an environment that has no geometry.
    """

    options: ClassVar[dict[str, Any]] = MlpPolicy.options | {
        "channels": 4,
        "grid_shape": None,
        "patch": None,
        "patch_arch": [64, 32, 8],
    }

    def read_layout(self) -> Layout:
        check_number("channels", self.settings["channels"], 0, whole=True)
        _check_patch(self.settings["patch"], self.settings["patch_arch"])
        geometry, shape = self.geometry, self.settings["grid_shape"]
        if shape is not None:
            geometry = geometry | {"observation_layout": None}
        if shape is None and "observation_coordinates" in geometry:
            points = np.asarray(geometry["observation_coordinates"], float)
            points = points.reshape(len(points), -1)
        elif shape := shape or geometry.get("grid_shape"):
            points = grid_points(tuple(shape))
        elif len(self.observation_space.shape) > 1 + (stacked := geometry.get("frames", 1) > 1):
            points = grid_points(self.observation_space.shape[stacked:])
        elif "observation_layout" in geometry:
            points = None
        else:
            raise ValueError(
                "PDECnnPolicy found no grid: the environment has neither `observation_coordinates` nor "
                "`grid_shape`. Pass policy_kwargs={'grid_shape': ...}, or use MlpPolicy"
            )
        layout = stated_layout(self.observation_size, geometry, points)
        if _dimension(layout.fields) not in CONVOLUTION:
            raise ValueError(f"PDECnnPolicy cannot place an observation in {_dimension(layout.fields)}D: use MlpPolicy")
        if self.settings["patch"] == 0:
            return layout
        return with_lattice(layout, geometry, self.action_space.low, self.action_space.high)

    def make_observer(self, scales: Scales) -> Observer:
        modes = scales.modes
        return self._local_observer(modes) if sparse.issparse(modes.basis) else super().make_observer(scales)

    def _local_observer(self, modes: Modes) -> Observer:
        lattice, basis = self.layout.lattice, sparse.coo_array(modes.basis)
        assert lattice is not None
        return Observer(
            centre=modes.centre,
            scale=modes.scale,
            cells=basis.col,
            sources=basis.row,
            weights=basis.data,
            neighbours=lattice.neighbours(self.settings["patch"]),
            places=lattice.places(),
        )

    def moved_to(
        self, observation_space: spaces.Box, action_space: spaces.Box, geometry: dict[str, Any]
    ) -> PDECnnPolicy:
        """This local Q on a ring of another length, or on another mesh."""
        if not self.observer.is_local:
            raise ValueError(
                "the environment has other points or actuators than the model was trained on. Only a local Q can "
                "move: to get one on any plant, train with policy_kwargs={'initialisation': 'pca'}"
            )
        arguments = self._get_constructor_parameters()
        arguments.update(observation_space=observation_space, action_space=action_space, geometry=geometry)
        moved = type(self)(**arguments)
        if moved.layout.lattice is None or self.layout.lattice is None:
            raise ValueError(
                f"the model's Q is local, so it needs {FEWEST_ACTUATORS} or more like actuators that cover the domain "
                "evenly, and at least as many observed points"
            )
        self.layout.lattice.check_repeats(moved.layout.lattice)
        before, now = (
            [float(each.low.flat[0]), float(each.high.flat[0])] for each in (self.action_space, action_space)
        )
        if before != now:
            raise ValueError(f"the model was trained with the bounds {before}, not {now}")
        entries = moved.layout.counterparts(self.layout)
        centre, scale = (each.cpu().numpy()[entries] for each in (self.observer.centre, self.observer.scale))
        moved._build(moved._local_observer(Modes(centre, scale, cell_basis(moved.layout))), self.device)
        for ours, theirs in ((self.q_net, moved.q_net), (self.q_net_target, moved.q_net_target)):
            cast(LocalNetwork, theirs).take_over(cast(LocalNetwork, ours))
        moved.optimizer.load_state_dict(self.optimizer.state_dict())
        return moved

    def make_q_net(self, observer: Observer) -> QNetwork:
        if not observer.is_local:
            return super().make_q_net(observer)
        *hidden, outputs = self.settings["patch_arch"]
        return LocalNetwork(self.action_space, observer, hidden, outputs, self.settings["activation_fn"])

    def resampling(self) -> dict[str, NDArray[Any]]:
        placed = [field for field in self.layout.fields if field.points is not None]
        return ConvolutionalEncoder.resampling(placed, _dimension(placed)) if self.settings["channels"] else {}

    def make_encoder(self, observer: Observer) -> nn.Module:
        dimension = _dimension(self.layout.fields)
        return ConvolutionalEncoder(observer.features, observer.details, dimension, self.settings["channels"])


def _check_patch(width: Any, arch: Any) -> None:
    if width is not None:
        check_number("patch", width, 0, whole=True)
        if width and width % 2 == 0:
            raise ValueError(f"patch must be odd, since an actuator is at its middle, or 0 for no local Q, not {width}")
    if not isinstance(arch, (list, tuple)) or not arch:
        raise ValueError(f"patch_arch must list the local term's layer widths and then its outputs, not {arch!r}")
    for each in arch:
        check_number("a width in patch_arch", each, 1, whole=True)


def _dimension(fields: Sequence[Field]) -> int:
    return np.asarray(fields[0].points).shape[1]
