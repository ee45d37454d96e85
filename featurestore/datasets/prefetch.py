"""Make batches of torch tensors ahead of the training loop, on threads."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import accumulate, pairwise
from typing import Any

import torch

from featurestore.datasets.readers import Batch
from featurestore.datasets.sampler import BatchSampler

KEYS = ("symbol", "time")
THREADS = 2
PIECE_BYTES = 8 << 20


def iterate(sampler: BatchSampler, pin_memory: bool) -> Iterator[dict[str, Any]]:
    """Yield a sampler's batches. Small ones are read several at a time and then cut apart, which is faster."""
    pin = pin_memory and torch.cuda.is_available()
    if not len(sampler):
        return
    batch_bytes = sampler.samples.sample_bytes() * sampler.size
    together = max(1, PIECE_BYTES // batch_bytes) if sampler.by == "sample" else 1

    def load(number: int) -> list[dict[str, Any]]:
        piece = as_tensors(sampler.batch(number, together))
        piece |= {name: values.pin_memory() for name, values in piece.items() if pin and name not in KEYS}
        if together == 1:
            return [piece]
        sizes = sampler.sizes(number, together)
        spans = list(pairwise(accumulate(sizes, initial=0)))
        cut = [
            [values[start:stop] for start, stop in spans] if name in KEYS else values.split_with_sizes(sizes)
            for name, values in piece.items()
        ]
        return [dict(zip(piece, batch, strict=True)) for batch in zip(*cut, strict=True)]

    yield from load(0)  # This fills the sampler's caches before the threads share them.
    with ThreadPoolExecutor(THREADS) as pool:
        ahead: deque[Future[list[dict[str, Any]]]] = deque()
        for number in range(together, len(sampler), together):
            ahead.append(pool.submit(load, number))
            if len(ahead) > THREADS:
                yield from ahead.popleft().result()
        while ahead:
            yield from ahead.popleft().result()


def as_tensors(batch: Batch) -> dict[str, Any]:
    """Wrap a batch's arrays as tensors without copying them. `symbol` and `time` stay as they are."""
    return {name: values if name in KEYS else torch.from_numpy(values) for name, values in batch.items()}
