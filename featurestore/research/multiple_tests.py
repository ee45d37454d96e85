"""What many factors say together: which are discoveries, and which repeat each other."""

import numpy as np
from scipy.cluster import hierarchy

from featurestore.numeric.arrays import Array

FALSE_DISCOVERY_RATE = 0.05
SAME_CLUSTER = 0.7
SAMPLED_CELLS = 20_000
FEWEST_SHARED_CELLS = 30


def q_values(p: Array) -> Array:
    """Adjust p-values for the false discovery rate, as Benjamini and Hochberg do. NaN is no test, and stays NaN."""
    order = np.argsort(p)[: np.count_nonzero(~np.isnan(p))]
    scaled, q = p[order] * len(order) / np.arange(1, len(order) + 1), np.full(len(p), np.nan)
    q[order] = np.minimum.accumulate(scaled[::-1])[::-1]
    return q


def sampled(cells: Array) -> Array:
    """Return the cells on which factors are compared: all of them, or a fixed random sample."""
    return np.sort(np.random.default_rng(0).choice(cells, min(len(cells), SAMPLED_CELLS), replace=False))


@np.errstate(invalid="ignore", divide="ignore")
def correlations(ranks: Array) -> Array:
    """Correlate the lines of centred `ranks` [factors, cells], each pair on the cells where both have a value.

    To save memory, the NaNs of `ranks` are overwritten.
    """
    present, ranks = (~np.isnan(ranks)).astype(np.float32), np.nan_to_num(ranks, copy=False)
    squares = (ranks * ranks) @ present.T
    found = (ranks @ ranks.T / np.sqrt(squares * squares.T)).clip(-1, 1)
    return np.where(present @ present.T >= FEWEST_SHARED_CELLS, found, np.nan)


def clusters(correlation: Array) -> Array:
    """Group factors whose mean absolute correlation is at least SAME_CLUSTER, numbered from 1 by first appearance."""
    if len(correlation) == 1:
        return np.ones(1, int)
    distance = 1 - np.abs(np.nan_to_num(correlation[np.triu_indices(len(correlation), 1)]))
    labels = hierarchy.fcluster(hierarchy.linkage(distance, "average"), 1 - SAME_CLUSTER, "distance")
    _, first, label = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[label] + 1
