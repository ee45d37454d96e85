"""What the dataset and the user say about a source's rows, before those are looked at."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from featurestore.market import calendars
from featurestore.market.calendars import Sessions
from featurestore.market.members import ALWAYS
from featurestore.market.raw import SeriesKind, Stamp
from featurestore.numeric.arrays import Rows


@dataclass(frozen=True)
class Target:
    """What the dataset and the user say about the rows to be screened. None leaves a setting to the data.

    Attributes
    ----------
    sessions : callable
        Gives a named calendar's sessions between two dates.
    interval, start, end
        The dataset's interval, and the dates that it covers.
    calendar, zone, stamp : str or None
        The user's `--calendar`, `--tz` and `--stamp` for this source.
    usual_zone, usual_stamp : str or None
        The recipe's, which serve a source that has none of its own and has settled none.
    stored : Mapping[str, str]
        The calendar of each symbol that already has bars.
    has_volume, last_date : callable
        Whether a symbol's stored bars have any volume, and the date of the last one.
    stored_bars : callable
        A symbol's stored bars, or None.
    series : {"price", "rate"} or None
        The user's `--series` for this source.
    kept : tuple of str
        The names of the other columns that the dataset keeps.
    """

    sessions: Callable[[str, np.datetime64, np.datetime64], Sessions] = calendars.sessions
    interval: str | None = None
    start: np.datetime64 | None = None
    end: np.datetime64 | None = None
    calendar: str | None = None
    zone: str | None = None
    stamp: Stamp | None = None
    usual_zone: str | None = None
    usual_stamp: Stamp | None = None
    stored: Mapping[str, str] = field(default_factory=dict)
    has_volume: Callable[[str], bool] = lambda symbol: False
    last_date: Callable[[str], np.datetime64] = lambda symbol: ALWAYS
    stored_bars: Callable[[str], Rows | None] = lambda symbol: None
    series: SeriesKind | None = None
    kept: tuple[str, ...] = ()
