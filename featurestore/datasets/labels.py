"""Labels: the only values that look forward. Each knows when it ends, and how.

A horizon counts the calendar's bars, not a symbol's rows, so a halt does not stretch it. A symbol that is halted
or delisted when the horizon ends is valued at its last price, so that losers do not vanish.
"""

from dataclasses import KW_ONLY, dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from featurestore.datasets.index import BarIndex
from featurestore.errors import FeaturestoreError, unknown
from featurestore.numeric.arrays import Array

STATUSES = ("ok", "halted", "delisted", "pending")
OK, HALTED, DELISTED, PENDING = range(4)


@dataclass(frozen=True)
class Outcome:
    """For each row: the label, the step of the calendar on which it ends, and an index into STATUSES."""

    value: Array
    end: Array
    status: Array


@dataclass(frozen=True)
class Path:
    """For each row: the adjusted entry price, and the `exit` row, the last one within the horizon."""

    entry: Array
    exit: Array
    end: Array
    status: Array


@dataclass(frozen=True)
class Label:
    """With `entry="next_open"`, a position that cannot be opened because of a halt earns nothing."""

    horizon: int
    _: KW_ONLY
    entry: Literal["close", "next_open"] = "close"

    def __post_init__(self) -> None:
        if not isinstance(self.horizon, int | np.integer) or not 1 <= self.horizon <= 1_000_000:
            raise FeaturestoreError(f"A label's horizon is a whole number of bars, from 1; got {self.horizon!r}.")
        if self.entry not in ("close", "next_open"):
            raise unknown("entry", self.entry, ("close", "next_open"))

    def compute(self, index: BarIndex) -> Outcome:
        path = self.path(index)
        value = np.where(path.status == PENDING, np.nan, self.value(index, path))
        return Outcome(value.astype(np.float32), path.end, path.status)

    def value(self, index: BarIndex, path: Path) -> Array:
        raise NotImplementedError

    def path(self, index: BarIndex) -> Path:
        first, step = index.age == 0, index.step
        end, exit_row = step + self.horizon, _last_within(index, self.horizon)
        ended = np.where(np.roll(first, -1)[exit_row], np.int8(DELISTED), np.int8(HALTED))
        status, entry = np.where(step[exit_row] == end, np.int8(OK), ended), index.adjusted("close")
        if self.entry == "next_open":
            opens = np.append((step[1:] == step[:-1] + 1) & ~first[1:], False)
            np.copyto(entry[:-1], index.adjusted("open")[1:], where=opens[:-1])
            exit_row[~opens] = np.flatnonzero(~opens)
            status[~opens & (status == OK)] = HALTED
        status[end > index.step.max()] = PENDING
        return Path(entry, exit_row, end, status)

    def growth(self, index: BarIndex, path: Path) -> Array:
        return index.adjusted("close")[path.exit] / path.entry


def _last_within(index: BarIndex, horizon: int) -> Array:
    """Each row's last one in its listing that is at most `horizon` steps later."""
    found = np.empty(len(index), np.int32)
    for start, stop in pairwise([*np.flatnonzero(index.age == 0).tolist(), len(index)]):
        steps = index.step[start:stop]
        found[start:stop] = start - 1 + steps.searchsorted(steps + horizon, side="right")
    return found


class Return(Label):
    """The adjusted close at the horizon over the entry price, less 1."""

    def value(self, index: BarIndex, path: Path) -> Array:
        return self.growth(index, path) - 1


class LogReturn(Label):
    """The logarithm of the adjusted close at the horizon over the entry price."""

    def value(self, index: BarIndex, path: Path) -> Array:
        return np.log(self.growth(index, path))


class Direction(Label):
    """1 if the return is positive, else 0."""

    def value(self, index: BarIndex, path: Path) -> Array:
        return self.growth(index, path) > 1 + 1e-12


class Price(Label):
    """The close at the horizon, in the sample's own traded units, so that a split is no forecast error."""

    def value(self, index: BarIndex, path: Path) -> Array:
        return index.adjusted("close")[path.exit] / index.bars("price_factor")


class Rank(Label):
    """The return's rank among the date's members, from -0.5 to 0.5."""

    def value(self, index: BarIndex, path: Path) -> Array:
        return index.sections.centred_ranks(self.growth(index, path))


@dataclass(frozen=True)
class TripleBarrier(Label):
    """1 if a close gains `up` before one loses `down`, -1 the other way round, 0 if neither does.

    It ends at the touch.
    """

    up: float = 0.05
    down: float = 0.05

    def compute(self, index: BarIndex) -> Outcome:
        if not (self.up > 0 and self.down > 0):
            raise FeaturestoreError(f"Barriers are positive fractions, such as 0.05; got {self.up} and {self.down}.")
        path, close = self.path(index), index.adjusted("close")
        value, end, status = np.zeros(len(index), np.float32), path.end.copy(), path.status.copy()
        rows, ahead = np.arange(len(index)), 1
        while len(rows := rows[rows + ahead <= path.exit[rows]]):
            change = close[rows + ahead] / path.entry[rows] - 1
            touched = (change >= self.up) | (change <= -self.down)
            done = rows[touched]
            value[done], end[done], status[done] = np.sign(change[touched]), index.step[done + ahead], OK
            rows, ahead = rows[~touched], ahead + 1
        # Near the end of the data only the quick touches are known, which would be a biased sample.
        status[path.status == PENDING], end[path.status == PENDING] = PENDING, path.end[path.status == PENDING]
        return Outcome(np.where(status == PENDING, np.float32("nan"), value), end, status)
