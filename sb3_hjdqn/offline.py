"""Learning from logs alone: the identified start, and then Q-learning in a model fitted to them."""

import copy
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch as th

from sb3_hjdqn.calibration import Calibration
from sb3_hjdqn.calibration.linear_model import LinearModel
from sb3_hjdqn.calibration.regression import Episode, regress, steps_of, with_ones
from sb3_hjdqn.calibration.verdict import SMALLEST_GAP
from sb3_hjdqn.networks.observer import Observer
from sb3_hjdqn.rehearsal import Rehearsal, Steps
from sb3_hjdqn.update import Task

if TYPE_CHECKING:
    from sb3_hjdqn.hjdqn import HJDQN

WIDENING = 3  # the controls stay within the logged range, widened this many times about its middle
SHORTEST_HOLD = 3  # the logged noise makes a plant look faster than it is
LARGEST_ERROR = 0.3  # of the polynomial model
TRIAL_STARTS = 32
CLEARLY_BETTER = 0.98  # a Q that was learned in the model has an edge there


def learn_from_logs(model: HJDQN, episodes: list[Episode], updates: int) -> None:
    """:param episodes: Those that the model's replay buffer holds."""
    found = replace(model._fit_calibration(remaining=0), steps=model.replay_buffer.steps_added)
    if found.model is None or found.scales is None:
        raise ValueError("no model that the logs bear out has a stabilising controller: log more, or with more noise")
    found = replace(found, scales=found.scales._replace(too_few_modes=False))
    controls = np.vstack([episode.controls for episode in episodes])
    middle, half = (controls.max(axis=0) + controls.min(axis=0)) / 2, np.ptp(controls, axis=0) / 2

    def adopt(calibration: Calibration) -> None:
        model._adopt(calibration)
        model.policy.confine(middle - WIDENING * half, middle + WIDENING * half)

    adopt(found)
    if found.gap < SMALLEST_GAP or model.policy.observer.has_memory or model.replay_buffer.episodic:
        return
    real, starts = _steps(model.policy.observer, episodes)

    def rehearse() -> Rehearsal:
        return Rehearsal(model.policy.q_net, real, is_all_there_is=True)  # type: ignore[arg-type]

    if (rehearsal := rehearse()).surrogate.error > LARGEST_ERROR:
        return
    lowest = rehearsal.mean_cost(starts, found.episode_steps, model.policy.reach)
    best, weights, shortest = found, None, max(found.hold, SHORTEST_HOLD)
    for hold in (shortest, 2 * shortest):  # one attempt may stall
        adopt(replace(found, hold=hold, is_final=True))
        _train(model, rehearsal := rehearse(), updates // 2)
        cost = rehearsal.mean_cost(starts, found.episode_steps, model.policy.reach)
        if cost < (CLEARLY_BETTER if weights is None else 1) * lowest:
            lowest, best, weights = cost, model.calibration, copy.deepcopy(model.policy.q_net.state_dict())

    if lowest > rehearsal.real_cost:
        adopt(replace(found, model=_imitation(real)))
    else:
        adopt(best)
        if weights is not None:
            model.policy.q_net.load_state_dict(weights)
            model.policy.update_target(1.0)
            model.replay_buffer.fit_from_now(None)  # single steps are of no use for a longer hold
            model._rehearsal = Rehearsal(model.policy.q_net, real)  # type: ignore[arg-type]


def _train(model: HJDQN, rehearsal: Rehearsal, updates: int) -> None:
    task = Task(model.gamma, model.hold, has_gains=model.replay_buffer.has_gains)
    for done in range(updates):
        model._current_progress_remaining = 1 - done / updates
        model._update_learning_rate(model.policy.optimizer)
        model._fit(rehearsal.draw(model.batch_size, model.hold, model.gamma, model.policy.reach), task)


def _imitation(real: Steps) -> LinearModel:
    """A model whose best control is the logged controller's linear part, without its noise."""
    x, u = (each.cpu().double().numpy() for each in (real.states, real.controls))
    size, gain = x.shape[1], regress(with_ones(x), u, np.ones(len(x)))
    departure = np.vstack([-gain[:-1], np.eye(u.shape[1]), -gain[-1]]) / np.where(u.std(axis=0) > 0, u.std(axis=0), 1)
    cost = departure @ departure.T + np.diag(np.arange(len(departure)) < size)  # which no control changes
    return LinearModel(np.zeros((len(cost), size)), real.rewards.std().item() * cost, np.zeros((size, size)))


def _steps(observer: Observer, episodes: list[Episode]) -> tuple[Steps, th.Tensor]:
    """And the latest episodes' first states."""
    as_tensor = partial(th.tensor, dtype=th.float32, device=observer.centre.device)
    observed = [each._replace(observations=observer(as_tensor(each.observations)).cpu().numpy()) for each in episodes]
    states, controls, rewards, next_states = map(as_tensor, steps_of(observed))
    starts = as_tensor(np.array([each.observations[0] for each in observed[-TRIAL_STARTS:]]))
    return Steps(states, controls, rewards[:, None], next_states, 1), starts
