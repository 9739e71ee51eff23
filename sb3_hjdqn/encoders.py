"""From an observation to a few features, in two stages.

`reduce` has no learned weights, so the replay buffer applies it once per observation and the cost of an update
does not depend on the mesh. `forward` is the learned stage.
"""

import math
from collections.abc import Callable
from typing import Any

import torch as th
from numpy.typing import NDArray
from torch import nn
from torch.nn import functional

from sb3_hjdqn.geometry import pooling

FIRST_MODES, LATER_MODES = 16, 4  # the first data may be one episode, so some features wait for later data
LARGEST_MISS = 0.15  # of the states' size; beyond it the modes are too few
WHITENING = 0.25  # 1 would give every mode the same size, and lets Q fit noise in the weak ones
OFFSET_DOMINATES = 5  # a mean this many times the spread is an offset, as with temperatures in kelvin
# By dimension: the cells per axis of the grid that is convolved, and the kernel's width, which is also its stride.
CONVOLUTION = {1: (64, 4), 2: (12, 3), 3: (6, 2)}
CONVOLUTION_GAIN = 0.3

Backward = Callable[[th.Tensor], None]
silu_backward = th.ops.aten.silu_backward.default


class Projection(nn.Module):
    """A linear map to `features` numbers, chosen from the observations and not learned.

    Subclasses learn a correction, which they apply once `misses_much` is set. Where the modes suffice, it would only
    learn the training episodes by heart.

    :param field_size: This many leading entries are values of one field, and share a scale.
    """

    centre: th.Tensor
    scale: th.Tensor
    basis: th.Tensor

    def __init__(self, size: int, features: int, initialisation: str, field_size: int = 0) -> None:
        super().__init__()
        self.features, self._field_size, self._initialisation = min(features, size), field_size, initialisation
        self._has_modes = initialisation == "pca" and (size > features or field_size > 0)
        self.misses_much = initialisation != "pca"
        self.register_buffer("centre", th.zeros(size))
        self.register_buffer("scale", th.ones(size))
        self.register_buffer("basis", th.eye(size, self.features))

    def calibrate(self, observations: th.Tensor) -> None:
        mean, variance = observations.double().mean(dim=0), observations.double().var(dim=0, correction=0)
        is_offset = self._shared(mean**2) > OFFSET_DOMINATES**2 * self._shared(variance)
        self.centre.copy_(mean * (is_offset & (self._shared(variance) > 0)))
        scale = self._shared(variance + (mean - self.centre) ** 2).sqrt()
        self.scale.copy_(th.where(scale > 0, scale, scale.max().item() or 1))
        if self._has_modes:
            self.basis.zero_()
            self.add_modes(observations)
        elif self.features < len(mean) or self._field_size:  # a few unrelated quantities are their own features
            weights = self._entry_weights()
            self.basis.copy_(weights[:, None] * self._random(self.standardise(observations) * weights))

    def add_modes(self, observations: th.Tensor) -> None:
        """Give unused features the leading uncentred principal directions of what the others miss.

        The features in use keep their meaning. The first has a mean square of 1.
        """
        if not self._has_modes:
            return
        weights, used = self._entry_weights(), int(self.basis.any(dim=0).sum())
        states, known = self.standardise(observations) * weights, self.basis[:, :used] / weights[:, None]
        tolerance, directions = LARGEST_MISS**2 * states.square().sum(), functional.normalize(known, dim=0)
        for _ in range(2):  # once leaves rounding errors as large as the weak modes
            states = states - states @ directions @ directions.T
        missed, count = states.square().sum(), LATER_MODES if used else FIRST_MODES
        if free := self.features - used:
            _, sizes, modes = th.svd_lowrank(states, min(free + 4, *states.shape))
            sizes = sizes[: free if missed - sizes[:count].square().sum() > tolerance else min(count, free)]
            missed, sizes = missed - sizes.square().sum(), (sizes / len(states) ** 0.5).clamp_min(1e-6)
            first = 1 / known[:, 0].norm() if used else sizes[0]
            scales = sizes.clamp_min(1e-3 * first) ** WHITENING * first ** (1 - WHITENING)
            self.basis[:, used : used + len(sizes)] = weights[:, None] * modes[:, : len(sizes)] / scales
        self.misses_much |= bool(missed > tolerance)

    def get_extra_state(self) -> bool:
        return self.misses_much

    def set_extra_state(self, state: bool) -> None:
        self.misses_much = state

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *arguments: Any) -> None:
        state.setdefault(f"{prefix}_extra_state", True)  # in format version 1, the correction always applies
        super()._load_from_state_dict(state, prefix, *arguments)

    def standardise(self, observations: th.Tensor) -> th.Tensor:
        return (observations - self.centre) / self.scale

    def reduce(self, observations: th.Tensor) -> th.Tensor:
        return self.standardise(observations) @ self.basis

    def forward(self, reduced: th.Tensor) -> th.Tensor:
        return self.trace(reduced)[0]

    def trace(self, reduced: th.Tensor) -> tuple[th.Tensor, Backward | None]:
        """The features, and what sets the weights' gradients from the loss's slopes in the first rows of those."""
        return reduced, None

    def _entry_weights(self) -> th.Tensor:
        """An entry outside the field, such as the time, weighs as much as the whole field."""
        weights = th.ones_like(self.scale)
        weights[self._field_size :] = max(self._field_size, 1) ** 0.5
        return weights

    def _shared(self, values: th.Tensor) -> th.Tensor:
        field, rest = values[: self._field_size], values[self._field_size :]
        return th.cat([field.mean().expand_as(field), rest])

    def _random(self, states: th.Tensor) -> th.Tensor:
        basis = nn.init.orthogonal_(th.empty_like(self.basis))
        if self._initialisation == "random":
            return basis
        return basis / (states @ basis).square().mean(dim=0).sqrt().clamp_min(1e-6)


