"""Which entries of an observation are the values of a field, as the environment states it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

MOST_SCALARS = 8


class Field(NamedTuple):
    entries: NDArray[np.int64]  # in the flat observation
    points: NDArray[Any] | None  # (entries, dimension), if known


class Layout(NamedTuple):
    """The entries that no field holds are quantities of their own, such as the time."""

    size: int
    fields: tuple[Field, ...] = ()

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


def layout_if_stated(size: int, geometry: dict[str, Any]) -> Layout:
    """Without fields, if the environment states none or a wrapper has cut its observation short."""
    try:
        return stated_layout(size, geometry, None)
    except ValueError:
        return Layout(size)


def grid_points(shape: tuple[int, ...]) -> NDArray[Any]:
    """Coordinates for the entries of an array of this shape, the last axis first."""
    return np.indices(shape).reshape(len(shape), -1)[::-1].T.astype(float)
