"""Correlations within one cross-section, where the returns were sorted once for all factors.

A factor may lack some symbols, which changes the returns' ranks. Walking the returns in their sorted order, and
counting only the symbols that the factor has, gives the right ranks with no further sort.
"""

import numpy as np

from featurestore.evaluation.statistics import ROUNDING
from featurestore.numeric.arrays import Array
from featurestore.numeric.kernels import kernel

FEWEST = 3
PANEL_CELLS = 100_000


def sorted_slots(values: Array, starts: Array) -> Array:
    """Sort each group `values[starts[g] : starts[g + 1]]`, and return positions within the group.

    Values that are not finite come last. A position is inverted (`~position`) where the next value is equal to it.
    """
    order, sizes = np.empty(len(values), np.int32), np.diff(starts)
    height = max(PANEL_CELLS // int(sizes.max()), 1)
    for first in range(0, len(sizes), height):
        some = starts[first : first + height + 1]
        _mark_ties(values, some, np.argsort(_padded(values, some, sizes[first : first + height].max()), axis=1), order)
    return order


@kernel
def _padded(values: Array, starts: Array, width: int) -> Array:
    """Return a line for each group, padded with infinity, which NumPy sorts far faster than NaN."""
    panel = np.full((len(starts) - 1, width), np.inf, values.dtype)
    for group in range(len(panel)):
        for slot, value in enumerate(values[starts[group] : starts[group + 1]]):
            panel[group, slot] = value if abs(value) < np.inf else np.inf
    return panel


@kernel
def _mark_ties(values: Array, starts: Array, slots: Array, order: Array) -> None:
    for group in range(len(slots)):
        own, found, count = values[starts[group] : starts[group + 1]], order[starts[group] :], 0
        for slot in slots[group]:
            if slot < len(own):
                if count and own[found[count - 1]] == own[slot]:
                    found[count - 1] = ~found[count - 1]
                found[count], count = slot, count + 1


@kernel
def centred_ranks(values: Array, slots: Array, ranks: Array) -> float:
    """Write twice each value's distance from the mean rank, given `slots` in order of value.

    Doubled, the ranks are whole numbers even where ties are averaged. Returns their sum of squares.
    """
    start, squares = 0, 0.0
    while start < len(slots):
        stop = start + 1
        while stop < len(slots) and values[slots[stop]] == values[slots[start]]:
            stop += 1
        rank = start + stop - len(slots)
        for at in range(start, stop):
            ranks[slots[at]] = rank
        start, squares = stop, squares + rank * rank * (stop - start)
    return squares


@kernel
def spearman(ranks: Array, present: Array, squares: float, order: Array) -> float:
    """Correlate the ranks that `centred_ranks` wrote, which are 0 where not `present`, with those of `order`."""
    at = seen = products = lost_to_ties = 0
    while at < len(order):
        entry = order[np.uint64(at)]  # An unsigned position saves the test for a negative one.
        at += 1
        if entry >= 0:
            products += ranks[np.uint32(entry)] * (2 * seen + 1)
            seen += present[np.uint32(entry)]
            continue
        total = tied = 0
        while True:  # A run of equal returns ends with its first entry that is not inverted.
            total, tied = total + ranks[max(entry, ~entry)], tied + present[max(entry, ~entry)]
            if entry >= 0:
                break
            entry, at = order[at], at + 1
        products, seen, lost_to_ties = products + total * (2 * seen + tied), seen + tied, lost_to_ties + tied**3 - tied
    spread = (seen**3 - seen - lost_to_ties) / 3
    return products / np.sqrt(squares * spread) if seen >= FEWEST and squares > 0 and spread > 0 else np.nan


@kernel
def centre(values: Array, present: Array, centred: Array) -> float:
    """Write the values less their mean, and 0 where not `present`. Return the sum of squares, or 0 for rounding."""
    total, count, level, squares = 0.0, 0, 0.0, 0.0
    for slot in range(len(values)):
        centred[slot] = values[slot] if present[slot] else 0.0
        total, count, level = total + centred[slot], count + present[slot], level + centred[slot] ** 2
    for slot in range(len(values)):
        centred[slot] -= present[slot] * (total / max(count, 1))
        squares += centred[slot] ** 2
    return squares if squares > ROUNDING**2 * level and count >= FEWEST else 0.0


@kernel
def pearson(centred: Array, present: Array, squares: float, returns: Array) -> float:
    """Correlate the values that `centre` wrote with the returns."""
    total = second = products = 0.0
    count, origin = 0, returns[0]
    for slot in range(len(returns)):
        value = (returns[slot] - origin) * present[slot]
        total, second, count = total + value, second + value * value, count + present[slot]
        products += centred[slot] * value
    spread = second - total * total / count
    return products / np.sqrt(squares * spread) if squares > 0 and spread > max(1e-12 * second, ROUNDING**2) else np.nan


@kernel
def assign_quantiles(ranks: Array, slots: Array, quantiles: int, found: Array) -> None:
    """Write each slot's quantile, from 0, as `pandas.qcut` does wherever that works.

    Equal values share a quantile. If they span several edges, where `qcut` fails, it is that of their middle.
    """
    start, last, quantile = 0, max(len(slots) - 1, 1), 0
    while start < len(slots):
        stop = start + 1
        while stop < len(slots) and ranks[slots[stop]] == ranks[slots[start]]:
            stop += 1
        # Edge number e lies at the position e * last / quantiles.
        spans_edges = stop > start + 1 and (stop - 1) * quantiles // last > -(-start * quantiles // last)
        twice_position = start + stop - 1 if spans_edges else 2 * start
        while twice_position * quantiles > 2 * (quantile + 1) * last:
            quantile += 1
        for at in range(start, stop):
            found[slots[at]] = quantile
        start = stop
