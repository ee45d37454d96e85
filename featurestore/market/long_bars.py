"""Weekly and monthly bars from a source. Whichever day stamps one, it is known at its period's last close."""

import numpy as np

from featurestore.errors import FeaturestoreError
from featurestore.market import timing
from featurestore.market.calendars import Sessions
from featurestore.market.periods import LONG_INTERVALS, SUNDAY, by_period, first_days, weekdays
from featurestore.market.raw import Stamp
from featurestore.market.timing import NEVER, Timed
from featurestore.numeric.arrays import Array, Rows

FEW_BARS = 3


def place_long(
    rows: Rows, sessions: Sessions, interval: str, zone: str | None, stamp: Stamp | None
) -> tuple[Sessions, Timed]:
    """Give each weekly or monthly bar the date and the close of its period's last session.

    Parameters
    ----------
    rows : Rows
        As in `RawBars`.
    sessions : Sessions
        The daily sessions.
    interval : {"1w", "1mo"}
    zone, stamp : str or None
        The clock of times that name no zone, and which end of a bar the stamps are known to mark.

    Returns
    -------
    periods : Sessions
        One session for each week or month.
    timed : Timed
    """
    periods, dates = by_period(sessions, interval), _local_dates(rows, sessions, zone)
    sunday = (weekdays(dates) == SUNDAY) & (sessions.find(dates) < 0) & (interval == "1w")
    if sunday.mean() > 0.5 and stamp is None:
        raise FeaturestoreError(
            "These weekly bars are dated on Sundays, which may begin or end their weeks; give --stamp start or end. "
            "Those of pandas' resample are stamped at their end."
        )
    dates = dates + (sunday & (stamp == "start")).astype(np.int64)
    labels, own = first_days(periods.date, sessions, interval), first_days(dates, sessions, interval)
    period = labels.searchsorted(own).clip(max=len(labels) - 1)
    traded = labels[period] == own
    first_sessions = sessions.date[sessions.open.searchsorted(periods.open)]
    at_start, at_end = dates <= first_sessions[period], dates >= periods.date[period]
    if len(dates) >= FEW_BARS and (at_start | at_end).mean() < 0.5 and stamp != "end":
        word = LONG_INTERVALS[interval]
        raise FeaturestoreError(
            f"These bars are dated in the middle of a {word}, as on {dates[(at_start | at_end).argmin()]}; export "
            f"calendar {word}s, or give --stamp end if each bar ends on its date."
        )
    if stamp is None and at_start.sum() != at_end.sum():
        stamp = "start" if at_start.sum() > at_end.sum() else "end"
    # Where the other bars are dated on their last day, the newest one's earlier date shows that it is not finished.
    partial = ~at_end & (dates == dates.max()) & (stamp == "end") & (len(dates) < FEW_BARS or at_end.mean() >= 0.5)
    date, time = np.where(traded, periods.date[period], dates), np.where(traded, periods.close[period], NEVER)
    return periods, Timed(date, time, periods.open[period], stamp, unfinished=partial & traded)


def _local_dates(rows: Rows, sessions: Sessions, zone: str | None) -> Array:
    """A stamp at midnight gives its date as written. Any other is read on the exchange's clock."""
    written = timing.dates_of(rows["stamp"])
    if (rows["stamp"] == written).all():
        return written
    instants = timing.in_utc(rows, zone or sessions.zone, late=True)
    local = timing.converted(instants, np.ones(len(instants), bool), "UTC", sessions.zone)
    return np.where(rows["stamp"] == written, written, timing.dates_of(local))
