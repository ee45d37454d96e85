"""`check data`: what looks wrong in stored bars."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from featurestore.market.adjustment import nearest_ratio
from featurestore.market.calendars import Sessions
from featurestore.market.screening import MISSED_EVENT
from featurestore.numeric.arrays import Array, Rows, changes, lagged

COLUMNS = ["symbol", "date", "fault", "serious", "detail"]
Fault = tuple[Any, str, str]  # a row, its fault and the detail
RUN = 5
# Faults that real markets produce too, in halts and thin trading.
MILD = ("gap", "short session", "stale run", "zero-volume run", "no price")


def findings(symbols: list[str], rows: Rows, sessions: Sessions) -> pd.DataFrame:
    """The faults in bars sorted by symbol and time."""
    found = [
        (symbols[rows["symbol"][row]], rows["date"][row], fault, fault not in MILD, detail)
        for row, fault, detail in _faults(rows, sessions)
    ]
    return pd.DataFrame(found, columns=COLUMNS)


def set_aside(faults: pd.DataFrame) -> pd.DataFrame:
    """The rows of the `faults` table, as findings."""
    detail = np.where(faults["fault"] == MISSED_EVENT, "the listed dividend or split was applied instead", "set aside")
    return faults.assign(serious=~faults["fault"].isin(MILD), detail=detail)[COLUMNS]


def _faults(rows: Rows, sessions: Sessions) -> Iterator[Fault]:
    first = changes(rows["symbol"], rows["listing"])
    session = sessions.find(rows["date"])
    missing = np.where(first, 0, np.diff(session, prepend=0) - 1)
    for row in np.flatnonzero(missing > 0):
        yield row, "gap", f"no bars in the {missing[row]} sessions before"

    starts = np.flatnonzero(changes(rows["symbol"], rows["date"]))
    if len(starts) < len(session):
        hours = ((sessions.close - sessions.resume) + (sessions.pause - sessions.open))[session[starts]].astype(float)
        counts = np.diff(starts, append=len(session))
        usual = pd.Series(counts / hours).groupby(rows["symbol"][starts]).transform("median").to_numpy() * hours
        for at in np.flatnonzero(counts < usual / 2):
            yield starts[at], "short session", f"{counts[at]} bars, where about {usual[at]:.0f} are usual"

    top, bottom = np.maximum(rows["open"], rows["close"]), np.minimum(rows["open"], rows["close"])
    for row in np.flatnonzero((top > rows["high"] * (1 + 1e-6)) | (bottom < rows["low"] * (1 - 1e-6))):
        yield row, "impossible bar", "its open or close lies outside its high and low"

    unmoved = (rows["high"] == rows["low"]) & (rows["close"] == lagged(rows["close"])) & ~first
    for fault, which in (("stale run", unmoved), ("zero-volume run", rows["volume"] == 0)):
        for row, length in _long_runs(which, first):
            yield row, fault, f"{length} bars"
    yield from _jumps(rows, first)


def _long_runs(which: Array, first: Array) -> Iterator[tuple[Any, Any]]:
    starts = np.flatnonzero(changes(which) | first)
    lengths = np.diff(starts, append=len(which))
    long = which[starts] & (lengths >= RUN)
    return zip(starts[long], lengths[long], strict=True)


def _jumps(rows: Rows, first: Array) -> Iterator[Fault]:
    """A change of unit moves the whole bar by a round ratio, while news spreads out its prices and draws trade."""
    factor = rows["price_factor"]
    drop = np.where(first, 1.0, lagged(rows["close"] * factor) / (rows["close"] * factor))
    for row in np.flatnonzero(np.abs(np.log(drop)) > np.log(1.45)):
        size = max(drop[row], 1 / drop[row])
        detail = f"the adjusted close moves by x{1 / drop[row]:.4g}"
        round_ratio = abs(drop[row] / nearest_ratio(drop[row : row + 1])[0] - 1) < 0.03
        round_ratio &= not rows["volume"][row] > 3 * size * rows["volume"][row - 1] > 0
        if 80 < size < 125:
            yield row, "100x price", detail
        elif size > 8 or (round_ratio and all(rows["high"][at] / rows["low"][at] < 1.12 for at in (row - 1, row))):
            yield row, "missed split", detail
