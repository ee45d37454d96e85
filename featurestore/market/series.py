"""One symbol's stored bars: their columns, their listings, and the factors that their steps accumulate to."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from featurestore.market.calendars import Sessions
from featurestore.market.raw import VALUES, kept_columns
from featurestore.numeric.arrays import Array, Rows, changes, take

STORED = ("time", "date", *VALUES, "price_factor", "volume_factor", "adjustment", "split", "listing")
NEW_LISTING_GAP = np.timedelta64(365, "D")
Halts = Callable[[], Array]  # Gives the dates of a symbol's halts, which are seldom needed.


def as_stored(new: Rows) -> Rows:
    """Screened rows with the stored columns. An unknown step is 1, and the factors are yet to be accumulated."""
    count = len(new["time"])
    rows = {name: new[name] for name in ("time", "date", *VALUES, *kept_columns(new))}
    rows |= {name: np.ones(count) for name in ("price_factor", "volume_factor")}
    rows["adjustment"] = np.where(np.isnan(new["adjustment"]), 1.0, new["adjustment"])
    rows["split"] = new["split"] if "split" in new else np.ones(count)
    return rows | {"listing": np.zeros(count, np.int32)}


def as_delivered(stored: Rows, sessions: Sessions) -> Rows:
    """Stored rows as screened ones, so that they can be merged with another ticker's."""
    step = np.append(np.nan, stored["adjustment"][1:])
    return stored | {"adjustment": step, "noise": np.full(len(step), 1e-6), "session": sessions.find(stored["date"])}


def is_break(last: np.datetime64, first: np.datetime64, halts: Halts) -> bool:
    """Whether a ticker fell silent for over a year between two bars. A halt that its source reports is no silence."""
    if first - last <= NEW_LISTING_GAP:
        return False
    days = halts()
    return bool(np.diff(np.sort([last, *days[(days > last) & (days < first)], first])).max() > NEW_LISTING_GAP)


def with_listings(rows: Rows, added: Array, halts: Halts) -> Rows:
    """Start a new listing at each break that has one of the `added` dates on either side."""
    dates, listing = rows["date"], rows["listing"].copy()
    for row in (np.diff(dates.view(np.int64)) > NEW_LISTING_GAP.astype(int)).nonzero()[0] + 1:
        if np.isin(dates[row - 1 : row + 1], added).any() and is_break(dates[row - 1], dates[row], halts):
            listing[row:] += 1
    return rows | {"listing": listing}


def with_factors(rows: Rows, *, continued: bool = False) -> Rows:
    """Number the listings, and accumulate each one's steps from 1.

    Rows that are `continued` from earlier ones go on from their first row's number and factors instead. That gives
    the same bits as the whole history does, unless they `need_earlier_splits`.
    """
    first = changes(rows["listing"])
    listing = np.cumsum(first, dtype=np.int32) + np.int32((rows["listing"][0] if continued else 0) - 1)
    adjustment, split = (np.where(first, 1.0, rows[name]) for name in ("adjustment", "split"))
    price_factor, volume_factor = np.empty(len(first)), np.empty(len(first))
    adjustment[0] = rows["price_factor"][0] if continued else 1.0
    for start, stop in pairwise([*first.nonzero()[0], len(first)]):
        adjustment[start:stop].cumprod(out=price_factor[start:stop])
        before = rows["volume_factor"][0] if continued and not start else 1.0
        volume_factor[start:stop] = before / split[start:stop].cumprod()
    if continued:
        adjustment[0], split[0] = rows["adjustment"][0], rows["split"][0]
    steps = {"adjustment": adjustment, "split": split, "listing": listing}
    return rows | steps | {"price_factor": price_factor, "volume_factor": volume_factor}


def need_earlier_splits(rows: Rows) -> bool:
    """Whether a history's last rows have a split after others, whose product a rounded `volume_factor` has lost."""
    return bool(rows["volume_factor"][0] != 1 and (rows["split"][1:] != 1).any())


def only(stored: Rows, keep: Array) -> Rows | None:
    """Some stored rows, as a load of them alone would give; None if there are none.

    The step of a dropped row between two kept ones moves to the later of them.
    """
    if not len(kept := np.flatnonzero(keep)):
        return None
    rows = take(stored, kept)
    for name in ("adjustment", "split"):
        rows[name] = np.multiply.reduceat(stored[name][: kept[-1] + 1], np.append(kept[0], kept[:-1] + 1))
    return with_factors(rows)
