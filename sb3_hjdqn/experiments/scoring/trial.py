"""A model's episodes, beside those of the best controller."""

from collections.abc import Hashable, Sequence
from copy import copy
from statistics import fmean
from typing import Any

import gymnasium as gym
import numpy as np
from boltons.cacheutils import LRU
from stable_baselines3.common.vec_env import VecEnv

from pde_envs import PDEEnv, Trajectory
from pde_envs.discrete.operators import Operators
from pde_envs.optimal.uncertainty import drawn_ranges, pinned
from pde_envs.optimal.yardstick import Yardstick, keeps_its_start, needs_draws
from pde_envs.trajectory import episode_length, pde_of
from sb3_hjdqn.experiments.scoring.entrant import EVALUATION_SEED, Entrant
from sb3_hjdqn.experiments.scoring.measures import Outcome, Score, cost_figures, cost_of, range_figures, state_figures

# Under noise, episodes are added until the ratio's standard error is below this much, or this share of its excess.
DRAWS, WANTED_ERROR, WANTED_SHARE = (16, 32, 64), 0.005, 0.1
PARAMETER_DRAWS = 20


class Trial(Entrant):
    """Scores against the optimum, which is each episode's own where the parameters change."""

    few_draws = 4  # where the ratio is only a guide
    shortest_interval = 1  # in steps, between the points of a training curve

    def __init__(self, model: Any, env: gym.Env[Any, Any] | VecEnv, seed: int = EVALUATION_SEED) -> None:
        super().__init__(model, env, seed)
        self.pde, self.steps = pde_of(self.env), episode_length(self.env)
        self.draws_parameters = bool(drawn_ranges(self.pde))
        self._pinned: Any = LRU(max_size=self.few_draws)  # an environment keeps its optimum
        self._latest: tuple[Hashable, Yardstick] | None = None  # only one, because it holds a trajectory

    def at(self, seed: int, parameters: dict[str, float]) -> Trial:
        """The same model and environment, with parameters that are not drawn."""
        other = copy(self)
        other.seed, other.parameters, other.draws_parameters = seed, parameters, False
        return other

    def yardstick(self, steps: int | None = None, run: Trajectory | None = None) -> Yardstick:
        """That for the parameters of `run`, by default the first episode."""
        opening = run if run is not None and self.draws_parameters else self._opening_of(0)
        steps, run, start = steps or self.steps, run or opening, opening.states[0]
        key = (_values(run.operators, steps), steps, start.tobytes())
        if self._latest is None or self._latest[0] != key:
            self._latest = None
            self._latest = key, Yardstick(self._environment_of(run.operators, steps), start, steps)
        return self._latest[1]

    def run(self, steps: int | None = None, *, controlled: bool = True, draw: int = 0) -> Trajectory:
        """The episode, cut short if the state blows up."""
        start = None
        if needs_draws(self.pde) and keeps_its_start(self.pde, opening := self._opening_of(draw).states[0]):
            start = opening  # as for the best controller, which then meets the same noise
        return self.rollout(self if controlled else None, steps or self.steps, draw, start)

    def score(
        self,
        steps: int | None = None,
        draws: int | None = None,
        *,
        controlled: bool = True,
        ready: Sequence[Trajectory] = (),
        with_uncontrolled: bool = False,
    ) -> Score:
        """
        :param ready: The first episodes, if they have been run already.
        :param with_uncontrolled: Also find the cost of no control.
        """
        steps = steps or self.steps
        outcomes: list[Outcome] = []
        blindness, parameters, idle = [], [], []
        for count in self._counts(draws):
            for draw in range(len(outcomes), count):
                run = ready[draw] if draw < len(ready) else self.run(steps, controlled=controlled, draw=draw)
                yardstick = self.yardstick(steps, run)
                charge = yardstick.charge(run)  # first, because it may lead to a better optimum
                best = yardstick.run(self.seed_of(draw))
                outcomes.append(Outcome(cost_of(run, steps), charge - yardstick.own_charge(best), best.cost))
                blindness.append(yardstick.blindness(best, self.seed_of(draw)))
                parameters.append(run.parameters)
                if with_uncontrolled and (not draw or yardstick.is_random or self.pde.parameter_ranges):
                    idle.append(cost_of(yardstick.uncontrolled(self.seed_of(draw)), steps))
                if not draw:
                    states, method = state_figures(run, best), yardstick.method
            costs = cost_figures(outcomes)
            if costs["cost_ratio_error"] <= max(WANTED_ERROR, WANTED_SHARE * (costs["cost_ratio"] - 1)):
                break
        return Score(
            **costs,
            **states,
            **range_figures(outcomes, parameters) if self.draws_parameters else {},
            reference=method,
            optimal_cost=costs["reference_cost"],
            full_state_cost=costs["reference_cost"] - fmean(blindness),
            uncontrolled_cost=fmean(idle) if idle else None,
        )

    def _counts(self, draws: int | None) -> tuple[int, ...]:
        """The numbers of episodes after which the error may be small enough."""
        if self.draws_parameters:
            return (draws or PARAMETER_DRAWS,)
        return (1,) if not needs_draws(self.pde) else (draws,) if draws else DRAWS

    def _opening_of(self, draw: int) -> Trajectory:
        """An episode's start and parameters. Episodes that differ only in their noise share the first one's."""
        return self.rollout(None, 0, draw if self.draws_parameters else 0)

    def _environment_of(self, operators: Operators, steps: int) -> PDEEnv:
        if not self.pde.parameter_ranges:
            return self.pde
        if (key := _values(operators, steps)) not in self._pinned:
            self._pinned[key] = pinned(self.pde, operators)
        return self._pinned[key]


def _values(operators: Operators, steps: int) -> Hashable:
    """Tells apart the parameters of episodes. A schedule is known by its course."""
    times, values = operators.dt * np.arange(steps), operators.parameters.values.values()
    return tuple(value(times).tobytes() if callable(value) else value for value in values)
