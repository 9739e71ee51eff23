"""The values of flags and hyperparameter files, read as people type them."""

import argparse
import pkgutil
import re
from contextlib import suppress
from typing import Any

import torch as th
import yaml
from stable_baselines3 import HerReplayBuffer

import sb3_hjdqn
from sb3_hjdqn.experiments.zoo.patches import evaluate
from sb3_hjdqn.soap import Soap

NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
WORD_OR_YAML = re.compile(r"[^\W\d][\w./-]*|\[.*\]|\{.*\}")
LARGEST_COUNT = 2**53


def read_pairs(flag: str, pairs: list[str]) -> dict[str, Any]:
    """`key:value` flags. A value is Python, as in the zoo, or else it means what it would in a YAML file."""
    entries = {}
    for pair in pairs:
        key, _, text = pair.partition(":")
        with suppress(NameError, SyntaxError):
            entries[key] = evaluate(text)
            continue
        with suppress(yaml.YAMLError):
            if WORD_OR_YAML.fullmatch(text):
                entries[key] = with_numbers(yaml.safe_load(text))
                continue
        raise ValueError(f"{flag} takes key:value pairs, and cannot read {pair!r}")
    return entries


class StorePairs(argparse.Action):
    """In place of the zoo's `StoreDict`. A flag that is given twice adds to itself."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        setattr(namespace, self.dest, (getattr(namespace, self.dest) or {}) | read_pairs(option_string, values))


def with_numbers(value: Any) -> Any:
    """YAML takes `1e-3` and Python's `None` for strings, as it does a quoted number."""
    if isinstance(value, dict):
        return {key: with_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [with_numbers(item) for item in value]
    if isinstance(value, str) and NUMBER.fullmatch(value.strip()):
        return with_counts(float(value))
    return None if isinstance(value, str) and value == "None" else value


def with_counts(value: Any) -> Any:
    """Whole numbers such as `4.0` become integers, since they may be counts; but not in a list beside fractions."""
    if isinstance(value, dict):
        return {key: with_counts(item) for key, item in value.items()}
    if isinstance(value, list):
        counts = [with_counts(item) for item in value]
        return value if any(isinstance(item, float) for item in counts) else counts
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < LARGEST_COUNT else value


def as_mapping(name: str, value: Any) -> dict[str, Any]:
    """A mapping, which the zoo's files may also spell as Python."""
    try:
        mapping = evaluate(value) if isinstance(value, str) else value
    except (NameError, SyntaxError, AttributeError) as error:
        raise ValueError(f"{name} must be a mapping, and {value!r} is none: {error}") from error
    if not isinstance(mapping, dict | None):
        raise ValueError(f"{name} must be a mapping, not {value!r}")
    return mapping or {}


def with_classes(options: dict[str, Any]) -> dict[str, Any]:
    """Names such as `activation_fn: ReLU` and `optimizer_class: torch.optim.Adam` become their classes."""
    named = {key: name for key, name in options.items() if key.endswith(("_fn", "_class")) and isinstance(name, str)}
    return options | {key: _class_named(key, name) for key, name in named.items()}


def _class_named(key: str, name: str) -> Any:
    ours = [getattr(sb3_hjdqn, public) for public in dir(sb3_hjdqn)]
    for candidate in [*vars(th.nn).values(), *vars(th.optim).values(), HerReplayBuffer, Soap, *ours]:
        if isinstance(candidate, type) and candidate.__name__.lower() == name.lower():
            return candidate
    with suppress(NameError, SyntaxError, AttributeError):
        return evaluate(name)
    with suppress(ImportError, ValueError, AttributeError):
        return pkgutil.resolve_name(name)
    raise ValueError(f"{key} names no class: {name!r}. Give one of PyTorch's, such as ReLU or Adam, or module.Class")
