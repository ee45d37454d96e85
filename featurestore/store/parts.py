"""Parquet parts: how each kind of column is encoded, written and read back."""

import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from featurestore.errors import damaged_part
from featurestore.hashing import hash_bytes
from featurestore.numeric.arrays import Array, Rows
from featurestore.store.checksums import BLOCK_BYTES, block_checksums, verify_file
from featurestore.store.integrity import damage
from featurestore.store.manifest import Part
from featurestore.store.versions import Store

IMAGE_GROUP_ROWS = 4096
READERS = 2
GROUP_ROWS = 131_072
SAMPLE_ROWS = 1024
IMAGE_TYPES = (pa.binary(), pa.large_binary())
TIME = pa.timestamp("us", "UTC")


def write_part(store: Store, name: str, table: pa.Table, bucket: int = 0, period: str = "", paid: bool = False) -> Part:
    """Store a table under the hash of its bytes. `paid` parts go where `gc` never looks."""
    data = memoryview(encode(table))
    path = f"{'paid' if paid else 'parts'}/{name}/{hash_bytes(data)}.parquet"
    part = Part(path, table.num_rows, len(data), bucket, period, block_checksums(data))
    if damage(store, part):
        store.files.write(path, data)
    return part


def encode(table: pa.Table) -> pa.Buffer:
    """Encode a table as Parquet.

    Images and float32 columns stay uncompressed, one page to a row group, so that readers can map the file into memory
    and pick single values out of it. Compression would save a fifth of such floats' space.
    """
    images = [field.name for field in table.schema if field.type in IMAGE_TYPES]
    for name in images:
        table = table.append_column(size_column(name), pc.binary_length(table[name]).cast(pa.int32()))
    encodings, compression = {}, {}
    for field, column in zip(table.schema, table.columns, strict=True):
        leaf = f"{field.name}.list.element" if pa.types.is_list(field.type) else field.name
        encodings[leaf] = _encoding(column)
        compression[leaf] = "none" if field.type in (*IMAGE_TYPES, pa.float32()) else "zstd"
    sink = pa.BufferOutputStream()
    pq.write_table(
        table,
        sink,
        row_group_size=IMAGE_GROUP_ROWS if images else GROUP_ROWS,
        use_dictionary=[name for name, encoding in encodings.items() if not encoding],
        column_encoding={name: encoding for name, encoding in encodings.items() if encoding},
        compression=compression,
        write_batch_size=GROUP_ROWS,
        write_statistics=[name for name in ("symbol", "time", "date") if name in encodings],
        data_page_version="1.0",
        data_page_size=1 << 30,
        max_rows_per_page=GROUP_ROWS,
        dictionary_pagesize_limit=1 << 26,
        store_schema=False,
    )
    return sink.getvalue()


def _encoding(column: pa.ChunkedArray) -> str | None:
    """Choose a column's Parquet encoding. None means a dictionary."""
    kind = column.type
    if pa.types.is_float32(kind):
        return None if _has_few_values(column) else "PLAIN"
    if pa.types.is_floating(kind.value_type if pa.types.is_list(kind) else kind):
        return "BYTE_STREAM_SPLIT"
    return "PLAIN" if kind in IMAGE_TYPES or pa.types.is_uint64(kind) else None


def _has_few_values(column: pa.ChunkedArray) -> bool:
    """Whether the first values mostly repeat, as counts, flags and quarterly figures do."""
    if len(column) < SAMPLE_ROWS:
        return False
    sample = np.sort(column[:SAMPLE_ROWS].to_numpy())
    return bool(4 * np.count_nonzero(sample[1:] == sample[:-1]) > 3 * np.count_nonzero(sample == sample))


def size_column(image: str) -> str:
    """The name of the column that is stored beside an image column, and holds each image's length in bytes."""
    return f"{image}_bytes"


def open_part(
    store: Store, part: Part, dictionary: Collection[str] = (), columns: Collection[str] | None = None
) -> pq.ParquetFile:
    """Open a part, after checking the bytes that will be read against their checksums.

    Parameters
    ----------
    store : Store
        The store that holds it.
    part : Part
        Its entry in a manifest.
    dictionary : collection of str
        Columns to read dictionary-encoded.
    columns : collection of str, optional
        The only columns that the caller will read. By default the whole file is checked.
    """

    def opener(path: str) -> pq.ParquetFile:
        # Pre-buffering hands each read to another thread, which doubles its time on a local disk.
        metadata = read_footer(path, part)
        return pq.ParquetFile(path, metadata=metadata, read_dictionary=list(dictionary), pre_buffer=False)

    return open_verified(store, part, columns, opener)


def open_verified[Result](
    store: Store, part: Part, columns: Collection[str] | None, opener: Callable[[str], Result]
) -> Result:
    """Check the bytes of some of a part's columns, or of all with None, and give its local path to `opener`."""

    def verified(path: str) -> Result:
        verify_file(path, part, None if columns is None else _spans(path, part, columns))
        return opener(path)

    try:
        return store.files.open(part.path, verified)
    except FileNotFoundError:
        raise damaged_part(part.path, "missing") from None


