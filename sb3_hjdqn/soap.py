"""SOAP (Vyas et al., 2024): Adam in the eigenbases of each weight matrix's gradient covariances.

Q is nearly a quadratic form in features whose sizes span decades. Plain Adam needs about three times the updates to
fit its weak directions. It is written out here because its state is part of the model file's format.
"""

from collections.abc import Iterable
from typing import Any

import torch as th

EARLY_STEPS = 200  # in which the covariances change fast
EARLY_INTERVALS, INTERVALS = (1, 20), (4, 60)  # the steps between samples of the covariances, and between new bases
LARGEST_ROTATED = 128  # rows or columns; a larger matrix gets plain Adam


class Soap(th.optim.Optimizer):
    def __init__(
        self, params: Iterable[Any], lr: float, betas: tuple[float, float] = (0.9, 0.99), eps: float = 1e-9
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps})
        self._packs: dict[int, _Pack] = {}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # `load_state_dict` ends here too
        self._packs = {}

    def step(self, closure: None = None) -> None:  # type: ignore[override]
        with th.inference_mode():
            for index, group in enumerate(self.param_groups):
                if (pack := self._pack(index)) is None:
                    continue
                beta_1, beta_2 = group["betas"]
                group["steps"] = steps = group.get("steps", 0) + 1
                sampling, refreshing = EARLY_INTERVALS if steps <= EARLY_STEPS else INTERVALS
                for block in pack.blocks:
                    if steps % sampling == 0:
                        block.sample(beta_2**sampling)
                    if steps % refreshing == 0 or steps in (4, 10):
                        block.refresh()
                    block.rotate_gradient()
                pack.mean.lerp_(pack.work, 1 - beta_1)
                pack.square.lerp_(pack.work.square_(), 1 - beta_2)
                th.div(pack.mean, pack.square.sqrt().add_(group["eps"]), out=pack.work)
                rate = group["lr"] * (1 - beta_2**steps) ** 0.5 / (1 - beta_1**steps)
                for block in pack.blocks:
                    block.move(rate)

    def _pack(self, index: int) -> _Pack | None:
        """Of the group's weights that have a gradient."""
        parameters = [weights for weights in self.param_groups[index]["params"] if weights.grad is not None]
        if not parameters:
            return None
        if index not in self._packs or self._packs[index].identities != list(map(id, parameters)):
            with th.inference_mode(False), th.no_grad():  # the state must stay writable elsewhere
                self._packs[index] = _Pack(parameters, self.state)
        return self._packs[index]


class _Pack:
    """The moments of a group's weights in one vector each, so that Adam's arithmetic takes five calls in all."""

    def __init__(self, parameters: list[th.Tensor], states: dict[Any, Any]) -> None:
        self.identities, sizes = list(map(id, parameters)), [weights.numel() for weights in parameters]
        self.mean, self.square, self.work = vectors = parameters[0].new_zeros(3, sum(sizes)).unbind()
        self.blocks = [
            _Block(weights, states[weights], *(part.view_as(weights) for part in parts))
            for weights, *parts in zip(parameters, *(vector.split(sizes) for vector in vectors), strict=True)
        ]


class _Block:
    """One weight tensor. `work` holds first its rotated gradient, and then its rotated move."""

    def __init__(
        self, weights: Any, state: dict[str, th.Tensor], mean: th.Tensor, square: th.Tensor, work: th.Tensor
    ) -> None:
        self.weights, self.state, self.work = weights, state, work
        if state:
            mean.copy_(state["mean"])
            square.copy_(state["square"])
        elif weights.dim() == 2 and max(weights.shape) <= LARGEST_ROTATED:
            for side, size in zip(("left", "right"), weights.shape, strict=True):
                state[side] = th.eye(size).to(weights)
                state[f"{side}_covariance"] = th.zeros_like(state[side])
        state.update(mean=mean, square=square)
        self.is_rotated = "left" in state
        if self.is_rotated:
            self.left, self.right = state["left"], state["right"]
            self.left_t, self.right_t = self.left.t(), self.right.t()

    def sample(self, memory: float) -> None:
        if self.is_rotated:
            gradient, transposed = self.weights.grad, self.weights.grad.t()
            self.state["left_covariance"].addmm_(gradient, transposed, beta=memory)
            self.state["right_covariance"].addmm_(transposed, gradient, beta=memory)

    def refresh(self) -> None:
        if self.is_rotated:
            left, right = (_eigenvectors(self.state[f"{side}_covariance"]) for side in ("left", "right"))
            to_left, to_right = left.t() @ self.left, self.right_t @ right
            mean, square = self.state["mean"], self.state["square"]
            mean.copy_(to_left @ mean @ to_right)
            square.copy_(to_left.square() @ square @ to_right.square())
            self.left.copy_(left)
            self.right.copy_(right)

    def rotate_gradient(self) -> None:
        if self.is_rotated:
            th.mm(self.left_t.mm(self.weights.grad), self.right, out=self.work)
        else:
            self.work.copy_(self.weights.grad)

    def move(self, rate: float) -> None:
        if self.is_rotated:
            self.weights.addmm_(self.left.mm(self.work), self.right_t, alpha=-rate)
        else:
            self.weights.add_(self.work, alpha=-rate)


def _eigenvectors(covariance: th.Tensor) -> th.Tensor:
    # An overflow must surface as a loss that is not finite, and not as an error in LAPACK.
    return th.linalg.eigh(covariance.nan_to_num().cpu().double())[1].to(covariance)
