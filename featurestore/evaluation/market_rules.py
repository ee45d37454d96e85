"""What an exchange forbids: trades at a daily price limit, and selling shares on the day they were bought."""

import re

import numpy as np

from featurestore.datasets.index import BarIndex
from featurestore.numeric.arrays import Array, Rows, changes

CHINA = ("XSHG", "SSE")
LIMITS_BEGIN, CHINEXT_REFORM = np.datetime64("1996-12-16"), np.datetime64("2020-08-24")
SPECIAL_TREATMENT = 0.05
# A pattern of tickers, their limit before and from CHINEXT_REFORM, and their tick. The first match applies.
BOARDS = (
    (r"000\d{3}\.SH|399\d{3}\.SZ|899\d{3}\.BJ", np.inf, np.inf, 0.01),  # indices
    (r"\d{6}\.BJ|(4[03]|8[37]|92)\d{4}", 0.3, 0.3, 0.01),  # Beijing
    (r"68[89]\d{3}(\.SH)?", 0.2, 0.2, 0.01),  # STAR
    (r"30\d{4}(\.SZ)?", 0.1, 0.2, 0.01),  # ChiNext
    (r"58[89]\d{3}(\.SH)?", 0.2, 0.2, 0.001),  # funds of STAR shares
    (r"(5\d|1[568]|90)\d{4}(\.S[HZ])?", 0.1, 0.1, 0.001),  # other funds, and Shanghai's B shares
    (r".*", 0.1, 0.1, 0.01),  # the main boards
)
# Adjusted prices are off the exchange's ticks, so their limit is known only to about this share of the price.
ADJUSTED_TOLERANCE = 0.002


def sells_next_day(calendar: str) -> bool:
    """Return whether a position can be closed only from the session after it was opened (T+1)."""
    return calendar in CHINA


def at_limits(index: BarIndex, calendar: str, rows: Array, price: str) -> tuple[Array, Array]:
    """Return whether the `open` or `close` of each of `rows` is at its upper limit, and at its lower limit."""
    upper, lower = np.zeros(len(rows), bool), np.zeros(len(rows), bool)
    if calendar not in CHINA:
        return upper, lower
    bars = index.all_bars([price, "high", "low", "close", "price_factor"])
    reference = _previous_close(index, bars, rows)
    moved = np.flatnonzero(np.abs(bars[price][rows] / reference - 1) > 0.04)  # No limit is narrower.
    rows, reference = rows[moved], reference[moved]
    value, one_price = bars[price][rows], bars["high"][rows] == bars["low"][rows]
    limit, tick = _board_limits(index, rows)
    # A session at one price is evidence of a lock only in data that has shown a range of prices before.
    has_range = np.append(np.flatnonzero(bars["high"] > bars["low"]), len(index))
    ranged_before = has_range[has_range.searchsorted(rows - index.age[rows])] < rows
    stuck = one_price & ranged_before & (index.manifest.market["interval"] == "1d")
    as_traded = _on_tick(value, tick) & _on_tick(reference, tick)
    tolerance = np.where(as_traded & ~stuck, tick / 2, np.maximum(1.1 * tick, ADJUSTED_TOLERANCE * reference))

    def beyond(share: Array | float, side: int) -> Array:
        """How far the price is past the limit, which the exchange rounds half up to a tick."""
        return side * (value - np.floor(reference * (1 + side * share) / tick + 0.5 + 1e-4) * tick)

    for side, found in ((1, upper), (-1, lower)):
        distance = beyond(limit, side)
        # A price past the limit shows that none applied, as in a new listing's first days, unless it never moved.
        found[moved] = (np.abs(distance) <= tolerance) | ((distance > 0) & one_price)
        # Bars do not say which shares are under special treatment, but a whole session at exactly 5% does.
        found[moved] |= stuck & (limit == 0.1) & (np.abs(beyond(SPECIAL_TREATMENT, side)) <= tolerance)
    return upper, lower


def _previous_close(index: BarIndex, bars: Rows, rows: Array) -> Array:
    """Return the last close of the session before each row, restated for a dividend or split since then."""
    first = rows
    if index.manifest.market["interval"] != "1d":
        starts = np.flatnonzero(changes(index.symbol, index.date))
        first = starts[starts.searchsorted(rows, side="right") - 1]
    factor = bars["price_factor"]
    return np.where(index.age[first] > 0, bars["close"][first - 1] * (factor[first - 1] / factor[rows]), np.nan)


def _board_limits(index: BarIndex, rows: Array) -> tuple[Array, Array]:
    """Return each row's limit, as a share of the previous close, and its tick."""
    boards = [next(rule for pattern, *rule in BOARDS if re.fullmatch(pattern, name)) for name in index.symbols]
    before, after, tick = np.array(boards)[index.symbol[rows]].T
    limit = np.where(index.date[rows] < CHINEXT_REFORM, before, after)
    return np.where(index.date[rows] < LIMITS_BEGIN, np.inf, limit), tick


def _on_tick(prices: Array, tick: Array) -> Array:
    return np.abs(prices / tick - np.round(prices / tick)) < 0.02
