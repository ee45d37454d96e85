"""Read a few symbols' rows, without numbering all of a version's bars first.

A symbol's bars lie in one bucket, as one run of rows in each of its parts, and every table with a row for each bar
has the same rows part for part. Features are picked straight out of the files. Other columns must be decoded whole,
and are kept in memory under their part's hash, so a new version reuses those of the parts that did not change.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.datasets.columns import Located, select
from featurestore.datasets.frames import as_frame, by_table, side_by_side
from featurestore.datasets.memory_cache import MemoryCache
from featurestore.errors import FeaturestoreError, unknown
from featurestore.market.calendars import SymbolCalendars
from featurestore.market.symbols import canonical
from featurestore.numeric.arrays import Array, changes
from featurestore.store.manifest import KEYS, Manifest, Part, Table
from featurestore.store.mapped import FloatReader
from featurestore.store.parts import nullable, read_parts
from featurestore.store.versions import Store

Names = str | Iterable[str] | None


class Span(NamedTuple):
    """Some successive bars of one symbol: the number of their part, their first row in it, and how many they are."""

    symbol: str
    part: int
    row: int
    rows: int


# These are apart, so that one pass over many parts does not push out the small results.
DECODED, RESULTS = MemoryCache(640 << 20), MemoryCache(256 << 20)


class SymbolReader:
    """Reads one version by symbol. `Snapshot.read` and `Snapshot.latest` describe the arguments."""

    def __init__(self, store: Store, manifest: Manifest) -> None:
        self.store, self.manifest, self._parts = store, manifest, manifest.table("bars").parts
        self._root, self._offsets = str(store.root), np.cumsum([0, *(part.rows for part in self._parts)])
        self._mapped = FloatReader(store)
        self._identity = object()  # Stands for this reader in the cache's keys, without keeping it alive.

    @cached_property
    def symbols(self) -> list[str]:
        """All the symbols, sorted."""
        return sorted(self._last_of_all)

    @cached_property
    def calendars(self) -> SymbolCalendars:
        """Each symbol's calendar."""
        return SymbolCalendars.read(self.manifest.market, self.whole)

    def spelled(self, symbols: Names) -> list[str]:
        """Give some symbols as they are stored, each once. None means all of them."""
        if symbols is None:
            return self.symbols
        found = []
        for symbol in [symbols] if isinstance(symbols, str) else symbols:
            name = symbol if symbol in self._last_of_current else canonical(str(symbol))
            if name not in self._last_of_current and name not in self._last_of_all:
                raise unknown("symbol", symbol, self.symbols, self.manifest.ref)
            found.append(name)
        return list(dict.fromkeys(found))

    def located(self, columns: Names) -> dict[str, Located]:
        """Find some columns, by their labels. None means all the numbers and categories."""
        if columns is None:
            wanted = [pair for pair in self.manifest.columns("bar") if pair[1].kind in ("number", "category")]
            patterns = [f"{table}.*" for table in dict(wanted)]
            return dict(select(self.manifest, patterns, "number", "category"))
        names = [columns] if isinstance(columns, str) else columns
        return dict(select(self.manifest, [name for name in names if name not in KEYS]))

    def recall(self, key: Hashable) -> Any:
        """Give what `remember` has kept under a key, or None."""
        return RESULTS.get((self._identity, key))

    def remember[Value](
        self, key: Hashable, make: Callable[[], Value], size: Callable[[Value], int] = lambda _: 0
    ) -> Value:
        """Compute something about this version once, and keep it while the cache has room for its size in bytes."""
        if (found := self.recall(key)) is None:
            found = make()
            RESULTS.put((self._identity, key), found, size(found))
        return found

    def latest(self, symbols: Names, columns: Names) -> pd.DataFrame:
        """Read each symbol's newest row."""
        table, positions = self.last_rows(self.spelled(symbols), wanted := _hashable(columns))
        rows = self.remember(("latest", len(table), wanted), lambda: as_frame(table), _frame_bytes)
        # A slice takes half the time, and pandas copies its shared blocks before it writes to them.
        found = rows.iloc[positions[0] : positions[0] + 1] if len(positions) == 1 else rows.take(positions)
        found.index = pd.RangeIndex(len(positions))
        return found

    def last_rows(self, symbols: Sequence[str], columns: Names) -> tuple[pa.Table, list[int]]:
        """Give a table of newest rows, which is kept for the next call, and each stored symbol's position in it."""
        current = all(symbol in self._last_of_current for symbol in symbols)
        last, wanted = self._last_of_current if current else self._last_of_all, _hashable(columns)

        def read() -> pa.Table:
            rows = self.gather([span for _, span in last.values()], self.located(wanted))
            return rows.take(np.arange(len(rows)))  # A copy, which does not keep the whole parts alive.

        table = self.remember(("last rows", current, wanted), read, lambda found: found.nbytes)
        return table, [last[symbol][0] for symbol in symbols]

    def read(self, symbols: Names, columns: Names, start: object = None, end: object = None) -> pd.DataFrame:
        """Read some symbols' rows between two dates or times."""
        names, wanted = tuple(self.spelled(symbols)), _hashable(columns)

        def read() -> pd.DataFrame:
            located = self.remember(("located", wanted), lambda: self.located(wanted), lambda found: 200 * len(found))
            return self.frame(self.between(names, start, end), located)

        # Pandas copies a shared block before it writes to it, so the caller cannot change the kept frame.
        return self.remember(("read", names, wanted, repr(start), repr(end)), read, _frame_bytes).copy(deep=False)

    def between(self, symbols: Sequence[str], start: object = None, end: object = None) -> list[Span]:
        """Find where some stored symbols' bars between two dates or times are."""
        spans = []
        for symbol in symbols:
            spans += self.spans(symbol, self.position(symbol, start, "left") or 0, self.position(symbol, end, "right"))
        return spans

    def spans(self, symbol: str, first: int = 0, stop: int | None = None) -> list[Span]:
        """Find where a symbol's bars are stored, from its bar number `first` to before `stop`."""
        newest = (self._last_of_current.get(symbol) or self._last_of_all[symbol])[1].part
        found, passed = [], 0
        for number in self._buckets[self._parts[newest].bucket]:
            row, count = self._runs(number).get(symbol, (0, 0))
            low, high = max(first - passed, 0), count if stop is None else min(stop - passed, count)
            found += [Span(symbol, number, row + low, high - low)] if high > low else []
            passed += count
        return found

    def position(self, symbol: str, when: object, side: Any) -> int | None:
        """Count a symbol's bars before a date or time, or with `side="right"` up to and including it."""
        if when is None:
            return None
        try:
            stamp = pd.Timestamp(str(when))
            is_date = stamp.tz is None and stamp == stamp.normalize() and not (isinstance(when, str) and ":" in when)
            if is_date and side == "right" and isinstance(when, str):  # A year or a month ends on its last day.
                stamp = pd.Period(when).end_time
        except ValueError, AttributeError:
            raise FeaturestoreError(f"{when!r} is no date; write it as 2020-01-31, or 2020-01-31 10:00.") from None
        if not is_date and stamp.tz is None:
            stamp = stamp.tz_localize(self.calendars.of(symbol).zone, ambiguous=True, nonexistent="shift_backward")
        keys = self.pick("bars", ["date" if is_date else "time"], self.spans(symbol))[0].to_numpy()
        return int(keys.searchsorted(stamp.to_datetime64().astype(keys.dtype), side))

    def frame(self, spans: Sequence[Span], located: dict[str, Located]) -> pd.DataFrame:
        """Read what `gather` does as a DataFrame. Each table's float32 columns go into it as one block."""
        blocks, others = [], dict(located)
        for table, wanted in by_table(located).items():
            is_float = self._float_columns(table, spans)
            if floats := {label: name for label, name in wanted.items() if name in is_float}:
                values = self._floats(table, list(floats.values()), spans)
                blocks.append(pd.DataFrame(values.T, columns=list(floats), copy=False))
                others = {label: place for label, place in others.items() if label not in floats}
        return side_by_side([as_frame(self.gather(spans, others)), *blocks], [*KEYS, *located])

    def gather(self, spans: Sequence[Span], located: dict[str, Located]) -> pa.Table:
        """Read the keys and some columns at some spans of rows."""
        owners = np.repeat(np.arange(len(spans)), [span.rows for span in spans])
        found = {"symbol": pa.array([span.symbol for span in spans], pa.string()).take(owners)}
        found |= zip(KEYS[1:], self.pick("bars", KEYS[1:], spans), strict=True)
        for table, wanted in by_table(located).items():
            found |= zip(wanted, self.pick(table, list(wanted.values()), spans), strict=True)
        return pa.table({label: found[label] for label in (*KEYS, *located)})

    def pick(self, table: str, names: Sequence[str], spans: Sequence[Span]) -> list[pa.ChunkedArray]:
        """Read some columns of one table at some spans. A table that is keyed by content is reached by its key."""
        described = self.manifest.table(table)
        if described.source:
            return self._look_up(described, names, self.pick(described.source, described.keys, spans)[0])
        is_float, found = self._float_columns(table, spans), dict[str, pa.ChunkedArray]()
        if floats := [name for name in names if name in is_float]:
            values = self._floats(table, floats, spans)
            found |= {name: pa.chunked_array([nullable(line)]) for name, line in zip(floats, values, strict=True)}
        if others := [name for name in names if name not in is_float]:
            spans = spans or [Span("", 0, 0, 0)]  # With no rows, a part still gives the columns' types.
            decoded = {at: self._columns(described.parts[at], others) for at in {span.part for span in spans}}
            joined = pa.concat_tables([decoded[span.part].slice(span.row, span.rows) for span in spans])
            found |= zip(others, joined.columns, strict=True)
        return [found[name] for name in names]

    def whole(self, table: str, names: Sequence[str] | None = None) -> pa.Table:
        """Read all the rows of a table, such as one of events. By default, all its columns."""
        described = self.manifest.table(table)
        names = names or [*described.keys, *(column.name for column in described.columns)]
        return pa.concat_tables(self._columns(part, names) for part in described.parts)

    def _float_columns(self, table: str, spans: Sequence[Span]) -> frozenset[str]:
        """Name the columns that `_floats` can read, by looking at a part that will be opened anyway."""
        described = self.manifest.table(table)
        if table == "bars" or described.source or not spans:
            return frozenset()
        return self._mapped.columns(described.parts[spans[0].part])

    def _floats(self, table: str, names: Sequence[str], spans: Sequence[Span]) -> Array:
        """Read some float32 columns at some spans, as an array of shape (names, rows)."""
        numbers, firsts, counts = np.transpose([(span.part, span.row, span.rows) for span in spans])
        shifts = np.repeat(self._offsets[numbers] + firsts - (np.cumsum(counts) - counts), counts)
        parts = self.manifest.table(table).parts
        return self._mapped.take(parts, names, shifts + np.arange(len(shifts)), self._columns)

    def _look_up(self, table: Table, names: Sequence[str], keys: pa.ChunkedArray) -> list[pa.ChunkedArray]:
        """Read the rows of a table that have some keys. Of the other parts, only the keys are read."""
        asked, pieces = pc.unique(keys), list[pa.Table]()
        for part in table.parts:
            wanted = pc.is_in(self._columns(part, table.keys)[0], asked)
            if pc.any(wanted).as_py() or not pieces:
                pieces.append(self._columns(part, list(dict.fromkeys([*table.keys, *names]))).filter(wanted))
        stored = pa.concat_tables(pieces)
        taken = stored.take(pc.index_in(keys, stored[0].combine_chunks()))
        return [taken[name] for name in names]

    def _columns(self, part: Part, names: Sequence[str]) -> pa.Table:
        """Read some columns of a part. The cache holds all those that have been read so far."""
        key = (self._root, part.path)
        table, positions = DECODED.get(key) or (pa.table({}), dict[str, int]())
        if missing := [name for name in dict.fromkeys(names) if name not in positions]:
            read = read_parts(self.store, [part], missing)
            known = [*positions, *read.column_names]
            table = pa.Table.from_arrays([*table.columns, *read.columns], known)
            positions = {name: at for at, name in enumerate(known)}
            DECODED.put(key, (table, positions), table.get_total_buffer_size())
        return table.select([positions[name] for name in names])

    def _runs(self, number: int) -> dict[str, tuple[int, int]]:
        """Each symbol's first row and count of rows in one part of the bars."""
        key = (self._root, self._parts[number].path)
        if (found := RESULTS.get(key)) is None:
            column = read_parts(self.store, [self._parts[number]], ["symbol"], ["symbol"])["symbol"]
            merged = column.chunk(0) if column.num_chunks == 1 else column.unify_dictionaries().combine_chunks()
            firsts = np.flatnonzero(changes(merged.indices.to_numpy()))
            runs = [(first, stop - first) for first, stop in pairwise([*firsts.tolist(), len(merged)])]
            names = merged.take(firsts).dictionary_decode().to_pylist()
            found = RESULTS.put(key, dict(zip(names, runs, strict=True)), 200 * len(firsts))
        return found

    @cached_property
    def _buckets(self) -> dict[int, list[int]]:
        """The numbers of each bucket's parts, oldest first."""
        buckets: dict[int, list[int]] = {}
        for number in sorted(range(len(self._parts)), key=lambda number: self._parts[number].period):
            buckets.setdefault(self._parts[number].bucket, []).append(number)
        return buckets

    @cached_property
    def _last_of_current(self) -> dict[str, tuple[int, Span]]:
        """The last rows of the symbols that still trade. Finding them reads only each bucket's newest part."""
        return self._last_in([numbers[-1] for numbers in self._buckets.values()])

    @cached_property
    def _last_of_all(self) -> dict[str, tuple[int, Span]]:
        return self._last_in([number for numbers in self._buckets.values() for number in numbers])

    def _last_in(self, numbers: Sequence[int]) -> dict[str, tuple[int, Span]]:
        """Number the symbols of some parts, oldest first, and find the last row of each."""
        last = {
            symbol: Span(symbol, number, row + count - 1, 1)
            for number in numbers
            for symbol, (row, count) in self._runs(number).items()
        }
        return {symbol: (at, last[symbol]) for at, symbol in enumerate(sorted(last))}


def _frame_bytes(frame: pd.DataFrame) -> int:
    has_objects = sum(kind.kind == "O" for kind in frame.dtypes) > 1  # Texts or images, beside the symbols.
    return int(frame.memory_usage(deep=True).sum()) if has_objects else 8 * frame.size


def _hashable(names: Names) -> str | tuple[str, ...] | None:
    return names if names is None or isinstance(names, str) else tuple(names)
