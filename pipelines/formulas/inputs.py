"""The series that enter a formula from outside the virtual machine: columns, TA-Lib calls and other symbols."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from featurestore.plugin import Array, Frame, latest_known, values_at

from ..indicators.families import Indicator
from .program import Input, evaluate, pick
from .terms import Term


@dataclass(frozen=True)
class Named(Input):
    """A feature or a stored column."""

    name: str

    @classmethod
    def values(cls, series: Sequence[Self], frame: Frame, rows: Array) -> Sequence[Array]:
        return [pick(frame[named.name], rows) for named in series]


@dataclass(frozen=True)
class TalibCall(Input):
    """A TA-Lib function, which needs each listing from its first bar. Its `definition` identifies `call`."""

    definition: str
    arguments: tuple[Term, ...]
    call: Callable[..., Array] = field(compare=False)

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.arguments

    @classmethod
    def values(cls, series: Sequence[Self], frame: Frame, rows: Array) -> Sequence[Array]:
        for talib in series:
            if talib not in frame.memo:
                arguments = evaluate(talib.arguments, frame, np.arange(len(frame)))
                frame.memo[talib] = frame.by_listing(talib.call, *arguments)
        return [pick(frame.memo[talib], rows) for talib in series]


@dataclass(frozen=True)
class IndicatorCall(Input):
    """A TA-Lib function that one of our indicators equals, and that can therefore go on from a checkpoint."""

    indicator: Indicator
    period: int
    arguments: tuple[Term, ...]
    name: str

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.arguments

    @classmethod
    def values(cls, series: Sequence[Self], frame: Frame, rows: Array) -> Sequence[Array]:
        for call in series:
            if call not in frame.memo:
                computed = evaluate(call.arguments, frame, np.arange(len(frame)))
                inputs = [_carried(frame, f"{call.name} {number}", one) for number, one in enumerate(computed)]
                frame.memo[call] = call.indicator.compute(frame, call.period, inputs, call.name)
        return [pick(frame.memo[call], rows) for call in series]


@dataclass(frozen=True)
class OtherSymbol(Input):
    """The value of another symbol's latest bar that was known at each row's time.

    It holds while that symbol's market is closed, and is null from the moment when its next bar was due and missing.
    """

    symbol: str
    argument: Term
    name: str

    @property
    def terms(self) -> tuple[Term, ...]:
        return (self.argument,)

    @classmethod
    def values(cls, series: Sequence[Self], frame: Frame, rows: Array) -> Sequence[Array]:
        if not (len(frame.carry.resumed) or len(frame.carry.kept)):
            return [other._values(frame, rows) for other in series]
        for other in series:
            if other not in frame.memo:
                frame.memo[other] = _carried(frame, other.name, other._values(frame, np.arange(len(frame))))
        return [pick(frame.memo[other], rows) for other in series]

    def _values(self, frame: Frame, rows: Array) -> Array:
        if self.symbol not in frame.symbols:
            return np.full(len(rows), np.nan)
        code, times = frame.symbols.index(self.symbol), frame.bars["time"][rows]
        theirs = np.arange(*frame.bars["symbol"].searchsorted([code, code + 1]))
        known_at = frame.bars["time"][theirs]
        latest = latest_known(known_at, times)
        if len(theirs):
            due = frame.next_due(self.symbol, known_at, frame.bars["date"][theirs])
            latest[times >= due[latest]] = -1
        return values_at(evaluate([self.argument], frame, theirs)[0], latest)


def _carried(frame: Frame, name: str, values: Array) -> Array:
    """Take a series' first rows from the previous frame, where they had their history, and hand on its last ones."""
    return frame.carry.keep(name, frame.carry.restore(name, values))
