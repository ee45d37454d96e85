"""Which events belong to which bar.

An event belongs to the first bar of its symbol that closes at or after it became known. So the news of a night, a
weekend or a halt goes to the next bar, and no event is on two bars. A market-wide event belongs to every symbol.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from featurestore.market.events.asof import BEFORE_LISTING
from featurestore.market.events.settings import EVERY_SYMBOL
from featurestore.numeric.arrays import Array, Rows, changes


@dataclass(frozen=True)
class Listings:
    """The listings of some bars: their `symbols`, the `edges` of their rows, and the times `since` which events count.

    A listing's first bar takes only the events of the 30 days before it. Older ones are about a time that has no bars.
    Times are in microseconds.
    """

    symbols: list[str]
    edges: Array
    since: Array
    times: Array

    @classmethod
    def of(cls, symbols: Sequence[str], bars: Rows) -> Self:
        times = bars["time"].astype("M8[us]", copy=False).view(np.int64)
        firsts = np.flatnonzero(changes(bars["symbol"], bars["listing"]))
        codes, since = bars["symbol"][firsts], times[firsts] - BEFORE_LISTING.astype("m8[us]").astype(np.int64)
        since = np.where(changes(codes), since, np.maximum(since, times[firsts - 1]))
        return cls([symbols[code] for code in codes.tolist()], np.append(firsts, len(times)), since, times)

    @property
    def arrays(self) -> tuple[Array, Array, Array]:
        return self.edges, self.since, self.times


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

    def rows(self, bar: int, first_bar: int, limit: int | None = None) -> Array:
        """List the newest `limit` events from one bar to a later one of its listing, oldest first."""
        ranges = list(zip(self.starts[:, first_bar].tolist(), self.stops[:, bar].tolist(), strict=True))
        rows = np.concatenate(
            [np.arange(max(start, stop - limit) if limit else start, stop) for start, stop in ranges[::-1]]
        )
        if ranges[1:]:
            rows = rows[np.argsort(self.known_at[rows], kind="stable")][-limit if limit else 0 :]
        return rows


def event_windows(events: pa.Table, symbols: Sequence[str], bars: Rows) -> EventWindows:
    """Find each bar's events.

    Parameters
    ----------
    events : pyarrow.Table
        `symbol` and `known_at`, sorted by both. It may be one batch of a longer table.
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
    >>> event_windows(pa.table({"symbol": ["KO"] * 3, "known_at": times}), ["KO"], bars).stops.tolist()
    [[1, 3]]
    """
    known_at, listings = events["known_at"].to_numpy().view(np.int64), Listings.of(symbols, bars)
    of_symbol = symbol_ranges(events["symbol"])
    starts = np.empty((1 + (EVERY_SYMBOL in of_symbol), len(listings.times)), np.int64)
    stops = np.empty_like(starts)
    for own, since, first, stop in zip(
        listings.symbols, listings.since, listings.edges, listings.edges[1:], strict=False
    ):
        for line, symbol in zip(range(len(starts)), (own, EVERY_SYMBOL), strict=False):
            low, high = of_symbol.get(symbol, (0, 0))
            known = low + known_at[low:high].searchsorted(np.append(since, listings.times[first:stop]), side="right")
            starts[line, first:stop], stops[line, first:stop] = known[:-1], known[1:]
    return EventWindows(known_at, starts, stops)


def symbol_ranges(symbols: pa.ChunkedArray) -> dict[str, tuple[int, int]]:
    """Find each symbol's rows in a sorted column, which is dictionary-encoded if it was read from a store."""
    ranges: dict[str, tuple[int, int]] = {}
    offset = 0
    for chunk in filter(len, symbols.chunks):
        encoded = chunk if pa.types.is_dictionary(chunk.type) else chunk.dictionary_encode()
        firsts = np.flatnonzero(changes(encoded.indices.to_numpy()))
        edges = (offset + np.append(firsts, len(chunk))).tolist()
        for name, start, stop in zip(
            encoded.take(firsts).dictionary_decode().to_pylist(), edges, edges[1:], strict=False
        ):
            ranges[name] = ranges.get(name, (start,))[0], stop
        offset += len(chunk)
    return ranges
