"""The Kalman filter of a fitted model, whose state is the features followed by the hidden states."""

from typing import NamedTuple

import numpy as np

from sb3_hjdqn.calibration.regression import Array, Episode

SETTLING_STEPS = 128  # after which the gain stays as it is
START_ITERATIONS = 10
LEAST_SURPRISE = 1e-4  # in a feature, the first of which has the size 1
CONTROL_SIZE = 0.3  # of a remembered control at the end of its span, beside the first feature's 1
UNSEEN_START = 0.1  # the weight, in episodes, of a start anywhere among the states in the data


class Kalman(NamedTuple):
    """The state is predicted by `(x, u, 1) @ step`, and its hidden part corrected by `surprise @ gains[k]`."""

    step: Array
    start: Array
    gains: Array


def fit_kalman(
    step: Array, noise: Array, spread: Array, guess: Array, episodes: list[Episode]
) -> tuple[Kalman, list[Episode]]:
    """The filter, and the episodes with their states as known in hindsight.

    Much of the cost falls in an episode's first steps. So the distribution of the starts is fitted too, by
    expectation-maximisation, and the gain follows from it step by step.

    :param spread: The covariance of the states in the data.
    :param guess: Of the hidden start.
    """
    size, seen = len(noise), episodes[0].observations.shape[1]
    noise = noise + LEAST_SURPRISE**2 * np.diag(np.arange(size) < seen)
    settled = _gains(step, noise, noise, seen, 4 * SETTLING_STEPS)[-1]

    # Under the settled gain, an error δ in the hidden start adds `δ @ traces[k]` to the k-th surprise.
    to_seen, to_hidden = step[seen:size, :seen], step[seen:size, seen:]
    traces = [to_seen]
    for _ in range(SETTLING_STEPS - 1):
        traces.append((to_hidden - to_seen @ settled) @ traces[-1])
    first = [Episode(z[: SETTLING_STEPS + 1], u[:SETTLING_STEPS], r) for z, u, r in episodes]
    surprises = [each for _, each in _filtered(step, settled, first, np.tile(guess, (len(episodes), 1)))]
    weighted = np.array(traces) @ np.linalg.inv(noise[:seen, :seen])
    informations = np.cumsum(weighted @ np.array(traces).mT, axis=0)[[len(each) - 1 for each in surprises]]
    evidence = np.array([np.einsum("khs,ks->h", weighted[: len(each)], each) for each in surprises])

    def likelihood(width: float) -> float:
        prior = width * spread[seen:, seen:]
        growth = np.eye(size - seen) + prior @ informations
        return (
            np.vdot(evidence, np.matvec(np.linalg.solve(growth, prior), evidence)) - np.linalg.slogdet(growth)[1].sum()
        )

    # The surprises say little of some hidden states, so first find how far from the guess the starts lie at all.
    width = max(10.0 ** np.arange(-4, 3), key=likelihood)
    features = np.array([episode.observations[0] for episode in episodes])
    mean, covariance = np.r_[features.mean(axis=0), np.zeros(size - seen)], width * spread
    covariance[:seen, :seen] += noise[:seen, :seen]
    for _ in range(START_ITERATIONS):
        gain, unknown = _given_features(covariance, seen)
        expected = mean[seen:] + (features - mean[:seen]) @ gain
        doubts = np.linalg.solve(np.eye(size - seen) + unknown @ informations, unknown)
        hidden = expected + np.matvec(doubts, evidence - np.matvec(informations, expected))
        starts = np.hstack([features, hidden])
        mean = starts.mean(axis=0)
        covariance = (starts - mean).T @ (starts - mean) + UNSEEN_START * min(width, 1) * spread
        covariance[seen:, seen:] += doubts.sum(axis=0)
        covariance = (covariance + covariance.T) / (2 * len(starts))

    runs = zip(_filtered(step, settled, episodes, guess + hidden), episodes, strict=True)
    in_hindsight = [episode._replace(observations=states) for (states, _), episode in runs]
    return Kalman(
        step, mean + np.r_[np.zeros(seen), guess], _gains(step, noise, covariance, seen, SETTLING_STEPS)
    ), in_hindsight


def last_step_filter(span: Array, episodes: list[Episode]) -> tuple[Kalman, list[Episode]]:
    """Memory without a model: the hidden states are the features' latest change, and the control that made it."""
    seen, controls = episodes[0].observations.shape[1], len(span)
    size, scale = 2 * seen + controls, CONTROL_SIZE / np.where(span > 0, span, 1)
    step = np.zeros((size + controls + 1, size))
    step[:seen, :seen], step[size:-1, 2 * seen :] = np.eye(seen), np.diag(scale)
    gains = np.array([0, 1])[:, None, None] * np.eye(seen, size - seen)
    hidden = (np.pad(np.hstack([np.diff(z, axis=0), u * scale]), ((1, 0), (0, 0))) for z, u, _ in episodes)
    extended = [Episode(np.hstack([z, more]), u, r) for (z, u, r), more in zip(episodes, hidden, strict=True)]
    return Kalman(step, np.zeros(size), gains), extended


def _given_features(covariance: Array, seen: int) -> tuple[Array, Array]:
    """The regression of the hidden states on the features, and the covariance that it leaves."""
    gain = np.linalg.solve(covariance[:seen, :seen] + LEAST_SURPRISE**2 * np.eye(seen), covariance[:seen, seen:])
    left = covariance[seen:, seen:] - covariance[seen:, :seen] @ gain
    return gain, (left + left.T) / 2


def _gains(step: Array, noise: Array, covariance: Array, seen: int, count: int) -> Array:
    from_hidden, gains = step[seen : len(noise)], []
    for _ in range(count):
        gain, unknown = _given_features(covariance, seen)
        gains.append(gain)
        covariance = from_hidden.T @ unknown @ from_hidden + noise
    return np.array(gains)


def _filtered(step: Array, gain: Array, episodes: list[Episode], hidden_starts: Array) -> list[tuple[Array, Array]]:
    """Each episode's states and surprises, under a constant gain."""
    seen, size, runs = len(gain), step.shape[1], []
    to_hidden = step[:, seen:] - step[:, :seen] @ gain
    for (z, u, _), start in zip(episodes, hidden_starts, strict=True):
        hidden = np.vstack([start, z[:-1] @ to_hidden[:seen] + u @ to_hidden[size:-1] + to_hidden[-1] + z[1:] @ gain])
        for k in range(len(u)):
            hidden[k + 1] += hidden[k] @ to_hidden[seen:size]
        states = np.hstack([z, hidden])
        runs.append((states, z[1:] - np.hstack([states[:-1], u]) @ step[:-1, :seen] - step[-1, :seen]))
    return runs
