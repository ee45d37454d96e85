"""Statistics across the rows of a group, such as one date's members."""

from collections.abc import Iterator, Sequence

import numpy as np

from featurestore.numeric.arrays import Array
from featurestore.numeric.kernels import kernel
from featurestore.numeric.ranking import rank_groups
from featurestore.numeric.regression import regress_groups

PANEL_CELLS = 32_768
MEAN, DEMEAN, SCALE = range(3)


class Sections:
    """Rows in groups. Each method takes one value for each row, and returns one result for each row.

    A row whose group is negative, or whose value is not finite, takes no part and gets NaN. Where a method
    takes `out`, the result goes there, and it may be `values` itself.

    Parameters
    ----------
    groups : ndarray of shape (rows,)
        Each row's group, as an integer.

    Examples
    --------
    >>> Sections(np.array([0, 0, 1])).mean(np.array([1.0, 3.0, 5.0])).tolist()
    [2.0, 2.0, 5.0]
    """

    def __init__(self, groups: Array) -> None:
        if groups.max(initial=0) > len(groups):  # Number sparse groups densely, so that they can be counted.
            groups = np.where(groups < 0, -1, np.unique(groups, return_inverse=True)[1])
        order, ends = _counting_sort(groups.astype(np.int64, copy=False), int(groups.max(initial=0)))
        self._outside, self._rows = order[: ends[0]], order[ends[0] :]
        self._starts = np.unique(ends) - ends[0]

    def ranks(self, values: Array) -> tuple[Array, Array]:
        """Return each row's rank from 1, with ties averaged, and how many rows were ranked with it."""
        counts = self._result(values)
        return self._ranked(values, "rank", 0.0, counts=counts), counts

    def percentile_ranks(self, values: Array, tolerance: float = 0.0, out: Array | None = None) -> Array:
        """Return each rank over the group's size. Values within a relative `tolerance` of each other are tied."""
        return self._ranked(values, "percentile", tolerance, out)

    def centred_ranks(self, values: Array, tolerance: float = 0.0, out: Array | None = None) -> Array:
        """Return ranks mapped to [-0.5, 0.5]. Values within a relative `tolerance` of each other are tied."""
        return self._ranked(values, "centred", tolerance, out)

    def mean(self, values: Array, ddof: int = 0) -> Array:
        """Return the group's sum over its size less `ddof`. A constant group's mean is exactly that constant."""
        return self._summed(values, MEAN, ddof, None)

    def demean(self, values: Array, tolerance: float = 0.0, out: Array | None = None) -> Array:
        """Return each value less its group's mean, or zero if they are within a relative `tolerance`."""
        return self._summed(values, DEMEAN, tolerance, out)

    def scale(self, values: Array, out: Array | None = None) -> Array:
        """Return the values scaled so that their magnitudes sum to 1 in each group. A group of zeros gets NaN."""
        return self._summed(values, SCALE, 0.0, out)

    def quantile(self, values: Array, share: float) -> Array:
        """Return the value below which `share` of the group lies, interpolated linearly."""
        values, result = np.ascontiguousarray(values, float), self._result(values)
        for starts, width in self._batches():
            panel = _panel(values, self._rows, starts, width)
            ordered, place = np.sort(panel, axis=1), share * np.maximum((panel < np.inf).sum(axis=1) - 1, 0)
            below, above = (ordered[np.arange(len(panel)), side(place).astype(int)] for side in (np.floor, np.ceil))
            _spread(below + (above - below) * (place % 1), panel, self._rows, starts, result)
        return result

    def residuals(self, values: Array, exposures: Sequence[Array] = (), categories: Array | None = None) -> Array:
        """Regress the values within each group by least squares, and return what is left.

        Parameters
        ----------
        values : ndarray of shape (rows,)
        exposures : sequence of ndarray of shape (rows,)
            The regressors. A row where one is not finite gets NaN. One that the others explain is left out.
        categories : ndarray of shape (rows,), optional
            Integers from 0, such as sector codes, each of which gets its own intercept. A row with a negative one
            gets NaN. By default there is one intercept.

        Returns
        -------
        ndarray of shape (rows,)
        """
        columns = np.array([*exposures, values], float)
        categories = np.zeros(len(values), np.int64) if categories is None else categories.astype(np.int64)
        result = np.full(len(values), np.nan)
        regress_groups(columns, categories, int(categories.max(initial=0)) + 1, self._rows, self._starts, result)
        return result

    def _result(self, values: Array, out: Array | None = None) -> Array:
        """Return an array for the kernels to fill, with NaN in the rows of no group."""
        result = np.empty(len(values)) if out is None else out
        _blank(result, self._outside)
        return result

    def _summed(self, values: Array, statistic: int, setting: float, out: Array | None) -> Array:
        values, result = np.ascontiguousarray(values, float), self._result(values, out)
        _sums(values, self._rows, self._starts, statistic, float(setting), result)
        return result

    def _ranked(
        self, values: Array, scale: str, tolerance: float, out: Array | None = None, counts: Array | None = None
    ) -> Array:
        values, result = np.ascontiguousarray(values, float), self._result(values, out)
        for starts, width in self._batches():
            rank_groups(values, self._rows, starts, width, scale, tolerance, result, counts)
        return result

    def _batches(self) -> Iterator[tuple[Array, int]]:
        """Yield as many groups as fit in the processor's cache: their bounds in `_rows`, and the largest one's size."""
        sizes = np.diff(self._starts)
        height = max(PANEL_CELLS // int(sizes.max(initial=1)), 1)
        for first in range(0, len(sizes), height):
            yield self._starts[first : first + height + 1], int(sizes[first : first + height].max())


@kernel
def _counting_sort(groups: Array, last: int) -> tuple[Array, Array]:
    """Return the rows in order of group, with all negative groups first as one, and where each group ends."""
    order, places, rows = np.empty(len(groups), np.int32), np.zeros(last + 2, np.int64), 0
    for group in groups:
        places[max(group + 1, 0)] += 1
    for group in range(len(places)):
        places[group], rows = rows, rows + places[group]
    for row, group in enumerate(groups):
        order[places[max(group + 1, 0)]] = row
        places[max(group + 1, 0)] += 1
    return order, places


@kernel
def _blank(result: Array, rows: Array) -> None:
    for row in rows.view(np.uint32):
        result[row] = np.nan


@kernel
def _panel(values: Array, rows: Array, starts: Array, width: int) -> Array:
    """Return a line of values for each group, padded with infinity, which NumPy sorts far faster than NaN."""
    panel = np.full((len(starts) - 1, width), np.inf)
    for group in range(len(panel)):
        for slot, row in enumerate(rows[starts[group] : starts[group + 1]]):
            panel[group, slot] = values[row] if abs(values[row]) < np.inf else np.inf
    return panel


@kernel
def _spread(found: Array, panel: Array, rows: Array, starts: Array, result: Array) -> None:
    for group in range(len(panel)):
        for slot, row in enumerate(rows[starts[group] : starts[group + 1]]):
            result[row] = found[group] if panel[group, slot] < np.inf else np.nan


@kernel
def _sums(values: Array, rows: Array, starts: Array, statistic: int, setting: float, result: Array) -> None:
    """Compute a statistic that rests on a group's sum. A mean sums the distances from the group's first value."""
    for group in range(len(starts) - 1):
        members, origin, total, count = rows[starts[group] : starts[group + 1]].view(np.uint32), 0.0, 0.0, 0
        for row in members:
            if abs(values[row]) < np.inf:
                origin = origin if count else values[row]
                total, count = total + (abs(values[row]) if statistic == SCALE else values[row] - origin), count + 1
        mean = origin + total / count
        for row in members:
            value = values[row]
            if statistic == MEAN:
                found = mean * (count / (count - setting))
            elif statistic == DEMEAN:
                found = 0.0 if abs(value - mean) < setting * abs(value) else value - mean
            else:
                found = value / total
            result[row] = found + 0 * value
