"""Building the tables that have a row for each distinct key, such as a text or its vector.

A key's row lives in a part of the period in which the key first occurs, so an update leaves old periods alone. A
lookup with wide rows cuts each period into several parts, and only one of them is in memory at a time.

The keys of events come in any order, and may all lie in one period. Their earlier parts are therefore kept as they
are, and new keys go into a part of their own. A rebuild gives the same rows, in fewer files.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.builder.jobs.stored import StoredColumns
from featurestore.builder.plugins.stages import Lookup
from featurestore.hashing import hash_values
from featurestore.numeric.arrays import Array
from featurestore.store.manifest import Manifest, Part
from featurestore.store.parts import distinct, read_parts, write_part
from featurestore.store.task_cache import TaskCache

# Updates of events leave small parts behind. When there are this many, the next update merges them.
MAX_SMALL_PARTS, SMALL_ROWS = 32, 256


class LookupJob:
    """What one lookup has to do. Creating it computes nothing. `earlier` are parts whose rows may be reused.

    Attributes
    ----------
    parts : dict
        Each period's parts, where they are known.
    requests : dict
        For each other period, the keys that first occur in it.
    """

    def __init__(self, task_cache: TaskCache, draft: Manifest, lookup: Lookup, earlier: Sequence[Part]) -> None:
        self._tasks, self._draft, self._lookup, self._earlier = task_cache, draft, lookup, earlier
        self.parts: dict[str, list[Part]] = {}
        self._pending: dict[str, tuple[str, list[Part]]] = {}
        task, source = draft.table(lookup.table).lineage["identity"], draft.table(lookup.source).parts
        for period, group in groupby(sorted(source, key=lambda part: part.period), lambda part: part.period):
            inputs = list(group)
            task = hash_values(task, period, [part.path for part in inputs])
            if (recalled := task_cache.recall(task)) is None:
                self._pending[period] = task, inputs
            self.parts[period] = recalled or []
        self.requests = self._new_keys() if self._pending else {}

    @cached_property
    def missing(self) -> dict[str, pa.Table]:
        """Each period's requests that the earlier parts do not answer."""
        left = {period: asked.filter(self._earlier_rows(asked) < 0) for period, asked in self.requests.items()}
        return {period: asked for period, asked in left.items() if len(asked)}

    def run(self) -> tuple[list[Part], str | None, str | None]:
        """Give the table's parts and, if answers wait for a later build, the reason and their first period."""
        lookup, store, unfinished = self._lookup, self._tasks.store, []
        nothing = pa.table({name: pa.array([], pa.string()) for name in (lookup.key, *lookup.needs)})
        missing = pa.concat_tables(self.missing.values()) if self.missing else nothing
        with lookup.running(missing):
            problem = lookup.prepare(missing) if self.missing else None
            for period, asked in self.requests.items():
                self.parts[period] = list(self._build_period(period, asked))
                if sum(part.rows for part in self.parts[period]) == len(asked):
                    self._tasks.record(self._pending[period][0], self.parts[period])
                else:
                    unfinished.append(period)
            built = [part for found in self.parts.values() for part in found]
            built = built or [write_part(store, lookup.table, lookup.compute(nothing))]
        return built, problem, min(unfinished) if problem and unfinished else None

    def _build_period(self, period: str, asked: pa.Table) -> Iterator[Part]:
        """Give the parts that answer one period's requests."""
        if not len(asked):
            return
        lookup, store = self._lookup, self._tasks.store
        earlier_rows = self._earlier_rows(asked)
        kept = [] if self._draft.reaches_bars(lookup.source) else self._parts_to_keep(earlier_rows)
        yield from (replace(self._earlier[number], period=period) for number in kept)
        left = np.flatnonzero(~np.isin(self._part_numbers(earlier_rows), kept))
        if lookup.content:
            bars = [part for part in self._draft.table("bars").parts if part.period == period]
            stored = StoredColumns(store, self._draft, bars)
            keys = stored.take(lookup.source, lookup.key, np.arange(sum(part.rows for part in bars)))
            positions = pc.index_in(asked[lookup.key], keys).to_numpy()
            left = left[positions[left].argsort()]  # In the order of the bars, a slice reads few parts of images.
        size = lookup.part_rows or len(asked)
        for start in range(0, len(left), size):
            rows = left[start : start + size]
            pieces = list(self._reused(earlier_rows[rows]))
            if len(new := rows[earlier_rows[rows] < 0]):
                requests = asked.take(new)
                if content := lookup.content:
                    values = stored.take(content.table, content.column.name, positions[new])
                    requests = requests.append_column(content.column.name, values)
                pieces.insert(0, lookup.compute(requests))
            if sum(map(len, pieces)):
                table = pa.concat_tables(piece.cast(pieces[0].schema) for piece in pieces).sort_by(lookup.key)
                yield write_part(store, lookup.table, table.combine_chunks(), period=period, paid=lookup.paid)

    def _parts_to_keep(self, earlier_rows: Array) -> list[int]:
        """Number the earlier parts all of whose rows are asked for, but for small ones that are due to be merged."""
        asked = np.bincount(self._part_numbers(earlier_rows[earlier_rows >= 0]), minlength=len(self._earlier))
        whole = [number for number, part in enumerate(self._earlier) if 0 < part.rows == asked[number]]
        large = [number for number in whole if asked[number] >= min(SMALL_ROWS, self._lookup.part_rows or SMALL_ROWS)]
        return large if len(whole) - len(large) >= MAX_SMALL_PARTS and (earlier_rows < 0).any() else whole

    def _reused(self, earlier_rows: Array) -> Iterator[pa.Table]:
        """Read some rows of the earlier parts, one part at a time."""
        numbers = self._part_numbers(earlier_rows)
        for number in np.unique(numbers[numbers >= 0]):
            rows = read_parts(self._tasks.store, [self._earlier[number]])
            yield rows.take(earlier_rows[numbers == number] - self._first_rows[number])

    def _new_keys(self) -> dict[str, pa.Table]:
        key, seen, requests = self._lookup.key, pa.array([], pa.string()), {}
        for period, parts in self.parts.items():
            if period in self._pending:
                found = distinct(self._tasks.store, self._pending[period][1], key, self._lookup.needs)
                # Arrow hashes the second set, so the keys of all earlier periods go first.
                again = seen.filter(pc.is_in(seen, found[key].combine_chunks()))
                requests[period] = found.filter(pc.invert(pc.is_in(found[key], again)))
                seen = pa.concat_arrays([seen, *requests[period][key].chunks])
            else:
                seen = pa.concat_arrays([seen, *map(self._keys_of, parts)])
        return requests

    def _earlier_rows(self, asked: pa.Table) -> Array:
        """Find each request's row in the earlier parts, counted through them all. It is -1 if they have none."""
        rows = np.full(len(asked), -1)
        if len(asked):
            found = pc.index_in(self._earlier_keys, asked[self._lookup.key].combine_chunks()).fill_null(-1).to_numpy()
            rows[found[found >= 0]] = np.flatnonzero(found >= 0)
        return rows

    def _part_numbers(self, earlier_rows: Array) -> Array:
        return self._first_rows.searchsorted(earlier_rows, side="right") - 1

    @cached_property
    def _first_rows(self) -> Array:
        return np.cumsum([0, *(part.rows for part in self._earlier)])

    @cached_property
    def _earlier_keys(self) -> pa.Array:
        return pa.concat_arrays([pa.array([], pa.string()), *map(self._keys_of, self._earlier)])

    def _keys_of(self, part: Part) -> pa.Array:
        return read_parts(self._tasks.store, [part], [self._lookup.key])[self._lookup.key].combine_chunks()
