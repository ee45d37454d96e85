"""A table of events of any length, held as sorted chunks on disk and read in batches of a bounded size.

This is an external merge sort. Each piece of a file is sorted and spooled, and the parts of a stored table are sorted
already. A batch is the rows of all chunks within one range of keys, where a key is a symbol and a time.
"""

import mmap
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import IO, Any, Self
from weakref import finalize

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.market.events.settings import KEYS
from featurestore.numeric.arrays import Array
from featurestore.numeric.spill import scratch_file

BATCH_BYTES = 24_000_000
# A row counts as at least this large, because merging it takes working memory however short it is.
ROW_BYTES = 128
MARK_ROWS = 1024
KEY_TYPES = {"symbol": pa.string(), "known_at": pa.timestamp("us", "UTC")}
Key = tuple[str, int]
# The keys from the first to before the second. None leaves that end open.
KeyRange = tuple[Key | None, Key | None]


@dataclass(frozen=True, eq=False)
class Chunk:
    """Some events, sorted by symbol and time.

    Parameters
    ----------
    rows, size : int
        How many rows it has, and about how many bytes they take in memory.
    read : callable
        Takes the names of some columns, or None for all, and gives the rows.
    part : Part, optional
        The stored part that holds exactly these rows, which a new version can share.
    """

    rows: int
    size: int
    read: Callable[[Sequence[str] | None], pa.Table]
    part: Any = None

    @cached_property
    def marks(self) -> list[Key]:
        """The keys of some evenly spaced rows, the first and the last among them."""
        keys = self.read(KEYS).take([*range(0, self.rows - 1, MARK_ROWS), self.rows - 1])
        return list(zip(keys["symbol"].to_pylist(), keys["known_at"].cast(pa.int64()).to_pylist(), strict=True))

    def between(self, low: Key | None, high: Key | None) -> pa.Table | None:
        """Give the rows in a range of keys, or None if there plainly are none."""
        if (low and self.marks[-1] < low) or (high and self.marks[0] >= high):
            return None
        rows = self.read(None)
        return rows[_position(rows, low) if low else 0 : _position(rows, high) if high else len(rows)]


@dataclass(frozen=True)
class SortedEvents:
    """A table of events that need not fit in memory.

    Parameters
    ----------
    schema : pyarrow.Schema
        Its columns. A chunk that lacks one has nulls in it.
    chunks : sequence of Chunk
        Their ranges of keys may overlap. Rows with equal keys keep the order of their chunks.
    stored_rows : int
        The length of the stored table that the chunks with a `part` come from.

    Examples
    --------
    >>> events = SortedEvents.of(pa.table({"symbol": ["KO", "BA"], "known_at": np.array([1, 2], "M8[us]")}))
    >>> events.table()["symbol"].to_pylist()
    ['BA', 'KO']
    """

    schema: pa.Schema
    chunks: Sequence[Chunk] = ()
    stored_rows: int = 0

    @classmethod
    def of(cls, rows: pa.Table) -> Self:
        """Sort a table that is in memory.

        Parameters
        ----------
        rows : pyarrow.Table
            It has the columns `symbol` and `known_at`.
        """
        rows = _sorted(rows.cast(pa.schema({one.name: KEY_TYPES.get(one.name, one.type) for one in rows.schema})))
        return cls(rows.schema, [Chunk(len(rows), rows.nbytes, partial(_select, rows))] if len(rows) else [])

    def __len__(self) -> int:
        return sum(chunk.rows for chunk in self.chunks)

    def table(self, low: Key | None = None, high: Key | None = None) -> pa.Table:
        """Read all rows in order, or those in a range of keys.

        Parameters
        ----------
        low, high : tuple of (str, int), optional
            The first key to give, and the first to leave out. A key is a symbol and a time in microseconds.
        """
        pieces = [with_schema(rows, self.schema) for chunk in self.chunks if (rows := chunk.between(low, high))]
        rows = pa.concat_tables(pieces or [self.schema.empty_table()])
        return _sorted(rows) if pieces[1:] else rows

    def batches(self) -> Iterator[pa.Table]:
        """Read the rows in order, a bounded number at a time. Rows with equal keys are in one batch."""
        return (self.table(*keys) for keys in key_ranges(self.chunks))


