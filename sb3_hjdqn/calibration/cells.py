"""The features of a local Q, which are samples of the fields in each actuator's cell, and the evidence for it."""

import numpy as np
from scipy import sparse

from sb3_hjdqn.calibration.evidence import bends
from sb3_hjdqn.calibration.modes import Modes, shared
from sb3_hjdqn.calibration.regression import Array, Episode, held_out_errors, size_weights, steps_of, with_ones
from sb3_hjdqn.layout import Layout

MOST_PATCHES = 20_000
CLEARLY_BETTER = 0.5  # of a squared error


def cell_basis(layout: Layout) -> sparse.csr_array:
    """From an observation to the samples, cell by cell. Every cell also gets the entries that no field holds."""
    assert layout.lattice is not None
    count, entries = len(layout.lattice.sites), sparse.eye_array(layout.size, format="csr")
    parts = [layout.lattice.sampling(np.asarray(field.points)) @ entries[field.entries] for field in layout.fields]
    parts += [entries[np.full(count, entry)] for entry in layout.scalars()]
    cells = np.concatenate([np.repeat(np.arange(count), part.shape[0] // count) for part in parts])
    return sparse.vstack(parts, format="csr")[cells.argsort(kind="stable")].T


def in_cells(modes: Modes, layout: Layout) -> Modes:
    """The samples in place of the modes, with one centre and one scale for each field."""
    centre = shared(modes.centre, layout)
    scale = np.sqrt(modes.scale**2 + shared((modes.centre - centre) ** 2, layout))
    return Modes(centre, scale, cell_basis(layout))


def alike(values: Array, count: int) -> Array:
    """The values of each of `count` cells, replaced by their root mean square over the cells."""
    return np.tile(np.sqrt(np.mean(values.reshape(count, -1) ** 2, axis=0)), count)


def shared_rule_predicts_better(episodes: list[Episode], states: Array, modes: Modes, layout: Layout) -> bool:
    """Whether one nonlinear rule on the patches foretells held-out steps clearly better than a linear model does.

    :param states: The linear model's, one for each step.
    """
    assert layout.lattice is not None
    cells, neighbours = in_cells(modes, layout), layout.lattice.neighbours()
    y, u, _, next_y = steps_of(
        [each._replace(observations=cells.features(np.asarray(each.observations))) for each in episodes]
    )
    y, changes = y.reshape(*u.shape, -1), (next_y - y).reshape(*u.shape, -1)
    weights = size_weights(states)
    of_linear_map = held_out_errors(with_ones(states, u), changes.reshape(len(u), -1), weights).mean()
    rows = slice(None, None, 1 + u.size // MOST_PATCHES)
    y_patches, u_patches = (
        np.pad(each[rows], ((0, 0), (0, 1), (0, 0)))[:, neighbours].reshape(u[rows].size, -1)
        for each in (y, u[..., None])
    )
    inputs = with_ones(y_patches, u_patches, bends(y_patches, u_patches))
    of_rule = held_out_errors(inputs, changes[rows].reshape(len(inputs), -1), weights[rows].repeat(u.shape[1])).mean()
    return bool(of_rule < CLEARLY_BETTER * of_linear_map)
