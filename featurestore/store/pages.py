"""Where the values of a plain, uncompressed Parquet page of float32 lie in its file.

`parts.encode` writes such a column as one page to a row group. A page holds a header, the definition levels that say
which rows are null, and then four bytes for each other row. So a row's value is found by counting the nulls before it.

This uses NumPy alone, since starting Numba would take longer than a small read does.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from featurestore.numeric.arrays import Array
from featurestore.store.manifest import Part
from featurestore.store.parts import read_footer

BLOCK_CELLS = 1 << 16  # Values are picked this many at a time, so that their positions stay in the processor's cache.
LONGEST_HEADER = 64
# For eight rows' levels and one of those rows: whether it is null, and how many of the rows before it are.
IS_NULL = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little") == 0
NULLS_BEFORE = np.cumsum(IS_NULL, axis=1) - IS_NULL


class NullPatterns:
    """Where the nulls of some pages are. Pages with the same definition levels share one pattern.

    The patterns lie end to end, as runs of rows. A run has eight `levels` as the bits of a byte, with 0 for null. It is
    eight rows long, or any length if its levels are all equal.
    """

    def __init__(self, encoded: Sequence[bytes]) -> None:
        lengths: list[int] = []
        levels: list[int] = []
        firsts = []
        for page in encoded:
            firsts.append(len(lengths))
            _read_runs(page, lengths, levels)
        length, self.levels = np.array(lengths), np.array(levels)
        nulls = np.where(self.levels == 0, length, 8 - np.bitwise_count(self.levels))
        self.starts, self.nulls_before = np.cumsum(length) - length, np.cumsum(nulls) - nulls
        self.first_rows, self.first_nulls = self.starts[firsts, None], self.nulls_before[firsts, None]

    def locate(self, rows: Array) -> tuple[Array, Array]:
        """For each pattern and row, find the position of its value in the page, and whether it is null instead."""
        asked = self.first_rows + rows
        run = self.starts.searchsorted(asked, side="right") - 1
        cell = 8 * self.levels.take(run) + np.minimum(asked - self.starts.take(run), 7)
        return rows + self.first_nulls - self.nulls_before.take(run) - NULLS_BEFORE.take(cell), IS_NULL.take(cell)


@dataclass(frozen=True)
class RowGroup:
    """Where one row group's wanted values lie.

    For each page, `columns` is its position among the wanted names, `starts` is the byte of its first value, and
    `patterns` numbers its pattern among `nulls`, which is None if no page has a null.
    """

    columns: Array
    starts: Array
    patterns: Array
    nulls: NullPatterns | None

    def fill(self, file: pa.Buffer, rows: Array, out: Array) -> None:
        """Write the values of some of its rows, which ascend, into `out` of shape (names, rows)."""
        count, is_run = len(rows), rows[-1] - rows[0] == len(rows) - 1 and (rows[1:] != rows[:-1]).all()
        if is_run and (skipped := self._nulls_before(rows[0], count)) is not None:
            runs = _at_every_byte(file, 4 * count)[self.starts + 4 * (rows[0] - skipped)]
            out[self.columns] = runs.view(np.float32).reshape(-1, count)
            return
        positions, is_null = self.nulls.locate(rows) if self.nulls else (rows[None], rows)
        words, offsets, step = _at_every_byte(file, 4), 4 * positions, max(BLOCK_CELLS // count, 1)
        for block in (slice(first, first + step) for first in range(0, len(self.columns), step)):
            patterns = self.patterns[block]
            values = words[self.starts[block, None] + (offsets[patterns] if self.nulls else offsets)].view(np.float32)
            if self.nulls:
                np.copyto(values, np.nan, where=is_null[patterns])
            out[self.columns[block]] = values

    def _nulls_before(self, first: int, count: int) -> Array | int | None:
        """Count each page's nulls before a run of rows. None if the run has a null, and so cannot be copied whole."""
        if not self.nulls:
            return 0
        positions, is_null = self.nulls.locate(np.array([first, first + count - 1]))
        is_whole = not is_null.any() and (positions[:, 1] - positions[:, 0] == count - 1).all()
        return first - positions[self.patterns, 0] if is_whole else None


