"""Joining short bars into longer ones."""

import numpy as np

from featurestore.market.calendars import Sessions
from featurestore.market.timing import MINUTE, MINUTES
from featurestore.numeric.arrays import Array, Rows, changes

LATE_START = 0.02


def join(rows: Rows, first: Array) -> Rows:
    """One bar from each run of rows that begins where `first` is true."""
    if first.all():
        return rows
    starts = np.flatnonzero(first)
    lasts = np.append(starts[1:], len(first)) - 1
    folds: dict[str, np.ufunc] = {"high": np.maximum, "low": np.minimum, "split": np.multiply}
    folds |= dict.fromkeys(("volume", "amount", "dividend"), np.add)
    return {
        name: folds[name].reduceat(values, starts)
        if name in folds
        else values[starts if name in ("open", "opened", "pre_close") else lasts]
        for name, values in rows.items()
    }


def longer_bars(rows: Rows, sessions: Sessions, interval: str) -> tuple[Array, Array]:
    """When the bar of `interval` that each row belongs to begins and ends."""
    session = sessions.find(rows["date"])
    begins, ends = sessions.open[session], sessions.close[session]
    if interval == "1d":
        return begins, ends
    morning, length = rows["time"] <= sessions.pause[session], MINUTES[interval] * MINUTE
    begins = np.where(morning, begins, sessions.resume[session])
    begins = begins + (rows["time"] - MINUTE - begins) // length * length
    return begins, np.minimum(begins + length, np.where(morning, sessions.pause[session], ends))


def incomplete(rows: Rows, sessions: Sessions, begins: Array, ends: Array) -> Array:
    """The rows of each symbol's first and last longer bar, where the source seems to cover only a part of it.

    A thinly traded symbol often has no trade in a bar's first or last minutes. So a gap at the edge counts only if
    it is over twice the longest gap inside the symbol's own bars, and a gap of 2% of the bar is allowed at the
    start, and also at the end if other symbols reach it.
    """
    new_symbol, new_bar = changes(rows["symbol"]), changes(rows["symbol"], ends)
    firsts = np.flatnonzero(new_symbol)
    lasts = np.append(firsts[1:], len(ends)) - 1
    previous, resumes = np.roll(rows["time"], 1), sessions.resume[sessions.find(rows["date"])]
    lunch = (previous <= resumes) & (rows["opened"] >= resumes)
    gaps = np.where(new_bar | lunch, np.timedelta64(0, "us"), rows["opened"] - previous)
    thinness = 2 * np.maximum.reduceat(gaps, firsts)
    allowed = np.maximum(thinness, (ends[firsts] - begins[firsts]) * LATE_START)
    late = rows["opened"][firsts] - begins[firsts] > allowed
    early = ends[lasts] - rows["time"][lasts] > np.where(rows["time"].max() >= ends[lasts], allowed, thinness)
    bar = np.cumsum(new_bar)
    return np.isin(bar, np.concatenate([bar[firsts[late]], bar[lasts[early]]]))
