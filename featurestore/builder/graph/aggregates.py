"""The features that put events on bars: `tweets.count`, `tweets.likes_sum`, `_mean` and `_last`."""

from featurestore.builder.plugins.features import Feature, Frame
from featurestore.builder.plugins.requirements import Reference, Requirements
from featurestore.market.events.asof import EventColumn
from featurestore.market.events.totals import EventTotals, event_totals
from featurestore.numeric.arrays import Array


def _totals(frame: Frame, table: str, column: str | None) -> EventTotals:
    """Aggregate a column over each bar's events, once for all of its statistics."""
    if (key := (EventTotals, table, column)) not in frame.memo:
        batches = frame.event_batches(table, [column] if column else [])
        frame.memo[key] = event_totals(batches, column, frame.symbols, frame.bars)  # type: ignore[assignment]
    return frame.memo[key]  # type: ignore[return-value]


def event_count(table: str) -> Feature:
    """Make the feature that counts each bar's events."""
    return Feature(
        "count",
        f"The number of {table} that became known since the previous bar",
        lambda frame: _totals(frame, table, None).count,
        lookback=1,
        requires=Requirements(events=frozenset([table])),
        table=table,
    )


def event_statistic(events: str, reference: Reference, statistic: str | None) -> Feature:
    """Make the feature that aggregates a number over each bar's `events`, or gives its latest known value."""
    table, column = reference.table, reference.column.name

    def compute(frame: Frame) -> Array:
        if statistic is None:
            return EventColumn(table, column).latest(frame.event_batches(table, [column]), frame.symbols, frame.bars)
        return getattr(_totals(frame, table, column), statistic)

    return Feature(
        f"{column}_{statistic}" if statistic else column,
        f"The {statistic} of {reference.key} over the bar's events" if statistic else f"The latest {reference.key}",
        compute,
        lookback=1 if statistic else None,
        requires=Requirements(events=frozenset([events]), columns=frozenset([(table, column)])),
        table=table,
    )
