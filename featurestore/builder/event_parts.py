"""Cutting a long table of events into parts, so that a new or corrected event rewrites only its neighbours."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from featurestore.builder.plugins.stages import Lookup, Stage
from featurestore.hashing import text_id
from featurestore.market.events.chunks import SortedEvents, row_hashes
from featurestore.store.manifest import EVENT_KEYS, Part
from featurestore.store.parts import open_part, write_part
from featurestore.store.versions import Store

LONGEST_WHOLE_TABLE = 4096
Links = Mapping[str, tuple[str, ...]]


def write_static_table(store: Store, name: str, rows: pa.Table | SortedEvents, links: Links) -> tuple[Part, ...]:
    """Store a given table's rows. Events are sorted and cut into parts, and a part that is stored already is shared."""
    if isinstance(rows, pa.Table):
        if not set(EVENT_KEYS) <= set(rows.column_names):
            return (write_part(store, name, rows),)
        rows = SortedEvents.of(rows)
    shared, columns = [chunk for chunk in rows.chunks if chunk.part], [*rows.schema.names, *links]
    if shared and open_part(store, shared[0].part, columns=()).schema_arrow.names != columns:
        shared = []
    if shared and len(shared) == len(rows.chunks):
        return tuple(chunk.part for chunk in shared)
    if not (usual_rows := _usual_rows(len(rows))):
        return (write_part(store, name, with_links(rows.table(), links).combine_chunks()),)
    shared = shared if _usual_rows(rows.stored_rows) == usual_rows else []
    others = replace(rows, chunks=[chunk for chunk in rows.chunks if chunk not in shared])
    parts = [(chunk.marks[0], chunk.part) for chunk in shared]
    for piece in _pieces(others.batches(), usual_rows):
        first_key = piece["symbol"][0].as_py(), piece["known_at"][0].value
        parts.append((first_key, write_part(store, name, with_links(piece, links).combine_chunks())))
    return tuple(part for _, part in sorted(parts, key=lambda pair: pair[0]))


def item_links(stages: Iterable[Stage], table: str) -> Links:
    """Find the hashes that lookups want added to a table of events, each with the columns that it stands for."""
    lookups = [stage for stage in stages if isinstance(stage, Lookup) and stage.source == table and stage.key_columns]
    return dict(sorted((lookup.key, lookup.key_columns) for lookup in lookups))


def with_links(rows: pa.Table, links: Links) -> pa.Table:
    """Add a column of hashes for each link."""
    for key, columns in links.items():
        items = zip(*(rows[name].cast(pa.string()).to_pylist() for name in columns), strict=True)
        hashes = [None if item[0] is None else text_id(json.dumps(item)) for item in items]
        rows = rows.append_column(key, pa.array(hashes, pa.string()))
    return rows


def _usual_rows(total: int) -> int:
    """Give about 8 * sqrt(total), which balances what an update rewrites against the number of files. 0 is no cut."""
    return 8 << (total.bit_length() // 2) if total > LONGEST_WHOLE_TABLE else 0


def _pieces(batches: Iterable[pa.Table], usual_rows: int) -> Iterator[pa.Table]:
    """Cut sorted rows into the tables of their parts."""
    pending: list[pa.Table] = []
    for batch in filter(len, batches):
        start = 0
        for cut in _cuts(batch, usual_rows):
            if pending or cut:
                yield pa.concat_tables([*pending, batch[start:cut]])
            pending, start = [], cut
        pending.append(batch[start:])
    if pending:
        yield pa.concat_tables(pending)


def _cuts(rows: pa.Table, usual_rows: int) -> list[int]:
    """Choose the rows that start a part by the hash of their keys, so that inserting a row moves no other cut.

    A key that many rows share, as plain dates are, is that much likelier to start one. Adding rows never removes a
    cut, so the rows that follow a shared part always begin with one.
    """
    hashes = row_hashes(rows.select(EVENT_KEYS))
    firsts = np.flatnonzero(np.append(True, hashes[1:] != hashes[:-1]))
    remainders = (hashes[firsts] % np.uint64(usual_rows)).astype(np.int64)
    return firsts[remainders < np.diff(firsts, append=len(rows))].tolist()
