"""Where a bar stands in its session, week, month and year. A formula names these as it names any series."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from featurestore.plugin import Array, Frame, Sessions, on_calendars

from . import terms
from .program import Input, pick
from .units import UNITLESS, Quantity
from .values import Value

MINUTE = np.timedelta64(1, "m")


def _sessions_to_month_end(frame: Frame) -> Array:
    def count(sessions: Sessions, rows: Array) -> Array:
        months = sessions.date.astype("M8[M]")
        left = months.searchsorted(months, side="right") - 1 - np.arange(len(months))
        return left[sessions.find(frame.bars["date"][rows])]

    return on_calendars(frame, count)


def _minutes(frame: Frame, *, remaining: bool) -> Array:
    """Count the minutes of trading before or after each bar's close. A lunch break does not count."""

    def count(sessions: Sessions, rows: Array) -> Array:
        day = sessions.find(frame.bars["date"][rows])
        opened, pause, resume, close = (
            times[day] for times in (sessions.open, sessions.pause, sessions.resume, sessions.close)
        )
        time = np.minimum(frame.bars["time"][rows], close)
        lunch, afternoon = resume - pause, time > pause
        return (close - time - lunch * ~afternoon if remaining else time - opened - lunch * afternoon) / MINUTE

    return on_calendars(frame, count)


# Each name's definition, and how to compute it.
CALENDAR_FIELDS: dict[str, tuple[str, Callable[[Frame], Array]]] = {
    "weekday": (
        "The session's day of the week, from 0 on Monday to 6 on Sunday",
        lambda frame: (frame.bars["date"].view(np.int64) + 3) % 7,
    ),
    "month": (
        "The session's month, from 1 to 12",
        lambda frame: frame.bars["date"].astype("M8[M]").view(np.int64) % 12 + 1,
    ),
    "sessions_to_month_end": ("The sessions left in the month after this one", _sessions_to_month_end),
    "minute_of_session": (
        "Minutes of trading from the session's open to the bar's close",
        lambda frame: _minutes(frame, remaining=False),
    ),
    "minutes_to_close": (
        "Minutes of trading from the bar's close to the session's",
        lambda frame: _minutes(frame, remaining=True),
    ),
}


@dataclass(frozen=True)
class CalendarField(Input):
    """One of `CALENDAR_FIELDS`."""

    name: str

    @classmethod
    def values(cls, series: Sequence[Self], frame: Frame, rows: Array) -> Sequence[Array]:
        for field in series:
            if field not in frame.memo:
                frame.memo[field] = CALENDAR_FIELDS[field.name][1](frame).astype(float)
        return [pick(frame.memo[field], rows) for field in series]


def calendar_field(name: str) -> Value:
    """Give one of `CALENDAR_FIELDS` as a parsed formula."""
    return Value(Quantity(terms.leaf(CalendarField(name)), UNITLESS), calendar=True)
