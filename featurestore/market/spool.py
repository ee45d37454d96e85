"""All that a source gave, handed on in batches of a bounded size, each with the whole history of its symbols."""

import zlib
from collections.abc import Iterable, Iterator, Set
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from featurestore.market.raw import RawBars, SkippedFile, combine
from featurestore.market.timing import dates_of
from featurestore.numeric.arrays import Rows, concat, runs, take
from featurestore.numeric.spill import SpillableDict

ROWS = 2_500_000
PARTITIONS = 256


class BarSpool:
    """Holds a source's rows until they are screened. Up to `ROWS` stay in memory, and more go to disk by symbol.

    Attributes
    ----------
    spans : dict
        The first and last date of each symbol's stamps.
    skipped : list of SkippedFile
        The files that held no bars.
    rows, remarks : int
        How many rows were read, and how many other lines.
    """

    def __init__(self, pieces: Iterable[RawBars | SkippedFile], folder: Path) -> None:
        self.spans: dict[str, tuple[np.datetime64, np.datetime64]] = {}
        self.skipped: list[SkippedFile] = []
        self.rows = self.remarks = 0
        self._spilled = SpillableDict(folder, in_memory=False)
        self._partitions: dict[int, list[RawBars]] = {}
        self._sizes = np.zeros(PARTITIONS, int)
        pending: list[RawBars] = []
        waiting = 0
        for piece in pieces:
            if isinstance(piece, SkippedFile):
                self.skipped.append(piece)
                continue
            if pending and waiting + len(piece) > ROWS:
                self._spill(self._joined(pending))
                waiting = 0
            pending.append(piece)
            waiting += len(piece)
        self._in_memory = self._joined(pending)
        if self._partitions:
            self._spill(self._in_memory)
        pa.default_memory_pool().release_unused()

    def batches(self, wanted: Set[str] | None, together: Set[str] = frozenset()) -> Iterator[RawBars]:
        """The rows of the `wanted` symbols, one layout at a time. It can be called once.

        The symbols in `together` come in one batch, wherever they were spilled.
        """
        used = np.flatnonzero(self._sizes)
        groups = [used[run].tolist() for run in runs(np.cumsum(self._sizes[used]) * 2 // ROWS)]
        deferred: list[RawBars] = []
        while self._in_memory or groups:
            batches = [self._in_memory.pop(0)] if self._in_memory else self._read(groups.pop(0))
            while batches:
                batch = batches.pop(0) if wanted is None else batches.pop(0).only(set(wanted))
                if self._partitions and not together.isdisjoint(batch.symbols):
                    deferred.append(batch.only(set(together)))
                    batch = batch.only(set(batch.symbols) - together)
                if len(batch):
                    yield batch
        yield from _by_layout(deferred)
        self._spilled.clear()

    def closes(self, symbol: str) -> Rows:
        """One symbol's `date` and `close` as given, in the order of reading."""
        batches = self._in_memory or self._read([_partition(symbol)])
        own = [batch.only({symbol}).rows for batch in batches]
        return concat([{"date": dates_of(rows["stamp"]), "close": rows["close"]} for rows in own])

    def _joined(self, pending: list[RawBars]) -> list[RawBars]:
        batches = _by_layout(pending)
        pending.clear()
        for batch in batches:
            self.rows, self.remarks = self.rows + len(batch), self.remarks + batch.remarks
            limits, stamps = np.iinfo(np.int64), batch.rows["stamp"].view(np.int64)
            first, last = np.full(len(batch.symbols), limits.max), np.full(len(batch.symbols), limits.min)
            np.minimum.at(first, batch.rows["symbol"], stamps)
            np.maximum.at(last, batch.rows["symbol"], stamps)
            for code in np.flatnonzero(first <= last):
                days = [*dates_of(np.array([first[code], last[code]])), *self.spans.get(batch.symbols[code], ())]
                self.spans[batch.symbols[code]] = min(days), max(days)
        return batches

    def _spill(self, batches: list[RawBars]) -> None:
        while batches:
            batch = batches.pop(0)
            home = np.array(list(map(_partition, batch.symbols)), np.uint8)
            order = np.argsort(homes := home[batch.rows["symbol"]], kind="stable")
            for run in runs(homes[order]):
                partition, rows = int(homes[order[run.start]]), take(batch.rows, order[run])
                codes, pieces = np.flatnonzero(home == partition), self._partitions.setdefault(partition, [])
                rows["symbol"] = codes.searchsorted(rows["symbol"]).astype(np.int32)
                self._spilled[f"{partition} {len(pieces)}"] = rows
                pieces.append(replace(batch, symbols=[batch.symbols[code] for code in codes], rows={}))
                self._sizes[partition] += run.stop - run.start

    def _read(self, partitions: list[int]) -> list[RawBars]:
        return _by_layout(
            [
                replace(piece, rows=self._spilled[f"{partition} {number}"])
                for partition in partitions
                for number, piece in enumerate(self._partitions[partition])
            ]
        )


def _partition(symbol: str) -> int:
    return zlib.crc32(symbol.encode()) % PARTITIONS


def _by_layout(pieces: Iterable[RawBars]) -> list[RawBars]:
    grouped: dict[str, list[RawBars]] = {}
    for piece in pieces:
        grouped.setdefault(piece.layout.key, []).append(piece)
    return [combine(group) for group in grouped.values()]
