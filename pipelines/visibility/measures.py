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
LONGEST_WINDOW = 64


@kernel
def measure(masks: Array, rows: Array, window: int) -> Array:
    """Give the `MEASURES`, with shape (4, rows). A bar with fewer than two neighbours has a clustering of 0."""
    out, neighbours, one = np.empty((4, len(rows))), np.empty(window, np.uint64), np.uint64(1)
    for at in range(len(rows)):
        neighbours[:] = 0  # Node n is the bar n back.
        for node in range(window - 1):
            earlier = (masks[rows[at] - node] & ((one << np.uint64(window - 1 - node)) - one)) << np.uint64(node + 1)
            neighbours[node] |= earlier
            while earlier:
                neighbours[trailing_zeros(earlier)] |= one << np.uint64(node)
                earlier &= earlier - one
        degree, clustering, degrees, clusterings = 0, 0.0, 0, 0.0
        for node in range(window - 1, -1, -1):
            degree, linked, others = 0, 0, neighbours[node]
            while others:
                degree, linked = degree + 1, linked + _count(neighbours[node] & neighbours[trailing_zeros(others)])
                others &= others - one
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
