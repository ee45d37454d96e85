"""What an update must know about a symbol's whole history, so that it need read only the last bars."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from featurestore.market.halts import stored_halts
from featurestore.market.members import OPEN
from featurestore.numeric.arrays import Array, Rows

SCALARS = ("first", "last_time", "bars", "first_volume", "first_nonpositive", "has_halts")


@dataclass(frozen=True)
class Summary:
    """One symbol's bars in brief.

    Attributes
    ----------
    first : numpy.datetime64
        The date of its first bar.
    traded : ndarray of bool
        For each calendar day from `first` to its last bar's date, whether it has a bar.
    last_time : numpy.datetime64
        The `time` of its last bar.
    bars : int
        How many bars it has.
    first_volume, first_nonpositive : numpy.datetime64
        The first date with a volume, and the first with a close of zero or less. `OPEN` means that there is none.
    has_halts : bool
        Whether any of its bars stands for a halt.
    """

    first: np.datetime64
    traded: Array
    last_time: np.datetime64
    bars: int
    first_volume: np.datetime64
    first_nonpositive: np.datetime64
    has_halts: bool

    @classmethod
    def of(cls, rows: Rows) -> "Summary":
        """Summarise all the bars of a symbol."""
        dates = rows["date"]
        days = (dates - dates[0]).view(np.int64)
        traded = np.zeros(days[-1] + 1, bool)
        traded[days] = True
        firsts = (dates[which.argmax()] if which.any() else OPEN for which in (rows["volume"] > 0, rows["close"] <= 0))
        has_halts = bool(stored_halts(rows).any())
        return cls(dates[0], traded, rows["time"][-1], len(dates), next(firsts), next(firsts), has_halts)

    @property
    def last(self) -> np.datetime64:
        """The date of its last bar."""
        return self.first + np.timedelta64(len(self.traded) - 1, "D")

    def _day_number(self, date: np.datetime64) -> int:
        """Give a date's position in `traded`, which may lie outside it."""
        return int((date - self.first).astype(np.int64))

    def session_before(self, date: np.datetime64) -> np.datetime64:
        """Give the last date before this one that has a bar, or `first` if there is none."""
        earlier = self.traded[: max(self._day_number(date), 1)]
        return self.first + np.timedelta64(len(earlier) - 1 - int(earlier[::-1].argmax()), "D")

    def continued(self, rows: Rows, replaced: int) -> "Summary | None":
        """Give the summary once `rows` have replaced the last `replaced` bars, which began with the same session.

        The result is None if it depends on the earlier bars. Whether a flat bar with no volume is a halt does.
        """
        later = Summary.of(rows)
        first_volume, first_nonpositive = (
            getattr(self if getattr(self, name) < later.first else later, name)
            for name in ("first_volume", "first_nonpositive")
        )
        if self.has_halts or later.first <= first_volume < OPEN or (first_volume < OPEN and _has_idle_session(rows)):
            return None
        traded = np.concatenate([self.traded[: self._day_number(later.first)], later.traded])
        bars = self.bars - replaced + later.bars
        return Summary(self.first, traded, later.last_time, bars, first_volume, first_nonpositive, False)


def _has_idle_session(rows: Rows) -> bool:
    idle = (rows["high"] == rows["low"]) & ~(rows["volume"] > 0)
    return bool(idle.any() and not np.isin(rows["date"][idle], rows["date"][~idle]).all())


def to_table(summaries: Mapping[str, Summary]) -> pa.Table:
    """Make a table with a row for each symbol."""
    listed = summaries.values()
    offsets = np.cumsum([0, *(len(summary.traded) for summary in listed)])
    traded = pa.LargeListArray.from_arrays(offsets, np.concatenate([summary.traded for summary in listed]))
    scalars = {name: np.array([getattr(summary, name) for summary in listed]) for name in SCALARS}
    return pa.table({"symbol": list(summaries), "traded": traded, **scalars})


def from_table(table: pa.Table) -> dict[str, Summary]:
    """Read what `to_table` made."""
    lists, scalars = table["traded"].combine_chunks(), {name: table[name].to_numpy() for name in SCALARS}
    traded = np.split(lists.values.to_numpy(zero_copy_only=False), lists.offsets.to_numpy()[1:-1])
    return {
        symbol: Summary(traded=traded[row], **{name: values[row] for name, values in scalars.items()})
        for row, symbol in enumerate(table["symbol"].to_pylist())
    }
