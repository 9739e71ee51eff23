"""Everything that HJDQN takes from data before it fits Q: scales, modes, a linear model and a filter."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from sb3_hjdqn.calibration import cells
from sb3_hjdqn.calibration.kalman import last_step_filter
from sb3_hjdqn.calibration.linear_model import LinearModel
from sb3_hjdqn.calibration.modes import FINEST_MODE, find_modes, missed_share, sample_of
from sb3_hjdqn.calibration.regression import Array, Episode, size_weights, steps_of
from sb3_hjdqn.calibration.scales import (
    OFFSET_DOMINATES,
    OFFSET_IN_PACE,
    Scales,
    find_hold,
    find_origin,
    reward_scales,
    state_units,
)
from sb3_hjdqn.calibration.start import Limits
from sb3_hjdqn.calibration.verdict import SMALLEST_GAP, linear_fit
from sb3_hjdqn.layout import Layout

__all__ = ["Calibration", "Episode", "Limits", "Scales", "calibrate"]

MOST_STEPS, MOST_LEFT_OUT = 50_000, 400
FEWEST_TO_IDENTIFY, FEWEST_TO_REFINE = 16, 1000
LARGEST_MISS = 0.15  # of the observations' size; beyond it the modes are too few
SHORTEST_HOLD = 2  # for a local Q, or the latest step as memory: over one step, a control's effect drowns
FARTHEST = 10  # times the size of the starts and of the bulk of the states


@dataclass(frozen=True, eq=False)
class Calibration:
    """Made by `calibrate`. The defaults are what holds before any data."""

    steps: int = 0  # that were stored when it was made
    episode_steps: int = 0
    hold: int = 1  # the steps in which the state changes noticeably
    span: Array | None = None  # for each control, the part of half its range that matters
    farthest: float = 0.0  # a state at least this large may have run away
    model: LinearModel | None = None
    is_doubtful: bool = False  # whether its model misjudges the cost, and so cannot tell which size of noise matters
    is_refuted: bool = False  # whether its dynamics explain so little that it would only mislead Q-learning
    gap: float = math.inf  # roughly, the share of the cost that Q-learning could save over the model's best control
    unseen: float = 0.0  # the share of the latest observations that the modes of the earlier ones miss
    figures: dict[str, float] = field(default_factory=dict)  # of the model's Q, for the logger
    scales: Scales | None = None  # not in a saved model, whose networks hold them
    given_up_at: int = 0  # the steps after which linear models were given up for the model-free start, if they were
    is_local: bool = False  # whether its features are the cells of a lattice, for a local Q
    needs_memory: bool = False  # even once its linear model is given up
    is_final: bool = False  # Q-learning has begun on it

    def as_dict(self) -> dict[str, Any]:
        """Plain values, for a model's file."""
        return vars(self) | {"scales": None, "model": self.model and tuple(self.model)}

    @classmethod
    def of(cls, value: Calibration | dict[str, Any]) -> Calibration:
        if isinstance(value, Calibration):
            return value
        return replace(cls(**value), model=LinearModel(*value["model"]) if value.get("model") else None)