class DenseEncoder(Projection):
    """The projection, and a learned linear map of the whole observation for what that misses."""

    def __init__(self, size: int, features: int, initialisation: str) -> None:
        super().__init__(size, features, initialisation)
        self.correction = nn.Parameter(th.zeros(size, self.features))

    def reduce(self, observations: th.Tensor) -> th.Tensor:
        return self.standardise(observations) if self.misses_much else super().reduce(observations)

    def trace(self, reduced: th.Tensor) -> tuple[th.Tensor, Backward | None]:
        if not self.misses_much:
            return reduced, None
        # Adam moves each weight by about the learning rate, so their sum must not grow with the size.
        gain = 1 / len(self.basis)

        def backward(slopes: th.Tensor) -> None:
            self.correction.grad = reduced[: len(slopes)].t().mm(slopes * gain)

        return reduced.mm(self.basis.add(self.correction, alpha=gain)), backward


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
        if not self.misses_much:
            return super().reduce(observations)
        states = self.standardise(observations)
        grid = states.new_zeros(len(states), self._grid_size)
        grid.index_add_(1, self.cells, states.index_select(1, self.sources) * self.weights)
        return th.cat([states @ self.basis, grid], dim=1)

    def trace(self, reduced: th.Tensor) -> tuple[th.Tensor, Backward | None]:
        if not self.misses_much:
            return reduced, None
        kernel, readout = self.kernel, self.readout
        patches = reduced[:, self.features :].reshape(-1, kernel.shape[0])
        signals = patches.mm(kernel).view(-1, readout.shape[0])
        maps = functional.silu(signals)

        def backward(slopes: th.Tensor) -> None:
            slopes, rows = slopes * CONVOLUTION_GAIN, len(slopes)
            readout.grad = maps[:rows].t().mm(slopes)
            slopes = silu_backward(functional.linear(slopes, readout), signals[:rows]).view(-1, kernel.shape[1])
            kernel.grad = patches[: len(slopes)].t().mm(slopes)

        return th.addmm(reduced[:, : self.features], maps, readout, alpha=CONVOLUTION_GAIN), backward


def uniform_weights(inputs: int, outputs: int, gain: float = 1.0) -> nn.Parameter:
    limit = gain / math.sqrt(inputs)
    return nn.Parameter(th.empty(inputs, outputs).uniform_(-limit, limit))
