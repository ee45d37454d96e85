"""From a vendor's stamps to our keys: `date`, a bar's session, and `time`, its close in UTC."""

from dataclasses import dataclass
from zoneinfo import available_timezones

import numpy as np
import pandas as pd

from featurestore.errors import FeaturestoreError, unknown
from featurestore.market.calendars import ROUND_THE_CLOCK, Sessions
from featurestore.market.raw import Stamp
from featurestore.numeric.arrays import Array, Rows, changes

MINUTES = {"1m": 1, "5m": 5, "15m": 15, "30m": 30, "1h": 60, "1d": 1440, "1w": 7 * 1440, "1mo": 31 * 1440}
MINUTE = np.timedelta64(60_000_000, "us")
DAY = 1440 * MINUTE
NEVER = np.datetime64("NaT", "us")
FEW_STEPS = 10
# The days between two weekly or monthly bars, which holidays and weekends can move.
SPACINGS = {"1w": (5, 9), "1mo": (25, 36)}


@dataclass(frozen=True)
class Timed:
    """Some rows on one calendar.

    Attributes
    ----------
    date, time, opened : numpy.ndarray
        Each bar's session, its close and its start. `time` is NaT where the market was closed.
    stamp : str or None
        Which end of a bar the stamps mark, if the rows or the user have shown it.
    day_start : int or None
        For daily bars that are stamped with a time, the minutes from UTC midnight of a bar's date to its stamp.
    unfinished : numpy.ndarray of bool or None
        For weekly and monthly bars, those whose stamps show that they cover only a part of their period.
    """

    date: Array
    time: Array
    opened: Array
    stamp: Stamp | None = None
    day_start: int | None = None
    unfinished: Array | None = None


def is_intraday(interval: str | None) -> bool:
    """Whether bars of an interval are shorter than a day."""
    return MINUTES[interval or "1d"] < MINUTES["1d"]


def source_interval(rows: Rows, expected: str | None, *, trust_spacing: bool = False) -> str:
    """The spacing of rows sorted by symbol and stamp. Too few rows to show it are taken to have the `expected` one.

    Rows a week or a month apart are sparse bars of the `expected` length, unless `trust_spacing`.
    """
    stamps = rows["stamp"][:200_000]
    steps = np.diff(stamps)[~changes(rows["symbol"][:200_000])[1:]] // MINUTE
    steps = steps[steps > 0]
    if not len(steps):
        return expected or "1d"
    for name, (least, most) in SPACINGS.items():
        if expected == name and np.median(steps) >= (least - 3) * 1440:
            return name
        enough = len(steps) >= (FEW_STEPS if expected else 3) and (trust_spacing or not expected)
        if enough and ((least * 1440 <= steps) & (steps <= most * 1440)).mean() >= 0.8:
            return name
    expected = None if expected in SPACINGS else expected
    lengths, counts = np.unique(steps, return_counts=True)
    if (
        expected
        and (len(steps) < FEW_STEPS or MINUTES[expected] in lengths)
        and not (lengths % MINUTES[expected]).any()
    ):
        return "1d" if (stamps == dates_of(stamps)).all() else expected
    if (usual := lengths[counts.argmax()]) >= 20 * 60:
        if expected is None and len(steps) >= FEW_STEPS and np.median(steps) >= 6 * 1440:
            raise FeaturestoreError(
                f"These bars are {np.median(steps) / 1440:.0f} days apart; export monthly, weekly, daily or finer ones."
            )
        return "1d"
    for name, minutes in MINUTES.items():
        if minutes == usual:
            return name
    raise FeaturestoreError(
        f"These bars are {usual} minutes apart; export them at one of {', '.join(list(MINUTES)[:6])}."
    )


