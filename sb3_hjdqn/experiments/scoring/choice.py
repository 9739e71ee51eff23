"""`score`, and the choice of what it measures against."""

from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from pde_envs.optimal.obstacles import obstacle
from pde_envs.trajectory import Controller
from sb3_hjdqn.experiments.scoring.entrant import EVALUATION_SEED
from sb3_hjdqn.experiments.scoring.measures import Score
from sb3_hjdqn.experiments.scoring.reference_trial import ReferenceTrial
from sb3_hjdqn.experiments.scoring.trial import Trial
from sb3_hjdqn.experiments.scoring.wrappers import single


def score(
    model: Controller,
    env: gym.Env[Any, Any] | VecEnv,
    *,
    steps: int | None = None,
    seed: int = EVALUATION_SEED,
    draws: int | None = None,
) -> Score:
    """Run any model with SB3's `predict`, and compare it with the optimum, or else with the best reference.

    :param steps: By default an episode's.
    :param seed: Of a random start, of the parameters and of noise.
    :param draws: The number of episodes, where they differ. By default it is 20 where parameters are drawn, and under
        noise 16 to 64, as the ratio's error asks.
    """
    for name, count in [("steps", steps), ("draws", draws)]:
        if count is not None and (not isinstance(count, int | np.integer) or count < 1):
            raise ValueError(f"{name} must be a whole number of at least 1, not {count!r}")
    return trial_for(model, env, seed).score(steps, draws)


def trial_for(model: Any, env: gym.Env[Any, Any] | VecEnv, seed: int = EVALUATION_SEED) -> Trial | ReferenceTrial:
    reason = obstacle(single(env))
    return Trial(model, env, seed) if reason is None else ReferenceTrial(model, env, seed, reason)
