"""Reading a stored table of events a batch at a time, so that a job's memory does not grow with the table."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, groupby

import pyarrow as pa
import pyarrow.compute as pc

from featurestore.market.events.settings import EVERY_SYMBOL
from featurestore.store.manifest import EVENT_KEYS, Part, Table
from featurestore.store.parts import open_part, read_parts
from featurestore.store.versions import Store

BATCH_ROWS = 250_000
Batch = tuple[Part, ...]


class EventReader:
    """Reads events with the columns that costly steps computed for them. `table_of` describes a table that is built."""

    def __init__(self, store: Store, table_of: Callable[[str], Table]) -> None:
        self._store, self._table_of = store, table_of
        self._latest: dict[tuple[str, str], tuple[Batch, pa.ChunkedArray]] = {}
        self._lookups: dict[tuple[str, str], pa.Table] = {}

    def batches(self, table: str, columns: Sequence[str] | None, symbols: Sequence[str] | None) -> Iterator[pa.Table]:
        """Give at least one batch; see `Frame.event_batches`. Parts that hold none of `symbols` may be left out."""
        root = table
        while source := self._table_of(root).source:
            root = source
        for parts in self._batches(self._table_of(root).parts, symbols):
            if columns is None:
                yield read_parts(self._store, parts if root == table else self._table_of(table).parts)
                continue
            keys = [self._column(root, key, parts) for key in EVENT_KEYS]
            yield pa.table([*keys, *(self._column(table, name, parts) for name in columns)], [*EVENT_KEYS, *columns])

    def _batches(self, parts: Batch, symbols: Sequence[str] | None) -> list[Batch]:
        if symbols is None or sum(part.rows for part in parts) <= BATCH_ROWS:
            return [parts]
        wanted = sorted([*symbols, EVERY_SYMBOL])
        parts = tuple(part for part in parts if self._may_hold(part, wanted)) or parts[:1]
        numbered = zip(parts, accumulate(part.rows for part in parts), strict=True)
        return [tuple(part for part, _ in group) for _, group in groupby(numbered, lambda pair: pair[1] // BATCH_ROWS)]

    def _may_hold(self, part: Part, symbols: Sequence[str]) -> bool:
        """Compare some sorted symbols with the least and the greatest that a part's footer records."""
        footer = open_part(self._store, part, columns=()).metadata
        found = [
            footer.row_group(at).column(footer.schema.names.index("symbol")) for at in range(footer.num_row_groups)
        ]
        return any(
            not column.is_stats_set
            or any(one <= column.statistics.max for one in symbols[bisect_left(symbols, column.statistics.min) :][:1])
            for column in found
        )

    def _column(self, table: str, column: str, parts: Batch) -> pa.ChunkedArray:
        """Read one batch of a column. The last one is kept, so that a short table is read only once."""
        if (latest := self._latest.get((table, column))) and latest[0] == parts:
            return latest[1]
        if (described := self._table_of(table)).source:
            key = described.keys[0]
            if (table, column) not in self._lookups:
                self._lookups[table, column] = read_parts(self._store, described.parts, [key, column]).combine_chunks()
            answers = self._lookups[table, column]
            values = answers[column].take(pc.index_in(self._column(described.source, key, parts), answers[key]))
        else:
            values = read_parts(self._store, parts, [column], ["symbol"])[column]
        self._latest[table, column] = parts, values
        return values
