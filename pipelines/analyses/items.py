"""The events that a prompt reads, as the items of `events(...)`."""

from collections.abc import Collection
from types import SimpleNamespace

import numpy as np
import pyarrow as pa

from featurestore.plugin import Array, Context, Frame, Reference, windows_of

from .masking import Mask
from .template import EventsCall

HOUR = 3_600_000_000
BUILT_IN_FIELDS = ("age", "known_at", "market_wide")


class Items:
    """One call of `events`. An item has its table's columns, `age` in hours, `known_at` and `market_wide`.

    `fields` are the attributes that the template is seen to read, which may be a costly step's, such as `p_positive`.
    """

    def __init__(self, call: EventsCall, fields: Collection[str], mask: Mask, context: Context) -> None:
        self.call, self._mask = call, mask
        self.columns: dict[str, Reference] = {one.column.name: one for one in context.events(call.table)}
        for field in sorted(set(fields) - {*self.columns, *BUILT_IN_FIELDS}):
            self.columns[field] = context.column(
                f"{call.table}.{field}", "number", "category", "text", "list", events=True
            )

    def at(self, frame: Frame, rows: Array) -> tuple[list[tuple[SimpleNamespace, ...]], Array]:
        """Give each row's items, oldest first, and how many older ones its `limit` left out."""
        windows = windows_of(frame, self.call.table)
        firsts = rows - np.minimum(frame.age[rows], self.call.bars - 1)
        busy = np.flatnonzero((windows.stops[:, rows] > windows.starts[:, firsts]).any(axis=0))
        items: list[tuple[SimpleNamespace, ...]] = [()] * len(rows)
        cut = np.zeros(len(rows))
        if not len(busy):
            return items, cut
        chosen, cut[busy] = zip(*(windows.rows(rows[at], firsts[at], self.call.limit) for at in busy), strict=True)
        needed = np.unique(np.concatenate(chosen))
        records = self._records(frame, needed)
        for at, events in zip(busy, chosen, strict=True):
            symbol, time = frame.symbols[frame.bars["symbol"][rows[at]]], frame.bars["time"][rows[at]].astype(np.int64)
            ages = ((time - windows.known_at[events]) / HOUR).round(1).tolist()
            places = needed.searchsorted(events).tolist()
            items[at] = tuple(self._item(records[place], age, symbol) for place, age in zip(places, ages, strict=True))
        return items, cut

    def _records(self, frame: Frame, events: Array) -> list[dict[str, object]]:
        keys = frame.events(self.call.table, ()).take(events)
        columns = {"market_wide": [symbol == "*" for symbol in keys["symbol"].to_pylist()]}
        if "dates" not in self._mask.masked:
            columns["known_at"] = keys["known_at"].to_pylist()
        for field, found in self.columns.items():
            values = frame.events(found.table, [found.column.name])[found.column.name].take(events)
            columns[field] = (values.fill_null("") if values.type == pa.string() else values).to_pylist()
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def _item(self, record: dict[str, object], age: float, symbol: str) -> SimpleNamespace:
        return SimpleNamespace(**{"age": age} | {name: self._shown(value, symbol) for name, value in record.items()})

    def _shown(self, value: object, symbol: str) -> object:
        if isinstance(value, list):
            return [self._shown(one, symbol) for one in value]
        if isinstance(value, float):
            return float(f"{value:.10g}")
        return self._mask(value, symbol) if isinstance(value, str) else value
