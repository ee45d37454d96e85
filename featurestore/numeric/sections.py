"""Statistics across the rows of a group, such as one date's members."""

import numpy as np

from featurestore.numeric.arrays import Array, ages, changes
from featurestore.numeric.kernels import kernel


class Sections:
    """Rows in groups. A row whose group is negative, or whose value is NaN, takes no part and gets NaN."""

    def __init__(self, groups: Array) -> None:
        rows = np.flatnonzero(groups >= 0)
        self._rows = rows[np.argsort(groups[rows], kind="stable")]
        first = changes(groups[self._rows])
        self._group, slot = np.cumsum(first) - 1, ages(first)
        self._shape = int(first.sum()), int(slot.max(initial=0)) + 1
        self._cells = self._group * self._shape[1] + slot

    def ranks(self, values: Array) -> tuple[Array, Array]:
        """Each row's rank from 1, with ties averaged, and how many rows were ranked with it."""
        panel = self._panel(values)
        ranks, counts = np.full(self._shape, np.nan), np.empty(len(panel))
        _average_ranks(panel, np.argsort(panel, axis=1), ranks, counts)
        return self._spread(values, ranks.ravel()[self._cells]), self._spread(values, counts[self._group])

    def centred_ranks(self, values: Array) -> Array:
        """Ranks mapped to [-0.5, 0.5]."""
        rank, count = self.ranks(values)
        return (rank - (count + 1) / 2) / np.maximum(count - 1, 1)

    def mean(self, values: Array, ddof: int = 0) -> Array:
        """Summed as distances from the group's least value, so that a constant group gives exactly that value."""
        taking = values[self._rows]
        known, least = ~np.isnan(taking), self._panel(values).min(axis=1, initial=np.inf)
        count = np.bincount(self._group, known, len(least))
        total = np.bincount(self._group, np.where(known, taking - least[self._group], 0), len(least))
        return self._spread(values, ((least + total / count) * (count / (count - ddof)))[self._group])

    def quantile(self, values: Array, share: float) -> Array:
        panel = np.sort(self._panel(values), axis=1)
        place = share * np.maximum((panel < np.inf).sum(axis=1) - 1, 0)
        below, above = (panel[np.arange(len(panel)), side(place).astype(int)] for side in (np.floor, np.ceil))
        return self._spread(values, (below + (above - below) * (place % 1))[self._group])

    def _panel(self, values: Array) -> Array:
        """A line for each group, padded with infinity, which NumPy sorts far faster than NaN."""
        panel = np.full(self._shape, np.inf)
        panel.ravel()[self._cells] = np.fmin(values[self._rows], np.inf)
        return panel

    def _spread(self, values: Array, found: Array) -> Array:
        result = np.full(len(values), np.nan)
        result[self._rows] = found
        return result + 0 * values


@kernel
def _average_ranks(panel: Array, order: Array, ranks: Array, counts: Array) -> None:
    for group in range(len(panel)):
        values, sorted_at = panel[group], order[group]
        start = 0
        while start < len(values) and values[sorted_at[start]] < np.inf:
            stop = start + 1
            while stop < len(values) and values[sorted_at[stop]] == values[sorted_at[start]]:
                stop += 1
            for place in range(start, stop):
                ranks[group, sorted_at[place]] = (start + stop + 1) / 2
            start = stop
        counts[group] = start
