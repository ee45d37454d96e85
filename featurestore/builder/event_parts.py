"""Cutting a long table of events into parts, so that a new or corrected event rewrites only its neighbours."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa

from featurestore.store.manifest import EVENT_KEYS, Part
from featurestore.store.parts import write_part
from featurestore.store.versions import Store

LONGEST_WHOLE_TABLE = 4096


def write_static_table(store: Store, name: str, rows: pa.Table) -> tuple[Part, ...]:
    """Store a given table's rows, in their order. A short table, or one that has no events, is one part."""
    if len(rows) <= LONGEST_WHOLE_TABLE or not set(EVENT_KEYS) <= set(rows.column_names):
        return (write_part(store, name, rows),)
    edges = [0, *_cuts(rows), len(rows)]
    return tuple(write_part(store, name, rows[start:stop].combine_chunks()) for start, stop in pairwise(edges))


def _cuts(rows: pa.Table) -> list[int]:
    """Choose the rows that start a part by the hash of their keys, so that inserting a row moves no other cut.

    A part has about 8 * sqrt(rows) rows, which balances what an update rewrites against the number of files.
    """
    hashes = pd.util.hash_pandas_object(rows.select(EVENT_KEYS).to_pandas(), index=False).to_numpy()
    usual_rows = np.uint64(8 << (len(rows).bit_length() // 2))
    return (np.flatnonzero((hashes[1:] % usual_rows == 0) & (hashes[1:] != hashes[:-1])) + 1).tolist()
