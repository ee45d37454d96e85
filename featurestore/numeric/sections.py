"""Statistics across the rows of a group, such as one date's members."""

from collections.abc import Iterator

import numpy as np

from featurestore.numeric.arrays import Array, changes
from featurestore.numeric.kernels import kernel

PANEL_CELLS = 500_000


class Sections:
    """Rows in groups. A row whose group is negative, or whose value is not finite, takes no part and gets NaN."""

    def __init__(self, groups: Array) -> None:
        self._rows = np.argsort(groups, kind="stable").astype(np.int32)[np.count_nonzero(groups < 0) :]
        self._starts = np.append(np.flatnonzero(changes(groups[self._rows])), len(self._rows))

    def ranks(self, values: Array) -> tuple[Array, Array]:
        """Each row's rank from 1, with ties averaged, and how many rows were ranked with it."""
        ranks, counts = np.full(len(values), np.nan), np.full(len(values), np.nan)
        for starts, panel in self._panels(values):
            _average_ranks(panel, np.argsort(panel, axis=1), self._rows, starts, ranks, counts)
        return ranks, counts

    def centred_ranks(self, values: Array) -> Array:
        """Ranks mapped to [-0.5, 0.5]."""
        rank, count = self.ranks(values)
        rank *= 2  # In place, since there may be tens of millions.
        rank -= count
        rank -= 1
        count -= 1
        rank /= np.maximum(count, 1, out=count)
        rank /= 2
        return rank

    def mean(self, values: Array, ddof: int = 0) -> Array:
        """Summed as distances from the group's least value, so that a constant group gives exactly that value."""
        result = np.full(len(values), np.nan)
        for starts, panel in self._panels(values):
            _spread(_means(panel, ddof), panel, self._rows, starts, result)
        return result

    def quantile(self, values: Array, share: float) -> Array:
        result = np.full(len(values), np.nan)
        for starts, panel in self._panels(values):
            ordered, place = np.sort(panel, axis=1), share * np.maximum((panel < np.inf).sum(axis=1) - 1, 0)
            below, above = (ordered[np.arange(len(panel)), side(place).astype(int)] for side in (np.floor, np.ceil))
            _spread(below + (above - below) * (place % 1), panel, self._rows, starts, result)
        return result

    def _panels(self, values: Array) -> Iterator[tuple[Array, Array]]:
        """Some groups at a time: their bounds in `_rows`, and a line of values for each.

        Lines are padded with infinity, which NumPy sorts far faster than NaN.
        """
        values, width = np.ascontiguousarray(values, float), int(np.diff(self._starts).max(initial=1))
        height = max(PANEL_CELLS // width, 1)
        for first in range(0, len(self._starts) - 1, height):
            starts = self._starts[first : first + height + 1]
            yield starts, _panel(values, self._rows, starts, width)


@kernel
def _panel(values: Array, rows: Array, starts: Array, width: int) -> Array:
    panel = np.full((len(starts) - 1, width), np.inf)
    for group in range(len(panel)):
        for slot, row in enumerate(rows[starts[group] : starts[group + 1]]):
            panel[group, slot] = values[row] if abs(values[row]) < np.inf else np.inf
    return panel


@kernel
def _spread(found: Array, panel: Array, rows: Array, starts: Array, result: Array) -> None:
    for group in range(len(panel)):
        for slot, row in enumerate(rows[starts[group] : starts[group + 1]]):
            if panel[group, slot] < np.inf:
                result[row] = found[group]


@kernel
def _means(panel: Array, ddof: int) -> Array:
    """Each line is summed in order, so that its padding cannot change the rounding."""
    means = np.empty(len(panel))
    for group, values in enumerate(panel):
        least, total, count = values.min(), 0.0, 0.0
        for value in values:
            if value < np.inf:
                total, count = total + (value - least), count + 1
        means[group] = (least + total / count) * (count / (count - ddof))
    return means


@kernel
def _average_ranks(panel: Array, order: Array, rows: Array, starts: Array, ranks: Array, counts: Array) -> None:
    for group in range(len(panel)):
        values, sorted_at, members = panel[group], order[group], rows[starts[group] :]
        start, count = 0, np.count_nonzero(values < np.inf)
        while start < count:
            stop = start + 1
            while stop < count and values[sorted_at[stop]] == values[sorted_at[start]]:
                stop += 1
            for place in range(start, stop):
                row = members[sorted_at[place]]
                ranks[row], counts[row] = (start + stop + 1) / 2, count
            start = stop
