"""Find changes of unit: splits that were missed or wrongly applied, prices in cents, and volume in lots.

A change of unit moves a whole bar at once. News of the same size spreads out the day's prices, and draws trade.
"""

from collections.abc import Iterator

import numpy as np

from featurestore.market.checks.series import NEARBY_DAYS, DailySeries, Finding
from featurestore.numeric.arrays import Array, changes

COMMON_RATIOS = np.log([1.5, 2, 2.5, 3, 4, 5, 6, 7, 8])
SMALLEST_JUMP = np.log(1.15)
SMALLEST_SPLIT = 1.4
# A day on which this many times the usual value is traded has news, which a split does not.
MOST_SURGE = 3
VOLUME_DAYS = 10


def price_jumps(series: DailySeries) -> Iterator[Finding]:
    """Find the days on which the adjusted price changes its unit."""
    spread = np.log(np.maximum(series.high, series.open) / np.minimum(series.low, series.open))
    for day in np.flatnonzero((np.abs(series.returns) > SMALLEST_JUMP) | _is_hundredfold(spread)).tolist():
        detail = f"the adjusted close moves by x{np.exp(series.returns[day]):.4g}"
        if _is_hundredfold(series.returns[day]):
            yield Finding(series.date[day], "100x price", detail)
        elif _is_hundredfold(spread[day]):
            yield Finding(series.date[day], "100x price", "its high is about a hundred times its low")
        elif listed := _matching_split(series, day):
            yield Finding(series.date[day], "missed split", f"{detail}, as by the split that is listed on {listed}")
        elif _looks_like_split(series, day):
            yield Finding(series.date[day], "missed split", detail)


def split_dates(series: DailySeries) -> Array:
    """Give the dates on which the price falls as a split's does, with no surge of traded value to show bad news."""
    days = [
        day
        for day in np.flatnonzero(series.returns < -np.log(SMALLEST_SPLIT)).tolist()
        if _looks_like_split(series, day)
        and not _is_hundredfold(series.returns[day])
        and series.surge(day) * np.exp(series.returns[day]) < MOST_SURGE
    ]
    return series.date[days]


def _is_hundredfold(log_ratio: Array) -> Array:
    return np.abs(np.abs(log_ratio) - np.log(100)) < np.log(1.25)


def _matching_split(series: DailySeries, day: int) -> str | None:
    """Give the date of a nearby split whose ratio the jump repeats: one applied twice, in error or on the wrong day."""
    first = max(day - NEARBY_DAYS, 0)
    for listed in np.flatnonzero(series.split[first : day + NEARBY_DAYS] != 1) + first:
        ratio = abs(np.log(series.split[listed]))
        misfit = min(abs(abs(moves[day]) - ratio) for moves in (series.returns, series.gaps))
        overnight = abs(series.gaps[day]) > 0.7 * ratio
        if overnight and misfit < 0.15 * ratio and ratio > 6 * series.volatility(series.returns, day):
            return str(series.date[listed])
    return None


def _looks_like_split(series: DailySeries, day: int) -> bool:
    move, gap = series.returns[day], series.gaps[day]
    if abs(move) > np.log(8):
        return True
    if abs(gap) < np.log(SMALLEST_SPLIT) or abs(move - gap) > 0.3 * abs(gap):
        return False
    # After a missed split, the volume grows by its ratio, so that the traded value stays the same.
    surge = series.surge(day) * min(np.exp(move), 1)
    if surge > MOST_SURGE or abs(gap) < 4 * series.volatility(series.returns, day):
        return False
    nearby = slice(max(day - NEARBY_DAYS, 0), day + NEARBY_DAYS)
    idle = series.after_gap[nearby] | (series.volume[nearby] == 0)
    if 0.2 < idle[1:].mean() < 1 and idle.sum() > 3:  # A share that seldom trades jumps between round prices.
        return False
    calm = (series.high[day - 1 : day + 1] < 1.15 * series.low[day - 1 : day + 1]).all()
    if _misfit(move, gap) < 0.03:
        return bool(calm or (abs(gap) > np.log(2.9) and not series.after_gap[day]))
    # Any ratio will do for a jump that no ordinary day of trading explains. The first day after a halt is none.
    return bool(calm and not series.after_gap[day] and not surge > 1.5 and min(abs(gap), abs(move)) > np.log(1.75))


def _misfit(*moves: float) -> float:
    """Give the distance from the nearest of some log returns to a common split ratio."""
    return float(np.abs(np.abs(moves)[:, None] - COMMON_RATIOS).min())


def volume_switches(series: DailySeries) -> Iterator[Finding]:
    """Find the days on which volume changes its unit, judged by the traded amount, or else by its own level."""
    per_share = np.log(series.amount / series.volume / series.close)
    known = np.flatnonzero(np.isfinite(per_share))
    if len(known) > len(per_share) / 2:
        # An index's amount has no relation to its level, so each day is compared with the symbol's usual one.
        usual = 0.0 if (np.abs(per_share[known]) < 0.1).any() else np.median(per_share[known])
        excess = per_share[known] - usual
        wrong = np.abs(excess) > np.log(50)
        for at in np.flatnonzero(wrong & changes(wrong)):
            detail = f"amount over volume is x{np.exp(excess[at]):.3g} of what the price implies"
            yield Finding(series.date[known[at]], "volume unit", detail)
        return
    shares = np.log(series.volume / np.cumprod(series.split))
    for day in np.flatnonzero(np.abs(np.diff(shares)) > np.log(25)) + 1:
        before, after = shares[max(day - VOLUME_DAYS, 0) : day], shares[day : day + VOLUME_DAYS]
        if min(len(before), len(after)) < 3 or not np.isfinite([*before, *after]).all():
            continue
        shift = np.median(after) - np.median(before)
        apart = max(after.min() - before.max(), before.min() - after.max()) > np.log(10)
        # A new share that is locked at its price limit hardly trades, until one day it does.
        locked = (series.high == series.low)[day - 1] and series.returns[day - 1] != 0
        if apart and np.log(50) < abs(shift) and max(np.ptp(before), np.ptp(after)) < np.log(20) and not locked:
            detail = f"the usual volume changes by x{np.exp(shift):.3g}, and there is no amount to confirm it"
            yield Finding(series.date[day], "volume unit", detail, serious=False)
