"""The common indicators, with TA-Lib's definitions and warm-ups. Each takes its listings, a period and its inputs."""

import numpy as np

from featurestore.plugin import Array

from .series import Listings

MACD_FAST, MACD_SLOW, MACD_SIGNAL = 12, 26, 9
# Typical prices that differ by less than this share are equal but for the rounding of their sums.
SAME_PRICE = 1e-14


def ratio(top: Array, bottom: Array) -> Array:
    """Divide, with null for a zero divisor."""
    return np.where(bottom == 0, np.nan, top / bottom)


def sma(listings: Listings, n: int, values: Array) -> Array:
    return listings.mean(values, n)


def ema(listings: Listings, n: int, values: Array) -> Array:
    return listings.smoothed(values, n, 2 / (n + 1))


def highest(listings: Listings, n: int, values: Array) -> Array:
    return listings.highest(values, n)


def lowest(listings: Listings, n: int, values: Array) -> Array:
    return listings.lowest(values, n)


def over_highest(listings: Listings, n: int, values: Array) -> Array:
    return values / listings.highest(values, n) - 1


def over_lowest(listings: Listings, n: int, values: Array) -> Array:
    return values / listings.lowest(values, n) - 1


def momentum(listings: Listings, n: int, values: Array) -> Array:
    return values - listings.lagged(values, n)


def simple_return(listings: Listings, n: int, values: Array) -> Array:
    earlier = listings.lagged(values, n)
    return np.where(earlier == 0, 0.0, (values - earlier) / earlier)


def log_change(listings: Listings, n: int, values: Array) -> Array:
    change = np.log(values / listings.lagged(values))
    return np.where(np.isinf(change), np.nan, change)


def rsi(listings: Listings, n: int, values: Array) -> Array:
    change = momentum(listings, 1, values)
    gain, loss = (listings.smoothed(np.maximum(side, 0), n, 1 / n) for side in (change, -change))
    return _percentage(gain, gain + loss)


def macd(listings: Listings, n: int, values: Array) -> Array:
    """Give the line, its signal and their difference. The fast mean starts late, so that both begin on one bar."""
    late = values + 0 * listings.lagged(values, MACD_SLOW - MACD_FAST)
    line = ema(listings, MACD_FAST, late) - ema(listings, MACD_SLOW, values)
    signal = ema(listings, MACD_SIGNAL, line)
    return np.stack([line + 0 * signal, signal, line - signal])


def atr(listings: Listings, n: int, high: Array, low: Array, close: Array) -> Array:
    return listings.smoothed(_true_range(listings, high, low, close), n, 1 / n)


def mean_true_range(listings: Listings, n: int, high: Array, low: Array, close: Array) -> Array:
    return listings.mean(_true_range(listings, high, low, close), n)


def adx(listings: Listings, n: int, high: Array, low: Array, close: Array) -> Array:
    """The true range cancels out of the directional index. The first bar counts as one with no movement."""
    rise, fall = momentum(listings, 1, high), -momentum(listings, 1, low)
    plus, minus = (
        listings.smoothed(np.where((move > other) & (move > 0), move, 0 * close), n, 1 / n)
        for move, other in ((rise, fall), (fall, rise))
    )
    index = _percentage(np.abs(plus - minus), plus + minus)
    return listings.smoothed(index + 0 * listings.lagged(plus), n, 1 / n)


def mfi(listings: Listings, n: int, high: Array, low: Array, close: Array, volume: Array) -> Array:
    """Where no money has flowed, TA-Lib gives 0, and this gives null."""
    typical = (high + low + close) / 3
    change = momentum(listings, 1, typical)
    flow, least = typical * volume + 0 * change, SAME_PRICE * np.abs(typical)
    inflow, outflow = (listings.total(flow * (side > least), n) for side in (change, -change))
    return 100 * ratio(inflow, inflow + outflow)


def bands(listings: Listings, n: int, values: Array) -> Array:
    """Give the upper and the lower Bollinger band."""
    mean, width = listings.mean(values, n), 2 * listings.deviation(values, n)
    return np.stack([mean + width, mean - width])


def typical_band_ratios(listings: Listings, n: int, high: Array, low: Array, close: Array) -> Array:
    return bands(listings, n, (high + low + close) / 3) / close - 1


def obv(listings: Listings, n: int, close: Array, volume: Array) -> Array:
    """The first bar counts as a rise."""
    return listings.accumulated(volume * np.nan_to_num(np.sign(momentum(listings, 1, close)), nan=1.0))


def obv_flow(listings: Listings, n: int, close: Array, volume: Array) -> Array:
    return ratio(listings.total(volume * np.sign(momentum(listings, 1, close)), n), listings.total(volume, n))


def _true_range(listings: Listings, high: Array, low: Array, close: Array) -> Array:
    previous = listings.lagged(close)
    return np.maximum(high - low, np.maximum(np.abs(high - previous), np.abs(low - previous)))


def _percentage(part: Array, whole: Array) -> Array:
    """Give 0 where the whole is 0, as TA-Lib does."""
    return np.where(whole == 0, 0.0, 100 * (part / whole))
