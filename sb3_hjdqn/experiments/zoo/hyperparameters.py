"""A run's hyperparameters: read from a file, laid over each other, and checked against the algorithm."""

import difflib
import inspect
from typing import Any, get_args

import yaml

from pde_envs.registration import is_pde
from sb3_hjdqn.experiments.zoo.algorithms import algorithm
from sb3_hjdqn.experiments.zoo.files import default_file, read_entry
from sb3_hjdqn.experiments.zoo.values import as_mapping, with_counts, with_numbers

Hyperparams = dict[str, Any]

# What the zoo uses itself, and so no model stores, with the types that `checked` holds them to.
ENVIRONMENT_KEYS: dict[str, Any] = {
    "n_envs": int,
    "frame_stack": int,
    "normalize": bool | str | dict,
    **dict.fromkeys(["env_kwargs", "monitor_kwargs", "env_wrapper", "vec_env_wrapper"], Any),
}
ZOO_KEYS = ENVIRONMENT_KEYS | {"n_timesteps": int, "noise_type": str, "noise_std": float, "callback": Any}


def from_file(algo: str, env_id: str, file: str | None) -> tuple[Hyperparams, str]:
    """The environment's entry in `file`, or else in the default file; and that file's name."""
    source = file or default_file(algo, env_id)
    entry = with_numbers(read_entry(source, env_id, _types(algo)))
    if file is None and algo.startswith("hjdqn") and not is_pde(env_id):
        entry["policy"] = "MlpPolicy"
    return entry, source


def merged(*layers: Hyperparams) -> Hyperparams:
    """Later layers win. A mapping, such as `env_kwargs`, adds to the earlier one and does not replace it."""
    result: Hyperparams = {}
    for layer in layers:
        for key, value in layer.items():
            earlier = result.get(key)
            both_are_mappings = str(key).endswith("_kwargs") or (isinstance(earlier, dict) and isinstance(value, dict))
            adds = earlier and value and both_are_mappings
            result[key] = as_mapping(key, earlier) | as_mapping(key, value) if adds else value
    return result


def checked(hyperparams: Hyperparams, algo: str, env_id: str, source: str) -> Hyperparams:
    """With each value in the type that the algorithm takes. The zoo's `--trained-agent` would ignore a misspelt key."""
    types, result = _types(algo), {}
    for key, value in hyperparams.items():
        if key not in types:
            hint = "".join(f"; did you mean {match!r}?" for match in difflib.get_close_matches(str(key), types, n=1))
            raise ValueError(f"unknown hyperparameter {key!r} for {algorithm(algo).__name__} in {source}{hint}")
        if key == "env_kwargs":  # another package's environment may tell 1.0 from 1
            result[key] = with_counts(as_mapping(key, value)) if is_pde(env_id) else as_mapping(key, value)
        else:
            result[key] = _typed(f"{key} in {source}", with_counts(value), get_args(types[key]) or (types[key],))
    for key in ("policy", "n_timesteps"):
        if result.get(key) is None:
            raise ValueError(f"the hyperparameter {key!r} is missing from {source}")
    if result.get("noise_type") is None:  # the zoo's tuner can choose this, and its trainer then fails
        for key in ("noise_type", "noise_std"):
            result.pop(key, None)
    return result


def _typed(name: str, value: Any, types: tuple[Any, ...]) -> Any:
    """Text where a switch or a number belongs: Python would take any word for true."""
    if not isinstance(value, str):
        return value
    if bool in types and value.lower() in yaml.SafeLoader.bool_values:
        return yaml.SafeLoader.bool_values[value.lower()]
    if bool in types and (str not in types or value.isidentifier()):
        raise ValueError(f"{name} must be true or false, not {value!r}")
    if (int in types or float in types) and str not in types and not value.startswith("lin_"):  # the zoo's schedule
        raise ValueError(f"{name} must be a number such as 0.001 or 2e4, not {value!r}")
    return value


def _types(algo: str) -> dict[str, Any]:
    """The annotation of each hyperparameter."""
    return {
        name: parameter.annotation
        for base in reversed(algorithm(algo).__mro__[:-2])
        for name, parameter in inspect.signature(base).parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    } | ZOO_KEYS
