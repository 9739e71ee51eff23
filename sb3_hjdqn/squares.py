"""The default Q-network. Its derivatives are written out: autograd's bookkeeping costs more than these products."""

from contextlib import AbstractContextManager
from itertools import pairwise
from typing import Any

import torch as th
from gymnasium import spaces
from torch import nn
from torch.nn import functional

from sb3_hjdqn.encoders import Projection, silu_backward, uniform_weights
from sb3_hjdqn.q_networks import VALUE_SCALE, ScaledNetwork, Tape


class SquaresNetwork(ScaledNetwork):
    """`Q = level − ‖f(z, u)‖²`, with `f = linear + MLP`.

    The linear part alone is exact for a linear-quadratic problem, so the MLP starts near zero.
    """

    def __init__(
        self,
        action_space: spaces.Box,
        encoder: Projection,
        net_arch: list[int],
        outputs: int,
        activation_fn: type[nn.Module],
        initialisation: str,
    ) -> None:
        super().__init__(action_space, encoder)
        self.activation, self._initialisation = activation_fn(), initialisation
        self._knows_derivatives = activation_fn is nn.SiLU
        # One matrix feeds both the linear part and the first hidden layer. Its bias is the only one,
        # so that f(0, 0) = 0 wherever that bias is zero.
        self.widths = [outputs, *net_arch[:1]]
        first = uniform_weights(self.input_size + 1, sum(self.widths)).detach()
        first[:, :outputs] *= 0.1
        self.first, self.bias = nn.Parameter(first[:-1].clone()), nn.Parameter(first[-1].clone())
        shapes = list(pairwise([*net_arch, outputs]))
        self.layers = nn.ParameterList(
            uniform_weights(*shape, gain=0.01 if depth == len(shapes) else 1) for depth, shape in enumerate(shapes, 1)
        )

    def calibrate(self, observations: th.Tensor, controls: th.Tensor, rewards: th.Tensor, steps: th.Tensor) -> None:
        super().calibrate(observations, controls, rewards, steps)
        if self._initialisation == "hybrid" and self.layers:
            signal = self.inputs(self.encode(self.reduce(observations)), controls)
            for weights in [self.first[:, self.widths[0] :], *list(self.layers)[:-1]]:
                weights.copy_(nn.init.orthogonal_(th.empty(weights.shape)))
                weights /= (signal @ weights).square().mean().sqrt().clamp_min(1e-6)
                signal = self.activation(signal @ weights)

    def forward(self, features: th.Tensor, control: th.Tensor) -> th.Tensor:
        return _Pass(self, features, control).values

    def value_and_gradient(self, features: th.Tensor, control: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        if not self._knows_derivatives:
            return super().value_and_gradient(features, control)
        forward = _Pass(self, features, control)
        gradient = functional.linear(forward.backward(forward.f)[0], self.first[: control.shape[1]])
        return forward.values, gradient.mul_(self.control_scale * (-2 * VALUE_SCALE))

    def fitting(self) -> AbstractContextManager[Any]:
        return th.inference_mode() if self._knows_derivatives else super().fitting()

    def tape(self, reduced: th.Tensor) -> Tape:
        return _SquaresTape(self, reduced) if self._knows_derivatives else super().tape(reduced)


class _Pass:
    """One evaluation, with what enters each activation (`signals`) and each weight matrix (`inputs`)."""

    def __init__(self, net: SquaresNetwork, features: th.Tensor, control: th.Tensor) -> None:
        self.inputs = [net.inputs(features, control)]
        self.layers: list[Any] = list(net.layers._parameters.values())  # a ParameterList is slow to iterate
        f, *self.signals = th.addmm(net.bias, self.inputs[0], net.first).split_with_sizes(net.widths, 1)
        activate = net.activation.forward
        for weights in self.layers:
            self.inputs.append(activate(self.signals[-1]))
            self.signals.append(self.inputs[-1].mm(weights))
        self.f = self.signals.pop().add_(f) if self.layers else f
        self.values = (self.f * self.f).sum(dim=1, keepdim=True).mul_(-VALUE_SCALE)

    def backward(self, slopes: th.Tensor) -> list[th.Tensor]:
        """From the slopes in f, those in the product with each weight matrix, first to last."""
        found = [slopes]
        for weights, signal in zip(self.layers[::-1], self.signals[::-1], strict=True):
            found.append(silu_backward(functional.linear(found[-1], weights), signal))
        if self.layers:
            found[-1] = th.cat([slopes, found[-1]], dim=1)
        return found[::-1]


class _SquaresTape(Tape):
    net: SquaresNetwork

    def __init__(self, net: SquaresNetwork, reduced: th.Tensor) -> None:
        self.net = net
        self.features, self._encoder_backward = net.encoder.trace(reduced)

    def values(self, controls: th.Tensor) -> th.Tensor:
        self._pass = _Pass(self.net, self.features[: len(controls)], controls)
        return self._pass.values

    def backward(self, slopes: th.Tensor) -> None:
        net, forward = self.net, self._pass
        found = forward.backward(forward.f * (slopes * (-2 * VALUE_SCALE)))
        for weights, inputs, outputs in zip([net.first, *forward.layers], forward.inputs, found, strict=True):
            weights.grad = inputs.t().mm(outputs)
        net.bias.grad = found[0].sum(dim=0)
        if self._encoder_backward is not None:
            self._encoder_backward(functional.linear(found[0], net.first[-self.features.shape[1] :]))
