"""Reading the tables that were built earlier, along the rows of a frame."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.builder.jobs.stored_events import EventReader
from featurestore.builder.plugins.features import StoredValues
from featurestore.errors import FeaturestoreError
from featurestore.numeric.arrays import Array
from featurestore.store.manifest import EVENT_KEYS, INCOMPLETE, Manifest, Part
from featurestore.store.parts import read_parts
from featurestore.store.versions import Store


class StoredColumns:
    """Any column that has a value for each bar. A "position" counts the rows of `bars`, one part after another."""

    def __init__(self, store: Store, manifest: Manifest, bars: Sequence[Part]) -> None:
        self._store, self._manifest, self._bars = store, manifest, bars
        self._offsets = np.cumsum([0, *(part.rows for part in bars)])
        self._kept: dict[tuple[Any, ...], Any] = {}

    def take(self, table: str, column: str, positions: Array) -> pa.Array:
        """Give a column's values at some positions, following a lookup's key through its source."""
        described = self._built(table)
        if described.source:
            key, last = described.keys[0], max(part.period for part in self._bars)
            # A key's row lies in the period in which the key first occurs, so later parts are not needed.
            parts = [part for part in described.parts if part.period <= last] or described.parts[:1]
            rows = self._once((table, column), lambda: read_parts(self._store, parts, [key, column]))
            asked = self.take(described.source, key, positions)
            return rows[column].take(pc.index_in(asked, rows[key].combine_chunks())).combine_chunks()
        numbers = self._offsets.searchsorted(positions, side="right") - 1
        order = np.argsort(numbers, kind="stable")
        inside, cuts = (
            (positions - self._offsets[numbers])[order],
            numbers[order].searchsorted(range(len(self._offsets))),
        )
        pieces = [
            self._block(table, column, number).take(inside[cuts[number] : cuts[number + 1]])
            for number in np.flatnonzero(np.diff(cuts)).tolist() or [0]
        ]
        values = pa.chunked_array([chunk for piece in pieces for chunk in piece.chunks], pieces[0].type)
        return values.take(np.argsort(order)).combine_chunks()

    def events(self, table: str, columns: Sequence[str] | None, symbols: Sequence[str] | None) -> Iterator[pa.Table]:
        """Give a table of events in batches; see `Frame.event_batches`."""
        return self._once((EventReader,), lambda: EventReader(self._store, self._built)).batches(
            table, columns, symbols
        )

    def is_incomplete(self, table: str) -> bool:
        """Say whether some of a table's values wait for a later build."""
        return INCOMPLETE in self._built(table).lineage

    def may_change(self, table: str, positions: Array) -> Array:
        """Say at which positions a null of this table may be filled in by a later build."""
        described = self._built(table)
        if (since := described.lineage.get(INCOMPLETE)) is None:
            return np.zeros(len(positions), bool)
        late = np.array([part.period >= since for part in self._bars])
        late = late[self._offsets.searchsorted(positions, side="right") - 1]
        if not described.source:
            return late
        asked = self.take(described.source, described.keys[0], positions).is_valid().to_numpy(zero_copy_only=False)
        return late & (asked | self.may_change(described.source, positions))

    def _built(self, table: str) -> Any:
        if not (described := self._manifest.table(table)).parts:
            raise FeaturestoreError(f"A pipeline reads {table} without saying so; list it in its columns' `inputs`.")
        return described

    def _block(self, table: str, column: str, number: int) -> pa.ChunkedArray:
        """Read one part's column. Numbers are kept; texts and images could fill the memory."""
        by_block = self._once((table, None), lambda: {(p.bucket, p.period): p for p in self._built(table).parts})
        if (key := (table, column, number)) in self._kept:
            return self._kept[key]
        block = self._bars[number]
        values = read_parts(self._store, [by_block[block.bucket, block.period]], [column])[column]
        if pa.types.is_floating(values.type):
            self._kept[key] = values
        return values

    def _once(self, key: tuple[Any, ...], read: Callable[[], Any]) -> Any:
        if key not in self._kept:
            self._kept[key] = read()
        return self._kept[key]


@dataclass(frozen=True)
class Guessed(StoredValues):
    """Stored columns in which each number that is still awaited is replaced by a guess: a `high` or a low one.

    A result that differs between the guesses and the nulls depends on what is missing.
    """

    stored: StoredColumns
    high: bool

    def take(self, table: str, column: str, positions: Array) -> pa.Array:
        return self._filled(
            self.stored.take(table, column, positions), lambda: self.stored.may_change(table, positions)
        )

    def events(self, table: str, columns: Sequence[str] | None, symbols: Sequence[str] | None) -> Iterator[pa.Table]:
        for rows in self.stored.events(table, columns, symbols):
            guessed = rows
            for at, column in enumerate(columns or (), len(EVENT_KEYS)):
                values = self._filled(rows[column].combine_chunks(), lambda: self.stored.is_incomplete(table))
                guessed = guessed.set_column(at, column, values)
            yield guessed

    def _filled(self, values: pa.Array, may_change: Callable[[], Array | bool]) -> pa.Array:
        if not values.null_count or pa.types.is_uint64(values.type) or not np.any(pending := may_change()):
            return values
        if values.type == pa.string() and pending is True:  # A bar whose own text is null gets no prompt anyway.
            return values.fill_null("?")
        if not pa.types.is_primitive(values.type):
            return values
        numbers = values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        size = 1e6 * (1 + np.abs(numbers[np.isfinite(numbers)]).max(initial=0))
        guessed = np.where(np.isnan(numbers) & pending, size if self.high else -size, numbers)
        # Whole numbers and booleans keep their type, so that a prompt prints the known ones as before.
        if values.type == pa.bool_():
            guessed = guessed.clip(0, 1)
        return pa.array(guessed, from_pandas=True).cast(values.type, safe=False)
