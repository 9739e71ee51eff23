"""Hyperparameter files: finding one, and the entry in it for an environment."""

import difflib
import re
import runpy
from collections.abc import Collection
from importlib import import_module
from pathlib import Path
from typing import Any

import gymnasium as gym
import rl_zoo3
import yaml
from rl_zoo3.exp_manager import ExperimentManager

from pde_envs.registration import is_pde


def default_file(algo: str, env_id: str) -> str:
    """The package's own file, or the zoo's where that knows the environment better."""
    in_wheel, in_checkout = Path(__file__).parents[1], Path(__file__).parents[3]
    for folder in (in_wheel, in_checkout):
        path = folder / "hyperparams" / f"{algo}.yml"
        if path.is_file() and (algo.startswith("hjdqn") or is_pde(env_id) or env_id in _read(str(path))):
            return str(path)
    return str(Path(rl_zoo3.__file__).parent / "hyperparams" / f"{algo}.yml")


def read_entry(source: str, env_id: str, hyperparameters: Collection[str]) -> dict[str, Any]:
    """The entry of a YAML file, a Python file or a module. What the zoo would pass over in silence is an error."""
    entries = _read(source)
    if not isinstance(entries, dict):
        raise ValueError(f"{source} must hold an entry for each environment, such as `{env_id}:`")
    for name, entry in entries.items():
        if name in hyperparameters or not isinstance(entry, dict | None):
            raise ValueError(f"{name!r} in {source} stands where an environment should: indent it under `{env_id}:`")
    if env_id in entries:
        return entries[env_id] or {}
    for name in map(str, entries):
        if name not in gym.registry and _is_misspelling(name, env_id):
            raise ValueError(f"{source} has an entry for {name!r}, but none for {env_id}: correct the name, or add one")
    fallback = "atari" if ExperimentManager.is_atari(env_id) else "default"
    if fallback not in entries:
        raise ValueError(f"{source} has no entry `{env_id}:` or `{fallback}:`")
    return entries[fallback] or {}


def _read(source: str) -> Any:
    path = Path(source)
    if path.suffix.lower() == ".py":
        return runpy.run_path(source).get("hyperparams")
    if not path.is_file() and path.suffix.lower() not in (".yml", ".yaml"):
        return getattr(import_module(source), "hyperparams", None)
    try:
        with path.open("rb") as file:
            return yaml.load(file, _UniqueKeys)
    except yaml.YAMLError as error:
        raise ValueError(f"cannot read {source} as YAML: {error}") from error


class _UniqueKeys(yaml.SafeLoader):
    """PyYAML keeps the last of two equal keys, and drops the first in silence."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, seen = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if str(key.value) in seen and key.value != "<<":
                raise yaml.YAMLError(f"{key.value!r} is given a second time in line {key.start_mark.line + 1}")
            seen.add(str(key.value))
        return node


def _is_misspelling(name: str, env_id: str) -> bool:
    """Case, punctuation, a missing version or a slip of one letter. Other digits mean another problem."""
    if not re.search(r"v\d+$", name, re.IGNORECASE):
        env_id = re.sub(r"-v\d+$", "", env_id)
    typed, meant = (re.sub(r"[\W_]|v\d+$", "", text.lower()) for text in (name, env_id))
    same_digits = re.findall(r"\d", name) == re.findall(r"\d", env_id)
    return same_digits and difflib.SequenceMatcher(None, typed, meant).ratio() > 0.9
