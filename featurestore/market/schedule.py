"""When a symbol's next bar is due, which tells a closed market from a series that has stopped."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from featurestore.market.calendars import Sessions, SymbolCalendars
from featurestore.market.timing import MINUTE, MINUTES
from featurestore.numeric.arrays import Array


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
        return next_due(self._calendars.of(symbol), self._market["interval"], times, dates)


def next_due(sessions: Sessions, interval: str, times: Array, dates: Array) -> Array:
    """Return the `time` of the bar that follows each given bar on a calendar. Its last session has no successor."""
    length, last = MINUTES[interval] * MINUTE, len(sessions.date) - 1
    if interval == "1d":
        own = sessions.date.searchsorted(dates).clip(max=last)
        return times + np.where(own < last, sessions.close[(own + 1).clip(max=last)] - sessions.close[own], length)
    # A session is one stretch of trading, or two around a break.
    starts = np.column_stack([sessions.open, sessions.resume]).ravel()
    ends = np.column_stack([sessions.pause, sessions.close]).ravel()
    starts, ends = starts[starts < ends], ends[starts < ends]
    stretch = ends.searchsorted(times, side="right").clip(max=len(ends) - 1)
    due = np.minimum(np.maximum(times, starts[stretch]) + length, ends[stretch])
    return np.where(due > times, due, times + length)
