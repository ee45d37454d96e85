"""The indicators that have a name of ours. `{n}` in a name is any window, so `sma_50` needs no definition."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import talib

from featurestore.plugin import Array, Family, Feature, Frame, Unit, lagged

MAX_WINDOW = 100_000
HLC = "high low close"


@dataclass(frozen=True)
class Indicator:
    """`function(n, *inputs)` sees one listing; those in ROW_BY_ROW see every row at once.

    It reads n + `reach` earlier bars (just `reach` if there is no n), or all of them if `reach` is None.
    """

    definition: str
    inputs: str
    function: Callable[..., Array]
    unit: Unit = "none"
    reach: int | None = -1
    neutral: float | None = None


def _ratio(top: Array, bottom: Array) -> Array:
    return np.where(bottom == 0, np.nan, top / bottom)


def _relative(n: int, top: Array, bottom: Array) -> Array:
    return _ratio(top, bottom) - 1


def _log_change(n: int, values: Array) -> Array:
    change = np.log(values / lagged(values))
    return np.where(np.isinf(change), np.nan, change)


def _moves(values: Array, n: int) -> Array:
    """How many of the last n bars are non-zero: exact, where a running sum of the values leaves rounding dust."""
    return talib.SUM((values != 0).astype(float), n)


def _volume_sma(n: int, volume: Array) -> Array:
    mean = talib.SMA(volume, n)
    return mean if volume.all() else np.where(_moves(volume, n) == 0, 0.0, mean)


def _mfi(n: int, high: Array, low: Array, close: Array, volume: Array) -> Array:
    index = talib.MFI(high, low, close, volume, n)
    if (index == 0).any():  # TA-Lib gives 0 for 0/0 too.
        index[_moves(np.diff(high + low + close, prepend=0.0) * volume, n) == 0] = np.nan
    return index


def _obv_flow(n: int, close: Array, volume: Array) -> Array:
    return _ratio(talib.MOM(talib.OBV(close, volume), n), n * _volume_sma(n, volume))


def _range_place(n: int, price: Array, high: Array, low: Array, *, from_top: bool = False) -> Array:
    return 100 * _ratio(high - price if from_top else price - low, high - low)


def _on_typical(band: int, n: int, high: Array, low: Array, close: Array) -> Array:
    return talib.BBANDS((high + low + close) / 3, n)[band] / close - 1


RANGE = "close highest_{n} lowest_{n}"
INDICATORS = {
    "sma_{n}": Indicator("Mean close of {n} bars", "close", lambda n, x: talib.SMA(x, n), "price"),
    "ema_{n}": Indicator("Exponential mean close, span {n}", "close", lambda n, x: talib.EMA(x, n), "price", None),
    "volume_sma_{n}": Indicator("Mean volume of {n} bars", "volume", _volume_sma, "shares"),
    "volume_ema_{n}": Indicator(
        "Exponential mean volume, span {n}", "volume", lambda n, x: talib.EMA(x, n), "shares", None
    ),
    "highest_{n}": Indicator("Highest high of {n} bars", "high", lambda n, x: talib.MAX(x, n), "price"),
    "lowest_{n}": Indicator("Lowest low of {n} bars", "low", lambda n, x: talib.MIN(x, n), "price"),
    "mom_{n}": Indicator("Close less the close {n} bars ago", "close", lambda n, x: talib.MOM(x, n), "price", 0),
    "return_{n}": Indicator("Return over {n} bars", "close", lambda n, x: talib.ROCP(x, n), reach=0),
    "rsi_{n}": Indicator("Wilder's RSI, period {n}", "close", lambda n, x: talib.RSI(x, n), reach=None),
    "macd": Indicator("MACD(12, 26, 9) line", "close", lambda n, x: talib.MACD(x)[0], "price", None),
    "macd_signal": Indicator("MACD(12, 26, 9) signal", "close", lambda n, x: talib.MACD(x)[1], "price", None),
    "macd_hist": Indicator("MACD(12, 26, 9) histogram", "close", lambda n, x: talib.MACD(x)[2], "price", None),
    "mfi_{n}": Indicator("Money flow index of {n} bars", f"{HLC} volume", _mfi, reach=0, neutral=50),
    "adx_{n}": Indicator("Wilder's ADX, period {n}", HLC, lambda n, *x: talib.ADX(*x, n), reach=None),
    "atr_{n}": Indicator("Wilder's ATR, period {n}", HLC, lambda n, *x: talib.ATR(*x, n), "price", None),
    "atr_sma_{n}": Indicator(
        "Plain mean true range of {n} bars", HLC, lambda n, *x: talib.SMA(talib.TRANGE(*x), n), "price", 0
    ),
    "bb_upper_{n}": Indicator(
        "sma_{n} plus 2 population deviations", "close", lambda n, x: talib.BBANDS(x, n)[0], "price"
    ),
    "bb_lower_{n}": Indicator(
        "sma_{n} less 2 population deviations", "close", lambda n, x: talib.BBANDS(x, n)[2], "price"
    ),
    "bb_tp_upper_ratio_{n}": Indicator(
        "Upper {n}-bar band of the typical price over close, less 1", HLC, partial(_on_typical, 0)
    ),
    "bb_tp_lower_ratio_{n}": Indicator(
        "Lower {n}-bar band of the typical price over close, less 1", HLC, partial(_on_typical, 2)
    ),
    "obv": Indicator("On-balance volume", "close volume", lambda n, *x: talib.OBV(*x), "shares", None),
    "obv_flow_{n}": Indicator(
        "Change in OBV over {n} bars, over their volume", "close volume", _obv_flow, reach=0, neutral=0
    ),
    "close_min_ratio_{n}": Indicator(
        "Close over its {n}-bar minimum, less 1", "close", lambda n, x: x / talib.MIN(x, n) - 1
    ),
    "close_max_ratio_{n}": Indicator(
        "Close over its {n}-bar maximum, less 1", "close", lambda n, x: x / talib.MAX(x, n) - 1
    ),
    "log_return": Indicator("Log of close over the previous close", "close", _log_change, reach=1),
    "volume_log_return": Indicator("Log of volume over the previous volume", "volume", _log_change, reach=1, neutral=0),
}
ROW_BY_ROW = {
    "bop": Indicator(
        "(close - open) / (high - low)", f"open {HLC}", lambda n, o, hi, lo, c: _ratio(c - o, hi - lo), neutral=0
    ),
    "stoch_{n}": Indicator(
        "Fast %K: the close's place in the {n}-bar range, 0 to 100", RANGE, _range_place, neutral=50
    ),
    "willr_pos_{n}": Indicator(
        "Williams %R of {n} bars, 0 to 100", RANGE, partial(_range_place, from_top=True), neutral=50
    ),
    "willr_{n}": Indicator("Williams %R of {n} bars, -100 to 0", "willr_pos_{n}", lambda n, x: 0 - x, neutral=-50),
    "macd_ratio": Indicator("macd over close", "macd close", lambda n, *x: _ratio(*x)),
    "macd_hist_ratio": Indicator("macd_hist over close", "macd_hist close", lambda n, *x: _ratio(*x)),
    "atr_ratio_{n}": Indicator("atr_sma_{n} over close", "atr_sma_{n} close", lambda n, *x: _ratio(*x)),
    **{f"{x}_ratio": Indicator(f"{x} over close, less 1", f"{x} close", _relative) for x in ("open", "high", "low")},
    **{
        f"{x}_{mean}_ratio_{{n}}": Indicator(f"{x} over {of}, less 1", f"{x} {of}", _relative, neutral=0)
        for x, prefix in (("close", ""), ("volume", "volume_"))
        for mean in ("sma", "ema")
        for of in [f"{prefix}{mean}_{{n}}"]
    },
    **{
        f"bb_{band}_ratio_{{n}}": Indicator(f"bb_{band}_{{n}} over close, less 1", f"bb_{band}_{{n}} close", _relative)
        for band in ("upper", "lower")
    },
}


@cache
def find(name: str) -> Feature | None:
    match = re.fullmatch(r"(.*_)([1-9]\d{0,5})", name)
    pattern, n = (f"{match[1]}{{n}}", int(match[2])) if match else (name, 0)
    indicator = INDICATORS.get(pattern) or ROW_BY_ROW.get(pattern)
    if indicator is None or "{" in name or n > MAX_WINDOW or (n == 1 and indicator.reach != 0):
        return None
    inputs, function = tuple(indicator.inputs.format(n=n).split()), partial(indicator.function, n)

    def compute(frame: Frame) -> Array:
        series = [frame[source] for source in inputs]
        return function(*series) if pattern in ROW_BY_ROW else frame.by_listing(function, *series)

    lookback = 0 if pattern in ROW_BY_ROW else None if indicator.reach is None else n + indicator.reach
    return Feature(
        name,
        indicator.definition.format(n=n),
        compute,
        inputs,
        indicator.unit,
        lookback,
        neutral=indicator.neutral,
        row_by_row=function if pattern in ROW_BY_ROW else None,
    )


def examples() -> list[str]:
    return [pattern.format(n=n) for pattern in INDICATORS | ROW_BY_ROW for n in (10, 14, 20)]


INDICATOR_FAMILY = Family(find, examples, ("TA-Lib",))
