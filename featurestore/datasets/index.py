"""A version's bars in order of symbol and time, and any stored column laid out along them."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.errors import FeaturestoreError, unknown
from featurestore.locations import cache_folder
from featurestore.market import calendars, members, timing
from featurestore.market.raw import traded_value
from featurestore.market.symbols import canonical
from featurestore.numeric.arrays import Array, Rows, ages, changes
from featurestore.numeric.shelf import mapped_array
from featurestore.store.manifest import KEYS, Column, Kind, Manifest, Part
from featurestore.store.parts import codes, read_parts
from featurestore.store.versions import Store

if TYPE_CHECKING:
    from featurestore.numeric.sections import Sections

THREADS, REMOTE_THREADS = 2, 8
KEPT_ROWS, MATRIX_BYTES = 5_000_000, 1_500_000_000
TYPES: dict[str, Any] = {"time": "M8[us]", "date": "M8[D]", "listing": np.int32}


class BarIndex:
    """A "row" is a position in this order.

    Each per-bar table has the bars' keys part for part, so one index serves all.
    """

    def __init__(self, store: Store, manifest: Manifest) -> None:
        self.store, self.manifest = store, manifest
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
        return BarIndex, (self.store, self.manifest)

    def bars(self, name: str) -> Array:
        """A column of the bars, at full precision."""
        return self.all_bars([name])[name]

    def all_bars(self, names: Sequence[str]) -> Rows:
        """A large version reads them anew each time, to keep its memory for the inputs."""
        missing = {name: np.empty(len(self), TYPES.get(name, float)) for name in names if name not in self._bars}

        def fill(read: pa.Table, rows: Array) -> None:
            for name, values in missing.items():
                values[rows] = read[name].to_numpy()

        if missing:
            self._each_part("bars", list(missing), fill)
        found = self._bars | missing
        self._bars = found if len(self) <= KEPT_ROWS else {}
        return {name: found[name] for name in names}

    def keys(self, rows: Array | slice) -> pd.MultiIndex:
        levels = [pd.Index(self.symbols, dtype="str"), pd.DatetimeIndex(self.grid, tz="UTC")]
        if (self.grid[self.step[rows]] == self.time[rows]).all():
            return pd.MultiIndex(levels, [self.symbol[rows], self.step[rows]], names=KEYS[:2], verify_integrity=False)
        return pd.MultiIndex.from_arrays(
            [self.names[self.symbol[rows]], pd.DatetimeIndex(self.time[rows], tz="UTC")], names=KEYS[:2]
        )

    def adjusted(self, price: str) -> Array:
        return np.multiply(*self.all_bars([price, "price_factor"]).values())

    @cached_property
    def age(self) -> Array:
        """How many earlier bars each row's listing has."""
        return ages(changes(self.symbol, self.bars("listing")))

    @cached_property
    def membership(self) -> tuple[list[members.MembershipInterval], dict[str, str]]:
        return members.from_table(read_parts(self.store, self.manifest.table("members").parts))

    @cached_property
    def member(self) -> Array:
        return members.is_member(self.membership[0], self.symbols, {"symbol": self.symbol, "date": self.date})

    @cached_property
    def sessions(self) -> calendars.Sessions:
        market = self.manifest.market
        return calendars.from_table(
            read_parts(self.store, self.manifest.table("sessions").parts), market["calendar"], market["zone"]
        )

    @cached_property
    def grid(self) -> Array:
        """Every bar time of the calendar, traded or not. Horizons and embargoes count these steps."""
        return timing.bar_closes(self.sessions, self.manifest.market["interval"])

    @cached_property
    def step(self) -> Array:
        daily = self.manifest.market["interval"] == "1d"
        return self.sessions.find(self.date) if daily else self.grid.searchsorted(self.time).astype(np.int32)

    @cached_property
    def sections(self) -> "Sections":
        """Each bar time's members."""
        from featurestore.numeric.sections import Sections

        return Sections(np.where(self.member, self.step, -1))

    def code(self, symbol: str) -> int:
        if (spelled := canonical(symbol)) not in self.symbols:
            raise unknown("symbol", symbol, self.symbols, self.manifest.ref)
        return self.symbols.index(spelled)

    def find(self, symbol: str, when: object) -> int:
        """The row of a symbol's last bar on a date, or of its bar that closes at a time."""
        code = self.code(symbol)
        start, stop = self.starts[code : code + 2]
        try:
            moment = pd.Timestamp(str(when))
        except ValueError:
            raise FeaturestoreError(f"{when!r} is no date; write it as 2020-01-31.") from None
        if moment.tz is None and moment == moment.normalize():
            keys, wanted = self.date[start:stop], np.datetime64(moment, "D")
        else:
            moment = moment if moment.tz else moment.tz_localize(self.sessions.zone)
            keys, wanted = self.time[start:stop], moment.to_datetime64()
        at = max(int(keys.searchsorted(wanted, side="right")) - 1, 0)
        if keys[at] != wanted:
            raise FeaturestoreError(
                f"{self.symbols[code]} has no bar on {when}; the nearest is {keys[np.abs(keys - wanted).argmin()]}."
            )
        return int(start + at)

    def locate(self, name: str, *kinds: Kind) -> tuple[str, Column]:
        """The table and column that `name` or `table.name` means, among columns of the first of `kinds` that has it."""
        by_kind = ([pair for pair in self._columns.get(name, ()) if pair[1].kind == kind] for kind in kinds)
        found = next(filter(None, by_kind), None)
        if not found:
            valid = [
                key
                for key, pairs in self._columns.items()
                if ("." in key) == ("." in name) and any(c.kind in kinds for _, c in pairs)
            ]
            if not valid:
                pipeline = {"graph": "visibility", "image": "charts"}.get(kinds[0], "analyses,embeddings")
                raise self.lacks(f"{kinds[0]} column", pipeline)
            if (
                kinds[0] == "number"
                and re.fullmatch(r"\w+_\d+", name)
                and any(v.rpartition("_")[0] == name.rpartition("_")[0] for v in valid)
            ):
                raise FeaturestoreError(f"{self.manifest.ref} has no {name}; list it in a recipe's `[indicators] add`.")
            raise unknown("feature" if kinds[0] == "number" else f"{kinds[0]} column", name, valid, self.manifest.ref)
        if len(found) > 1:
            raise FeaturestoreError(
                f"{name} is in several tables; write {' or '.join(f'{table}.{name}' for table, _ in found)}."
            )
        return found[0]

    def expand(self, name: str, *kinds: Kind) -> list[tuple[str, tuple[str, Column]]]:
        """A name and its place; or for `alpha158.*` or `alpha158.MA*`, those of each column that matches."""
        if not name.endswith("*"):
            return [(name, self.locate(name, *kinds))]
        table, _, prefix = name[:-1].partition(".")
        columns = [c for c in self.manifest.table(table).columns if c.kind in kinds and c.name.startswith(prefix)]
        if not columns:
            raise FeaturestoreError(f"No column matches {name}; `featurestore info --table {table}` lists them.")
        return [(column.name, (table, column)) for column in columns]

    def lacks(self, what: str, pipelines: str) -> FeaturestoreError:
        wanted = ",".join(dict.fromkeys([*self.manifest.recipe["pipelines"], *pipelines.split(",")]))
        return FeaturestoreError(
            f"{self.manifest.ref} has no {what}; run `featurestore build --name "
            f"{self.manifest.name} --pipelines {wanted}`."
        )

    def matrix(self, columns: Sequence[tuple[str, Column]], dtype: Any = np.float32) -> Array:
        """[rows, columns]. A null is NaN in a float matrix. A large one lies in a file that the system pages."""
        shape = len(self), len(columns)
        if np.prod(shape) * np.dtype(dtype).itemsize > MATRIX_BYTES:
            result = mapped_array(cache_folder(), shape, dtype)
        else:
            result = np.empty(shape, dtype)
        for table in dict.fromkeys(table for table, _ in columns):
            places = [at for at, (home, _) in enumerate(columns) if home == table]
            names = [columns[at][1].name for at in places]
            if self.manifest.tables[table].keys == KEYS:
                self._fill(result, places, table, names)
                continue
            for at, values in zip(places, self.take(table, names, np.arange(len(self))), strict=True):
                result[:, at] = values.cast(pa.float64()).to_numpy()
        return result

    def present(self, table: str, name: str) -> Array:
        return (
            read_parts(self.store, self.manifest.table(table).parts, [name])[name].is_valid().to_numpy()[self.position]
        )

    def take(self, table: str, names: Sequence[str], rows: Array) -> list[pa.ChunkedArray]:
        """Stored values at some rows, null where the row is -1. Only the parts that hold them are read."""
        held = self.manifest.table(table)
        if held.keys != KEYS:
            at = self.lookup_rows(table)[rows]
            found = read_parts(self.store, held.parts, list(dict.fromkeys(names))).take(
                pa.array(at, mask=(at < 0) | (rows < 0))
            )
            return [found[name] for name in names]
        position = self.position[rows]
        number = self.offsets.searchsorted(position, side="right") - 1
        order = np.argsort(number.astype(np.min_scalar_type(len(self.parts))), kind="stable")
        inside, cuts = (position - self.offsets[number])[order], number[order].searchsorted(range(len(self.offsets)))
        wanted = list(dict.fromkeys(names))

        def some(at: int) -> pa.Table:
            return read_parts(self.store, [held.parts[at]], wanted).take(inside[cuts[at] : cuts[at + 1]])

        back = np.empty_like(order)
        back[order] = np.arange(len(order))
        pieces = self._in_threads(some, np.flatnonzero(np.diff(cuts)).tolist() or [0])
        found = pa.concat_tables(pieces).take(pa.array(back, mask=rows < 0))
        return [found[name] for name in names]

    def lookup_rows(self, table: str) -> Array:
        """For each bar, its row in a lookup table, or -1: followed by key through the tables in between."""
        lookup = self.manifest.table(table)
        (key,), (source,) = lookup.keys, lookup.lineage["reads"]
        asked, code = codes(read_parts(self.store, self.manifest.table(source).parts, [key], [key])[key])
        held = read_parts(self.store, lookup.parts, [key])[key].combine_chunks()
        row = np.append(pc.index_in(pa.array(asked, pa.string()), held).fill_null(-1).to_numpy(), -1)[code]
        return (
            row[self.position]
            if self.manifest.table(source).keys == KEYS
            else np.append(row, -1)[self.lookup_rows(source)]
        )

    @cached_property
    def _columns(self) -> dict[str, list[tuple[str, Column]]]:
        found: dict[str, list[tuple[str, Column]]] = {}
        for table, column in self._per_bar_columns():
            for name in (column.name, f"{table}.{column.name}"):
                found.setdefault(name, []).append((table, column))
        return found

    def _per_bar_columns(self) -> Iterator[tuple[str, Column]]:
        for name, table in self.manifest.tables.items():
            if self.manifest.reaches_bars(name):
                yield from ((name, column) for column in table.columns)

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
