"""How the start of an episode is drawn."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pde_envs.problem.checks import Array, positive, whole_number

Sampler = Callable[[Array, np.random.Generator], Any]


@dataclass(frozen=True, kw_only=True, eq=False)
class Attractor:
    """A sampler of starts on the motion that the problem settles into without control, such as a cycle or chaos.

    One run from `initial_state` drops the time `settle`, and then stores `count` states, one every `spacing`. An
    episode starts from one of them, run on for a random time below `spacing`.

    :param shifts: Also turn each start by a random number of cells, on a ring whose equation is the same all round.
    :param states: The stored states as rows, if they are known. They spare that run.
    """

    settle: float
    spacing: float
    count: int
    shifts: bool = False
    states: Array | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        positive("the attractor's settle", self.settle, or_zero=True)
        positive("the attractor's spacing", self.spacing)
        whole_number("the attractor's count", self.count, most=100_000)
