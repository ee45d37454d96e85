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

from featurestore.builder.jobs.crew import Crew
from featurestore.builder.jobs.workshop import Workshop
from featurestore.builder.plugins.features import Crossing, Frame
from featurestore.errors import FeaturestoreError
from featurestore.numeric.arrays import Array
from featurestore.store.manifest import KEYS, Part

WHOLE_ROWS = 3_200_000
CELLS = 12_000_000


@dataclass(frozen=True)
class Exchange:
    """The finished `groups` of sections, as numbers among the workshop's, and the periods that they cover."""

    folder: str
    periods: frozenset[str]
    groups: tuple[tuple[int, ...], ...] = ()

    def key(self, side: str, group: Sequence[int], part: Part) -> str:
        return f"{self.folder}/{side}-{group[0]}-{part.bucket}-{part.period}"

    def read(self, shop: Workshop, side: str, group: Sequence[int], rows: dict[Part, Array]) -> Array:
        """[sections, rows of the frame], with NaN in the periods that are not covered."""
        values = np.full((len(group), sum(map(len, rows.values()))), np.nan)
        for part in rows:
            if part.period in self.periods:
                if (data := shop.store.files.read(self.key(side, group, part))) is None:
                    raise FeaturestoreError(f"A file under {self.folder} has gone; run the build again.")
                values[:, rows[part]] = np.frombuffer(data).reshape(len(group), -1)
        return values

    def write(self, shop: Workshop, side: str, group: Sequence[int], part: Part, values: Array) -> None:
        shop.store.files.write(self.key(side, group, part), values.tobytes(), durable=False)

    def load(self, shop: Workshop, frame: Frame, rows: dict[Part, Array], below: float = np.inf) -> None:
        """Put the results in a frame, which then finds them instead of computing them."""
        for group in self.groups:
            if shop.sections[group[0]].level < below:
                sections = [shop.sections[number] for number in group]
                frame.memo.update(zip(sections, self.read(shop, "out", group, rows), strict=True))


@dataclass(frozen=True)
class _Inputs:
    exchange: Exchange
    group: tuple[int, ...]
    bucket: int
    bars: Sequence[Part]

    def run(self, shop: Workshop) -> None:
        sections = [shop.sections[number] for number in self.group]
        frame, rows = shop.frame(self.bars, across=False)
        self.exchange.load(shop, frame, rows, sections[0].level)
        own = [part for part in rows if part.bucket == self.bucket and part.period in self.exchange.periods]
        wanted = np.sort(np.concatenate([np.zeros(0, int), *(rows[part] for part in own)]))
        with np.errstate(all="ignore"):
            values = sections[0].inputs(sections, frame, wanted)
        for part in own:
            self.exchange.write(shop, "in", self.group, part, values[:, wanted.searchsorted(rows[part])])


@dataclass(frozen=True)
class _Statistics:
    exchange: Exchange
    group: tuple[int, ...]
    bars: Sequence[Part]

    def run(self, shop: Workshop) -> None:
        sections = [shop.sections[number] for number in self.group]
        frame, rows = shop.frame(self.bars, across=True, columns=KEYS)
        values, peers = self.exchange.read(shop, "in", self.group, rows), np.flatnonzero(frame.member)
        with np.errstate(all="ignore"):
            for line, found in zip(
                values, sections[0].statistics(sections, frame, peers, values[:, peers]), strict=True
            ):
                line[:] = np.nan
                line[peers] = found
        for part in rows:
            self.exchange.write(shop, "out", self.group, part, values[:, rows[part]])


@contextmanager
def exchanged(
    shop: Workshop, crew: Crew, crossing: Crossing, periods: set[str], history: Callable[[int, str], list[Part]]
) -> Iterator[Exchange]:
    """Take the sections for some periods. `history` gives the parts of a bucket's frame up to a period."""
    files, bars = shop.store.files, shop.draft.table("bars").parts
    covered = [part for part in bars if part.period in periods or (crossing.lagged and part.period < max(periods))]
    by_period = [list(parts) for _, parts in groupby(sorted(covered, key=lambda p: p.period), lambda p: p.period)]
    exchange = Exchange(f"scratch/{uuid.uuid4().hex}", frozenset(part.period for part in covered))
    size = max(1, CELLS // max((sum(part.rows for part in parts) for parts in by_period), default=1))
    try:
        for level in sorted({section.level for section in crossing.sections}):
            numbers = [shop.sections.index(section) for section in crossing.sections if section.level == level]
            for group in (tuple(numbers[start : start + size]) for start in range(0, len(numbers), size)):
                buckets = sorted({part.bucket for part in covered})
                list(crew.run(shop, (_Inputs(exchange, group, b, history(b, max(periods))) for b in buckets)))
                list(crew.run(shop, (_Statistics(exchange, group, parts) for parts in by_period)))
                files.delete(exchange.key("in", group, part) for part in covered)
                exchange = replace(exchange, groups=(*exchange.groups, group))
        yield exchange
    finally:
        with suppress(OSError, FeaturestoreError):  # gc frees what is left.
            files.delete(
                f"{exchange.folder}/{name}" for name in (files.names(exchange.folder) if crossing.sections else ())
            )
