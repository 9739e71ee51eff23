"""The scales of an observation's entries, and the few directions in which it varies."""

from typing import NamedTuple

import numpy as np
import torch as th

from sb3_hjdqn.calibration.regression import Array, Episode, size_weights
from sb3_hjdqn.layout import Layout

EVEN_SAMPLE, LATEST_STARTS = 384, 24
SMALLEST_MODE, FINEST_MODE = 1e-3, 1e-4  # of the first mode's size


class Modes(NamedTuple):
    """The features of an observation y are `(y − centre) / scale @ basis`."""

    centre: Array
    scale: Array
    basis: Array

    def features(self, observations: Array) -> Array:
        return ((observations - self.centre) / self.scale @ self.basis).astype(float)

    def seen(self, episodes: list[Episode]) -> list[Episode]:
        """With features for observations."""
        return [each._replace(observations=self.features(np.asarray(each.observations))) for each in episodes]

    def at_random(self, layout: Layout) -> Modes:
        """As many random orthonormal directions."""
        directions = np.linalg.qr(np.random.standard_normal(self.basis.shape))[0]
        return self._replace(basis=(layout.shares()[:, None] * directions).astype(np.float32))

    def offsets(self, layout: Layout, factor: float) -> Array:
        """Which entries belong to a field or quantity whose mean is `factor` times its spread or more."""
        return shared(self.centre.astype(float) ** 2, layout) > (factor * self.scale.astype(float)) ** 2


def sample_of(episodes: list[Episode]) -> tuple[Array, Array]:
    """Evenly spread observations in order, with more of the first steps, where a transient may be; and some starts."""
    ends = np.cumsum([len(episode.observations) for episode in episodes])
    starts = np.r_[0, ends[:-1]][-LATEST_STARTS:]
    early = np.minimum(starts[:, None] + np.r_[0, 2 ** np.arange(7)], ends[-LATEST_STARTS:, None] - 1)
    chosen = np.union1d(early, np.linspace(0, ends[-1] - 1, EVEN_SAMPLE).round().astype(int))
    observations = [observation for episode in episodes for observation in episode.observations]
    return np.array([observations[k] for k in chosen]), np.array([observations[k] for k in starts])


def find_modes(observations: Array, starts: Array, layout: Layout, most: int, least: float = SMALLEST_MODE) -> Modes:
    """Up to `most` principal modes about the mean. A few unrelated quantities are their own features."""
    observations = observations.astype(float)
    rough = (
        scales_of(np.mean(abs(observations - np.median(observations, axis=0)), axis=0) ** 2, layout) / layout.shares()
    )
    weights = size_weights(observations / rough, starts / rough)
    centre = np.average(observations, axis=0, weights=weights**2)
    deviations = (observations - centre) * weights[:, None]
    scale = scales_of(np.mean(deviations**2, axis=0), layout)
    if not layout.fields and len(centre) <= most:
        basis = np.eye(len(centre))
    else:
        shares = layout.shares()
        _, sizes, directions = th.svd_lowrank(th.tensor(deviations / scale * shares), min(most + 8, *deviations.shape))
        sizes = np.maximum(sizes[:most].numpy() / len(deviations) ** 0.5, 1e-6)
        sizes = sizes[sizes >= least * sizes[0]]
        basis = shares[:, None] * directions[:, : len(sizes)].numpy() / sizes[0]
    return Modes(*(array.astype(np.float32) for array in (centre, scale, basis)))


def missed_share(modes: Modes, observations: Array, layout: Layout) -> float:
    """How much of the observations' size lies outside the modes."""
    shares = layout.shares()
    states = (observations - modes.centre) / modes.scale * shares
    states = states * size_weights(states)[:, None]
    directions = np.linalg.qr(modes.basis / shares[:, None])[0]
    return float(np.linalg.norm(states - states @ directions @ directions.T) / (np.linalg.norm(states) or 1))


def scales_of(variances: Array, layout: Layout) -> Array:
    variances = shared(variances, layout)
    return np.sqrt(np.where(variances > 0, variances, variances.max() or 1))


def shared(values: Array, layout: Layout) -> Array:
    """The values, with those of each field replaced by their mean."""
    values = values.copy()
    for field in layout.fields:
        values[field.entries] = values[field.entries].mean()
    return values
