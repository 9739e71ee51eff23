"""Many like actuators on a regular lattice, and the cell of the domain around each, from the geometry alone."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.spatial import KDTree

Array = NDArray[Any]

FEWEST_ACTUATORS, FEWEST_PER_AXIS = 16, 4
# By dimension, and along each axis: the samples of a field in a cell, and the cells in a patch.
SAMPLES, PATCH = {1: 3, 2: 2}, {1: 7, 2: 3}
# In spacings: how far an actuator may be from its site, how far it may spread, and the margin that may lack any.
LARGEST_SHIFT, LARGEST_SPREAD, LARGEST_MARGIN = 0.3, 1.0, 1.6
SAME_SPACING = 0.05  # the share by which those of two rings may differ


class Lattice(NamedTuple):
    sites: Array  # (actuators, axes): each actuator's number along each axis
    centres: Array  # (actuators, axes)
    spacing: Array  # for each axis
    period: Array  # for each axis, its length if it is periodic, else 0

    @property
    def shape(self) -> Array:
        return self.sites.max(axis=0) + 1

    def neighbours(self, width: int | None = None) -> Array:
        """For each actuator, those of the patch around it. Beyond an edge stands the number of actuators."""
        count, axes = self.sites.shape
        width = width or PATCH[axes]
        at_site = np.full(self.shape, count)
        at_site[*self.sites.T] = np.arange(count)
        sites = self.sites[:, None] + _box(width, axes) - width // 2
        sites = np.where(self.period > 0, sites % self.shape, sites)
        inside = ((sites >= 0) & (sites < self.shape)).all(axis=2)
        return np.where(inside, at_site[*np.moveaxis(sites % self.shape, 2, 0)], count)

    def places(self) -> Array:
        """What tells the sites apart: along each axis, the position and the nearness to either edge. 0 on a ring."""
        last = self.shape - 1
        places = [2 * self.sites / last - 1, 0.25**self.sites, 0.25 ** (last - self.sites)]
        return np.hstack([each * (self.period == 0) for each in places])

    def check_repeats(self, other: Lattice) -> None:
        """Refuse a lattice that is not this one with more or fewer cells along its periodic axes."""
        if not np.array_equal(self.period > 0, other.period > 0):
            raise ValueError(f"the model was trained with the period {self.period}, not {other.period}")
        if not np.allclose(other.spacing, self.spacing, rtol=SAME_SPACING, atol=0):
            raise ValueError(f"the model was trained on actuators {self.spacing} apart, not {other.spacing}")
        if (self.shape != other.shape)[self.period == 0].any():
            raise ValueError(
                f"only a periodic axis can change its length: the model was trained on {self.shape} actuators, "
                f"not {other.shape}"
            )

    def sampling(self, points: Array) -> sparse.csr_array:
        """The matrix from a field's values at these points to its samples, cell by cell.

        A sample is an average under a hat that reaches to the next sample, or to the next point if that is farther.
        """
        axes = len(self.spacing)
        pitch, corner = self.spacing / SAMPLES[axes], points.min(axis=0)
        samples = (self.centres[:, None] + (_box(SAMPLES[axes], axes) - (SAMPLES[axes] - 1) / 2) * pitch).reshape(
            -1, axes
        )
        ring = self.period / pitch

        def tree(positions: Array) -> KDTree:
            positions = (positions - corner) / pitch
            return KDTree(
                np.where(ring > 0, positions % np.maximum(ring, 1) % np.maximum(ring, 1), positions), boxsize=ring
            )

        of_points, of_samples = tree(points), tree(samples)
        gap = np.median(of_points.query(of_points.data, k=2, p=np.inf)[0][:, 1])
        radii = np.maximum(max(gap, 1), 1.5 * of_points.query(of_samples.data, p=np.inf)[0])
        near = of_points.query_ball_point(of_samples.data, radii, p=np.inf)
        rows, columns = np.repeat(np.arange(len(near)), list(map(len, near))), np.concatenate(near)
        distances = abs(_wrapped(of_points.data[columns] - of_samples.data[rows], ring)) / radii[rows, None]
        weights = np.prod(1 - distances, axis=1)
        weights /= np.bincount(rows, weights)[rows]
        return sparse.csr_array((weights, (rows, columns)), shape=(len(samples), len(points)))


def find_lattice(fields: Sequence[Array], profiles: Array, period: Array) -> Lattice | None:
    """None unless many like, local actuators cover the domain evenly.

    :param fields: The points of each observed field.
    :param profiles: Each actuator's shape at all those points, (actuators, points).
    """
    points, count = np.vstack(fields), len(profiles)
    if count < FEWEST_ACTUATORS or points.shape[1] not in PATCH or min(map(len, fields)) < count:
        return None
    ends = np.cumsum([len(field) for field in fields])
    strengths = np.column_stack([part.sum(axis=1) for part in np.split(profiles, ends[:-1], axis=1)])
    usual = np.median(strengths, axis=0)
    if (
        not profiles.any(axis=1).all()
        or (np.linalg.norm(strengths - usual, axis=1) > 0.8 * np.linalg.norm(usual)).any()
    ):
        return None
    centres, spreads = np.array([_centre_and_spread(profile, points, period) for profile in profiles]).swapaxes(0, 1)
    rows = [_row(centres[:, axis], period[axis]) for axis in range(len(period))]
    sites, regular, spacing = (np.array(each).T for each in zip(*rows, strict=True))
    shape = sites.max(axis=0) + 1
    margins = np.maximum(regular.min(axis=0) - points.min(axis=0), points.max(axis=0) - regular.max(axis=0))
    is_lattice = (
        shape.min() >= FEWEST_PER_AXIS
        and len(np.unique(sites, axis=0)) == math.prod(shape) == count
        and (abs(centres - regular) <= LARGEST_SHIFT * spacing).all()
        and (spreads <= LARGEST_SPREAD * spacing).all()
        and (margins * (period == 0) <= LARGEST_MARGIN * spacing).all()
    )
    return Lattice(sites, regular, spacing, period) if is_lattice else None


def _centre_and_spread(profile: Array, points: Array, period: Array) -> tuple[Array, Array]:
    weights, peak = abs(profile), points[abs(profile).argmax()]
    offsets = _wrapped(points - peak, period)
    mean = np.average(offsets, axis=0, weights=weights)
    centre = peak + mean
    return centre, np.sqrt(np.average((offsets - mean) ** 2, axis=0, weights=weights))


def _row(positions: Array, period: float) -> tuple[Array, Array, float]:
    """Along one axis: the number of each position's site, where that site lies, and the spacing of the sites."""
    if period:  # the ring is cut in its widest gap
        ordered = np.sort(positions % period)
        gaps = np.diff(ordered, append=ordered[0] + period)
        cut = ordered[gaps.argmax()] + gaps.max() / 2
        positions[:] = cut + (positions - cut) % period
    ordered = np.sort(positions)
    gaps = np.diff(ordered)
    sites = np.searchsorted(ordered[1:][gaps > 0.4 * gaps.max()], positions, side="right")
    count = sites.max() + 1
    spacing = period / count if period else np.polyfit(sites, positions, 1)[0] if count > 1 else 0.0
    return sites, np.mean(positions - spacing * sites) + spacing * sites, spacing


def _wrapped(offsets: Array, period: Array) -> Array:
    """The shortest way round, along the periodic axes."""
    return offsets - period * np.round(offsets / np.where(period > 0, period, np.inf))


def _box(width: int, axes: int) -> Array:
    return np.indices((width,) * axes).reshape(axes, -1).T
