"""The loss of one update, and its gradient. The default, Algorithm 10 and the other methods are all settings of it.

What has one number per transition is computed in NumPy, whose calls cost a third of PyTorch's.
"""

from typing import Any, NamedTuple

import numpy as np
import torch as th
from numpy.typing import NDArray

from sb3_hjdqn.buffers import Batch
from sb3_hjdqn.control import control_step, within_reach
from sb3_hjdqn.policies import HJDQNPolicy
from sb3_hjdqn.settings import Update

HUBER_WIDTH = 0.3
# An error is measured against its own reward plus these shares of the mean reward and of Q.
MEAN_REWARD_SHARE, VALUE_SHARE = 0.02, 0.02
SHORTEST_CAP_HORIZON = 250  # decisions

Column = NDArray[Any]


class Task(NamedTuple):
    """What Q is the value of."""

    gamma: float
    hold: int = 1
    episodic: bool = False  # whether episodes terminate
    has_gains: bool = True  # whether any reward is positive


class Fit(NamedTuple):
    loss: float
    errors: Column
    values: Column
    next_controls: th.Tensor
    gradient_norms: th.Tensor


@np.errstate(all="ignore")  # an overflow ends in a loss that is not finite, which the caller reports
def bellman_fit(policy: HJDQNPolicy, batch: Batch, update: Update, task: Task) -> Fit:
    """Fit `Q(y, u) = r + γᵏ Q(y', u')`, where u' is one control step of length k·hL from u.

    Leaves the loss's gradient in the online network. Call it within that network's `fitting`.
    """
    online, frozen, step = policy.q_net, policy.q_net_target, policy.control_step
    gamma, hold, episodic, has_gains = task
    count, drawn = len(batch.controls), len(batch.indices)
    reward_scale, steps = online.reward_scale.item(), _column(batch.steps)
    rewards, decay = _column(batch.rewards) / reward_scale, gamma**steps
    continues = _column(batch.continues)
    discounts = decay * continues
    spans = (1 - decay) / (1 - gamma) if gamma < 1 else steps
    # Q is the value of holding a control for `hold` steps. The few other transitions, from the probe or cut short by
    # a time limit, contradict it, and the network would bend to fit them.
    usable = (steps == hold) | (continues == 0)
    tape = online.tape(batch.reduced)

    steering = slice(count, None) if step.gradient_at == "newest" else slice(count)
    if update.method == "td":
        law, law_features = online, tape.features[steering]
    else:
        law, law_features = frozen, frozen.encode(batch.reduced[steering])
    reach = policy.reach * batch.steps
    start = batch.next_controls if update.resume_search else batch.controls
    next_controls, gradient_norms = control_step(law, law_features, start, reach, step.stop_at_peak)
    if update.resume_search:
        next_controls = within_reach(next_controls, batch.controls, reach)
    critic = online if update.method == "policy_iteration" else frozen
    next_values = _column(critic.forward(critic.encode(batch.reduced[count:]), next_controls))
    targets = rewards - online.level_decay(discounts, spans, episodic) + discounts * next_values
    if batch.follows is not None:
        own_errors = targets - _column(critic.forward(critic.encode(batch.reduced[:count]), batch.controls))
        targets = targets[:drawn] + _later_errors(batch, own_errors * usable, discounts, update)
        rewards, spans, decay, discounts = (column[:drawn] for column in (rewards, spans, decay, discounts))
    fitted = tape.values(th.cat([batch.controls, next_controls]) if update.residual else batch.controls)
    values = _column(fitted)[:drawn]

    sizes = abs(rewards - spans * (online.reward_baseline.item() / reward_scale))
    mean_size, uncapped = sizes.sum() / drawn, targets
    if update.value_cap is not None and gamma < 1:
        # Where the limits on the control cannot stop an unstable state, the true Q is −∞. Chasing it wrecks the rest.
        floors = (sizes + mean_size) * (-update.value_cap * np.maximum(1 / (1 - decay), SHORTEST_CAP_HORIZON))
        targets = np.maximum(targets, np.minimum(values, floors))
    errors = (targets - values) * usable[:drawn]
    if update.loss == "relative":  # costs span orders of magnitude, and the small ones decide the final approach
        units = sizes + (MEAN_REWARD_SHARE * mean_size + 1e-12) + VALUE_SHARE * abs(values)
        errors = errors / units
        clipped = np.minimum(np.maximum(errors, -HUBER_WIDTH), HUBER_WIDTH)
        losses, slopes = clipped * (errors - clipped / 2), clipped / units
    else:
        losses, slopes = errors**2, 2 * errors
    weights = 1 / drawn if batch.weights is None else _column(batch.weights) / drawn

    # `slopes` are those of the loss in the errors. A capped target is a constant.
    slopes = slopes * weights
    target_slopes = slopes * (targets == uncapped)
    value_slopes = np.zeros((len(fitted), 1), np.float32)
    value_slopes[:drawn, 0] = -slopes
    if update.residual:
        value_slopes[count : count + drawn, 0] = update.residual * discounts * target_slopes
    tape.backward(th.from_numpy(value_slopes).to(fitted.device))
    # An episodic task of costs alone needs no constant in Q. A free one drifts up, and the rest of Q must cancel it.
    online.level_backward(-target_slopes if has_gains or not episodic else None, discounts, spans, episodic)
    penalty = online.pull_to_origin(update.origin_prior)
    return Fit(float((losses * weights).sum()) + penalty, errors, values, next_controls, gradient_norms)


def _column(tensor: th.Tensor) -> Column:
    return tensor.cpu().numpy().astype(float).ravel()


def _later_errors(batch: Batch, own_errors: Column, discounts: Column, update: Update) -> Column:
    """What the λ-return adds to the one-step target: each later transition's own error, discounted and decayed."""
    assert batch.follows is not None
    own_errors, discounts, follows, explored = (
        column.reshape(-1, len(batch.indices))
        for column in (own_errors, discounts, _column(batch.follows), _column(batch.explored))
    )
    links = update.trace_decay * discounts[:-1] * follows[1:]
    if update.cut_traces:
        links = links * (1 - explored[1:])
    return (links.cumprod(axis=0) * own_errors[1:]).sum(axis=0)
