"""The Q-networks of the thesis."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import torch as th
from gymnasium import spaces
from torch import nn
from torch.nn import functional

from sb3_hjdqn.networks.q_network import QNetwork


def _dense(*widths: int) -> nn.Sequential:
    layers = [layer for shape in pairwise(widths) for layer in (nn.Linear(*shape), nn.ReLU())]
    return nn.Sequential(*layers, nn.Linear(widths[-1], 1))


class ConcatenatingNetwork(QNetwork):
    """Table 5: the state and the control, side by side, into an MLP."""

    def __init__(self, action_space: spaces.Box, observation_size: int, net_arch: list[int]) -> None:
        super().__init__(action_space)
        self.dense = _dense(observation_size + len(self.low), *net_arch)

    def forward(self, features: th.Tensor, control: th.Tensor) -> th.Tensor:
        return self.dense(th.cat([features, control], dim=1))


class TwoChannelNetwork(QNetwork):
    """Tables 6 (1D) and 9 (2D): the state and the actuator field `Σ u_i 1_i` as the two channels of an image.

    :param running_statistics: Whether BatchNorm acts on those, and not on the statistics of the one image.
    """

    profiles: th.Tensor

    def __init__(
        self, action_space: spaces.Box, grid_shape: tuple[int, ...], profiles: Any, running_statistics: bool
    ) -> None:
        super().__init__(action_space)
        self.register_buffer("profiles", th.tensor(profiles, dtype=th.float32).contiguous())
        self._image_shape = (1, *grid_shape)[-2:]  # a 1D grid is an image of one row
        if len(grid_shape) == 1:
            blocks, widths = [(nn.Conv2d(2, 4, (1, 3), stride=(1, 2)), nn.MaxPool2d((1, 2)))], (128, 64)
        else:
            blocks = [(nn.Conv2d(2, 6, 6), nn.MaxPool2d(2)), (nn.Conv2d(6, 16, 5), nn.MaxPool2d(2))]
            widths = (120, 84)
        layers: list[nn.Module] = []
        for convolution, pooling in blocks:  # ReLU and max-pooling commute, and pooling first leaves it less to do
            normalisation = Normalisation(convolution.out_channels, track_running_stats=running_statistics)
            layers += [convolution, normalisation, pooling, nn.ReLU()]
        self.first, self.rest = blocks[0][0], nn.Sequential(*layers[1:], nn.Flatten())
        self.eval()
        try:
            self.dense = _dense(self.rest(self.first(th.zeros(1, 2, *self._image_shape))).shape[1], *widths)
        except (RuntimeError, ValueError) as error:
            raise ValueError(f"a grid of shape {grid_shape} is too small for the published network") from error
        self._last_pass: tuple[Any, ...] = (None, None, None)

    def forward(self, features: th.Tensor, control: th.Tensor) -> th.Tensor:
        (at_features, at_control, value), self._last_pass = self._last_pass, (None, None, None)
        if features is at_features and control is at_control:
            return value
        return self.dense(self.rest(self._first_maps(features, control)))

    def value_and_gradient(self, features: th.Tensor, control: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """Algorithm 10 takes ∇uQ at the very point that it then fits, so an update keeps this pass for that."""
        if not self.training:
            return super().value_and_gradient(features, control)
        with th.enable_grad():
            variable = control.clone().requires_grad_()
            value = self(features, variable)
            self._last_pass = features, control, value
            return value.detach(), th.autograd.grad(value.sum(), variable, retain_graph=True)[0]

    def _first_maps(self, features: th.Tensor, control: th.Tensor) -> th.Tensor:
        """The convolution is linear, so it is applied to each profile once, which spares ∇uQ the way back."""
        first, images = self.first, (-1, 1, *self._image_shape)
        for_state, for_profiles = first.weight.split(1, dim=1)
        if self.training:  # in this order, the kernel's gradient takes an eighth of the time
            for_state = for_state.clone(memory_format=th.channels_last)
        of_state = functional.conv2d(features.view(images), for_state, first.bias, first.stride)
        of_profiles = functional.conv2d(self.profiles.view(images), for_profiles, None, first.stride)
        return th.addmm(of_state.flatten(1), control, of_profiles.flatten(1)).view(of_state.shape)

    @contextmanager
    def learning(self) -> Iterator[None]:
        was_training = self.training
        try:
            self.train()
            yield
        finally:
            self.train(was_training)


class Normalisation(nn.BatchNorm2d):
    """Without running statistics, each image outside an update is a batch of its own."""

    def forward(self, input: th.Tensor) -> th.Tensor:
        if self.training or self.track_running_stats:
            return super().forward(input)
        return functional.group_norm(input, self.num_features, self.weight, self.bias, self.eps)
