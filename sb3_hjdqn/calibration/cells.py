"""The features of a local Q, which are samples of the fields in each actuator's cell, and the evidence for it."""

import numpy as np
from scipy import sparse

from sb3_hjdqn.calibration.evidence import bends
from sb3_hjdqn.calibration.modes import Modes, shared
from sb3_hjdqn.calibration.regression import Array, Episode, held_out_errors, size_weights, steps_of, with_ones
from sb3_hjdqn.layout import Layout

WIDER_SPAN = 4  # than that of a linear model which is dropped; it gives no more than the order of size
MOST_PATCHES = 20_000
BORNE_OUT = 0.05  # the share of the squared change in a step that a model may leave unexplained
NONLINEAR = 0.9  # the share of a linear rule's error that a nonlinear one must get below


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
    """Whether held-out steps speak against the linear model, and for one rule from a patch to its cell's change.

    A rule has far fewer unknowns, so it also wins under noise. Hence it must be accurate, or gain by being nonlinear.

    :param states: The linear model's, one for each step.
    """
    assert layout.lattice is not None
    cells, neighbours, weights = in_cells(modes, layout), layout.lattice.neighbours(), size_weights(states)
    y, u, _, next_y = steps_of(cells.seen(episodes))
    whole, of_model = (
        held_out_errors(inputs, next_y - y, weights).mean() for inputs in (with_ones(u[:, :0]), with_ones(states, u))
    )
    if of_model <= BORNE_OUT * whole:
        return False
    some, count = slice(None, None, 1 + u.size // MOST_PATCHES), len(neighbours)
    patches = _patches(y[some], neighbours), _patches(u[some], neighbours)
    changes = (next_y - y)[some].reshape(len(patches[0]), -1)
    of_linear_rule, of_rule = (
        held_out_errors(inputs, changes, weights[some].repeat(count)).mean()
        for inputs in (with_ones(*patches), with_ones(*patches, bends(*patches)))
    )
    return bool(of_rule < min(of_model, max(BORNE_OUT * whole, NONLINEAR * of_linear_rule)))


def _patches(values: Array, neighbours: Array) -> Array:
    """A row for each step and actuator."""
    by_cell = np.pad(values.reshape(len(values), len(neighbours), -1), ((0, 0), (0, 1), (0, 0)))
    return by_cell[:, neighbours].reshape(len(values) * len(neighbours), -1)
