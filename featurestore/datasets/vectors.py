"""Read vector columns: one vector for each bar, or the mean of the events' vectors within a look-back."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.datasets import gather
from featurestore.datasets.columns import embedded_text
from featurestore.datasets.index import BarIndex
from featurestore.datasets.readers import Batch, Reader
from featurestore.datasets.scalers import Scaler
from featurestore.errors import FeaturestoreError
from featurestore.numeric.arrays import Array, runs
from featurestore.numeric.point_in_time import latest_known
from featurestore.store.manifest import Column
from featurestore.store.parts import read_parts

EVERY_SYMBOL = "*"


class VectorReader(Reader):
    """Reads each bar's vector. Bars with equal inputs share one line of `vectors`."""

    def __init__(self, index: BarIndex, table: str, column: Column, *, mask: bool) -> None:
        self.located, self.mask = [(table, column)], mask
        self.vectors, line_of = _read_vectors(index, table, column)
        self.line = line_of[index.stored_rows(table)]
        self.ready = (self.line >= 0) | mask

    def read(self, name: str, rows: Array, scaler: Scaler | None) -> Batch:
        lines = self.line[rows]
        return {name: self.vectors[lines]} | ({f"{name}_mask": lines >= 0} if self.mask else {})


class PooledVectorReader(Reader):
    """Averages the vectors of the events that became known within each bar's look-back.

    `spans` has shape (rows, 2): each bar pools the events from the first number to before the second.
    """

    def __init__(self, index: BarIndex, table: str, column: Column, lookback: np.timedelta64) -> None:
        self.located, self._index = [(table, column)], index
        self.vectors, line_of = _read_vectors(index, table, column)
        line = line_of[index.follow_keys(table)]
        events = read_parts(index.store, index.manifest.table(index.manifest.root(table)).parts, ["symbol", "known_at"])
        order = pc.sort_indices(events, [("symbol", "ascending"), ("known_at", "ascending")]).to_numpy()
        self._events = order[line[order] >= 0].astype(np.intp)
        self.line, self._known_at = line[self._events], events["known_at"].to_numpy()[self._events]
        self.ready, self.spans = np.ones(len(index), bool), np.zeros((len(index), 2), np.int64)
        symbols = events["symbol"].to_numpy()[self._events]
        of_symbol = {symbols[run.start]: run for run in runs(symbols)}
        edges = np.column_stack([_lookback_starts(index, lookback), index.time])
        for code, symbol in enumerate(index.symbols):
            if run := of_symbol.get(EVERY_SYMBOL, of_symbol.get(symbol)):
                bars = slice(*index.starts[code : code + 2])
                self.spans[bars] = run.start + 1 + latest_known(self._known_at[run], edges[bars])

    def read(self, name: str, rows: Array, scaler: Scaler | None) -> Batch:
        spans, out = self.spans[rows], np.zeros((len(rows), self.vectors.shape[1]), np.float32)
        gather.pooled(self.vectors, self.line, spans, out)
        return {name: out, f"{name}_mask": spans[:, 1] > spans[:, 0]}

    def texts(self, row: int) -> list[str]:
        """List the texts that one bar pools, each after the time when it became known."""
        index, span = self._index, slice(*self.spans[row])
        times = [f"{time} UTC".replace("T", " ", 1) for time in self._known_at[span].astype("M8[m]")]
        if not (found := embedded_text(index.manifest, *self.located[0])):
            return times
        table, column = found
        texts = read_parts(index.store, index.manifest.table(table).parts, [column.name])[column.name]
        pooled = texts.take(index.follow_keys(table)[self._events[span]]).to_pylist()
        return [f"{time}: {text}" for time, text in zip(times, pooled, strict=True)]


def _lookback_starts(index: BarIndex, lookback: np.timedelta64) -> Array:
    """Find the time after which each bar's events count.

    A look-back reaches at least to the symbol's previous bar, so that no event falls between two bars. A listing's
    first bar reaches to the calendar's previous bar, and no bar reaches into an earlier listing of its ticker.
    """
    first = np.flatnonzero(index.age == 0)
    previous = np.roll(index.time, 1)
    previous[first] = index.step_time(first, index.step[first] - 1)
    starts = np.minimum(index.time - lookback, previous)
    for row, stop in zip(first, [*first[1:], len(index)], strict=True):
        if row > index.starts[index.symbol[row]]:
            starts[row:stop] = np.maximum(starts[row:stop], index.time[row - 1])
    return starts


def _read_vectors(index: BarIndex, table: str, column: Column) -> tuple[Array, Array]:
    """Read a column's vectors as a matrix, and find each stored row's line in it, or -1 for a null.

    Both have one more entry, so that a row of -1 leads to a line of zeros.
    """
    stored = read_parts(index.store, index.manifest.table(table).parts, [column.name])[column.name]
    widths = pc.unique(pc.list_value_length(stored).drop_null()).to_pylist() or [column.width or 1]
    if len(widths) > 1 or not widths[0]:
        raise FeaturestoreError(
            f"{table}.{column.name} holds vectors of {min(widths)} to {max(widths)} numbers; make them all one width."
        )
    flat = [chunk.to_numpy(zero_copy_only=False) for chunk in pc.list_flatten(stored).cast(pa.float32()).chunks]
    present = stored.is_valid().to_numpy()
    lines = np.append(np.where(present, np.cumsum(present) - 1, -1), -1)
    return np.concatenate([*flat, np.zeros(widths[0], np.float32)]).reshape(-1, widths[0]), lines
