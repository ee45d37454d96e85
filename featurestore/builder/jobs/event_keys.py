"""Keys for the part of a table of events that one block can read, so that a new event recomputes little."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
import pandas as pd

from featurestore.builder.bars.blocks import bucket_of
from featurestore.market.events import EVERY_SYMBOL
from featurestore.store.manifest import Part
from featurestore.store.parts import read_parts
from featurestore.store.versions import Store

# A period's last bar may close on the next day in UTC.
CLOSE_MARGIN = np.timedelta64(2, "D")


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
    rows = read_parts(store, parts).to_pandas()
    # The order of a symbol's rows decides which of several at one time is the latest.
    hashes = pd.util.hash_pandas_object(rows.assign(**{"#": rows.groupby("symbol").cumcount()}), index=False).to_numpy()
    codes, symbols = pd.factorize(rows["symbol"])
    homes = np.array([-1 if symbol == EVERY_SYMBOL else bucket_of(symbol, buckets) for symbol in symbols], int)[codes]
    times = rows["known_at"].to_numpy("M8[us]")
    order = np.argsort(times, kind="stable")

    @lru_cache(maxsize=1)
    def running_sums(bucket: int | None) -> tuple[np.ndarray, np.ndarray]:
        own = order if bucket is None else order[(homes[order] == bucket) | (homes[order] == -1)]
        return times[own], np.cumsum(np.append(np.uint64(0), hashes[own]))

    def key(bucket: int | None, period: str) -> int:
        known_at, sums = running_sums(bucket)
        return int(sums[known_at.searchsorted((np.datetime64(period) + 1).astype("M8[us]") + CLOSE_MARGIN)])

    return key
