"""The events that a prompt reads, as the items of `events(...)`."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from featurestore.plugin import Array, Context, Frame, Reference, event_windows

from .masking import Mask
from .template import EventsCall

HOUR = 3_600_000_000
BUILT_IN_FIELDS = ("age", "known_at", "market_wide")


class Event(NamedTuple):
    """An event's `fields`, after what orders it: its time, and then whether it is the symbol's own."""

    time: int
    is_own: bool
    fields: dict[str, object]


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
        firsts, limit = rows - np.minimum(frame.age[rows], self.call.bars - 1), self.call.limit
        counts, newest = np.zeros(len(rows)), defaultdict[int, list[Event]](list)
        streams = [frame.event_batches(found.table, [found.column.name]) for found in self.columns.values()]
        for batches in zip(*streams or [frame.event_batches(self.call.table, ())], strict=True):
            windows = event_windows(batches[0], frame.symbols, frame.bars)
            counts += (found := (windows.stops[:, rows] - windows.starts[:, firsts]).sum(axis=0))
            chosen = {at: windows.rows(rows[at], firsts[at], limit) for at in np.flatnonzero(found).tolist()}
            if not chosen:
                continue
            needed = np.unique(np.concatenate(list(chosen.values())))
            events = self._events(batches, needed)
            for at, own in chosen.items():
                joined = [*newest[at], *(events[place] for place in needed.searchsorted(own).tolist())]
                newest[at] = sorted(joined, key=lambda event: event[:2])[-limit if limit else 0 :]
        items: list[tuple[SimpleNamespace, ...]] = [()] * len(rows)
        for at, events in newest.items():
            symbol, time = frame.symbols[frame.bars["symbol"][rows[at]]], frame.bars["time"][rows[at]].astype(np.int64)
            ages = ((time - np.array([event.time for event in events])) / HOUR).round(1).tolist()
            items[at] = tuple(self._item(event.fields, age, symbol) for event, age in zip(events, ages, strict=True))
        return items, counts - list(map(len, items))

    def _events(self, batches: Sequence[pa.Table], rows: Array) -> list[Event]:
        """Read some rows of one batch, which comes as a table for each of the item's columns."""
        keys = batches[0].take(rows)
        market_wide = [symbol == "*" for symbol in keys["symbol"].to_pylist()]
        columns: dict[str, list[Any]] = {"market_wide": market_wide}
        if "dates" not in self._mask.masked:
            columns["known_at"] = keys["known_at"].to_pylist()
        for field, batch in zip(self.columns, batches, strict=False):
            values = batch[-1].take(rows)
            columns[field] = (values.fill_null("") if values.type == pa.string() else values).to_pylist()
        times = keys["known_at"].cast(pa.int64()).to_pylist()
        return [
            Event(time, not wide, dict(zip(columns, row, strict=True)))
            for time, wide, *row in zip(times, market_wide, *columns.values(), strict=True)
        ]

    def _item(self, record: dict[str, object], age: float, symbol: str) -> SimpleNamespace:
        return SimpleNamespace(**{"age": age} | {name: self._shown(value, symbol) for name, value in record.items()})

    def _shown(self, value: object, symbol: str) -> object:
        if isinstance(value, list):
            return [self._shown(one, symbol) for one in value]
        if isinstance(value, float):
            return float(f"{value:.10g}")
        return self._mask(value, symbol) if isinstance(value, str) else value
