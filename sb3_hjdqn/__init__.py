"""Hamilton-Jacobi deep Q-learning for Stable-Baselines3."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sb3_hjdqn.buffers import HeldReplayBuffer
    from sb3_hjdqn.hjdqn import HJDQN
    from sb3_hjdqn.prioritized import PrioritizedReplayBuffer
    from sb3_hjdqn.published import PublishedHJDQN
    from sb3_hjdqn.settings import ControlStep, Exploration, Update

# Loaded on first use, so that the command starts without PyTorch.
_HOMES = {
    **dict.fromkeys(["ControlStep", "Exploration", "Update"], "settings"),
    "HJDQN": "hjdqn",
    "HeldReplayBuffer": "buffers",
    "PrioritizedReplayBuffer": "prioritized",
    "PublishedHJDQN": "published",
}

__all__ = [
    "HJDQN",
    "ControlStep",
    "Exploration",
    "HeldReplayBuffer",
    "PrioritizedReplayBuffer",
    "PublishedHJDQN",
    "Update",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'sb3_hjdqn' has no attribute {name!r}")
    return getattr(import_module(f"sb3_hjdqn.{_HOMES[name]}"), name)
