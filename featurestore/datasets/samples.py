"""A set of samples, and how to read any of them as NumPy arrays."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from featurestore.datasets.columns import Located
from featurestore.datasets.index import BarIndex
from featurestore.datasets.inputs import Input
from featurestore.datasets.labels import Label, Outcome
from featurestore.datasets.readers import Batch, Reader
from featurestore.datasets.scalers import Scaler
from featurestore.numeric.arrays import Array

_kept_readers = ContextVar[list[tuple[tuple[BarIndex, Input], Reader]] | None]("kept_readers", default=None)


@contextmanager
def reusing_inputs() -> Iterator[None]:
    """Let each dataset that is made within this block take over the inputs that it shares with the one before.

    Loading wide inputs can take longer than a fit, and the runs of a study or a grid mostly read the same ones. Only
    the last dataset's inputs are kept, so memory does not grow with the number of runs.
    """
    token = _kept_readers.set([])
    try:
        yield
    finally:
        _kept_readers.reset(token)


@dataclass(eq=False)
class LoadedColumns:
    """The columns behind a dataset, shared by all its parts. A spawned worker loads them again from the store."""

    index: BarIndex
    inputs: dict[str, Input]
    label: Label | None

    @cached_property
    def readers(self) -> dict[str, Reader]:
        """Each input's reader."""
        kept = _kept_readers.get()
        if kept is None:
            return {name: spec.open(self.index) for name, spec in self.inputs.items()}
        wanted = [(self.index, spec) for spec in self.inputs.values()]
        kept[:] = [(key, reader) for key, reader in kept if key in wanted]
        for key in wanted:
            if all(key != other for other, _ in kept):
                kept.append((key, key[1].open(self.index)))
        return {
            name: next(reader for other, reader in kept if other == key)
            for name, key in zip(self.inputs, wanted, strict=True)
        }

    @cached_property
    def outcome(self) -> Outcome | None:
        """The label of every row, if there is a label."""
        return self.label.compute(self.index) if self.label else None

    @cached_property
    def ready(self) -> Array:
        """Whether each row is a member's bar that has every input."""
        return np.logical_and.reduce([self.index.member, *(reader.ready for reader in self.readers.values())])

    def __reduce__(self) -> tuple[Any, ...]:
        return LoadedColumns, (self.index, self.inputs, self.label)


@dataclass(eq=False, repr=False)
class Samples:
    """Some bars, with the inputs and the label to read for them.

    Attributes
    ----------
    loaded : LoadedColumns
        The columns that the samples are cut from.
    rows : ndarray of shape (samples,)
        The samples, as rows of `index`.
    scalers : dict
        Each input's scaler, as plain data. A split fits them. Without any, values are unscaled.
    labelled : bool
        Whether a batch holds the label `y`.
    training : bool
        Whether this is the training part of a split.
    """

    loaded: LoadedColumns
    rows: Array
    scalers: dict[str, Scaler] = field(default_factory=dict)
    labelled: bool = True
    training: bool = False

    @property
    def index(self) -> BarIndex:
        """The bars of the version that the samples come from."""
        return self.loaded.index

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        span = f", {self.days[0]} to {self.days[-1]}" if len(self) else ""
        return f"<{len(self):,} samples of {', '.join(self.loaded.inputs)} from {self.index.manifest.ref}{span}>"

    @cached_property
    def days(self) -> Array:
        """The distinct session dates of the samples, in order."""
        return np.sort(pd.unique(self.index.date[self.rows].view(np.int64))).view("M8[D]")

    @cached_property
    def ordered(self) -> Array:
        """The samples by time and then symbol, which is the order of unshuffled batches and of tables."""
        return self.rows[np.argsort(self.index.time[self.rows], kind="stable")]

    @property
    def input_columns(self) -> dict[str, list[Located]]:
        """For each input, the stored columns that it reads, each with the name of its table."""
        return {name: list(reader.located) for name, reader in self.loaded.readers.items()}

    def values(self, rows: Array) -> Batch:
        """Read the inputs and the label of some rows, as arrays whose first axis follows `rows`."""
        rows = np.asarray(rows, np.intp)  # Kernels compile once for each type of row number.
        batch: Batch = {}
        for name, reader in self.loaded.readers.items():
            batch |= reader.read(name, rows, self.scalers.get(name))
        if self.labelled and self.loaded.outcome:
            batch["y"] = self.loaded.outcome.value[rows]
        return batch

    def read(self, rows: Array) -> Batch:
        """Read the `values` of some rows, with each row's `symbol`, and its `time` as a Timestamp in UTC."""
        index, rows = self.index, np.asarray(rows, np.intp)
        return self.values(rows) | {"symbol": index.names.take(index.symbol.take(rows)), "time": index.timestamps(rows)}

    def sample_bytes(self) -> int:
        """Measure the memory that one sample takes in a batch."""
        return 16 + sum(values.nbytes for values in self.values(self.rows[:1]).values())
