"""What HJDQN refuses at construction, each with the way out."""

from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_hjdqn.buffers import HeldReplayBuffer
from sb3_hjdqn.settings import check_number

SB3_OPTIONS = ("tensorboard_log", "verbose", "seed", "stats_window_size", "monitor_wrapper")
# name: (the only value that HJDQN can honour, what to do instead)
UNSUPPORTED = {
    "n_steps": (1, "use `hold`, or λ-returns with `update={'trace_decay': ...}`"),
    "optimize_memory_usage": (False, "its replay buffer already stores each observation once"),
    "use_sde": (False, "use `action_noise` or `exploration`"),
    "use_sde_at_warmup": (False, "its warm-up has noise of its own"),
    "sde_sample_freq": (-1, "use `action_noise` or `exploration`"),
}


def check_sb3_options(options: dict[str, Any]) -> None:
    for name, value in options.items():
        if name not in (*SB3_OPTIONS, *UNSUPPORTED):
            raise TypeError(f"HJDQN has no argument {name!r}")
        if name in UNSUPPORTED and value != UNSUPPORTED[name][0]:
            raise ValueError(f"HJDQN does not support {name}={value!r}: {UNSUPPORTED[name][1]}")


def check_spaces(observation_space: spaces.Space[Any], action_space: spaces.Space[Any]) -> None:
    if not isinstance(action_space, spaces.Box) or not np.issubdtype(action_space.dtype, np.floating):
        raise ValueError(f"HJDQN needs a Box of real actions, not {action_space}: for discrete actions use DQN")
    if not action_space.is_bounded() or not (action_space.low < action_space.high).any():
        raise ValueError(
            f"HJDQN needs finite action bounds with low < high, not {action_space}: set them with "
            "gymnasium.wrappers.TransformAction(env, lambda u: u, Box(low, high))"
        )
    if not isinstance(observation_space, spaces.Box):
        raise ValueError(
            f"HJDQN needs a Box of observations, not {observation_space}: use gymnasium.wrappers.FlattenObservation"
        )


def check_arguments(model: Any) -> None:
    for name in ("lipschitz_constant", "dt"):
        if getattr(model, name) is not None:
            check_number(name, getattr(model, name), above=True)
    for name in ("hold", "batch_size", "buffer_size"):
        check_number(name, getattr(model, name), 1, whole=True)
    check_number("learning_starts", model.learning_starts, whole=True)
    check_number("gradient_steps", model.gradient_steps or 0, -1, whole=True)
    check_number("gamma", model.gamma, 0, 1)
    check_number("tau", model.tau, 0, 1, above=True)
    if not callable(model.learning_rate):
        check_number("learning_rate", model.learning_rate)
    if not issubclass(model.replay_buffer_class, HeldReplayBuffer):
        raise ValueError(
            f"replay_buffer_class must be HeldReplayBuffer or PrioritizedReplayBuffer, not "
            f"{model.replay_buffer_class.__name__}, which cannot store held transitions"
        )
