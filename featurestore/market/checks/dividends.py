"""Compare each dividend with the fall of the price on its ex-date.

A right dividend leaves an ordinary adjusted return. One that is too large leaves a rise, and one that is too small a
fall. Sizes are log returns, so a dividend's size is close to its yield.
"""

from collections.abc import Iterator

import numpy as np

from featurestore.market.checks.series import NEARBY_DAYS, DailySeries, Finding
from featurestore.numeric.arrays import Array, lagged

# A smaller step is the rounding of a vendor's adjusted close.
SMALLEST_STEP = 2e-5
# A yield under this would still be an ordinary one at a hundred times its size.
TINY = 0.002
DUPLICATE_WITHIN = np.timedelta64(17, "D")
SERIOUS_DUPLICATE = 0.01
# A day with this multiple of the usual volume had news, so its fall says nothing about a dividend.
NEWS_SURGE = 4
# How much likelier the prices must be under hundredfold dividends, as a log-likelihood ratio: for a regular series of
# tiny dividends, for a lone one, and for one that is also a hundredth of its neighbour.
SERIES_EVIDENCE, LONE_EVIDENCE, SUPPORTING_EVIDENCE = 4.0, 7.0, 2.0


def dividend_faults(series: DailySeries) -> Iterator[Finding]:
    """Find dividends that are too large, too small, duplicated or on the wrong day."""
    sizes = np.log(series.adjustment / series.split)
    days = np.flatnonzero(sizes[1:] > SMALLEST_STEP) + 1
    duplicates = dict(_duplicates(series, sizes, days))
    for day, other in duplicates.items():
        detail = f"it repeats the payout of {sizes[day]:.2%} on {series.date[other]}"
        yield Finding(series.date[day], "duplicate dividend", detail, serious=bool(sizes[day] > SERIOUS_DUPLICATE))
    for day in days[sizes[days] > 0.015]:
        if day not in duplicates and _lacks_its_fall(series, day, sizes[day]):
            yield _too_large(series, day, sizes[day])
    for day in _too_small(series, sizes, days):
        detail = f"it is {sizes[day]:.3%} of the price, and a hundred times that fits the prices or its neighbours"
        yield Finding(series.date[day], "dividend too small", detail)


def _lacks_its_fall(series: DailySeries, day: int, size: float) -> bool:
    """Say whether the adjustment lifts the whole bar by far more than a usual move, and by no more than it explains."""
    rise = min(series.gaps[day], series.returns[day])
    if series.after_gap[day]:  # Anything may have happened during a halt.
        return False
    untraded = series.volume[day] == 0 and series.close[day] == series.close[day - 1]
    if untraded and size < 0.1:
        return False
    noise = series.volatility(series.returns, day)
    if rise > size + min(max(3 * noise, 0.1 * size), 0.5 * size):  # The traded price itself has jumped, on news.
        return False
    if rise > max(4 * noise, 0.3 * size):
        return True
    # Prices move far less overnight than in a day, so a real opening price shows a smaller error too.
    real_open = series.open[day] != series.close[day - 1] and series.high[day] > series.low[day]
    opens_high = series.gaps[day] > max(5 * series.volatility(series.gaps, day), 0.7 * size)
    return bool(size > 0.04 and real_open and opens_high and rise > 0.4 * size and series.surge(day) < 2)


def _too_large(series: DailySeries, day: int, size: float) -> Finding:
    paid = f"a payout of {-np.expm1(-size):.1%}"
    first = max(day - 5, 1)
    nearby = slice(first, day + NEARBY_DAYS)
    misfit = np.maximum(np.abs(series.returns[nearby] + size), np.abs(series.gaps[nearby] + size) / 2)
    if misfit.min() < 0.25 * size:
        detail = f"{paid} is listed here, and the price falls by as much on {series.date[first + misfit.argmin()]}"
        return Finding(series.date[day], "misdated dividend", detail)
    detail = f"{paid} is listed, and the price moves by {np.expm1(series.returns[day] - size):+.1%}"
    return Finding(series.date[day], "dividend too large", detail)


def _duplicates(series: DailySeries, sizes: Array, days: Array) -> Iterator[tuple[int, int]]:
    """Give the day of each dividend that repeats a close neighbour, and that neighbour's day.

    Of the two, the false one is that with the higher adjusted return. A fund that pays weekly has no duplicates.
    """
    days = days[sizes[days] > TINY / 2]
    cash = (-np.expm1(-sizes) * lagged(series.close))[days]
    close_together = np.diff(series.date[days]) <= DUPLICATE_WITHIN
    if close_together.sum() > 2 and close_together.mean() > 0.6:
        return
    for at in np.flatnonzero(close_together & (np.abs(np.diff(np.log(cash))) < 0.08)):
        real, false = sorted(days[at : at + 2], key=lambda day: series.gaps[day] + series.returns[day])
        yield false, real


def _too_small(series: DailySeries, sizes: Array, days: Array) -> Array:
    """Give the days of dividends that were listed in pounds against prices in pence, or the like."""
    cash = np.log((-np.expm1(-sizes) * lagged(series.close) * lagged(np.cumprod(series.split)))[days])
    rises, falls = (np.abs(np.diff(cash) - step) < 0.25 for step in (np.log(100), -np.log(100)))
    below_previous, below_next = np.r_[False, falls][: len(days)], np.r_[rises, False][: len(days)]
    found = below_previous & below_next

    tiny = (sizes[days] < TINY) & (sizes[days] > 5e-5) & ~series.after_gap[days]
    if not 0 < tiny.sum() <= len(sizes) / 15 + 2:  # More frequent steps are no dividends.
        return days[found]
    quiet = tiny.copy()
    quiet[tiny] = [not series.surge(day) > NEWS_SURGE for day in days[tiny]]
    for moves in (series.gaps, series.returns):
        evidence = np.zeros(len(days))
        evidence[quiet] = [_evidence(series, moves, day, 99 * sizes[day]) for day in days[quiet]]
        found |= (below_previous | below_next) & (evidence > SUPPORTING_EVIDENCE)
        if evidence.sum() > (SERIES_EVIDENCE if quiet.sum() >= 3 else LONE_EVIDENCE):
            found |= evidence > 0
    return days[found]


def _evidence(series: DailySeries, moves: Array, day: int, missing: float) -> float:
    """Give the log-likelihood ratio of a further payout of `missing`, against none.

    Returns are taken to follow Student's t with four degrees of freedom, since news makes large ones common.
    """
    scale = series.volatility(moves, day)
    as_listed, if_missing = (np.log1p((move / scale) ** 2 / 4) for move in (moves[day], moves[day] + missing))
    return float(2.5 * (as_listed - if_missing))
