"""From observations to the state that Q is a function of. Nothing here learns, and nothing changes once built."""

from typing import Any

import torch as th
from torch import nn

NAMES = ("centre", "scale", "basis", "cells", "sources", "weights", "step", "start", "gains", "neighbours", "places")


class Observer(nn.Module):
    """Without any arrays, the state is the observation itself.

    :param arrays: `centre`, `scale` and `basis` give the features. With `cells`, `sources` and `weights`, a resampled
        copy of the observation follows them, for an encoder. With `step`, `start` and `gains`, the hidden states of a
        Kalman filter do. With `neighbours` and `places`, of a lattice, there is no `basis`: the resampled copy is the
        whole state, for a local Q.
    """

    centre: th.Tensor
    scale: th.Tensor
    basis: th.Tensor
    cells: th.Tensor
    sources: th.Tensor
    weights: th.Tensor
    step: th.Tensor
    start: th.Tensor
    gains: th.Tensor
    neighbours: th.Tensor
    places: th.Tensor

    def __init__(self, **arrays: Any) -> None:
        super().__init__()
        for name in NAMES:
            kind = th.int64 if name in ("cells", "sources", "neighbours") else th.float32
            array = th.as_tensor(arrays[name]).to(kind, copy=True).contiguous() if name in arrays else None
            self.register_buffer(name, array)
        self.has_modes, self.has_memory, self.is_local = "basis" in arrays, "gains" in arrays, "neighbours" in arrays
        self.features = len(self.start) if self.has_memory else self.basis.shape[1] if self.has_modes else 0
        self.details = int(self.cells.max()) + 1 if "cells" in arrays else 0

    def forward(self, observations: th.Tensor) -> th.Tensor:
        """What one observation shows of the state."""
        if not (self.has_modes or self.is_local):
            return observations
        standard = (observations - self.centre) / self.scale
        if not self.details:
            return standard @ self.basis
        details = standard.new_zeros(standard.shape[0], self.details)
        details = details.index_add(1, self.cells, standard[:, self.sources] * self.weights)
        return details if self.is_local else th.cat([standard @ self.basis, details], dim=1)

    def filtered(self, observations: th.Tensor, states: th.Tensor, controls: th.Tensor, steps: th.Tensor) -> th.Tensor:
        """The state after an episode's `steps` steps, from the one before and the control that was applied to it."""
        features, step = self.forward(observations), self.step
        expected = th.where(
            steps[:, None] > 0, th.addmm(step[-1], th.cat([states, controls], dim=1), step[:-1]), self.start
        )
        surprises, hidden = features - expected[:, : features.shape[1]], expected[:, features.shape[1] :]
        gains = self.gains[steps.clamp_max(len(self.gains) - 1)]
        return th.cat([features, hidden + (surprises[:, None] @ gains)[:, 0]], dim=1)

    def mark(self) -> float | None:
        """Tells the states of one filter from those of another."""
        return self.step.double().sum().item() if self.has_memory else None
