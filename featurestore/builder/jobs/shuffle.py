"""Cross-sections of more bars than fit in memory together.

Each bucket computes a section's input over its whole history and writes it by period; each period then takes the
statistic over all buckets. A bucket's frame reads the results back, and needs no other symbol. The values are the
same, bit for bit, as from one frame of all symbols.
"""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from featurestore.builder.jobs.runner import TaskRunner
from featurestore.builder.jobs.worker import WorkerContext
from featurestore.builder.plugins.features import CrossSectionNeeds, Frame
from featurestore.errors import FeaturestoreError
from featurestore.numeric.arrays import Array
from featurestore.store.manifest import KEYS, Part

WHOLE_ROWS = 3_200_000
CELLS = 12_000_000


@dataclass(frozen=True)
class Shuffle:
    """The finished `groups` of sections, as numbers among the worker's, and the periods that they cover."""

    folder: str
    periods: frozenset[str]
    groups: tuple[tuple[int, ...], ...] = ()

    def key(self, side: str, group: Sequence[int], part: Part) -> str:
        return f"{self.folder}/{side}-{group[0]}-{part.bucket}-{part.period}"

    def read(
        self, worker: WorkerContext, side: str, group: Sequence[int], frame: Frame, rows: dict[Part, Array]
    ) -> Array:
        """Read the inputs or the results of some sections for a frame, with NaN in the periods not covered."""
        height = sum(worker.sections[number].width for number in group) if side == "in" else len(group)
        values = np.full((height, len(frame)), np.nan)
        for part in rows:
            if part.period in self.periods:
                if (data := worker.store.files.read(self.key(side, group, part))) is None:
                    raise FeaturestoreError(f"A file under {self.folder} has gone; run the build again.")
                values[:, rows[part]] = np.frombuffer(data).reshape(height, -1)
        return values

    def write(self, worker: WorkerContext, side: str, group: Sequence[int], part: Part, values: Array) -> None:
        worker.store.files.write(self.key(side, group, part), values.tobytes(), durable=False)

    def load(self, worker: WorkerContext, frame: Frame, rows: dict[Part, Array], below: float = np.inf) -> None:
        """Put the results in a frame, which then finds them instead of computing them."""
        for group in self.groups:
            if worker.sections[group[0]].level < below:
                sections = [worker.sections[number] for number in group]
                frame.memo.update(zip(sections, self.read(worker, "out", group, frame, rows), strict=True))


@dataclass(frozen=True)
class _Inputs:
    shuffle: Shuffle
    group: tuple[int, ...]
    bucket: int
    bars: Sequence[Part]

    def run(self, worker: WorkerContext) -> None:
        sections = [worker.sections[number] for number in self.group]
        frame, rows = worker.frame(self.bars, across=False)
        self.shuffle.load(worker, frame, rows, sections[0].level)
        own = [part for part in rows if part.bucket == self.bucket and part.period in self.shuffle.periods]
        wanted = np.sort(np.concatenate([np.zeros(0, int), *(rows[part] for part in own)]))
        with np.errstate(all="ignore"):
            values = sections[0].inputs(sections, frame, wanted)
        for part in own:
            self.shuffle.write(worker, "in", self.group, part, values[:, wanted.searchsorted(rows[part])])


@dataclass(frozen=True)
class _Statistics:
    shuffle: Shuffle
    group: tuple[int, ...]
    bars: Sequence[Part]

    def run(self, worker: WorkerContext) -> None:
        sections = [worker.sections[number] for number in self.group]
        frame, rows = worker.frame(self.bars, across=True, columns=KEYS)
        values, peers = self.shuffle.read(worker, "in", self.group, frame, rows), np.flatnonzero(frame.member)
        with np.errstate(all="ignore"):
            for line, found in zip(
                values[: len(sections)], sections[0].statistics(sections, frame, peers, values[:, peers]), strict=True
            ):
                line[:] = np.nan
                line[peers] = found
        for part in rows:
            self.shuffle.write(worker, "out", self.group, part, values[: len(sections), rows[part]])


@contextmanager
def shuffled(
    worker: WorkerContext,
    runner: TaskRunner,
    cross_sections: CrossSectionNeeds,
    periods: set[str],
    history: Callable[[int, str], list[Part]],
) -> Iterator[Shuffle]:
    """Take the sections for some periods. `history` gives the parts of a bucket's frame up to a period."""
    files, bars = worker.store.files, worker.draft.table("bars").parts
    covered = [
        part for part in bars if part.period in periods or (cross_sections.lagged and part.period < max(periods))
    ]
    by_period = [list(parts) for _, parts in groupby(sorted(covered, key=lambda p: p.period), lambda p: p.period)]
    shuffle = Shuffle(f"scratch/{uuid.uuid4().hex}", frozenset(part.period for part in covered))
    size = max(1, CELLS // max((sum(part.rows for part in parts) for parts in by_period), default=1))
    try:
        for level in sorted({section.level for section in cross_sections.sections}):
            numbers = [worker.sections.index(section) for section in cross_sections.sections if section.level == level]
            for group in (tuple(numbers[start : start + size]) for start in range(0, len(numbers), size)):
                buckets = sorted({part.bucket for part in covered})
                list(runner.run(worker, (_Inputs(shuffle, group, b, history(b, max(periods))) for b in buckets)))
                list(runner.run(worker, (_Statistics(shuffle, group, parts) for parts in by_period)))
                files.delete(shuffle.key("in", group, part) for part in covered)
                shuffle = replace(shuffle, groups=(*shuffle.groups, group))
        yield shuffle
    finally:
        with suppress(OSError, FeaturestoreError):  # gc frees what is left.
            files.delete(
                f"{shuffle.folder}/{name}" for name in (files.names(shuffle.folder) if cross_sections.sections else ())
            )
