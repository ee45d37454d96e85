"""All that a model can get at one bar, read by the code behind `featurestore show`."""

from typing import Any

import numpy as np
import pandas as pd

from featurestore.datasets.asof import find_bar
from featurestore.datasets.labels import STATUSES, Return
from featurestore.datasets.one_bar import bar_graphs, bar_texts, bar_values
from featurestore.market.events.asof import BEFORE_LISTING
from featurestore.server.candles import symbol_events
from featurestore.server.diagrams import arc_diagram
from featurestore.server.texts import vector_columns, vector_key
from featurestore.snapshot import Snapshot

MOST_EVENTS = 100


def bar_details(snapshot: Snapshot, symbol: str, when: str, horizon: int) -> dict[str, Any]:
    """Read a bar's images, graphs, texts, numbers, events and label, and the times of the bars beside it."""
    index, reader = snapshot.index, snapshot.by_symbol
    row = find_bar(index, symbol, when)
    first, stop = index.starts[index.symbol[row] : index.symbol[row] + 2]

    def time_of(other: int) -> str | None:
        return np.datetime_as_string(index.time[other], "s", "UTC") if first <= other < stop else None

    label = Return(horizon)
    outcome = reader.remember(label, lambda: label.compute(index), lambda found: 3 * found.value.nbytes)
    since = index.time[row - 1] if index.age[row] else index.time[row] - BEFORE_LISTING
    events = {}
    for name, table in symbol_events(snapshot, symbol).items():
        begin, end = table["known_at"].to_numpy().searchsorted([since, index.time[row]], "right")
        events[name] = int(end - begin), table[max(begin, end - MOST_EVENTS) : end].to_pylist()
    span = reader.spans(symbol, int(row - first), int(row - first) + 1)
    vectors = {name: table for name, (table, _) in vector_columns(snapshot.manifest, "bar").items()}
    return {
        "time": time_of(row),
        "previous": time_of(row - 1),
        "next": time_of(row + 1),
        "closed": pd.Timestamp(index.time[row], tz="UTC").tz_convert(reader.calendars.of(symbol).zone),
        "member": bool(index.member[row]),
        "label": float(outcome.value[row]),
        "label_status": STATUSES[outcome.status[row]],
        "images": bar_values(index, row, "image"),
        "graphs": {name: arc_diagram(*graph) for name, graph in bar_graphs(index, row).items()},
        "texts": bar_texts(index, row),
        "numbers": bar_values(index, row, "number"),
        "vectors": {name: vector_key(snapshot, table, span) for name, table in vectors.items()},
        "events": events,
    }
