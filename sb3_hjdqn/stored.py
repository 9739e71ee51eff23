"""Saving and loading a model, its weights and its replay buffer."""

import copy
import math
import pickle
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import torch as th
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.save_util import load_from_pkl, load_from_zip_file, save_to_pkl
from stable_baselines3.common.type_aliases import GymEnv

from sb3_hjdqn import formats, storage
from sb3_hjdqn.binding import BoundAlgorithm
from sb3_hjdqn.buffers import HeldReplayBuffer
from sb3_hjdqn.calibration import Calibration
from sb3_hjdqn.update import DivergenceError


class StoredAlgorithm(BoundAlgorithm):
    """Writes each file whole, and reads those of every earlier release."""

    def set_parameters(
        self, load_path_or_dict: Any, exact_match: bool = True, device: th.device | str = "auto"
    ) -> None:
        parameters = load_path_or_dict
        if not isinstance(parameters, dict):
            parameters = load_from_zip_file(parameters, device=device, load_data=False)[1]
        super().set_parameters(formats.upgrade_parameters(parameters), exact_match, device)
        self._actor, q_net = None, self.policy.q_net
        if not (self.calibration.steps or self.calibration.is_final) and q_net.reward_scale != 1:
            # A new model has taken over calibrated weights, which a calibration of its own would wipe out.
            hold, span = int(q_net.hold), q_net.span.cpu().numpy()  # type: ignore[arg-type]
            is_local = self.policy.observer.is_local
            self.calibration = Calibration(hold=hold, span=span, farthest=math.inf, is_local=is_local, is_final=True)
            self._take_settings()

    def save(
        self, path: storage.File, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None
    ) -> None:
        if not all(weights.isfinite().all() for weights in self.policy.parameters()):
            raise DivergenceError(f"not saving to {path}: the network's weights are no longer finite")
        stored = copy.copy(self)
        for name in ("control_step", "update", "exploration"):  # as plain values, which no later default can alter
            setattr(stored, name, vars(getattr(self, name)))
        vars(stored)["calibration"] = self.calibration.as_dict()
        with storage.writing(path, "zip") as stream:
            OffPolicyAlgorithm.save(stored, stream, exclude, include)

    @classmethod
    def load(
        cls,
        path: storage.File,
        env: GymEnv | None = None,
        device: th.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> Self:
        """Keyword arguments replace the stored settings. `policy_kwargs` must agree with them."""
        policy_kwargs = kwargs.pop("policy_kwargs", None) or {}
        file, replaced = formats.model_file(path), kwargs | (custom_objects or {})
        custom_objects = (custom_objects or {}) | formats.stand_ins(file, replaced)
        model = super().load(file, None, device, custom_objects, *args, **kwargs)
        for name, value in policy_kwargs.items():
            stored: Any = model.policy_kwargs.get(name)
            if value is not None and not np.array_equal(value, stored):
                raise ValueError(f"policy_kwargs has {name}={value!r}, but the model was built with {stored!r}")
        model.from_data = [name for name in model.from_data if name not in replaced]
        if env is not None:  # SB3 would refuse other spaces, which a local Q can take
            env = cls._wrap_env(env, model.verbose)
            model.n_envs = model.replay_buffer.n_envs = env.num_envs
            model.set_env(env)
            model.set_random_seed(model.seed)
        return model

    def save_replay_buffer(self, path: storage.File) -> None:
        with storage.writing(path, "pkl") as stream:
            save_to_pkl(stream, self.replay_buffer)

    def load_replay_buffer(self, path: storage.File, truncate_last_traj: bool = True) -> None:
        try:
            buffer = load_from_pkl(path)
        except (pickle.UnpicklingError, EOFError, ValueError) as error:
            raise ValueError(f"cannot read the replay buffer {path}: {error}") from error
        if not isinstance(buffer, HeldReplayBuffer):
            raise ValueError(f"{path} is not a replay buffer of HJDQN, but a {type(buffer).__name__}")
        if (buffer.obs_shape, buffer.action_space) != (self.replay_buffer.obs_shape, self.action_space):
            raise ValueError(f"the replay buffer {path} was filled in an environment with other spaces")
        self.replay_buffer, buffer.device, self._actor = buffer, self.device, None

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer"], []
