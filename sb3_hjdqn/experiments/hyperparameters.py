"""Finding a hyperparameter file, and reading its values as people type them."""

import difflib
import inspect
import re
from pathlib import Path
from typing import Any

import yaml

from pde_envs.registration import is_pde

ZOO_KEYS = {
    *("n_timesteps", "n_envs", "normalize", "frame_stack", "noise_type", "noise_std", "callback"),
    *("env_kwargs", "monitor_kwargs", "env_wrapper", "vec_env_wrapper"),
}
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def packaged_file(algo: str, env_id: str) -> str | None:
    """The package's own file, or None where the zoo's knows the environment better."""
    in_wheel, in_checkout = Path(__file__).parent, Path(__file__).parents[2]
    for folder in (in_wheel, in_checkout):
        path = folder / "hyperparams" / f"{algo}.yml"
        if path.is_file() and (
            algo.startswith("hjdqn") or is_pde(env_id) or env_id in yaml.safe_load(path.read_bytes())
        ):
            return str(path)
    return None


def with_numbers(value: Any) -> Any:
    """YAML takes `1e-3` for a string, as it does a quoted number. Whole ones become integers, since they are counts."""
    if isinstance(value, dict):
        return type(value)((key, with_numbers(item)) for key, item in value.items())
    if isinstance(value, list):
        return [with_numbers(item) for item in value]
    if isinstance(value, str) and NUMBER.fullmatch(value):
        return int(float(value)) if float(value).is_integer() else float(value)
    return value


def check_keys(hyperparams: dict[str, Any], algorithm: type, source: str) -> None:
    """The zoo would stop with a traceback, or with `--trained-agent` ignore a misspelt key."""
    known = ZOO_KEYS.union(*(inspect.signature(base).parameters for base in algorithm.__mro__[:-2]))
    for key in hyperparams:
        if key not in known:
            hint = "".join(f"; did you mean {match!r}?" for match in difflib.get_close_matches(str(key), known, n=1))
            raise ValueError(f"unknown hyperparameter {key!r} for {algorithm.__name__} in {source}{hint}")
    for key in ("policy", "n_timesteps"):
        if hyperparams.get(key) is None:
            raise ValueError(f"the hyperparameter {key!r} is missing from {source}")
