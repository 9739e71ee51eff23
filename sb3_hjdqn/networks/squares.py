"""The default Q-network."""

from collections.abc import Callable
from itertools import pairwise

import torch as th
from gymnasium import spaces
from torch import nn
from torch.nn import functional

from sb3_hjdqn.networks.encoders import uniform_weights
from sb3_hjdqn.networks.q_network import VALUE_SCALE, ScaledNetwork


class SquaresNetwork(ScaledNetwork):
    """`Q = level − ‖f(z, u)‖²`, with `f = linear + MLP`.

    The linear part alone is exact for a linear-quadratic problem, so the MLP starts near zero.
    """

    def __init__(
        self,
        action_space: spaces.Box,
        features: int,
        encoder: nn.Module | None,
        net_arch: list[int],
        outputs: int,
        activation_fn: type[nn.Module],
        inputs: int | None = None,
    ) -> None:
        """:param inputs: Of f, if they are not the control and the features."""
        super().__init__(action_space, features, encoder)
        self.activation = activation_fn()
        # One matrix feeds both the linear part and the first hidden layer. Its bias is the only one,
        # so that f(0, 0) = 0 wherever that bias is zero.
        self.widths = [outputs, *net_arch[:1]]
        first = uniform_weights((inputs or self.input_size) + 1, sum(self.widths)).detach()
        first[:, :outputs] *= 0.1
        self.first, self.bias = nn.Parameter(first[:-1].clone()), nn.Parameter(first[-1].clone())
        shapes = list(pairwise([*net_arch, outputs]))
        self.layers = nn.ParameterList(
            uniform_weights(*shape, gain=0.01 if depth == len(shapes) else 1) for depth, shape in enumerate(shapes, 1)
        )
        self._layers = list(self.layers)  # a ParameterList is slow to iterate

    def forward(self, features: th.Tensor, control: th.Tensor) -> th.Tensor:
        return self._value(self._outputs(features, control)[0])

    def value_and_gradient(self, features: th.Tensor, control: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """`∇uQ = −2 fᵀ ∂f/∂u` in closed form, since `predict` needs it at every step."""
        if not isinstance(self.activation, nn.SiLU):
            return super().value_and_gradient(features, control)
        f, signals = self._outputs(features, control)
        slopes = f
        for weights, signal in zip(self._layers[::-1], signals[::-1], strict=True):
            gate = th.sigmoid(signal)
            slopes = functional.linear(slopes, weights) * th.addcmul(gate, gate * signal, 1 - gate)
        slopes = self._to_controls(th.cat([f, slopes], dim=1) if signals else f)
        return self._value(f), slopes * (self.input_scale[: len(self.low)] * (-2 * VALUE_SCALE))

    def initialise(self, rule: Callable[[th.Tensor, th.Tensor, int], th.Tensor], examples: th.Tensor) -> None:
        """Give the hidden layers a rule's weights, scaled to signals of size 1 on the examples of `Scales`."""
        controls, features, rewards = examples.tensor_split([len(self.low), -1], dim=1)
        signal = self.inputs(features, controls)
        rewards = rewards.repeat_interleave(len(signal) // len(rewards))  # a local Q has a row for each patch
        for weights in [self.first[:, self.widths[0] :], *self._layers[:-1]] if self._layers else []:
            weights.copy_(rule(signal, rewards, weights.shape[1]))
            weights /= (signal @ weights).square().mean().sqrt().clamp_min(1e-6)
            signal = self.activation(signal @ weights)

    def make_headroom(self, room: float, gamma: float) -> None:
        """The level is Q's ceiling, and Q is flat there. So it rises, and one square takes the rise off again."""
        self.bias[0] = (room / VALUE_SCALE) ** 0.5
        self.offset.add_(room / VALUE_SCALE)
        self.steady_reward.add_(room * (1 - gamma) * self.hold)

    def _outputs(self, features: th.Tensor, control: th.Tensor) -> tuple[th.Tensor, list[th.Tensor]]:
        """f, and what enters each activation."""
        linear, *signals = th.addmm(self.bias, self.inputs(features, control), self.first).split_with_sizes(
            self.widths, 1
        )
        for weights in self._layers:
            signals.append(self.activation.forward(signals[-1]) @ weights)
        return (linear + signals.pop() if signals else linear), signals

    def _value(self, f: th.Tensor) -> th.Tensor:
        return f.square().sum(dim=1, keepdim=True) * -VALUE_SCALE

    def _to_controls(self, slopes: th.Tensor) -> th.Tensor:
        """From slopes in the first layer's outputs to those in the scaled controls."""
        return functional.linear(slopes, self.first[: len(self.low)])

    def _take_squares(self, factor: th.Tensor, bias: th.Tensor) -> float:
        spare = (0, self.widths[0] - len(bias))
        self.first[:, : self.widths[0]] = functional.pad(factor, spare)
        self.bias[: self.widths[0]] = functional.pad(bias, spare)
        for last in self._layers[-1:]:
            last.zero_()
        return 0.0
