"""Learning from logs alone: the identified start, and then Q-learning in a model fitted to them."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch as th

from sb3_hjdqn import defaults
from sb3_hjdqn.calibration.regression import Episode
from sb3_hjdqn.control import Controller, Memory
from sb3_hjdqn.rehearsal import Rehearsal, Steps
from sb3_hjdqn.update import Task

if TYPE_CHECKING:
    from sb3_hjdqn.hjdqn import HJDQN

WIDENING = 3  # the controls stay within the logged range, widened this many times about its middle
TRIAL_STARTS = 32
CLEARLY_BETTER = 0.98  # a Q that was learned in the model has an edge there


def learn_from_logs(model: "HJDQN", episodes: list[Episode], updates: int) -> None:
    """:param episodes: Those that the model's replay buffer holds."""
    found = replace(model._fit_calibration(remaining=0), steps=model.replay_buffer.steps_added)
    if found.model is None or found.scales is None:
        raise ValueError(
            "no model that the logs bear out has a stabilising controller: log more steps, or with more noise"
        )
    learns = updates > 0 and found.gap >= defaults.SMALLEST_GAP and not model.replay_buffer.episodic
    model._adopt(replace(found, scales=found.scales._replace(too_few_modes=False), is_final=learns))
    controls = np.vstack([episode.controls for episode in episodes])
    middle, half = (controls.max(axis=0) + controls.min(axis=0)) / 2, np.ptp(controls, axis=0) / 2
    model.policy.confine(middle - WIDENING * half, middle + WIDENING * half)
    if not learns:
        return

    model.replay_buffer.fit_from_now(model.policy.observer.mark())
    states = [_states(model.policy.controller, episode) for episode in episodes]
    rewards = np.concatenate([episode.rewards for episode in episodes])[:, None]
    before, after = th.cat([each[:-1] for each in states]), th.cat([each[1:] for each in states])
    columns = (th.tensor(each, dtype=th.float32, device=model.device) for each in (controls, rewards))
    rehearsal = model._rehearsal = Rehearsal(model.policy.q_net, Steps(before, *columns, after, 1))  # type: ignore[arg-type, call-arg]
    task = Task(model.gamma, model.hold, has_gains=model.replay_buffer.has_gains)
    for done in range(updates):
        model._current_progress_remaining = 1 - done / updates
        model._update_learning_rate(model.policy.optimizer)
        model._fit(rehearsal.draw(model.batch_size, model.hold, model.gamma, model.policy.reach), task)

    starts, costs = th.stack([each[0] for each in states[-TRIAL_STARTS:]]), {}
    for uses_start in (True, False):
        model._use_start(uses_start)
        costs[uses_start] = rehearsal.mean_cost(starts, found.episode_steps, model.policy.reach)
    if not costs[False] < CLEARLY_BETTER * costs[True]:
        model._use_start(True)


@th.no_grad()
def _states(controller: Controller, episode: Episode) -> th.Tensor:
    """What the controller would have made of the observations."""
    observations, controls = (th.tensor(each, device=controller.q_net.low.device) for each in episode[:2])
    if not controller.observer.has_memory:
        return controller.observer(observations)
    memory, states = controller.blank_memory(1, observations.shape[1]), []
    for k, observation in enumerate(observations):
        states.append(controller.observe(observation[None], memory))
        memory = Memory(controls[k : k + 1], states[-1], memory.steps + 1)
    return th.cat(states)
