"""The part of the state that one observation does not show, by subspace identification.

A long autoregression predicts the features from their past and the controls'. What it predicts for the time ahead,
without control, depends on that past only through a few numbers: the state.
"""

from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from sb3_hjdqn.calibration.cost import fit_cost
from sb3_hjdqn.calibration.regression import (
    Array,
    Episode,
    lagged,
    regress,
    size_weights,
    steps_of,
    whitener,
    with_ones,
)

LONGEST_PAST, WIDEST_PAST = 96, 800  # in steps, and in numbers
AVERAGES = 8
MOST_HIDDEN = 32
SMALLEST_HIDDEN = 3e-3  # of the size of the predictions
COST_MODES, COST_RANK = 128, 8
PAST_PRECISION = 1e-4


class Window(NamedTuple):
    """What is kept of the past: the latest steps, and then averages that fade by these factors a step.

    With averages, the past reaches back to the episode's start, which is itself an input that is 1 at step 0.
    That suits episodes that all start alike. Without, only the steps that have a whole past count.
    """

    lags: int
    fading: tuple[float, ...] = ()


def windows_for(episodes: list[Episode]) -> list[Window]:
    """A short and a long one, and one from the start unless that could learn each episode by heart."""
    width = episodes[0].observations.shape[1] + episodes[0].controls.shape[1]
    lengths = [len(episode.rewards) for episode in episodes]
    lags = max(1, min(LONGEST_PAST, WIDEST_PAST // width, max(lengths) // 3, sum(lengths) // (8 * width)))
    fading = np.exp(-1 / np.geomspace(max(lags / 4, 1), max(lengths), AVERAGES))
    from_the_start = [] if _marks_episodes(episodes) else [Window((lags + 3) // 4, tuple(fading))]
    return [Window((lags + 1) // 2), Window(lags), *from_the_start]


def _marks_episodes(episodes: list[Episode]) -> bool:
    """Whether something in the features varies only from one episode to the next, as a set-point does."""
    z, _, _, next_z = steps_of(episodes)
    changes = (next_z - z) @ whitener(z - z.mean(axis=0), np.ones(len(z)))
    return bool((np.linalg.eigvalsh(changes.T @ changes / len(z)) < PAST_PRECISION**2).any())


def with_hidden_states(episodes: list[Episode], window: Window) -> tuple[list[Episode], list[Array]]:
    """The episodes with the hidden states appended to their features, and guesses of those states at the start.

    A window from the start knows them. Otherwise the plant may have had its mean past, or have rested without control.
    """
    pasts = _pasts(episodes, window)
    past, controls, rewards, next_past = steps_of(pasts)
    size = episodes[0].observations.shape[1]
    weights = size_weights(past[:, :size])
    mean = np.average(past, axis=0, weights=weights**2)
    past = past - mean
    coefficients = regress(with_ones(past, controls), next_past[:, :size], weights, PAST_PRECISION)[: len(mean)]

    moments = past.T @ (past * weights[:, None] ** 2) / len(past)
    readout = np.hstack([np.eye(len(mean), size), _costly_directions(past, moments, controls, rewards)])
    futures = _free_responses(coefficients, readout, moments, window)
    # Keep what the present features do not already tell.
    futures[:size] -= np.linalg.lstsq(moments[:size, :size], moments[:size] @ futures)[0]
    variances, directions = np.linalg.eigh(futures.T @ moments @ futures)
    kept = np.flatnonzero(variances > SMALLEST_HIDDEN**2)[::-1][:MOST_HIDDEN]
    to_hidden = futures @ directions[:, kept] / variances[kept] ** 0.25
    extended = [Episode(np.hstack([y[:, :size], (y - mean) @ to_hidden]), u, r) for y, u, r in pasts]
    if window.fading:
        return extended, [np.mean([episode.observations[0, size:] for episode in extended], axis=0)]
    first = np.mean([episode.observations[0] for episode in episodes], axis=0)
    at_rest = np.tile(np.r_[first, np.clip(0, controls.min(axis=0), controls.max(axis=0))], window.lags)
    return extended, [np.zeros(len(kept)), (at_rest - mean) @ to_hidden]


def _pasts(episodes: list[Episode], window: Window) -> list[Episode]:
    """The episodes, with each observation replaced by its past. That begins with the observation itself."""
    lags = window.lags
    if not window.fading:
        return [
            Episode(lagged(np.hstack([z[1:], u]), lags), u[lags:], r[lags:]) for z, u, r in episodes if len(r) > lags
        ]
    mean_control, pasts = steps_of(episodes)[1].mean(axis=0), []
    for z, u, r in episodes:
        signal = np.column_stack([z, np.pad(u - mean_control, ((1, 0), (0, 0))), np.arange(len(z)) == 0])
        averages = (lfilter([1 - factor], [1, -factor], signal, axis=0) for factor in window.fading)
        pasts.append(Episode(np.hstack([lagged(np.pad(signal, ((lags - 1, 0), (0, 0))), lags), *averages]), u, r))
    return pasts


def _costly_directions(past: Array, moments: Array, controls: Array, rewards: Array) -> Array:
    """What in the past predicts the cost. It may have passed the last sensor, and so predict no observation."""
    units = np.sqrt(np.where(moments.diagonal() > 0, moments.diagonal(), 1))
    variances, modes = np.linalg.eigh(moments / np.outer(units, units))
    kept = np.flatnonzero(variances > PAST_PRECISION**2 * variances.max())[-COST_MODES:]
    modes, roots = modes[:, kept] / units[:, None], np.sqrt(variances[kept])
    cost = fit_cost(past @ modes, controls, rewards, rank=COST_RANK).matrix[: len(kept), : len(kept)]
    sizes, directions = np.linalg.eigh(cost * np.outer(roots, roots))
    shares = np.maximum(sizes[-COST_RANK:], 0) / max(sizes.sum(), 1e-300)
    return modes / roots @ directions[:, -COST_RANK:] * np.sqrt(shares)


def _free_responses(coefficients: Array, readout: Array, moments: Array, window: Window) -> Array:
    """The matrix from a past to its `readout` now and at later steps, none of which outweighs the first."""
    size, width = coefficients.shape[1], len(readout) // (window.lags + len(window.fading))
    ages = np.diag(np.r_[np.zeros(window.lags), window.fading])
    ages[: window.lags, : window.lags] += np.eye(window.lags, k=1)
    enters = np.r_[np.eye(window.lags)[0], 1 - np.array(window.fading)]
    step = np.kron(ages, np.eye(width)) + coefficients @ np.kron(enters, np.eye(size, width))

    responses, every = [], 4 if window.fading else 1
    largest = np.sqrt(np.vdot(readout, moments @ readout))
    for _ in range(window.lags + 1):
        responses.append(readout / max(np.sqrt(np.vdot(readout, moments @ readout)), largest))
        for _ in range(every):
            readout = step @ readout
    return np.hstack(responses) / window.lags**0.5
