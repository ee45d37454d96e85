"""What a sample can hold: a window of numbers, a chart, graphs, a text vector."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Literal

import numpy as np
import pyarrow.compute as pc

from featurestore.datasets import gather, scalers
from featurestore.datasets.asof import duration
from featurestore.datasets.index import BarIndex
from featurestore.datasets.mapped import MappedImages
from featurestore.datasets.scalers import Scaler
from featurestore.errors import FeaturestoreError, unknown
from featurestore.numeric.arrays import Array, ages, changes, runs
from featurestore.store.parts import read_parts

Batch = dict[str, Array]
LONGEST_GRAPH = 65


class Reader:
    """An input, loaded. `ready` marks the rows at which it is whole."""

    ready: Array

    def fit(self, rows: Array) -> Scaler | None:
        return None

    def read(self, name: str, rows: Array, scaler: Scaler | None) -> Batch:
        raise NotImplementedError


class Input:
    def open(self, index: BarIndex) -> Reader:
        raise NotImplementedError


@dataclass(frozen=True)
class Window(Input):
    """[B, length, columns] float32, oldest first, with prices and shares restated to the last bar.

    `scale`: "zscore", "minmax" and "robust" are fitted by a split, on its training rows; "rank" is within the
    date's members; "window" z-scores each window, and adds `NAME_mean` and `NAME_std` to undo it.
    `nulls`: "drop" omits samples that have any, "keep" passes NaN, and "mask" gives 0 with a `NAME_mask`.
    """

    columns: Sequence[str]
    length: int = 1
    _: KW_ONLY
    scale: Literal["zscore", "minmax", "robust", "rank", "window"] | None = "zscore"
    clip: float | None = None
    nulls: Literal["drop", "keep", "mask"] = "drop"
    within_session: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", _names(self.columns, self.length, 100_000))
        if self.scale not in scalers.METHODS:
            raise unknown("scale", self.scale, filter(None, scalers.METHODS))
        if self.clip is not None and not (isinstance(self.clip, int | float) and self.clip > 0):
            raise FeaturestoreError(f"`clip` is a positive number; got {self.clip!r}.")
        if self.nulls not in ("drop", "keep", "mask"):
            raise unknown("null policy", self.nulls, ("drop", "keep", "mask"))

    def open(self, index: BarIndex) -> Reader:
        return WindowReader(self, index)


@dataclass(frozen=True)
class Graph(Input):
    """[B, series, length, length] float32: each series' symmetric visibility graph over the window."""

    series: Sequence[str]
    length: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "series", _names(self.series, self.length, LONGEST_GRAPH))

    def open(self, index: BarIndex) -> Reader:
        return GraphReader(self, index)


@dataclass(frozen=True)
class Chart(Input):
    """[B, 3, height, width] uint8 RGB; one channel for a black-and-white image."""

    column: str = "png"

    def open(self, index: BarIndex) -> Reader:
        return ChartReader(self, index)


@dataclass(frozen=True)
class Text(Input):
    """[B, width] float32: the embedding of the bar's analysis.

    With `mask`, a bar without one gives zeros and `NAME_mask`.

    Given the name of added `data`, it is the mean embedding of the texts that became known within `lookback`, and
    always has a mask.
    """

    data: str | None = None
    lookback: str = "1D"
    _: KW_ONLY
    mask: bool = False

    def open(self, index: BarIndex) -> Reader:
        return PooledTextReader(self.data, self.lookback, index) if self.data else TextReader(self.mask, index)


def _names(names: Sequence[str], length: int, longest: int) -> tuple[str, ...]:
    if not names or length is True or not isinstance(length, int | np.integer) or not 1 <= length <= longest:
        raise FeaturestoreError(
            f"An input needs at least one column, and a length from 1 to {longest:,}; got {length!r}."
        )
    listed = (names,) if isinstance(names, str) else tuple(names)
    if not all(isinstance(name, str) for name in listed):
        raise FeaturestoreError(f"An input's columns are names, such as 'close'; got {names!r}.")
    return listed


