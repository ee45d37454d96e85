"""Batches as torch tensors. No other reader imports torch."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from featurestore.datasets.inputs import Batch
from featurestore.datasets.order import Order

KEYS = ("symbol", "time")
THREADS = 2
PIECE_BYTES = 8 << 20


def iterate(order: Order, pin_memory: bool) -> Iterator[dict[str, Any]]:
    """Batches are made ahead, on threads. Small ones are made several at a time, and then cut apart."""
    pin = pin_memory and torch.cuda.is_available()
    if not len(order):
        return
    one = sum(values.nbytes for values in order.dataset.read(order.dataset.rows[:1]).values())
    together = max(1, PIECE_BYTES // (one * order.size)) if order.by == "sample" else 1

    def load(number: int) -> list[dict[str, Any]]:
        piece = _tensors(order.batch(number, together))
        piece |= {name: values.pin_memory() for name, values in piece.items() if pin and name not in KEYS}
        if together == 1:
            return [piece]
        starts = range(0, len(piece["time"]), order.size)
        cut = [
            [v[at : at + order.size] for at in starts] if name in KEYS else v.split(order.size)
            for name, v in piece.items()
        ]
        return [dict(zip(piece, batch, strict=True)) for batch in zip(*cut, strict=True)]

    with ThreadPoolExecutor(THREADS) as pool:
        ahead: deque[Future[list[dict[str, Any]]]] = deque()
        for number in range(0, len(order), together):
            ahead.append(pool.submit(load, number))
            if len(ahead) > THREADS:
                yield from ahead.popleft().result()
        while ahead:
            yield from ahead.popleft().result()


def _tensors(batch: Batch) -> dict[str, Any]:
    return {name: values if name in KEYS else torch.from_numpy(values) for name, values in batch.items()}


class TorchDataset(torch.utils.data.Dataset[dict[str, Any]]):
    """Items are samples, or if `batched` whole batches, for `DataLoader(..., batch_size=None)`.

    torch cannot carry dates, so `time` is int64 microseconds since 1970, and `symbol` a list.
    """

    def __init__(self, order: Order, *, batched: bool) -> None:
        self._order, self._seed, self._batched = order, order.seed, batched

    def set_epoch(self, epoch: int) -> None:
        """Shuffle as `seed + epoch`. Call it before each epoch's workers start; `skip` holds for the first only."""
        if self._seed + epoch != self._order.seed:
            self._order = replace(self._order, seed=self._seed + epoch, skip=0)

    def __len__(self) -> int:
        return len(self._order)

    def __getitem__(self, number: int) -> dict[str, Any]:
        if not 0 <= number < len(self):
            raise IndexError(number)
        batch = _tensors(self._order.batch(number))
        batch |= {"symbol": batch["symbol"].tolist(), "time": torch.from_numpy(batch["time"].view(np.int64))}
        return batch if self._batched else {name: values[0] for name, values in batch.items()}
