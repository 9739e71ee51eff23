"""rl-zoo3's own commands, with HJDQN and the environments registered. The zoo has no plug-in hook."""

import argparse
import os
import sys
from importlib import import_module
from typing import Any
from unittest.mock import patch

from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER, HYPERPARAMS_SAMPLER
from rl_zoo3.utils import ALGOS, StoreDict

import pde_envs  # noqa: F401  (registers the environments)
from sb3_hjdqn import HJDQN, PublishedHJDQN
from sb3_hjdqn.experiments import rivals, tuning
from sb3_hjdqn.experiments.atomic_saves import atomic_saves
from sb3_hjdqn.experiments.manager import Interrupted, Manager

ALGOS.update({"hjdqn": HJDQN, "hjdqn-published": PublishedHJDQN})
ALGOS.update({"ddpg": rivals.DDPG, "td3": rivals.TD3, "sac": rivals.SAC})
HYPERPARAMS_SAMPLER.update({"hjdqn": tuning.sample_hjdqn, "hjdqn-published": tuning.sample_published})
HYPERPARAMS_CONVERTER.update({"hjdqn": tuning.convert_hjdqn, "hjdqn-published": tuning.convert_published})

# These come first, so that the user's flags win. The zoo's own would evaluate a run of 20,000 steps never,
# and look for trained models on a model hub.
DEFAULT_FLAGS = {
    "train": ["--algo", "hjdqn", "--env", "PDE-Lin1D-v0", "--eval-freq", "5000"],
    "enjoy": ["--algo", "hjdqn", "--env", "PDE-Lin1D-v0", "--folder", "logs"],
}


class StoreDictOrWords(StoreDict):
    """The zoo's `key:expression` flags, where a bare word such as `initial_state:random` is a string."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        entries: dict[str, Any] = {}
        for entry in values:
            key, _, text = entry.partition(":")
            try:
                super().__call__(parser, namespace, [entry], option_string)
                entries |= getattr(namespace, self.dest)
            except (NameError, SyntaxError) as error:
                if not text.isidentifier():
                    raise ValueError(f"{option_string} takes key:value pairs, and cannot read {entry!r}") from error
                entries[key] = {"true": True, "false": False}.get(text, text)
        setattr(namespace, self.dest, entries)


def read_pairs(flag: str, pairs: list[str]) -> dict[str, Any]:
    namespace = argparse.Namespace()
    StoreDictOrWords([flag], "pairs")(None, namespace, pairs, flag)
    return namespace.pairs


def import_gym_packages(modules: list[str], *folders: str) -> None:
    sys.path += folders
    for module in modules:
        import_module(module)


def check_algorithm(name: str) -> None:
    if name not in ALGOS:
        raise ValueError(f"unknown algorithm {name!r}; choose from {', '.join(sorted(ALGOS))}")


def run(command: str, flags: list[str]) -> int:
    """Run the zoo's `train` or `enjoy`, and return the exit status."""
    flags = [*DEFAULT_FLAGS[command], *flags]
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--algo")
    check_algorithm(parser.parse_known_args(flags)[0].algo)
    sys.path.append(os.getcwd())  # for --gym-packages, as under `python -m`
    module = import_module(f"rl_zoo3.{command}")
    with (
        patch.object(sys, "argv", [f"hjdqn {command}", *flags]),
        patch.multiple(module, ExperimentManager=Manager, StoreDict=StoreDictOrWords),
        atomic_saves(),
    ):
        try:
            getattr(module, command)()
        except Interrupted as interruption:
            print(interruption, file=sys.stderr)
            return 128 + interruption.signal_number
    return 0
