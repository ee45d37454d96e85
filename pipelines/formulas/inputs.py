"""The series that enter a formula from outside the virtual machine: columns, TA-Lib calls and other symbols."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from featurestore.plugin import Array, Frame, latest_known, values_at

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
class OtherSymbol(Input):
    """The value of another symbol's latest bar that was known at each row's time.

    It holds while that symbol's market is closed, and is null from the moment when its next bar was due and missing.
    """

    symbol: str
    argument: Term

    @property
    def terms(self) -> tuple[Term, ...]:
        return (self.argument,)

    @classmethod
    def values(cls, series: Sequence[Self], frame: Frame, rows: Array) -> Sequence[Array]:
        return [other._values(frame, rows) for other in series]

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
