"""A model's episodes, beside those of the best controller."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.utils import check_for_correct_spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, unwrap_vec_normalize

from pde_envs import SolverError, Trajectory, rollout
from pde_envs.optimal.yardstick import Yardstick
from pde_envs.trajectory import Controller, episode_length
from sb3_hjdqn.experiments.scoring.measures import Outcome, Score, cost_figures, state_figures
from sb3_hjdqn.experiments.scoring.wrappers import FirstOfVector, RewardLog
from sb3_hjdqn.hjdqn import HJDQN

EVALUATION_SEED = 1_000_003  # of a random start and of noise; far from the seeds that people train with
# Under noise, episodes are added until the ratio's standard error is below this much, or this share of its excess.
DRAWS, WANTED_ERROR, WANTED_SHARE = (16, 32, 64), 0.005, 0.1
FEW_DRAWS = 4  # where the ratio is only a guide


def score(
    model: Controller,
    env: gym.Env[Any, Any] | VecEnv,
    *,
    steps: int | None = None,
    seed: int = EVALUATION_SEED,
    draws: int | None = None,
) -> Score:
    """Run any model with SB3's `predict`, and compare it with the optimum.

    :param steps: By default an episode's.
    :param seed: Of a random start and of noise.
    :param draws: The number of episodes under noise; by default 16 to 64, as the ratio's error asks.
    """
    for name, count in [("steps", steps), ("draws", draws)]:
        if count is not None and (not isinstance(count, int | np.integer) or count < 1):
            raise ValueError(f"{name} must be a whole number of at least 1, not {count!r}")
    return Trial(model, env, seed).score(steps, draws)


class Trial:
    """A model and an environment, ready for episodes from one seed.

    The model sees observations as it did in training: if that was through `VecNormalize` and `env` has none,
    its statistics are applied here.
    """

    def __init__(self, model: Any, env: gym.Env[Any, Any] | VecEnv, seed: int = EVALUATION_SEED) -> None:
        self.model, self.seed = model, seed
        self.env = FirstOfVector(env) if isinstance(env, VecEnv) else env
        self.steps = episode_length(self.env)
        self._normaliser = getattr(model, "get_vec_normalize_env", lambda: None)()
        of_env = unwrap_vec_normalize(env) if isinstance(env, VecEnv) else None
        self._q_unit, statistics = getattr(model, "reward_scale", 1.0), self._normaliser or of_env
        if statistics is not None and statistics.norm_reward:
            self._q_unit *= float(np.sqrt(statistics.ret_rms.var + statistics.epsilon))
        if of_env is not None:
            self._normaliser = None
        if hasattr(model, "observation_space") and hasattr(model, "action_space"):
            try:
                check_for_correct_spaces(self.env, model.observation_space, model.action_space)
            except ValueError as error:
                raise ValueError(f"the model does not fit the environment: {' '.join(str(error).split())}") from error
        if isinstance(model, HJDQN):
            model.check_env(env if isinstance(env, VecEnv) else DummyVecEnv([lambda: self.env]))
        self._reward_factor = 1.0
        self._yardstick: Yardstick | None = None

    @property
    def reward_unit(self) -> float:
        """The size, in the problem's own cost, of one unit of the model's Q. It is known after a run."""
        return self._q_unit / self._reward_factor

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> Any:
        return self.model.predict(self.normalised(observation), state, episode_start, deterministic)

    def normalised(self, observation: Any) -> Any:
        return observation if self._normaliser is None else self._normaliser.normalize_obs(observation)

    def yardstick(self, steps: int | None = None) -> Yardstick:
        """Only the latest is kept, because it holds a trajectory."""
        steps = steps or self.steps
        if self._yardstick is None or self._yardstick.steps != steps:
            self._yardstick = None
            self._yardstick = Yardstick(self.env, rollout(None, self.env, steps=0, seed=self.seed).states[0], steps)
        return self._yardstick

    def run(self, steps: int | None = None, *, controlled: bool = True, draw: int = 0) -> Trajectory:
        """The episode, cut short if the state blows up."""
        yardstick, env = self.yardstick(steps), RewardLog(self.env)
        start = yardstick.start if yardstick.needs_draws else None
        try:
            run = rollout(self if controlled else None, env, steps=yardstick.steps, seed=self._seed(draw), start=start)
        except SolverError as error:
            run = error.trajectory
        if controlled:
            self._reward_factor = env.reward_factor(run)
        return run

    def score(
        self,
        steps: int | None = None,
        draws: int | None = None,
        *,
        controlled: bool = True,
        first: Trajectory | None = None,
    ) -> Score:
        """
        :param first: The first episode, if it has been run already.
        """
        yardstick = self.yardstick(steps)
        outcomes: list[Outcome] = []
        for count in (1,) if not yardstick.needs_draws else (draws,) if draws else DRAWS:
            for draw in range(len(outcomes), count):
                run = first if first is not None and not draw else self.run(steps, controlled=controlled, draw=draw)
                outcome, best = self._outcome(yardstick, run, draw)
                outcomes.append(outcome)
                if not draw:
                    states = state_figures(run, best)
            costs = cost_figures(outcomes)
            if costs["cost_ratio_error"] <= max(WANTED_ERROR, WANTED_SHARE * (costs["cost_ratio"] - 1)):
                break
        return Score(**costs, **states, draws=len(outcomes))

    def _outcome(self, yardstick: Yardstick, run: Trajectory, draw: int) -> tuple[Outcome, Trajectory]:
        charge = yardstick.charge(run)  # first, because it may lead to a better optimum
        best = yardstick.run(self._seed(draw))
        best_charge, blindness = yardstick.own_charge(best), 0.0
        if yardstick.filters and yardstick.is_random:  # as a difference of charges, it varies far less than J does
            blindness = best_charge - yardstick.own_charge(yardstick.run(self._seed(draw), full_state=True))
        cost = run.cost if len(run.costs) == yardstick.steps else math.inf
        return Outcome(cost, charge - best_charge, best.cost, best.cost - blindness), best

    def _seed(self, draw: int) -> int:
        return int(np.random.default_rng([self.seed, draw]).integers(2**31)) if draw else self.seed
