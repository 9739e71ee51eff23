"""Many copies of one problem as a Stable-Baselines3 `VecEnv`, solved as one batch."""

import copy
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv

from pde_envs.env import PDEEnv
from pde_envs.problem.checks import finite_array
from pde_envs.trajectory import episode_length, pde_of


class PDEVecEnv(DummyVecEnv):
    """Gives the trajectories of a `DummyVecEnv`, faster. For episode statistics, wrap it in `VecMonitor`.

    A step that fails in any environment raises `SolverError`, and leaves every state as it was.

    :param env: A registered name, or a `PDEEnv` without wrappers, which is copied.
    :param options: Those of `gym.make`, for a name. `max_episode_steps` also applies to a `PDEEnv`.
    """

    envs: list[Any]

    def __init__(self, env: str | PDEEnv, n_envs: int, **options: Any) -> None:
        if not isinstance(n_envs, int | np.integer) or n_envs < 1:
            raise ValueError(f"n_envs must be a whole number of at least 1, not {n_envs!r}")
        if isinstance(env, str):
            whole = gym.make(env, **options)
        elif not isinstance(env, PDEEnv) or options.keys() - {"max_episode_steps"}:
            raise ValueError("PDEVecEnv takes a name with options, or a bare PDEEnv: a batch would bypass wrappers")
        else:
            whole = env if options.get("max_episode_steps") in (None, -1) else gym.wrappers.TimeLimit(env, **options)
        pde = pde_of(whole)
        # The copies share the operators and their factorisation.
        shared = {id(part): part for part in (pde.operators, pde.scheme, pde.random_fields)}
        super().__init__([lambda: copy.deepcopy(pde, dict(shared))] * n_envs)
        for each in self.envs:
            each.np_random = np.random.default_rng()  # or they would all draw the same starts
            each.episode_steps = episode_length(whole)

    def step_wait(self) -> Any:
        envs, first = self.envs, self.envs[0]
        controls = first.clipped(finite_array("actions", self.actions, (len(envs), *first.action_space.shape)))
        noise = np.array([env.draw_noise() for env in envs]) if first.operators.process_noise else None
        states, steps = np.array([env.state for env in envs]), np.array([env.steps_taken for env in envs])
        if all(env.scheme is first.scheme for env in envs):
            states, costs = first.solve(states, controls, steps, noise)
        else:  # each has its own draw of the parameters
            noises = [None] * len(envs) if noise is None else noise
            solved = map(PDEEnv.solve, envs, states, controls, steps, noises, strict=True)
            states, costs = map(np.array, zip(*solved, strict=True))
        observations, rewards, terminated, truncated, infos = zip(
            *map(PDEEnv.accept, envs, controls, costs.tolist(), states, strict=True), strict=True
        )
        batch = np.array(observations)
        for index, info in enumerate(infos):
            info["TimeLimit.truncated"] = truncated[index] and not terminated[index]
            if truncated[index]:
                info["terminal_observation"] = observations[index]
                batch[index], self.reset_infos[index] = envs[index].reset()
        return batch, np.array(rewards, np.float32), np.array(truncated), list(infos)
