"""A polynomial model of the plant, which also knows where its data end."""

from functools import partial
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
import torch as th

from sb3_hjdqn.calibration.regression import is_held_out

IN_SQUARES, IN_CUBES, WITH_CONTROLS = 28, 8, 3  # the leading inputs, of which products are taken
PRIORS = [(30, 30, 1, 1), (3, 3, 1, 0.05)]  # the sizes of the coefficients, by degree
RIDGES = np.logspace(-10, 1, 12)
LARGEST_SAMPLE = 12_000
FLOOR = 0.3  # of the inputs' median size; nearer to the origin, errors count in absolute terms


class Surrogate(NamedTuple):
    """Inputs are rows of controls and then states, about the point where the cost is least and of size 1."""

    factors: th.Tensor  # (3, terms): each term is the product of three of the inputs, or of the 1 that follows them
    coefficients: th.Tensor  # of the state's change, and then of the reward
    whitener: th.Tensor
    floor: float
    error: float  # on held-out steps, as a share of the state's change or of the reward, whichever is larger

    def __call__(self, inputs: th.Tensor) -> tuple[th.Tensor, th.Tensor, th.Tensor]:
        """The state's change, the reward, and the leverage.

        That is the variance of the prediction over that of the fit's residuals, so it passes 1 only beyond the data.
        """
        terms = _terms(inputs, self.factors)
        outputs = terms @ self.coefficients
        leverage = (terms @ self.whitener).square().sum(dim=1, keepdim=True) * _weights(inputs, self.floor) ** 2
        return outputs[:, :-1], outputs[:, -1:], leverage


def fit_surrogate(inputs: th.Tensor, changes: th.Tensor, rewards: th.Tensor) -> Surrogate:
    """Ridge regression, with the penalties that predict held-out steps best."""
    device, every = inputs.device, 1 + len(inputs) // LARGEST_SAMPLE
    inputs, targets = inputs[::every].cpu().double(), th.cat([changes, rewards], dim=1)[::every].cpu().double()
    floor = FLOOR * inputs.norm(dim=1).median().item() or 1.0
    factors, weights = _factors(inputs.shape[1] - changes.shape[1], changes.shape[1]), _weights(inputs, floor)
    degrees = (factors < inputs.shape[1]).sum(dim=0)
    centred = targets - (targets * weights**2).sum(dim=0) / (weights**2).sum()
    terms, targets, spreads = (
        _terms(inputs, factors) * weights,
        targets * weights,
        ((centred * weights) ** 2).mean(dim=0),
    )

    held_out = th.as_tensor(is_held_out(len(terms)))
    fitted, tested = terms[~held_out], terms[held_out]
    moments, correlations = fitted.T @ fitted, fitted.T @ targets[~held_out]
    penalties, errors = [], []
    for sizes in PRIORS:
        prior = th.tensor(sizes, dtype=th.float64)[degrees]
        variances, directions = th.linalg.eigh(moments * prior.outer(prior))
        directions = prior[:, None] * directions
        for ridge in len(terms) * RIDGES:
            fit = directions @ (directions.T @ correlations / (variances.clamp_min(0) + ridge)[:, None])
            penalties.append(ridge / prior**2)
            errors.append((tested @ fit - targets[held_out]).square().mean(dim=0))

    moments, whiteners, coefficients, error = moments + tested.T @ tested, [], [], 0.0
    for part in (np.s_[:-1], np.s_[-1:]):  # the changes, and the rewards
        least, best = th.stack(errors)[:, part].sum(dim=1).min(dim=0)
        error = max(error, (least / spreads[part].sum().clamp_min(1e-300)).sqrt().item())
        root = th.linalg.cholesky(moments + th.diag(penalties[best] + 1e-12 * moments.diagonal()))
        whiteners.append(th.linalg.inv(root).T)
        coefficients.append(th.cholesky_solve(terms.T @ targets[:, part], root))
    as_float = partial(th.Tensor.to, device=device, dtype=th.float32)
    return Surrogate(factors.to(device), as_float(th.cat(coefficients, dim=1)), as_float(whiteners[0]), floor, error)


def _factors(controls: int, states: int) -> th.Tensor:
    """All terms of degree 1, and of degree 2 and 3 among the leading inputs."""
    one = controls + states
    u, x = range(min(controls, IN_CUBES)), range(controls, one)
    terms = [(each, one, one) for each in range(one + 1)]
    terms += [(*pair, one) for pair in combinations_with_replacement([*u, *x][:IN_SQUARES], 2)]
    terms += combinations_with_replacement(x[:IN_CUBES], 3)
    terms += [(each, *pair) for each in u for pair in combinations_with_replacement(x[:WITH_CONTROLS], 2)]
    return th.tensor(terms).T


def _terms(inputs: th.Tensor, factors: th.Tensor) -> th.Tensor:
    rows = th.nn.functional.pad(inputs, (0, 1), value=1).T.contiguous()
    return (rows[factors[0]] * rows[factors[1]] * rows[factors[2]]).T


def _weights(inputs: th.Tensor, floor: float) -> th.Tensor:
    """Errors count in proportion to the inputs' size, since the small ones decide the final approach."""
    return 1 / (inputs.norm(dim=1, keepdim=True) + floor)
