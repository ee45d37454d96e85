"""Keys for the part of a table of events that one block can read, so that a new event recomputes little."""

from collections import Counter
from collections.abc import Callable
from functools import lru_cache

import numpy as np
import pandas as pd
import pyarrow as pa

from featurestore.builder.bars.blocks import bucket_of, period_end
from featurestore.market.events.chunks import row_hashes
from featurestore.market.events.settings import EVERY_SYMBOL
from featurestore.numeric.arrays import Array, ages, changes
from featurestore.store.manifest import Part
from featurestore.store.parts import codes, read_parts
from featurestore.store.versions import Store

# A period's last bar may close on the next day in UTC.
CLOSE_MARGIN = np.timedelta64(2, "D")
MARKET_WIDE = -1


def event_keys(store: Store, parts: tuple[Part, ...], buckets: int) -> Callable[[int | None, str], int]:
    """Make a function that hashes the events that were known by the end of a period.

    Parameters
    ----------
    store : Store
    parts : tuple of Part
        A table of events.
    buckets : int
        How many buckets the bars have.

    Returns
    -------
    callable
        Takes a bucket, or None for all symbols, and a period. Market-wide events count for every bucket.
    """
    sums = _daily_sums(store, parts, buckets)
    days, homes, hashes = sums["day"].to_numpy(), sums["bucket"].to_numpy(), sums["hash"].to_numpy()

    @lru_cache(maxsize=1)
    def running_sums(bucket: int | None) -> tuple[Array, Array]:
        own = slice(None) if bucket is None else (homes == bucket) | (homes == MARKET_WIDE)
        return days[own], np.cumsum(np.append(np.uint64(0), hashes[own]))

    def key(bucket: int | None, period: str) -> int:
        known_on, totals = running_sums(bucket)
        return int(totals[known_on.searchsorted(period_end(period).astype("M8[D]") + CLOSE_MARGIN)])

    return key


def changed_symbols(store: Store, before: tuple[Part, ...], after: tuple[Part, ...]) -> set[str]:
    """Find the symbols whose events differ between two versions of a table. Shared parts are not read."""
    balance: Counter[str] = Counter()
    for sign, parts in ((-1, set(before) - set(after)), (1, set(after) - set(before))):
        for part in parts:
            symbols, code, _, hashes = _hashed(read_parts(store, [part], dictionary=["symbol"]))
            sums = np.zeros(len(symbols), np.uint64)
            np.add.at(sums, code, hashes)
            balance.update({symbol: sign * total for symbol, total in zip(symbols, sums.tolist(), strict=True)})
    return {symbol for symbol, total in balance.items() if total % 2**64}


@lru_cache(maxsize=8)
def _daily_sums(store: Store, parts: tuple[Part, ...], buckets: int) -> pd.DataFrame:
    """Add up the hashes of the events of each day and bucket, in order of day. One part is read at a time."""
    sums: list[pd.DataFrame] = []
    for part in parts:
        symbols, code, days, hashes = _hashed(read_parts(store, [part], dictionary=["symbol"]))
        homes = np.array([MARKET_WIDE if one == EVERY_SYMBOL else bucket_of(one, buckets) for one in symbols], int)
        sums.append(pd.DataFrame({"day": days, "bucket": homes[code], "hash": hashes}))
        if part is parts[-1] or sum(map(len, sums[1:])) > 200_000:
            sums = [pd.concat(sums).groupby(["day", "bucket"], as_index=False).sum()]
    return sums[0]


def _hashed(rows: pa.Table) -> tuple[list[str], Array, Array, Array]:
    """Give the symbols of some events, and each one's position among them, its day and its hash."""
    (symbols, code), times = codes(rows["symbol"]), rows["known_at"].to_numpy()
    # The order of the rows with one symbol and time decides which of them is the latest. A text has its own hash.
    rows = rows.append_column("#", pa.array(ages(changes(code, times))))
    hashes = row_hashes(rows.drop_columns("text") if {"text", "text_id"} <= set(rows.column_names) else rows)
    return symbols, code, times.astype("M8[D]"), hashes
