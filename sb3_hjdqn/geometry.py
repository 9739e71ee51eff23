"""What the algorithm may know of an environment besides its transitions: the time step and the geometry."""

from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecFrameStack

NAMES = ("observation_layout", "observation_coordinates", "grid_shape", "actuator_profiles", "period")


def read(env: VecEnv, name: str) -> Any:
    """An attribute of the environments, through any wrappers and processes; None if they have none."""
    return env.get_attr(name, [0])[0] if env.has_attr(name) else None


def read_dt(env: VecEnv) -> float | None:
    if not env.has_attr("dt"):
        return None
    first, *others = env.get_attr("dt")
    if any(dt != first for dt in others):
        raise ValueError(f"all environments must have the same dt, not {[first, *others]}")
    return None if first is None else float(first)


def read_geometry(env: VecEnv) -> dict[str, Any]:
    """Plain data. `frames` is the number of observations that wrappers have stacked one after the other."""
    frames, wrapper = read(env, "stack_size") or 1, env
    while isinstance(wrapper, VecEnvWrapper):
        frames *= wrapper.stacked_obs.n_stack if isinstance(wrapper, VecFrameStack) else 1
        wrapper = wrapper.venv
    return {name: value for name in NAMES if (value := read(env, name)) is not None} | {"frames": frames}


def check_same_geometry(saved: dict[str, Any], found: dict[str, Any]) -> None:
    """Refuse an environment whose observations mean something else than those the model learned from."""
    if not has_same_points(saved, found):
        raise ValueError("the environment observes the state at other points than the model was trained on")


def has_same_points(saved: dict[str, Any], found: dict[str, Any]) -> bool:
    """Also true if either does not state them."""
    name = "observation_coordinates"
    if name not in saved or name not in found:
        return True
    before, now = np.asarray(saved[name]), np.asarray(found[name])
    return before.shape == now.shape and np.allclose(before, now, rtol=0, atol=1e-6 * np.ptp(before))
