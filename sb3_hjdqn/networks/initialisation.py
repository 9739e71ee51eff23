"""A hidden layer's weights, up to a factor, from examples of its inputs and the rewards that went with them."""

import numpy as np
import torch as th
from scipy.cluster.vq import kmeans
from scipy.stats import entropy
from torch import nn

BINS = 8


def orthonormal(inputs: th.Tensor, rewards: th.Tensor, units: int) -> th.Tensor:
    return nn.init.orthogonal_(th.empty(inputs.shape[1], units))


def cluster_centres(inputs: th.Tensor, rewards: th.Tensor, units: int) -> th.Tensor:
    """Each unit points from the inputs' mean to one of their k-means. Units that get no cluster stay random."""
    weights, deviations = th.randn(inputs.shape[1], units), (inputs - inputs.mean(dim=0)).cpu().numpy()
    centres = kmeans(deviations, min(units, len(deviations)), iter=1)[0]
    weights[:, : len(centres)] = th.as_tensor(centres.T)
    return nn.functional.normalize(weights, dim=0)


def by_information(inputs: th.Tensor, rewards: th.Tensor, units: int) -> th.Tensor:
    """Uniform weights, within a bound for each input that is in proportion to what it tells of the reward."""
    bounds = th.tensor([mutual_information(column, rewards) for column in inputs.T], dtype=th.float32)
    return th.empty(len(bounds), units).uniform_(-1, 1) * (bounds[:, None] / bounds.max()).nan_to_num(1)


def mutual_information(first: th.Tensor, second: th.Tensor) -> float:
    """In nats, from bins that hold equally many samples."""
    bins = [np.digitize(each, np.quantile(each, np.arange(1, BINS) / BINS)) for each in (first.cpu(), second.cpu())]
    counts = np.histogram2d(bins[0], bins[1], np.arange(BINS + 1))[0]
    return float(entropy(counts.sum(axis=0)) + entropy(counts.sum(axis=1)) - entropy(counts.ravel()))


FROM_DATA = {"hybrid": orthonormal, "kmeans": cluster_centres, "mutual_information": by_information}
