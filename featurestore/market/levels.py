"""Series that are not a share's full bars: those with a close alone, and rates, which may be zero or negative.

A row is judged by itself and by its symbol's earlier rows only, so that an update decides as a rebuild would.
"""

from collections.abc import Callable

import numpy as np

from featurestore.market.raw import ACTIONS, PRICES, RawBars, SeriesKind
from featurestore.market.symbols import implied_calendar, is_index
from featurestore.numeric.arrays import Array, Rows, take

YIELDS = ("^IRX", "^FVX", "^TNX", "^TYX")  # Yahoo's Treasury yields
MISSING_CODES = (-99.99, -999, -9999, -99999)
# A zero stands for a missing price if the series stood above `HIGH_LEVEL`, and `PLUNGE` times its usual move.
HIGH_LEVEL, PLUNGE, RECENT = 5.0, 12.0, 20


def also_usable(
    raw: RawBars, rows: Rows, priced: Array, kind: SeriesKind | None, stored_bars: Callable[[str], Rows | None]
) -> Array:
    """Find the rows that are usable although they do not have four positive prices.

    Parameters
    ----------
    raw : RawBars
        Gives the symbols and the layout.
    rows : Rows
        Sorted by symbol and time.
    priced : ndarray of bool, shape (rows,)
        The rows that do have four positive prices.
    kind : {"price", "rate"} or None
        What the user or the headers say that the series are.
    stored_bars : callable
        Gives a symbol's stored bars, or None.

    Returns
    -------
    ndarray of bool, shape (rows,)
    """
    usable = np.zeros(len(priced), bool)
    absent = [name for name in PRICES if raw.layout.columns and name not in raw.layout.columns]
    for code in np.unique(rows["symbol"][~priced & np.isfinite(rows["close"])]):
        run, symbol = slice(*rows["symbol"].searchsorted([code, code + 1])), raw.symbols[code]
        own, stored = take(rows, run), stored_bars(symbol)
        earlier = take(stored, stored["date"] < own["date"][0]) if stored else take(own, slice(0))
        alone = _has_close_alone(own, earlier)
        is_rate = kind == "rate" or (kind is None and symbol in YIELDS)
        complete = np.ones(len(alone), bool)
        for name in PRICES:
            values = own[name]
            valid = np.isfinite(values) & (~np.isin(values, MISSING_CODES) if is_rate else values > 0)
            if name == "close" and kind is None and _may_be_rate(symbol, own):
                valid |= alone & _is_level(values, earlier["close"])
            complete &= valid | (np.isnan(values) & (name != "close") & (alone | (name in absent)))
        usable[run] = complete
    return usable & ~priced


def _has_close_alone(rows: Rows, earlier: Rows) -> Array:
    """Mark the rows before the symbol's first open, high or low. After that, a row without them is a broken bar."""
    ranged = [~np.isnan(np.fmax.reduce([bars[name] for name in PRICES[:3]])) for bars in (earlier, rows)]
    return ~np.logical_or.accumulate(ranged[1]) & ~ranged[0].any() & (rows["volume"] != 0)


def _may_be_rate(symbol: str, rows: Rows) -> bool:
    """A series with a volume, corporate actions or an exchange's ticker is a security, whose price is positive."""
    traded = rows.keys() & ACTIONS or not (np.isnan(rows["volume"]) & np.isnan(rows["amount"])).all()
    return not traded and (is_index(symbol) or implied_calendar(symbol) is None)


def _is_level(closes: Array, earlier: Array) -> Array:
    """Mark the zeros and negative values that are real, and not a vendor's marks for a missing price."""
    real = (closes <= 0) & np.isfinite(closes) & ~np.isin(closes, MISSING_CODES)
    for row in np.flatnonzero(real) if not (earlier <= 0).any() else ():
        recent = np.append(earlier, closes[:row][closes[:row] > 0])[-RECENT:]
        if not len(recent) or recent[-1] < max(
            HIGH_LEVEL, PLUNGE * np.median(np.abs(np.diff(recent, prepend=recent[0])))
        ):
            break
        real[row] = False
    return real


def may_double(symbol: str, kind: SeriesKind | None, rows: Rows) -> bool:
    """Whether the rows could be those of a low rate, which can halve or double overnight with no split."""
    return kind is None and rows["close"][0] < HIGH_LEVEL and np.isnan(rows["high"][0]) and _may_be_rate(symbol, rows)


def is_rate(symbol: str, kind: SeriesKind | None, *bars: Rows | None) -> bool:
    """Whether a symbol's values are no prices, so that their ratios say nothing about splits or rescaling."""
    return kind == "rate" or symbol in YIELDS or any(rows and rows["close"].min() <= 0 for rows in bars)
