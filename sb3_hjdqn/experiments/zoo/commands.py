"""rl-zoo3's own `train` and `enjoy`, run with our defaults and our manager."""

import argparse
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from rl_zoo3.utils import create_test_env, get_model_path
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

import pde_envs  # noqa: F401  (registers the environments)
from sb3_hjdqn.experiments.zoo import patches
from sb3_hjdqn.experiments.zoo.algorithms import algorithm
from sb3_hjdqn.experiments.zoo.manager import Manager
from sb3_hjdqn.experiments.zoo.runs import SavedRun, import_gym_packages
from sb3_hjdqn.experiments.zoo.signals import Interrupted
from sb3_hjdqn.experiments.zoo.values import StorePairs

# These come first, so that the user's flags win. The zoo's own would evaluate a run of 20,000 steps never,
# and look for trained models on a model hub.
DEFAULT_FLAGS = {
    "train": ["--algo", "hjdqn", "--env", "PDE-Lin1D-v0", "--eval-freq", "5000"],
    "enjoy": ["--algo", "hjdqn", "--env", "PDE-Lin1D-v0", "--folder", "logs"],
}


def run(command: str, flags: list[str]) -> int:
    """Run `train` or `enjoy`, and return the exit status."""
    try:
        (train if command == "train" else enjoy)(flags)
    except Interrupted as interruption:
        with suppress(OSError):  # the terminal may be gone
            print(interruption, file=sys.stderr)
        return 128 + interruption.signal_number
    return 0


def train(flags: list[str]) -> Manager:
    """Returns the manager of the finished run."""
    managers = []

    def manage(*args: Any, **kwargs: Any) -> Manager:
        managers.append(Manager(*args, **kwargs))
        return managers[0]

    with patches.atomic_saves():
        _run_script("train", flags, ExperimentManager=manage)
    return managers[0]


def enjoy(flags: list[str]) -> None:
    chosen = _ChosenModel()
    _run_script("enjoy", flags, get_model_path=chosen.find, create_test_env=chosen.test_env)


def _run_script(command: str, flags: list[str], **replacements: Any) -> None:
    import_gym_packages([], os.getcwd())  # for --gym-packages, as under `python -m`
    flags = [*DEFAULT_FLAGS[command], *_flags_of_earlier_run(flags), *flags]
    algorithm(_value_of(flags, "--algo"))  # the zoo would answer an unknown one with its whole usage
    patches.run_script(command, flags, StoreDict=StorePairs, **replacements)


def _value_of(flags: list[str], *names: str) -> str:
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument(*names, dest="value", default="")
    return parser.parse_known_args(flags)[0].value


def _flags_of_earlier_run(flags: list[str]) -> list[str]:
    """`--trained-agent` goes on with its run's algorithm and problem."""
    earlier = SavedRun.of_model(_value_of(flags, "-i", "--trained-agent"))
    if earlier is None:
        return []
    if _value_of(flags, "--env") not in ("", earlier.env_id):
        return [f"--algo={earlier.algo}"]
    import_gym_packages([], earlier.working_directory)
    packages = ["--gym-packages", *earlier.gym_packages] if earlier.gym_packages else []
    return [*packages, f"--algo={earlier.algo}", f"--env={earlier.env_id}"]


class _ChosenModel:
    """Two steps of the zoo's `enjoy`, which would give any model of a run the statistics of the last one."""

    def find(self, *arguments: Any) -> tuple[str, str, str]:
        name, self.file, folder = get_model_path(*arguments)
        return name, self.file, folder

    def test_env(self, env_id: str, stats_path: str | None, hyperparams: dict[str, Any], **options: Any) -> VecEnv:
        if (saved := SavedRun.of_model(self.file)) is None:
            return create_test_env(env_id, stats_path=stats_path, hyperparams=hyperparams, **options)
        env = saved.test_env(Path(self.file), **options)
        if (normaliser := unwrap_vec_normalize(env)) is not None:
            normaliser.norm_reward = False
        return env
