"""Place each bar of a version on its symbol's calendar, and in the universe."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from featurestore.datasets.rows import BarRows
from featurestore.errors import FeaturestoreError, unknown
from featurestore.market import members, timing
from featurestore.market.calendars import Sessions, SymbolCalendars
from featurestore.market.symbols import canonical
from featurestore.numeric.arrays import Array, ages, changes
from featurestore.store.manifest import KEYS
from featurestore.store.parts import read_parts

if TYPE_CHECKING:
    from featurestore.numeric.sections import Sections

FEWEST_IN_OUTAGE = 3


class BarIndex(BarRows):
    """The rows of one version, with their calendars and membership.

    Time is counted in three ways, which agree when all symbols share one calendar:

    - `step` counts the bars of the symbol's own calendar. Horizons and embargoes count steps.
    - `moment` numbers the exact times at which bars became known. A cross-section is the rows of one moment, so it
      never holds a bar that was not yet known.
    - `period` numbers the session dates of daily bars, whatever their calendars, for statistics of past results.
    """

    @cached_property
    def age(self) -> Array:
        """How many earlier bars each row's listing has."""
        return ages(changes(self.symbol, self.bars("listing")))

    @cached_property
    def membership(self) -> tuple[list[members.MembershipInterval], dict[str, str]]:
        """The universe's membership intervals, and each symbol's sector."""
        return members.from_table(read_parts(self.store, self.manifest.table("members").parts))

    @cached_property
    def member(self) -> Array:
        """Whether each row's symbol was in the universe on its date."""
        return members.is_member(self.membership[0], self.symbols, {"symbol": self.symbol, "date": self.date})

    @cached_property
    def calendars(self) -> list[Sessions]:
        """The sessions of every calendar, the main one first."""
        stored = SymbolCalendars.read(
            self.manifest.market, lambda name: read_parts(self.store, self.manifest.table(name).parts)
        )
        return list(stored.by_name.values())

    @property
    def sessions(self) -> Sessions:
        """The sessions of the dataset's main calendar."""
        return self.calendars[0]

    @cached_property
    def calendar_number(self) -> Array:
        """For each symbol, the position of its calendar in `calendars`."""
        names, own = [sessions.name for sessions in self.calendars], self.manifest.market.get("calendars", {})
        return np.array([names.index(own.get(symbol, names[0])) for symbol in self.symbols], np.int16)

    def calendar_of(self, code: int) -> Sessions:
        """Give the sessions of the symbol at a position in `symbols`."""
        return self.calendars[int(self.calendar_number[code])]

    def by_calendar(self, codes: Array) -> Iterator[tuple[int, Array | slice]]:
        """Group some symbols' positions by calendar. Yields each calendar's number and a selection from `codes`."""
        if len(self.calendars) == 1:
            yield 0, slice(None)
            return
        numbers = self.calendar_number[codes]
        for number in np.unique(numbers).tolist():
            yield number, numbers == number

    @cached_property
    def grids(self) -> list[Array]:
        """For each calendar, the closing time of every bar that it has room for, whether traded or not."""
        return [timing.bar_closes(sessions, self.manifest.market["interval"]) for sessions in self.calendars]

    @property
    def grid(self) -> Array:
        """The bar times of the main calendar."""
        return self.grids[0]

    @cached_property
    def step(self) -> Array:
        """Each row's position among the bar times of its own calendar."""
        step, daily = np.empty(len(self), np.int32), not timing.is_intraday(self.manifest.market["interval"])
        for number, which in self.by_calendar(self.symbol):
            sessions, grid = self.calendars[number], self.grids[number]
            step[which] = sessions.find(self.date[which]) if daily else grid.searchsorted(self.time[which])
        return step

    def step_time(self, rows: Array, steps: Array) -> Array:
        """Give, for each row, the UTC time of one step of its calendar, or NaT past the calendar's end.

        A series whose bars become known after their sessions close, as some round-the-clock ones do, keeps that delay.
        """
        times = np.empty(len(rows), "M8[us]")
        for number, which in self.by_calendar(self.symbol[rows]):
            grid, own = self.grids[number], rows[which]
            delay = np.maximum(self.time[own] - grid.take(self.step[own], mode="clip"), np.timedelta64(0, "us"))
            closes = grid.take(steps[which], mode="clip") + delay
            times[which] = np.where(steps[which] < len(grid), closes, np.datetime64("NaT", "us"))
        return times

    @property
    def moments(self) -> Array:
        """Sorted UTC times, among which is the time of every row."""
        return self._moments[0]

    @property
    def moment(self) -> Array:
        """The position of each row's time in `moments`."""
        return self._moments[1]

    @cached_property
    def period(self) -> Array:
        """For daily bars, the position of each row's date among all calendars' dates. Otherwise its `moment`."""
        if len(self.calendars) == 1:
            return self.step
        if timing.is_intraday(self.manifest.market["interval"]):
            return self.moment
        dates = np.unique(np.concatenate([sessions.date for sessions in self.calendars]))
        return dates.searchsorted(self.date).astype(np.int32)

    @cached_property
    def sections(self) -> "Sections":
        """The members of each moment."""
        from featurestore.numeric.sections import Sections

        return Sections(np.where(self.member, self.moment, -1))

    @property
    def known_until(self) -> Array:
        """For each row, the last step up to which its listing's bars have arrived.

        A listing that has no bar on a step up to this one was halted or delisted. About later steps, nothing is known.
        """
        first, _, until = self._listings
        return np.repeat(until, np.diff(first, append=len(self)))

    def newest(self) -> Array:
        """Find the members' rows at each calendar's latest bar time.

        Later bars of an index, or of a symbol that was never a member, do not count. A calendar is left out if its next
        bar was due by the latest time of another, since its bars are then out of date.
        """
        last = self._listings[1][self._sets_pace]
        if not len(last):
            return last
        candidates = np.flatnonzero(self.member & (self.time <= self.time[last].max()))
        found = [candidates[:0]]
        for _, which in self.by_calendar(self.symbol[candidates]):
            rows = candidates[which]
            rows = rows[self.time[rows] == self.time[rows].max(initial=self.time.min())]
            found.append(rows[~(self.step_time(rows, self.step[rows] + 1) <= self.time[last].max())])
        return np.sort(np.concatenate(found))

    def keys(self, rows: Array | slice) -> pd.MultiIndex:
        """Make a pandas index of some rows' symbols and UTC times."""
        levels = [pd.Index(self.symbols, dtype="str"), pd.DatetimeIndex(self.moments, tz="UTC")]
        return pd.MultiIndex(levels, [self.symbol[rows], self.moment[rows]], names=KEYS[:2], verify_integrity=False)

    def timestamps(self, rows: Array) -> Array:
        """Give some rows' times as an array of `pd.Timestamp` in UTC. Unlike datetime64, these keep their zone."""
        return self._timestamps.take(self.moment.take(rows))

    def code(self, symbol: str) -> int:
        """Find a symbol's position in `symbols`, however it is spelled."""
        if (spelled := canonical(symbol)) not in self.symbols:
            raise unknown("symbol", symbol, self.symbols, self.manifest.ref)
        return self.symbols.index(spelled)

    def lacks(self, what: str, pipelines: str) -> FeaturestoreError:
        """Make the error for an input whose table was not built, with the command that builds it."""
        wanted = ",".join(dict.fromkeys([*self.manifest.recipe["pipelines"], *pipelines.split(",")]))
        return FeaturestoreError(
            f"{self.manifest.ref} has no {what}; run `featurestore build --name "
            f"{self.manifest.name} --pipelines {wanted}`."
        )

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        if len(self.calendars) == 1 and (self.grid.take(self.step, mode="clip") == self.time).all():
            return self.grid, self.step
        moment, moments = pd.factorize(self.time.view(np.int64), sort=True)
        return moments.view("M8[us]"), moment.astype(np.int32)

    @cached_property
    def _timestamps(self) -> Array:
        used = slice(self.moment.min(), self.moment.max() + 1)
        stamps = np.empty(len(self.moments), object)
        stamps[used] = pd.DatetimeIndex(self.moments[used], tz="UTC").to_numpy(object)
        return stamps

    @cached_property
    def _sets_pace(self) -> Array:
        """Whether each listing shows how far the bars have arrived: it was a member, and is no index such as ^GSPC."""
        first = np.flatnonzero(self.age == 0)
        member = np.logical_or.reduceat(self.member, first)
        traded = member & ~np.array([name.startswith("^") for name in self.symbols])[self.symbol[first]]
        return traded if traded.any() else member

    @cached_property
    def _listings(self) -> tuple[Array, Array, Array]:
        """Each listing's first row, its last row, and the step up to which its bars have arrived."""
        first = np.flatnonzero(self.age == 0)
        last = np.append(first[1:], len(self)) - 1
        until = self.step[last]
        for _, which in self.by_calendar(self.symbol[first]):
            until[which] = _arrived_until(self.step[first[which]], until[which], self._sets_pace[which])
        return first, last, until


def _arrived_until(first: Array, last: Array, member: Array) -> Array:
    """Tell listings that ended from listings whose later bars have not arrived, from their first and last steps.

    Bars have arrived up to the members' latest step, whatever an index has beyond it. When most members stop on one
    step, their source has stopped: companies are not delisted all at once.
    """
    if not member.any():
        return np.full_like(last, last.max())
    starts, ends = np.sort(first[member]), np.sort(last[member])
    ended_before = ends.searchsorted(last, side="left")
    stopping = ends.searchsorted(last, side="right") - ended_before
    trading = starts.searchsorted(last, side="right") - ended_before
    outage = (stopping >= FEWEST_IN_OUTAGE) & (2 * stopping > trading)
    return np.where(outage, last, np.maximum(last, ends[-1]))
