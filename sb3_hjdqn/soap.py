"""SOAP (Vyas et al., 2024): Adam in the eigenbases of each weight matrix's gradient covariances.

Q is nearly a quadratic form in features whose sizes span decades. Plain Adam needs about three times the updates to
fit its weak directions. It is written out here because its state is part of the model file's format.
"""

from collections.abc import Iterable
from typing import Any

import torch as th

REFRESH_INTERVAL = 20
LARGEST_ROTATED = 256  # rows or columns; a larger matrix gets plain Adam


class Soap(th.optim.Optimizer):
    def __init__(
        self, params: Iterable[Any], lr: float, betas: tuple[float, float] = (0.9, 0.99), eps: float = 1e-9
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps})

    @th.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            beta_1, beta_2 = group["betas"]
            group["steps"] = steps = group.get("steps", 0) + 1
            weights = [each for each in group["params"] if each.grad is not None]
            states = [self.state[each] or self._start(each) for each in weights]
            refresh = steps % REFRESH_INTERVAL == 0 or steps in (4, 10)
            gradients = [
                _rotated(each.grad, state, beta_2, refresh) for each, state in zip(weights, states, strict=True)
            ]

            means, squares = [state["mean"] for state in states], [state["square"] for state in states]
            th._foreach_lerp_(means, gradients, 1 - beta_1)
            th._foreach_lerp_(squares, th._foreach_mul(gradients, gradients), 1 - beta_2)
            sizes = th._foreach_sqrt(squares)
            th._foreach_add_(sizes, group["eps"])
            rate = group["lr"] * (1 - beta_2**steps) ** 0.5 / (1 - beta_1**steps)
            for each, state, move in zip(weights, states, th._foreach_div(means, sizes), strict=True):
                if "left" in state:
                    each.addmm_(state["left"] @ move, state["right"].t(), alpha=-rate)
                else:
                    each.add_(move, alpha=-rate)

    def _start(self, weights: th.Tensor) -> dict[str, th.Tensor]:
        state = self.state[weights]
        state.update(mean=th.zeros_like(weights), square=th.zeros_like(weights))
        if weights.dim() == 2 and max(weights.shape) <= LARGEST_ROTATED:
            for side, size in zip(("left", "right"), weights.shape, strict=True):
                state[side] = th.eye(size).to(weights)
                state[f"{side}_covariance"] = th.zeros_like(state[side])
        return state


def _rotated(gradient: th.Tensor, state: dict[str, th.Tensor], memory: float, refresh: bool) -> th.Tensor:
    """The gradient in the eigenbases, after it has joined the covariances."""
    if "left" not in state:
        return gradient
    transposed = gradient.t()
    state["left_covariance"].addmm_(gradient, transposed, beta=memory)
    state["right_covariance"].addmm_(transposed, gradient, beta=memory)
    if refresh:
        left, right = (_eigenvectors(state[f"{side}_covariance"]) for side in ("left", "right"))
        to_left, to_right = left.t() @ state["left"], state["right"].t() @ right
        mean, square = to_left @ state["mean"] @ to_right, to_left.square() @ state["square"] @ to_right.square()
        state.update(left=left, right=right, mean=mean, square=square)
    return state["left"].t() @ gradient @ state["right"]


def _eigenvectors(covariance: th.Tensor) -> th.Tensor:
    # An overflow must surface as a loss that is not finite, and not as an error in LAPACK.
    return th.linalg.eigh(covariance.nan_to_num().cpu().double())[1].to(covariance).contiguous()
