"""Labels: the only values that look forward. Each knows when it ends, and how.

A horizon counts the bars of the symbol's own calendar, not its rows, so a halt does not stretch it. A symbol that is
halted or delisted when the horizon ends is valued at its last price, so that losers do not vanish.
"""

from dataclasses import KW_ONLY, dataclass
from itertools import pairwise
from typing import ClassVar, Literal, get_args

import numpy as np
import pandas as pd

from featurestore.datasets.index import BarIndex
from featurestore.errors import FeaturestoreError, unknown
from featurestore.numeric.arrays import Array
from featurestore.numeric.sections import Sections

STATUSES = ("ok", "halted", "delisted", "pending")
OK, HALTED, DELISTED, PENDING = range(4)
Entry = Literal["close", "next_open", "next_close"]


@dataclass(frozen=True)
class Outcome:
    """For each row: the label, the step of its own calendar on which it ends, and an index into STATUSES.

    `undefined` marks the rows that have no return, because their entry price is missing or is not positive.
    """

    value: Array
    end: Array
    status: Array
    undefined: Array | None = None


@dataclass(frozen=True)
class Path:
    """Where the position behind each row's label starts and ends.

    Attributes
    ----------
    entry : ndarray of shape (rows,)
        The adjusted price at which the position is opened.
    exit : ndarray of int, shape (rows,)
        The last row within the horizon.
    end, status : ndarray of shape (rows,)
        When the label ends, and how, as in `Outcome`.
    """

    entry: Array
    exit: Array
    end: Array
    status: Array


@dataclass(frozen=True)
class Label:
    """The base class of labels. A subclass defines `value`.

    Parameters
    ----------
    horizon : int
        How many bars of the symbol's own calendar the label looks ahead.
    entry : {"close", "next_open", "next_close"}
        Enter at the sample's own close, or at the next bar's open or close. From the next close, the horizon starts
        there, so the label ends a bar later. A position that cannot be opened because of a halt earns nothing.

    Examples
    --------
    >>> class Move(Label):
    ...     def value(self, index, path):
    ...         return abs(self.growth(index, path) - 1)
    >>> snap.dataset(inputs, Move(5))
    """

    horizon: int
    _: KW_ONLY
    entry: Entry = "close"
    is_return: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if not isinstance(self.horizon, int | np.integer) or not 1 <= self.horizon <= 1_000_000:
            raise FeaturestoreError(f"A label's horizon is a whole number of bars, from 1; got {self.horizon!r}.")
        if self.entry not in get_args(Entry):
            raise unknown("entry", self.entry, get_args(Entry))

    def compute(self, index: BarIndex) -> Outcome:
        """Compute the label of every row. A pending label is NaN.

        Parameters
        ----------
        index : BarIndex
            The bars of the version.

        Returns
        -------
        Outcome
        """
        path = self.path(index)
        return self._outcome(path, self.value(index, path), path.end, path.status)

    def _outcome(self, path: Path, value: Array, end: Array, status: Array) -> Outcome:
        undefined = ~(path.entry > 0) & self.is_return
        return Outcome(
            np.where((status == PENDING) | undefined, np.nan, value).astype(np.float32), end, status, undefined
        )

    def value(self, index: BarIndex, path: Path) -> Array:
        """Compute the label of every row from its path.

        Parameters
        ----------
        index : BarIndex
            The bars of the version.
        path : Path
            Where each row's position is entered and left.

        Returns
        -------
        ndarray of shape (rows,)
        """
        raise NotImplementedError

    def path(self, index: BarIndex) -> Path:
        """Find where each row's position is entered and left.

        Parameters
        ----------
        index : BarIndex
            The bars of the version.

        Returns
        -------
        Path
        """
        first, step = index.age == 0, index.step
        reach = self.horizon + (self.entry == "next_close")
        end, exit_row = step + reach, _last_within(index, reach)
        ended = np.where(np.roll(first, -1)[exit_row], np.int8(DELISTED), np.int8(HALTED))
        status, entry = np.where(step[exit_row] == end, np.int8(OK), ended), index.adjusted("close")
        if self.entry != "close":
            opens = np.append((step[1:] == step[:-1] + 1) & ~first[1:], False)
            np.copyto(entry[:-1], index.adjusted(self.entry.removeprefix("next_"))[1:], where=opens[:-1])
            exit_row[~opens] = np.flatnonzero(~opens)
            status[~opens & (status == OK)] = HALTED
        status[end > index.known_until] = PENDING
        return Path(entry, exit_row, end, status)

    def growth(self, index: BarIndex, path: Path) -> Array:
        """Divide each row's adjusted exit price by its entry price. It is NaN unless that is positive.

        Parameters
        ----------
        index : BarIndex
            The bars of the version.
        path : Path
            Where each row's position is entered and left.

        Returns
        -------
        ndarray of shape (rows,)
        """
        return index.adjusted("close")[path.exit] / np.where(path.entry > 0, path.entry, np.nan)


