"""All that a source gave, handed on in deliveries of a bounded size, each with the whole of its symbols."""

import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from featurestore.market.raw import RawBars, combine
from featurestore.numeric.arrays import runs, take
from featurestore.numeric.shelf import Shelf

ROWS = 2_500_000
LOTS = 256


class Consignment:
    """`first_dates` has each symbol's. Up to ROWS rows are one delivery; more are sorted into lots on disk."""

    def __init__(self, deliveries: Iterable[RawBars], folder: Path) -> None:
        self.first_dates: dict[str, np.datetime64] = {}
        self._shelf = Shelf(folder, in_memory=False)
        self._lots: dict[int, list[RawBars]] = {}
        self._sizes = np.zeros(LOTS, int)
        pending: list[RawBars] = []
        count = 0
        for delivery in deliveries:
            if pending and count + len(delivery.rows["stamp"]) > ROWS:
                self._sort(self._joined(pending))
                count = 0
            pending.append(delivery)
            count += len(delivery.rows["stamp"])
        self._whole = [self._joined(pending)]
        if self._lots:
            self._sort(self._whole.pop())
        pa.default_memory_pool().release_unused()

    def deliveries(self, wanted: set[str] | None) -> Iterator[RawBars]:
        """Once only. Those without any `wanted` symbol are left out."""
        lots = np.flatnonzero(self._sizes)
        groups = [lots[run] for run in runs(np.cumsum(self._sizes[lots]) * 2 // ROWS)]
        while self._whole or groups:
            delivery = self._whole.pop() if self._whole else self._gathered(groups.pop(0).tolist())
            if wanted is None or (delivery := delivery.only(wanted)).symbols:
                yield delivery
        self._shelf.clear()

    def _joined(self, pending: list[RawBars]) -> RawBars:
        delivery = combine(pending)
        pending.clear()
        first = np.full(len(delivery.symbols), np.iinfo(np.int64).max)
        np.minimum.at(first, delivery.rows["symbol"], delivery.rows["stamp"].view(np.int64))
        for symbol, day in zip(delivery.symbols, first.view("M8[us]").astype("M8[D]"), strict=True):
            self.first_dates[symbol] = min(day, self.first_dates.get(symbol, day))
        return delivery

    def _sort(self, delivery: RawBars) -> None:
        lot_of = np.array([zlib.crc32(symbol.encode()) % LOTS for symbol in delivery.symbols], np.uint8)
        order = np.argsort(lots := lot_of[delivery.rows["symbol"]], kind="stable")
        for run in runs(lots[order]):
            lot, rows = int(lots[order[run.start]]), take(delivery.rows, order[run])
            codes = np.flatnonzero(lot_of == lot)
            pieces = self._lots.setdefault(lot, [])
            self._shelf[f"{lot} {len(pieces)}"] = rows | {"symbol": codes.searchsorted(rows["symbol"]).astype(np.int32)}
            pieces.append(replace(delivery, symbols=[delivery.symbols[code] for code in codes], rows={}))
            self._sizes[lot] += run.stop - run.start

    def _gathered(self, lots: list[int]) -> RawBars:
        return combine(
            [
                replace(piece, rows=self._shelf.pop(f"{lot} {number}"))
                for lot in lots
                for number, piece in enumerate(self._lots[lot])
            ]
        )
