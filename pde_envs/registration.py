"""Registration with Gymnasium, in this process and in the worker processes that it starts."""

import multiprocessing.process
import os
import pickle
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cloudpickle
import gymnasium as gym

from pde_envs.packaged import Benchmark, options_to_assemble, packaged_operators

if TYPE_CHECKING:
    from pde_envs.env import PDEEnv
    from pde_envs.problem import Problem

STANDARD_PROBLEMS = {"PDE-Lin1D-v0": "LIN_1D", "PDE-Lin2D-v0": "LIN_2D", "AllenCahn-v0": "ALLEN_CAHN"}
BENCHMARKS = {
    "KuramotoSivashinsky-v0": Benchmark(
        "kuramoto_sivashinsky",
        defaults={"length": 22, "actuators": None},
        packaged=[{}, {"actuators": 8}, {"length": 100}, {"length": 500}],
    ),
    "Cylinder-v0": Benchmark("cylinder", defaults={}, packaged=[{}]),
}

_user_problems: dict[str, dict[str, Any]] = {}


def register(env_id: str, problem: Problem | str | os.PathLike[str], **defaults: Any) -> None:
    """Make `problem`, or an operator file, known to `gym.make`, rl-zoo3 and worker processes as `env_id`.

    :param defaults: Default values for the options of `PDEEnv`.
    """
    source = Path(problem).resolve() if isinstance(problem, (str, os.PathLike)) else problem
    _user_problems[env_id] = {"problem": source, **defaults}
    # No max_episode_steps: it would override `horizon` and `dt`.
    gym.register(env_id, entry_point="pde_envs.env:PDEEnv", kwargs=_user_problems[env_id])


def is_pde(env_id: str) -> bool:
    """Whether `env_id` names a standard problem, or one that `register` was given."""
    entry_point = gym.spec(env_id).entry_point
    return str(entry_point).startswith("pde_envs.") or getattr(entry_point, "func", None) is _make_inherited


def make_standard(name: str, **options: Any) -> PDEEnv:
    """A standard problem, assembled by DOLFINx, or from the packaged operators where that is absent."""
    from pde_envs.env import PDEEnv
    from pde_envs.errors import has_dolfinx, require_dolfinx

    for option in options_to_assemble(options):
        require_dolfinx(f"The option `{option}`")
    if not has_dolfinx():
        return PDEEnv(packaged_operators(name), **options)
    from pde_envs import problems

    return PDEEnv(getattr(problems, name), **options)


def make_benchmark(benchmark: str, **options: Any) -> PDEEnv:
    return BENCHMARKS[benchmark].make(**options)


def register_standard_problems() -> None:
    for env_id, name in STANDARD_PROBLEMS.items():
        gym.register(env_id, entry_point="pde_envs.registration:make_standard", kwargs={"name": name})
    for env_id in BENCHMARKS:
        gym.register(env_id, entry_point="pde_envs.registration:make_benchmark", kwargs={"benchmark": env_id})
    # A spawned worker starts with an empty registry, and cannot re-import a notebook or a test to fill it.
    # multiprocessing has no public hook for this, but it pickles this dictionary into every child.
    multiprocessing.process.current_process()._config["pde_envs"] = _Inheritance()  # type: ignore[attr-defined]


class _Inheritance:
    """Repeats this process's registrations in the process that unpickles it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _inherit, ({env_id: _pack(options) for env_id, options in _user_problems.items()},)


def _pack(options: dict[str, Any]) -> bytes | str:
    """The pickled options, or why there are none: a worker that never asks for them must still start."""
    try:
        return cloudpickle.dumps(options)
    except (TypeError, pickle.PicklingError) as error:
        return str(error)


def _inherit(packed: dict[str, bytes | str]) -> _Inheritance:
    for env_id, payload in packed.items():
        if env_id not in gym.registry:
            gym.register(env_id, entry_point=partial(_make_inherited, payload))
    return _Inheritance()


def _make_inherited(payload: bytes | str, **options: Any) -> PDEEnv:
    from pde_envs.env import PDEEnv

    if isinstance(payload, str):
        raise TypeError(payload)
    return PDEEnv(**pickle.loads(payload) | options)
