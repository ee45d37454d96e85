"""Batches as torch tensors. No other reader imports torch."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from featurestore.datasets.inputs import Batch, Chart
from featurestore.datasets.order import Order

KEYS = ("symbol", "time")
THREADS = 2


def iterate(order: Order, pin_memory: bool) -> Iterator[dict[str, Any]]:
    """Charts are decoded ahead, on threads. Other inputs are gathered faster than a thread can hand them over."""
    pin = pin_memory and torch.cuda.is_available()

    def load(number: int) -> dict[str, Any]:
        batch = _tensors(order.batch(number))
        return {name: value if name in KEYS else value.pin_memory() for name, value in batch.items()} if pin else batch

    if not pin and not any(isinstance(spec, Chart) for spec in order.dataset.loaded.inputs.values()):
        yield from map(load, range(len(order)))
        return
    with ThreadPoolExecutor(THREADS) as pool:
        ahead: deque[Future[dict[str, Any]]] = deque()
        for number in range(len(order)):
            ahead.append(pool.submit(load, number))
            if len(ahead) > THREADS:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()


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
