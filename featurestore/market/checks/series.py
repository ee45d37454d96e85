"""One listing's daily prices, with the returns that the checks compare."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from featurestore.market.calendars import Sessions
from featurestore.market.raw import PRICES, price
from featurestore.numeric.arrays import Array, Rows, changes, lagged

NEARBY_DAYS = 30
# No price is taken to be steadier than this, however seldom it trades.
LEAST_VOLATILITY = 0.004


class Finding(NamedTuple):
    """A fault on a date, with its evidence in words. One that is not `serious` leaves the exit status at 0."""

    date: np.datetime64
    fault: str
    detail: str
    serious: bool = True


@dataclass(frozen=True)
class DailySeries:
    """Traded prices, one bar for each session. `adjustment` and `split` are the steps that the build applied.

    `after_gap` is true where the session before has no bar, or where trading resumes after a day without volume.
    """

    date: Array
    open: Array
    high: Array
    low: Array
    close: Array
    volume: Array
    amount: Array
    adjustment: Array
    split: Array
    after_gap: Array

    @classmethod
    def of(cls, bars: Rows, sessions: Sessions) -> Self:
        """Join one listing's bars, of any interval, into days. A close that stands alone serves for all four prices."""
        bars = bars | {name: price(bars, name) for name in PRICES}
        firsts = np.flatnonzero(changes(bars["date"]))
        lasts = np.append(firsts[1:], len(bars["date"])) - 1
        folds = {"high": np.maximum, "low": np.minimum, "volume": np.add, "amount": np.add}
        folds |= {"adjustment": np.multiply, "split": np.multiply}  # type: ignore[dict-item]
        dates = bars["date"][firsts]
        folded = {name: fold.reduceat(bars[name], firsts) for name, fold in folds.items()}
        resumes = (lagged(folded["volume"]) == 0) & (folded["volume"] > 0)
        return cls(
            date=dates,
            open=bars["open"][firsts],
            close=bars["close"][lasts],
            after_gap=resumes | (np.diff(sessions.find(dates), prepend=-2) > 1),
            **folded,
        )

    def change_to(self, prices: Array) -> Array:
        """Give the adjusted log return from each previous close to one of the day's prices. The first is NaN."""
        return np.log(prices * self.adjustment / lagged(self.close))

    @cached_property
    def returns(self) -> Array:
        """The adjusted log returns from close to close."""
        return self.change_to(self.close)

    @cached_property
    def gaps(self) -> Array:
        """The adjusted log returns from close to open."""
        return self.change_to(self.open)

    def surge(self, day: int) -> float:
        """Give a day's volume as a multiple of the median of the ten days before, or NaN if that has none."""
        usual = np.median(self.volume[max(day - 10, 0) : day])
        return float(self.volume[day] / usual) if usual > 0 else np.nan

    def volatility(self, returns: Array, day: int) -> float:
        """Estimate the standard deviation of the returns around a day, without that day and the largest tenth."""
        sizes = np.abs(np.r_[returns[max(day - NEARBY_DAYS, 1) : day], returns[day + 1 : day + 1 + NEARBY_DAYS]])
        kept = np.sort(sizes)[: len(sizes) - (len(sizes) + 6) // 10]
        # For normal returns, the mean of the smallest nine tenths is two thirds of the standard deviation.
        return max(1.5 * float(kept.mean()) if len(kept) else 0.0, LEAST_VOLATILITY)
