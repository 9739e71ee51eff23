"""The loss of one update. The default, Algorithm 10 and the other fitting methods are all settings of it."""

from typing import NamedTuple

import torch as th
from torch.nn import functional

from sb3_hjdqn.buffers import Batch
from sb3_hjdqn.control import control_step
from sb3_hjdqn.defaults import DECISIONS_AHEAD
from sb3_hjdqn.policies import HJDQNPolicy
from sb3_hjdqn.settings import Update

HUBER_WIDTH = 0.3
# An error is measured against its own reward plus these shares of the mean reward and of Q.
MEAN_REWARD_SHARE, VALUE_SHARE = 0.02, 0.02


class Fit(NamedTuple):
    loss: th.Tensor
    errors: th.Tensor
    values: th.Tensor
    gradient_norms: th.Tensor


def bellman_fit(policy: HJDQNPolicy, batch: Batch, update: Update, gamma: float, episodic: bool) -> Fit:
    """The error of `Q(y, u) = r + γᵏ Q(y', u')`, where u' is one control step of length k·hL from u."""
    online, frozen, step = policy.q_net, policy.q_net_target, policy.control_step
    count = len(batch.controls)
    rewards = batch.rewards / online.reward_scale
    decay = gamma ** batch.steps.double()
    discounts = decay.float() * batch.continues
    spans = ((1 - decay) / (1 - gamma)).float() if gamma < 1 else batch.steps
    features = online.encode(batch.reduced)

    with th.no_grad():
        steering = slice(count, None) if step.gradient_at == "newest" else slice(count)
        if update.method == "td":
            law, law_features = online, features[steering].detach()
        else:
            law, law_features = frozen, frozen.encode(batch.reduced[steering])
        reach = policy.reach * batch.steps
        next_controls, gradient_norms = control_step(law, law_features, batch.controls, reach, step.stop_at_peak)
        critic = online if update.method == "policy_iteration" else frozen
        next_values = critic(critic.encode(batch.reduced[count:]), next_controls)

    with online.learning():
        if update.residual:
            values, online_next = online(features, th.cat([batch.controls, next_controls])).split(count)
            next_values = next_values.add(online_next - online_next.detach(), alpha=update.residual)
        else:
            values = online(features[:count], batch.controls)
    targets = th.addcmul(rewards - online.level_decay(discounts, spans, episodic), discounts, next_values)

    if batch.follows is not None:
        # The λ-return: each later transition adds its own error, discounted and decayed.
        with th.no_grad():
            own_errors = targets - critic(critic.encode(batch.reduced[:count]), batch.controls)
            own_errors, links, explored = (x.view_as(batch.follows) for x in (own_errors, discounts, batch.explored))
            links = update.trace_decay * links[:-1] * batch.follows[1:]
            if update.cut_traces:
                links = links * (1 - explored[1:])
            later_errors = (links.cumprod(dim=0) * own_errors[1:]).sum(dim=0)
        targets, values, rewards, spans, decay = (
            x[: len(batch.indices)] for x in (targets, values, rewards, spans, decay)
        )
        targets = targets + later_errors

    sizes = (rewards - spans * (online.reward_baseline / online.reward_scale)).abs()
    if update.value_cap is not None and gamma < 1:
        # Where the limits on the control cannot stop an unstable state, the true Q is −∞. Chasing it wrecks the rest.
        floors = (sizes + sizes.mean()) * (-update.value_cap * (1 / (1 - decay)).float().clamp_min(DECISIONS_AHEAD))
        targets = th.maximum(targets, th.minimum(values.detach(), floors))
    errors = targets - values
    if update.loss == "relative":  # costs span orders of magnitude, and the small ones decide the final approach
        errors = errors / (sizes + (MEAN_REWARD_SHARE * sizes.mean() + 1e-12)).add_(
            values.detach().abs(), alpha=VALUE_SHARE
        )
        losses = functional.huber_loss(errors, th.zeros_like(errors), reduction="none", delta=HUBER_WIDTH)
    else:
        losses = errors.square()
    loss = (losses if batch.weights is None else losses * batch.weights).mean()
    return Fit(loss + update.origin_prior * online.distance_from_origin(), errors, values, gradient_norms)
