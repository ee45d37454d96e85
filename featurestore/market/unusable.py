"""Finding the timed rows that cannot become bars. Each function gives masks by reason, and drops nothing."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from featurestore.errors import FeaturestoreError
from featurestore.market.calendars import Sessions
from featurestore.market.halts import find_halts, repeats_last_price
from featurestore.market.raw import ACTIONS, PRICES, REJECTIONS, VALUES, RawBars, kept_columns
from featurestore.numeric.arrays import DAY, Array, Rows, changes

SAME = 1e-6
USUAL_ROWS = 20


def not_wanted(
    rows: Rows, start: np.datetime64 | None, end: np.datetime64 | None, now: np.datetime64
) -> dict[str, Array]:
    """Rows outside the dataset's dates, and bars that are still trading or were when their file was saved."""
    outside = np.zeros(len(rows["date"]), bool)
    if start is not None:
        outside |= rows["date"] < start
    if end is not None:
        outside |= rows["date"] > end
    trading = (rows["opened"] <= rows["saved"]) & (rows["saved"] < rows["time"]) | rows.get("unfinished", False)
    return {"outside the dates": outside, "unfinished": trading | (rows["time"] > now)}


def fully_priced(rows: Rows) -> Array:
    """The rows whose four prices are all positive."""
    return np.logical_and.reduce([(rows[name] > 0) & (rows[name] < np.inf) for name in PRICES])


def faults(
    symbols: Sequence[str],
    rows: Rows,
    priced: Array,
    sessions: Sessions,
    has_volume: Callable[[str], bool],
    *,
    doubt_calendar: bool,
) -> dict[str, Array]:
    """Rows that are no bars, or no possible ones. A row takes the first reason that applies.

    The `priced` rows have all the prices that their kind of series needs.
    With `doubt_calendar`, the calendar is an earlier guess, which trading on one of its holidays disproves.
    """
    found: dict[str, Array] = {}
    if "rejected" in rows:
        found |= {reason: rows["rejected"] == code for code, reason in enumerate(REJECTIONS) if code}
    found |= {"cut short": rows["cut"]} if "cut" in rows else {}
    if not priced.all():
        found |= {"negative price": _negative_prices(rows, priced), "no price": ~priced}
    if (flat := (rows["high"] == rows["low"]) & ~(rows["volume"] > 0)).any():
        traded_before = np.zeros(len(symbols), bool)
        for code in np.unique(rows["symbol"][flat]):
            traded_before[code] = has_volume(symbols[code])
        found["halt"] = find_halts(rows, traded_before)
    if (closed := np.isnat(rows["time"])).any():
        found["outside hours"] = closed & (sessions.find(rows["date"]) >= 0)
        filled = np.zeros(len(closed), bool)
        filled[closed] = repeats_last_price(rows, np.flatnonzero(closed))
        found["halt"] = filled | found.get("halt", False)
        if doubt_calendar:
            found["wrong calendar"] = _traded_holidays(rows, closed & priced & ~filled)
        found["off calendar"] = closed
    found["impossible bar"] = (rows["high"] < rows["low"]) | (rows["volume"] < 0) | (rows["volume"] == np.inf)
    return found


def cut_short(rows: Rows, last_dates: Sequence[np.datetime64] | None) -> Array:
    """The rows that end a file without a line break, where their last value has probably lost digits.

    Many whole files end so. Such a row is doubted if its volume or amount is under a fifth of its symbol's usual one,
    or its close is outside the bar. `last_dates`, each symbol's last stored date, is given if files with these headers
    have ended with a line break before; then every such row that would be a new bar is doubted.
    """
    cut = np.zeros(len(rows["symbol"]), bool)
    for row in np.flatnonzero(rows["unterminated"]).tolist():
        symbol = rows["symbol"][row]
        near = np.arange(max(row - USUAL_ROWS, 0), min(row + USUAL_ROWS, len(cut)))
        near = near[(rows["symbol"][near] == symbol) & (near != row)]
        small = len(near) > 2 and any(
            0 < rows[name][row] < np.quantile(rows[name][near], 0.25) / 5 for name in VALUES[4:]
        )
        unseen = last_dates is not None and rows["stamp"][row] >= last_dates[symbol] + DAY
        cut[row] = small or unseen or 0 < rows["close"][row] < 0.9 * rows["low"][row]
    return cut


