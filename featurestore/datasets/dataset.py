"""A dataset: some inputs and a label over a set of samples, and the ways to divide and read it."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from featurestore.datasets import splits, tables
from featurestore.datasets.index import BarIndex
from featurestore.datasets.inputs import Batch, Input, Reader
from featurestore.datasets.labels import PENDING, Label, Outcome
from featurestore.datasets.order import Order
from featurestore.datasets.scalers import Scaler
from featurestore.errors import FeaturestoreError
from featurestore.numeric.arrays import Array

if TYPE_CHECKING:
    from featurestore.datasets.loaders import TorchDataset
    from featurestore.datasets.picture import Sample
    from featurestore.datasets.relations import Relations

By = Literal["sample", "date", "panel"]
RESERVED = ("y", "symbol", "time", "date", "mask")


@dataclass(eq=False)
class Loaded:
    """The columns behind a dataset, shared by its parts. A spawned worker loads them anew rather than receive them."""

    index: BarIndex
    inputs: dict[str, Input]
    label: Label | None

    @cached_property
    def readers(self) -> dict[str, Reader]:
        return {name: spec.open(self.index) for name, spec in self.inputs.items()}

    @cached_property
    def outcome(self) -> Outcome | None:
        return self.label.compute(self.index) if self.label else None

    @cached_property
    def ready(self) -> Array:
        return np.logical_and.reduce([self.index.member, *(reader.ready for reader in self.readers.values())])

    def __reduce__(self) -> tuple[Any, ...]:
        return Loaded, (self.index, self.inputs, self.label)


@dataclass(eq=False, repr=False)
class Dataset:
    """`rows` are its samples. `scalers` is plain data, fitted by a split; without any, values are unscaled."""

    loaded: Loaded
    rows: Array
    scalers: dict[str, Scaler] = field(default_factory=dict)
    labelled: bool = True
    trained: "Dataset | None" = None

    @classmethod
    def of(cls, index: BarIndex, inputs: Mapping[str, Input], label: Label | None) -> "Dataset":
        if not isinstance(inputs, Mapping) or not (label is None or isinstance(label, Label)):
            raise FeaturestoreError("Write it as snap.dataset({'x': fs.Window(['close'], 30)}, label=fs.Return(5)).")
        for name, spec in inputs.items():
            if name in RESERVED or not str(name).isidentifier() or not isinstance(spec, Input):
                raise FeaturestoreError(
                    f"The input {name!r} must be an fs.Window, Chart, Graph or Text, under a "
                    f"plain name other than {', '.join(RESERVED)}."
                )
        loaded = Loaded(index, dict(inputs), label)
        # Pending labels are whole dates at the end, so leaving them out says nothing about any one symbol.
        usable = loaded.ready & (loaded.outcome.status != PENDING) if loaded.outcome else loaded.ready
        if not loaded.ready.any():
            empty = [name for name, reader in loaded.readers.items() if not reader.ready.any()] or list(inputs)
            raise FeaturestoreError(f"No bar has all of {', '.join(empty)}; shorten the window, or give nulls='mask'.")
        return cls(loaded, np.flatnonzero(usable).astype(np.int32), labelled=label is not None)

    @property
    def index(self) -> BarIndex:
        return self.loaded.index

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        span = f", {self.days[0]} to {self.days[-1]}" if len(self) else ""
        return f"<{len(self):,} samples of {', '.join(self.loaded.inputs)} from {self.index.manifest.ref}{span}>"

    @cached_property
    def days(self) -> Array:
        return np.sort(pd.unique(self.index.date[self.rows].view(np.int64))).view("M8[D]")

    @cached_property
    def ordered(self) -> Array:
        """The samples by time, then symbol: the order of unshuffled batches and of tables."""
        return self.rows[np.argsort(self.index.time[self.rows], kind="stable")]

    def between(self, start: object = None, end: object = None) -> "Dataset":
        """The samples from `start` to `end`, both inclusive."""
        date = self.index.date[self.rows]
        first, last = (splits.as_day(day or default) for day, default in ((start, "1800"), (end, "2200")))
        return self.only(self.rows[(date >= first) & (date <= last)])

    def only(self, rows: Array) -> "Dataset":
        """Some of the samples, as a selection from `rows`."""
        return replace(self, rows=rows, trained=None)

    def with_scalers(self, scalers: Mapping[str, Scaler]) -> "Dataset":
        """The same samples, scaled by the saved `scalers` of a split."""
        return replace(self, scalers=dict(scalers), trained=None)

    def split(self, valid: object = None, test: object = None, *, embargo: int = 0) -> tuple["Dataset", ...]:
        """Train, then valid and test as given: by first dates ("2020-01-01") or by shares of the dates (0.2).

        A sample is purged if its label ends in a later part, or within `embargo` bars of it. All parts are
        scaled as fitted on train.
        """
        if not len(self):
            raise FeaturestoreError("No sample has a label yet; shorten the horizon.")
        return self._parts([self.days[0], *splits.cuts(self.days, valid, test), self.days[-1] + 1], embargo)

    def walk_forward(
        self,
        *,
        test: splits.Length,
        train: splits.Length | None = None,
        valid: splits.Length | float | None = None,
        start: object = None,
        embargo: int = 0,
    ) -> Iterator[tuple["Dataset", ...]]:
        """Successive splits, each scaled from its own past. With no `train` length, training data expands.

        Lengths are sessions, or like "163d", "10mo" and "2y"; `valid` may be a share of the training dates.
        `start` is the first test date.
        """
        return (self._parts(bounds, embargo) for bounds in splits.folds(self.days, train, valid, test, start))

    def latest(self) -> "Dataset":
        """The members at the version's last bar time, with no label, scaled as by this dataset's last split."""
        return self.at(None)

    def at(self, date: object) -> "Dataset":
        """As `latest`, on any date."""
        index = self.index
        now = index.time == index.time.max() if date is None else index.date == splits.as_day(date)
        return Dataset(
            self.loaded, np.flatnonzero(now & self.loaded.ready), (self.trained or self).scalers, labelled=False
        )

    def sample(self, symbol: str, date: object) -> "Sample":
        """One sample as a batch gives it, with its prompt, reply and label dates. It shows itself in a notebook."""
        from featurestore.datasets.picture import Sample

        row = self.index.find(symbol, date)
        if not self.loaded.ready[row]:
            lacking = [name for name, reader in self.loaded.readers.items() if not reader.ready[row]]
            raise FeaturestoreError(
                f"{symbol} on {date} is no sample: it {f'lacks {lacking[0]}' if lacking else 'was not a member'}."
            )
        return Sample.of(self.trained or self, row)

    @property
    def relations(self) -> "Relations":
        """Graphs between symbols, fitted on no data later than this part's last sample."""
        from featurestore.datasets.relations import Relations

        return Relations(self.index, int(self.index.step[self.rows].max()))

    def read(self, rows: Array) -> Batch:
        """The NumPy batch of some rows. Every other way of reading goes through this one."""
        loaded, rows = self.loaded, np.asarray(rows, np.intp)  # one type, so that kernels compile once
        batch: Batch = {}
        for name, reader in loaded.readers.items():
            batch |= reader.read(name, rows, self.scalers.get(name))
        if self.labelled and loaded.outcome:
            batch["y"] = loaded.outcome.value[rows]
        return batch | {"symbol": loaded.index.names[loaded.index.symbol[rows]], "time": loaded.index.time[rows]}

    def batches(
        self,
        size: int = 256,
        *,
        shuffle: bool = False,
        seed: int = 0,
        by: By = "sample",
        rank: int = 0,
        world_size: int = 1,
        skip: int = 0,
        drop_last: bool = False,
        pin_memory: bool = False,
    ) -> Iterator[dict[str, Any]]:
        """Dictionaries of torch tensors, with `symbol` and `time` as NumPy arrays.

        `by="date"` gives each bar time's cross-section; `by="panel"` gives `size` times as [B, symbols, ...] with a
        `mask`. `rank` and `world_size` shard an epoch, and `skip` resumes it after that many batches.
        """
        from featurestore.datasets.loaders import iterate

        self.protect()
        return iterate(Order(self, size, shuffle, seed, by, rank, world_size, skip, drop_last), pin_memory)

    def torch(self, batch_size: int | None = None, **order: Any) -> "TorchDataset":
        """For a DataLoader: of samples, or with a `batch_size` of whole batches, ordered as by `batches`."""
        from featurestore.datasets.loaders import TorchDataset

        self.protect()
        return TorchDataset(Order(self, batch_size or 1, **order), batched=batch_size is not None or "by" in order)

    def to_numpy(self) -> Batch:
        """All samples as one batch of NumPy arrays."""
        self.protect()
        return self.read(self.ordered)

    def to_arrow(self) -> pa.Table:
        """A row for each sample, with each input as one nested column; charts stay PNG."""
        self.protect()
        return pa.concat_tables(tables.arrow_chunks(self))

    def to_pandas(self) -> pd.DataFrame:
        """A flat table, indexed by symbol and time. Earlier bars of a window are the columns `NAME_lag1`, ..."""
        self.protect()
        return tables.flat(self)

    def protect(self) -> None:
        """Tag a version whose labels are read as `trained-N`, which keeps it from `gc`."""
        if self.labelled:
            manifest = self.index.manifest
            with suppress(OSError, FeaturestoreError):  # A read-only store cannot be collected either.
                if f"trained-{manifest.version}" not in self.index.store.tags(manifest.name):
                    self.index.store.tag(manifest.name, manifest.version, f"trained-{manifest.version}")

    def _parts(self, bounds: list[np.datetime64], embargo: int) -> tuple["Dataset", ...]:
        if not isinstance(embargo, int | np.integer) or embargo < 0:
            raise FeaturestoreError(f"An embargo is a whole number of bars; got {embargo!r}.")
        index, outcome = self.index, self.loaded.outcome
        date = index.date[self.rows]
        names = ["train", "valid", "test"] if len(bounds) == 4 else ["train", "held-out"]
        parts = []
        for name, first, after in zip(names, bounds, bounds[1:], strict=False):
            rows = self.rows[(date >= first) & (date < after)]
            if name != names[-1]:
                session = min(int(index.sessions.date.searchsorted(after)), len(index.sessions.date) - 1)
                boundary = index.grid.searchsorted(index.sessions.open[session], side="right")
                rows = rows[(outcome.end if outcome else index.step)[rows] + embargo < boundary]
                rows = rows[~np.isnan(outcome.value[rows])] if outcome else rows
            if not len(rows):
                raise FeaturestoreError(
                    f"The {name} part, from {first} to before {after}, has no samples; "
                    f"they run from {self.days[0]} to {self.days[-1]}, so move the split."
                )
            parts.append(rows)
        del date  # before the scalers take their memory
        scalers = {name: scaler for name, reader in self.loaded.readers.items() if (scaler := reader.fit(parts[0]))}
        result = tuple(replace(self, rows=rows, scalers=scalers, trained=None) for rows in parts)
        self.trained = result[0]
        return result
