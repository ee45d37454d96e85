"""Building the tables that have a row for each distinct key, such as a text or its vector.

A key's row lives in the part of the period in which the key first occurs, so an update leaves old parts alone.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.builder.jobs.stored import StoredColumns
from featurestore.builder.plugins.stages import Lookup
from featurestore.hashing import hash_values
from featurestore.store.manifest import Manifest, Part
from featurestore.store.parts import distinct, read_parts, write_part
from featurestore.store.task_cache import TaskCache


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
        known, key = pa.concat_arrays([pa.array([], pa.string()), *self._reusable.values()]), self._lookup.key
        left = {period: asked.filter(pc.invert(pc.is_in(asked[key], known))) for period, asked in self.requests.items()}
        return {period: asked for period, asked in left.items() if len(asked)}

    def run(self) -> tuple[list[Part], str | None, str | None]:
        """Give the table's parts and, if answers wait for a later build, the reason and their first period."""
        lookup, store, key = self._lookup, self._tasks.store, self._lookup.key
        problem = lookup.prepare(pa.concat_tables(self.missing.values())) if self.missing else None
        unfinished = []
        for period, asked in self.requests.items():
            pieces = [lookup.compute(self._with_content(period))] if period in self.missing else []
            for part, held in self._reusable.items():
                if pc.any(wanted := pc.is_in(held, asked[key].combine_chunks())).as_py():
                    pieces.append(read_parts(store, [part]).filter(wanted))
            if rows := sum(map(len, pieces)):
                table = pa.concat_tables(piece.cast(pieces[0].schema) for piece in pieces).sort_by(key)
                self.parts[period] = [
                    write_part(store, lookup.table, table.combine_chunks(), period=period, paid=lookup.paid)
                ]
            if rows == len(asked):
                self._tasks.record(self._pending[period][0], self.parts[period])
            else:
                unfinished.append(period)
        built = [part for found in self.parts.values() for part in found]
        if not built:
            nothing = pa.table({name: pa.array([], pa.string()) for name in (key, *lookup.needs)})
            built = [write_part(store, lookup.table, lookup.compute(nothing))]
        return built, problem, min(unfinished) if problem and unfinished else None

    def _new_keys(self) -> dict[str, pa.Table]:
        key, seen, requests = self._lookup.key, pa.array([], pa.string()), {}
        for period, parts in self.parts.items():
            if period in self._pending:
                found = distinct(self._tasks.store, self._pending[period][1], key, self._lookup.needs)
                requests[period] = found.filter(pc.invert(pc.is_in(found[key], seen)))
                seen = pa.concat_arrays([seen, *requests[period][key].chunks])
            else:
                seen = pa.concat_arrays([seen, *map(self._keys_of, parts)])
        return requests

    @cached_property
    def _reusable(self) -> dict[Part, pa.Array]:
        return {part: self._keys_of(part) for part in self._earlier} if any(map(len, self.requests.values())) else {}

    def _keys_of(self, part: Part) -> pa.Array:
        return read_parts(self._tasks.store, [part], [self._lookup.key])[self._lookup.key].combine_chunks()

    def _with_content(self, period: str) -> pa.Table:
        """Give a period's missing requests, with the image or vector that each key stands for."""
        requests, content, key = self.missing[period], self._lookup.content, self._lookup.key
        if content is None:
            return requests
        bars = [part for part in self._draft.table("bars").parts if part.period == period]
        stored = StoredColumns(self._tasks.store, self._draft, bars)
        keys = stored.take(self._lookup.source, key, np.arange(sum(part.rows for part in bars)))
        values = stored.take(content.table, content.column.name, pc.index_in(requests[key], keys).to_numpy())
        return requests.append_column(content.column.name, values)
