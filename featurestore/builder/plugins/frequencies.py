"""A frame's bars on their calendars: each bar's session, and the same bars joined into days, weeks or months."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from featurestore.builder.plugins.features import Frame
from featurestore.errors import FeaturestoreError
from featurestore.market import resampling
from featurestore.market.calendars import Sessions
from featurestore.market.periods import LONG_INTERVALS, by_period
from featurestore.market.raw import PRICES, traded_value
from featurestore.numeric.arrays import Array, changes

WORDS = {"1d": "daily", "1w": "weekly", "1mo": "monthly"}


@dataclass(frozen=True)
class Resampled:
    """A frame's bars, joined into longer ones.

    Attributes
    ----------
    frame : Frame
        A bar for each listing and period in which it traded. Its `time` is the end of the period. Its factors, its
        `date` and its stored columns are those of the last bar in it.
    latest : ndarray of int, shape (short bars,)
        For each short bar, the row of its listing's last completed period, or -1 if there is none yet.
    """

    frame: Frame
    latest: Array


def on_calendars(frame: Frame, function: Callable[[Sessions, Array], Array]) -> Array:
    """Compute a value for each bar from its symbol's calendar.

    A pipeline that calls this must declare ``Requirements(calendar=True)``.

    Parameters
    ----------
    frame : Frame
    function : callable
        Takes one calendar's `Sessions` and the rows of the symbols that trade on it, and returns their values.

    Returns
    -------
    ndarray of shape (rows,)

    Examples
    --------
    >>> opens = on_calendars(frame, lambda days, rows: days.open[days.find(frame.bars["date"][rows])])  # doctest: +SKIP
    """
    own = [frame.schedule.sessions(symbol) for symbol in frame.symbols]
    by_name = {sessions.name: sessions for sessions in own}
    if len(by_name) == 1:
        return function(own[0], np.arange(len(frame)))
    number = np.array([list(by_name).index(sessions.name) for sessions in own])[frame.bars["symbol"]]
    groups = [np.flatnonzero(number == position) for position in range(len(by_name))]
    values = np.concatenate([function(sessions, rows) for sessions, rows in zip(by_name.values(), groups, strict=True)])
    result = np.empty_like(values)
    result[np.concatenate(groups)] = values
    return result


def resample(frame: Frame, interval: str) -> Resampled:
    """Join a frame's bars into daily, weekly or monthly ones. The result is kept with the frame.

    A pipeline that calls this must declare ``Requirements(calendar=True)``.

    Parameters
    ----------
    frame : Frame
    interval : {"1d", "1w", "1mo"}

    Returns
    -------
    Resampled

    Examples
    --------
    >>> weeks = resample(frame, "1w")  # doctest: +SKIP
    >>> values_at(weeks.frame["rsi_14"], weeks.latest)  # doctest: +SKIP
    """
    own = frame.schedule.interval
    if own in LONG_INTERVALS and own != interval:
        raise FeaturestoreError(
            f"{WORDS[own].capitalize()} bars cannot make {WORDS[interval]} ones; apply {WORDS[interval]}() to daily "
            "or shorter bars."
        )
    memo = cast(dict[Any, Resampled], frame.memo)
    if (key := (Resampled, interval)) not in memo:
        unchanged = Resampled(frame.with_bars(frame.bars, interval), np.arange(len(frame)))
        memo[key] = unchanged if own == interval else _resampled(frame, interval)
    return memo[key]


def _resampled(frame: Frame, interval: str) -> Resampled:
    bars = frame.bars

    def period_ends(sessions: Sessions, rows: Array) -> Array:
        periods = by_period(sessions, interval)
        return periods.close[periods.date.searchsorted(sessions.date)][sessions.find(bars["date"][rows])]

    ends = on_calendars(frame, period_ends)
    first = changes(bars["symbol"], bars["listing"], ends)
    period, lasts = np.cumsum(first) - 1, np.flatnonzero(np.roll(first, -1))
    # A split may fall inside a period, so every bar is first put in the units of the period's last.
    price, shares = (bars[name] / bars[name][lasts][period] for name in ("price_factor", "volume_factor"))
    restated = {name: bars[name] * price for name in PRICES}
    restated |= {"volume": bars["volume"] * shares, "time": np.maximum(ends, bars["time"])}
    given = np.logical_or.reduceat(~np.isnan(bars["amount"]), np.flatnonzero(first))
    restated["amount"] = np.where(given[period], traded_value(bars), np.nan)
    longer = frame.with_bars(resampling.join(bars | restated, first), interval)
    complete = bars["time"] >= longer.bars["time"][period]
    return Resampled(longer, np.where(complete, period, np.where(longer.age[period] > 0, period - 1, -1)))
