"""Which events belong to which bar.

An event belongs to the first bar of its symbol that closes at or after it became known. So the news of a night, a
weekend or a halt goes to the next bar, and no event is on two bars. A market-wide event belongs to every symbol.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.market.events.asof import BEFORE_LISTING
from featurestore.market.events.settings import EVERY_SYMBOL
from featurestore.numeric.arrays import Array, Rows, runs
from featurestore.numeric.kernels import kernel

Statistic = Literal["sum", "mean", "last"]


@dataclass(frozen=True)
class EventWindows:
    """Each bar's events, as ranges of rows in a table that is sorted by symbol and time.

    Attributes
    ----------
    known_at : ndarray of shape (events,)
        When each event became known, in microseconds.
    starts, stops : ndarray of shape (1 or 2, bars)
        The first line has the range of the symbol's own events. If there are market-wide ones, the second has theirs.
    """

    known_at: Array
    starts: Array
    stops: Array

    def count(self) -> Array:
        """Count each bar's events."""
        return np.add.reduce(self.stops - self.starts, dtype=float)

    def aggregate(self, values: Array, statistic: Statistic) -> Array:
        """Give the sum, mean or last of each bar's events' values, leaving out NaN. With none, only the sum is 0."""
        result, values = np.empty(self.starts.shape[1]), np.ascontiguousarray(values, float)
        if statistic == "last":
            _last(values, self.known_at, self.starts, self.stops, result)
        else:
            _total(values, self.starts, self.stops, statistic == "mean", result)
        return result

    def rows(self, bar: int, first_bar: int, limit: int | None = None) -> tuple[Array, int]:
        """List the newest `limit` events from one bar to a later one of its listing, oldest first. Count the rest."""
        ranges = list(zip(self.starts[:, first_bar].tolist(), self.stops[:, bar].tolist(), strict=True))
        rows = np.concatenate(
            [np.arange(max(start, stop - limit) if limit else start, stop) for start, stop in ranges[::-1]]
        )
        if ranges[1:]:
            rows = rows[np.argsort(self.known_at[rows], kind="stable")][-limit if limit else 0 :]
        return rows, sum(stop - start for start, stop in ranges) - len(rows)


def event_windows(events: pa.Table, symbols: Sequence[str], bars: Rows) -> EventWindows:
    """Find each bar's events.

    A listing's first bar takes only those of the 30 days before it. Older ones are about a time that has no bars.

    Parameters
    ----------
    events : pyarrow.Table
        `symbol` and `known_at`, sorted by both.
    symbols : sequence of str
        The symbols that `bars["symbol"]` numbers.
    bars : dict of ndarray
        The `symbol`, `listing` and `time` of the whole history of some symbols, sorted by symbol and time.

    Returns
    -------
    EventWindows

    Examples
    --------
    >>> times = np.array(["2024-01-05T21:00", "2024-01-06T12:00", "2024-01-08T21:00"], "M8[us]")
    >>> bars = {"symbol": np.zeros(2, int), "listing": np.zeros(2, int), "time": times[::2]}
    >>> event_windows(pa.table({"symbol": ["KO"] * 3, "known_at": times}), ["KO"], bars).count().tolist()
    [1.0, 2.0]
    """
    known_at, times = (
        events["known_at"].to_numpy().view(np.int64),
        bars["time"].astype("M8[us]", copy=False).view(np.int64),
    )
    of_symbol = _ranges(events["symbol"])
    starts = np.empty((1 + (EVERY_SYMBOL in of_symbol), len(times)), np.int64)
    stops = np.empty_like(starts)
    reach = BEFORE_LISTING.astype("m8[us]").astype(np.int64)
    for listing in runs(bars["symbol"], bars["listing"]):
        first, since = listing.start, times[listing.start] - reach
        if first and bars["symbol"][first - 1] == bars["symbol"][first]:
            since = max(since, times[first - 1])
        for line, symbol in zip(range(len(starts)), (symbols[bars["symbol"][first]], EVERY_SYMBOL), strict=False):
            _split(
                known_at,
                *of_symbol.get(symbol, (0, 0)),
                since,
                times[listing],
                starts[line, listing],
                stops[line, listing],
            )
    return EventWindows(known_at, starts, stops)


def _ranges(symbols: pa.ChunkedArray) -> dict[str, tuple[int, int]]:
    """Find each symbol's rows in a sorted column, which is dictionary-encoded if it was read from a store."""
    column = symbols.combine_chunks() if symbols.num_chunks != 1 else symbols.chunk(0)
    if not pa.types.is_dictionary(column.type):
        encoded = pc.run_end_encode(column)
        stops, names = encoded.run_ends.to_pylist(), encoded.values.to_pylist()
    else:
        stops = [run.stop for run in runs(column.indices.to_numpy())]
        names = column.take(pa.array([stop - 1 for stop in stops], pa.int64())).to_pylist()
    return dict(zip(names, zip([0, *stops], stops, strict=False), strict=False))


@kernel
def _split(known_at: Array, event: int, end: int, since: int, times: Array, starts: Array, stops: Array) -> None:
    """Share out the events from `event` to `end` that follow `since` among one listing's bars, in one pass."""
    event += int(np.searchsorted(known_at[event:end], since, side="right"))
    for bar in range(len(times)):
        starts[bar] = event
        while event + 8 <= end and known_at[event + 7] <= times[bar]:
            event += 8
        while event < end and known_at[event] <= times[bar]:
            event += 1
        stops[bar] = event


@kernel
def _total(values: Array, starts: Array, stops: Array, mean: bool, result: Array) -> None:
    for bar in range(len(result)):
        total, count = 0.0, 0
        for line in range(len(starts)):
            for event in range(np.uint64(starts[line, bar]), np.uint64(stops[line, bar])):
                if not np.isnan(values[event]):
                    total, count = total + values[event], count + 1
        result[bar] = total / count if mean else total


@kernel
def _last(values: Array, known_at: Array, starts: Array, stops: Array, result: Array) -> None:
    """Of two events with one time, a symbol's own counts as later than a market-wide one."""
    for bar in range(len(result)):
        latest = -1
        for line in range(len(starts)):
            for event in range(stops[line, bar] - 1, starts[line, bar] - 1, -1):
                if not np.isnan(values[event]):
                    latest = event if latest < 0 or known_at[event] > known_at[latest] else latest
                    break
        result[bar] = values[latest] if latest >= 0 else np.nan
