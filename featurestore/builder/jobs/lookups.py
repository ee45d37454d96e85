"""Building the tables that have a row for each distinct key, such as a text or its vector.

A key's row lives in the part of the period in which the key first occurs, so an update leaves old parts alone.
"""

from collections.abc import Sequence
from itertools import groupby

import pyarrow as pa
import pyarrow.compute as pc

from featurestore.builder.plugins.stages import Lookup
from featurestore.hashing import hash_values
from featurestore.store.manifest import Part
from featurestore.store.parts import distinct, read_parts, write_part
from featurestore.store.task_cache import TaskCache


def build_lookup(
    journal: TaskCache, lookup: Lookup, identity: str, source: Sequence[Part], earlier: Sequence[Part]
) -> tuple[list[Part], str | None]:
    """The table's parts, and why it is incomplete if it is. `earlier` are parts whose rows may be reused."""
    store, key = journal.store, lookup.key

    def keys_of(part: Part) -> pa.Array:
        return read_parts(store, [part], [key])[key].combine_chunks()

    parts: dict[str, list[Part]] = {}
    pending: dict[str, tuple[str, list[Part]]] = {}
    task = identity
    for period, group in groupby(sorted(source, key=lambda part: part.period), lambda part: part.period):
        inputs = list(group)
        task = hash_values(task, period, [part.path for part in inputs])
        if (recalled := journal.recall(task)) is None:
            pending[period] = task, inputs
        parts[period] = recalled or []

    seen = pa.array([], pa.string())
    requests: dict[str, pa.Table] = {}
    for period in parts if pending else ():
        if period in pending:
            found = distinct(store, pending[period][1], key, lookup.needs)
            requests[period] = found.filter(pc.invert(pc.is_in(found[key], seen)))
            seen = pa.concat_arrays([seen, *requests[period][key].chunks])
        else:
            seen = pa.concat_arrays([seen, *map(keys_of, parts[period])])

    reusable = {part: keys_of(part) for part in earlier} if any(map(len, requests.values())) else {}
    known = pa.concat_arrays([seen[:0], *reusable.values()])
    missing = {period: asked.filter(pc.invert(pc.is_in(asked[key], known))) for period, asked in requests.items()}
    problem = lookup.prepare(pa.concat_tables(missing.values())) if any(map(len, missing.values())) else None
    for period, asked in requests.items():
        pieces = [lookup.compute(missing[period])] if len(missing[period]) else []
        for part, held in reusable.items():
            if pc.any(wanted := pc.is_in(held, asked[key].combine_chunks())).as_py():
                pieces.append(read_parts(store, [part]).filter(wanted))
        if rows := sum(map(len, pieces)):
            table = pa.concat_tables(piece.cast(pieces[0].schema) for piece in pieces).sort_by(key).combine_chunks()
            parts[period] = [write_part(store, lookup.table, table, period=period, paid=lookup.paid)]
        if rows == len(asked):
            journal.record(pending[period][0], parts[period])
    built = [part for found in parts.values() for part in found]
    nothing = pa.table({name: pa.array([], pa.string()) for name in (key, *lookup.needs)})
    return built or [write_part(store, lookup.table, lookup.compute(nothing))], problem
