"""The policies whose observer and scales come from the data."""

from collections.abc import Sequence
from typing import Any, ClassVar, cast

import numpy as np
import torch as th
from gymnasium import spaces
from numpy.typing import NDArray
from scipy import sparse
from torch import nn

from sb3_hjdqn.base_policy import HJDQNPolicy
from sb3_hjdqn.calibration import Scales
from sb3_hjdqn.calibration.cells import cell_basis
from sb3_hjdqn.calibration.linear_model import Quadratic
from sb3_hjdqn.calibration.modes import Modes
from sb3_hjdqn.lattice import FEWEST_ACTUATORS
from sb3_hjdqn.layout import Field, Layout, grid_points, layout_if_stated, stated_layout, with_lattice
from sb3_hjdqn.networks.encoders import CONVOLUTION, ConvolutionalEncoder, DenseEncoder
from sb3_hjdqn.networks.initialisation import FROM_DATA
from sb3_hjdqn.networks.local import LocalNetwork
from sb3_hjdqn.networks.observer import Observer
from sb3_hjdqn.networks.q_network import QNetwork, QuadraticNetwork, ScaledNetwork
from sb3_hjdqn.networks.squares import SquaresNetwork
from sb3_hjdqn.settings import check_choice, check_number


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

    def adopt(self, scales: Scales, hold: int, gamma: float) -> None:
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

    Further options: `net_arch` and `activation_fn` of the MLP; `outputs`, the number of squares that Q sums;
    `headroom`, how far a model-free Q can rise at once, in typical rewards of a hold.
    """

    options: ClassVar[dict[str, Any]] = CalibratedPolicy.options | {
        "net_arch": [64, 64],
        "activation_fn": nn.SiLU,
        "outputs": 32,
        "headroom": 0,
    }
    initialisations = ("identified", "pca", "random", *FROM_DATA)
    q_net: SquaresNetwork

    def make_q_net(self, observer: Observer) -> QNetwork:
        net_arch, outputs = self.settings["net_arch"], self.settings["outputs"]
        if not isinstance(net_arch, (list, tuple)):
            raise ValueError(f"net_arch must list the Q-network's layer widths, not {net_arch!r}")
        check_number("outputs", outputs, 1, whole=True)
        check_number("headroom", self.settings["headroom"])
        for width in net_arch:
            check_number("a width in net_arch", width, 1, whole=True)
        if self.settings["initialisation"] == "identified":  # a quadratic Q takes as many squares as it has inputs
            outputs = max(outputs, observer.features + self.action_space.low.size)
        encoder = self.make_encoder(observer) if observer.details else None
        return SquaresNetwork(
            self.action_space, observer.features, encoder, list(net_arch), outputs, self.settings["activation_fn"]
        )

    def adopt(self, scales: Scales, hold: int, gamma: float) -> None:
        super().adopt(scales, hold, gamma)
        with th.no_grad():
            if rule := FROM_DATA.get(self.settings["initialisation"]):
                self.q_net.initialise(rule, th.tensor(scales.examples, dtype=th.float32, device=self.device))
            if self.settings["headroom"]:
                self.q_net.make_headroom(self.settings["headroom"], gamma)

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
