"""From a vendor's stamps to our keys: `date`, a bar's session, and `time`, its close in UTC."""

from dataclasses import dataclass
from zoneinfo import available_timezones

import numpy as np
import pandas as pd

from featurestore.errors import FeaturestoreError, unknown
from featurestore.market import calendars
from featurestore.market.calendars import ROUND_THE_CLOCK, Sessions
from featurestore.market.raw import RawBars, Stamp
from featurestore.market.symbols import implied_calendar
from featurestore.numeric.arrays import Array, Rows, changes, take

MINUTES = {"1m": 1, "5m": 5, "15m": 15, "30m": 30, "1h": 60, "1d": 1440}
MINUTE = np.timedelta64(60_000_000, "us")
NEVER = np.datetime64("NaT", "us")
MISFIT = 0.05


@dataclass(frozen=True)
class Clock:
    """How to read a source's stamps. None leaves a setting to the data."""

    calendar: str | None = None
    zone: str | None = None
    stamp: Stamp | None = None
    known: Sessions | None = None


@dataclass(frozen=True)
class Timed:
    """`time` is NaT off the calendar. `opened` is when each bar began."""

    sessions: Sessions
    date: Array
    time: Array
    opened: Array
    stamp: Stamp | None = None


def source_interval(rows: Rows, expected: str | None) -> str:
    """The spacing of rows sorted by symbol and stamp."""
    stamps = rows["stamp"][:200_000]
    steps = np.diff(stamps)[~changes(rows["symbol"][:200_000])[1:]] // MINUTE
    steps = steps[steps > 0]
    if not len(steps):
        return "1d" if (stamps == stamps.astype("M8[D]")).all() else expected or "1d"
    if steps.min() >= 20 * 60:
        if expected is None and len(steps) >= 10 and np.median(steps) >= 6 * 1440:
            raise FeaturestoreError(
                f"These bars are {np.median(steps) / 1440:.0f} days apart; export daily or finer ones."
            )
        return "1d"
    lengths, counts = np.unique(steps, return_counts=True)
    if (usual := lengths[counts.argmax()]) >= 20 * 60:
        return "1d"
    if expected and len(steps) < 10 and usual % MINUTES[expected] == 0:
        return expected
    for name, minutes in MINUTES.items():
        if minutes == usual:
            return name
    raise FeaturestoreError(f"These bars are {usual} minutes apart; export them at one of {', '.join(MINUTES)}.")


def named_calendar(symbols: list[str], plain: str | None = None) -> str | None:
    """The calendar that the symbols' spelling implies, taking plain tickers to trade on `plain`."""
    implied = {implied_calendar(symbol) or plain: symbol for symbol in symbols}
    if len(implied) > 1:
        raise FeaturestoreError(
            f"{' and '.join(list(implied.values())[:2])} trade on different calendars; "
            "build a dataset for each, or give --calendar 24/7."
        )
    return next(iter(implied))


def place(delivery: RawBars, interval: str, clock: Clock) -> Timed:
    """Put rows on a calendar: the given one, that of the symbols, or else the first that fits."""
    rows, zone, stamp = delivery.rows, clock.zone, clock.stamp
    calendar = clock.calendar or named_calendar(delivery.symbols) or delivery.layout.calendar
    sure_of_clock = interval == "1d" or bool(zone) or bool(rows["zoned"].all())
    first, last = (day.astype("M8[D]") for day in (rows["stamp"].min(), rows["stamp"].max()))
    for name in [calendar] if calendar else ["XNYS", "weekdays", "24/7"] if sure_of_clock else ["XNYS"]:
        sessions = calendars.sessions(name, first, last, clock.known)
        if interval == "1d":
            timed = _daily(rows, sessions)
        else:
            timed = _intraday(rows, sessions, MINUTES[interval] * MINUTE, zone, stamp or delivery.layout.stamp)
        off = np.isnat(timed.time) & ~np.isnan(rows["close"])
        if interval != "1d" and calendar and sure_of_clock and not off.all():
            return timed  # Bars outside regular hours are common, and are set aside.
        if off.sum() <= max(MISFIT * len(off), 3) and (calendar or _keeps_closures(timed, off, first, last)):
            return timed
    example = str(rows["stamp"][off][0].astype("M8[D]" if interval == "1d" else "M8[m]")).replace("T", " ")
    raise FeaturestoreError(
        f"{off.mean():.0%} of the bars, such as {example}, fall outside the {name} calendar; "
        f"give --calendar{'' if interval == '1d' else ' and --tz'}."
    )


def _keeps_closures(timed: Timed, off: Array, first: np.datetime64, last: np.datetime64) -> bool:
    """Whether bars avoid most of a calendar's weekends, and most of its holidays. A stray row proves nothing."""
    days = np.arange(first, last + 1)
    closed = days[timed.sessions.find(days) < 0]
    traded, holiday = np.isin(closed, timed.date[off]), np.is_busday(closed)
    return all(traded[kind].sum() <= 0.3 * kind.sum() for kind in (holiday, ~holiday))


