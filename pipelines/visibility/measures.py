"""Numbers that describe the visibility graph of the window that ends on each bar."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from featurestore.plugin import Array, kernel

MEASURES = {
    "degree": "The number of bars that this bar sees",
    "clustering": "The share of the pairs of bars that this bar sees which also see each other",
    "mean_degree": "The mean degree",
    "mean_clustering": "The mean clustering coefficient",
}


@kernel
def measure(masks: Array, rows: Array, window: int) -> Array:
    """Give the `MEASURES` with shape (4, rows), from masks of shape (bars, words).

    A bar with fewer than two neighbours has a clustering of 0.
    """
    words, one = masks.shape[1], np.uint64(1)
    out, neighbours = np.empty((4, len(rows))), np.empty((window, words), np.uint64)
    for at in range(len(rows)):
        neighbours[:] = 0  # Node n is the bar n back.
        for node in range(window - 1):
            for word in range(words):
                earlier = masks[rows[at] - node, word]
                while earlier:
                    other = node + 64 * word + np.int64(trailing_zeros(earlier)) + 1
                    if other >= window:
                        break
                    neighbours[node, other >> 6] |= one << np.uint64(other & 63)
                    neighbours[other, node >> 6] |= one << np.uint64(node & 63)
                    earlier &= earlier - one
        degree, clustering, degrees, clusterings = 0, 0.0, 0, 0.0
        for node in range(window - 1, -1, -1):
            degree, linked = 0, 0
            for word in range(words):
                others = neighbours[node, word]
                while others:
                    other = 64 * word + np.int64(trailing_zeros(others))
                    for shared in range(words):
                        linked += _count(neighbours[node, shared] & neighbours[other, shared])
                    degree, others = degree + 1, others & (others - one)
            clustering = linked / (degree * (degree - 1)) if degree > 1 else 0.0
            degrees, clusterings = degrees + degree, clusterings + clustering
        out[0, at], out[1, at], out[2, at], out[3, at] = degree, clustering, degrees / window, clusterings / window
    return out


@kernel
def _count(bits: np.uint64) -> int:
    count = 0
    while bits:
        count, bits = count + 1, bits & (bits - np.uint64(1))
    return count
