"""The runs of a comparison, each with everything that its result depends on, and their folders."""

import argparse
import hashlib
import json
import os
from dataclasses import asdict, dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import gymnasium as gym

from pde_envs.registration import is_pde
from sb3_hjdqn import formats, storage
from sb3_hjdqn.experiments.comparison.fingerprint import fingerprint
from sb3_hjdqn.experiments.zoo import hyperparameters
from sb3_hjdqn.experiments.zoo.runs import import_gym_packages
from sb3_hjdqn.experiments.zoo.values import read_pairs, with_counts

LARGEST_COMPARISON = 100_000  # runs
RESULT_FILE = "result.json"

Result = dict[str, Any]


@dataclass(frozen=True)
class Run:
    algo: str
    env: str
    seed: int
    hyperparams: dict[str, Any]
    env_kwargs: list[str]  # as typed
    gym_packages: list[str]
    device: str
    release: str  # of sb3-hjdqn, which fixes the defaults
    problem: str  # changes when the user edits the problem and keeps its name

    def __str__(self) -> str:
        return f"{self.algo} on {self.env}, seed {self.seed}"

    def folder(self, out: Path) -> Path:
        """Other settings get another folder, so their results neither mix nor overwrite each other."""
        digest = hashlib.sha256(json.dumps(asdict(self), sort_keys=True).encode()).hexdigest()
        return out / "runs" / self.algo / f"{self.env.replace('/', '-')}_seed{self.seed}_{digest[:10]}"

    def stored_result(self, out: Path) -> Result | None:
        path = self.folder(out) / RESULT_FILE
        if not path.exists():
            return None
        try:
            result = json.loads(path.read_bytes())
            found = int(result["format_version"])
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{path} is damaged; delete it to repeat that run") from error
        return formats.upgraded_result(path, result, found)

    def store(self, out: Path, result: Result, files: dict[str, bytes]) -> None:
        """The result file comes last, and marks the run as finished."""
        record = {"format_version": formats.RESULT_VERSION, "settings": asdict(self), **result}
        for name, content in (files | {RESULT_FILE: json.dumps(record, indent=1).encode()}).items():
            with storage.replacing(self.folder(out) / name) as stream:
                stream.write(content)


def plan(options: argparse.Namespace) -> list[Run]:
    """Every combination, seed by seed. A mistake in a name or a setting is raised here, before anything trains."""
    algos, envs = list(dict.fromkeys(options.algos)), list(dict.fromkeys(options.envs))
    if len(algos) * len(envs) * options.seeds > LARGEST_COMPARISON:
        raise ValueError(f"a comparison has at most {LARGEST_COMPARISON:,} runs: lower --seeds")
    if options.conf_dir is not None and not any((options.conf_dir / f"{algo}.yml").is_file() for algo in algos):
        raise FileNotFoundError(f"--conf-dir {options.conf_dir} holds none of {'.yml, '.join(algos)}.yml")
    import_gym_packages(options.gym_packages, os.getcwd())

    @cache
    def problem(env_id: str, from_file: str) -> str:
        return fingerprint(make_env(env_id, json.loads(from_file), options.env_kwargs))

    cells = []
    for env_id in envs:
        gym.spec(env_id)  # suggests a name for a misspelt one
        for algo in algos:
            hyperparams = _hyperparams(algo, env_id, options)
            cells.append((algo, env_id, hyperparams, problem(env_id, json.dumps(hyperparams.get("env_kwargs", {})))))
    shared = options.env_kwargs, options.gym_packages, options.device, version("sb3-hjdqn")
    return [
        Run(algo, env_id, seed, hyperparams, *shared, identity)
        for seed in range(options.first_seed, options.first_seed + options.seeds)
        for algo, env_id, hyperparams, identity in cells
    ]


def make_env(env_id: str, from_file: dict[str, Any], flags: list[str]) -> gym.Env[Any, Any]:
    """The problem that `hjdqn train` makes of a file's `env_kwargs` and the flag's."""
    options = read_pairs("--env-kwargs", flags)
    return gym.make(env_id, **from_file | (with_counts(options) if is_pde(env_id) else options))


def _hyperparams(algo: str, env_id: str, options: argparse.Namespace) -> dict[str, Any]:
    own = options.conf_dir and options.conf_dir / f"{algo}.yml"
    entry, source = hyperparameters.from_file(algo, env_id, str(own) if own and own.is_file() else None)
    found = hyperparameters.checked(entry | {"n_timesteps": options.n_timesteps}, algo, env_id, source)
    return dict(sorted(found.items()))
