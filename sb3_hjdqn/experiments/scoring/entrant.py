"""A model and the environment on which it is scored."""

from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.utils import check_for_correct_spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, unwrap_vec_normalize

from pde_envs import SolverError, Trajectory, rollout
from pde_envs.problem import Array
from sb3_hjdqn.experiments.scoring.wrappers import RewardLog, refuse_changes, single
from sb3_hjdqn.hjdqn import HJDQN

EVALUATION_SEED = 1_000_003  # of a random start and of noise; far from the seeds that people train with


class Entrant:
    """A model and an environment, ready for episodes from one seed.

    The model sees observations as it did in training: if that was through `VecNormalize` and `env` has none,
    its statistics are applied here.
    """

    def __init__(self, model: Any, env: gym.Env[Any, Any] | VecEnv, seed: int = EVALUATION_SEED) -> None:
        self.model, self.seed, self.env = model, seed, single(env)
        self.parameters: dict[str, float] | None = None  # in place of the environment's draws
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

    def seed_of(self, draw: int) -> int:
        return int(np.random.default_rng([self.seed, draw]).integers(2**31)) if draw else self.seed

    def rollout(self, controller: Any, steps: int, draw: int, start: Array | None = None) -> Trajectory:
        """An episode of a PDE, cut short if the state blows up. Only the model itself acts through the wrappers."""
        env = RewardLog(self.env) if controller is self or controller is None else self.env.unwrapped
        try:
            run = rollout(
                controller, env, steps=steps, seed=self.seed_of(draw), start=start, parameters=self.parameters
            )
        except SolverError as error:
            run = error.trajectory
        if controller is self and isinstance(env, RewardLog):
            self._reward_factor = env.reward_factor(run)
        refuse_changes([name for name in run.changed if name in run.operators.parameters.coefficients])
        return run