def _whole(present: Array, length: int) -> Array:
    """Rows at which the last `length` rows are all present."""
    return present & (ages(np.append(True, ~present[:-1])) >= length - 1)


class WindowReader(Reader):
    def __init__(self, spec: Window, index: BarIndex) -> None:
        self.spec = spec
        expanded = [pair for name in spec.columns for pair in index.expand(name, "number")]
        self.columns, self.located = tuple(name for name, _ in expanded), [place for _, place in expanded]
        self.values = index.matrix(self.located)
        units = [("price", "shares", "none").index(column.unit) for _, column in self.located]
        if spec.scale == "rank":
            for column in self.values.T:
                column[:] = index.sections.centred_ranks(column.astype(float))
        self.units, self.factors, self.steps = np.array(units), np.zeros((0, 2)), np.zeros(0, np.int64)
        self.steady = np.full(len(index), spec.length, np.int32)
        if spec.scale != "rank" and spec.length > 1 and min(units) < 2:
            factors = index.all_bars(["price_factor", "volume_factor"]).values()
            stepped = changes(*factors)
            self.factors, self.steady = np.column_stack([values[stepped] for values in factors]), ages(stepped)
            self.steps = np.flatnonzero(stepped)
        age = np.minimum(index.age, ages(changes(index.date))) if spec.within_session else index.age
        self.ready = age >= spec.length - 1
        if spec.nulls == "drop":
            self.ready &= _whole(~np.isnan(self.values @ np.zeros(len(units), np.float32)), spec.length)
        self._tiled: tuple[Scaler | None, Array, Array] | None = None

    def fit(self, rows: Array) -> Scaler | None:
        method = self.spec.scale
        return scalers.fit(method, self.columns, self.values, rows) if method in scalers.FITTED else None

    def read(self, name: str, rows: Array, scaler: Scaler | None) -> Batch:
        spec, out = self.spec, np.empty((len(rows), self.spec.length, len(self.units)), np.float32)
        gather.windows(self.values, self.factors, self.steps, self.steady, self.units, rows, *self._affine(scaler), out)
        batch = {name: out}
        if spec.scale == "window":
            known = np.maximum((~np.isnan(out)).sum(axis=1, dtype=np.float32), 1)
            mean = (np.nansum(out, axis=1, dtype=float) / known).astype(np.float32)
            out -= mean[:, None]
            deviation = np.sqrt(np.nansum(out * out, axis=1) / known)
            out /= np.where(deviation > 0, deviation, 1)[:, None]
            batch |= {f"{name}_mean": mean, f"{name}_std": deviation}
        if spec.clip is not None and (scaler or spec.scale not in scalers.FITTED):
            np.clip(out, -spec.clip, spec.clip, out=out)
        if spec.nulls == "mask":
            batch[f"{name}_mask"] = known = ~np.isnan(out)
            out[~known] = 0
        return batch

    def _affine(self, scaler: Scaler | None) -> tuple[Array, Array]:
        tiled = self._tiled
        if tiled is None or tiled[0] is not scaler:
            if scaler and tuple(scaler["columns"]) != self.columns:
                raise FeaturestoreError("The saved scaler was fitted on other columns; split the dataset again.")
            shift, scale = (
                (scaler["shift"], scaler["scale"]) if scaler else (np.zeros(len(self.units)), np.ones(len(self.units)))
            )
            shift, gain = (
                np.tile(values, self.spec.length).astype(np.float32) for values in (shift, np.reciprocal(scale))
            )
            tiled = self._tiled = scaler, shift, gain
        return tiled[1:]


