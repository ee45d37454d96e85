"""Decide which samples make each batch of an epoch, and lay a batch out."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from featurestore.datasets.readers import Batch
from featurestore.datasets.samples import Samples
from featurestore.errors import FeaturestoreError, unknown
from featurestore.numeric.arrays import Array, changes

Layout = Literal["sample", "date", "panel"]
LAYOUTS = ("sample", "date", "panel")


@dataclass(frozen=True)
class BatchSampler:
    """The batches that one rank reads in one epoch. `Dataset.batches` describes the parameters.

    The same settings always give the same batches, so a run can resume at any of them. The unit of a batch is a
    sample, or with `by` "date" or "panel" all the samples of one bar time.
    """

    samples: Samples
    size: int
    shuffle: bool = False
    seed: int = 0
    by: Layout = "sample"
    rank: int = 0
    world_size: int = 1
    skip: int = 0
    drop_last: bool = False
    epoch: int = 0

    def __post_init__(self) -> None:
        if self.by not in LAYOUTS:
            raise unknown("batch layout", self.by, LAYOUTS)
        for name, least in (("size", 1), ("seed", 0), ("rank", 0), ("world_size", 1), ("skip", 0), ("epoch", 0)):
            if not isinstance(value := getattr(self, name), int | np.integer) or value < least:
                raise FeaturestoreError(f"A batch's `{name}` is a whole number of at least {least}; got {value!r}.")
        if self.rank >= self.world_size:
            raise FeaturestoreError(f"`rank` must be below `world_size`; got {self.rank} and {self.world_size}.")

    def __len__(self) -> int:
        return max(len(self._cuts) - 1 - self.skip, 0)

    def sizes(self, number: int, count: int) -> list[int]:
        """Count the units in each of `count` successive batches, from the batch `number` on."""
        return np.diff(self._cuts[number + self.skip : number + self.skip + count + 1]).tolist()

    def batch(self, number: int, count: int = 1, *, integer_times: bool = False) -> Batch:
        """Read one batch, or by sample `count` successive batches as one.

        With `integer_times`, `time` is int64 microseconds since 1970, and otherwise Timestamps.
        """
        cuts, index = self._cuts[number + self.skip : number + self.skip + count + 1], self.samples.index
        rows = self._units[cuts[0] : cuts[-1]].astype(np.intp)
        if self.by != "sample":
            sections = [self.samples.ordered[self._section_starts[at] : self._section_starts[at + 1]] for at in rows]
            rows = sections[0] if self.by == "date" else np.array([section[0] for section in sections])
        if self.by == "panel":
            batch = self._panel(sections) | {"symbol": index.names}
        else:
            batch = self.samples.values(rows) | {"symbol": index.names.take(index.symbol.take(rows))}
        return batch | {"time": index.time[rows].view(np.int64) if integer_times else index.timestamps(rows)}

    @cached_property
    def _section_starts(self) -> Array:
        """Where each bar time starts among the ordered samples, and then their number."""
        times = self.samples.index.time[self.samples.ordered]
        return np.append(np.flatnonzero(changes(times)), len(times))

    @cached_property
    def _plan(self) -> tuple[int, int]:
        """How many units all ranks read together, and in how many batches each rank reads its share.

        Ranks that train together wait for each other at every batch, so they must have equally many. In an ordered
        epoch, which may be scoring, no unit is left out for that: a rank with one unit fewer cuts its last batches
        smaller. Batches of one unit cannot be cut, so there only a training part leaves out the remainder.
        """
        total = len(self.samples) if self.by == "sample" else len(self._section_starts) - 1
        fewest, most = total // self.world_size, -(-total // self.world_size)
        if self.drop_last:
            return fewest * self.world_size, fewest // self._size
        if self.shuffle or (self.samples.training and -(-most // self._size) > fewest):
            return fewest * self.world_size, -(-fewest // self._size)
        return total, -(-most // self._size)

    @property
    def _size(self) -> int:
        return 1 if self.by == "date" else self.size

    @cached_property
    def _units(self) -> Array:
        """This rank's samples or bar times, in the order of reading."""
        if self.by == "sample":
            units = self.samples.rows if self.shuffle else self.samples.ordered
        else:
            units = np.arange(len(self._section_starts) - 1)
        if self.shuffle:
            units = np.random.default_rng(self.seed + self.epoch).permutation(units)
        return np.ascontiguousarray(units[self.rank : self._plan[0] : self.world_size])

    @cached_property
    def _cuts(self) -> Array:
        """Where each batch starts among this rank's units, and then where the last one ends."""
        total, batches = self._plan
        units = len(range(self.rank, total, self.world_size))
        batches = min(batches, units)
        numbers = np.arange(batches + 1)
        return np.minimum(numbers * self._size, units - (batches - numbers))  # Leave a unit for each later batch.

    def _panel(self, sections: list[Array]) -> Batch:
        """Lay samples out as [times, symbols, ...] over all the version's symbols, with zeros where `mask` is false."""
        index, rows = self.samples.index, np.concatenate(sections)
        cells = np.repeat(np.arange(len(sections)), list(map(len, sections))), index.symbol[rows]
        panel = {}
        for name, values in (self.samples.values(rows) | {"mask": np.ones(len(rows), bool)}).items():
            panel[name] = np.zeros((len(sections), len(index.symbols), *values.shape[1:]), values.dtype)
            panel[name][cells] = values
        return panel
