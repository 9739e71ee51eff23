"""A digest of a problem, which changes with any edit to it and is the same on every machine."""

import hashlib
import json
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from scipy import sparse

from pde_envs import PDEEnv
from pde_envs.discrete.operators import Operators
from pde_envs.optimal.uncertainty import drawn_ranges
from pde_envs.problem import Array
from pde_envs.trajectory import episode_length, pde_of
from sb3_hjdqn.experiments.scoring.episodes import check_boxes, play, step_limit

RESOLUTION = 1e-8  # far above the rounding errors in which machines differ
ROUNDING_ERROR = 1e-13  # relative to an array's largest entry
STARTS = 32
PROBE_SIZES = 10.0 ** np.arange(-3, 5)
PROBE_VALUES = 4000  # of each size: so many that a threshold in y cannot move by a thousandth unseen
# The sampler shows in the starts. The cells only serve drawing, in an order that is DOLFINx's to choose.
NOT_WALKED = ("sampler", "cell_nodes", "pictures", "parameters")
ONLY_IF_SET = ("outputs", "semi_implicit")  # so that the digests from before these fields stay valid
PROBE_EPISODES, PROBE_STEPS = 4, 3  # few steps, because chaos would amplify the rounding errors


def fingerprint(env: gym.Env[Any, Any]) -> str:
    problem = _of_pde(env) if isinstance(env.unwrapped, PDEEnv) else _of_interface(env)
    return hashlib.sha256(json.dumps(problem, sort_keys=True).encode()).hexdigest()[:16]


def _of_pde(env: gym.Env[Any, Any]) -> dict[str, Any]:
    pde = pde_of(env)
    parameters = pde.operators.parameters
    ranges = drawn_ranges(pde)
    operators = pde.operators.at({name: parameters.middle[name] for name in ranges})
    problem = _of_operators(operators)
    if parameters.ranges:
        ends = [operators.at({name: end}) for name, limits in ranges.items() for end in limits]
        problem["parameters"] = [_plain(parameters.ranges), parameters.observed, *map(_of_operators, ends)]
    return problem | {"steps": episode_length(env), "starts": [_start(env, seed) for seed in range(STARTS)]}


def _of_operators(operators: Operators) -> dict[str, Any]:
    names = [field.name for field in fields(operators) if field.name not in NOT_WALKED]
    names = [name for name in names if name not in ONLY_IF_SET or getattr(operators, name)]
    with np.errstate(all="ignore"):
        problem = {name: _plain(_as_data(getattr(operators, name), operators)) for name in names}
    if operators.functional is not None:  # its values above are only its gradient
        problem["functional at the start"] = _plain(operators.functional.total(operators.initial_state, 0.0))
    return problem


def _of_interface(env: gym.Env[Any, Any]) -> dict[str, Any]:
    """Any other environment is known by its spaces, and by its first steps if a seed fixes them."""
    check_boxes(env)
    actions: Any = env.action_space

    def first_steps() -> list[str]:
        controller = _Probe(iter(_weights((PROBE_EPISODES * PROBE_STEPS, actions.low.size))))
        episodes = [play(controller, env, seed, PROBE_STEPS) for seed in range(PROBE_EPISODES)]
        return [
            _summary(np.ravel(values))
            for each in episodes
            for values in (each.observations, each.costs)
            if values is not None
        ]

    steps = first_steps()
    return {
        "spaces": [env.observation_space.shape, _plain(actions.low), _plain(actions.high)],
        "steps": step_limit(env),
        "first steps": steps if steps == first_steps() else None,
    }


class _Probe(NamedTuple):
    actions: Iterator[Array]

    def predict(self, *_: Any, **__: Any) -> tuple[Array, None]:
        return next(self.actions), None


def _start(env: gym.Env[Any, Any], seed: int) -> str:
    env.reset(seed=seed)
    return _summary(pde_of(env).state)


def _as_data(field: Any, operators: Operators) -> Any:
    """A term N(y, t) or a function of time is known by its values."""
    if isinstance(field, Mapping):
        return {name: _as_data(each, operators) for name, each in field.items()}
    if hasattr(field, "gather"):
        return [_summary(values) for values in _values_of_term(field, operators)]
    if callable(field):
        return [_summary(values) for values in _over_time(field, operators)]
    return field


def _values_of_term(term: Any, operators: Operators) -> Iterator[Array]:
    """At rough states of all sizes and both signs, and then over time."""
    start = operators.initial_state
    rough = np.exp(_weights((math.ceil(PROBE_VALUES / len(start)), len(start))))
    for size in [*PROBE_SIZES, *-PROBE_SIZES]:
        yield np.concatenate([term.gather @ term.values(state, operators.dt) for state in start + size * rough])
    if term.depends_on_time:
        yield from _over_time(lambda time: term.gather @ term.values(start + 0.1 * rough[0], time), operators)


def _over_time(function: Callable[[float], Array], operators: Operators) -> Iterator[Array]:
    """At every step of the 2T over which J* is sought, or as far as the function is defined."""
    with suppress(ValueError, ArithmeticError, LookupError):
        for step in range(2 * operators.steps + 1):
            yield np.ravel(function(step * operators.dt))


def _plain(value: Any) -> Any:
    """As JSON holds it. What this cannot see into is an error, so that no new field of `Operators` goes unseen."""
    if value is None or isinstance(value, (str, bool)):
        return value
    if is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    if isinstance(value, slice):
        return _plain([value.start, value.stop, value.step])
    if sparse.issparse(value):
        return [*value.shape, _summary(value @ _weights(value.shape[1]))]
    if isinstance(value, (int, float, np.ndarray, np.generic)):
        array = np.asarray(float(value) if isinstance(value, int) else value)
        return [*array.shape, _summary(array.ravel())] if array.dtype.kind == "f" else array.tolist()
    raise TypeError(f"the digest of a problem cannot see into the type {type(value).__name__}")


def _summary(values: Array) -> str:
    """The typical size, and one weighted sum, rounded. Among a million rounded entries, one would tip over.

    The arcsinh keeps a few huge entries, such as a penalty's, from hiding an edit to the others.
    """
    finite = np.isfinite(values)
    sizes = abs(values[finite])
    if not sizes.any():
        return f"{len(sizes)} zeros"
    typical = np.quantile(sizes[sizes > ROUNDING_ERROR * sizes.max()], 0.75)
    total = np.arcsinh(values[finite] / typical) @ _weights(len(values))[finite] / np.sqrt(len(sizes))
    return f"{len(sizes)} {round(np.log(typical) / RESOLUTION)} {round(total / RESOLUTION)}"


def _weights(shape: int | tuple[int, int]) -> Array:
    return np.random.RandomState(0).standard_normal(shape)  # the generator whose stream NumPy never changes
