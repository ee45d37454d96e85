"""Trading sessions: any calendar of exchange_calendars, and the two round-the-clock ones."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from featurestore.errors import FeaturestoreError, unknown
from featurestore.numeric.arrays import DAY, Array

TIMES = ("open", "pause", "resume", "close")
ROUND_THE_CLOCK = ("24/7", "weekdays")


@dataclass(frozen=True)
class Sessions:
    """The trading sessions of one calendar.

    Attributes
    ----------
    name : str
        The calendar's name, such as "XNYS".
    zone : str
        The time zone of its exchange.
    date : ndarray of datetime64, shape (sessions,)
        Each session's date, in order.
    open, close : ndarray of datetime64, shape (sessions,)
        When trading starts and ends, in UTC.
    pause, resume : ndarray of datetime64, shape (sessions,)
        When the midday break starts and ends, in UTC. With no break, both equal `close`.
    """

    name: str
    zone: str
    date: Array
    open: Array
    pause: Array
    resume: Array
    close: Array

    def find(self, dates: Array) -> Array:
        """Each date's session number, or -1 on a closed day."""
        days = (self.date - self.date[0]).astype(np.int64)
        table = np.full(days[-1] + 3, -1, np.int32)
        table[days + 1] = np.arange(len(days))
        return table.take(dates.view(np.int64) - self.date[0].astype(np.int64) + 1, mode="clip")


def to_table(found: Sessions) -> pa.Table:
    return pa.table(
        {"date": found.date} | {name: pa.array(getattr(found, name), pa.timestamp("us", "UTC")) for name in TIMES}
    )


def from_table(table: pa.Table, name: str, zone: str) -> Sessions:
    return Sessions(name, zone, *(table[column].to_numpy() for column in ("date", *TIMES)))


def now() -> np.datetime64:
    return np.datetime64("now", "us")


def sessions(name: str, first: np.datetime64, last: np.datetime64, known: Sessions | None = None) -> Sessions:
    """The sessions of whole years that cover two dates with room to spare, where the calendar reaches that far.

    They are cut from `known` if it has those years, since making an exchange's calendar is slow.
    """
    begin, end = ((day + spare * DAY).astype("M8[Y]") for day, spare in ((first, -10), (last, 10)))
    if (
        known
        and known.name == name
        and known.date[0].astype("M8[Y]") <= begin
        and end <= known.date[-1].astype("M8[Y]")
    ):
        span = slice(*known.date.searchsorted(np.array([begin, end + np.timedelta64(1, "Y")], "M8[D]")))
        return replace(known, **{column: getattr(known, column)[span] for column in ("date", *TIMES)})
    found = _years(name, int(str(begin)), int(str(end)))
    if last.astype("M8[Y]") > found.date[-1].astype("M8[Y]"):
        raise FeaturestoreError(
            f"The {name} calendar ends on {found.date[-1]}; run `pip install --upgrade exchange_calendars`."
        )
    return found


def last_close(name: str) -> tuple[np.datetime64, np.datetime64]:
    """The date and closing time of the latest finished session."""
    today = now().astype("M8[D]")
    recent = sessions(name, today - 30 * DAY, today)
    index = np.searchsorted(recent.close, now(), side="right") - 1
    return recent.date[index], recent.close[index]


@lru_cache(maxsize=16)
def _years(name: str, first: int, last: int) -> Sessions:
    if name in ROUND_THE_CLOCK:
        date = np.arange(np.datetime64(f"{first:04}-01-01"), np.datetime64(f"{last + 1:04}-01-01"))
        date = date[np.is_busday(date)] if name == "weekdays" else date
        close = (date + DAY).astype("M8[us]")
        return Sessions(name, "UTC", date, date.astype("M8[us]"), close, close, close)

    import exchange_calendars
    import pandas as pd

    if name not in (names := exchange_calendars.get_calendar_names()):
        raise unknown("calendar", name, ["XNYS", "XSHG", *ROUND_THE_CLOCK, *names])
    start, end = pd.Timestamp(first, 1, 1), pd.Timestamp(last, 12, 31)
    try:
        calendar = exchange_calendars.get_calendar(name, start=start, end=end)
    except ValueError:  # Some calendars list their holidays for a fixed span.
        bounded = exchange_calendars.get_calendar(name)
        end = min(end, bounded.bound_max() or end)
        start = min(max(start, bounded.bound_min() or start), end - pd.Timedelta(days=364))
        calendar = exchange_calendars.get_calendar(name, start=start, end=end)
    schedule = calendar.schedule
    times = [
        schedule[column].fillna(schedule["close"]).to_numpy("M8[us]")
        for column in ("open", "break_start", "break_end", "close")
    ]
    return Sessions(name, str(calendar.tz), schedule.index.to_numpy("M8[D]"), *times)


def other_sessions_table(others: Iterable[Sessions]) -> pa.Table:
    """The sessions of several calendars, as the table `other_sessions` stores them."""
    return pa.concat_tables(
        to_table(found)
        .add_column(0, "zone", pa.repeat(found.zone, len(found.date)))
        .add_column(0, "calendar", pa.repeat(found.name, len(found.date)))
        for found in others
    )


@dataclass(frozen=True)
class SymbolCalendars:
    """The calendars of one version. Most symbols trade on `main`, and `names` gives the calendar of each other one.

    Examples
    --------
    >>> found = SymbolCalendars.read(manifest.market, lambda name: read_parts(store, manifest.table(name).parts))
    >>> found.of("^GSPC").zone
    'America/New_York'
    """

    main: Sessions
    others: Mapping[str, Sessions] = field(default_factory=dict)
    names: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, market: Mapping[str, Any], read_table: Callable[[str], pa.Table]) -> "SymbolCalendars":
        """From a manifest's `market`, and a function that reads one of that version's tables by name."""
        names, others = market.get("calendars", {}), {}
        if names:
            table = read_table("other_sessions")
            for name in sorted(set(names.values())):
                own = table.filter(table["calendar"].to_numpy() == name)
                others[name] = from_table(own, name, own["zone"][0].as_py())
        return cls(from_table(read_table("sessions"), market["calendar"], market["zone"]), others, names)

    @property
    def by_name(self) -> dict[str, Sessions]:
        """Every calendar, with the main one first."""
        return {self.main.name: self.main, **self.others}

    def of(self, symbol: str) -> Sessions:
        """The sessions on which a symbol trades."""
        return self.others[self.names[symbol]] if symbol in self.names else self.main
