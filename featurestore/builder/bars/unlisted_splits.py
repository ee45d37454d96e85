"""Notice that a source which lists no splits gives prices as they were traded, so that its returns are wrong."""

from collections.abc import Iterator

import numpy as np

from featurestore.builder.bars.series import BarSeries
from featurestore.errors import some
from featurestore.formatting import counted
from featurestore.market.calendars import SymbolCalendars
from featurestore.market.checks.jumps import SMALLEST_SPLIT, split_dates
from featurestore.market.checks.series import DailySeries
from featurestore.market.levels import is_rate
from featurestore.numeric.arrays import Array, changes, runs, take

# Adjusted histories have a few such falls too, from spin-offs: about one in a thousand years of one symbol. Shares
# split about once in twenty to a hundred years.
MOST_SESSIONS_PER_SPLIT = 200 * 252


def unlisted_splits(series: BarSeries, calendars: SymbolCalendars) -> list[str]:
    """Give a problem if this build's new bars fall as splits do, too often for prices that are adjusted.

    Only the new and corrected bars are judged, so each fall is reported once.
    """
    sessions = 0
    found: list[str] = []
    for symbol in sorted(series.changed.keys() & series.keys()):
        since = series.changed[symbol]
        rows = series.recent(symbol, since)
        sessions += int(changes(rows["date"]).sum())
        if (rows["close"][1:] * SMALLEST_SPLIT < rows["close"][:-1]).any():
            found += [f"{symbol} on {date}" for date in _split_dates(symbol, series, calendars) if date >= since]
    if not found or sessions > len(found) * MOST_SESSIONS_PER_SPLIT:
        return []
    return [
        f"The source lists no splits, but its prices seem to have {counted(len(found), 'split')} ({some(found, 3)}), "
        "which would count as losses; give a source with splits, adjusted closes or factors, and --reload. "
        "If the falls are real, use this version as it is."
    ]


def _split_dates(symbol: str, series: BarSeries, calendars: SymbolCalendars) -> Iterator[Array]:
    rows = series[symbol]
    # Without a volume, nothing tells a split from a crash, or from a rate that halves.
    if series.has_volume(symbol) and not is_rate(symbol, None, rows):
        for listing in runs(rows["listing"]):
            with np.errstate(all="ignore"):
                dates = split_dates(DailySeries.of(take(rows, listing), calendars.of(symbol)))
            yield from dates
