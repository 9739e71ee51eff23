"""What held-out steps say of a linear model: whether it needs memory, and whether it leaves something to learn."""

from itertools import pairwise

import numpy as np
import torch as th

from sb3_hjdqn.calibration.regression import Array, Episode, held_out_errors, size_weights, steps_of, with_ones
from sb3_hjdqn.calibration.surrogate import fit_surrogate

# A prediction is given sums over stretches of steps, with these edges.
AHEAD, BEHIND = (0, 1, 2, 4, 8, 12), (-48, -33, -23, -16, -11, -7, -4, -2, -1, 0)
LEADING = 8  # features, or mixtures of controls, whose past is looked at
MOST_BENDS = 100
SETTLING = 0.5  # of the cost in an episode's first half, that is left in its second
NONLINEAR = 0.6  # of a linear prediction's error
EXACT = 0.05  # of the change; a smaller error may come from the modes that were left out


def predictable_modes(episodes: list[Episode]) -> int:
    """The number of modes up to the last that is more than measurement noise."""
    z, u, _, next_z = steps_of(episodes)
    weights = size_weights(z)
    left = held_out_errors(with_ones(z, u), next_z, weights)
    return int(np.flatnonzero(left < 0.7 * held_out_errors(with_ones(z[:, :0]), next_z, weights)).max(initial=0)) + 1


def prediction_errors(episodes: list[Episode]) -> tuple[float, float]:
    """The shares of the features' change over twelve steps that are left unexplained, without and with their past.

    The past also helps a linear prediction of a nonlinear plant, so the prediction without it may be nonlinear.
    """
    z, u, *_ = steps_of(episodes)
    mean_z, mean_u, ahead = z.mean(axis=0), u.mean(axis=0), AHEAD[-1]
    mixtures = np.linalg.eigh((u - mean_u).T @ (u - mean_u))[1][:, -LEADING:]
    rows = []
    for z, u, _ in episodes:
        coming = _sums(u, AHEAD if u.shape[1] <= LEADING else (0, ahead))
        leading = np.hstack([(z[:-1] - mean_z)[:, :LEADING], (u - mean_u) @ mixtures])
        past = np.hstack([_sums(leading, BEHIND), _sums(z[:-1], (-1, 0))])
        rows.append([column[4 : max(len(z) - ahead, 0)] for column in (z, z[ahead:], u, coming, past)])
    z, later, u, coming, past = map(np.concatenate, zip(*rows, strict=True))
    if len(z) < 64:
        return 0.0, 0.0

    def error(*inputs: Array) -> float:
        return float(held_out_errors(with_ones(*inputs), later - z, size_weights(z)).sum())

    whole = error(z[:, :0]) or 1
    return min(error(z, coming), error(z, coming, bends(z, u))) / whole, error(z, coming, past) / whole


def is_nonlinear(episodes: list[Episode]) -> bool:
    """Whether a polynomial in the features and the control predicts their change clearly better than a line does."""
    z, u, _, next_z = steps_of(episodes)
    inputs = np.hstack([(part - part.mean(axis=0)) / (np.linalg.norm(part.std(axis=0)) or 1) for part in (u, z)])
    changes, weights = next_z - z, np.ones(len(z))
    linear = held_out_errors(with_ones(inputs), changes, weights).sum() / (changes.var(axis=0).sum() or 1)
    polynomial = fit_surrogate(th.tensor(inputs), th.tensor(changes), th.zeros(len(z), 1, dtype=th.float64)).error
    return bool(linear > EXACT**2 and polynomial < NONLINEAR * min(linear**0.5, 1))


def settles(episodes: list[Episode]) -> bool:
    """Whether the cost falls within each of the later episodes."""
    best = max(each.rewards.max() for each in episodes)
    halves = [np.array_split(best - each.rewards, 2) for each in episodes[len(episodes) // 2 :]]
    early, late = (np.concatenate(half).mean() for half in zip(*halves, strict=True))
    return not late > SETTLING * early


def systematic_part(errors: Array, states: Array, controls: Array, *, sees_all: bool) -> float:
    """The size of what is not noise in the Bellman errors of successive steps.

    That is the part which a nonlinear function of state and control predicts. Where the state is known, it is also
    whatever persists from step to step, since noise does not.
    """
    errors, weights = (errors - errors.mean())[:, None], np.ones(len(errors))
    whole = held_out_errors(weights[:, None], errors, weights).item()
    predicted = whole - held_out_errors(with_ones(np.tanh(bends(states, controls))), errors, weights).item()
    persistent = np.mean(errors[1:] * errors[:-1]) if sees_all else 0
    return float(np.sqrt(max(part * (part > np.mean(errors**2) / 2) for part in (predicted, persistent, 0))))


def bends(states: Array, controls: Array) -> Array:
    """Random smooth ramps in the state and the control, with which a regression becomes nonlinear."""
    rng, count = np.random.default_rng(0), min(MOST_BENDS, len(states) // 12)
    signals = rng.normal(size=count)
    for part in (states - np.median(states, axis=0), controls - np.median(controls, axis=0)):
        size = np.quantile(np.linalg.norm(part, axis=1), 0.75) or 1
        signals = signals + part @ rng.normal(size=(part.shape[1], count)) * rng.choice([0, 1, 2], count) / size
    return np.logaddexp(0, signals)


def _sums(signal: Array, edges: tuple[int, ...]) -> Array:
    """Row k holds the sums of the rows from k + a up to k + b, for all neighbouring edges a and b."""
    totals, rows = np.pad(signal.cumsum(axis=0), ((1, 0), (0, 0))), np.arange(len(signal))
    at_edges = [totals.take(rows + edge, axis=0, mode="clip") for edge in edges]
    return np.hstack([end - start for start, end in pairwise(at_edges)])
