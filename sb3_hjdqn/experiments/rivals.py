"""SB3's DDPG, TD3 and SAC, with the aids of HJDQN that suit any algorithm. Their updates are SB3's own."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import stable_baselines3 as sb3
import torch as th
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.utils import update_learning_rate

from sb3_hjdqn import defaults
from sb3_hjdqn.encoders import Projection
from sb3_hjdqn.geometry import read
from sb3_hjdqn.settings import check_number


class ScaledFeatures(BaseFeaturesExtractor):
    """The fixed stage of HJDQN's encoder: one scale for the field, and its leading modes in the first data."""

    def __init__(self, observation_space: spaces.Box, features: int = 16, field_size: int = 0) -> None:
        projection = Projection(spaces.flatdim(observation_space), features, "pca", field_size)
        super().__init__(observation_space, projection.features)
        self.projection = projection

    def forward(self, observations: th.Tensor) -> th.Tensor:
        projection = self.projection
        basis = projection.basis / projection.scale[:, None]  # scaling the basis spares two passes over the batch
        return th.addmm(-projection.centre @ basis, observations.flatten(1), basis)


class Aided(OffPolicyAlgorithm):
    """With the defaults, nothing changes. Steps, as in `learn` and `train_freq`, are always the environment's.

    :param hold: The steps for which each action is held while training. `gamma` is per hold.
    :param scaling: Fix the scales of observations and rewards from the warm-up, as HJDQN does.
    :param learning_rate_decay: Let the rate fall along a cosine.
    """

    replay_buffer: Any

    def __init__(
        self, *args: Any, hold: int = 1, scaling: bool = False, learning_rate_decay: bool = False, **kwargs: Any
    ) -> None:
        check_number("hold", hold, 1, whole=True)
        self.hold, self.learning_rate_decay = hold, learning_rate_decay
        self.reward_scale, self._scales_are_due = 1.0, scaling
        set_up = kwargs.pop("_init_setup_model", True)
        super().__init__(*args, _init_setup_model=False, **kwargs)  # type: ignore[call-arg]
        if scaling and self.env is not None:
            points, size = read(self.env, "observation_coordinates"), spaces.flatdim(self.observation_space)
            field = {} if points is None else {"field_size": size - size % len(points)}
            extractor = {"features_extractor_class": ScaledFeatures, "features_extractor_kwargs": field}
            self.policy_kwargs = self.policy_kwargs | extractor
        if set_up:
            self._setup_model()

    def _setup_learn(self, *args: Any, **kwargs: Any) -> Any:
        self._held_rewards: list[NDArray[Any]] = []
        self._longest_hold = 0
        return super()._setup_learn(*args, **kwargs)

    def _sample_action(self, *args: Any, **kwargs: Any) -> tuple[NDArray[Any], NDArray[Any]]:
        if not self._held_rewards:
            self._held_action = super()._sample_action(*args, **kwargs)
        return self._held_action

    def _store_transition(
        self, replay_buffer: Any, buffer_action: Any, new_obs: Any, reward: Any, dones: Any, infos: Any
    ) -> None:
        normaliser = self._vec_normalize_env
        self._held_rewards.append(reward if normaliser is None else normaliser.get_original_reward())
        if len(self._held_rewards) < self.hold and not dones.any():  # SB3's buffer stores all environments at once
            return
        self._longest_hold = max(self._longest_hold, len(self._held_rewards))
        terminated = any(done and not info.get("TimeLimit.truncated") for done, info in zip(dones, infos, strict=True))
        if len(self._held_rewards) < self._longest_hold and not terminated:  # as HJDQN ignores a hold cut short
            replay_buffer = SimpleNamespace(add=lambda *_: None)
        reward, self._held_rewards = np.sum(self._held_rewards, axis=0) / self.reward_scale, []
        if normaliser is not None:
            normaliser.old_reward = reward
        super()._store_transition(replay_buffer, buffer_action, new_obs, reward, dones, infos)

    def train(self, gradient_steps: int, batch_size: int = 256) -> None:
        if not self.replay_buffer.size():
            return
        if self._scales_are_due:
            self._fix_scales()
        super().train(gradient_steps, batch_size)

    def _fix_scales(self) -> None:
        buffer = self.replay_buffer
        stored = buffer.observations[: buffer.size()].reshape(buffer.size() * self.n_envs, *buffer.obs_shape)
        observations = buffer._normalize_obs(stored[defaults.sample_of(len(stored))], self._vec_normalize_env)
        first, *others = (module for module in self.policy.modules() if isinstance(module, Projection))
        first.calibrate(buffer.to_torch(observations).float().flatten(1))
        for projection in others:  # a second calibration could choose other signs
            projection.load_state_dict(first.state_dict())
        if self._vec_normalize_env is None or not self._vec_normalize_env.norm_reward:
            self.reward_scale = float(abs(buffer.rewards[: buffer.size()]).mean()) or 1.0
            buffer.rewards /= self.reward_scale
        self._scales_are_due = False

    def _update_learning_rate(self, optimizers: Any) -> None:
        super()._update_learning_rate(optimizers)
        if self.learning_rate_decay:
            remaining = self._current_progress_remaining
            rate = self.lr_schedule(remaining) * defaults.cosine_decay(remaining)
            self.logger.record("train/learning_rate", rate)
            for optimizer in optimizers:
                update_learning_rate(optimizer, rate)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_held_rewards", "_held_action"]


class DDPG(Aided, sb3.DDPG):
    pass


class TD3(Aided, sb3.TD3):
    pass


class SAC(Aided, sb3.SAC):
    pass