def _at_every_byte(file: pa.Buffer, size: int) -> Array:
    """View a file as overlapping items of `size` bytes, one from each of its bytes. A page's floats start at any."""
    return np.ndarray(max(file.size - size + 1, 0), f"V{size}", file, strides=(1,))


def map_file(path: str) -> pa.Buffer:
    """Map a file into memory. Unlike Python's own map, Arrow's keeps no file open."""
    with pa.memory_map(path) as file:
        return file.read_buffer()


@lru_cache(maxsize=4096)
def find_pages(path: str, part: Part, names: tuple[str, ...]) -> tuple[list[int], list[RowGroup], list[int]]:
    """Find some float32 columns' pages in a part whose bytes have been checked.

    Returns
    -------
    edges : list of int
        Each row group's first row, and then the number of rows.
    groups : list of RowGroup
        Each row group's pages.
    others : list of int
        The positions of the names that Arrow must decode: dictionaries, and the compressed floats of format 1.
    """
    footer, file = read_footer(path, part), memoryview(map_file(path)).cast("B")
    # Every stored column has one leaf, so Arrow's fields are in the order of Parquet's column chunks.
    numbers = {name: at for at, name in enumerate(footer.schema.to_arrow_schema().names)}
    edges, groups, others = [0], [], set()
    for group in map(footer.row_group, range(footer.num_row_groups)):
        rows, found, has_nulls = group.num_rows, [], False
        patterns: dict[bytes, int] = {}
        for at, name in enumerate(names):
            if page := _plain_page(file, group.column(numbers[name]), rows):
                levels, start, end = page
                found.append((at, start, patterns.setdefault(levels, len(patterns))))
                has_nulls |= end - start < 4 * rows
            else:
                others.add(at)
        columns, starts, numbered = np.array(found, np.intp).reshape(-1, 3).T
        groups.append(RowGroup(columns, starts, numbered, NullPatterns(list(patterns)) if has_nulls else None))
        edges.append(edges[-1] + rows)
    return edges, groups, sorted(others)


def _plain_page(file: memoryview, chunk: pq.ColumnChunkMetaData, rows: int) -> tuple[bytes, int, int] | None:
    """Find a column chunk's encoded levels, and where its values start and end. None if Arrow should decode it."""
    if chunk.has_dictionary_page or chunk.compression != "UNCOMPRESSED":
        return None
    header = chunk.data_page_offset
    end = header + chunk.total_compressed_size
    # The header is in Thrift's compact form: two bytes of the page's type, a field's tag, and twice the page's size.
    body = end - _read_varint(file, header + 3)[0] // 2
    length = int.from_bytes(file[body : body + 4], "little")
    if body - header > LONGEST_HEADER or length > 64 + rows // 32:  # Arrow is quicker where nulls are scattered.
        return None
    return bytes(file[body + 4 : body + 4 + length]), body + 4 + length, end


def _read_runs(encoded: bytes, lengths: list[int], levels: list[int]) -> None:
    """Append the runs of Parquet's hybrid of run-length encoding and bit packing, for levels of one bit."""
    at, end = 0, len(encoded)
    while at < end:
        header, at = (encoded[at], at + 1) if encoded[at] < 128 else _read_varint(encoded, at)
        count = header >> 1
        if header & 1:
            lengths += [8] * count
            levels += encoded[at : at + count]
            at += count
        else:
            lengths.append(count)
            levels.append(255 * encoded[at])
            at += 1


def _read_varint(data: bytes | memoryview, at: int) -> tuple[int, int]:
    """Read a number that is written seven bits to a byte. Returns it, and the position after it."""
    number = shift = 0
    while (byte := data[at]) >= 128:
        number, shift, at = number | (byte - 128) << shift, shift + 7, at + 1
    return number | byte << shift, at + 1