def _last_within(index: BarIndex, horizon: int) -> Array:
    """Find, for each row, the last row of its listing that is at most `horizon` steps later."""
    found = np.empty(len(index), np.int32)
    for start, stop in pairwise([*np.flatnonzero(index.age == 0).tolist(), len(index)]):
        steps = index.step[start:stop]
        found[start:stop] = start - 1 + steps.searchsorted(steps + horizon, side="right")
    return found


class Return(Label):
    """The adjusted close at the horizon over the entry price, less 1.

    Parameters
    ----------
    horizon : int
        How many bars of the symbol's own calendar the label looks ahead.
    entry : {"close", "next_open", "next_close"}
        Enter at the sample's own close, or at the next bar's open or close.

    Examples
    --------
    >>> snap.dataset(inputs, fs.Return(5, entry="next_open"))
    """

    is_return = True

    def value(self, index: BarIndex, path: Path) -> Array:
        return self.growth(index, path) - 1


class LogReturn(Label):
    """The logarithm of the adjusted close at the horizon over the entry price.

    Parameters
    ----------
    horizon : int
        How many bars of the symbol's own calendar the label looks ahead.
    entry : {"close", "next_open", "next_close"}
        Enter at the sample's own close, or at the next bar's open or close.

    Examples
    --------
    >>> snap.dataset(inputs, fs.LogReturn(5))
    """

    is_return = True

    def value(self, index: BarIndex, path: Path) -> Array:
        growth = self.growth(index, path)
        return np.log(np.where(growth > 0, growth, np.nan))


@dataclass(frozen=True)
class Direction(Label):
    """1 if the return is positive, else 0.

    Parameters
    ----------
    horizon : int
        How many bars of the symbol's own calendar the label looks ahead.
    entry : {"close", "next_open", "next_close"}
        Enter at the sample's own close, or at the next bar's open or close.
    dead_zone : float or (float, float), optional
        Returns that count as neither: those within this much of 0, or between two bounds. Their label is NaN. A split
        leaves them out of every part but the last, where leaving them out would select samples by their future.

    Examples
    --------
    >>> snap.dataset(inputs, fs.Direction(1, dead_zone=(-0.005, 0.0055)))
    """

    _: KW_ONLY
    dead_zone: float | tuple[float, float] | None = None
    is_return = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if (zone := self.dead_zone) is not None:
            bounds = (-zone, zone) if isinstance(zone, int | float) else zone
            numbers = isinstance(bounds, tuple | list) and all(isinstance(bound, int | float) for bound in bounds)
            if not (numbers and len(bounds) == 2 and bounds[0] <= 0 <= bounds[1]):
                raise FeaturestoreError(f"A dead zone is like 0.005 or (-0.005, 0.0055); got {zone!r}.")
            object.__setattr__(self, "dead_zone", tuple(bounds))

    def value(self, index: BarIndex, path: Path) -> Array:
        change = self.growth(index, path) - 1
        if not isinstance(self.dead_zone, tuple):
            return change > 1e-12
        low, high = self.dead_zone
        return np.select([change > high + 1e-12, change < low - 1e-12], [1.0, 0.0], np.nan)


