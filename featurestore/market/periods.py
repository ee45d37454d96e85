"""Weeks and months of a trading calendar. A period ends at the close of its last session."""

from dataclasses import replace

import numpy as np

from featurestore.errors import unknown
from featurestore.market.calendars import Sessions
from featurestore.numeric.arrays import DAY, Array, changes

# The intervals that are longer than a day, with the word for each.
LONG_INTERVALS = {"1w": "week", "1mo": "month"}
FRIDAY, SATURDAY, SUNDAY = 4, 5, 6


def weekdays(dates: Array) -> Array:
    """Number the days of the week from Monday, 0, to Sunday, 6."""
    return (dates.view(np.int64) + 3) % 7


def first_days(dates: Array, sessions: Sessions, interval: str) -> Array:
    """Label each date with the first day of its month, or with the Monday of its week.

    A week runs from Monday to Sunday. Where the market opens on a Sunday after a closed Saturday, as in Riyadh, that
    Sunday begins the next week.
    """
    if interval == "1mo":
        return dates.astype("M8[M]").astype("M8[D]")
    day = weekdays(dates)
    opens_week = (day == SUNDAY) & (sessions.find(dates) >= 0) & (sessions.find(dates - DAY) < 0)
    return np.where(opens_week, dates + DAY, dates - day * DAY)


def by_period(sessions: Sessions, interval: str) -> Sessions:
    """Join a calendar's sessions into one for each week or month.

    Parameters
    ----------
    sessions : Sessions
    interval : str
        With anything but "1w" or "1mo", the sessions are returned as they are.

    Returns
    -------
    Sessions
        Each has its first session's open, and its last session's date and close. So the period of any session is
        ``result.date.searchsorted(date)``.

    Examples
    --------
    >>> from featurestore.market.calendars import sessions
    >>> thursday = np.datetime64("2024-03-28")  # The day before Good Friday
    >>> thursday in by_period(sessions("XNYS", thursday, thursday), "1w").date
    True
    """
    if interval not in LONG_INTERVALS:
        return sessions
    labels = first_days(sessions.date, sessions, interval)
    first = changes(labels)
    date, close = (values[np.roll(first, -1)] for values in (sessions.date, sessions.close))
    friday = labels[-1] + FRIDAY * DAY
    if interval == "1w" and friday.astype("M8[Y]") > date[-1].astype("M8[Y]"):
        # The calendar stops with the year, in the middle of a week whose other sessions are not known.
        close[-1] += friday - date[-1]
        date[-1] = friday
    return replace(sessions, date=date, open=sessions.open[first], pause=close, resume=close, close=close)


def ends_period(sessions: Sessions, period: str, times: Array, dates: Array) -> Array:
    """Tell which bars close the last session of a week or a month.

    Parameters
    ----------
    sessions : Sessions
        The calendar of the bars.
    period : {"week", "month"}
    times, dates : ndarray of shape (bars,)
        Each bar's `time` and `date`.

    Returns
    -------
    ndarray of bool, of shape (bars,)

    Examples
    --------
    >>> ends_period(sessions, "week", frame.bars["time"], frame.bars["date"])  # doctest: +SKIP
    """
    intervals = {word: interval for interval, word in LONG_INTERVALS.items()}
    if period not in intervals:
        raise unknown("period", period, intervals)
    ends = by_period(sessions, intervals[period])
    return times >= ends.close[ends.date.searchsorted(dates)]
