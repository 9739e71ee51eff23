"""Every patch, faked object and `eval` that rl-zoo3 and SB3 call for: the places where a subclass cannot get in."""

import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from importlib import import_module
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from rl_zoo3 import exp_manager, utils
from rl_zoo3.hyperparams_opt import HYPERPARAMS_SAMPLER
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecNormalize

from sb3_hjdqn import storage


def run_script(command: str, flags: list[str], **replacements: Any) -> None:
    """The zoo's `train` and `enjoy` take no arguments: they read `sys.argv`, and use the names of their module."""
    module = import_module(f"rl_zoo3.{command}")
    with patch.object(sys, "argv", [f"hjdqn {command}", *flags]), patch.multiple(module, **replacements):
        getattr(module, command)()


def evaluate(expression: str) -> Any:
    """The zoo's flags and files hold Python, such as `dict(activation_fn=nn.ReLU)`, with the names of its modules."""
    return eval(expression, vars(utils) | vars(exp_manager))


def search_space(algo: str, sample: Callable[..., dict[str, Any]]) -> AbstractContextManager[Any]:
    """The zoo looks a search space up in a global table, by the algorithm alone. Ours depend on the file too."""
    return patch.dict(HYPERPARAMS_SAMPLER, {algo: sample})


def keeping_its_clock(model: BaseAlgorithm) -> Any:
    """A stand-in for the model. The zoo cannot pass `reset_num_timesteps`, so its schedules would start again."""
    return SimpleNamespace(learn=partial(model.learn, reset_num_timesteps=False), env=model.env, policy=model.policy)


@contextmanager
def atomic_saves() -> Iterator[None]:
    """SB3 writes over its files in place, so a kill or a full disk during a save would cost the earlier file too.

    The zoo and the users' callbacks save any algorithm, so the base classes are patched.
    """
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
