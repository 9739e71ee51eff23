"""How far a controller is from optimal."""

import math
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.utils import check_for_correct_spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize, unwrap_vec_normalize

from pde_envs import SolverError, Trajectory, rollout
from pde_envs.optimal import Optimum, optimum
from pde_envs.trajectory import Controller
from sb3_hjdqn.hjdqn import HJDQN

EVALUATION_SEED = 1_000_003  # of a random start and of noise; far from the seeds that people train with


@dataclass(frozen=True)
class Score:
    """A controller's episode against the noise-free, full-state optimum from the same start.

    The state errors are the thesis's: `∫ |y*(t) − y(t)|₂ dt` over the nodal values, and that over `∫ |y*(t)|₂ dt`.
    An episode in which the state blew up has infinite cost and errors.
    """

    cost: float
    optimal_cost: float
    cost_ratio: float
    state_norm: float
    optimal_state_norm: float
    state_error: float
    relative_state_error: float

    @classmethod
    def of(cls, run: Trajectory, optimal: Trajectory) -> "Score":
        dt, reference = run.operators.dt, _nodal_norm(optimal.states, run.operators.dt)
        if len(run.costs) < len(optimal.costs):
            return cls(math.inf, optimal.cost, math.inf, math.inf, reference, math.inf, math.inf)
        error = _nodal_norm(run.states - optimal.states, dt)
        ratios = cls.ratio(run.cost, optimal.cost), cls.ratio(error, reference)
        return cls(run.cost, optimal.cost, ratios[0], _nodal_norm(run.states, dt), reference, error, ratios[1])

    @staticmethod
    def ratio(value: float, reference: float) -> float:
        return value / reference if reference else (math.inf if value else 1.0)


def _nodal_norm(states: Any, dt: float) -> float:
    return float(np.trapezoid(np.sqrt(np.einsum("ij,ij->i", states, states)), dx=dt))


def score(
    model: Controller, env: gym.Env[Any, Any] | VecEnv, *, steps: int | None = None, seed: int = EVALUATION_SEED
) -> Score:
    """Run one episode of any model with SB3's `predict`, and compare it with the optimum."""
    trial = Trial(model, env, seed)
    return Score.of(trial.run(steps), trial.optimum(steps).trajectory)


class Trial:
    """A model and an environment, ready for episodes from one start.

    The model sees observations as it did in training: if that was through `VecNormalize` and `env` has none,
    its statistics are applied here.
    """

    def __init__(self, model: Any, env: gym.Env[Any, Any] | VecEnv, seed: int = EVALUATION_SEED) -> None:
        self.model, self.seed = model, seed
        self.env = _FirstOfVector(env) if isinstance(env, VecEnv) else env
        self._normaliser = getattr(model, "get_vec_normalize_env", lambda: None)()
        of_env = unwrap_vec_normalize(env) if isinstance(env, VecEnv) else None
        # The size, in the environment's rewards, of one unit of the model's Q.
        self.reward_unit, statistics = 1.0, self._normaliser or of_env
        if statistics is not None and statistics.norm_reward:
            self.reward_unit = float(np.sqrt(statistics.ret_rms.var + statistics.epsilon))
        self.reward_unit *= getattr(model, "reward_scale", 1)
        if of_env is not None:
            self._normaliser = None
        if hasattr(model, "observation_space") and hasattr(model, "action_space"):
            try:
                check_for_correct_spaces(self.env, model.observation_space, model.action_space)
            except ValueError as error:
                raise ValueError(f"the model does not fit the environment: {' '.join(str(error).split())}") from error
        if isinstance(model, HJDQN):
            model.check_env(env if isinstance(env, VecEnv) else DummyVecEnv([lambda: self.env]))

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> Any:
        return self.model.predict(self.normalised(observation), state, episode_start, deterministic)

    def normalised(self, observation: Any) -> Any:
        return observation if self._normaliser is None else self._normaliser.normalize_obs(observation)

    def run(self, steps: int | None = None, *, controlled: bool = True) -> Trajectory:
        """The episode, cut short if the state blows up."""
        try:
            return rollout(self if controlled else None, self.env, steps=steps, seed=self.seed)
        except SolverError as error:
            return error.trajectory

    def optimum(self, steps: int | None = None) -> Optimum:
        self.env.reset(seed=self.seed)
        return optimum(self.env, steps=steps)


class _FirstOfVector(gym.Env[Any, Any]):
    """The first environment of a `DummyVecEnv`, seen through all its vector wrappers. The others idle along."""

    def __init__(self, vector: VecEnv) -> None:
        if not isinstance(vector.unwrapped, DummyVecEnv):
            raise ValueError("scoring needs the solver in this process: pass one environment, or a DummyVecEnv")
        self._vector, self.env = vector, vector.unwrapped.envs[0]
        self.observation_space, self.action_space = vector.observation_space, vector.action_space

    @property
    def unwrapped(self) -> gym.Env[Any, Any]:
        return self.env.unwrapped

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._vector.seed(seed)
        self._vector.set_options(options)
        return self._frozen(self._vector.reset)[0], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observations, rewards, dones, infos = self._frozen(
            self._vector.step, np.array([action] * self._vector.num_envs)
        )
        return observations[0], rewards[0], False, dones[0], infos[0]

    def _frozen(self, method: Any, *arguments: Any) -> Any:
        """Evaluation must not move the statistics of `VecNormalize`."""
        normaliser: VecNormalize | None = unwrap_vec_normalize(self._vector)
        if normaliser is None or not normaliser.training:
            return method(*arguments)
        try:
            normaliser.training = False
            return method(*arguments)
        finally:
            normaliser.training = True
