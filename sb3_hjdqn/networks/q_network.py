"""Q-networks. Each is `z = encoder(state)` and then `q(z, u)`, so that ∇uQ touches only the last part."""

from contextlib import AbstractContextManager, nullcontext

import torch as th
from gymnasium import spaces
from torch import nn

from sb3_hjdqn.calibration import Scales
from sb3_hjdqn.calibration.linear_model import Quadratic

VALUE_SCALE = 25.0  # a typical Q, in rewards of one hold


class QNetwork(nn.Module):
    """`Q = reward_scale · (forward(encoder(state), u) + level)`. Subclasses define at least `forward`."""

    low: th.Tensor
    high: th.Tensor
    reward_scale: th.Tensor
    reward_baseline: th.Tensor  # per step; subtracted before the size of a reward is judged

    def __init__(self, action_space: spaces.Box, encoder: nn.Module | None = None) -> None:
        super().__init__()
        self.encoder = encoder or nn.Identity()
        self.register_buffer("low", th.tensor(action_space.low, dtype=th.float32).flatten())
        self.register_buffer("high", th.tensor(action_space.high, dtype=th.float32).flatten())
        self.register_buffer("reward_scale", th.ones(()))
        self.register_buffer("reward_baseline", th.zeros(()))

    @property
    def resting_control(self) -> th.Tensor:
        """Zero, or the nearest control within the bounds."""
        return th.zeros_like(self.low).clamp(self.low, self.high)

    @property
    def span(self) -> th.Tensor:
        """For each control, the part of half its range that matters."""
        return (self.high - self.low) / 2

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

    def steady_rate(self) -> th.Tensor | float:
        """The reward a step that makes up Q's constant in an endless task."""
        return 0.0

    def episodic_level(self) -> th.Tensor | float:
        """Q's constant where episodes terminate."""
        return 0.0

    def distance_from_origin(self) -> th.Tensor | float:
        """Zero if Q peaks at the origin of state and control."""
        return 0.0


class ScaledNetwork(QNetwork):
    """What the default networks share: scales from the calibration, and a learned constant."""

    input_origin: th.Tensor
    input_scale: th.Tensor
    hold: th.Tensor
    bias: nn.Parameter

    def __init__(self, action_space: spaces.Box, features: int, encoder: nn.Module | None) -> None:
        super().__init__(action_space, encoder)
        self.input_size = len(self.low) + features
        self.register_buffer("input_origin", th.cat([self.resting_control, th.zeros(features)]))
        self.register_buffer("input_scale", _reciprocal(th.cat([(self.high - self.low) / 2, th.ones(features)])))
        self.register_buffer("hold", th.ones(()))
        # The constant of an endless task is 1/(1 − γ) times its steady reward, too far for the optimiser to
        # walk. So that is learned as a reward per hold, and only an episodic task's as it stands.
        self.steady_reward, self.offset = nn.Parameter(th.zeros(())), nn.Parameter(th.zeros(()))

    @property
    def span(self) -> th.Tensor:
        return _reciprocal(self.input_scale[: len(self.low)])

    def take_scales(self, scales: Scales, hold: int) -> None:
        self.input_origin.copy_(th.as_tensor(scales.origin))
        self.input_scale.copy_(_reciprocal(th.as_tensor(scales.units)))
        self.hold.fill_(hold)
        self.reward_scale.fill_(scales.reward_size * hold)
        self.reward_baseline.fill_(0 if scales.constant_reward else scales.best_reward)
        self.steady_reward.fill_(scales.constant_reward * scales.best_reward / scales.reward_size)

    def start_from(self, q: Quadratic, gamma: float) -> None:
        """Become exactly this Q."""
        on_state_first, bias, constant = q.as_squares()
        factor = th.as_tensor(on_state_first).roll(len(self.low), dims=0)  # the control comes first here
        origin, units = self.input_origin.cpu().double(), _reciprocal(self.input_scale.cpu().double())
        size = (VALUE_SCALE * self.reward_scale.item()) ** 0.5
        left_out = self._take_squares(units[:, None] * factor / size, (th.as_tensor(bias) + origin @ factor) / size)
        rate = (constant - size**2 * left_out) * (1 - gamma) - self.reward_baseline.item()
        self.steady_reward.fill_(rate * self.hold.item() / self.reward_scale.item())
        self.offset.zero_()

    def _take_squares(self, factor: th.Tensor, bias: th.Tensor) -> float:
        """Make `forward` equal `VALUE_SCALE · (c − ‖inputs @ factor + bias‖²)`, and return c."""
        raise NotImplementedError

    def inputs(self, features: th.Tensor, control: th.Tensor) -> th.Tensor:
        return (th.cat([control, features], dim=1) - self.input_origin) * self.input_scale

    def steady_rate(self) -> th.Tensor:
        return self.reward_baseline / self.reward_scale + self.steady_reward / self.hold

    def episodic_level(self) -> th.Tensor:
        return VALUE_SCALE * self.offset

    def distance_from_origin(self) -> th.Tensor:
        return th.linalg.vector_norm(self.bias)


class QuadraticNetwork(ScaledNetwork):
    """`Q = level + xᵀWx + bᵀx` for x = (u, z): linear in its weights."""

    def __init__(self, action_space: spaces.Box, features: int) -> None:
        super().__init__(action_space, features, None)
        self.weights = nn.Parameter(-0.01 * th.eye(self.input_size))
        self.bias = nn.Parameter(th.zeros(self.input_size))

    def forward(self, features: th.Tensor, control: th.Tensor) -> th.Tensor:
        inputs = self.inputs(features, control)
        return (th.addmm(self.bias, inputs, self.weights) * inputs).sum(dim=1, keepdim=True) * VALUE_SCALE

    def _take_squares(self, factor: th.Tensor, bias: th.Tensor) -> float:
        self.weights.copy_(-factor @ factor.T)
        self.bias.copy_(-2 * factor @ bias)
        return (bias @ bias).item()


def _reciprocal(values: th.Tensor) -> th.Tensor:
    """Zero for a control whose bounds are equal."""
    return th.where(values > 0, 1 / values, 0)
