"""DDPG, TD3, SAC and CrossQ, with the settings of HJDQN that suit any algorithm. Their updates are SB3's own."""

from typing import Any

import numpy as np
import sb3_contrib
import stable_baselines3 as sb3
import torch as th
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.utils import update_learning_rate

from sb3_hjdqn import defaults, formats
from sb3_hjdqn.calibration.modes import EVEN_SAMPLE, scales_of, shared
from sb3_hjdqn.calibration.scales import OFFSET_DOMINATES, state_units
from sb3_hjdqn.geometry import read_geometry
from sb3_hjdqn.holding import Holds
from sb3_hjdqn.layout import Layout, layout_if_stated
from sb3_hjdqn.networks.observer import Observer
from sb3_hjdqn.settings import check_number

HISTORY_FEATURES = 256


class ScaledFeatures(BaseFeaturesExtractor):
    """One scale for each field, and the leading modes of the first data.

    :param field_size: Unused, but in the arguments that models of release 0.3.0 have stored.
    """

    def __init__(self, observation_space: spaces.Box, features: int = 16, field_size: int = 0) -> None:
        size = spaces.flatdim(observation_space)
        super().__init__(observation_space, min(features, size))
        self.projection = Observer(centre=np.zeros(size), scale=np.ones(size), basis=np.eye(size, self.features_dim))

    def fit(self, observations: NDArray[Any], layout: Layout) -> None:
        """The modes are about zero, so that the features are uncorrelated."""
        mean, variances = observations.mean(axis=0), shared(observations.var(axis=0), layout)
        centre = mean * (shared(mean**2, layout) > OFFSET_DOMINATES**2 * variances) * (variances > 0)
        scale = scales_of(np.mean((observations - centre) ** 2, axis=0), layout)
        basis = np.eye(len(mean))
        if layout.fields or len(mean) > self.features_dim:
            states = (observations - centre) / scale * layout.shares() / len(observations) ** 0.5
            _, sizes, directions = np.linalg.svd(states, full_matrices=False)
            basis = (layout.shares()[:, None] * directions.T / state_units(sizes, "pca"))[:, : self.features_dim]
        self.projection.centre.copy_(th.tensor(centre))
        self.projection.scale.copy_(th.tensor(scale))
        self.projection.basis.zero_()[:, : basis.shape[1]] = th.tensor(basis)

    def forward(self, observations: th.Tensor) -> th.Tensor:
        projection = self.projection
        basis = projection.basis / projection.scale[:, None]  # scaling the basis spares two passes over the batch
        return th.addmm(-projection.centre @ basis, observations.flatten(1), basis)

    def _load_from_state_dict(self, weights: dict[str, Any], prefix: str, *arguments: Any) -> None:
        formats.upgrade_rival_features(weights, prefix)
        super()._load_from_state_dict(weights, prefix, *arguments)


class _Discard:
    """In place of a replay buffer."""

    def add(self, *transition: Any) -> None:
        pass


class Aided(OffPolicyAlgorithm):
    """With the defaults, nothing changes. Steps, as in `learn` and `train_freq`, are always the environment's.

    :param hold: The steps for which each action is held while training. `gamma` is per hold.
    :param scaling: Fix the scales of observations and rewards from the warm-up.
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
            self.policy_kwargs = self.policy_kwargs | {"features_extractor_class": ScaledFeatures}
            if self.env.has_attr("stretches"):  # of a `History`, whose leading modes would be the warm-up's noise
                self.policy_kwargs = {"features_extractor_kwargs": {"features": HISTORY_FEATURES}} | self.policy_kwargs
        if set_up:
            self._setup_model()

    def _setup_learn(self, *args: Any, **kwargs: Any) -> Any:
        self._holds, self._longest_hold = Holds(self.n_envs), 0
        return super()._setup_learn(*args, **kwargs)

    def _sample_action(self, *args: Any, **kwargs: Any) -> tuple[NDArray[Any], NDArray[Any]]:
        if self._holds.due.all():
            self._held_action = super()._sample_action(*args, **kwargs)
        return self._held_action

    def _store_transition(
        self, replay_buffer: Any, buffer_action: Any, new_obs: Any, reward: Any, dones: Any, infos: Any
    ) -> None:
        normaliser = self._vec_normalize_env
        reward = reward if normaliser is None else normaliser.get_original_reward()
        if not self._holds.add(reward, dones, self.hold).any():
            return
        reward, (steps, *_) = self._holds.close(slice(None))  # SB3's buffer stores all environments at once
        reward, self._longest_hold = reward / self.reward_scale, max(self._longest_hold, steps)
        terminated = any(done and not info.get("TimeLimit.truncated") for done, info in zip(dones, infos, strict=True))
        if steps < self._longest_hold and not terminated:  # as HJDQN ignores a hold cut short
            replay_buffer = _Discard()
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
        stored = buffer.observations[: buffer.size()].reshape(-1, *buffer.obs_shape)
        sample = buffer._normalize_obs(stored[:: 1 + len(stored) // EVEN_SAMPLE], self._vec_normalize_env)
        layout = layout_if_stated(spaces.flatdim(self.observation_space), read_geometry(self.env))  # type: ignore[arg-type]
        first, *others = (module for module in self.policy.modules() if isinstance(module, ScaledFeatures))
        first.fit(sample.reshape(len(sample), -1).astype(float), layout)
        for extractor in others:
            extractor.load_state_dict(first.state_dict())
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
        return [*super()._excluded_save_params(), "_holds", "_held_action"]


class DDPG(Aided, sb3.DDPG):
    pass


class TD3(Aided, sb3.TD3):
    pass


class SAC(Aided, sb3.SAC):
    pass


class CrossQ(Aided, sb3_contrib.CrossQ):
    pass
