"""Learned corrections to the features, for observations of which the modes miss a large part.

Where the modes suffice, a correction would only learn the training episodes by heart, so there is none.
"""

import math
from typing import Any

import numpy as np
import torch as th
from numpy.typing import NDArray
from scipy.spatial import KDTree
from torch import nn
from torch.nn import functional

from sb3_hjdqn.layout import Field, grid_points

# By dimension: the cells per axis of the grid that is convolved, and the kernel's width, which is also its stride.
CONVOLUTION = {1: (64, 4), 2: (12, 3), 3: (6, 2)}
CONVOLUTION_GAIN = 0.3


class DenseEncoder(nn.Module):
    """Adds a linear map of the whole observation."""

    def __init__(self, features: int, size: int) -> None:
        super().__init__()
        self.correction = nn.Parameter(th.zeros(size, features))

    @staticmethod
    def resampling(size: int) -> dict[str, NDArray[Any]]:
        return {"cells": np.arange(size), "sources": np.arange(size), "weights": np.ones(size)}

    def forward(self, states: th.Tensor) -> th.Tensor:
        size, features = self.correction.shape
        # Adam moves each weight by about the learning rate, so their sum must not grow with the size.
        return th.addmm(states[:, :features], states[:, features:], self.correction, alpha=1 / size)


class ConvolutionalEncoder(nn.Module):
    """Adds a convolution over the fields, each resampled to a fixed grid.

    Stride equals kernel, so with the cells listed patch by patch the convolution is one matrix product,
    which is several times faster than PyTorch's own at these sizes.
    """

    def __init__(self, features: int, cells: int, dimension: int, channels: int) -> None:
        super().__init__()
        side, kernel = CONVOLUTION[dimension]
        patches = (side // kernel) ** dimension
        self.kernel = uniform_weights(cells // patches, channels)
        self.readout = uniform_weights(patches * channels, features, gain=0.01)

    @staticmethod
    def resampling(fields: list[Field], dimension: int) -> dict[str, NDArray[Any]]:
        side, kernel = CONVOLUTION[dimension]
        grid = np.arange(len(fields) * side**dimension).reshape(len(fields), *[side // kernel, kernel] * dimension)
        by_patch = grid.transpose(*range(1, 2 * dimension, 2), *range(0, 2 * dimension + 1, 2)).ravel().argsort()
        parts = []
        for number, field in enumerate(fields):
            cells, points, weights = _pooling(np.asarray(field.points), side)
            parts.append((by_patch[cells + number * side**dimension], field.entries[points], weights))
        return dict(zip(("cells", "sources", "weights"), map(np.concatenate, zip(*parts, strict=True)), strict=True))

    def forward(self, states: th.Tensor) -> th.Tensor:
        features = self.readout.shape[1]
        maps = functional.silu(states[:, features:].reshape(-1, len(self.kernel)) @ self.kernel)
        return th.addmm(states[:, :features], maps.view(-1, len(self.readout)), self.readout, alpha=CONVOLUTION_GAIN)


def _pooling(points: NDArray[Any], cells_per_axis: int) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Resampling from scattered points to a regular grid over their bounding box, as (cell, point, weight) triples.

    A cell averages the points within it, or takes the nearest if it has none.
    """
    unit = (points - points.min(axis=0)) / np.maximum(np.ptp(points, axis=0), 1e-300)
    shape = (cells_per_axis,) * points.shape[1]
    indices = np.minimum((unit * cells_per_axis + 1e-6).astype(int), cells_per_axis - 1)
    cells = np.ravel_multi_index(tuple(indices.T[::-1]), shape)
    empty = np.setdiff1d(np.arange(np.prod(shape)), cells)
    nearest = KDTree(unit).query((grid_points(shape)[empty] + 0.5) / cells_per_axis)[1]
    cells, sources = np.r_[cells, empty], np.r_[np.arange(len(points)), nearest]
    return cells, sources, 1 / np.bincount(cells)[cells]


def uniform_weights(inputs: int, outputs: int, gain: float = 1.0) -> nn.Parameter:
    limit = gain / math.sqrt(inputs)
    return nn.Parameter(th.empty(inputs, outputs).uniform_(-limit, limit))
