"""One update: the next control, the target and the loss.

    u' = u + hL ∇uQ / ‖∇uQ‖        target = r + γ Q(y', u')        loss = |target − Q(y, u)|²

Algorithm 10, the default and the other fitting methods are all settings of it. A transition may span k steps;
h and γ are then those of the k steps together. Rewards and values are in the network's own units.
"""

from typing import NamedTuple

import torch as th
from torch.nn import functional

from sb3_hjdqn.base_policy import HJDQNPolicy
from sb3_hjdqn.buffers import Batch
from sb3_hjdqn.control import control_step, within_reach
from sb3_hjdqn.networks.q_network import QNetwork
from sb3_hjdqn.settings import Update

HUBER_WIDTH = 0.3
# An error is measured against its own reward plus these shares of the mean reward and of Q.
MEAN_REWARD_SHARE, VALUE_SHARE = 0.02, 0.02
SHORTEST_CAP_HORIZON = 250  # holds


class DivergenceError(ValueError):
    """The loss is no longer finite. A ValueError, so that rl-zoo3's tuner prunes the trial and goes on."""


class Task(NamedTuple):
    """What Q is the value of."""

    gamma: float
    hold: int = 1
    episodic: bool = False  # whether episodes terminate
    has_gains: bool = True  # whether any reward is positive


class Fit(NamedTuple):
    loss: th.Tensor
    errors: th.Tensor
    values: th.Tensor
    next_controls: th.Tensor
    gradient_norms: th.Tensor


def bellman_fit(policy: HJDQNPolicy, batch: Batch, update: Update, task: Task) -> Fit:
    online, drawn = policy.q_net, len(batch.indices)
    steers, evaluates = METHODS[update.method](online, policy.q_net_target)
    with th.no_grad():
        next_controls, gradient_norms = next_control(steers, batch, policy, update)
        next_values = q(evaluates, batch.next_states, next_controls)
    with online.learning():
        if update.residual:
            both = th.cat([batch.states, batch.next_states]), th.cat([batch.controls, next_controls])
            values, online_next_values = q(online, *both).chunk(2)
            next_values = with_residual_gradient(next_values, online_next_values, update.residual)
        else:
            values = q(online, batch.states, batch.controls)
    lag = lag_of_level(online, evaluates, update, task)
    targets = target(online, batch, next_values + lag, task)
    if batch.follows is not None:
        targets = targets[:drawn] + later_errors(targets - lag, evaluates, batch, update, task)
        values, batch = values[:drawn], batch.drawn()
    return Fit(*loss(online, values, targets, batch, update, task), values.detach(), next_controls, gradient_norms)


def q(q_net: QNetwork, states: th.Tensor, controls: th.Tensor) -> th.Tensor:
    return q_net(q_net.encoder(states), controls)


def next_control(q_net: QNetwork, batch: Batch, policy: HJDQNPolicy, update: Update) -> tuple[th.Tensor, th.Tensor]:
    """u', and ‖∇uQ‖. A resumed search starts from the u' found last time, and stays within hL of u."""
    rule, reach = policy.control_step, policy.reach * batch.steps
    features = q_net.encoder(batch.next_states if rule.gradient_at == "newest" else batch.states)
    start = batch.next_controls if update.resume_search else batch.controls
    controls, gradient_norms = control_step(q_net, features, start, reach, rule.stop_at_peak)
    return within_reach(controls, batch.controls, reach) if update.resume_search else controls, gradient_norms


def target(q_net: QNetwork, batch: Batch, next_values: th.Tensor, task: Task) -> th.Tensor:
    """`r + γ Q(y', u')`. The values lack Q's constant c, so `(1 − γ) c` is taken off."""
    discounts = _discounts(batch, task)
    if task.episodic:
        # A task of costs alone needs no constant. A free one drifts up, and the rest of Q must cancel it.
        level = th.as_tensor(q_net.episodic_level())
        constant = (1 - discounts) * (level if task.has_gains else level.detach())
    else:
        constant = q_net.steady_rate() * _discounted_steps(batch, task)
    return batch.rewards / q_net.reward_scale - constant + discounts * next_values


