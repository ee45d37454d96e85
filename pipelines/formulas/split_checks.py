"""Refusing a formula that sets added data beside prices or volumes when the two may allow for different splits."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from featurestore.plugin import Array, Context, EventColumn, FeaturestoreError, Frame

from ..own_data.as_of import LatestValue
from . import terms
from .program import Input
from .units import UNITLESS
from .values import Value

# The results of these have no unit, whatever the unit of their input.
UNIT_FREE = ("cs_", "sector_", "rank", "sign", "corr", "count", "isnull", "days_since")


@dataclass(frozen=True)
class SplitCheck(Input):
    """Zero, or an error if a column cannot be restated in the shares of the bars."""

    feature: str
    column: EventColumn

    @classmethod
    def values(cls, series: Sequence[Self], frame: Frame, rows: Array) -> Sequence[Array]:
        for one in series:
            if problem := one._problem(frame):
                name = f"{one.column.table}.{one.column.name}"
                raise FeaturestoreError(f"A formula combines {name} with a price or a volume, and {problem}.")
        return [np.zeros(len(rows))] * len(series)

    def _problem(self, frame: Frame) -> str | None:
        column, bars, has_value = self.column, frame.bars, np.isfinite(frame[self.feature])
        command = f"run `featurestore add {column.table} --unit {column.name}="
        if column.unit and column.basis == "published":
            if frame.schedule.lists_splits or not has_value.any():
                return None
            adjusted = f". If the values allow for the same splits, or none fell, {command}adjusted-{column.unit}`"
            return (
                "the bars record no splits, so their prices may allow for splits that the values do not; build from "
                f"prices as traded, or from a file with a column of splits{'' if column.as_filed else adjusted}"
            )
        splits = (np.diff(bars["volume_factor"]) != 0) & (frame.age[1:] > 0)
        if not len(carried := 1 + np.flatnonzero(splits & has_value[:-1])):
            return None
        split = f"{frame.symbols[bars['symbol'][carried[0]]]} split on {bars['date'][carried[0]]}"
        if column.unit:
            return f"{split}, so its prices are as traded; give the values as published, and {command}{column.unit}`"
        return f"{split}, so its unit matters; {command}per-share`, or give shares, money or none"


def with_split_checks(nodes: Sequence[ast.expr], operands: Sequence[Value], context: Context) -> list[Value]:
    """Give the operands of a sum, product or comparison, with a check on the added data that a split would change."""
    in_shares = [operand for operand in operands if _has_unit(operand)]
    if not in_shares:
        return list(operands)
    checked = []
    for node, operand in zip(nodes, operands, strict=True):
        term = operand.term
        meets_bars = any(other is not operand and _reads_bars(other, context) for other in in_shares)
        for name, column in _added_columns(operand, context):
            is_unknown = column.unit is None and not _has_unit(operand) and _may_have_unit(node)
            is_restated = column.unit in ("per-share", "shares") and column.basis != "filed" and _has_unit(operand)
            if is_unknown or (is_restated and meets_bars):
                term = term + terms.leaf(SplitCheck(name, column))
        checked.append(replace(operand, quantity=replace(operand.quantity, term=term)))
    return checked


def _added_columns(operand: Value, context: Context) -> Iterator[tuple[str, EventColumn]]:
    for name in sorted(operand.inputs):
        if isinstance(compute := context.feature(name).compute, LatestValue):
            yield name, compute.column


def _reads_bars(operand: Value, context: Context) -> bool:
    return len(list(_added_columns(operand, context))) < len(operand.inputs)


def _has_unit(operand: Value) -> bool:
    return any(operand.degree or UNITLESS)


def _may_have_unit(node: ast.expr) -> bool:
    match node:
        case ast.Call(func=ast.Name(id=name)):
            return not name.lower().startswith(UNIT_FREE)
    return not isinstance(node, ast.Compare | ast.BoolOp)
