"""Number a version's bars in order of symbol and time, and read any stored column in that order."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.errors import FeaturestoreError
from featurestore.market.raw import traded_value
from featurestore.numeric.arrays import Array, Rows
from featurestore.numeric.spill import mapped_array
from featurestore.store.manifest import KEYS, Column, Manifest, Part
from featurestore.store.mapped import FloatReader
from featurestore.store.parts import codes, read_parts
from featurestore.store.versions import Store

THREADS, REMOTE_THREADS = 2, 8
KEPT_ROWS, MATRIX_BYTES = 5_000_000, 1_500_000_000
TYPES: dict[str, Any] = {"time": "M8[us]", "date": "M8[D]", "listing": np.int32}


class BarRows:
    """The bars of one version, sorted by symbol and then time. A "row" is a position in this order.

    Every table with a row for each bar is stored in the same order as the bars, so one numbering serves them all.

    Attributes
    ----------
    symbols, names : list of str, and the same as an array
        The symbols, sorted.
    symbol, time, date : ndarray of shape (rows,)
        Each row's position in `symbols`, the UTC time when it became known, and its session's date.
    starts : ndarray of shape (symbols + 1,)
        Each symbol's first row, and then the number of rows.
    position : ndarray of shape (rows,)
        Where each row is stored, counting through the table's parts.
    floats : FloatReader
        Picks single rows out of float32 columns.
    """

    def __init__(self, store: Store, manifest: Manifest) -> None:
        self.store, self.manifest, self.floats = store, manifest, FloatReader(store)
        self.parts = manifest.table("bars").parts
        self.offsets = np.cumsum([0, *(part.rows for part in self.parts)])
        if self.offsets[-1] > np.iinfo(np.int32).max:
            raise FeaturestoreError(
                f"{manifest.ref} has over 2^31 bars; make a shorter copy with `build --from --start`."
            )
        self.symbols, code = codes(read_parts(store, self.parts, ["symbol"], ["symbol"])["symbol"])
        self.position = np.argsort(code.astype(np.min_scalar_type(len(self.symbols))), kind="stable").astype(np.int32)
        self.symbol = code[self.position]
        self.starts = np.searchsorted(self.symbol, np.arange(len(self.symbols) + 1, dtype=np.int32))
        self.names = np.array(self.symbols, object)
        self._row_at = np.empty(len(code), np.int32)
        self._row_at[self.position] = np.arange(len(code), dtype=np.int32)
        self._bars: dict[str, Array] = {}
        self.time, self.date = self.all_bars(["time", "date"]).values()

    def __len__(self) -> int:
        return len(self.symbol)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.store, self.manifest)

    def bars(self, name: str) -> Array:
        """Read one column of the bars at full precision, as an array of shape (rows,)."""
        return self.all_bars([name])[name]

    def all_bars(self, names: Sequence[str]) -> Rows:
        """Read several columns of the bars. They are kept for the next call, unless the version is large."""
        missing = {name: np.empty(len(self), TYPES.get(name, float)) for name in names if name not in self._bars}

        def fill(read: pa.Table, rows: Array) -> None:
            for name, values in missing.items():
                values[rows] = read[name].to_numpy()

        if missing:
            self._each_part("bars", list(missing), fill)
        found = self._bars | missing
        self._bars = found if len(self) <= KEPT_ROWS else {}
        return {name: found[name] for name in names}

    def adjusted(self, price: str) -> Array:
        """Read a price of the bars, adjusted for splits and dividends, as an array of shape (rows,)."""
        return np.multiply(*self.all_bars([price, "price_factor"]).values())

    def matrix(self, columns: Sequence[tuple[str, Column]], dtype: Any = np.float32) -> Array:
        """Read whole columns side by side.

        Parameters
        ----------
        columns : sequence of (str, Column)
            Each column with the name of its table.
        dtype : dtype
            A null is NaN in floats, and 0 in uint64.

        Returns
        -------
        ndarray of shape (rows, columns)
            A large one is backed by a temporary file, so that the system can page it.
        """
        shape = len(self), len(columns)
        if np.prod(shape) * np.dtype(dtype).itemsize > MATRIX_BYTES:
            result = mapped_array(self.store.cache, shape, dtype)
        else:
            result = np.empty(shape, dtype)
        for table in dict.fromkeys(table for table, _ in columns):
            places = [at for at, (home, _) in enumerate(columns) if home == table]
            names = [columns[at][1].name for at in places]
            if self.manifest.tables[table].keys == KEYS:
                self._fill(result, places, table, names)
                continue
            for at, values in zip(places, self.take(table, names, np.arange(len(self))), strict=True):
                result[:, at] = (values.fill_null(0) if dtype == np.uint64 else values.cast(pa.float64())).to_numpy()
        return result

    def take(self, table: str, names: Sequence[str], rows: Array) -> list[pa.ChunkedArray]:
        """Read some columns of one table at some rows. Only the parts that hold those rows are read.

        Parameters
        ----------
        table : str
            A table that has a value for each bar, directly or through a key.
        names : sequence of str
            Its columns.
        rows : ndarray of shape (n,)
            Rows in any order. The row -1 gives nulls.

        Returns
        -------
        list of ChunkedArray
            For each name, n values.
        """
        parts, wanted = self.manifest.table(table).parts, list(dict.fromkeys(names))
        position = self.stored_rows(table)[rows]
        missing = (rows < 0) | (position < 0)
        if self.manifest.table(table).keys != KEYS:
            found = read_parts(self.store, parts, wanted).take(pa.array(position, mask=missing))
            return [found[name] for name in names]
        number = self.offsets.searchsorted(position, side="right") - 1
        order = np.argsort(number.astype(np.min_scalar_type(len(parts))), kind="stable")
        inside, cuts = (position - self.offsets[number])[order], number[order].searchsorted(range(len(self.offsets)))

        def from_part(at: int) -> pa.Table:
            return read_parts(self.store, [parts[at]], wanted).take(inside[cuts[at] : cuts[at + 1]])

        back = np.empty_like(order)
        back[order] = np.arange(len(order))
        pieces = self._in_threads(from_part, np.flatnonzero(np.diff(cuts)).tolist() or [0])
        found = pa.concat_tables(pieces).take(pa.array(back, mask=missing))
        return [found[name] for name in names]

    def stored_rows(self, table: str) -> Array:
        """Find where a table stores each bar's values: an array of shape (rows,), with -1 where it has none."""
        return self.position if self.manifest.table(table).keys == KEYS else self.follow_keys(table)[self.position]

    def follow_keys(self, table: str) -> Array:
        """Find the row of a table that belongs to each stored row of the bars or events that it was computed from.

        A table that is keyed by content, such as one vector for each distinct text, is reached by following its key
        through the tables in between. The result is -1 where a key is null or has no row yet.
        """
        described = self.manifest.table(table)
        if not described.source:
            return np.arange(described.rows)
        (key,), source = described.keys, self.manifest.table(described.source)
        asked, code = codes(read_parts(self.store, source.parts, [key], [key])[key])
        stored = read_parts(self.store, described.parts, [key])[key].combine_chunks()
        row = np.append(pc.index_in(pa.array(asked, pa.string()), stored).fill_null(-1).to_numpy(), -1)[code]
        return np.append(row, -1)[self.follow_keys(described.source)] if source.source else row

    def _each_part(self, table: str, names: list[str], use: Callable[[pa.Table, Array], None]) -> None:
        """Give `use` some columns of each part, and the rows that they belong to."""

        def one(part: Part, start: int) -> None:
            use(read_parts(self.store, [part], names), self._row_at[start : start + part.rows])

        self._in_threads(one, self.manifest.table(table).parts, self.offsets)
        pa.default_memory_pool().release_unused()

    def _in_threads(self, function: Callable[..., Any], *arguments: Iterable[Any]) -> list[Any]:
        with ThreadPoolExecutor(REMOTE_THREADS if self.store.files.remote else THREADS) as pool:
            return list(pool.map(function, *arguments))

    def _fill(self, result: Array, places: list[int], table: str, names: list[str]) -> None:
        traded = table == "bars" and "amount" in names

        def fill(read: pa.Table, rows: Array) -> None:
            found = {
                name: (read[name].fill_null(0) if result.dtype == np.uint64 else read[name]).to_numpy()
                for name in read.column_names
            }
            found |= {"amount": traded_value(found)} if traded else {}
            block = np.array([found[name] for name in names], result.dtype)
            result[rows if len(places) == result.shape[1] else np.ix_(rows, np.array(places))] = block.T

        self._each_part(table, list({*names, *(("close", "volume") if traded else ())}), fill)