class GraphReader(Reader):
    def __init__(self, spec: Graph, index: BarIndex) -> None:
        located = [index.locate(name, "graph") for name in spec.series]
        self.masks, self.length = index.matrix(located, np.uint64), spec.length
        # Neighbours always see each other, so within a listing bit 0 is clear only at or just after a null.
        linked = np.bitwise_and.reduce(self.masks, axis=1) & np.uint64(1) == 1
        self.ready = _whole(linked, spec.length - 1) if spec.length > 1 else np.ones(len(index), bool)

    def read(self, name: str, rows: Array, scaler: Scaler | None) -> Batch:
        out = np.empty((len(rows), self.masks.shape[1], self.length, self.length), np.float32)
        gather.adjacency(self.masks, rows, out)
        return {name: out}


class ChartReader(Reader):
    def __init__(self, spec: Chart, index: BarIndex) -> None:
        table, column = index.locate(spec.column, "image")
        self.images = MappedImages(index, table, column.name)
        self.ready = self.images.present

    def read(self, name: str, rows: Array, scaler: Scaler | None) -> Batch:
        return {name: self.images.pixels(rows)}


def _vectors(index: BarIndex, table: str) -> Array:
    """A table's vectors, and a last one of zeros for the row -1."""
    held = index.manifest.table(table)
    width = held.lineage["width"]
    flat = pc.list_flatten(read_parts(index.store, held.parts, ["vector"])["vector"]).to_numpy()
    return np.concatenate([flat, np.zeros(width, np.float32)], dtype=np.float32).reshape(-1, width)


class TextReader(Reader):
    def __init__(self, mask: bool, index: BarIndex) -> None:
        if "embeddings" not in index.manifest.tables:
            raise index.lacks("embeddings", "analyses,embeddings")
        self.vectors, self.row, self.mask = _vectors(index, "embeddings"), index.lookup_rows("embeddings"), mask
        self.ready = (self.row >= 0) | mask

    def read(self, name: str, rows: Array, scaler: Scaler | None) -> Batch:
        at = self.row[rows]
        return {name: self.vectors[at]} | ({f"{name}_mask": at >= 0} if self.mask else {})


class PooledTextReader(Reader):
    def __init__(self, data: str, lookback: str, index: BarIndex) -> None:
        tables = index.manifest.tables
        if f"{data}_embeddings" not in tables:
            raise unknown(
                "text data", data, [name for name in tables if f"{name}_embeddings" in tables], index.manifest.ref
            )
        self._read = partial(read_parts, index.store, tables[data].parts)
        texts = self._read(["symbol", "known_at", "text_id"]).drop_null()
        held = read_parts(index.store, tables[f"{data}_embeddings"].parts, ["text_id"])["text_id"].combine_chunks()
        self.vectors, self.vector_of = (
            _vectors(index, f"{data}_embeddings"),
            pc.index_in(texts["text_id"], held).to_numpy(),
        )
        self.ready, self.spans = np.ones(len(index), bool), np.zeros((len(index), 2), np.int64)
        symbols, known = texts["symbol"].to_numpy(), texts["known_at"].to_numpy()
        where = {symbols[run.start]: run for run in runs(symbols)}
        for code, symbol in enumerate(index.symbols):
            if run := where.get("*", where.get(symbol)):
                bars = slice(*index.starts[code : code + 2])
                edges = np.column_stack([index.time[bars] - duration(lookback), index.time[bars]])
                self.spans[bars] = run.start + known[run].searchsorted(edges, side="right")

    def read(self, name: str, rows: Array, scaler: Scaler | None) -> Batch:
        spans, out = self.spans[rows], np.zeros((len(rows), self.vectors.shape[1]), np.float32)
        gather.pooled(self.vectors, self.vector_of, spans, out)
        return {name: out, f"{name}_mask": spans[:, 1] > spans[:, 0]}

    def texts(self, row: int) -> list[str]:
        """Those that a row pools, each after its time."""
        found = self._read(["known_at", "text"]).drop_null()[slice(*self.spans[row])].to_pylist()
        return [f"{text['known_at']:%Y-%m-%d %H:%M} UTC: {text['text']}" for text in found]
