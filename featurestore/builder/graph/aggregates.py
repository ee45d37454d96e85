"""The features that put events on bars: `tweets.count`, `tweets.likes_sum`, `_mean` and `_last`."""

from typing import get_args

import numpy as np
import pyarrow as pa

from featurestore.builder.plugins.features import Feature, Frame
from featurestore.builder.plugins.requirements import Reference, Requirements
from featurestore.market.events.asof import EventColumn
from featurestore.market.events.windows import EventWindows, Statistic, event_windows
from featurestore.numeric.arrays import Array

STATISTICS: tuple[Statistic, ...] = get_args(Statistic)


def windows_of(frame: Frame, table: str) -> EventWindows:
    """Give the events of each of a frame's bars, as ranges of the rows of `frame.events(table)`."""
    if (key := (EventWindows, table)) not in frame.memo:
        frame.memo[key] = event_windows(frame.events(table, ()), frame.symbols, frame.bars)  # type: ignore[assignment]
    return frame.memo[key]  # type: ignore[return-value]


def event_count(table: str) -> Feature:
    """Make the feature that counts each bar's events."""
    return Feature(
        "count",
        f"The number of {table} that became known since the previous bar",
        lambda frame: windows_of(frame, table).count(),
        lookback=1,
        requires=Requirements(events=frozenset([table])),
        table=table,
    )


def event_statistic(events: str, reference: Reference, statistic: Statistic | None) -> Feature:
    """Make the feature that aggregates a number over each bar's `events`, or gives its latest known value."""
    table, column = reference.table, reference.column.name

    def compute(frame: Frame) -> Array:
        rows = frame.events(table, [column])
        numbers = rows[column].cast(pa.float64(), safe=False)
        if statistic is None:
            rows = rows.set_column(2, column, numbers).set_column(0, "symbol", rows["symbol"].cast(pa.string()))
            return EventColumn(table, column).latest(rows, frame.symbols, frame.bars)
        return windows_of(frame, events).aggregate(np.asarray(numbers.to_numpy()), statistic)

    return Feature(
        f"{column}_{statistic}" if statistic else column,
        f"The {statistic} of {reference.key} over the bar's events" if statistic else f"The latest {reference.key}",
        compute,
        lookback=1 if statistic else None,
        requires=Requirements(events=frozenset([events]), columns=frozenset([(table, column)])),
        table=table,
    )
