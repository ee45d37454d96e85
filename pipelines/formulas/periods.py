"""Operators on the columns of added data: trailing years, earlier periods, and the days since a filing."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from featurestore.plugin import DEGREES, Array, Context, EventColumn, FeaturestoreError, Frame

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
# The results of these have no unit, whatever the unit of their input.
UNIT_FREE = ("cs_", "sector_", "rank", "sign", "corr", "count", "isnull", "days_since")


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


@dataclass(frozen=True)
class UnitCheck(Input):
    """Zero, or an error if a value of unknown unit is carried across a split, where the unit decides the result."""

    feature: str
    column: EventColumn

    @classmethod
    def values(cls, series: Sequence[Self], frame: Frame, rows: Array) -> Sequence[Array]:
        bars = frame.bars
        splits = np.flatnonzero((np.diff(bars["volume_factor"]) != 0) & (frame.age[1:] > 0))
        for one in series:
            if len(carried := splits[np.isfinite(frame[one.feature][splits])]):
                table, name, row = one.column.table, one.column.name, carried[0] + 1
                raise FeaturestoreError(
                    f"A formula combines {table}.{name} with a price or a volume, and "
                    f"{frame.symbols[bars['symbol'][row]]} split on {bars['date'][row]}, so its unit matters; run "
                    f"`featurestore add {table} --unit {name}=per-share`, or give shares, money or none."
                )
        return [np.zeros(len(rows))] * len(series)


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


def with_unit_checks(nodes: Sequence[ast.expr], operands: Sequence[Value], context: Context) -> list[Value]:
    """Give the operands of a sum, product or comparison, with a check on each unknown unit that meets a known one."""
    if not any(any(operand.degree or UNITLESS) for operand in operands):
        return list(operands)
    checked = []
    for node, operand in zip(nodes, operands, strict=True):
        term = operand.term
        for name in sorted(operand.inputs) if _may_have_unit(node) and not any(operand.degree or UNITLESS) else ():
            compute = context.feature(name).compute
            if isinstance(compute, LatestValue) and compute.column.unit is None:
                term = term + terms.leaf(UnitCheck(name, compute.column))
        checked.append(replace(operand, quantity=replace(operand.quantity, term=term)))
    return checked


def _may_have_unit(node: ast.expr) -> bool:
    match node:
        case ast.Call(func=ast.Name(id=name)):
            return not name.lower().startswith(UNIT_FREE)
    return not isinstance(node, ast.Compare | ast.BoolOp)
