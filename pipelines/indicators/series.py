"""Windows and recursions over all of a frame's listings at once.

TA-Lib cannot save its state, and its running sums round differently according to where they began. Here a window is
built by merging its halves, and a recursion carries its state to the next frame. So an update needs only a listing's
last rows, and still gives the same bits as a rebuild.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import count

import numpy as np

from featurestore.plugin import Array, Frame, NeedsHistory, ages, changes, kernel

NEVER = np.iinfo(np.int32).max
# Takes the statistics of a window's older part and of its newer one, and the lengths of both.
Merge = Callable[[Array, Array, int, int], Array]


class Listings:
    """The inputs of one indicator. A row at which any of them is missing is skipped, and gives NaN.

    Parameters
    ----------
    frame : Frame
    name : str
        Names the indicator's state in a checkpoint.
    inputs : sequence of ndarray of shape (rows,)
        The series. They must be right at every row of the frame.
    """

    def __init__(self, frame: Frame, name: str, inputs: Sequence[Array]) -> None:
        self._frame, self._names = frame, (f"{name} {number}" for number in count())
        gaps = [np.isnan(values) for values in inputs if np.isnan(values.sum())]
        self._missing: Array | None = np.logical_or.reduce(gaps) if gaps else None
        self.inputs = inputs if self._missing is None else [np.where(self._missing, np.nan, one) for one in inputs]

    def lagged(self, values: Array, bars: int = 1) -> Array:
        """Give the value some bars earlier."""
        return self._window(values, bars + 1, lambda known: known[:-bars])

    def total(self, values: Array, bars: int) -> Array:
        """Give the sum of the last bars."""
        return self._window(values, bars, lambda known: _merged(known, bars, lambda a, b, *_: a + b))

    def mean(self, values: Array, bars: int) -> Array:
        """Give the mean of the last bars."""
        return self.total(values, bars) / bars

    def highest(self, values: Array, bars: int) -> Array:
        """Give the greatest of the last bars."""
        return self._window(values, bars, lambda known: _merged(known, bars, lambda a, b, *_: np.maximum(a, b)))

    def lowest(self, values: Array, bars: int) -> Array:
        """Give the least of the last bars."""
        return self._window(values, bars, lambda known: _merged(known, bars, lambda a, b, *_: np.minimum(a, b)))

    def deviation(self, values: Array, bars: int) -> Array:
        """Give the population standard deviation of the last bars."""

        def deviations(known: Array) -> Array:
            return np.sqrt(_merged(np.stack([known, np.zeros(len(known))]), bars, _merge_squares)[1] / bars)

        return self._window(values, bars, deviations)

    def smoothed(self, values: Array, bars: int, weight: float) -> Array:
        """Give an exponential mean that starts from the plain mean of the first values."""
        seen, mean = self._recursion(values, bars, weight)
        return np.where(seen == bars, mean, np.nan)

    def accumulated(self, values: Array) -> Array:
        """Give the sum since the listing's first bar."""
        seen, total = self._recursion(values, NEVER, 0.0)
        return np.where(seen > 0, total, np.nan)

    def _recursion(self, values: Array, bars: int, weight: float) -> tuple[Array, Array]:
        carry, names = self._frame.carry, (next(self._names), next(self._names))
        seen = carry.restore(names[0], np.empty(len(values), np.int32))
        mean = carry.restore(names[1], np.empty(len(values)))
        restored = np.zeros(len(values), bool)
        restored[carry.resumed] = True
        _smooth(np.array(values), self._frame.age, restored, bars, weight, seen, mean)
        return carry.keep(names[0], seen), carry.keep(names[1], mean)

    def _window(self, values: Array, bars: int, statistic: Callable[[Array], Array]) -> Array:
        """Apply a function that gives a value for each whole window, and null the windows that span two listings."""
        rows, age = self._known
        result = np.empty(len(age))
        if len(age) >= bars:
            result[bars - 1 :] = statistic(values if rows is None else values[rows])
        np.copyto(result, np.nan, where=age < bars - 1)
        if rows is None:
            return result
        spread = np.full(len(values), np.nan)
        spread[rows] = result
        return spread

    @cached_property
    def _known(self) -> tuple[Array | None, Array]:
        """The rows that are not skipped, or None if that is all of them, and how many earlier ones each has."""
        frame, carry = self._frame, self._frame.carry
        if self._missing is None:
            return None, frame.age
        rows, listing = np.flatnonzero(~self._missing), np.cumsum(frame.age == 0)
        # A window reaches further back by each row that it skips, and so perhaps beyond a checkpoint's tail.
        skipped = carry.resumed[self._missing[carry.resumed]]
        if len(skipped) and np.isin(listing[skipped[np.asarray(carry.dropped)[skipped] > 0]], listing[rows]).any():
            raise NeedsHistory
        return rows, ages(changes(listing[rows]))


def _merged(single: Array, bars: int, merge: Merge) -> Array:
    """Build the statistic of each whole window, along the last axis, from that of single bars."""
    if bars == 1:
        return single
    newer = 1 if bars % 2 else bars // 2
    older = _merged(single, bars - newer, merge)
    return merge(older[..., :-newer], (single if bars % 2 else older)[..., bars - newer :], bars - newer, newer)


def _merge_squares(older: Array, newer: Array, older_bars: int, newer_bars: int) -> Array:
    """Merge sums, and sums of squared distances from the mean, as Chan, Golub and LeVeque do."""
    merged, gap = older + newer, older[0] * (newer_bars / older_bars)
    gap -= newer[0]
    gap *= gap
    gap *= older_bars / (newer_bars * (older_bars + newer_bars))
    merged[1] += gap
    return merged


@kernel
def _smooth(values: Array, age: Array, restored: Array, bars: int, weight: float, seen: Array, mean: Array) -> None:
    """Fill in `seen` and `mean` at the rows that are not `restored`.

    `seen` counts the values so far, up to `bars`, and is negative at a missing value. Until it reaches `bars`, `mean`
    holds their sum.
    """
    so_far, level = 0, 0.0
    for t in range(len(values)):
        if restored[t]:
            so_far, level = abs(seen[t]), mean[t]
            continue
        if age[t] == 0:
            so_far, level = 0, 0.0
        if values[t] != values[t]:
            seen[t], mean[t] = -so_far, level
            continue
        if so_far == bars:
            level += (values[t] - level) * weight
        else:
            so_far, level = so_far + 1, level + values[t]
            level = level / bars if so_far == bars else level
        seen[t], mean[t] = so_far, level
