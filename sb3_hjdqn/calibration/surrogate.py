"""A polynomial model of the plant, which also knows where its data end."""

from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
import torch as th

from sb3_hjdqn.calibration.regression import held_out_errors, whitener

IN_SQUARES, IN_CUBES = 28, 8  # the leading inputs, of which products are taken
ROWS_PER_TERM = 3
LARGEST_SAMPLE = 12_000
CLEARLY_BETTER = 0.8  # the share of a squared error that a higher degree must get below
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
    """Of degree 1, 2 or 3 for the changes and for the rewards, whichever predicts held-out steps best."""
    every = 1 + len(inputs) // LARGEST_SAMPLE
    inputs, targets = inputs[::every].cpu().double(), th.cat([changes, rewards], dim=1)[::every].cpu().double().numpy()
    floor = FLOOR * inputs.norm(dim=1).median().item() or 1.0
    factors, counts = _factors(inputs.shape[1], changes.shape[1], len(inputs) // ROWS_PER_TERM)
    terms, weights = _terms(inputs, factors).numpy(), _weights(inputs, floor).numpy().ravel()

    fits, used, error = np.zeros((terms.shape[1], targets.shape[1])), 0, 0.0
    errors = np.array([held_out_errors(terms[:, :count], targets, weights) for count in counts])
    for part in (np.s_[:-1], np.s_[-1:]):
        by_degree = errors[:, part].sum(axis=1)
        degree = int(np.argmin(by_degree / CLEARLY_BETTER ** np.arange(len(counts))))
        count, error = counts[degree], max(error, (by_degree[degree] / (by_degree[0] or 1)) ** 0.5)
        whiten = whitener(terms[:, :count], weights) / len(terms) ** 0.5
        fits[:count, part] = whiten @ (whiten.T @ (terms[:, :count].T @ (targets[:, part] * weights[:, None] ** 2)))
        if count > used:
            used, widest = count, whiten
    arrays = (th.tensor(each, dtype=th.float32, device=changes.device) for each in (fits[:used], widest))
    return Surrogate(factors[:, :used].to(changes.device), *arrays, floor, float(error))


def _factors(size: int, states: int, most: int) -> tuple[th.Tensor, list[int]]:
    """The terms by rising degree, and their number up to each degree that the data can bear."""
    one, controls = size, size - states
    by_degree = [
        [(one, one, one)],
        [(each, one, one) for each in range(size)],
        [(*pair, one) for pair in combinations_with_replacement(range(min(size, IN_SQUARES)), 2)],
        list(combinations_with_replacement(range(controls, min(size, controls + IN_CUBES)), 3)),
    ]
    counts = [int(count) for count in np.cumsum([len(terms) for terms in by_degree]) if count <= max(most, size + 1)]
    return th.tensor([term for terms in by_degree for term in terms][: counts[-1]]).T, counts


def _terms(inputs: th.Tensor, factors: th.Tensor) -> th.Tensor:
    rows = th.nn.functional.pad(inputs, (0, 1), value=1).T.contiguous()
    return (rows[factors[0]] * rows[factors[1]] * rows[factors[2]]).T


def _weights(inputs: th.Tensor, floor: float) -> th.Tensor:
    """Errors count in proportion to the inputs' size, since the small ones decide the final approach."""
    return 1 / (inputs.norm(dim=1, keepdim=True) + floor)
