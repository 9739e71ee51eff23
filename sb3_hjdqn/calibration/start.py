"""What the best controller of a fitted model does: where it comes to rest, its controls, and what it leaves to gain."""

from typing import NamedTuple

import numpy as np

from sb3_hjdqn.calibration.evidence import systematic_part
from sb3_hjdqn.calibration.identification import Identified
from sb3_hjdqn.calibration.linear_model import Quadratic
from sb3_hjdqn.calibration.regression import Array, steps_of

REHEARSALS = 16
SPAN_PER_NOISE = 4  # exploration noise is a quarter of the span
SETTLED = 0.1  # of the way from start to end, left for an episode's second half
SMALLEST_SPAN = 1e-4  # of half the action range
LARGEST_LIMIT_GAP = 0.032  # limits alone say nothing against the model, so it gets some thousand steps first


class Limits(NamedTuple):
    low: Array
    high: Array
    reach: float | None = None  # hL, if the user has set L


class Start(NamedTuple):
    rest: Array | None  # the control and the state in which an episode ends, if it has settled by then
    span: Array  # for each control, the part of half its range that matters
    gap: float  # roughly, the share of the cost that Q-learning could still save
    figures: dict[str, float]


def examine(found: Identified, gamma: float, limits: Limits) -> Start:
    """Raises `LinAlgError` if the model has no optimal control."""
    model, q = found.model, found.model.exact_q(gamma)
    starts = np.array([episode.observations[0] for episode in found.episodes[-REHEARSALS:]])
    steps = max(len(episode.rewards) for episode in found.episodes)
    path = np.concatenate(model.rehearse(q, starts.mean(axis=0)[None], steps, noisy=False), axis=2)[:, 0]
    rest, (whole_way, second_half) = (
        path[-1],
        np.linalg.norm((path[[0, steps // 2]] - path[-1])[:, : starts.shape[1]], axis=1),
    )
    states, controls = model.rehearse(q, np.resize(starts, (REHEARSALS, starts.shape[1])), steps, noisy=True)
    departures = (np.concatenate([states, controls], axis=2) - rest).reshape(-1, len(rest))
    stake = np.vdot(departures @ model.cost[:-1, :-1], departures) / len(departures)  # the mean cost above that at rest
    if not np.isfinite(stake):
        raise np.linalg.LinAlgError("the fitted model's best control does not stabilise it")

    # Noise of this size in all controls together costs as much as is at stake.
    noise = np.sqrt(max(stake, 0) / len(limits.low) / q.curvature.diagonal())
    half_range = (limits.high - limits.low) / 2
    span = np.clip(SPAN_PER_NOISE * noise, SMALLEST_SPAN * half_range, half_range)

    x, u = steps_of(found.episodes)[:2]
    errors = np.clip(q.bellman_errors(found.episodes, gamma), -1, 1)
    wrong = systematic_part(errors, x, u, sees_all=found.kalman is None)
    limited = _price_of_limits(q, controls, limits) / (stake or 1)
    slopes = np.linalg.norm(2 * (u - q.best(x)) @ q.curvature, axis=1)
    figures = {"loss": np.mean(errors**2) / 2, "q_value": np.median(q(x, u)), "q_gradient_norm": np.median(slopes)}
    gap = max(wrong, min(limited, LARGEST_LIMIT_GAP))
    return Start(np.roll(rest, len(span)) if second_half <= SETTLED * whole_way else None, span, gap, figures)


def _price_of_limits(q: Quadratic, controls: Array, limits: Limits) -> float:
    """The mean of what Q loses a step, when the control follows the best one only as the limits allow."""
    allowed = np.clip(controls, limits.low, limits.high)
    for k in range(1, len(allowed) if limits.reach else 0):
        move = allowed[k] - allowed[k - 1]
        length = np.linalg.norm(move, axis=1, keepdims=True)
        allowed[k] = allowed[k - 1] + move * limits.reach / np.maximum(length, limits.reach)  # type: ignore[arg-type]
    return float(np.mean(np.vecdot((allowed - controls) @ q.curvature, allowed - controls)))
