"""The phases of a run: identifying a linear model, warming up, Q-learning, and the trial of start against Q."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import TrainFreq, TrainFrequencyUnit

from sb3_hjdqn import defaults, probation
from sb3_hjdqn.base_policy import HJDQNPolicy
from sb3_hjdqn.buffers import HeldReplayBuffer
from sb3_hjdqn.calibration import Calibration, Limits, calibrate
from sb3_hjdqn.calibration.verdict import LARGEST_GAP
from sb3_hjdqn.collecting import CollectingAlgorithm
from sb3_hjdqn.explorer import Explorer, Plan
from sb3_hjdqn.policies import CalibratedPolicy
from sb3_hjdqn.settings import Exploration
from sb3_hjdqn.trial import Contender, trial_steps


class CalibratingAlgorithm(CollectingAlgorithm):
    """Keeps the calibration up to date, and with it the networks, the settings and the explorer."""

    calibration: Calibration
    from_data: list[str]  # the arguments that were left at None
    uses_start: bool  # whether Q is the identified start; what was learned then waits in the target network
    hold: int
    dt: float | None
    lipschitz_constant: float | None
    policy: HJDQNPolicy
    replay_buffer: HeldReplayBuffer
    action_space: spaces.Box
    exploration: Exploration
    _predecessor: tuple[Calibration, probation.Record] | None = None  # while a new linear model is on probation

    @property
    def _initialisation(self) -> str | None:
        return "pca" if self.calibration.given_up_at else self.policy_kwargs.get("initialisation")

    @property
    def _identifies(self) -> bool:
        """Whether the steps that are collected are for a linear model."""
        return self._initialisation == "identified" and not self.calibration.is_final

    def _calibration_is_due(self, remaining: int) -> bool:
        calibration, steps = self.calibration, self.replay_buffer.steps_added
        if calibration.is_final or not self.replay_buffer.fitted:
            return False
        return self._warm_up_is_over() or defaults.refit_is_due(
            calibration, self._identifies, steps, remaining, self.n_envs
        )

    def _warm_up_is_over(self) -> bool:
        knows_hold = not self._identifies and self.calibration.steps > self.calibration.given_up_at
        is_known = knows_hold or "learning_starts" not in self.from_data
        return is_known and self.replay_buffer.steps_added >= self.learning_starts

    def _calibrate(self, remaining: int) -> None:
        """Build Q anew on what the stored transitions show, and decide whether Q-learning begins."""
        buffer, identified, previous = self.replay_buffer, self._identifies, self.calibration
        found = replace(self._fit_calibration(remaining), steps=buffer.steps_added, is_final=self._warm_up_is_over())
        if identified and found.is_local:
            found = replace(found, given_up_at=found.steps)
        elif found.model is None and previous.model is not None and not found.is_final:
            self.calibration = replace(previous, steps=found.steps)  # one bad fit must not cost the start
            return
        elif identified and "learning_starts" in self.from_data:
            found = replace(found, is_final=defaults.leaves_something_to_learn(found, remaining, self.n_envs))
            is_refuted = found.is_refuted or (buffer.episodic and found.gap >= LARGEST_GAP)  # no linear model ends
            if found.is_final and is_refuted and remaining > 0:  # at a run's end, the start is all there is
                found = replace(found, model=None, hold=1, given_up_at=found.steps, is_final=False)
        proven = self._proven_record() if found.model is not None and not found.is_final and remaining > 0 else None
        self._predecessor = (previous, proven) if proven else None
        self._adopt(found)
        if (
            identified
            and not self._identifies
            and (self.hold > 1 or found.given_up_at or self.policy.observer.has_memory)
        ):
            buffer.fit_from_now(self.policy.observer.mark())
        if identified:  # a new controller, with a new filter, gets new episodes
            self._actor = None
        if remaining > 0 and identified:
            self._reset()
        if remaining > 0 or self._actor is not None:
            self._explore()

    def _proven_record(self) -> probation.Record | None:
        """That of the linear model in use, if it has run long enough and can be put back."""
        if self._identifies and self.uses_start and self.calibration.scales and isinstance(self._actor, Explorer):
            return self._actor.results if self._actor.results.is_proven else None
        return None

    def _steps_for_probation(self) -> int:
        """The last fit of a filter comes some episodes early, so that it is tested too."""
        if not (self.policy.observer.has_memory and self._proven_record()):
            return 0
        episode = (self.calibration.episode_steps + 2 * self.train_freq.frequency) * self.n_envs  # type: ignore[union-attr]
        affordable = int(probation.LARGEST_SHARE * self.replay_buffer.steps_added / episode)
        return episode * min(affordable, math.ceil(probation.TEST_EPISODES / self.n_envs))

    def _end_probation(self) -> None:
        """After each of a new model's first episodes, go back to the one before if that was clearly better."""
        if self._predecessor is None or not isinstance(self._actor, Explorer) or not self._actor.results.episodes:
            return
        calibration, record = self._predecessor
        has_failed = record.clearly_beats(self._actor.results)
        if has_failed or len(self._actor.results.episodes) >= probation.TEST_EPISODES:
            self._predecessor = None
        if has_failed:
            self._adopt(replace(calibration, steps=self.calibration.steps))
            self._actor = None
            self._reset()
            self._explore()

    def _fit_calibration(self, remaining: int) -> Calibration:
        policy, buffer, previous = self.policy, self.replay_buffer, self.calibration
        if not isinstance(policy, CalibratedPolicy):
            return Calibration(farthest=math.inf)
        hold = 1 if self._identifies else min(self.hold, buffer.longest_hold)
        normaliser, (low, high) = (
            self._vec_normalize_env,
            np.array([self.action_space.low, self.action_space.high], float),
        )
        of_this_run = self.num_timesteps - self._num_timesteps_at_start
        found = calibrate(
            buffer.episodes(hold, normaliser) or buffer.episodes(buffer.longest_hold, normaliser),
            policy.layout,
            Limits(low.ravel(), high.ravel(), None if "lipschitz_constant" in self.from_data else policy.reach),
            features=self.policy_kwargs["features"],
            gamma=None if "gamma" in self.from_data else self.gamma,
            initialisation=str(self._initialisation),
            span=previous.span,
            remembers=previous.needs_memory and previous.given_up_at > 0,
            may_give_up=defaults.may_give_up(buffer.steps_added, remaining),
            is_last=remaining <= 0 and self._identifies,
            may_turn_local=self._warm_up_is_over()
            or defaults.may_turn_local(buffer.steps_added, of_this_run, remaining),
        )
        if previous.given_up_at:
            found = replace(found, given_up_at=previous.given_up_at, is_doubtful=previous.is_doubtful)
        if hold > 1:  # only single steps show the pace
            found = replace(found, hold=previous.hold)
        elif (
            self._identifies and previous.steps and found.is_doubtful
        ):  # a poor controller may have left the plant idle
            found = replace(found, hold=min(found.hold, previous.hold))
        return found

    def _adopt(self, calibration: Calibration) -> None:
        self.calibration, self.uses_start = calibration, calibration.model is not None and not calibration.is_final
        self._take_settings()
        if isinstance(self.policy, CalibratedPolicy) and calibration.scales is not None:
            self.policy.adopt(calibration.scales, self.hold, self.gamma)
            self._start_from_model()
            self.policy.update_target(1.0)
        for name, value in calibration.figures.items():
            self.logger.record(f"train/{name}", value)

    def _take_settings(self) -> None:
        """Give the arguments that were left at None their values under the calibration."""
        assert self.dt is not None
        calibration, half_range = self.calibration, (self.action_space.high - self.action_space.low).ravel() / 2
        if self.uses_start or self._identifies:
            values = defaults.for_the_start(calibration, half_range, self.dt)
        else:
            hold = calibration.hold if "hold" in self.from_data else self.hold
            values = defaults.for_q_learning(calibration, half_range, self.dt, hold, self.n_envs)
        vars(self).update({name: value for name, value in values.items() if name in self.from_data})
        if calibration.is_local:
            self._setup_lr_schedule()
        self.policy.reach = self.dt * self.lipschitz_constant  # type: ignore[operator]

    def _start_from_model(self) -> None:
        """Q-learning gets a share of the exact Q. That has the same best controls, and its errors are soon outgrown."""
        if (model := self.calibration.model) is not None and isinstance(self.policy, CalibratedPolicy):
            model = model if self.uses_start else model._replace(cost=model.cost * defaults.FIRST_SHARE)
            with suppress(np.linalg.LinAlgError):  # a hold may be too long to stabilise the model
                self.policy.start_from(model.exact_q(self.gamma, self.hold), self.gamma)

    def _use_start(self, wanted: bool) -> None:
        """Put what was learned aside for the identified start, or take it back."""
        online, target = self.policy.q_net, self.policy.q_net_target
        self.uses_start, self._actor = wanted, None
        self._take_settings()
        if wanted:
            target.load_state_dict(online.state_dict())
            self._start_from_model()
        else:
            online.load_state_dict(target.state_dict())

    def _trial_steps(self, budget: int) -> int:
        calibration = self.calibration
        has_start = calibration.is_final and calibration.model is not None
        return trial_steps(budget, calibration.episode_steps, self.n_envs) if has_start else 0

    def _keep_the_better(self, steps: int, callback: BaseCallback, log_interval: int | None) -> None:
        """Run the identified start and the learned Q without noise, from the same seed of the environments."""
        assert self.env is not None
        seed, contenders = np.random.randint(2**30), []
        for uses_start in (True, False):
            self._use_start(uses_start)
            self.env.seed(seed)
            self._reset()
            contenders.append(Contender(self.policy, self.n_envs))
            self._actor, end = contenders[-1], self.num_timesteps + steps * self.n_envs
            while self.num_timesteps < end:
                self._collect(TrainFreq(1, TrainFrequencyUnit.STEP), callback, log_interval)
        self._actor = None
        if contenders[0].beats(contenders[1]):
            self._use_start(True)
        self.logger.record("train/uses_start", int(self.uses_start))

    def _explore(self) -> None:
        """Collect for the present calibration, in the open episodes if there is an explorer for them."""
        buffer, mark = self.replay_buffer, self.policy.observer.mark() if self.calibration.is_final else None
        if buffer.filter_mark != mark:
            buffer.fit_from_now(mark)
        warm_up = self.learning_starts - (self._experience if self.calibration.is_final else buffer.steps_added)
        hold, progress = 1 if self._identifies else self.hold, partial(getattr, self, "_current_progress_remaining")
        plan = Plan(self.calibration, self._identifies, hold, self.gamma, warm_up, progress)
        if isinstance(self._actor, Explorer):
            self._actor.follow(plan)
        else:
            self._actor = Explorer(self.policy, buffer, self.exploration, plan, self.n_envs)
