"""Read the vectors of events, such as headlines, at bars: as their mean, or as a sequence."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.datasets import gather
from featurestore.datasets.columns import embedded_text
from featurestore.datasets.index import BarIndex
from featurestore.datasets.readers import Batch, Reader
from featurestore.datasets.scalers import Scaler
from featurestore.datasets.vectors import read_vectors
from featurestore.market.events.asof import BEFORE_LISTING
from featurestore.market.events.settings import EVERY_SYMBOL
from featurestore.numeric.arrays import Array, runs
from featurestore.numeric.point_in_time import latest_known
from featurestore.store.manifest import Column
from featurestore.store.parts import codes, read_parts


class EventReader(Reader):
    """Finds the events that became known after each row's time in `since`, and by its close.

    Attributes
    ----------
    vectors : ndarray of shape (distinct texts + 1, width)
        The vectors, and a last line of zeros.
    line, known_at : ndarray of shape (events,)
        Each event's line in `vectors` and its time. A symbol's events, with the whole market's, are in time order.
    spans : ndarray of shape (rows, 2)
        Each bar has the events from the first number to before the second.
    """

    def __init__(self, index: BarIndex, table: str, column: Column, since: Array) -> None:
        self.located, self._index, self.ready = [(table, column)], index, np.ones(len(index), bool)
        self.vectors, line_of = read_vectors(index, table, column)
        line, parts = line_of[index.follow_keys(table)], index.manifest.table(index.manifest.root(table)).parts
        events = read_parts(index.store, parts, ["symbol", "known_at"], ["symbol"])
        (names, code), known_at = codes(events["symbol"]), events["known_at"].to_numpy()
        order = np.lexsort((known_at, code))
        order = order[line[order] >= 0]
        of_symbol = {names[code[order[run.start]]]: order[run] for run in runs(code[order])}
        market = of_symbol.get(EVERY_SYMBOL, order[:0])
        edges = np.column_stack([_within_listing(index, since), index.time])
        self.spans, pieces, used = np.empty((len(index), 2), np.int64), [market], len(market)
        for number, symbol in enumerate(index.symbols):
            own, start, bars = market, 0, slice(*index.starts[number : number + 2])
            if symbol in of_symbol:
                both = np.concatenate([market, of_symbol[symbol]])
                own, start, used = both[np.argsort(known_at[both], kind="stable")], used, used + len(both)
                pieces.append(own)
            self.spans[bars] = start + 1 + latest_known(known_at[own], edges[bars])
        self._events = np.concatenate(pieces)
        self.line, self.known_at = line[self._events], known_at[self._events]

    def events_of(self, row: int) -> Array:
        """List the events that one sample reads, as positions in `line`."""
        return np.arange(*self.spans[row])

    def texts(self, row: int) -> list[str]:
        """List the texts that one sample reads, each after the time when it became known."""
        index, events = self._index, self.events_of(row)
        times = [f"{time} UTC".replace("T", " ", 1) for time in self.known_at[events].astype("M8[m]")]
        if not (found := embedded_text(index.manifest, *self.located[0])):
            return times
        table, column = found
        texts = read_parts(index.store, index.manifest.table(table).parts, [column.name])[column.name]
        read = pc.take(texts, index.follow_keys(table)[self._events[events]]).to_pylist()
        return [f"{time}: {text}" for time, text in zip(times, read, strict=True)]


class EventMeanReader(EventReader):
    """Averages the vectors of each bar's own events, or of those within a look-back.

    A look-back reaches at least to the symbol's previous bar, so that no event falls between two bars. A listing's
    first bar reaches to the calendar's previous bar. Without `mask`, a bar that has no event is left out.
    """

    def __init__(
        self, index: BarIndex, table: str, column: Column, lookback: np.timedelta64 | None = None, *, mask: bool
    ) -> None:
        since = _previous_closes(index)
        if lookback is not None:
            first = np.flatnonzero(index.age == 0)
            since[first] = index.step_time(first, index.step[first] - 1)
            since = np.minimum(index.time - lookback, since)
        super().__init__(index, table, column, since)
        self.ready, self._mask = (self.spans[:, 1] > self.spans[:, 0]) | mask, mask

    def read(self, name: str, rows: Array, scaler: Scaler | None) -> Batch:
        spans, out = self.spans[rows], np.zeros((len(rows), self.vectors.shape[1]), np.float32)
        gather.pooled(self.vectors, self.line, spans, out)
        return {name: out} | ({f"{name}_mask": spans[:, 1] > spans[:, 0]} if self._mask else {})


class EventSequenceReader(EventReader):
    """Lays out the latest `per_bar` events of each of the last `bars` bars. Bars before a listing's first are empty.

    A bar has the events that formulas count and prompts read; see market/events/windows.py.
    """

    def __init__(self, index: BarIndex, table: str, column: Column, bars: int, per_bar: int) -> None:
        super().__init__(index, table, column, _previous_closes(index))
        self.spans[:, 0] = np.maximum(self.spans[:, 0], self.spans[:, 1] - per_bar)
        self._shape, self._age = (bars, per_bar), index.age

    def events_of(self, row: int) -> Array:
        first = row - min(self._shape[0] - 1, self._age[row])
        return np.concatenate([np.arange(*span) for span in self.spans[first : row + 1]])

    def read(self, name: str, rows: Array, scaler: Scaler | None) -> Batch:
        mask, age = np.zeros((len(rows), *self._shape), bool), np.zeros((len(rows), *self._shape), np.float32)
        # Arrow's pool reuses the memory of earlier batches. Fresh pages from the system would cost more than the copy.
        memory = pa.allocate_buffer(mask.size * self.vectors[0].nbytes)
        out = np.frombuffer(memory, np.float32).reshape(*mask.shape, self.vectors.shape[1])
        times = self.known_at.view(np.int64), self._index.time.view(np.int64)
        gather.sequences(self.vectors, self.line, *times, self.spans, self._age, rows, out, mask, age)
        return {name: out, f"{name}_mask": mask, f"{name}_age": age}


def _previous_closes(index: BarIndex) -> Array:
    """Give the time after which each bar's own events begin."""
    return np.where(index.age == 0, index.time - BEFORE_LISTING, np.roll(index.time, 1))


def _within_listing(index: BarIndex, since: Array) -> Array:
    """Move times forward where they reach into an earlier listing of the same ticker."""
    first = np.flatnonzero(index.age == 0)
    for row, stop in zip(first, [*first[1:], len(index)], strict=True):
        if row > index.starts[index.symbol[row]]:
            since[row:stop] = np.maximum(since[row:stop], index.time[row - 1])
    return since
