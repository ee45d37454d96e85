"""The indicators that have a name of ours. `{n}` in a name is any window, so `sma_50` needs no definition."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial

from featurestore.plugin import Array, Family, Feature, Frame, Unit

from . import definitions as d
from .series import Listings

MAX_WINDOW = 100_000
HLC = "high low close"


@dataclass(frozen=True)
class Indicator:
    """One indicator. Its `function` is one of definitions.py, or for those in ROW_BY_ROW takes only the inputs.

    It reads n + `reach` earlier bars (just `reach` if there is no n), or all of them if `reach` is None. Such a
    recursive one needs its state and `tail` earlier bars. Where a function gives several series, `output` picks one.
    """

    definition: str
    inputs: str
    function: Callable[..., Array]
    unit: Unit = "none"
    reach: int | None = -1
    neutral: float | None = None
    tail: int = 1
    output: int | None = None

    def earlier_rows(self, n: int) -> int:
        """Give the `tail` of its feature."""
        return self.tail if self.reach is None else n + self.reach

    def compute(self, frame: Frame, n: int, inputs: Sequence[Array], of: str) -> Array:
        """Apply it to each of a frame's listings. `of` names the inputs, and so the state that it carries."""
        name = f"{self.function.__name__}({of}, {n})"
        if (values := frame.memo.get(name)) is None:
            listings = Listings(frame, name, inputs)
            values = frame.memo[name] = self.function(listings, n, *listings.inputs)
        return values if self.output is None else values[self.output]


def _relative(top: Array, bottom: Array) -> Array:
    return d.ratio(top, bottom) - 1


def _range_place(price: Array, high: Array, low: Array, *, from_top: bool = False) -> Array:
    return 100 * d.ratio(high - price if from_top else price - low, high - low)


RANGE = "close highest_{n} lowest_{n}"
INDICATORS = {
    "sma_{n}": Indicator("Mean close of {n} bars", "close", d.sma, "price"),
    "ema_{n}": Indicator("Exponential mean close, span {n}", "close", d.ema, "price", None),
    "volume_sma_{n}": Indicator("Mean volume of {n} bars", "volume", d.sma, "shares"),
    "volume_ema_{n}": Indicator("Exponential mean volume, span {n}", "volume", d.ema, "shares", None),
    "highest_{n}": Indicator("Highest high of {n} bars", "high", d.highest, "price"),
    "lowest_{n}": Indicator("Lowest low of {n} bars", "low", d.lowest, "price"),
    "mom_{n}": Indicator("Close less the close {n} bars ago", "close", d.momentum, "price", 0),
    "return_{n}": Indicator("Return over {n} bars", "close", d.simple_return, reach=0),
    "rsi_{n}": Indicator("Wilder's RSI, period {n}", "close", d.rsi, reach=None),
    **{
        name: Indicator(f"MACD(12, 26, 9) {part}", "close", d.macd, "price", None, tail=d.MACD_SLOW, output=output)
        for output, (name, part) in enumerate([("macd", "line"), ("macd_signal", "signal"), ("macd_hist", "histogram")])
    },
    "mfi_{n}": Indicator("Money flow index of {n} bars", f"{HLC} volume", d.mfi, reach=0, neutral=50),
    "adx_{n}": Indicator("Wilder's ADX, period {n}", HLC, d.adx, reach=None),
    "atr_{n}": Indicator("Wilder's ATR, period {n}", HLC, d.atr, "price", None),
    "atr_sma_{n}": Indicator("Plain mean true range of {n} bars", HLC, d.mean_true_range, "price", 0),
    "bb_upper_{n}": Indicator("sma_{n} plus 2 population deviations", "close", d.bands, "price", output=0),
    "bb_lower_{n}": Indicator("sma_{n} less 2 population deviations", "close", d.bands, "price", output=1),
    "bb_tp_upper_ratio_{n}": Indicator(
        "Upper {n}-bar band of the typical price over close, less 1", HLC, d.typical_band_ratios, output=0
    ),
    "bb_tp_lower_ratio_{n}": Indicator(
        "Lower {n}-bar band of the typical price over close, less 1", HLC, d.typical_band_ratios, output=1
    ),
    "obv": Indicator("On-balance volume", "close volume", d.obv, "shares", None),
    "obv_flow_{n}": Indicator(
        "Change in OBV over {n} bars, over their volume", "close volume", d.obv_flow, reach=0, neutral=0
    ),
    "close_min_ratio_{n}": Indicator("Close over its {n}-bar minimum, less 1", "close", d.over_lowest),
    "close_max_ratio_{n}": Indicator("Close over its {n}-bar maximum, less 1", "close", d.over_highest),
    "log_return": Indicator("Log of close over the previous close", "close", d.log_change, reach=1),
    "volume_log_return": Indicator(
        "Log of volume over the previous volume", "volume", d.log_change, reach=1, neutral=0
    ),
}
ROW_BY_ROW = {
    "bop": Indicator(
        "(close - open) / (high - low)", f"open {HLC}", lambda o, hi, lo, c: d.ratio(c - o, hi - lo), neutral=0
    ),
    "stoch_{n}": Indicator(
        "Fast %K: the close's place in the {n}-bar range, 0 to 100", RANGE, _range_place, neutral=50
    ),
    "willr_pos_{n}": Indicator(
        "Williams %R of {n} bars, 0 to 100", RANGE, partial(_range_place, from_top=True), neutral=50
    ),
    "willr_{n}": Indicator("Williams %R of {n} bars, -100 to 0", "willr_pos_{n}", lambda x: 0 - x, neutral=-50),
    "macd_ratio": Indicator("macd over close", "macd close", d.ratio),
    "macd_hist_ratio": Indicator("macd_hist over close", "macd_hist close", d.ratio),
    "atr_ratio_{n}": Indicator("atr_sma_{n} over close", "atr_sma_{n} close", d.ratio),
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
    inputs, row_by_row = tuple(indicator.inputs.format(n=n).split()), pattern in ROW_BY_ROW

    def compute(frame: Frame) -> Array:
        series = [frame[source] for source in inputs]
        return indicator.function(*series) if row_by_row else indicator.compute(frame, n, series, indicator.inputs)

    lookback = 0 if row_by_row else None if indicator.reach is None else n + indicator.reach
    return Feature(
        name,
        indicator.definition.format(n=n),
        compute,
        inputs,
        indicator.unit,
        lookback,
        neutral=indicator.neutral,
        row_by_row=indicator.function if row_by_row else None,
        tail=0 if row_by_row else indicator.earlier_rows(n),
    )


def examples() -> list[str]:
    return [pattern.format(n=n) for pattern in INDICATORS | ROW_BY_ROW for n in (10, 14, 20)]


def for_talib(function: str, parameters: Mapping[str, float], output: int) -> tuple[Indicator, int] | None:
    """Find the indicator, and its period, that equals a TA-Lib function with all these parameters, if we have one."""
    if function == "MACD" and tuple(parameters.values()) == (d.MACD_FAST, d.MACD_SLOW, d.MACD_SIGNAL):
        return INDICATORS[("macd", "macd_signal", "macd_hist")[output]], 0
    if function == "OBV":
        return INDICATORS["obv"], 0
    if function in ("SMA", "EMA", "MOM", "RSI", "ATR", "ADX") and (n := int(parameters["timeperiod"])) > 1:
        return INDICATORS[f"{function.lower()}_{{n}}"], n
    return None


INDICATOR_FAMILY = Family(find, examples, ("numpy", "numba"))
