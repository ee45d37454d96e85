"""The count, sum, mean and last of each bar's events. windows.py says which events those are."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from featurestore.market.events.settings import EVERY_SYMBOL
from featurestore.market.events.windows import Listings, symbol_ranges
from featurestore.numeric.arrays import Array, Rows
from featurestore.numeric.kernels import kernel

STATISTICS = ("sum", "mean", "last")


@dataclass(frozen=True)
class EventTotals:
    """Statistics of each bar's events, each of shape (bars,). Blank values are left out of all but the count.

    With no event, the count and the sum are 0, and the mean and the last are NaN.
    """

    count: Array
    sum: Array
    mean: Array
    last: Array


def event_totals(batches: Iterable[pa.Table], column: str | None, symbols: Sequence[str], bars: Rows) -> EventTotals:
    """Aggregate a table of events over the bars, in one pass and with one batch in memory at a time.

    Parameters
    ----------
    batches : iterable of pyarrow.Table
        The table, in order of `symbol` and `known_at`.
    column : str, optional
        Its column of numbers. Without one, only the count is of use.
    symbols, bars
        As in `event_windows`.

    Returns
    -------
    EventTotals
        Of two events with one time, a symbol's own counts as later than a market-wide one.

    Examples
    --------
    >>> times = np.array(["2024-01-05T21:00", "2024-01-06T12:00", "2024-01-08T21:00"], "M8[us]")
    >>> bars = {"symbol": np.zeros(2, int), "listing": np.zeros(2, int), "time": times[::2]}
    >>> totals = event_totals([pa.table({"symbol": ["KO"] * 3, "known_at": times, "x": [1, 2, 4]})], "x", ["KO"], bars)
    >>> totals.count.tolist(), totals.mean.tolist()
    ([1.0, 2.0], [1.0, 3.0])
    """
    listings = Listings.of(symbols, bars)
    # The rows are count, sum, the number of values (which becomes the mean), and last.
    # Arrow's pool reuses memory. Fresh pages from the system would cost as much as the join.
    totals = np.frombuffer(pa.allocate_buffer(4 * listings.times.nbytes)).reshape(4, -1)
    totals.fill(0)
    order = np.empty(0, np.int64)
    for batch in batches:
        of_symbol, known_at = symbol_ranges(batch["symbol"]), batch["known_at"].to_numpy().view(np.int64)
        values = batch[column].cast(pa.float64(), safe=False).to_numpy() if column else np.zeros(len(batch))
        if not len(order) and min(of_symbol, default="~") <= EVERY_SYMBOL:  # There may be market-wide events.
            order = np.full(len(listings.times), np.iinfo(np.int64).min)
        lines = [([of_symbol.get(symbol, (0, 0)) for symbol in listings.symbols], 1)]
        if EVERY_SYMBOL in of_symbol:
            lines.insert(0, ([of_symbol[EVERY_SYMBOL]] * len(listings.symbols), 0))
        for ranges, is_own in lines:
            _add(known_at, values, np.array(ranges).reshape(-1, 2), is_own, *listings.arrays, totals, order)
    _finish(totals)
    return EventTotals(*totals)


@kernel
def _add(
    known_at: Array,
    values: Array,
    ranges: Array,
    is_own: int,
    edges: Array,
    since: Array,
    times: Array,
    totals: Array,
    order: Array,
) -> None:
    """Add each listing's range of events to its bars. `order`, unless empty, ranks the event that gave each last."""
    for listing in range(len(since)):
        event, end = ranges[listing]
        event += np.searchsorted(known_at[event:end], since[listing], side="right")
        bar, last_bar = edges[listing], edges[listing + 1] - 1
        while event < end and known_at[event] <= times[last_bar]:
            while bar + 8 <= last_bar and times[bar + 7] < known_at[event]:
                bar += 8
            while times[bar] < known_at[event]:
                bar += 1
            first, close, total, present = event, times[bar], totals[1, bar], 0
            latest = event
            while event < end and known_at[event] <= close:
                if not np.isnan(values[event]):
                    total += values[event]
                    present += 1
                    latest = event
                event += 1
            totals[0, bar] += event - first
            totals[1, bar] = total
            totals[2, bar] += present
            rank = 2 * known_at[latest] + is_own
            if present and (len(order) == 0 or rank >= order[bar]):
                totals[3, bar] = values[latest]
                if len(order):
                    order[bar] = rank


@kernel
def _finish(totals: Array) -> None:
    sums, present, last = totals[1], totals[2], totals[3]
    for bar in range(len(sums)):
        last[bar] = last[bar] if present[bar] else np.nan
        present[bar] = sums[bar] / present[bar]
