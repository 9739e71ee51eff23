"""Q-networks. Each is `z = encode(reduce(y))` and then `q(z, u)`, so that ∇uQ touches only the last part."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

import torch as th
from gymnasium import spaces
from numpy.typing import NDArray
from torch import nn

from sb3_hjdqn.encoders import OFFSET_DOMINATES, Projection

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

    def add_modes(self, observations: th.Tensor, twin: Self) -> None:
        """Let unused features follow what later data show, here and in `twin`."""

    def reduce(self, observations: th.Tensor) -> th.Tensor:
        """The part of the encoder that only `calibrate` and `add_modes` change."""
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

    def fitting(self) -> AbstractContextManager[Any]:
        """Surrounds a whole update."""
        return th.no_grad()

    def tape(self, reduced: th.Tensor) -> "Tape":
        return Tape(self, reduced)

    def level(self, gamma: float, episodic: bool) -> float:
        """Q's constant."""
        return 0.0

    def level_decay(self, discounts: NDArray[Any], spans: NDArray[Any], episodic: bool) -> NDArray[Any] | float:
        """`(1 − discount)` times Q's constant, over transitions whose discounted steps sum to `spans`."""
        return 0.0

    def level_backward(
        self, slopes: NDArray[Any] | None, discounts: NDArray[Any], spans: NDArray[Any], episodic: bool
    ) -> None:
        """Set the gradient of the constant's weights, from the loss's slopes in `level_decay`. None fixes them."""

    def pull_to_origin(self, strength: float) -> float:
        """Add to the gradient that of a penalty on moving Q's peak away from y = 0, u = 0. Returns the penalty."""
        return 0.0


class Tape:
    """The pass that an update fits, recorded by autograd."""

    def __init__(self, net: QNetwork, reduced: th.Tensor) -> None:
        self.net = net
        with th.enable_grad():
            self._features = net.encode(reduced)
        self.features = self._features.detach()

    def values(self, controls: th.Tensor) -> th.Tensor:
        """At the first `len(controls)` states."""
        with th.enable_grad(), self.net.learning():
            self._values = self.net(self._features[: len(controls)], controls)
        return self._values.detach()

    def backward(self, slopes: th.Tensor) -> None:
        """Set the weights' gradients, from the loss's slopes in the values."""
        self.net.zero_grad()
        self._values.backward(slopes)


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
        if spread <= 1e-3 * best.abs():  # a constant reward is all of Q, and is its own scale
            self.steady_reward.copy_(best.sign())
        elif best > 0 or -best > OFFSET_DOMINATES * spread:
            self.reward_baseline.copy_(best)
        self.steps_per_decision.copy_(steps.median())
        self.reward_scale.fill_(((rates - self.reward_baseline).abs().mean() * self.steps_per_decision).item() or 1)

    def add_modes(self, observations: th.Tensor, twin: Self) -> None:
        self.encoder.add_modes(observations)
        twin.encoder.basis.copy_(self.encoder.basis)
        twin.encoder.misses_much = self.encoder.misses_much

    def reduce(self, observations: th.Tensor) -> th.Tensor:
        return self.encoder.reduce(observations)

    def encode(self, reduced: th.Tensor) -> th.Tensor:
        return self.encoder.forward(reduced)

    def inputs(self, features: th.Tensor, control: th.Tensor) -> th.Tensor:
        return th.cat([(control - self.control_centre) * self.control_scale, features], dim=1)

    def level(self, gamma: float, episodic: bool) -> float:
        if episodic:
            return VALUE_SCALE * self.offset.item()
        return self._steady_reward_per_step() / (1 - gamma) if gamma < 1 else 0.0

    def level_decay(self, discounts: NDArray[Any], spans: NDArray[Any], episodic: bool) -> NDArray[Any]:
        if episodic:
            return VALUE_SCALE * self.offset.item() * (1 - discounts)
        return self._steady_reward_per_step() * spans

    def level_backward(
        self, slopes: NDArray[Any] | None, discounts: NDArray[Any], spans: NDArray[Any], episodic: bool
    ) -> None:
        self.offset.grad = self.steady_reward.grad = None
        if slopes is not None:
            weight = self.offset if episodic else self.steady_reward
            factors = VALUE_SCALE * (1 - discounts) if episodic else spans / self.steps_per_decision.item()
            weight.grad = weight.new_tensor(slopes.dot(factors))

    def pull_to_origin(self, strength: float) -> float:
        bias = self.bias
        distance = th.linalg.vector_norm(bias).item()
        if distance > 1e-30 and bias.grad is not None:
            bias.grad.add_(bias, alpha=strength / distance)
        return strength * distance

    def _steady_reward_per_step(self) -> float:
        baseline = self.reward_baseline.item() / self.reward_scale.item()
        return baseline + self.steady_reward.item() / self.steps_per_decision.item()


class QuadraticNetwork(ScaledNetwork):
    """`Q = level + xᵀWx + bᵀx` for x = (u, z): linear in its weights."""

    def __init__(self, action_space: spaces.Box, encoder: Projection) -> None:
        super().__init__(action_space, encoder)
        self.weights = nn.Parameter(-0.01 * th.eye(self.input_size))
        self.bias = nn.Parameter(th.zeros(self.input_size))

    def forward(self, features: th.Tensor, control: th.Tensor) -> th.Tensor:
        inputs = self.inputs(features, control)
        return (th.addmm(self.bias, inputs, self.weights) * inputs).sum(dim=1, keepdim=True) * VALUE_SCALE
