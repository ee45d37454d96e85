"""Readers hold an input's columns in memory, and cut batches out of them."""

from collections.abc import Sequence

import numpy as np

from featurestore.datasets import gather, scalers
from featurestore.datasets.aggregates import read_numbers
from featurestore.datasets.columns import Located
from featurestore.datasets.index import BarIndex
from featurestore.datasets.scalers import Scaler
from featurestore.errors import FeaturestoreError
from featurestore.numeric.arrays import Array, ages, changes

Batch = dict[str, Array]


class Reader:
    """An input whose columns are loaded.

    Attributes
    ----------
    ready : ndarray of shape (rows,)
        Whether the input is available at each row.
    located : sequence of (str, Column)
        The stored columns that it reads, each with the name of its table.
    """

    ready: Array
    located: Sequence[Located] = ()

    def fit(self, rows: Array) -> Scaler | None:
        """Fit a scaler on the training rows, if this input is scaled."""
        return None

    def read(self, name: str, rows: Array, scaler: Scaler | None) -> Batch:
        """Read some rows, as an array under `name` and perhaps others whose keys start with it."""
        raise NotImplementedError


class WindowReader(Reader):
    """Cuts windows out of number columns. `columns` are their labels, and `values` has shape (rows, columns)."""

    def __init__(
        self,
        index: BarIndex,
        selected: Sequence[tuple[str, Located]],
        length: int,
        *,
        scale: str | None = None,
        clip: float | None = None,
        nulls: str = "keep",
        within_session: bool = False,
    ) -> None:
        self.length, self.scale, self.clip, self.nulls = length, scale, clip, nulls
        self.columns, self.located = tuple(name for name, _ in selected), [place for _, place in selected]
        self.values = read_numbers(index, self.located)
        units = [("price", "shares", "none").index(column.unit) for _, column in self.located]
        if scale == "rank":
            _rank_in_place(index, self.values)
        self.units, self.factors, self.steps = np.array(units), np.zeros((0, 2)), np.zeros(0, np.int64)
        self.steady = np.full(len(index), length, np.int32)
        if scale != "rank" and length > 1 and min(units) < 2:
            factors = index.all_bars(["price_factor", "volume_factor"]).values()
            stepped = changes(*factors)
            self.factors, self.steady = np.column_stack([values[stepped] for values in factors]), ages(stepped)
            self.steps = np.flatnonzero(stepped)
        age = np.minimum(index.age, ages(changes(index.date))) if within_session else index.age
        self.ready = age >= length - 1
        if nulls == "drop":
            self.ready &= _whole(~np.isnan(self.values @ np.zeros(len(units), np.float32)), length)
        self._tiled: tuple[Scaler | None, Array, Array] | None = None

    def fit(self, rows: Array) -> Scaler | None:
        method = self.scale
        return scalers.fit(method, self.columns, self.values, rows) if method in scalers.FITTED else None

    def read(self, name: str, rows: Array, scaler: Scaler | None) -> Batch:
        out = np.empty((len(rows), self.length, len(self.units)), np.float32)
        gather.windows(self.values, self.factors, self.steps, self.steady, self.units, rows, *self._affine(scaler), out)
        batch = {name: out}
        if self.scale == "window":
            known = np.maximum((~np.isnan(out)).sum(axis=1, dtype=np.float32), 1)
            mean = (np.nansum(out, axis=1, dtype=float) / known).astype(np.float32)
            out -= mean[:, None]
            deviation = np.sqrt(np.nansum(out * out, axis=1) / known)
            out /= np.where(deviation > 0, deviation, 1)[:, None]
            batch |= {f"{name}_mean": mean, f"{name}_std": deviation}
        if self.clip is not None and (scaler or self.scale not in scalers.FITTED):
            np.clip(out, -self.clip, self.clip, out=out)
        if self.nulls == "mask":
            batch[f"{name}_mask"] = known = ~np.isnan(out)
            out[~known] = 0
        return batch

    def _affine(self, scaler: Scaler | None) -> tuple[Array, Array]:
        """Give a scaler's shifts and gains, repeated for each bar of a window. The last ones are kept."""
        tiled = self._tiled
        if tiled is None or tiled[0] is not scaler:
            if scaler and tuple(scaler["columns"]) != self.columns:
                raise FeaturestoreError("The saved scaler was fitted on other columns; split the dataset again.")
            shift, scale = (
                (scaler["shift"], scaler["scale"]) if scaler else (np.zeros(len(self.units)), np.ones(len(self.units)))
            )
            shift, gain = (np.tile(values, self.length).astype(np.float32) for values in (shift, np.reciprocal(scale)))
            tiled = self._tiled = scaler, shift, gain
        return tiled[1:]


class GraphReader(Reader):
    """Expands each bar's mask of visible earlier bars into adjacency matrices."""

    def __init__(self, index: BarIndex, located: Sequence[Located], length: int) -> None:
        self.located, self.masks, self.length = located, index.matrix(located, np.uint64), length
        # Neighbours always see each other, so within a listing bit 0 is clear only at or just after a null.
        linked = np.bitwise_and.reduce(self.masks, axis=1) & np.uint64(1) == 1
        self.ready = _whole(linked, length - 1) if length > 1 else np.ones(len(index), bool)

    def read(self, name: str, rows: Array, scaler: Scaler | None) -> Batch:
        out = np.empty((len(rows), self.masks.shape[1], self.length, self.length), np.float32)
        gather.adjacency(self.masks, rows, out)
        return {name: out}


def _rank_in_place(index: BarIndex, values: Array) -> None:
    """Rank each column of (rows, columns) among the members of each moment.

    Columns are taken out a cache line at a time, since one by one they would read the whole matrix sixteen times.
    """
    for first in range(0, values.shape[1], 16):
        block = values[:, first : first + 16]
        columns = np.empty(block.shape[::-1], block.dtype)
        pieces = [slice(start, start + 4096) for start in range(0, len(block), 4096)]
        for piece in pieces:
            columns[:, piece] = block[piece].T
        for column in columns:
            column[:] = index.sections.centred_ranks(column)
        for piece in pieces:
            block[piece] = columns[:, piece].T


def _whole(present: Array, length: int) -> Array:
    """Mark the rows at which the last `length` rows are all present."""
    return present & (ages(np.append(True, ~present[:-1])) >= length - 1)
