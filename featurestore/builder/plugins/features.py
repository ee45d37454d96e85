"""Numeric features, and the frame of bars that they are computed on."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Protocol

import numpy as np
import pyarrow as pa

from featurestore.builder.plugins.carry import Carry
from featurestore.builder.plugins.requirements import Reference, Requirements
from featurestore.errors import FeaturestoreError
from featurestore.market.members import MembershipInterval, is_member
from featurestore.market.schedule import BarSchedule
from featurestore.numeric.arrays import Array, Rows, ages, changes, runs
from featurestore.store.manifest import Column, Unit

Scope = Literal["symbol", "date"]
Degree = tuple[float, float]
# Each unit's power of price and of shares.
DEGREES: dict[Unit, Degree] = {"price": (1, 0), "shares": (0, 1), "none": (0, 0)}


class CrossSection(Hashable, Protocol):
    """A statistic across the members at each time, such as a rank.

    Its `level` is one more than that of any cross-section in its input. A large build computes it ahead and puts the
    result in `Frame.memo`, where the pipeline must look first.
    """

    @property
    def level(self) -> int: ...

    @property
    def width(self) -> int:
        """How many series it is computed from."""

    def inputs(self, sections: Sequence[Any], frame: "Frame", rows: Array) -> Array:
        """Compute the series of several cross-sections of its kind, with shape (sum of their widths, rows)."""

    def statistics(self, sections: Sequence[Any], frame: "Frame", peers: Array, inputs: Array) -> Iterable[Array]:
        """Each one's values at `peers`, which are all the members' rows at some times."""


@dataclass(frozen=True)
class CrossSectionNeeds:
    """A promise that something reads other symbols only through these cross-sections, or by naming them.

    With that promise, a large build can compute it one bucket of symbols at a time. `lagged` is true if it may read a
    cross-section at an earlier time than its own.
    """

    sections: tuple[CrossSection, ...] = ()
    lagged: bool = False

    @classmethod
    def of(cls, parts: Iterable["CrossSectionNeeds | None"], *, lagged: bool = False) -> "CrossSectionNeeds | None":
        """Combine several promises. The result is None if any part makes none."""
        listed = list(parts)
        if len(known := [part for part in listed if part]) < len(listed):
            return None
        sections = tuple(dict.fromkeys(section for part in known for section in part.sections))
        return cls(sections, bool(sections) and (lagged or any(part.lagged for part in known)))


@dataclass(frozen=True)
class Feature:
    """A series of numbers with a value for each bar, computed on demand from other features.

    Parameters
    ----------
    name, definition : str
        Its name, and one line that says what it is.
    compute : callable
        Takes a `Frame` and returns float64 of shape (rows,), in adjusted units, with NaN where there is no value.
    inputs : tuple of str
        The features that `compute` reads.
    unit : {"none", "price", "shares"}
        The unit of its values.
    lookback : int or None
        How many earlier rows of its inputs it reads. None means all of them.
    scope : {"symbol", "date"}
        `date` if it reads other symbols.
    neutral : float, optional
        The value that stands in for a zero divisor where a consumer cannot take a null.
    version : str
        Anything else that decides its values. A change to it recomputes what reads the feature.
    row_by_row : callable, optional
        The same function, of its inputs' values at any rows. It saves computing the other rows.
    cross_sections : CrossSectionNeeds, optional
        The cross-sections through which it reads other symbols.
    requires : Requirements
        Other symbols, sectors and stored tables that it reads.
    table : str
        The table that defines it. The planner fills this in.
    tail : int, optional
        A promise that, given this many earlier rows of its inputs and whatever it puts in `Frame.carry`, it gives
        the very same bits as on whole histories. An update then reads only those rows. A running sum breaks the
        promise, because its rounding depends on where it began.

    Examples
    --------
    >>> body = Feature("body", "Close less open", lambda frame: frame["close"] - frame["open"], ("open", "close"))
    """

    name: str
    definition: str
    compute: Callable[["Frame"], Array]
    inputs: tuple[str, ...] = ()
    unit: Unit = "none"
    lookback: int | None = 0
    scope: Scope = "symbol"
    neutral: float | None = None
    version: str = ""
    row_by_row: Callable[..., Array] | None = None
    cross_sections: CrossSectionNeeds | None = None
    requires: Requirements = Requirements()  # noqa: RUF009 - it is immutable
    table: str = ""
    tail: int | None = None

    @property
    def key(self) -> str:
        """The name that means this feature whatever other tables there are."""
        return f"{self.table}.{self.name}" if self.table else self.name

    def column(self) -> Column:
        """Describe the column that stores this feature."""
        return Column(self.name, self.definition, "number", self.unit, self.inputs, self.lookback)


@dataclass(frozen=True)
class Family:
    """Features whose names carry their parameters, such as `sma_50`.

    Parameters
    ----------
    find : callable
        Takes a name and returns its `Feature`, or None if the name is not of this family.
    examples : callable
        Returns some names, which an error suggests after a misspelling.
    libraries : tuple of str
        The distributions whose versions can change the values.

    Examples
    --------
    >>> family = Family(find=lambda name: None, examples=lambda: [])
    """

    find: Callable[[str], Feature | None]
    examples: Callable[[], Sequence[str]]
    libraries: tuple[str, ...] = ()


class StoredValues(Protocol):
    """The tables that were built earlier, as a frame reads them."""

    def take(self, table: str, column: str, positions: Array) -> pa.Array:
        """Give a column's values for the bars at some values of `Frame.bars["position"]`."""

    def events(self, table: str, columns: Sequence[str] | None, symbols: Sequence[str] | None) -> Iterator[pa.Table]:
        """Give the rows of a table of events, or at least those of some symbols; see `Frame.event_batches`."""