@lru_cache(maxsize=1024)
def read_footer(path: str, part: Part) -> pq.FileMetaData:
    """Read a part's Parquet footer. Its name fixes its content, so the footer is checked and parsed once."""
    verify_file(path, part, [(part.bytes - 8, part.bytes)])
    with open(path, "rb") as file:  # noqa: PTH123
        file.seek(-8, 2)
        length = int.from_bytes(file.read(4), "little")
        verify_file(path, part, [(part.bytes - 8 - length, part.bytes)])
        file.seek(-8 - length, 2)
        return pq.read_metadata(pa.BufferReader(file.read()))


def _spans(path: str, part: Part, columns: Collection[str]) -> Iterator[tuple[int, int]]:
    """The ranges of bytes that hold some columns. For most of a file, it is quicker to check all of it."""
    if part.bytes <= 2 * BLOCK_BYTES or 2 * len(columns) >= read_footer(path, part).num_columns:
        yield 0, part.bytes
    else:
        yield from _column_spans(path, part, tuple(columns))


@lru_cache(maxsize=4096)
def _column_spans(path: str, part: Part, columns: tuple[str, ...]) -> list[tuple[int, int]]:
    footer, spans = read_footer(path, part), []
    # Every stored column has one leaf, so Arrow's fields are in the order of Parquet's column chunks.
    numbers = [at for at, name in enumerate(footer.schema.to_arrow_schema().names) if name in columns]
    for group in map(footer.row_group, range(footer.num_row_groups)):
        for chunk in map(group.column, numbers):
            start = chunk.dictionary_page_offset or chunk.data_page_offset
            spans.append((start, start + chunk.total_compressed_size))
    return spans


def read_parts(
    store: Store, parts: Iterable[Part], columns: Sequence[str] | None = None, dictionary: Collection[str] = ()
) -> pa.Table:
    """The parts' rows, one part after another. Columns in `dictionary` come dictionary-encoded.

    A worker thread reads alone, since its pool already uses the cores.
    """

    def read(part: Part) -> pa.Table:
        return open_part(store, part, dictionary, columns).read(columns, use_threads=False)

    if store.files.remote:
        return pa.concat_tables(store.files.map(read, parts))
    if len(parts := list(parts)) < 20 or threading.current_thread() is not threading.main_thread():
        return pa.concat_tables(map(read, parts))
    with ThreadPoolExecutor(READERS) as pool:
        return pa.concat_tables(pool.map(read, parts))


def codes(column: pa.ChunkedArray) -> tuple[list[str], Array]:
    """A dictionary column's sorted distinct values, and each row's position among them (-1 for null)."""
    merged = column.unify_dictionaries().combine_chunks()
    values = merged.dictionary.to_pylist()
    order = sorted(range(len(values)), key=values.__getitem__)
    rank = np.full(len(values) + 1, -1, np.int32)
    rank[order] = np.arange(len(values))
    return [values[index] for index in order], rank[merged.indices.fill_null(-1).to_numpy()]


def read_bars(store: Store, parts: Iterable[Part], columns: Sequence[str] | None = None) -> tuple[list[str], Rows]:
    """Rows ordered by symbol and time. `symbol` indexes the returned names; `position` is the stored row."""
    table = read_parts(store, parts, columns, ["symbol"])
    symbols, code = codes(table["symbol"])
    order = np.argsort(code.astype(np.min_scalar_type(len(symbols))), kind="stable")
    rows = {name: table[name].to_numpy()[order] for name in table.column_names if name != "symbol"}
    return symbols, {"symbol": code[order], "position": order, **rows}


def key_columns(symbols: Sequence[str], rows: Rows, which: Array) -> dict[str, pa.Array]:
    """The key columns of some rows, naming only the symbols that occur, so that equal rows give equal bytes."""
    present, code = np.unique(rows["symbol"][which], return_inverse=True)
    names = pa.array([symbols[index] for index in present], pa.string())
    return {
        "symbol": pa.DictionaryArray.from_arrays(code.astype(np.int32), names),
        "time": pa.array(rows["time"][which], TIME),
        "date": pa.array(rows["date"][which], pa.date32()),
    }


def nullable(values: Array) -> pa.Array:
    """An Arrow array in which NaN is null."""
    values = np.ascontiguousarray(values)
    known = values == values
    validity = None if known.all() else pa.py_buffer(np.packbits(known, bitorder="little"))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, pa.py_buffer(values)])


def distinct(store: Store, parts: Iterable[Part], key: str, others: Sequence[str] = ()) -> pa.Table:
    """One row for each non-null value of a text column, ordered by it."""
    found = []
    for part in parts:
        table = read_parts(store, [part], [key, *others], [key, *others])
        found.append(_first_rows(table, key).cast(pa.schema(dict.fromkeys(table.column_names, pa.string()))))
    return _first_rows(pa.concat_tables(found), key)


def _first_rows(table: pa.Table, key: str) -> pa.Table:
    code = codes(table[key] if pa.types.is_dictionary(table[key].type) else table[key].dictionary_encode())[1]
    values, rows = np.unique(code, return_index=True)
    return table.take(rows[values >= 0])