class Spool:
    """Sorts tables into chunks. The first stay in memory, and the rest go to a temporary file in `folder`."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._room = folder, BATCH_BYTES

    def chunks(self, tables: Iterable[pa.Table]) -> list[Chunk]:
        """Make a chunk of each table that has rows."""
        return [self._chunk(_sorted(rows)) for rows in tables if len(rows)]

    def _chunk(self, rows: pa.Table) -> Chunk:
        self._room -= _weight(len(rows), rows.nbytes)
        if self._room >= 0:
            return Chunk(len(rows), rows.nbytes, partial(_select, rows))
        start = self._file.seek(0, 2)
        start = self._file.seek(start + -start % mmap.ALLOCATIONGRANULARITY)
        with pa.ipc.new_stream(self._file, rows.schema) as stream:
            stream.write(rows)
        self._file.flush()
        return Chunk(len(rows), rows.nbytes, partial(self._read, start, self._file.tell()))

    def _read(self, start: int, stop: int, columns: Sequence[str] | None) -> pa.Table:
        """Map a chunk, so that only the rows that are used are loaded, and only for as long as they are."""
        mapped = mmap.mmap(self._file.fileno(), stop - start, access=mmap.ACCESS_READ, offset=start)
        return _select(pa.ipc.open_stream(pa.py_buffer(mapped)).read_all(), columns)

    @cached_property
    def _file(self) -> IO[bytes]:
        finalize(self, (file := scratch_file(self._folder)).close)
        return file


def fits_one_batch(chunks: Iterable[Chunk]) -> bool:
    """Say whether all these rows may be in memory at once."""
    return sum(_weight(chunk.rows, chunk.size) for chunk in chunks) <= BATCH_BYTES


def key_ranges(chunks: Sequence[Chunk]) -> list[KeyRange]:
    """Divide all keys into ranges that each hold about one batch of these chunks' rows."""
    if fits_one_batch(chunks):
        return [(None, None)]
    marks = sorted((key, _weight(one.rows, one.size) / len(one.marks)) for one in chunks for key in one.marks)
    batch = np.cumsum([weight for _, weight in marks]) // BATCH_BYTES
    edges = dict.fromkeys(marks[at][0] for at in np.flatnonzero(np.diff(batch)) + 1)
    return list(pairwise([None, *edges, None]))


def touched_chunks(stored: Sequence[Chunk], new: Sequence[Chunk]) -> list[Chunk]:
    """Find the stored chunks, which are in order, into which new rows fall. Each reaches to the start of the next."""
    touched = np.zeros(len(stored), bool)
    for chunk in new if stored else ():
        keys = chunk.read(KEYS)
        starts = [_position(keys, later.marks[0]) for later in stored[1:]]
        touched |= np.diff([0, *starts, len(keys)]) > 0
    return [chunk for chunk, is_touched in zip(stored, touched, strict=True) if is_touched]


def with_schema(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    """Give some rows exactly these columns, with nulls in those that they lack."""
    present = set(rows.column_names)
    return pa.table(
        [rows[one.name] if one.name in present else pa.nulls(len(rows), one.type) for one in schema], schema=schema
    )


def row_hashes(rows: pa.Table) -> Array:
    """Hash each row's values into a uint64 that is the same in every process."""
    return pd.util.hash_pandas_object(rows.to_pandas(categories=["symbol"], use_threads=False), index=False).to_numpy()


def _weight(rows: int, size: int) -> int:
    return max(size, rows * ROW_BYTES)


def _select(rows: pa.Table, columns: Sequence[str] | None) -> pa.Table:
    return rows if columns is None else rows.select(columns)


def _position(rows: pa.Table, key: Key) -> int:
    """Count the sorted rows that come before a key."""
    symbols, times = rows["symbol"], rows["known_at"]
    return bisect_left(range(len(rows)), key, key=lambda row: (symbols[row].as_py(), times[row].value))


def _sorted(rows: pa.Table) -> pa.Table:
    """Sort by symbol and time. Rows with equal keys keep their order."""
    symbols = rows["symbol"].combine_chunks().dictionary_encode()
    ranks = pc.rank(symbols.dictionary).to_numpy().astype(np.min_scalar_type(len(symbols.dictionary)))
    return rows.take(np.lexsort((rows["known_at"].to_numpy(), ranks[symbols.indices.to_numpy()])))
