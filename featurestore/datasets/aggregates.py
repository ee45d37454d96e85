"""Statistics of each bar's events, such as `news.count` and `news.likes_mean`, as columns of a dataset's windows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pyarrow as pa

from featurestore.datasets.columns import Located, select
from featurestore.datasets.index import BarIndex
from featurestore.market.events.totals import STATISTICS, EventTotals, event_totals
from featurestore.numeric.arrays import Array
from featurestore.store.manifest import EVENT_KEYS, INCOMPLETE, Column, Manifest, match_column, qualified
from featurestore.store.parts import read_parts


@dataclass(frozen=True)
class Aggregate(Column):
    """A column that is not stored: one `statistic` of the column `of`, over each bar's events."""

    of: str | None = None
    statistic: str = "count"


def select_numbers(manifest: Manifest, names: Sequence[str]) -> list[tuple[str, Located]]:
    """Find columns of numbers as `select` does, and also the aggregates of events that formulas can name."""
    aggregates = {name: found for name in names if (found := _aggregate(manifest, name))}
    stored = select(manifest, [name for name in names if name not in aggregates], "number")
    if not aggregates:
        return stored
    remaining, selected = iter(stored), list[tuple[str, Located]]()
    for name in names:
        if name in aggregates:
            selected.append((name, aggregates[name]))
        else:
            selected += islice(remaining, len(select(manifest, [name], "number")))
    return selected


def read_numbers(index: BarIndex, columns: Sequence[Located]) -> Array:
    """Read whole columns as `BarIndex.matrix` does, and compute the aggregates among them."""
    stand_in = index.manifest.find("bars.close", "number")
    values = index.matrix([stand_in if isinstance(pair[1], Aggregate) else pair for pair in columns])
    totals: dict[tuple[str, str | None], EventTotals] = {}
    for place, (table, column) in enumerate(columns):
        if isinstance(column, Aggregate):
            if (table, column.of) not in totals:
                totals[table, column.of] = _totals(index, table, column.of)
            values[:, place] = getattr(totals[table, column.of], column.statistic)
    return values


def _aggregate(manifest: Manifest, name: str) -> Located | None:
    """Find the aggregate that a name stands for. A stored column of that name comes first."""
    table, _, wanted = name.partition(".")
    stem, _, statistic = name.rpartition("_")
    if not (wanted == "count" or (statistic in STATISTICS and "." in stem)):
        return None
    if any(name in (f"{home}.{one.name}", *one.aliases) for home, one in manifest.columns("bar")):
        return None
    if wanted == "count":
        is_events = table in manifest.tables and manifest.tables[table].grain == "event"
        return (table, Aggregate("count", f"The number of the bar's {table}")) if is_events else None
    if not (found := match_column(manifest.columns("event"), stem, ["number"])):
        return None
    home, column = found
    definition = f"The {statistic} of {qualified(home, column)} over the bar's events"
    return home, Aggregate(
        f"{column.name}_{statistic}", definition, inputs=column.inputs, of=column.name, statistic=statistic
    )


def _totals(index: BarIndex, table: str, column: str | None) -> EventTotals:
    manifest, bars = index.manifest, {"symbol": index.symbol, "listing": index.bars("listing"), "time": index.time}
    events = read_parts(index.store, manifest.table(manifest.root(table)).parts, EVENT_KEYS, ["symbol"])

    def totals_of(values: pa.Array) -> EventTotals:
        return event_totals([events.append_column("value", values)], "value", index.symbols, bars)

    if column is None:
        return event_totals([events], None, index.symbols, bars)
    rows = index.follow_keys(table)
    values = read_parts(index.store, manifest.table(table).parts, [column])[column].take(pa.array(rows, mask=rows < 0))
    totals = totals_of(values)
    if INCOMPLETE not in manifest.table(table).lineage:
        return totals
    # A capped build has left some items without an answer. The statistics of their bars are not known yet.
    waiting = totals_of(pa.array(rows < 0)).sum > 0
    return replace(totals, **{name: np.where(waiting, np.nan, getattr(totals, name)) for name in STATISTICS})