class Frame:
    """The bars of some symbols, sorted by symbol and time. `frame[name]` is any feature.

    It holds whole histories, unless the pipeline and all its features have declared a `tail`.

    Parameters
    ----------
    symbols, bars, sectors
        As the attributes of those names. The builder makes frames, and gives them to `Pipeline.compute`.
    find : callable
        Gives the `Feature` of a name.
    membership : sequence of MembershipInterval, optional
        When each symbol was in the universe, with the `date` scope.
    stored : StoredValues, optional
        The tables that were built earlier.
    schedule : BarSchedule, optional
        The length of a bar, and each symbol's sessions.

    Attributes
    ----------
    symbols : list of str
        The names that `bars["symbol"]` numbers.
    bars : dict of ndarray of shape (rows,)
        `symbol`, `time`, `date`, `listing`, and the traded prices, volume and factors.
    sectors : mapping
        Each symbol's sector, with the `date` scope.
    memo : dict
        What has been computed on this frame. A pipeline may keep its own results here.
    carry : Carry
        The state that recursive features receive from the previous frame, and leave for the next.

    Examples
    --------
    >>> frame["close"][rows] / frame["sma_50"][rows]  # doctest: +SKIP
    """

    def __init__(
        self,
        symbols: list[str],
        bars: Rows,
        find: Callable[[str], Feature],
        membership: Sequence[MembershipInterval] | None = None,
        sectors: Mapping[str, str] | None = None,
        stored: StoredValues | None = None,
        schedule: BarSchedule | None = None,
    ) -> None:
        self.symbols, self.bars, self.membership, self.sectors = symbols, bars, membership, sectors or {}
        self.memo: dict[Hashable, Array] = {}
        self.carry = Carry()
        self._find, self._stored, self._schedule = find, stored, schedule

    def __len__(self) -> int:
        return len(self.bars["time"])

    def __getitem__(self, name: str) -> Array:
        if name not in self.memo:
            with np.errstate(all="ignore"):
                values = self._find(name).compute(self)
            values.flags.writeable = False
            self.memo[name] = values
        return self.memo[name]

    def at(self, name: str, rows: Array) -> Array:
        """Give a feature's values at some rows, without computing the other rows where that is possible.

        Parameters
        ----------
        name : str
            The feature's name or key.
        rows : ndarray of int
            Ascending positions in the frame.

        Returns
        -------
        ndarray of shape (rows,)
        """
        feature = self._find(name)
        if feature.row_by_row is None or name in self.memo:
            return self[name][rows]
        return feature.row_by_row(*(self.at(source, rows) for source in feature.inputs))

    def column(self, reference: Reference, rows: Array) -> pa.Array:
        """Give the values at some rows of a stored column of any kind.

        Parameters
        ----------
        reference : Reference
            The column, as `Context.column` gave it.
        rows : ndarray of int
            Ascending positions in the frame.

        Returns
        -------
        pyarrow.Array of length rows
        """
        assert self._stored, "this frame has only bars"
        return self._stored.take(reference.table, reference.column.name, self.bars["position"][rows])

    def events(self, table: str, columns: Sequence[str] | None = None) -> pa.Table:
        """Give a table of events. A bar may use those that were known by its `time`.

        Parameters
        ----------
        table : str
            A table that `Requirements.events` names. With `columns`, it may be that of a costly step over events.
        columns : sequence of str, optional
            The columns to give after `symbol` and `known_at`. By default, all.

        Returns
        -------
        pyarrow.Table
        """
        assert self._stored, "this frame has only bars"
        return pa.concat_tables(self._stored.events(table, columns, None))

    def event_batches(self, table: str, columns: Sequence[str]) -> Iterator[pa.Table]:
        """Give the events of this frame's symbols and of the whole market, a bounded number at a time.

        Parameters
        ----------
        table, columns
            As in `Frame.events`.

        Returns
        -------
        iterator of pyarrow.Table
            At least one batch. The rows are in order of symbol and time, and may include those of other symbols.
        """
        assert self._stored, "this frame has only bars"
        return self._stored.events(table, columns, self.symbols)

    @cached_property
    def listings(self) -> list[slice]:
        """The rows of each listing. A ticker that is given to another company starts a new one."""
        return list(runs(self.bars["symbol"], self.bars["listing"]))

    @cached_property
    def age(self) -> Array:
        """How many earlier bars each row's listing has."""
        return ages(changes(self.bars["symbol"], self.bars["listing"]))

    @cached_property
    def member(self) -> Array:
        """Whether each row was in the universe on its date."""
        if self.membership is None:
            raise FeaturestoreError("Membership is known only across symbols; set scope = 'date'.")
        return is_member(self.membership, self.symbols, self.bars)

    def next_due(self, symbol: str, times: Array, dates: Array) -> Array:
        """Give the `time` that the bar after each of a symbol's bars should have, on that symbol's own calendar.

        Parameters
        ----------
        symbol : str
            The symbol.
        times, dates : ndarray of shape (bars,)
            The `time` and the `date` of some of its bars.

        Returns
        -------
        ndarray of shape (bars,)
        """
        return self.schedule.next_due(symbol, times, dates)

    @cached_property
    def schedule(self) -> BarSchedule:
        """The bars' `interval`, and the `sessions` of each symbol. Made-up bars come every day."""
        return self._schedule or BarSchedule.every_day(self.bars["date"])

    def with_bars(self, bars: Rows, interval: str) -> "Frame":
        """Make a frame of the same symbols and features, on bars of another length.

        Parameters
        ----------
        bars : dict of ndarray
            The new bars, in the form of `Frame.bars`.
        interval : str
            Their length, such as "1w".

        Returns
        -------
        Frame
        """
        schedule = self.schedule.at_interval(interval)
        return Frame(self.symbols, bars, self._find, self.membership, self.sectors, self._stored, schedule)

    def with_history(self, rows: Array, bars: int | Array) -> tuple[Array, Array]:
        """Add to some rows the earlier rows of the same listing that they read.

        Parameters
        ----------
        rows : ndarray of int
            Ascending positions in the frame.
        bars : int or ndarray of shape (rows,)
            The most earlier rows to add before each.

        Returns
        -------
        tuple of two ndarrays of int
            All the rows, ascending and distinct, and where each of `rows` is among them.
        """
        starts = np.maximum(rows - np.minimum(self.age[rows], bars), np.append(0, rows[:-1] + 1))
        wanted = np.cumsum(rows - starts + 1) - 1
        return np.arange(wanted[-1] + 1) + np.repeat(rows - wanted, rows - starts + 1), wanted

    def by_listing(self, function: Callable[..., Any], *series: Array) -> Array:
        """Apply a function to each listing's rows. A row with a missing input is skipped, and gives NaN.

        Parameters
        ----------
        function : callable
            Takes one listing's part of each series, and gives an array of the same length.
        *series : ndarray of shape (rows,)
            Values for every row of the frame.

        Returns
        -------
        ndarray of shape (rows,)
        """
        result = np.empty(len(self))
        gaps = [np.isnan(values) for values in series if np.isnan(values.sum())]
        missing = np.logical_or.reduce(gaps) if gaps else None
        for run in self.listings:
            if missing is None or not missing[run].any():
                result[run] = function(*(values[run] for values in series))
                continue
            result[run] = np.nan
            if len(rows := np.flatnonzero(~missing[run]) + run.start):
                result[rows] = function(*(values[rows] for values in series))
        return result


def unit_for(degree: Degree | None) -> Unit:
    """Give the unit that has these powers of price and of shares, or `none`."""
    return next((unit for unit, known in DEGREES.items() if known == degree), "none")


def widest(lookbacks: Iterable[int | None]) -> int | None:
    """Give the longest of some look-backs. None, which means all earlier bars, is the longest."""
    listed = list(lookbacks)
    return None if None in listed else max(filter(None, listed), default=0)


def extended(own: int | None, of_inputs: Iterable[int | None]) -> int | None:
    """Give how far back something reads that reads `own` earlier rows of inputs, which reach back in their turn."""
    reach = widest(of_inputs)
    return None if own is None or reach is None else own + reach


def scope_of(features: Iterable[Feature]) -> Scope:
    """Give the scope of something that reads these features."""
    return "date" if any(feature.scope == "date" for feature in features) else "symbol"


def cross_sections_of(features: Iterable[Feature]) -> CrossSectionNeeds | None:
    """Give the cross-sections of something that reads these features, at any earlier time."""
    return CrossSectionNeeds.of(
        (feature.cross_sections for feature in features if feature.scope == "date"), lagged=True
    )
