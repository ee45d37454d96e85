"""Operators on the columns of added data: trailing years, earlier periods, and the days since a filing."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from featurestore.plugin import DEGREES, Array, Context, EventColumn, Frame

from ..own_data.as_of import LatestValue
from . import syntax, terms
from .program import Input, pick
from .syntax import FormulaError
from .units import UNITLESS, Quantity
from .values import Value

USAGE = {
    "ttm": "ttm(sec.net_income)",
    "periods_ago": "periods_ago(sec.revenue, 4) or periods_ago(ttm(sec.revenue), 4)",
    "days_since": "days_since(sec.revenue)",
}
MAX_PERIODS = 400


@dataclass(frozen=True)
class OfPeriod(Input):
    """A column's value for the period `ago` periods before the newest, or for the year that ends with that period."""

    column: EventColumn
    ago: int
    trailing: bool

    @classmethod
    def values(cls, series: Sequence[Self], frame: Frame, rows: Array) -> Sequence[Array]:
        for one in series:
            if one not in frame.memo:
                events = frame.event_batches(one.column.table, one.column.reads)
                frame.memo[one] = one.column.of_period(
                    events, frame.symbols, frame.bars, ago=one.ago, trailing=one.trailing
                )
        return [pick(frame.memo[one], rows) for one in series]


@dataclass(frozen=True)
class DaysSince(Input):
    """The days since a column's latest value became known."""

    column: EventColumn

    @classmethod
    def values(cls, series: Sequence[Self], frame: Frame, rows: Array) -> Sequence[Array]:
        for one in series:
            if one not in frame.memo:
                events = frame.event_batches(one.column.table, one.column.reads)
                frame.memo[one] = one.column.days_since(events, frame.symbols, frame.bars)
        return [pick(frame.memo[one], rows) for one in series]


def period_operator(name: str, call: ast.Call, context: Context) -> Value:
    """Resolve a call of `ttm`, `periods_ago` or `days_since`."""
    if call.keywords or len(call.args) != 1 + (name == "periods_ago"):
        raise FormulaError(call, f"Write it as {USAGE[name]}.")
    node, ago, trailing = call.args[0], 0, name == "ttm"
    if name == "periods_ago":
        if (number := syntax.literal(call.args[1])) not in range(MAX_PERIODS + 1):
            raise FormulaError(call.args[1], f"This must be a whole number of periods, from 0 to {MAX_PERIODS}.")
        ago = int(number)
        match node:
            case ast.Call(func=ast.Name(id="ttm" | "TTM"), args=[inner], keywords=[]):
                node, trailing = inner, True
    given = syntax.dotted_name(node)
    feature = context.feature(given) if given else None
    if not given or not feature or not isinstance(feature.compute, LatestValue):
        raise FormulaError(node, f"{name} takes one column of added data, as in {USAGE[name]}.")
    column, inputs = feature.compute.column, frozenset([given])
    if name == "days_since":
        return Value(Quantity(terms.leaf(DaysSince(column)), UNITLESS), feature.lookback, inputs)
    if not column.period_months:
        raise FormulaError(node, f"{column.table} has no periods; add it with --period and the column that names them.")
    if trailing and (column.is_balance or column.unit == "shares"):
        raise FormulaError(node, f"{given} is a balance on one day, which has no sum over a year; use it as it is.")
    return Value(Quantity(terms.leaf(OfPeriod(column, ago, trailing)), DEGREES[feature.unit]), feature.lookback, inputs)