def converted(stamps: Array, which: Array, source: str, target: str, *, late: bool = False) -> Array:
    """Stamps with some moved from one zone's clock to another's.

    A time that a clock change skips or repeats is NaT, or if `late` its later reading.
    """
    if source == target or not which.any():
        return stamps
    try:
        local = pd.DatetimeIndex(stamps[which]).tz_localize(
            source, ambiguous=False if late else "NaT", nonexistent="shift_forward" if late else "NaT"
        )
    except (KeyError, ValueError):
        raise unknown("time zone", source, sorted(available_timezones())) from None
    stamps = stamps.copy()
    stamps[which] = local.tz_convert(target).tz_localize(None).to_numpy("M8[us]")
    return stamps


def _daily(rows: Rows, sessions: Sessions) -> Timed:
    local = converted(rows["stamp"], rows["zoned"], "UTC", sessions.zone)
    date = (local.view(np.int64) // 86_400_000_000).view("M8[D]")  # Many times faster than astype.
    session = sessions.find(date)
    return Timed(sessions, date, np.append(sessions.close, NEVER)[session], sessions.open[session])


def _intraday(rows: Rows, sessions: Sessions, length: np.timedelta64, zone: str | None, stamp: Stamp | None) -> Timed:
    stamps = converted(rows["stamp"], ~rows["zoned"], zone or sessions.zone, "UTC")
    stamp = stamp or _stamp_side(stamps, sessions)
    if stamp == "start":
        session = np.searchsorted(sessions.close, stamps, side="right").clip(max=len(sessions.date) - 1)
        morning = stamps < sessions.pause[session]
        opened, time = (
            stamps,
            np.minimum(stamps + length, np.where(morning, sessions.pause[session], sessions.close[session])),
        )
        valid = time > np.where(morning, sessions.open[session], sessions.resume[session])
    else:
        stamps = np.where(
            stamps.astype("M8[m]") + MINUTE - stamps <= MINUTE // 60, stamps.astype("M8[m]") + MINUTE, stamps
        )
        session = np.searchsorted(sessions.close, stamps).clip(max=len(sessions.date) - 1)
        begins = np.where(stamps <= sessions.pause[session], sessions.open[session], sessions.resume[session])
        valid = stamps >= begins
        time = np.where(stamps == begins, stamps + length, stamps)  # An opening auction joins the first bar.
        opened = time - length
    valid &= stamps == stamps.astype("M8[m]")
    date = np.where(valid, sessions.date[session], rows["stamp"].astype("M8[D]"))
    return Timed(sessions, date, np.where(valid, time, NEVER), opened, stamp)


def _stamp_side(stamps: Array, sessions: Sessions) -> Stamp:
    """End-stamped bars reach the close. With no sign of that, `start` is safe: it can only make a bar later."""
    if sessions.name in ROUND_THE_CLOCK:
        return "start"
    lunch = sessions.pause < sessions.close
    if np.isin(sessions.pause[lunch], stamps).sum() > 2 * np.isin(sessions.resume[lunch], stamps).sum():
        return "end"
    at_open, at_close = (np.isin(edge, stamps).sum() for edge in (sessions.open, sessions.close))
    if at_close > at_open / 2 and at_open > at_close / 2:
        raise FeaturestoreError(
            "Bars stand at both the open and the close, so either end may be stamped; give --stamp start or end."
        )
    return "end" if at_close > at_open / 2 else "start"


def resample(rows: Rows, sessions: Sessions, interval: str) -> Rows:
    """Join sorted rows into bars of `interval`. A symbol's first and last bar are left out if incomplete."""
    session = sessions.find(rows["date"])
    begins, ends = sessions.open[session], sessions.close[session]
    if interval != "1d":
        morning, length = rows["time"] <= sessions.pause[session], MINUTES[interval] * MINUTE
        begins = np.where(morning, begins, sessions.resume[session])
        begins = begins + (rows["time"] - MINUTE - begins) // length * length
        ends = np.minimum(begins + length, np.where(morning, sessions.pause[session], ends))
    bars = join(rows, changes(rows["symbol"], ends))
    first = np.flatnonzero(changes(rows["symbol"], ends))
    edge = changes(bars["symbol"])
    ragged = (edge & (bars["opened"] > begins[first])) | (np.roll(edge, -1) & (bars["time"] < ends[first]))
    return take(bars | {"time": ends[first]}, ~ragged)


def join(rows: Rows, first: Array) -> Rows:
    """One bar from each run of rows that begins where `first` is true."""
    starts = np.flatnonzero(first)
    lasts = np.append(starts[1:], len(first)) - 1
    folds: dict[str, np.ufunc] = {"high": np.maximum, "low": np.minimum, "split": np.multiply}
    folds |= dict.fromkeys(("volume", "amount", "dividend"), np.add)
    return {
        name: folds[name].reduceat(values, starts)
        if name in folds
        else values[starts if name in ("open", "opened", "pre_close") else lasts]
        for name, values in rows.items()
    }


def bar_closes(sessions: Sessions, interval: str) -> Array:
    """The closing time of every bar that the calendar has room for."""
    if interval == "1d":
        return sessions.close
    length = MINUTES[interval] * MINUTE
    begins = np.column_stack([sessions.open, sessions.resume]).ravel()
    ends = np.column_stack([sessions.pause, sessions.close]).ravel()
    counts = -((begins - ends) // length)
    within = np.arange(1, counts.sum() + 1) - np.repeat(np.cumsum(counts) - counts, counts)
    return np.minimum(np.repeat(begins, counts) + within * length, np.repeat(ends, counts))