class Price(Label):
    """The close at the horizon, in the sample's own traded units, so that a split is no forecast error.

    Parameters
    ----------
    horizon : int
        How many bars of the symbol's own calendar the label looks ahead.
    entry : {"close", "next_open", "next_close"}
        Enter at the sample's own close, or at the next bar's open or close.

    Examples
    --------
    >>> snap.dataset(inputs, fs.Price(1))
    """

    def value(self, index: BarIndex, path: Path) -> Array:
        return index.adjusted("close")[path.exit] / index.bars("price_factor")


class Rank(Label):
    """The return's rank, from -0.5 to 0.5, among the members whose returns start and end at the same times.

    Parameters
    ----------
    horizon : int
        How many bars of the symbol's own calendar the label looks ahead.
    entry : {"close", "next_open", "next_close"}
        Enter at the sample's own close, or at the next bar's open or close.

    Examples
    --------
    >>> snap.dataset(inputs, fs.Rank(5))
    """

    is_return = True

    def path(self, index: BarIndex) -> Path:
        """A rank is pending until the returns of all its peers are known."""
        path = super().path(index)
        peers = self._peers(index, path)
        path.status[np.isin(peers, np.unique(peers[(path.status == PENDING) & index.member]))] = PENDING
        return path

    def value(self, index: BarIndex, path: Path) -> Array:
        sections = index.sections if len(index.calendars) == 1 else Sections(self._peers(index, path))
        return sections.centred_ranks(self.growth(index, path))

    def _peers(self, index: BarIndex, path: Path) -> Array:
        """Number the groups of members that are ranked together. Other rows get -1."""
        groups = index.moment
        if len(index.calendars) > 1:  # Markets that close together may have different holidays.
            end, ends = pd.factorize(index.step_time(np.arange(len(index)), path.end).view(np.int64))
            groups = groups.astype(np.int64) * len(ends) + end
        return np.where(index.member, groups, -1)


@dataclass(frozen=True)
class TripleBarrier(Label):
    """1 if a close gains `up` before one loses `down`, -1 the other way round, and 0 if neither does.

    Parameters
    ----------
    horizon : int
        How many bars of the symbol's own calendar the label looks ahead.
    up, down : float
        The barriers, as fractions of the entry price. The label ends when one is touched.
    entry : {"close", "next_open", "next_close"}
        Enter at the sample's own close, or at the next bar's open or close.

    Examples
    --------
    >>> snap.dataset(inputs, fs.TripleBarrier(20, up=0.1, down=0.05))
    """

    up: float = 0.05
    down: float = 0.05
    is_return = True

    def compute(self, index: BarIndex) -> Outcome:
        if not (self.up > 0 and self.down > 0):
            raise FeaturestoreError(f"Barriers are positive fractions, such as 0.05; got {self.up} and {self.down}.")
        path, close = self.path(index), index.adjusted("close")
        value, end, status = np.zeros(len(index), np.float32), path.end.copy(), path.status.copy()
        rows, ahead, entry = np.arange(len(index)), 1, np.where(path.entry > 0, path.entry, np.nan)
        while len(rows := rows[rows + ahead <= path.exit[rows]]):
            change = close[rows + ahead] / entry[rows] - 1
            touched = (change >= self.up) | (change <= -self.down)
            done = rows[touched]
            value[done], end[done], status[done] = np.sign(change[touched]), index.step[done + ahead], OK
            rows, ahead = rows[~touched], ahead + 1
        # Near the end of the data only the quick touches are known, which would be a biased sample.
        status[path.status == PENDING], end[path.status == PENDING] = PENDING, path.end[path.status == PENDING]
        return self._outcome(path, value, end, status)
