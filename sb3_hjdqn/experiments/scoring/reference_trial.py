"""A model's episodes where no optimum is known, beside those of no control and of clipped Riccati feedback."""

from contextlib import suppress
from functools import cached_property
from statistics import fmean
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from pde_envs import PDEEnv, SolverError
from pde_envs.optimal import clipped_riccati
from pde_envs.optimal.obstacles import step_work
from pde_envs.optimal.uncertainty import drawn_ranges, has_random_start
from pde_envs.optimal.yardstick import needs_draws
from pde_envs.trajectory import Controller, episode_length
from sb3_hjdqn.experiments.scoring.entrant import Entrant
from sb3_hjdqn.experiments.scoring.episodes import Episode, check_boxes, play, step_limit
from sb3_hjdqn.experiments.scoring.measures import Outcome, Score, cost_figures, range_figures
from sb3_hjdqn.experiments.scoring.wrappers import refuse_changes

MODEL, NO_CONTROL, FEEDBACK = "the model", "no control", "clipped Riccati feedback"
MOST_DRAWS, FEWEST_DRAWS = 16, 4
WORK = 2e6  # unknowns times solves, in one controller's episodes. Those of a large domain differ less.


class ReferenceTrial(Entrant):
    """Scores against the cheaper of the two, from the same starts."""

    def __init__(self, model: Any, env: gym.Env[Any, Any] | VecEnv, seed: int, no_optimum: str) -> None:
        super().__init__(model, env, seed)
        check_boxes(self.env)
        self.no_optimum = no_optimum
        self.pde = pde = self.env.unwrapped if isinstance(self.env.unwrapped, PDEEnv) else None
        self.draws = MOST_DRAWS if pde is None else _draws(pde, episode_length(self.env))
        self.few_draws = max(self.draws // 8, 1)  # where the ratio is only a guide
        self.shortest_interval = step_limit(self.env) or 1  # in steps, between the points of a training curve
        self._costs: dict[tuple[str, int | None, int], float] = {}  # not the model's, which goes on learning

    @cached_property
    def controllers(self) -> dict[str, Controller | None]:
        found: dict[str, Controller | None] = {NO_CONTROL: None}
        if self.pde is not None and _rests_at_target(self.pde):
            with suppress(SolverError):
                found[FEEDBACK] = clipped_riccati(self.pde)
        return found | {MODEL: self}

    def episode(self, name: str, steps: int | None = None, draw: int = 0) -> Episode:
        controller = self.controllers[name]
        if self.pde is None:
            episode = play(controller, self.env, self.seed_of(draw), steps)
        else:
            length = steps or episode_length(self.env)
            run = self.rollout(controller, length, draw)
            refuse_changes(run.changed)  # the references do not act through the wrappers
            episode = Episode.of(run, length)
        self._costs[name, steps, draw] = episode.cost
        return episode

    def score(
        self, steps: int | None = None, draws: int | None = None, *, controlled: bool = True, fresh: bool = True
    ) -> Score:
        """
        :param fresh: False if the model has not changed since `episode` ran it.
        """
        if fresh:
            self._costs = {key: cost for key, cost in self._costs.items() if key[0] != MODEL}
        draws = 1 if self.draws == 1 else draws or self.draws
        references = {name: self._costs_of(name, steps, draws) for name in self.controllers if name != MODEL}
        best = NO_CONTROL
        if FEEDBACK in references:  # always on the same episodes, so that a curve has one reference
            best = min(references, key=lambda name: sum(self._costs_of(name, steps, min(self.draws, FEWEST_DRAWS))))
        own = self._costs_of(MODEL if controlled else NO_CONTROL, steps, draws)
        outcomes = [Outcome(cost, cost - other, other) for cost, other in zip(own, references[best], strict=True)]
        drawn = self.pde is not None and bool(drawn_ranges(self.pde))
        parameters = [self.rollout(None, 0, draw).parameters for draw in range(draws * drawn)]
        return Score(
            **cost_figures(outcomes),
            **range_figures(outcomes, parameters) if parameters else {},
            reference=best,
            no_optimum=self.no_optimum,
            uncontrolled_cost=fmean(references[NO_CONTROL]),
            feedback_cost=fmean(references[FEEDBACK]) if FEEDBACK in references else None,
        )

    def _costs_of(self, name: str, steps: int | None, draws: int) -> list[float]:
        for draw in range(draws):
            if (name, steps, draw) not in self._costs:
                self.episode(name, steps, draw)
        return [self._costs[name, steps, draw] for draw in range(draws)]


def _draws(pde: PDEEnv, steps: int) -> int:
    if not (has_random_start(pde) or drawn_ranges(pde) or needs_draws(pde)):
        return 1
    return int(np.clip(WORK / (step_work(pde.operators) * steps), FEWEST_DRAWS, MOST_DRAWS))


def _rests_at_target(pde: PDEEnv) -> bool:
    """Only then does the linearisation there describe the problem. A flow round a body has no such target."""
    operators, scheme = pde.operators, pde.scheme
    if operators.depends_on_time or not operators.state_cost.count_nonzero():
        return False
    with suppress(SolverError):
        moved = scheme.step(operators.target, np.zeros(len(operators.low)), 0)[0] - operators.target
        return bool(abs(moved).max() <= 1e-6 * max(abs(operators.target).max(), abs(operators.initial_state).max()))
    return False
