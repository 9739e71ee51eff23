"""Reference controllers. Each has the `predict` of Stable-Baselines3."""

from pde_envs.optimal.controllers import ControlSequence, LinearFeedback
from pde_envs.optimal.reference import (
    Optimum,
    best_sequence,
    clipped_riccati,
    continuous_riccati,
    exact_q,
    lqg,
    optimum,
    riccati,
)

__all__ = [
    "ControlSequence",
    "LinearFeedback",
    "Optimum",
    "best_sequence",
    "clipped_riccati",
    "continuous_riccati",
    "exact_q",
    "lqg",
    "optimum",
    "riccati",
]
