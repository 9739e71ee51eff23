"""The statistics of one algorithm on one problem, over its seeds."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from sb3_hjdqn.experiments.comparison.plan import Result
from sb3_hjdqn.experiments.scoring.measures import caveat

GOOD_RATIO = 1.05
BLOWN_UP = 1e200  # stands in for an infinite cost ratio, of which percentiles cannot be taken


def interquartile_mean(values: Any, axis: int = 0) -> Any:
    return stats.trim_mean(values, 0.25, axis=axis)


def first_good(result: Result) -> dict[str, float] | None:
    """The first point of the training curve within `GOOD_RATIO` of the optimum."""
    if result.get("no_optimum"):
        return None
    return next((point for point in result["curve"] if point["cost_ratio"] <= GOOD_RATIO), None)


@dataclass(frozen=True)
class Summary:
    finished: list[Result]
    planned: int

    def along_training(self, name: str) -> Any:
        """(seeds, points) of a column of the curves."""
        length = min(len(result["curve"]) for result in self.finished)
        return np.array([[point[name] for point in result["curve"][-length:]] for result in self.finished])

    @property
    def caveat(self) -> str:
        """Empty where the optimum is known, as it was in every result that does not name its reference."""
        first = self.finished[0] if self.finished else {}
        return caveat(first.get("no_optimum"), first.get("reference", ""))

    @property
    def ratios(self) -> Any:
        return self.along_training("cost_ratio")[:, -1]

    @property
    def ratio(self) -> float:
        return float(interquartile_mean(self.ratios))

    @property
    def cost(self) -> float:
        return float(interquartile_mean(self.along_training("cost")[:, -1]))

    @property
    def interval(self) -> tuple[float, float] | None:
        """The 95% percentile bootstrap interval of `ratio`."""
        if len(self.finished) < 2:
            return None
        sample = np.clip(self.ratios, -BLOWN_UP, BLOWN_UP)
        with np.errstate(over="ignore"):
            found = stats.bootstrap([sample], interquartile_mean, method="percentile", rng=np.random.default_rng(0))
        low, high = (
            math.copysign(math.inf, end) if abs(end) > BLOWN_UP**0.5 else float(end)
            for end in found.confidence_interval
        )
        return low, high

    @property
    def seconds(self) -> float:
        return float(np.median(self.along_training("cpu_seconds")[:, -1]))

    @property
    def reached(self) -> int:
        return sum(first_good(result) is not None for result in self.finished)

    def until_good(self, name: str) -> float:
        """The median over all seeds, which is infinite unless more than half of them get there."""
        return float(np.median([(first_good(result) or {name: math.inf})[name] for result in self.finished]))
