"""Which samples make each batch of an epoch, and how a batch is laid out."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from featurestore.datasets.inputs import Batch
from featurestore.errors import FeaturestoreError, unknown
from featurestore.numeric.arrays import Array, changes

if TYPE_CHECKING:
    from featurestore.datasets.dataset import Dataset


@dataclass(frozen=True)
class Order:
    """The same settings always give the same batches, so a run can resume at any one of them."""

    dataset: "Dataset"
    size: int
    shuffle: bool = False
    seed: int = 0
    by: str = "sample"
    rank: int = 0
    world_size: int = 1
    skip: int = 0
    drop_last: bool = False

    def __post_init__(self) -> None:
        if self.by not in ("sample", "date", "panel"):
            raise unknown("batch layout", self.by, ("sample", "date", "panel"))
        if self.size < 1 or self.skip < 0 or not 0 <= self.rank < self.world_size:
            raise FeaturestoreError(
                "Batches need a size of at least 1, skip of at least 0, and a rank below world_size."
            )

    def __len__(self) -> int:
        count = len(self._units) // self._size if self.drop_last else -(-len(self._units) // self._size)
        return max(count - self.skip, 0)

    def batch(self, number: int, count: int = 1) -> Batch:
        """A batch; or, by sample, `count` successive ones as one."""
        start = (number + self.skip) * self._size
        units = self._units[start : start + min(count, len(self) - number) * self._size]
        if self.by == "sample":
            return self.dataset.read(units)
        dates = [self.dataset.ordered[self._bounds[unit] : self._bounds[unit + 1]] for unit in units]
        return self.dataset.read(dates[0]) if self.by == "date" else self._panel(dates)

    @property
    def _size(self) -> int:
        return 1 if self.by == "date" else self.size

    @cached_property
    def _bounds(self) -> Array:
        times = self.dataset.index.time[self.dataset.ordered]
        return np.append(np.flatnonzero(changes(times)), len(times))

    @cached_property
    def _units(self) -> Array:
        """Samples or dates, in this rank's order. In a shuffled epoch all ranks get as many, or they would deadlock."""
        if self.by == "sample":
            units = self.dataset.rows if self.shuffle else self.dataset.ordered
        else:
            units = np.arange(len(self._bounds) - 1)
        if self.shuffle:
            units = np.random.default_rng(self.seed).permutation(units)[: len(units) - len(units) % self.world_size]
        return np.ascontiguousarray(units[self.rank :: self.world_size])

    def _panel(self, dates: list[Array]) -> Batch:
        """[dates, symbols, ...] over all the version's symbols, with zeros where `mask` is false."""
        index, rows = self.dataset.index, np.concatenate(dates)
        cells = np.repeat(np.arange(len(dates)), list(map(len, dates))), index.symbol[rows]
        panel = {}
        for name, values in (self.dataset.read(rows) | {"mask": np.ones(len(rows), bool)}).items():
            if name not in ("symbol", "time"):
                panel[name] = np.zeros((len(dates), len(index.symbols), *values.shape[1:]), values.dtype)
                panel[name][cells] = values
        return panel | {"symbol": index.names, "time": index.time[[date[0] for date in dates]]}
