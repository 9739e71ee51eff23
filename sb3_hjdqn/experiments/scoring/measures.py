"""The figures of a score."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from pde_envs import Trajectory
from pde_envs.problem import Array


@dataclass(frozen=True, kw_only=True)
class Score:
    """A controller against the best one, from the same start and under the same noise.

    `cost_ratio` is `(J + V(y_T) − V(y*_T)) / J*`, where V is the optimal cost-to-go. With noise, the costs are means
    over `draws` episodes, and `cost_ratio_error` is the ratio's standard error. `full_state_cost` is J* for sensors
    that show the whole state exactly.

    The state errors are `∫ |y*(t) − y(t)|₂ dt` over the nodal values, and that over `∫ |y*(t)|₂ dt`.
    They are those of the first episode. An episode in which the state blew up has infinite cost and errors.

    Where no optimum can be computed, `no_optimum` says why, and every figure that needs one is None. `cost_ratio` is
    then `1 + (J − J_ref)/|J_ref|` against `reference`: the cheaper of no control and clipped Riccati feedback.

    Where parameters are drawn, `episodes` has the `parameters` and the `cost_ratio` of each episode, against its own
    optimum. `median_cost_ratio` and `worst_cost_ratio` are over those.
    """

    cost: float
    optimal_cost: float | None = None
    cost_ratio: float
    state_norm: float | None = None
    optimal_state_norm: float | None = None
    state_error: float | None = None
    relative_state_error: float | None = None
    cost_ratio_error: float
    draws: int
    full_state_cost: float | None = None
    reference: str
    reference_cost: float
    no_optimum: str | None = None
    uncontrolled_cost: float | None = None
    feedback_cost: float | None = None
    median_cost_ratio: float | None = None
    worst_cost_ratio: float | None = None
    episodes: list[dict[str, Any]] | None = None

    @property
    def caveat(self) -> str:
        return caveat(self.no_optimum, self.reference)

    def numbers(self) -> dict[str, float]:
        """The figures that this score has."""
        return {name: value for name, value in vars(self).items() if isinstance(value, int | float)}


def caveat(no_optimum: str | None, reference: str) -> str:
    """What a reader of a cost ratio must be told, if anything."""
    told = f"No optimum can be computed, because {no_optimum}. The cost ratio is measured against {reference}."
    return told if no_optimum else ""


class Outcome(NamedTuple):
    """The costs of one episode."""

    cost: float
    excess: float  # over the reference's; against the optimum, with the state that each leaves
    reference_cost: float


def cost_figures(outcomes: list[Outcome]) -> dict[str, Any]:
    mean = Outcome(*np.mean(outcomes, axis=0).tolist())
    size = abs(mean.reference_cost)  # it may be negative, and worse must still be above 1
    cost_ratio, error = ratio(size + mean.excess, size), 0.0
    if size == math.inf:  # the reference blew up
        cost_ratio = 0.0 if mean.cost < math.inf else math.inf
    elif len(outcomes) > 1 and math.isfinite(cost_ratio) and size:
        residuals = [each.excess - mean.excess * each.reference_cost / mean.reference_cost for each in outcomes]
        error = float(np.std(residuals, ddof=1)) / len(outcomes) ** 0.5 / size
    return {
        "cost": mean.cost,
        "reference_cost": mean.reference_cost,
        "cost_ratio": cost_ratio,
        "cost_ratio_error": error,
        "draws": len(outcomes),
    }


def range_figures(outcomes: list[Outcome], parameters: list[dict[str, float]]) -> dict[str, Any]:
    ratios = [cost_figures([outcome])["cost_ratio"] for outcome in outcomes]
    return {
        "median_cost_ratio": median(ratios),
        "worst_cost_ratio": max(ratios),
        "episodes": [{"parameters": drawn, "cost_ratio": each} for drawn, each in zip(parameters, ratios, strict=True)],
    }


def cost_of(run: Trajectory, steps: int) -> float:
    """J, which is infinite if the state blew up."""
    return run.cost if len(run.costs) == steps else math.inf


def state_figures(run: Trajectory, optimal: Trajectory, entries: slice = slice(None)) -> dict[str, Any]:
    def integral(states: Iterable[Array]) -> float:
        return float(
            np.trapezoid(np.sqrt([state[entries].dot(state[entries]) for state in states]), dx=run.operators.dt)
        )

    norm, error, reference = math.inf, math.inf, integral(optimal.states)
    if len(run.costs) == len(optimal.costs):
        norm, error = integral(run.states), integral(map(np.subtract, run.states, optimal.states, strict=True))
    return {
        "state_norm": norm,
        "optimal_state_norm": reference,
        "state_error": error,
        "relative_state_error": ratio(error, reference),
    }


def field_errors(run: Trajectory, optimal: Trajectory) -> dict[str, float]:
    """The relative state error of each field, where there are several: their units differ."""
    layout = run.operators.layout
    errors = {name: state_figures(run, optimal, layout.span(name))["relative_state_error"] for name in layout.fields}
    return errors if len(errors) > 1 else {}


def ratio(value: float, reference: float) -> float:
    return value / reference if reference else (math.copysign(math.inf, value) if value else 1.0)
