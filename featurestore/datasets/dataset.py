"""A dataset: inputs and a label over a set of samples, with the ways to divide it and to read it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from featurestore.datasets import splits, tables
from featurestore.datasets.asof import find_bar
from featurestore.datasets.index import BarIndex
from featurestore.datasets.inputs import Input
from featurestore.datasets.labels import OK, PENDING, Label
from featurestore.datasets.readers import Batch
from featurestore.datasets.relations import Relations
from featurestore.datasets.sampler import BatchSampler, Layout
from featurestore.datasets.samples import LoadedColumns, Samples
from featurestore.datasets.scalers import Scaler
from featurestore.errors import FeaturestoreError
from featurestore.market.periods import ends_period
from featurestore.numeric.arrays import DAY, Array

if TYPE_CHECKING:
    from featurestore.datasets.loaders import BatchLoader, TorchDataset
    from featurestore.datasets.picture import Sample

RESERVED = ("y", "symbol", "time", "date", "mask", "label_end", "label_status")


@dataclass(eq=False, repr=False)
class Dataset(Samples):
    """Samples to split, scale and read. `Snapshot.dataset` makes one.

    Examples
    --------
    >>> ds = snap.dataset({"x": fs.Window(["close", "rsi_14"], 30)}, fs.Return(5))
    >>> train, test = ds.split(test=0.2)
    >>> next(train.batches(256))["x"].shape
    torch.Size([256, 30, 2])
    """

    # The scalers of this dataset's splits. Two different ones are enough to know that `latest` is ambiguous.
    _fitted: list[dict[str, Scaler]] = field(default_factory=list, init=False)

    @classmethod
    def of(cls, index: BarIndex, inputs: Mapping[str, Input], label: Label | None) -> "Dataset":
        """Make the dataset of every member's bar that has all the inputs. See `Snapshot.dataset`."""
        if not isinstance(inputs, Mapping) or not (label is None or isinstance(label, Label)):
            raise FeaturestoreError("Write it as snap.dataset({'x': fs.Window(['close'], 30)}, label=fs.Return(5)).")
        for name, spec in inputs.items():
            if name in RESERVED or not str(name).isidentifier() or not isinstance(spec, Input):
                raise FeaturestoreError(
                    f"The input {name!r} must be such as fs.Window, Chart, Graph or Text, under a "
                    f"plain name other than {', '.join(RESERVED)}."
                )
        loaded = LoadedColumns(index, dict(inputs), label)
        # A label is pending because later bars have not arrived, so leaving it out says nothing about its outcome.
        usable = loaded.ready & (loaded.outcome.status != PENDING) if loaded.outcome else loaded.ready
        if not loaded.ready.any():
            empty = [name for name, reader in loaded.readers.items() if not reader.ready.any()] or list(inputs)
            raise FeaturestoreError(f"No bar has all of {', '.join(empty)}; shorten the window, or give nulls='mask'.")
        if label and loaded.outcome and loaded.outcome.undefined is not None and usable.any():
            usable = usable & ~loaded.outcome.undefined
            if not (usable & (loaded.outcome.status == OK)).any() and loaded.outcome.undefined.any():
                raise FeaturestoreError(
                    f"No sample has a positive {label.entry.removeprefix('next_')} to enter at, so there are no "
                    "returns; give another entry, or for a rate a label such as fs.Formula('delta(close, 5)', 5)."
                )
        return cls(loaded, np.flatnonzero(usable).astype(np.int32), labelled=label is not None)

    def between(self, start: object = None, end: object = None) -> "Dataset":
        """Select the samples between two dates.

        Parameters
        ----------
        start, end : str or date, optional
            The first and the last session date, both included.

        Returns
        -------
        Dataset

        Examples
        --------
        >>> ds.between("2020-01-01", "2020-12-31")
        """
        date = self.index.date[self.rows]
        first, last = (splits.as_day(day or default) for day, default in ((start, "1800"), (end, "2200")))
        return self.only(self.rows[(date >= first) & (date <= last)])

    def period_ends(self, period: Literal["week", "month"]) -> "Dataset":
        """Select the samples at the close of the last session of each week or month.

        Each symbol's calendar says which session that is, so a Thursday before a holiday ends its week. A symbol with
        no bar at that close has no sample in the period. A label's horizon still counts the dataset's own bars.

        Parameters
        ----------
        period : {"week", "month"}

        Returns
        -------
        Dataset

        Examples
        --------
        >>> ds.period_ends("month")
        """
        index, chosen = self.index, np.zeros(len(self), bool)
        for number, which in index.by_calendar(index.symbol[self.rows]):
            rows = self.rows[which]
            chosen[which] = ends_period(index.calendars[number], period, index.time[rows], index.date[rows])
        if not chosen.any():
            raise FeaturestoreError(f"No sample falls on the last session of a {period}; give a longer history.")
        return self.only(self.rows[chosen])

    def only(self, rows: Array) -> "Dataset":
        """Select some of the samples.

        Parameters
        ----------
        rows : ndarray of shape (samples,)
            A selection from `self.rows`.

        Returns
        -------
        Dataset

        Examples
        --------
        >>> ds.only(ds.rows[::10])
        """
        return replace(self, rows=rows)

    def with_scalers(self, scalers: Mapping[str, Scaler]) -> "Dataset":
        """Scale the same samples as an earlier split did.

        Parameters
        ----------
        scalers : dict
            The `scalers` of a part of that split, which can be saved as JSON.

        Returns
        -------
        Dataset

        Examples
        --------
        >>> ds.with_scalers(train.scalers).latest()
        """
        return replace(self, scalers=dict(scalers))

    def split(self, valid: object = None, test: object = None, *, embargo: int = 0) -> tuple["Dataset", ...]:
        """Split by date into train, and then valid and test as given. All are scaled as fitted on train.

        A sample is purged if its label ends at or after the first bar of a later part.

        Parameters
        ----------
        valid, test : str, date or float, optional
            Each part's first date, such as "2020-01-01", or its share of the dates, such as 0.2.
        embargo : int
            Also purge samples whose label ends within this many bars of a later part.

        Returns
        -------
        tuple of Dataset
            Two or three parts.

        Examples
        --------
        >>> train, valid, test = ds.split("2019-01-01", "2021-01-01")
        """
        if not len(self):
            raise FeaturestoreError("No sample has a label yet; shorten the horizon.")
        return self._parts([self.days[0], *splits.cuts(self.days, valid, test), self.days[-1] + DAY], embargo)

    def walk_forward(
        self,
        *,
        test: splits.Length,
        train: splits.Length | None = None,
        valid: splits.Length | float | None = None,
        start: object = None,
        embargo: int = 0,
    ) -> Iterator[tuple["Dataset", ...]]:
        """Make successive splits whose tests follow one another. Each is scaled from its own past.

        A length is a number of sessions, or like "163d", "1w", "10mo" and "2y". A test span in which the market was
        closed is passed over.

        Parameters
        ----------
        test : int or str
            The length of each test.
        train : int or str, optional
            The length of each training part. Without it, training starts at the first sample and expands.
        valid : int, str or float, optional
            The length of each validation part, or its share of the training dates.
        start : str or date, optional
            The first test date. By default it follows the first `train` and `valid`.
        embargo : int
            As for `split`.

        Yields
        ------
        tuple of Dataset
            Train, valid if it was asked for, and test.

        Examples
        --------
        >>> for train, test in ds.walk_forward(train="5y", test="1y"):
        ...     print(test.days[0])
        """
        if not len(self):
            raise FeaturestoreError("No sample has a label yet; shorten the horizon.")
        return (self._parts(bounds, embargo) for bounds in splits.folds(self, train, valid, test, start, embargo))

    def latest(self) -> "Dataset":
        """Select the members at their latest bar, with no label, scaled as in training.

        A part of a split uses its own scalers. A whole dataset uses those of its split, and refuses once it has been
        split in two ways that scale differently.

        Returns
        -------
        Dataset

        Examples
        --------
        >>> today = next(train.latest().batches(by="date"))
        """
        return self._unlabelled(self.index.newest(), "latest()")

    def at(self, date: object) -> "Dataset":
        """Select the members' bars of any date, prepared as `latest` prepares them.

        Parameters
        ----------
        date : str, date or None
            A session date. None means the latest bar.

        Returns
        -------
        Dataset

        Examples
        --------
        >>> train.at("2021-03-01").to_pandas()
        """
        if date is None:
            return self.latest()
        return self._unlabelled(np.flatnonzero(self.index.date == splits.as_day(date)), "at(date)")

    def sample(self, symbol: str, date: object) -> "Sample":
        """Look at one sample as a batch gives it, with its texts and its label's end. A notebook shows it.

        Parameters
        ----------
        symbol : str
            A member.
        date : str, date or Timestamp
            A session date, or the closing time of a bar. A time with no zone is in the zone of the symbol's exchange.

        Returns
        -------
        Sample

        Examples
        --------
        >>> ds.sample("AAPL", "2012-03-01").save("sample.png")
        """
        from featurestore.datasets.picture import Sample

        row = find_bar(self.index, symbol, date)
        if not self.loaded.ready[row]:
            lacking = [name for name, reader in self.loaded.readers.items() if not reader.ready[row]]
            raise FeaturestoreError(
                f"{symbol} on {date} is no sample: it {f'lacks {lacking[0]}' if lacking else 'was not a member'}."
            )
        return Sample.of(self.with_scalers(self._training_scalers("sample(symbol, date)")), row)

    @property
    def relations(self) -> Relations:
        """Graphs between symbols, fitted on no data later than this part's last sample."""
        return Relations(self.index, self.index.time[self.rows].max())

    def batches(
        self,
        size: int = 256,
        *,
        shuffle: bool = False,
        seed: int = 0,
        epoch: int = 0,
        by: Layout = "sample",
        rank: int = 0,
        world_size: int = 1,
        skip: int = 0,
        drop_last: bool = False,
        pin_memory: bool = False,
    ) -> Iterator[dict[str, Any]]:
        """Read one epoch as batches of torch tensors.

        Parameters
        ----------
        size : int
            The samples in a batch, or with `by="panel"` the bar times.
        shuffle : bool
            Shuffle the samples, or the bar times. Otherwise they come in time order.
        seed, epoch : int
            The shuffle is seeded with their sum.
        by : {"sample", "date", "panel"}
            "date" gives one bar time's cross-section at a time. "panel" gives [size, symbols, ...] with a `mask`.
        rank, world_size : int
            Read only this rank's share. Ranks that train get equally many batches.
        skip : int
            Resume the epoch after this many of this rank's batches.
        drop_last : bool
            Leave out a last batch that is not full.
        pin_memory : bool
            Put the tensors in page-locked memory, for a faster copy to a GPU.

        Yields
        ------
        dict
            A tensor of shape [B, ...] for each input and for the label `y`. `symbol` is a NumPy array of strings, and
            `time` is one of Timestamps in UTC.

        Examples
        --------
        >>> for batch in train.batches(256, shuffle=True, epoch=3):
        ...     loss = mse_loss(model(batch["x"]), batch["y"])
        """
        from featurestore.datasets.prefetch import iterate

        sampler = BatchSampler(self, size, shuffle, seed, by, rank, world_size, skip, drop_last, epoch)
        return iterate(sampler, pin_memory)

    def torch(
        self,
        batch_size: int | None = None,
        *,
        shuffle: bool = False,
        seed: int = 0,
        epoch: int = 0,
        by: Layout = "sample",
        rank: int | None = None,
        world_size: int | None = None,
        skip: int = 0,
        drop_last: bool = False,
    ) -> "TorchDataset":
        """Wrap the samples for a torch DataLoader. There, `time` is int64 microseconds since 1970 in UTC.

        Parameters
        ----------
        batch_size : int, optional
            With it, or with `by`, items are whole batches, for `DataLoader(..., batch_size=None)`. Otherwise they are
            single samples.
        shuffle, seed, by, drop_last
            As for `batches`. Each pass is shuffled anew, unless `set_epoch` chooses the epoch.
        epoch, skip : int
            The epoch to start at, and how many of its batches to leave out. Later epochs are whole.
        rank, world_size : int, optional
            As for `batches`. A shuffled or resumed dataset takes them from torch.distributed by default.

        Returns
        -------
        torch.utils.data.Dataset
            It is an IterableDataset if it shuffles, shards or resumes by itself.

        Examples
        --------
        >>> loader = DataLoader(train.torch(256, shuffle=True), batch_size=None, num_workers=2)
        """
        from featurestore.datasets.loaders import TorchDataset, TorchStream

        size, ranks = (1 if given is None else given for given in (batch_size, world_size))
        sampler = BatchSampler(self, size, shuffle, seed, by, rank or 0, ranks, skip, drop_last, epoch)
        batched = batch_size is not None or by != "sample"
        if shuffle or skip or ranks > 1:
            return TorchStream(sampler, batched=batched, find_rank=world_size is None)
        return TorchDataset(sampler, batched=batched)

    def loader(
        self,
        batch_size: int = 256,
        *,
        shuffle: bool = False,
        seed: int = 0,
        epoch: int = 0,
        by: Layout = "sample",
        rank: int | None = None,
        world_size: int | None = None,
        skip: int = 0,
        drop_last: bool = False,
        workers: int = 0,
        pin_memory: bool = False,
    ) -> "BatchLoader":
        """Make a DataLoader that shards by torch.distributed's rank, and that a checkpoint resumes at the very batch.

        Parameters
        ----------
        batch_size, shuffle, seed, by, drop_last, pin_memory
            As for `batches`. Each pass is the next epoch.
        epoch, skip : int
            The epoch to start at, and how many of its batches to leave out. Later epochs are whole.
        rank, world_size : int, optional
            As for `batches`. By default they are taken from torch.distributed.
        workers : int
            How many worker processes read the batches.

        Returns
        -------
        torch.utils.data.DataLoader
            Its `state_dict` and `load_state_dict` save and restore its position. Lightning calls them by itself.

        Examples
        --------
        >>> trainer.fit(model, train.loader(256, shuffle=True), valid.loader(256), ckpt_path="last")
        """
        from featurestore.datasets.loaders import BatchLoader, TorchStream

        ranks = 1 if world_size is None else world_size
        sampler = BatchSampler(self, batch_size, shuffle, seed, by, rank or 0, ranks, skip, drop_last, epoch)
        loader = BatchLoader(TorchStream(sampler, batched=True, find_rank=world_size is None), workers, pin_memory)
        loader.load_state_dict({"epoch": epoch, "batches_read": skip})
        return loader

    def to_numpy(self) -> Batch:
        """Read all samples, in time order, as one batch of NumPy arrays.

        Returns
        -------
        dict
            The keys of a batch, each with an array of shape (samples, ...).

        Examples
        --------
        >>> test.to_numpy()["x"].shape
        (5000, 30, 2)
        """
        return self.read(self.ordered)

    def to_arrow(self) -> pa.Table:
        """Read all samples as an Arrow table, with each input as one nested column. Images stay encoded.

        Returns
        -------
        pyarrow.Table
            A row for each sample, in time order.

        Examples
        --------
        >>> test.to_arrow().column_names
        ['symbol', 'time', 'x', 'y', 'label_end', 'label_status']
        """
        return pa.concat_tables(tables.arrow_chunks(self))

    def to_pandas(self) -> pd.DataFrame:
        """Read all samples as a flat table. The earlier bars of a window are the columns `NAME_lag1` and so on.

        Returns
        -------
        DataFrame
            A row for each sample, indexed by symbol and time.

        Examples
        --------
        >>> list(snap.dataset({"x": fs.Window(["close"], 2)}, fs.Return(1)).to_pandas())
        ['close_lag1', 'close', 'y']
        """
        return tables.flat(self)

    def _unlabelled(self, rows: Array, call: str) -> "Dataset":
        return Dataset(self.loaded, rows[self.loaded.ready[rows]], self._training_scalers(call), labelled=False)

    def _training_scalers(self, call: str) -> dict[str, Scaler]:
        if self.scalers or not self._fitted:
            return self.scalers
        if len(self._fitted) > 1:
            raise FeaturestoreError(
                f"This dataset has been split in ways that scale it differently; call `train.{call}` on the part "
                f"that the model was trained on, or `ds.with_scalers(saved).{call}`."
            )
        return self._fitted[0]

    def _parts(self, bounds: list[np.datetime64], embargo: int) -> tuple["Dataset", ...]:
        parts = splits.purged_parts(self, bounds, embargo)
        scalers = {name: scaler for name, reader in self.loaded.readers.items() if (scaler := reader.fit(parts[0]))}
        if scalers not in self._fitted and len(self._fitted) < 2:
            self._fitted.append(scalers)
        return tuple(replace(self, rows=rows, scalers=scalers, training=rows is parts[0]) for rows in parts)
