"""The table of statements as filed, which every source of them gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.market.events.units import EventUnit
from featurestore.market.timing import converted
from featurestore.numeric.arrays import DAY

FILED_COLUMNS = {
    "period": "The last day of the period, or the day of a balance",
    "period_start": "The first day of the period; null for a balance",
    "counted_on": "For the share count on a filing's cover, the day of the count",
    "split_factor": "The later splits that the prices already allow for, as new shares per old",
}
# A figure's filing date, last day, first day ("" for a balance), and whether it is the share count on the cover.
FigureKey = tuple[str, str, str, bool]


@dataclass(frozen=True)
class Item:
    """One column of a table of fundamentals.

    Parameters
    ----------
    name : str
        The column's name.
    definition : str
        What it is.
    sources : tuple of str
        The tags or fields that hold it, the best first.
    unit : {"money", "per-share", "shares", "none"}
    is_balance : bool
        Whether it is the value on one day, and not a flow over a period.
    """

    name: str
    definition: str
    sources: tuple[str, ...]
    unit: EventUnit = "money"
    is_balance: bool = False


@dataclass(frozen=True)
class Loaded:
    """A table's rows, with what to tell the user, and the `state` that the next load is given."""

    rows: pa.Table
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    state: dict[str, Any] = field(default_factory=dict)


def schema(items: Sequence[Item]) -> pa.Schema:
    """Give the columns of a table of statements."""
    texts = dict.fromkeys(("period", "period_start", "counted_on"), pa.string())
    numbers = dict.fromkeys(("split_factor", *(item.name for item in items)), pa.float64())
    return pa.schema({"symbol": pa.string(), "known_at": pa.timestamp("us", "UTC")} | texts | numbers)


def figures_table(
    symbol: str, figures: Sequence[Mapping[FigureKey, float]], items: Sequence[Item], zone: str
) -> pa.Table:
    """Make one company's rows from the figures of each item.

    A filing counts as known once its day has ended in `zone`, since its hour is not given.
    """
    keys = sorted(set().union(*figures))
    row_of, values = {key: row for row, key in enumerate(keys)}, np.full((len(items), len(keys)), np.nan)
    for column, found in zip(values, figures, strict=True):
        column[[row_of[key] for key in found]] = list(found.values())
    day_ends = (np.array([key[0] for key in keys], "M8[D]") + DAY).astype("M8[us]")
    columns = [
        [symbol] * len(keys),
        converted(day_ends, np.ones(len(keys), bool), zone, "UTC", late=True),
        [end for _, end, _, _ in keys],
        [start or None for _, _, start, _ in keys],
        [end if on_cover else None for _, end, _, on_cover in keys],
        np.ones(len(keys)),
        *(pa.array(column, from_pandas=True) for column in values),
    ]
    return pa.table(columns, schema=schema(items))


def by_symbol(stored: pa.Table | None, columns: pa.Schema) -> dict[str, pa.Table]:
    """Split a stored table into each symbol's rows, with nulls for any of `columns` that it lacks."""
    if stored is None:
        return {}
    filled = [
        stored[one.name] if one.name in stored.column_names else pa.nulls(len(stored), one.type) for one in columns
    ]
    table, counts = pa.table(filled, schema=columns), pc.value_counts(stored["symbol"]).to_pylist()
    starts = np.cumsum([0, *(entry["counts"] for entry in counts)])
    return {entry["values"]: table.slice(start, entry["counts"]) for entry, start in zip(counts, starts, strict=False)}


def laid_over(stored: pa.Table | None, new: pa.Table) -> pa.Table:
    """Give a company's new rows, and its stored ones from the times that the new rows lack."""
    if stored is None:
        return new
    lacking = stored.filter(pc.invert(pc.is_in(stored["known_at"], new["known_at"].combine_chunks())))
    return pa.concat_tables([lacking, new]).sort_by("known_at")


def joined(companies: Mapping[str, pa.Table], columns: pa.Schema) -> pa.Table:
    """Make one table of each company's rows, in order of symbol."""
    return pa.concat_tables([columns.empty_table(), *(companies[key] for key in sorted(companies))]).combine_chunks()
