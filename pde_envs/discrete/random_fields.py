"""Smooth random fields, which do not depend on how fine the mesh is."""

from itertools import product

import numpy as np

from pde_envs.problem import Array

WAVES_PER_AXIS = 4


class SmoothFields:
    """Sums of the slowest cosines on the domain's bounding box, with weights that fall like 1/(1 + |k|²)."""

    def __init__(self, coordinates: Array) -> None:
        unit = (coordinates - coordinates.min(axis=0)) / np.maximum(np.ptp(coordinates, axis=0), 1e-300)
        waves = np.array(list(product(range(WAVES_PER_AXIS), repeat=unit.shape[1])))
        weights = 1 / (1 + (waves**2).sum(axis=1))
        weights /= np.sqrt((weights**2 * 0.5 ** np.count_nonzero(waves, axis=1)).sum())
        self._modes = np.array([np.cos(np.pi * unit * wave).prod(axis=1) for wave in waves]) * weights[:, None]

    def gaussian(self, rng: np.random.Generator) -> Array:
        """A field with mean 0, whose variance averages 1 over the box."""
        return rng.standard_normal(len(self._modes)) @ self._modes

    def bounded(self, rng: np.random.Generator) -> Array:
        """A field of either sign, whose largest magnitude is uniform between ¼ and 1."""
        field = self.gaussian(rng)
        return field * (rng.uniform(0.25, 1) / abs(field).max())
