"""Telling a halt, which some vendors write as a flat bar with no volume, from a bar of an index or a fund."""

import numpy as np

from featurestore.market.raw import price
from featurestore.numeric.arrays import Array, Rows, changes

SHORT_RUN = 5
WRONG_UNIT = np.log(50)


@np.errstate(all="ignore")
def find_halts(rows: Rows, has_volume: Array) -> Array:
    """Which rows stand for a session in which their symbol did not trade.

    Parameters
    ----------
    rows : Rows
        Bars sorted by `symbol` and time, with their `date`.
    has_volume : numpy.ndarray of bool
        For each symbol, whether it is known to have had volume before these rows.

    Returns
    -------
    numpy.ndarray of bool
        True on flat bars with no volume, where the whole session is like that. A symbol that never has volume has
        no halts. Nor is a long stretch a halt if its price keeps moving, as an index's early closes do. A
        stretch in which the price changes its unit stays too, so that `check data` can report it.
    """
    idle = (rows["high"] == rows["low"]) & ~(rows["volume"] > 0)
    if not idle.any():
        return idle
    has_volume = has_volume.copy()
    has_volume[rows["symbol"][rows["volume"] > 0]] = True
    idle &= has_volume[rows["symbol"]]
    starts = np.flatnonzero(changes(rows["symbol"], rows["date"]))
    if len(starts) < len(idle):
        idle = np.repeat(np.logical_and.reduceat(idle, starts), np.diff(starts, append=len(idle)))
    starts = np.flatnonzero(changes(rows["symbol"], idle))
    lengths = np.diff(starts, append=len(idle))
    change, inside = np.zeros(len(idle)), np.flatnonzero(idle & ~changes(rows["symbol"]))
    change[inside] = np.abs(np.log(rows["close"][inside] / rows["close"][inside - 1]))
    moves, wild = np.add.reduceat(change > 0, starts, dtype=np.int64), np.fmax.reduceat(change, starts) > WRONG_UNIT
    return idle & np.repeat(((lengths <= SHORT_RUN) | (moves < lengths / 2)) & ~wild, lengths)


def stored_halts(rows: Rows) -> Array:
    """Which of one symbol's stored bars stand for halts."""
    if (rows["volume"] > 0).all():
        return np.zeros(len(rows["date"]), bool)
    return find_halts(rows | {"symbol": np.zeros(len(rows["date"]), np.int32)}, np.zeros(1, bool))


def repeats_last_price(rows: Rows, which: Array) -> Array:
    """Whether each of the rows at `which` is flat at the close of the row before, with no volume."""
    last = rows["close"][which - 1]
    return (price(rows, "high", which) == last) & (price(rows, "low", which) == last) & ~(rows["volume"][which] > 0)
