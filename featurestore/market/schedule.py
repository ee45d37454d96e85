"""When a symbol's next bar is due, which tells a closed market from a series that has stopped."""

from collections.abc import Callable, Mapping
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from featurestore.market import calendars
from featurestore.market.calendars import ROUND_THE_CLOCK, Sessions, SymbolCalendars
from featurestore.market.periods import LONG_INTERVALS, by_period
from featurestore.market.timing import MINUTE, MINUTES, is_intraday
from featurestore.numeric.arrays import Array

SPAN = {"first_date": 0, "last_date": -1}


class BarSchedule:
    """The times at which one version's bars are expected. The calendars are read on first use.

    Parameters
    ----------
    market : mapping
        A manifest's ``market``.
    read_table : callable
        Reads one of that version's tables by name.
    """

    def __init__(self, market: Mapping[str, Any], read_table: Callable[[str], pa.Table]) -> None:
        self._market, self._read_table = market, read_table
        self.interval: str = market["interval"]

    @classmethod
    def every_day(cls, dates: Array) -> "BarSchedule":
        """Make the schedule of made-up bars, which come on every day between the first and last of some dates."""
        table = calendars.to_table(calendars.sessions("24/7", dates.min(), dates.max()))
        return cls({"interval": "1d", "calendar": "24/7", "zone": "UTC"}, lambda name: table)

    @property
    def lists_splits(self) -> bool:
        """Whether the bars record their splits. If not, the source may have divided them out of the earlier prices."""
        basis, sources = self._market.get("basis", "traded"), self._market.get("sources", {}).values()
        has_column = any("split" in one["layout"]["columns"] for source in sources for one in source["layouts"])
        return basis == "traded" or (basis != "adjusted" and has_column)

    def at_interval(self, interval: str) -> "BarSchedule":
        """Give the schedule of longer bars that are made from these."""
        longer = copy(self)
        longer.interval = interval
        return longer

    def sessions(self, symbol: str) -> Sessions:
        """Give the sessions that were scheduled for a symbol's market, so that they could be known in advance.

        A stored round-the-clock calendar lacks the days without bars, which only hindsight shows, and a dataset of
        weekly or monthly bars stores one session for each of those.
        """
        stored = self._calendars.of(symbol)
        if stored.name not in ROUND_THE_CLOCK and self._market["interval"] not in LONG_INTERVALS:
            return stored
        first, last = (np.datetime64(self._market.get(key, stored.date[at])) for key, at in SPAN.items())
        return calendars.sessions(stored.name, first, last)

    @cached_property
    def _calendars(self) -> SymbolCalendars:
        return SymbolCalendars.read(self._market, self._read_table)

    def next_due(self, symbol: str, times: Array, dates: Array) -> Array:
        """Return the `time` that the bar after each of a symbol's bars should have, on the symbol's own calendar.

        Parameters
        ----------
        symbol : str
        times, dates : ndarray of shape (bars,)
            The `time` and `date` of some of its bars.

        Returns
        -------
        ndarray of shape (bars,)
            Times as datetime64.
        """
        sessions = self.sessions(symbol) if self.interval in LONG_INTERVALS else self._calendars.of(symbol)
        return next_due(by_period(sessions, self.interval), self.interval, times, dates)


def next_due(sessions: Sessions, interval: str, times: Array, dates: Array) -> Array:
    """Return the `time` of the bar that follows each given bar on a calendar. Its last session has no successor."""
    length, last = MINUTES[interval] * MINUTE, len(sessions.date) - 1
    if not is_intraday(interval):
        own = sessions.date.searchsorted(dates).clip(max=last)
        return times + np.where(own < last, sessions.close[(own + 1).clip(max=last)] - sessions.close[own], length)
    # A session is one stretch of trading, or two around a break.
    starts = np.column_stack([sessions.open, sessions.resume]).ravel()
    ends = np.column_stack([sessions.pause, sessions.close]).ravel()
    starts, ends = starts[starts < ends], ends[starts < ends]
    stretch = ends.searchsorted(times, side="right").clip(max=len(ends) - 1)
    due = np.minimum(np.maximum(times, starts[stretch]) + length, ends[stretch])
    return np.where(due > times, due, times + length)
