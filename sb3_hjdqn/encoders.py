"""From an observation to a few features, in two stages.

`reduce` has no learned weights, so the replay buffer applies it once per observation and the cost of an update
does not depend on the mesh. `forward` is the learned stage.
"""

import math
from typing import Any

import torch as th
from numpy.typing import NDArray
from torch import nn
from torch.nn import functional

from sb3_hjdqn.geometry import pooling

WHITENING = 0.25  # 1 would give every mode the same size, and lets Q fit noise in the weak ones
OFFSET_DOMINATES = 5  # a mean this many times the spread is an offset, as with temperatures in kelvin
# By dimension: the cells per axis of the grid that is convolved, and the kernel's width, which is also its stride.
CONVOLUTION = {1: (64, 4), 2: (12, 3), 3: (6, 2)}


class Projection(nn.Module):
    """A fixed linear map to `features` numbers, chosen from the first observations.

    :param field_size: This many leading entries are values of one field, and share a scale.
    """

    centre: th.Tensor
    scale: th.Tensor
    basis: th.Tensor

    def __init__(self, size: int, features: int, initialisation: str, field_size: int = 0) -> None:
        super().__init__()
        self.features, self._field_size, self._initialisation = min(features, size), field_size, initialisation
        self.register_buffer("centre", th.zeros(size))
        self.register_buffer("scale", th.ones(size))
        self.register_buffer("basis", th.eye(size, self.features))

    def calibrate(self, observations: th.Tensor) -> None:
        mean, variance = observations.double().mean(dim=0), observations.double().var(dim=0, correction=0)
        is_offset = self._shared(mean**2) > OFFSET_DOMINATES**2 * self._shared(variance)
        self.centre.copy_(mean * (is_offset & (self._shared(variance) > 0)))
        scale = self._shared(variance + (mean - self.centre) ** 2).sqrt()
        self.scale.copy_(th.where(scale > 0, scale, scale.max().item() or 1))
        if self.features == len(mean) and not self._field_size:
            return  # a few unrelated quantities are their own features
        # An entry outside the field, such as the time, weighs as much as the whole field.
        weights = th.ones_like(self.scale)
        weights[self._field_size :] = max(self._field_size, 1) ** 0.5
        states = self.standardise(observations) * weights
        basis = _principal_modes(states, self.features) if self._initialisation == "pca" else self._random(states)
        self.basis.copy_(weights[:, None] * basis)

    def standardise(self, observations: th.Tensor) -> th.Tensor:
        return (observations - self.centre) / self.scale

    def reduce(self, observations: th.Tensor) -> th.Tensor:
        return self.standardise(observations) @ self.basis

    def forward(self, reduced: th.Tensor) -> th.Tensor:
        return reduced

    def _shared(self, values: th.Tensor) -> th.Tensor:
        field, rest = values[: self._field_size], values[self._field_size :]
        return th.cat([field.mean().expand_as(field), rest])

    def _random(self, states: th.Tensor) -> th.Tensor:
        basis = nn.init.orthogonal_(th.empty_like(self.basis))
        if self._initialisation == "random":
            return basis
        return basis / (states @ basis).square().mean(dim=0).sqrt().clamp_min(1e-6)


def _principal_modes(states: th.Tensor, count: int) -> th.Tensor:
    """The leading uncentred principal directions, scaled so that the first feature has a mean square of 1."""
    _, sizes, modes = th.linalg.svd(states, full_matrices=False)
    sizes = (sizes[:count] / len(states) ** 0.5).clamp_min(1e-6)
    sizes = sizes.clamp_min(1e-3 * sizes[0])
    basis = modes[:count].T / (sizes**WHITENING * sizes[0] ** (1 - WHITENING))
    return functional.pad(basis, (0, count - basis.shape[1]))


class DenseEncoder(Projection):
    """The projection, and a learned linear map of the whole observation for what that misses."""

    def __init__(self, size: int, features: int, initialisation: str) -> None:
        super().__init__(size, features, initialisation)
        self.correction = nn.Parameter(th.zeros(size, self.features))

    def reduce(self, observations: th.Tensor) -> th.Tensor:
        return self.standardise(observations)

    def forward(self, reduced: th.Tensor) -> th.Tensor:
        # Adam moves each weight by about the learning rate, so their sum must not grow with the size.
        return reduced @ self.basis.add(self.correction, alpha=1 / len(self.basis))


class ConvolutionalEncoder(Projection):
    """The projection, and a convolution over the field, resampled to a fixed grid, for what that misses.

    The observation holds one or more fields on `points` (stacked frames, say), and then any other entries.
    """

    cells: th.Tensor
    sources: th.Tensor
    weights: th.Tensor

    def __init__(self, size: int, features: int, initialisation: str, points: NDArray[Any], channels: int) -> None:
        fields, dimension = size // len(points), points.shape[1]
        super().__init__(size, features, initialisation, field_size=fields * len(points))
        side, kernel = CONVOLUTION[dimension]
        self._grid_size = fields * side**dimension
        # Stride equals kernel, so with the cells listed patch by patch the convolution is one matrix product,
        # which is several times faster than PyTorch's own at these sizes.
        grid = th.arange(self._grid_size).view(fields, *[side // kernel, kernel] * dimension)
        by_patch = grid.permute(*range(1, 2 * dimension, 2), *range(0, 2 * dimension + 1, 2)).flatten().argsort()
        cells, sources, weights = map(th.as_tensor, pooling(points, side))
        field = th.arange(fields)[:, None]
        self.register_buffer("cells", by_patch[cells + field * side**dimension].flatten())
        self.register_buffer("sources", (sources + field * len(points)).flatten())
        self.register_buffer("weights", weights.float().repeat(fields))
        self.kernel = uniform_weights(fields * kernel**dimension, channels)
        self.readout = uniform_weights((side // kernel) ** dimension * channels, self.features, gain=0.01)

    def reduce(self, observations: th.Tensor) -> th.Tensor:
        states = self.standardise(observations)
        grid = states.new_zeros(len(states), self._grid_size)
        grid.index_add_(1, self.cells, states.index_select(1, self.sources) * self.weights)
        return th.cat([states @ self.basis, grid], dim=1)

    def forward(self, reduced: th.Tensor) -> th.Tensor:
        patches = reduced[:, self.features :].reshape(-1, len(self.kernel))
        maps = functional.silu(patches @ self.kernel).view(len(reduced), -1)
        return th.addmm(reduced[:, : self.features], maps, self.readout, alpha=0.3)


def uniform_weights(inputs: int, outputs: int, gain: float = 1.0) -> nn.Parameter:
    limit = gain / math.sqrt(inputs)
    return nn.Parameter(th.empty(inputs, outputs).uniform_(-limit, limit))
