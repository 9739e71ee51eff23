"""SB3 writes over its earlier files in place, so a kill or a full disk during a save would cost the checkpoint."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecNormalize

from sb3_hjdqn import storage


@contextmanager
def atomic_saves() -> Iterator[None]:
    """Within it, any algorithm's model, replay buffer and statistics replace their files only once complete."""
    with (
        patch.object(BaseAlgorithm, "save", _atomic(BaseAlgorithm.save, "zip")),
        patch.object(OffPolicyAlgorithm, "save_replay_buffer", _atomic(OffPolicyAlgorithm.save_replay_buffer, "pkl")),
        patch.object(VecNormalize, "save", _atomic(pickle.dump, "pkl")),
    ):
        yield


def _atomic(save: Callable[..., None], suffix: str) -> Callable[..., None]:
    def save_whole(owner: Any, path: storage.File, *args: Any, **kwargs: Any) -> None:
        with storage.writing(path, suffix) as stream:
            save(owner, stream, *args, **kwargs)

    return save_whole
