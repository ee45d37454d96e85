"""Telling a halt, which some vendors write as a flat bar with no volume, from a bar of an index or a fund."""

import numpy as np

from featurestore.numeric.arrays import Array, Rows, changes, lagged

SHORT_RUN = 5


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
        no halts. Nor is a long stretch a halt if its price keeps moving, as an index's early closes do.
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
    moves = np.add.reduceat(rows["close"] != lagged(rows["close"]), starts, dtype=np.int64)
    return idle & np.repeat((lengths <= SHORT_RUN) | (moves < lengths / 2), lengths)
