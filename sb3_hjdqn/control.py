"""The control step, written once for acting and for the target, and the controller that takes it.

Controls are in the action's own units.
"""

from typing import NamedTuple

import torch as th
from torch import nn

from sb3_hjdqn.networks.observer import Observer
from sb3_hjdqn.networks.q_network import QNetwork
from sb3_hjdqn.settings import ControlStep
from sb3_hjdqn.tracing import branch, repeat

TINY = 1e-30
ARGMAX_ITERATIONS = 30
ARGMAX_TOLERANCE = 1e-3  # of the range of the controls that matter


def control_step(
    q_net: QNetwork, features: th.Tensor, control: th.Tensor, reach: th.Tensor | float, stop_at_peak: bool
) -> tuple[th.Tensor, th.Tensor]:
    """Move each control by up to `reach` along ∇uQ, within the bounds. Returns the new controls and ‖∇uQ‖.

    Call it without gradient recording. `reach` is a number or a column.
    """
    value, gradient = q_net.value_and_gradient(features, control)
    if stop_at_peak:  # a component that presses against its bound would only use up the step
        gradient = gradient.masked_fill(control == th.where(gradient > 0, q_net.high, q_net.low), 0)
    norm = th.linalg.vector_norm(gradient, dim=1, keepdim=True, dtype=th.float64).float()
    move = gradient / norm.clamp_min(TINY) * reach
    if stop_at_peak:
        # The parabola through Q's value and slope here and its value after the full step.
        rise = norm * reach
        bend = 2 * (value + rise - q_net.forward(features, control + move))
        move = move * (rise / th.maximum(bend, rise))
    return th.clamp(control + move.masked_fill(move.isnan(), 0), q_net.low, q_net.high), norm


def within_reach(control: th.Tensor, centre: th.Tensor, reach: th.Tensor) -> th.Tensor:
    """The nearest control that is at most `reach` from `centre`."""
    distance = th.linalg.vector_norm(control - centre, dim=1, keepdim=True)
    return th.lerp(centre, control, reach / th.maximum(distance, reach))


def best_control(q_net: QNetwork, features: th.Tensor) -> th.Tensor:
    """argmax_u Q, by control steps from zero. A step that lowers Q is withdrawn and halved."""
    size = 2 * q_net.span.square().mean().sqrt()
    tolerance = ARGMAX_TOLERANCE * size

    def goes_on(control: th.Tensor, value: th.Tensor, reach: th.Tensor, count: th.Tensor) -> th.Tensor:
        return (reach.sum() > 0) & (count < ARGMAX_ITERATIONS)

    def climb(control: th.Tensor, value: th.Tensor, reach: th.Tensor, count: th.Tensor) -> tuple[th.Tensor, ...]:
        candidate = control_step(q_net, features, control, reach, stop_at_peak=True)[0]
        moving = th.linalg.vector_norm(candidate - control, dim=1, keepdim=True) > tolerance
        candidate_value = q_net.forward(features, candidate)
        better = candidate_value >= value
        control, value = th.where(better, candidate, control), th.where(better, candidate_value, value)
        return control, value, th.where(better, reach, reach / 2) * moving, count + 1

    control = features.new_zeros(features.shape[0], 1) + q_net.resting_control
    value = q_net.forward(features, control)
    reach, count = th.zeros_like(value) + size / 4, th.zeros_like(size)
    return repeat(control, value, reach, count, step=climb, as_long_as=goes_on)[0]


class Memory(NamedTuple):
    """What a controller carries from step to step, with a row for each environment. Zeros start an episode."""

    controls: th.Tensor
    states: th.Tensor  # at which those controls were applied
    steps: th.Tensor  # taken in the episode


class Controller(nn.Module):
    """`(observations, memory) → (controls, memory)`, for `predict`, exploration and the export alike."""

    def __init__(self, observer: Observer, q_net: QNetwork, rule: ControlStep) -> None:
        super().__init__()
        self.observer, self.q_net, self.rule = observer, q_net, rule

    def forward(self, observations: th.Tensor, memory: Memory, reach: float) -> tuple[th.Tensor, Memory]:
        """:param reach: hL, the longest move of the control."""
        states = self.observe(observations, memory)
        controls = self.steer(states, memory, reach)
        return controls, Memory(controls, states, memory.steps + 1)

    def observe(self, observations: th.Tensor, memory: Memory) -> th.Tensor:
        observer = self.observer
        if observer.has_memory:
            return observer.filtered(observations, memory.states, memory.controls, memory.steps)
        return observer.forward(observations)

    def steer(self, states: th.Tensor, memory: Memory, reach: float) -> th.Tensor:
        q_net, rule = self.q_net, self.rule
        features = q_net.encoder.forward(memory.states if rule.gradient_at == "previous" else states)
        controls = control_step(q_net, features, memory.controls, reach, rule.stop_at_peak)[0]

        def starting_at(first: th.Tensor) -> th.Tensor:
            return th.where(memory.steps[:, None] > 0, controls, first)

        if rule.first_control == "zero":
            return starting_at(q_net.resting_control)
        return branch(memory.steps.min(), lambda: controls, lambda: starting_at(self.argmax(states)))

    def argmax(self, states: th.Tensor) -> th.Tensor:
        return best_control(self.q_net, self.q_net.encoder(states))

    def blank_memory(self, count: int, observation_size: int) -> Memory:
        low, width = self.q_net.low, self.observer.features + self.observer.details or observation_size
        return Memory(low.new_zeros(count, len(low)), low.new_zeros(count, width), low.new_zeros(count, dtype=th.int64))
