"""Statistics across the rows of a group, such as one date's members."""

from collections.abc import Iterator, Sequence

import numpy as np

from featurestore.numeric.arrays import Array, changes
from featurestore.numeric.kernels import kernel
from featurestore.numeric.ranking import rank_groups
from featurestore.numeric.regression import regress_groups

PANEL_CELLS = 32_768


class Sections:
    """Rows in groups. Each method takes one value for each row, and returns one result for each row.

    A row whose group is negative, or whose value is not finite, takes no part and gets NaN.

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
        if groups.dtype.kind == "i" and len(groups) and groups.min() >= -(2**15) and groups.max() < 2**15:
            groups = groups.astype(np.int16)  # NumPy sorts these in linear time.
        order, outside = np.argsort(groups, kind="stable").astype(np.int32), np.count_nonzero(groups < 0)
        self._outside, self._rows = np.sort(order[:outside]), order[outside:]
        self._starts = np.append(np.flatnonzero(changes(groups[self._rows])), len(self._rows))

    def ranks(self, values: Array) -> tuple[Array, Array]:
        """Return each row's rank from 1, with ties averaged, and how many rows were ranked with it."""
        counts = self._result(values)
        return self._ranked(values, "rank", 0.0, counts=counts), counts

    def percentile_ranks(self, values: Array, tolerance: float = 0.0) -> Array:
        """Return each rank over the group's size. Values within a relative `tolerance` of each other are tied."""
        return self._ranked(values, "percentile", tolerance)

    def centred_ranks(self, values: Array, tolerance: float = 0.0) -> Array:
        """Return ranks mapped to [-0.5, 0.5]. Values within a relative `tolerance` of each other are tied."""
        return self._ranked(values, "centred", tolerance)

    def mean(self, values: Array, ddof: int = 0) -> Array:
        """Return the group's sum over its size less `ddof`. A constant group's mean is exactly that constant."""
        result = self._result(values)
        _totals(np.ascontiguousarray(values, float), self._rows, self._starts, float(ddof), result)
        return result

    def sum(self, values: Array) -> Array:
        """Return the group's sum."""
        result = self._result(values)
        _totals(np.ascontiguousarray(values, float), self._rows, self._starts, np.nan, result)
        return result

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

    def _result(self, values: Array) -> Array:
        """Return an array for the kernels to fill, with NaN in the rows of no group."""
        result = np.empty(len(values))
        result[self._outside] = np.nan
        return result

    def _ranked(self, values: Array, scale: str, tolerance: float, counts: Array | None = None) -> Array:
        values, result = np.ascontiguousarray(values, float), self._result(values)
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
def _totals(values: Array, rows: Array, starts: Array, ddof: float, result: Array) -> None:
    """Give each row its group's mean, or its sum if `ddof` is NaN. Distances from the least value are summed."""
    for group in range(len(starts) - 1):
        members, least, total, count = rows[starts[group] : starts[group + 1]], np.inf, 0.0, 0.0
        for row in members:
            if -np.inf < values[row] < least:
                least = values[row]
        for row in members:
            if abs(values[row]) < np.inf:
                total, count = total + (values[row] - least), count + 1
        found = (least + total / count) * (count / (count - ddof) if ddof == ddof else count)
        for row in members:
            result[row] = found if abs(values[row]) < np.inf else np.nan
