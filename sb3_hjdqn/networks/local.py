"""Q for many actuators: one small network, slid over the lattice as the kernel of a convolution is."""

import torch as th
from gymnasium import spaces
from torch import nn
from torch.nn import functional

from sb3_hjdqn.networks.observer import Observer
from sb3_hjdqn.networks.squares import SquaresNetwork


class LocalNetwork(SquaresNetwork):
    """`Q = level − mean_i ‖f(patch_i)‖²`. A patch holds the controls and the samples of the cells around actuator i.

    Each entry of a patch has a gain that depends on the actuator's place, and is 1 on a ring. No weight's shape
    depends on the number of actuators.
    """

    neighbours: th.Tensor
    places: th.Tensor
    mirrored: th.Tensor

    def __init__(
        self,
        action_space: spaces.Box,
        observer: Observer,
        net_arch: list[int],
        outputs: int,
        activation_fn: type[nn.Module],
    ) -> None:
        count, cells = observer.neighbours.shape
        self.samples = observer.details // count  # in a cell
        size = cells * (1 + self.samples)
        super().__init__(action_space, observer.details, None, net_arch, outputs, activation_fn, inputs=size)
        self.place_gains = nn.Parameter(th.zeros(observer.places.shape[1], size))
        # A patch is symmetric: if j is i's k-th neighbour, then i is j's k-th from the end.
        mirrored = observer.neighbours * cells + th.arange(cells - 1, -1, -1).to(observer.neighbours)
        for name, array in {"neighbours": observer.neighbours, "places": observer.places, "mirrored": mirrored}.items():
            self.register_buffer(name, array.clone(), persistent=False)

    def take_over(self, other: LocalNetwork) -> None:
        """Become the same local term as one on another lattice."""
        count, weights = len(self.low), other.state_dict() | {"low": self.low, "high": self.high}
        for name in ("input_origin", "input_scale"):  # alike in all cells
            of_control, of_samples = weights[name][:1], weights[name][-self.samples :]
            weights[name] = th.cat([of_control.repeat(count), of_samples.repeat(count)])
        self.load_state_dict(weights)

    def inputs(self, features: th.Tensor, control: th.Tensor) -> th.Tensor:
        """A row for each patch, with its controls first. Cells beyond an edge are zero."""
        count = len(self.neighbours)
        parts = super().inputs(features, control).split_with_sizes([count, count * self.samples], 1)
        patches = [
            functional.pad(part.unflatten(1, (count, -1)), (0, 0, 0, 1))
            .index_select(1, self.neighbours.flatten())
            .view(-1, count, self.neighbours.shape[1] * each)
            for part, each in zip(parts, (1, self.samples), strict=True)
        ]
        return (th.cat(patches, dim=2) * self._gains()).flatten(0, 1)

    def _value(self, f: th.Tensor) -> th.Tensor:
        return super()._value(f).view(-1, len(self.neighbours)).mean(dim=1, keepdim=True)

    def _to_controls(self, slopes: th.Tensor) -> th.Tensor:
        """Each control collects from the patches that it is in."""
        count, cells = self.neighbours.shape
        in_patches = functional.linear(slopes, self.first[:cells]).view(-1, count, cells) * self._gains()[:, :cells]
        in_patches = functional.pad(in_patches.flatten(1), (0, cells))
        return in_patches.index_select(1, self.mirrored.flatten()).view(-1, count, cells).sum(dim=2) / count

    def _gains(self) -> th.Tensor:
        return 1 + self.places @ self.place_gains