def calibrate(
    episodes: list[Episode],
    layout: Layout,
    limits: Limits,
    *,
    features: int,
    gamma: float | None = None,
    initialisation: str = "identified",
    span: Array | None = None,
    may_turn_local: bool = True,
    may_give_up: bool = False,
    is_last: bool = False,
    remembers: bool = False,
) -> Calibration:
    """From transitions alone.

    :param features: The most modes.
    :param initialisation: Only "identified" fits a linear model, and the episodes must then consist of single steps.
        "hybrid" and "random" take random directions for modes.
    :param span: Stands unless a model tells better. By default, half the range of the actions.
    :param may_turn_local: Whether to drop a linear model for a local Q, if a rule that all actuators of the layout's
        lattice share predicts clearly better.
    :param may_give_up: Whether a model with a filter is refuted if its controller is stuck on a nonlinear plant.
    :param remembers: Without a model, whether the state also holds the latest step.
    :param is_last: No more data will come, so the fit is finer and takes longer.
    """
    observed = _latest(episodes)
    steps = sum(len(each.rewards) for each in observed)
    sample, starts = sample_of(observed)
    modes = find_modes(sample, starts, layout, features)
    is_local, half_range = layout.lattice is not None and initialisation != "identified", (limits.high - limits.low) / 2
    if initialisation in ("hybrid", "random"):
        modes = modes.at_random(layout)
    if is_local:
        modes = cells.in_cells(modes, layout)

    fit = None
    if initialisation == "identified" and steps >= FEWEST_TO_IDENTIFY:
        attempt = partial(linear_fit, observed, layout, limits, features, gamma, may_give_up)
        if is_last and steps >= FEWEST_TO_REFINE:
            fit = attempt(find_modes(sample, starts, layout, features, FINEST_MODE), refines=True)
        # On a nonlinear plant, fine modes would only help a line to mimic it along the orbits in the data.
        if fit is None or (fit.gap >= SMALLEST_GAP and fit.found.kalman is None):
            fit = attempt(modes, refines=False)
    if fit is not None:
        modes, episodes, kalman, span = fit.modes, fit.found.episodes, fit.found.kalman, fit.start.span
    else:
        episodes, kalman, span = modes.seen(observed), None, half_range if span is None else span

    may_turn_local &= layout.lattice is not None and not is_local and steps >= FEWEST_TO_IDENTIFY
    if may_turn_local and cells.shared_rule_predicts_better(observed, steps_of(episodes)[0], modes, layout):
        span = np.minimum(cells.WIDER_SPAN * span, half_range)
        return calibrate(observed, layout, limits, features=features, initialisation="pca", span=span)
    if remembers and fit is None and not is_local:
        kalman, episodes = last_step_filter(span, episodes)

    states, controls, rewards, _ = steps_of(episodes)
    first_states = np.array([episode.observations[0] for episode in episodes])
    weights = size_weights(states, first_states) ** 2
    rest = fit.start.rest if fit and not fit.is_refuted else None
    origin, pace_origin = (
        find_origin(modes, layout, states, weights, limits, rest, each) for each in (OFFSET_DOMINATES, OFFSET_IN_PACE)
    )
    sizes = np.sqrt(np.average((states - origin[len(span) :]) ** 2, axis=0, weights=weights))
    if is_local:
        span, sizes = cells.alike(span, len(span)), cells.alike(sizes, len(span))
    units = np.r_[span, state_units(sizes, initialisation)]
    examples = np.column_stack([controls, states, rewards])[:: 1 + len(states) // 512]
    too_few = not is_local and missed_share(modes, sample, layout) > LARGEST_MISS
    earlier = 3 * len(sample) // 4
    without_model = Calibration(
        episode_steps=max(len(each.rewards) for each in observed),
        hold=max(find_hold(episodes, pace_origin[len(span) :]), SHORTEST_HOLD * (is_local or remembers)),
        span=span,
        farthest=FARTHEST * max(np.linalg.norm(first_states, axis=1).max(), float(np.linalg.norm(sizes))),
        is_refuted=True,
        unseen=missed_share(find_modes(sample[:earlier], starts, layout, features), sample[earlier:], layout),
        is_local=is_local,
        needs_memory=remembers,
        scales=Scales(modes, too_few, kalman, origin, units, examples, *reward_scales(rewards, weights)),
    )
    if fit is None:
        return without_model
    return replace(
        without_model,
        model=fit.found.model,
        is_doubtful=fit.is_doubtful,
        is_refuted=fit.is_refuted,
        gap=fit.gap,
        needs_memory=fit.needs_memory,
        figures={name: float(value) for name, value in fit.start.figures.items()},
    )


def _latest(episodes: list[Episode]) -> list[Episode]:
    """Without the first eighth of the steps, in which a plant was not yet in hand.

    No more than a few hundred go: a model that has seen only a calmed plant may fail to calm it.
    """
    from_here_on = np.cumsum([len(episode.rewards) for episode in episodes[::-1]])[::-1]
    wanted = from_here_on[0] - min(from_here_on[0] / 8, MOST_LEFT_OUT)
    return episodes[np.flatnonzero(from_here_on >= min(wanted, MOST_STEPS))[-1] :]
