"""Which entries of an observation are the values of a field, as the environment states it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sb3_hjdqn.lattice import Lattice, find_lattice

MOST_SCALARS = 8


class Field(NamedTuple):
    entries: NDArray[np.int64]  # in the flat observation
    points: NDArray[Any] | None  # (entries, dimension), if known


class Layout(NamedTuple):
    """The entries that no field holds are quantities of their own, such as the time."""

    size: int
    fields: tuple[Field, ...] = ()
    lattice: Lattice | None = None  # of the actuators, if Q may be local

    def scalars(self) -> NDArray[np.int64]:
        return np.setdiff1d(np.arange(self.size), [entry for field in self.fields for entry in field.entries])

    def counterparts(self, other: Layout) -> NDArray[np.int64]:
        """For each entry, one of the same field or quantity in the other layout."""
        if (len(self.fields), len(self.scalars())) != (len(other.fields), len(other.scalars())):
            raise ValueError("the environment observes other fields or quantities than the model was trained on")
        entries = np.empty(self.size, np.int64)
        entries[self.scalars()] = other.scalars()
        for ours, theirs in zip(self.fields, other.fields, strict=True):
            entries[ours.entries] = theirs.entries[0]
        return entries

    def shares(self) -> NDArray[np.float64]:
        """Weights for the entries, under which a whole field counts as much as one other quantity."""
        shares = np.ones(self.size)
        for field in self.fields:
            shares[field.entries] = len(field.entries) ** -0.5
        return shares


def stated_layout(size: int, geometry: dict[str, Any], points: NDArray[Any] | None) -> Layout:
    """From `observation_layout`; or, without one, a field on `points` that the observation starts with."""
    frames = geometry.get("frames", 1)
    frame = size // frames
    if (stated := geometry.get("observation_layout")) is not None:
        fields = [
            Field(np.arange(*field["slice"]), np.asarray(field["coordinates"], float))
            for field in stated["fields"].values()
        ]
    elif points is not None:
        fields = [Field(np.arange(len(points)), points)]
    else:
        fields = []
    if (needed := max((field.entries.max() + 1 for field in fields), default=0)) > frame:
        raise ValueError(
            f"cannot place an observation of {frame} values on {needed} points: "
            "pass the right policy_kwargs={'grid_shape': ...}, or use MlpPolicy"
        )
    if fields and frame - needed >= max(needed, MOST_SCALARS):  # a further field, but nothing says where it lies
        fields.append(Field(np.arange(needed, frame), None))
    return Layout(size, tuple(Field(each.entries + frame * k, each.points) for k in range(frames) for each in fields))


def with_lattice(layout: Layout, geometry: dict[str, Any], low: NDArray[Any], high: NDArray[Any]) -> Layout:
    """With the actuators' lattice, if they form one and share these bounds, and all fields are placed."""
    fields = [field.points for field in layout.fields if field.points is not None]
    if len(fields) < len(layout.fields) or np.ptp(low) or np.ptp(high):
        return layout
    fields = fields[: len(fields) // geometry.get("frames", 1)]
    profiles = np.asarray(geometry.get("actuator_profiles", ()), float)
    if profiles.size != low.size * sum(map(len, fields)):
        return layout
    period = np.zeros(fields[0].shape[1]) + geometry.get("period", 0)
    return layout._replace(lattice=find_lattice(fields, profiles.reshape(low.size, -1), period))


def layout_if_stated(size: int, geometry: dict[str, Any]) -> Layout:
    """Without fields, if the environment states none or a wrapper has cut its observation short."""
    try:
        return stated_layout(size, geometry, None)
    except ValueError:
        return Layout(size)


def grid_points(shape: tuple[int, ...]) -> NDArray[Any]:
    """Coordinates for the entries of an array of this shape, the last axis first."""
    return np.indices(shape).reshape(len(shape), -1)[::-1].T.astype(float)