def dates_of(stamps: Array) -> Array:
    """The dates of stamps in microseconds. This is many times faster than `astype`."""
    return (stamps.view(np.int64) // 86_400_000_000).view("M8[D]")


def in_utc(rows: Rows, zone: str, *, late: bool = False) -> Array:
    """Each row's stamp as a UTC instant. Stamps that name no zone are on the clock of `zone`."""
    unzoned = np.isnan(rows["offset"])
    stamps = rows["stamp"] if unzoned.all() else rows["stamp"] - np.nan_to_num(rows["offset"]).astype(np.int64) * MINUTE
    return converted(stamps, unzoned, zone, "UTC", late=late)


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
    except KeyError, ValueError:
        raise unknown("time zone", source, sorted(available_timezones())) from None
    stamps = stamps.copy()
    stamps[which] = local.tz_convert(target).tz_localize(None).to_numpy("M8[us]")
    return stamps


def place_daily(rows: Rows, sessions: Sessions, zone: str | None, stamp: Stamp | None, day_start: int | None) -> Timed:
    """Give each daily bar its session, in whatever zone it is stamped.

    A plain date is the session. Stamps with a time are all about one distance from their sessions' dates, which is
    the settled `day_start` while they keep to it. Rounding to that distance makes clock changes harmless.
    """
    written = dates_of(rows["stamp"])
    at_midnight = rows["stamp"] == written
    round_the_clock = sessions.name in ROUND_THE_CLOCK
    if at_midnight.all() and np.isnan(rows["offset"]).all() and not (zone and round_the_clock):
        session = sessions.find(written)
        return Timed(written, np.append(sessions.close, NEVER)[session], sessions.open[session])
    instants = in_utc(rows, zone or sessions.zone, late=True)
    minute = _usual_minute(instants)
    if day_start is None or abs((minute - day_start + 720) % 1440 - 720) > 240:
        guess = _likely_day_start(instants, minute, written if at_midnight.mean() > 0.4 else None, sessions, stamp)
        day_start = _fitting_day_start(instants, guess, sessions)
    date = dates_of(instants - day_start * MINUTE + DAY // 2)
    session = sessions.find(date)
    time = np.append(sessions.close, NEVER)[session]
    if round_the_clock:
        # A day that starts after UTC midnight also ends after it, and lasts 25 hours when the clocks go back.
        length = DAY + 60 * MINUTE * (day_start > 0) if stamp != "end" and day_start < 720 else 0 * DAY
        time = np.maximum(time, instants + length)
    return Timed(date, time, sessions.open[session], day_start=day_start)


def _usual_minute(instants: Array) -> int:
    """The commonest minute of the UTC day."""
    return int(np.bincount(instants.view(np.int64) // 60_000_000 % 1440).argmax())


def _likely_day_start(
    instants: Array, minute: int, written: Array | None, sessions: Sessions, stamp: Stamp | None
) -> int:
    """Read the stamps as midnights of the dates `written`, as times within a session, or as midnights elsewhere."""

    def distance(dates: Array) -> int:
        days = (instants - minute * MINUTE - dates + DAY // 2) // DAY
        return minute + 1440 * int(np.median(days))

    if sessions.name in ROUND_THE_CLOCK:
        start = distance(written) if written is not None else minute - 1440 * (720 <= minute < 1439)
        return start + 1440 * (stamp == "end" and start < 720)
    session = sessions.close.searchsorted(instants - 60 * MINUTE).clip(max=len(sessions.date) - 1)
    at_close = np.abs(instants - sessions.close[session]) <= 5 * MINUTE
    if written is not None and at_close.mean() <= 0.5:
        return distance(written)
    local = converted(instants, np.ones(len(instants), bool), "UTC", sessions.zone)
    # From six hours before the exchange's midnight, a stamp is more likely the coming day's midnight somewhere else.
    in_session = (instants >= sessions.open[session] - 60 * MINUTE).mean() > 0.5
    return distance(dates_of(local if in_session else local + 360 * MINUTE))


def _fitting_day_start(instants: Array, guess: int, sessions: Sessions) -> int:
    """The guess, unless a day more or less takes the bars off the days on which the market was closed."""

    def misfits(day_start: int) -> int:
        return int((sessions.find(dates_of(np.unique(instants) - day_start * MINUTE + DAY // 2)) < 0).sum())

    other = min((guess - 1440, guess + 1440), key=misfits)
    return other if misfits(guess) > max(4 * misfits(other), 1) else guess


def place_intraday(rows: Rows, sessions: Sessions, interval: str, zone: str | None, stamp: Stamp | None) -> Timed:
    """Give each bar that is shorter than a day its session and its close.

    Without a `stamp`, the bars at the sessions' edges show which end is stamped. If they do not, the start is
    assumed, since that can only make a bar later.
    """
    stamps, length = in_utc(rows, zone or sessions.zone), MINUTES[interval] * MINUTE
    stamp = stamp or stamped_end(stamps, sessions, length)
    if stamp == "end":
        whole = stamps.astype("M8[m]") + MINUTE
        stamps = np.where(whole - stamps <= MINUTE // 60, whole, stamps)  # 09:30:59.999 is 09:31.
        session = np.searchsorted(sessions.close, stamps).clip(max=len(sessions.date) - 1)
        begins = np.where(stamps <= sessions.pause[session], sessions.open[session], sessions.resume[session])
        valid = stamps >= begins
        time = np.where(stamps == begins, stamps + length, stamps)  # An opening auction joins the first bar.
        opened = time - length
    else:
        session = np.searchsorted(sessions.close, stamps, side="right").clip(max=len(sessions.date) - 1)
        morning = stamps < sessions.pause[session]
        opened = stamps
        time = np.minimum(stamps + length, np.where(morning, sessions.pause[session], sessions.close[session]))
        valid = time > np.where(morning, sessions.open[session], sessions.resume[session])
    valid &= stamps == stamps.astype("M8[m]")
    local = converted(stamps, ~valid, "UTC", sessions.zone)
    date = np.where(valid, sessions.date[session], dates_of(np.where(np.isnat(local), rows["stamp"], local)))
    return Timed(date, np.where(valid, time, NEVER), opened, stamp)


def stamped_end(stamps: Array, sessions: Sessions, length: np.timedelta64) -> Stamp | None:
    """Which end of their bars some UTC stamps mark, or None if they do not reach a session's close or break."""
    if sessions.name in ROUND_THE_CLOCK:
        return "end" if (stamps - stamps.astype("M8[m]") >= 59 * MINUTE // 60).mean() > 0.5 else None

    def count(edges: Array) -> int:
        return int(np.isin(edges, stamps).sum())

    lunch = sessions.pause < sessions.close
    if count(sessions.pause[lunch]) > 2 * count(sessions.resume[lunch]):
        return "end"
    at_open, at_close = count(sessions.open), count(sessions.close)
    if at_close > at_open / 2 and at_open > at_close / 2:
        raise FeaturestoreError(
            "Bars stand at both the open and the close, so either end may be stamped; give --stamp start or end."
        )
    if at_close > at_open / 2:
        return "end"
    last_bars = sessions.open + (sessions.close - sessions.open - MINUTE) // length * length
    return "start" if count(last_bars) or count(sessions.resume[lunch]) else None


def bar_closes(sessions: Sessions, interval: str) -> Array:
    """The closing time of every bar that the calendar has room for."""
    if not is_intraday(interval):
        return sessions.close
    length = MINUTES[interval] * MINUTE
    begins = np.column_stack([sessions.open, sessions.resume]).ravel()
    ends = np.column_stack([sessions.pause, sessions.close]).ravel()
    counts = -((begins - ends) // length)
    within = np.arange(1, counts.sum() + 1) - np.repeat(np.cumsum(counts) - counts, counts)
    return np.minimum(np.repeat(begins, counts) + within * length, np.repeat(ends, counts))