def lag_of_level(online: QNetwork, evaluates: QNetwork, update: Update, task: Task) -> th.Tensor | float:
    """Where episodes with gains terminate, Q's constant is a weight like the others: a target has the evaluator's.

    With the online one on both sides, it would cancel but for `1 − γ`, and stay too low to tell a long life's worth.
    """
    if not (task.episodic and task.has_gains):
        return 0.0
    level, evaluated = (th.as_tensor(net.episodic_level()) for net in (online, evaluates))
    return with_residual_gradient(evaluated.detach(), level, update.residual or 0) - level


def loss(
    q_net: QNetwork, values: th.Tensor, targets: th.Tensor, batch: Batch, update: Update, task: Task
) -> tuple[th.Tensor, th.Tensor]:
    """The loss, and each transition's error."""
    costs = (batch.rewards - q_net.reward_baseline * _discounted_steps(batch, task)).abs() / q_net.reward_scale
    if update.value_cap is not None and task.gamma < 1:
        # Where the limits on the control cannot stop an unstable state, the true Q is −∞. Chasing it wrecks the rest.
        horizons = (1 / (1 - task.gamma**batch.steps)).clamp_min(SHORTEST_CAP_HORIZON)
        targets = th.maximum(
            targets, th.minimum(values.detach(), -update.value_cap * horizons * (costs + costs.mean()))
        )
    errors = (targets - values) * _is_whole(batch, task)
    if update.loss == "relative":  # costs span orders of magnitude, and the small ones decide the final approach
        errors = errors / (costs + (MEAN_REWARD_SHARE * costs.mean() + 1e-12) + VALUE_SHARE * values.detach().abs())
        losses = functional.huber_loss(errors, th.zeros_like(errors), reduction="none", delta=HUBER_WIDTH)
    else:
        losses = errors.square()
    weighted = losses if batch.weights is None else losses * batch.weights
    return weighted.mean() + update.origin_prior * q_net.distance_from_origin(), errors.detach()


# The fitting methods: which network chooses u', and which one gives its value.


def temporal_difference(online: QNetwork, average: QNetwork) -> tuple[QNetwork, QNetwork]:
    """Algorithm 10: the newest Q chooses, and its Polyak average evaluates."""
    return online, average


def value_iteration(online: QNetwork, frozen: QNetwork) -> tuple[QNetwork, QNetwork]:
    """`Q ← r + γ max Q_frozen`: a sweep of updates fits one application of the Bellman operator."""
    return frozen, frozen


def policy_iteration(online: QNetwork, frozen: QNetwork) -> tuple[QNetwork, QNetwork]:
    """A sweep evaluates the greedy policy of the frozen Q. Replacing that copy then improves the policy."""
    return frozen, online


METHODS = {"td": temporal_difference, "value_iteration": value_iteration, "policy_iteration": policy_iteration}


def with_residual_gradient(next_values: th.Tensor, online_next_values: th.Tensor, share: float) -> th.Tensor:
    """The same values, through which a share of the gradient now flows. All of it minimises the Bellman residual."""
    return next_values + share * (online_next_values - online_next_values.detach())


def later_errors(targets: th.Tensor, q_net: QNetwork, batch: Batch, update: Update, task: Task) -> th.Tensor:
    """What a λ-return adds to the target: `Σ_k (γλ)^k δ_k`, with δ_k the error of the k-th later transition."""
    assert batch.follows is not None
    with th.no_grad():
        errors = (targets - q(q_net, batch.states, batch.controls)) * _is_whole(batch, task)
        errors, discounts, explored = (
            column.view_as(batch.follows) for column in (errors, _discounts(batch, task), batch.explored)
        )
        links = update.trace_decay * discounts[:-1] * batch.follows[1:] * (1 - update.cut_traces * explored[1:])
    return (links.cumprod(dim=0) * errors[1:]).sum(dim=0)


def _discounts(batch: Batch, task: Task) -> th.Tensor:
    return task.gamma**batch.steps * batch.continues


def _discounted_steps(batch: Batch, task: Task) -> th.Tensor:
    """`1 + γ + … + γ^(k−1)`, in float64 because γ is close to 1."""
    return ((1 - task.gamma ** batch.steps.double()) / (1 - task.gamma)).float() if task.gamma < 1 else batch.steps


def _is_whole(batch: Batch, task: Task) -> th.Tensor:
    """Q is the value of a whole hold. One that a time limit cut short contradicts it, and would bend the network."""
    return (batch.steps == task.hold) | (batch.continues == 0)