def _negative_prices(rows: Rows, priced: Array) -> Array:
    """Rows with a negative price, and all rows of a symbol whose history passes through zero.

    A bar whose four prices are the same negative whole number, or -99.99, is a vendor's mark for a missing bar.
    """
    low, high = np.fmin.reduce([rows[name] for name in PRICES]), np.fmax.reduce([rows[name] for name in PRICES])
    negative = (low < 0) & ~priced & ~((low == high) & ((low == np.round(low)) | (low == -99.99)))
    counts = np.bincount(rows["symbol"][negative], minlength=rows["symbol"].max() + 1)
    subtracted = counts >= 3
    subtracted[rows["symbol"][negative & changes(rows["symbol"]) & (high < 0)]] = True
    return negative | subtracted[rows["symbol"]]


def _traded_holidays(rows: Rows, traded: Array) -> Array:
    """Those of the `traded` rows that lie on a weekday on which most of the symbols traded."""
    traded = traded & np.is_busday(rows["date"])
    symbols = changes(rows["symbol"]).sum()
    days = [
        day
        for day in np.unique(rows["date"][traded])
        if len(np.unique(rows["symbol"][traded & (rows["date"] == day)])) > symbols / 2
    ]
    return traded & np.isin(rows["date"], np.array(days, "M8[D]"))


def duplicates(raw: RawBars, rows: Rows, usable: Array, key: Array) -> tuple[Rows, dict[str, Array]]:
    """Find the `usable` rows that the next one repeats, and fill the blanks of that next one from them.

    Rows that share a symbol and a `key` and differ are refused, unless a service gave them, whose later row is final.
    """
    if changes(rows["symbol"], key).all():
        return rows, {}
    kept = np.flatnonzero(usable)
    repeats = np.flatnonzero(~changes(rows["symbol"][kept], key[kept]))
    earlier, later = kept[repeats - 1], kept[repeats]
    revised, filled = np.zeros(len(earlier), bool), {}
    for name in (name for name in (*VALUES, *ACTIONS, *kept_columns(rows)) if name in rows):
        differs = np.abs(rows[name][earlier] - rows[name][later]) > SAME * np.abs(rows[name][later])
        if differs.any() and raw.interval is None:
            raise _two_bars(raw, rows, name, earlier[differs.argmax()], later[differs.argmax()])
        revised |= differs
        if (blank := np.isnan(rows[name][later]) & ~np.isnan(rows[name][earlier])).any():
            filled[name] = rows[name].copy()
            filled[name][later[blank]] = rows[name][earlier[blank]]
    found = {reason: np.zeros(len(key), bool) for reason in ("duplicate", "revised")}
    found["duplicate"][earlier[~revised]] = found["revised"][earlier[revised]] = True
    return rows | filled, found


def _two_bars(raw: RawBars, rows: Rows, column: str, first: int, second: int) -> FeaturestoreError:
    files = [raw.files[rows["file"][row]] for row in (first, second)]
    values = f"its {column} is {rows[column][first]:g} and {rows[column][second]:g}"
    if files[0] != files[1]:
        where = f"in {files[0]} and {files[1]}; delete one of them, or give the newer file as a --source of its own"
    else:
        times = " and ".join(str(rows["stamp"][row].astype("M8[s]")).replace("T", " ") for row in (first, second))
        where = f"in {files[0]}, at the times {times}; delete one of those rows"
    return FeaturestoreError(
        f"{raw.symbols[rows['symbol'][first]]} has different bars for one time on {rows['date'][first]}: "
        f"{values} {where}."
    )


def eventful(rows: Rows, reasons: Mapping[str, Array], keep: Array) -> Array:
    """The rows that are set aside although their split or dividend took place, with no usable row of their time."""
    found = np.zeros(len(keep), bool)
    for reason in ("no price", "halt", "off calendar", "outside hours", "impossible bar"):
        found |= reasons.get(reason, False)
    if not rows.keys() & {"split", "dividend"} or (first := changes(rows["symbol"], rows["stamp"])).all():
        return found
    group = np.cumsum(first) - 1
    return found & first & ~np.logical_or.reduceat(keep, np.flatnonzero(first))[group]
