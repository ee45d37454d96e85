"""Series that are not a share's full bars: those with a close alone, and rates, which may be zero or negative.

A row is judged by itself and by its symbol's earlier rows only, so that an update decides as a rebuild would.
"""

from collections.abc import Callable

import numpy as np

from featurestore.errors import FeaturestoreError
from featurestore.market.raw import ACTIONS, PRICES, RawBars, SeriesKind
from featurestore.market.reading.numbers import tick
from featurestore.market.symbols import implied_calendar, is_index
from featurestore.numeric.arrays import Array, Rows, take

YIELDS = ("^IRX", "^FVX", "^TNX", "^TYX")  # Yahoo's Treasury yields
MISSING_CODES = (-99.99, -999, -9999, -99999)
# A fall to zero of over `PLUNGE` times the series' usual move marks a missing price. Below `HIGH_LEVEL` it may also be
# the cut of a rate, so there the user must say which it is.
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
                valid |= _is_level(symbol, own["date"], np.where(alone, values, np.nan), earlier["close"])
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


def _is_level(symbol: str, dates: Array, closes: Array, earlier: Array) -> Array:
    """Mark the zeros and negative values that are real, and not a vendor's marks for a missing price.

    The first real one shows that the series is a rate, and then all later ones are real. Doubt is refused.
    """
    real = (closes <= 0) & np.isfinite(closes) & ~np.isin(closes, MISSING_CODES)
    may_all_be_marks = np.isin(closes[real], (0, -1)).all()
    for row in np.flatnonzero(real) if not (earlier <= 0).any() else ():
        recent = np.append(earlier, closes[:row][closes[:row] > 0])[-RECENT:]
        # A fund may be quoted at zero before its launch, so a first row is compared with the rows after it.
        nearby = recent if len(recent) else closes[closes > 0][:RECENT][::-1]
        if not len(nearby) or not _is_far_from_zero(nearby):
            break
        if len(recent) and recent[-1] >= HIGH_LEVEL:
            real[row] = False
        elif may_all_be_marks:
            raise _rate_or_price(symbol, dates[row], closes[row])
        else:
            break
    return real


def _is_far_from_zero(closes: Array) -> bool:
    """Whether the last of some closes is many usual moves above zero."""
    usual_move = np.median(np.abs(np.diff(closes, prepend=closes[0])))
    return bool(closes[-1] >= PLUNGE * max(usual_move, tick(closes)))


def _rate_or_price(symbol: str, date: np.datetime64, close: float) -> FeaturestoreError:
    return FeaturestoreError(
        f"{symbol} is {close:g} on {date}, which may be a real level or the mark of a missing price; "
        "give --series rate to store it, or --series price to set it aside."
    )


def may_double(symbol: str, kind: SeriesKind | None, rows: Rows) -> bool:
    """Whether the rows could be those of a low rate, which can halve or double overnight with no split."""
    return kind is None and rows["close"][0] < HIGH_LEVEL and np.isnan(rows["high"][0]) and _may_be_rate(symbol, rows)


def is_rate(symbol: str, kind: SeriesKind | None, rows: Rows) -> bool:
    """Whether a symbol's values are no prices, so that their ratios say nothing about splits or rescaling."""
    return kind == "rate" or symbol in YIELDS or bool(rows["close"].min() <= 0)
