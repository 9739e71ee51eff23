"""Q-networks. Each is `z = encode(reduce(y))` and then `q(z, u)`, so that ∇uQ touches only the last part."""

from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise
from typing import Any

import torch as th
from gymnasium import spaces
from torch import nn
from torch.nn import functional

from sb3_hjdqn.encoders import OFFSET_DOMINATES, Projection, uniform_weights

VALUE_SCALE = 25.0  # a typical Q, in rewards of one decision


class QNetwork(nn.Module):
    """`Q = reward_scale · forward(encode(reduce(y)), u)` plus a constant. Subclasses define at least `forward`."""

    low: th.Tensor
    high: th.Tensor
    reward_scale: th.Tensor
    reward_baseline: th.Tensor  # per step; subtracted before the size of a reward is judged

    def __init__(self, action_space: spaces.Box) -> None:
        super().__init__()
        self.register_buffer("low", th.tensor(action_space.low, dtype=th.float32).flatten())
        self.register_buffer("high", th.tensor(action_space.high, dtype=th.float32).flatten())
        self.register_buffer("reward_scale", th.ones(()))
        self.register_buffer("reward_baseline", th.zeros(()))

    @property
    def resting_control(self) -> th.Tensor:
        """Zero, or the nearest control within the bounds."""
        return th.zeros_like(self.low).clamp(self.low, self.high)

    def calibrate(self, observations: th.Tensor, controls: th.Tensor, rewards: th.Tensor, steps: th.Tensor) -> None:
        """Fix the scales, once, from the first transitions."""

    def reduce(self, observations: th.Tensor) -> th.Tensor:
        """The part of the encoder that never changes after `calibrate`."""
        return observations

    def encode(self, reduced: th.Tensor) -> th.Tensor:
        return reduced

    def forward(self, features: th.Tensor, control: th.Tensor) -> th.Tensor:
        """A column of values."""
        raise NotImplementedError

    def value_and_gradient(self, features: th.Tensor, control: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """`forward` and its gradient in the control, also under `no_grad` and `inference_mode`."""
        with th.inference_mode(False), th.enable_grad():
            control = control.clone().requires_grad_()
            value = self(features.clone(), control)
            return value.detach(), th.autograd.grad(value.sum(), control, materialize_grads=True)[0]

    def learning(self) -> AbstractContextManager[None]:
        """Surrounds the pass that is fitted. Elsewhere, each row's value must not depend on the rest of its batch."""
        return nullcontext()

    def level_decay(self, discounts: th.Tensor, spans: th.Tensor, episodic: bool) -> th.Tensor | float:
        """`(1 − discount)` times Q's constant, over transitions whose discounted steps sum to `spans`."""
        return 0.0

    def level(self, gamma: float, episodic: bool) -> float:
        """Q's constant."""
        return 0.0

    def distance_from_origin(self) -> th.Tensor | float:
        """The size of the weights that move Q's peak away from y = 0, u = 0."""
        return 0.0


class ScaledNetwork(QNetwork):
    """What the default networks share: scales measured on the first data, an encoder, and a learned constant."""

    control_centre: th.Tensor
    control_scale: th.Tensor
    steps_per_decision: th.Tensor
    bias: nn.Parameter

    def __init__(self, action_space: spaces.Box, encoder: Projection) -> None:
        super().__init__(action_space)
        self.encoder, self.input_size = encoder, len(self.low) + encoder.features
        half_range = (self.high - self.low) / 2
        self.register_buffer("control_centre", self.resting_control)
        self.register_buffer("control_scale", th.where(half_range > 0, 1 / half_range, 0))
        self.register_buffer("steps_per_decision", th.ones(()))
        # The constant of an endless task is 1/(1 − γ) times its steady reward, too far for the optimiser to
        # walk. So that is learned as a reward per decision, and only an episodic task's as it stands.
        self.steady_reward, self.offset = nn.Parameter(th.zeros(())), nn.Parameter(th.zeros(()))

    def calibrate(self, observations: th.Tensor, controls: th.Tensor, rewards: th.Tensor, steps: th.Tensor) -> None:
        self.encoder.calibrate(observations)
        rates = rewards / steps
        best, spread = rates.max(), rates.max() - rates.min()
        if spread > 1e-3 * best.abs() and (best > 0 or -best > OFFSET_DOMINATES * spread):
            self.reward_baseline.copy_(best)
        self.steps_per_decision.copy_(steps.median())
        self.reward_scale.fill_(((rates - self.reward_baseline).abs().mean() * self.steps_per_decision).item() or 1)

    def reduce(self, observations: th.Tensor) -> th.Tensor:
        return self.encoder.reduce(observations)

    def encode(self, reduced: th.Tensor) -> th.Tensor:
        return self.encoder.forward(reduced)

    def inputs(self, features: th.Tensor, control: th.Tensor) -> th.Tensor:
        return th.cat([(control - self.control_centre) * self.control_scale, features], dim=1)

    def level_decay(self, discounts: th.Tensor, spans: th.Tensor, episodic: bool) -> th.Tensor:
        return VALUE_SCALE * self.offset * (1 - discounts) if episodic else self._steady_reward_per_step() * spans

    def level(self, gamma: float, episodic: bool) -> float:
        if episodic:
            return VALUE_SCALE * self.offset.item()
        return self._steady_reward_per_step().item() / (1 - gamma) if gamma < 1 else 0.0

    def distance_from_origin(self) -> th.Tensor:
        return th.linalg.vector_norm(self.bias)

    def _steady_reward_per_step(self) -> th.Tensor:
        return th.addcdiv(self.reward_baseline / self.reward_scale, self.steady_reward, self.steps_per_decision)


class QuadraticNetwork(ScaledNetwork):
    """`Q = level + xᵀWx + bᵀx` for x = (u, z): linear in its weights."""

    def __init__(self, action_space: spaces.Box, encoder: Projection) -> None:
        super().__init__(action_space, encoder)
        self.weights = nn.Parameter(-0.01 * th.eye(self.input_size))
        self.bias = nn.Parameter(th.zeros(self.input_size))

    def forward(self, features: th.Tensor, control: th.Tensor) -> th.Tensor:
        inputs = self.inputs(features, control)
        return (th.addmm(self.bias, inputs, self.weights) * inputs).sum(dim=1, keepdim=True) * VALUE_SCALE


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
        # One matrix feeds both the linear part and the first hidden layer. Its bias is the only one,
        # so that f(0, 0) = 0 wherever that bias is zero.
        self._widths = [outputs, *net_arch[:1]]
        first = uniform_weights(self.input_size + 1, sum(self._widths)).detach()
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
            for weights in [self.first[:, self._widths[0] :], *list(self.layers)[:-1]]:
                weights.copy_(nn.init.orthogonal_(th.empty(weights.shape)))
                weights /= (signal @ weights).square().mean().sqrt().clamp_min(1e-6)
                signal = self.activation(signal @ weights)

    def forward(self, features: th.Tensor, control: th.Tensor) -> th.Tensor:
        return self._evaluate(features, control)[0]

    def value_and_gradient(self, features: th.Tensor, control: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        if not isinstance(self.activation, nn.SiLU):
            return super().value_and_gradient(features, control)
        # Autograd's bookkeeping would cost more than these few products.
        value, f, hidden = self._evaluate(features, control)
        gradient = f
        for weights, signal in zip(self._layer_weights()[::-1], hidden[::-1], strict=True):
            gradient = th.ops.aten.silu_backward.default(functional.linear(gradient, weights), signal)
        gradient = th.cat([f, gradient], dim=1) if hidden else f
        gradient = functional.linear(gradient, self.first[: control.shape[1]])
        return value, gradient * self.control_scale * (-2 * VALUE_SCALE)

    def _layer_weights(self) -> list[Any]:
        return list(self.layers._parameters.values())  # iterating a ParameterList itself is far slower

    def _evaluate(self, features: th.Tensor, control: th.Tensor) -> tuple[th.Tensor, th.Tensor, list[th.Tensor]]:
        """The value, f, and what enters each activation."""
        f, *hidden = th.addmm(self.bias, self.inputs(features, control), self.first).split_with_sizes(self._widths, 1)
        if hidden:
            for weights in self._layer_weights():
                hidden.append(self.activation.forward(hidden[-1]) @ weights)
            f = f + hidden.pop()
        return (f * f).sum(dim=1, keepdim=True) * -VALUE_SCALE, f, hidden
