"""Random starts and process noise. Both are smooth fields, which do not depend on how fine the mesh is."""

from functools import cached_property
from itertools import product

import numpy as np
from scipy.linalg import block_diag
from scipy.spatial import KDTree

from pde_envs.discrete.attractor import start_on
from pde_envs.discrete.scheme import Scheme
from pde_envs.problem import Array, Attractor

# The number of each wave, and its phase: the slowest cosines, or whole waves along a periodic axis.
WAVES = [(0, 0), (1, 0), (2, 0), (3, 0)]
PERIODIC_WAVES = [(0, 0), (1, 0), (1, np.pi / 2), (2, 0), (2, np.pi / 2)]
FADING_DISTANCE = 0.1  # of the domain's size


def smooth_modes(coordinates: Array, period: Array) -> Array:
    """Waves on the bounding box as rows, weighted like 1/(1 + |k|²). Their squares add up to 1 on average."""
    half_wave = np.where(period > 0, period / 2, np.maximum(np.ptp(coordinates, axis=0), 1e-300))
    unit = (coordinates - coordinates.min(axis=0)) / half_wave
    waves, phases = np.array(list(product(*(PERIODIC_WAVES if each else WAVES for each in period)))).transpose(2, 0, 1)
    weights = 1 / (1 + (waves**2).sum(axis=1))
    weights /= np.sqrt((weights**2 * 0.5 ** np.count_nonzero(waves, axis=1)).sum())
    modes = [np.cos(np.pi * unit * wave - phase).prod(axis=1) for wave, phase in zip(waves, phases, strict=True)]
    return np.array(modes) * weights[:, None]


class RandomFields:
    """The starts and the noise of one problem. They meet its constraints."""

    def __init__(self, scheme: Scheme) -> None:
        self._scheme, self._operators = scheme, scheme.operators

    @cached_property
    def standard_start(self) -> Array:
        return self._scheme.constrained(self._operators.initial_state)

    def start(self, rng: np.random.Generator, *, random: bool) -> Array:
        """The sampler's; or the standard start, if `random` with each component times a field between −1 and 1."""
        operators = self._operators
        if isinstance(operators.sampler, Attractor):
            return start_on(operators.sampler, self._scheme, rng)
        if operators.sampler is not None:
            return self._scheme.constrained(operators.sampled_start(operators.sampler, rng))
        if not random:
            return self.standard_start.copy()
        state = operators.initial_state.copy()
        for name, entries in operators.layout.slices.items():
            field = rng.standard_normal(len(self._modes[name])) @ self._modes[name]
            field *= rng.uniform(0.25, 1) / abs(field).max()
            size = state[entries] if operators.initial_state.any() else abs(operators.target[entries]).max() or 1.0
            state[entries] = self._fading[name] * size * field + (1 - self._fading[name]) * state[entries]
        return self._scheme.constrained(state)

    def noise(self, rng: np.random.Generator) -> Array:
        return rng.standard_normal(len(self.noise_modes)) @ self.noise_modes

    @cached_property
    def noise_modes(self) -> Array:
        """One step's noise is the sum of these rows, each times a standard normal number."""
        operators = self._operators
        levels = operators.layout.levels("process_noise", operators.process_noise, but=operators.constraints)
        modes = block_diag(*(level * self._fading[name] * self._modes[name] for name, level in levels.items()))
        modes = self._scheme.constrained_changes(modes.T).T
        return operators.dt**0.5 * modes[modes.any(axis=1)]

    @cached_property
    def _modes(self) -> dict[str, Array]:
        layout = self._operators.layout
        return {name: smooth_modes(layout.points(name), self._operators.period) for name in layout.slices}

    @cached_property
    def _fading(self) -> dict[str, Array | float]:
        """A system's random fields fade towards Dirichlet nodes, because a wave would keep a kink there for ever."""
        operators, layout = self._operators, self._operators.layout
        fading: dict[str, Array | float] = dict.fromkeys(layout.slices, 1.0)
        for name, entries in layout.slices.items() if len(layout.slices) > 1 else ():
            fixed = np.intersect1d(operators.dirichlet_nodes, np.r_[entries])
            if len(fixed):
                distance = KDTree(operators.coordinates[fixed]).query(layout.points(name))[0]
                fading[name] = np.tanh(distance / (FADING_DISTANCE * np.ptp(operators.coordinates, axis=0).max()))
        return fading
