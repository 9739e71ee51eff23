"""Where the algorithm meets the environments: scoring, the report, rl-zoo3 and the `hjdqn` command."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sb3_hjdqn.experiments.callbacks import CostRatioCallback
    from sb3_hjdqn.experiments.reporting import report
    from sb3_hjdqn.experiments.scoring import score

# Loaded on first use, so that `hjdqn --help` is quick.
_HOMES = {"CostRatioCallback": "callbacks", "report": "reporting", "score": "scoring"}

__all__ = ["CostRatioCallback", "report", "score"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'sb3_hjdqn.experiments' has no attribute {name!r}")
    return getattr(import_module(f"sb3_hjdqn.experiments.{_HOMES[name]}"), name)
