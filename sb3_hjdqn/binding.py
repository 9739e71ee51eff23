"""Which environments a model accepts, and how a local Q moves to another one."""

from dataclasses import replace
from typing import Any

import numpy as np
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import VecEnv

from sb3_hjdqn import defaults
from sb3_hjdqn.buffers import HeldReplayBuffer
from sb3_hjdqn.calibrating import CalibratingAlgorithm
from sb3_hjdqn.geometry import check_same_geometry, has_same_points, read_dt, read_geometry
from sb3_hjdqn.policies import PDECnnPolicy
from sb3_hjdqn.validation import check_spaces


class BoundAlgorithm(CalibratingAlgorithm):
    """Remembers the geometry and the time step that it learned from."""

    geometry: dict[str, Any]
    env_dt: float | None
    from_logs = False  # whether `from_episodes` made it

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        """A local Q also takes a ring of another length, or another mesh. The replay buffer is then emptied."""
        env = self._wrap_env(env, self.verbose)
        if self.from_logs and env.observation_space.shape == self.observation_space.shape:  # logs state no bounds
            self.observation_space = self.policy.observation_space = env.observation_space  # type: ignore[assignment]
        geometry, both_spaces = read_geometry(env), (env.observation_space, env.action_space)
        is_same = both_spaces == (self.observation_space, self.action_space) and has_same_points(
            self.geometry, geometry
        )
        if isinstance(self.policy, PDECnnPolicy) and self.policy.layout.lattice is not None and not is_same:
            check_spaces(*both_spaces)
            self._check_dt(env)
            self._move_to(self.policy.moved_to(*both_spaces, geometry), env.num_envs)  # type: ignore[arg-type]
        self.check_env(env)
        super().set_env(env, force_reset)

    def _move_to(self, policy: PDECnnPolicy, n_envs: int) -> None:
        span, calibration = policy.q_net.span.cpu().numpy(), self.calibration
        growth = (len(span) / self.action_space.low.size) ** 0.5  # of the norm of a state
        self.calibration = replace(calibration, span=span, farthest=calibration.farthest * growth, scales=None)
        self.policy, self.geometry, self.n_envs, self._actor = policy, policy.geometry, n_envs, None
        self.observation_space, self.action_space = policy.observation_space, policy.action_space
        self.buffer_size = min(self.buffer_size, defaults.buffer_size(policy.observation_size))
        self.replay_buffer = self._new_buffer()
        self._take_settings()

    def check_env(self, env: VecEnv) -> None:
        """Refuse an environment whose geometry or time step the model was not trained for."""
        check_same_geometry(self.geometry, read_geometry(env))
        self._check_dt(env)

    def _check_dt(self, env: VecEnv) -> None:
        dt = read_dt(env)
        if dt is not None and self.env_dt is not None and not np.isclose(dt, [self.env_dt, self.dt or 0], atol=0).any():
            raise ValueError(
                f"the model was trained with dt={self.env_dt:g}, but the environment has dt={dt:g}; "
                f"to keep its rate limit L at that step, use `HJDQN.load(path, env, dt={dt:g})`"
            )

    def _new_buffer(self) -> HeldReplayBuffer:
        options: dict[str, Any] = {"device": self.device, "n_envs": self.n_envs} | self.replay_buffer_kwargs
        return self.replay_buffer_class(self.buffer_size, self.observation_space, self.action_space, **options)  # type: ignore[misc, return-value]
