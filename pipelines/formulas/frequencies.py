"""Operators over other spans of time: `daily(x)`, `weekly(x)` and `monthly(x)`, and running totals within a session."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from featurestore.plugin import Array, Frame, ages, changes, resample, values_at

from . import terms
from .program import Input, evaluate, pick
from .terms import Term
from .units import Quantity
from .values import Value, derived, nested

INTERVALS = {"daily": "1d", "weekly": "1w", "monthly": "1mo"}
LONGEST_SESSION = 25 * 60  # Minute bars, on the day when the clocks go back


def _running(method: str) -> Callable[[Array, Array], Array]:
    return lambda values, first: getattr(pd.Series(values).groupby(np.cumsum(first)), method)(skipna=False).to_numpy()


# Each takes a series and the rows that open a session. As in a window, a null makes the rest of the session null.
RUNNING: dict[str, Callable[[Array, Array], Array]] = {
    "session_sum": _running("cumsum"),
    "session_max": _running("cummax"),
    "session_min": _running("cummin"),
    "session_mean": lambda values, first: _running("cumsum")(values, first) / (ages(first) + 1),
    "session_ref": lambda values, first: np.where(first, np.nan, np.roll(values, 1)),
    "session_first": lambda values, first: values[np.arange(len(values)) - ages(first)],
}
FREQUENCY_OPERATORS = (*INTERVALS, *RUNNING)


@dataclass(frozen=True)
class LongerBars(Input):
    """A term's value on the last completed day, week or month. It reads other bars, so it lists no `terms`."""

    interval: str
    argument: Term

    @classmethod
    def values(cls, series: Sequence[Self], frame: Frame, rows: Array) -> Sequence[Array]:
        found = []
        for one in series:
            longer = resample(frame, one.interval)
            if (values := longer.frame.memo.get(one.argument)) is None:
                values = evaluate([one.argument], longer.frame, np.arange(len(longer.frame)))[0]
                longer.frame.memo[one.argument] = values
            found.append(values_at(values, pick(longer.latest, rows)))
        return found


@dataclass(frozen=True)
class WithinSession(Input):
    """A statistic of a term over the listing's bars from the start of the session up to each bar."""

    statistic: str
    argument: Term

    @property
    def terms(self) -> tuple[Term, ...]:
        return (self.argument,)

    @classmethod
    def values(cls, series: Sequence[Self], frame: Frame, rows: Array) -> Sequence[Array]:
        if WithinSession not in frame.memo:
            frame.memo[WithinSession] = ages(session_starts(frame))
        age = frame.memo[WithinSession]
        span, wanted = frame.with_history(rows, age[rows])
        computed, first = evaluate([one.argument for one in series], frame, span), age[span] == 0
        return [RUNNING[one.statistic](values, first)[wanted] for one, values in zip(series, computed, strict=True)]


def session_starts(frame: Frame) -> Array:
    """Mark each listing's first bar of each session."""
    return changes(frame.bars["symbol"], frame.bars["listing"], frame.bars["date"])


def over_period(operator: str, inner: Value) -> Value:
    """Apply one of `FREQUENCY_OPERATORS` to a parsed formula."""
    if operator == "session_sum" and any(inner.quantity.logged):  # The offset of a logarithm would add up too.
        inner = inner.traded()
    source = (
        LongerBars(INTERVALS[operator], inner.term) if operator in INTERVALS else WithinSession(operator, inner.term)
    )
    quantity = Quantity(terms.leaf(source), inner.degree or (0, 0), inner.quantity.logged)
    value = nested(derived(quantity, [inner], None, None if operator in INTERVALS else LONGEST_SESSION))
    if operator not in INTERVALS:
        return value
    # A cross-section of longer bars cannot be computed ahead on the dataset's own, so it needs all symbols at once.
    ahead = value.cross_sections
    return replace(value, calendar=True, cross_sections=None if ahead and ahead.sections else ahead)
