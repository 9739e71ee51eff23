"""A field changes at each point by what is near it. Under process noise, that pins down what the data leave loose."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.spatial.distance import cdist

from sb3_hjdqn.calibration.modes import Modes
from sb3_hjdqn.calibration.regression import Array
from sb3_hjdqn.layout import Layout

MOST_MODES, MOST_POINTS = 32, 600  # the work grows with the sixth power of the modes
RANGES = (0.01, 0.04, 0.16, 100.0)  # of the coupling, as shares of the domain's size
VARIANCES = 10.0 ** np.arange(-8, 3, 0.25)
LEAST_NOISE = 1e-4  # of the largest variance; what is smaller comes from the modes that were left out


class Shapes(NamedTuple):
    """Orthonormal modes at some of their points."""

    values: Array
    points: Array


def shapes_of(modes: Modes, layout: Layout) -> Shapes | None:
    """None unless the observation is only fields with known points, and has more values than modes."""
    placed, count = [field for field in layout.fields if field.points is not None], modes.basis.shape[1]
    if sum(len(field.entries) for field in placed) < layout.size or count > min(MOST_MODES, layout.size / 2):
        return None
    entries = np.concatenate([field.entries for field in placed])
    chosen = np.random.default_rng(0).permutation(len(entries))[:MOST_POINTS]
    values = (modes.basis / layout.shares()[:, None])[entries[chosen]]
    return Shapes(values / np.linalg.norm(values, axis=0), np.vstack([field.points for field in placed])[chosen])  # type: ignore[misc]


def with_local_coupling(change: Array, doubt: Array, noise: Array, shapes: Shapes) -> Array:
    """The posterior mean of the matrix from a state to its change, whose least-squares fit is `change`.

    A priori the coupling of two points is random, with a variance that decays with their distance. The range of that
    decay and the variance are those under which the fit is likeliest.

    :param doubt: The covariance of the fit's entries is the Kronecker product of this and `noise`.
    """
    size, distances = len(change), cdist(shapes.points, shapes.points)
    pairs = (shapes.values[:, :, None] * shapes.values[:, None, :]).reshape(len(distances), -1)
    floored = noise + LEAST_NOISE * np.linalg.norm(noise, 2) * np.eye(size)
    whiten = np.kron(
        *(solve_triangular(np.linalg.cholesky(each), np.eye(size), lower=True) for each in (doubt, floored))
    )

    def fit(reach: float) -> tuple[float, Array]:
        prior = (pairs.T @ np.exp(-distances / (reach * distances.max())) @ pairs).reshape([size] * 4)
        ratios, directions = np.linalg.eigh(whiten @ prior.transpose(0, 2, 1, 3).reshape(size**2, -1) @ whiten.T)
        seen, spreads = directions.T @ whiten @ change.ravel(), 1 + VARIANCES[:, None] * np.maximum(ratios, 0)
        deviances = np.sum(np.log(spreads) + seen**2 / spreads, axis=1)
        return deviances.min(), whiten.T @ directions @ (seen / spreads[deviances.argmin()])

    _, surprise = min(map(fit, RANGES), key=lambda each: each[0])
    return change - doubt @ surprise.reshape(size, size) @ noise
