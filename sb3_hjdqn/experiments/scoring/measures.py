"""The figures of a score."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pde_envs import Trajectory
from pde_envs.problem import Array


@dataclass(frozen=True)
class Score:
    """A controller against the best one, from the same start and under the same noise.

    `cost_ratio` is `(J + V(y_T) − V(y*_T)) / J*`, where V is the optimal cost-to-go. With noise, the costs are means
    over `draws` episodes, and `cost_ratio_error` is the ratio's standard error. `full_state_cost` is J* for sensors
    that show the whole state exactly.

    The state errors are the thesis's: `∫ |y*(t) − y(t)|₂ dt` over the nodal values, and that over `∫ |y*(t)|₂ dt`.
    They are those of the first episode. An episode in which the state blew up has infinite cost and errors.
    """

    cost: float
    optimal_cost: float
    cost_ratio: float
    state_norm: float
    optimal_state_norm: float
    state_error: float
    relative_state_error: float
    cost_ratio_error: float
    draws: int
    full_state_cost: float


class Outcome(NamedTuple):
    """The costs of one episode."""

    cost: float
    excess: float  # over the best controller's, with the state that each leaves
    optimal_cost: float
    full_state_cost: float


def cost_figures(outcomes: list[Outcome]) -> dict[str, float]:
    table = np.array(outcomes)
    mean = Outcome(*table.mean(axis=0).tolist())
    size = abs(mean.optimal_cost)  # a functional may make it negative, and worse must still be above 1
    cost_ratio, error = ratio(size + mean.excess, size), 0.0
    if len(outcomes) > 1 and math.isfinite(cost_ratio) and mean.optimal_cost:
        residuals = [each.excess - mean.excess * each.optimal_cost / mean.optimal_cost for each in outcomes]
        error = float(np.std(residuals, ddof=1)) / len(outcomes) ** 0.5 / size
    return {
        "cost": mean.cost,
        "optimal_cost": mean.optimal_cost,
        "cost_ratio": cost_ratio,
        "cost_ratio_error": error,
        "full_state_cost": mean.full_state_cost,
    }


def state_figures(run: Trajectory, optimal: Trajectory, entries: slice = slice(None)) -> dict[str, float]:
    def integral(states: Iterable[Array]) -> float:
        return float(
            np.trapezoid(np.sqrt([state[entries].dot(state[entries]) for state in states]), dx=run.operators.dt)
        )

    norm, error, reference = math.inf, math.inf, integral(optimal.states)
    if len(run.costs) == len(optimal.costs):
        norm, error = integral(run.states), integral(map(np.subtract, run.states, optimal.states))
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
    return value / reference if reference else (math.inf if value else 1.0)
