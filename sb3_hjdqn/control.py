"""The control step, written once for acting and for the target. Controls are in the action's own units."""

import torch as th

from sb3_hjdqn.q_networks import QNetwork

TINY = 1e-30
ARGMAX_ITERATIONS = 30
ARGMAX_TOLERANCE = 1e-3  # of the action range


def control_step(
    q_net: QNetwork, features: th.Tensor, control: th.Tensor, reach: th.Tensor | float, stop_at_peak: bool
) -> tuple[th.Tensor, th.Tensor]:
    """Move each control by up to `reach` along ∇uQ, within the bounds. Returns the new controls and ‖∇uQ‖.

    Call it without gradient recording. `reach` is a number or a column.
    """
    value, gradient = q_net.value_and_gradient(features, control)
    if stop_at_peak:  # a component that presses against its bound would only use up the step
        gradient = gradient * (control != th.where(gradient > 0, q_net.high, q_net.low))
    norm = th.linalg.vector_norm(gradient, dim=1, keepdim=True, dtype=th.float64).float()
    move = gradient / norm.clamp_min(TINY) * reach
    if stop_at_peak:
        # The parabola through Q's value and slope here and its value after the full step.
        rise = norm * reach
        bend = 2 * (value + rise - q_net.forward(features, control + move))
        move = move * (rise / th.maximum(bend, rise))
    return th.clamp(control + move.nan_to_num_(0, 0, 0), q_net.low, q_net.high), norm


def within_reach(control: th.Tensor, centre: th.Tensor, reach: th.Tensor) -> th.Tensor:
    """The nearest control that is at most `reach` from `centre`."""
    distance = th.linalg.vector_norm(control - centre, dim=1, keepdim=True)
    return th.lerp(centre, control, reach / th.maximum(distance, reach))


def best_control(q_net: QNetwork, features: th.Tensor) -> th.Tensor:
    """argmax_u Q, by control steps from zero. A step that lowers Q is withdrawn and halved."""
    size = (q_net.high - q_net.low).square().mean().sqrt().item()
    control = q_net.resting_control.expand(len(features), -1)
    value, reach = q_net.forward(features, control), th.full_like(control[:, :1], size / 4)
    for _ in range(ARGMAX_ITERATIONS):
        candidate = control_step(q_net, features, control, reach, stop_at_peak=True)[0]
        moving = (candidate - control).norm(dim=1, keepdim=True) > ARGMAX_TOLERANCE * size
        candidate_value = q_net.forward(features, candidate)
        better = candidate_value >= value
        control, value = th.where(better, candidate, control), th.where(better, candidate_value, value)
        reach = th.where(better, reach, reach / 2) * moving
        if not moving.any():
            break
    return control
