"""Datasets for torch's DataLoader that keep track of epochs, ranks and where to resume."""

import multiprocessing
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from featurestore.datasets.prefetch import as_tensors
from featurestore.datasets.sampler import BatchSampler
from featurestore.errors import FeaturestoreError

Item = dict[str, Any]
RANK_SLOTS = 256
EPOCH_BITS = 24
# The columns of the memory that a stream shares with its workers.
CHOSEN_EPOCH, RESUMED_EPOCH, RESUMED_BATCHES, LAST_PASS = range(4)


class TorchDataset(torch.utils.data.Dataset[Item]):
    """Samples or whole batches in time order, which a DataLoader may shuffle and shard as it does any dataset.

    torch cannot carry dates or text, so `time` is int64 microseconds since 1970 in UTC, and `symbol` is a list.
    """

    def __init__(self, sampler: BatchSampler, *, batched: bool) -> None:
        self._sampler, self._batched = sampler, batched

    def set_epoch(self, epoch: int) -> None:
        """Accept an epoch's number. Every epoch of an ordered dataset is the same."""

    def __len__(self) -> int:
        return len(self._coming())

    def __getitem__(self, number: int) -> Item:
        if not 0 <= number < len(sampler := self._coming()):
            raise IndexError(number)
        return self._item(sampler, number)

    def _coming(self) -> BatchSampler:
        return self._sampler

    def _item(self, sampler: BatchSampler, number: int) -> Item:
        batch = as_tensors(sampler.batch(number, integer_times=True))
        batch |= {"symbol": batch["symbol"].tolist(), "time": torch.from_numpy(batch["time"])}
        return batch if self._batched else {name: values[0] for name, values in batch.items()}


class TorchStream(TorchDataset, IterableDataset[Item]):
    """A dataset that shuffles, shards or resumes by itself. Each pass over it is the next epoch.

    A DataLoader's workers hold copies of the dataset, and persistent workers keep them, so the epoch lives in shared
    memory. Ranks that were started from one process share that memory too, so each has a line of its own in it.
    """

    def __init__(self, sampler: BatchSampler, *, batched: bool, find_rank: bool) -> None:
        super().__init__(replace(sampler, skip=0), batched=batched)
        self._first_epoch, self._find_rank, self._passes = sampler.epoch, find_rank, 0
        self._shared = torch.tensor([-1, -1, sampler.skip, 0]).repeat(RANK_SLOTS, 1).share_memory_()
        self._latest = sampler

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch that the following passes read, which is shuffled with `seed + epoch`.

        Once this has been called, the epoch changes only when it is called again. `skip` applies to the first epoch
        that is chosen or read.
        """
        if not 0 <= epoch < 1 << EPOCH_BITS:
            raise FeaturestoreError(f"An epoch is a whole number from 0; got {epoch!r}.")
        state = self._state()
        if state[RESUMED_EPOCH] < 0:
            state[RESUMED_EPOCH] = self._first_epoch if state[LAST_PASS] else epoch
        state[CHOSEN_EPOCH] = epoch

    def resume(self, epoch: int, batches: int) -> None:
        """Choose an epoch, and leave out the batches of it that were already read."""
        self.set_epoch(epoch)
        self._state()[[RESUMED_EPOCH, RESUMED_BATCHES]] = epoch, batches

    def epoch_length(self) -> int:
        """Count this rank's items in a whole epoch."""
        self._state()
        return len(self._sampler)

    def __iter__(self) -> Iterator[Item]:
        worker = get_worker_info()
        sampler = self._of_epoch(self._begin_pass(worker.seed - worker.id if worker else 0))
        numbers = range(worker.id, len(sampler), worker.num_workers) if worker else range(len(sampler))
        return (self._item(sampler, number) for number in numbers)

    def __getstate__(self) -> dict[str, Any]:
        self._state()  # A spawned worker is in no process group, so the rank is found before it starts.
        return vars(self) | {"_sampler": replace(self._sampler), "_latest": replace(self._sampler)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._shared.share_memory_()

    def _state(self) -> Any:
        """Give this rank's line of the shared memory, after finding the rank if torch.distributed knows it."""
        if self._find_rank and torch.distributed.is_available() and torch.distributed.is_initialized():
            rank, world_size = torch.distributed.get_rank(), torch.distributed.get_world_size()
            if (rank, world_size) != (self._sampler.rank, self._sampler.world_size):
                self._sampler = replace(self._sampler, rank=rank, world_size=world_size)
        return self._shared.numpy()[self._sampler.rank % RANK_SLOTS]

    def _begin_pass(self, loader_seed: int) -> int:
        """Count a new pass, and give its epoch.

        All workers of a pass have the same seed from their DataLoader and have made equally many passes, which
        identifies the pass. The identity and the count share one integer, so workers that race write the same value.
        """
        self._passes += 1
        state, identity = self._state(), hash((loader_seed, self._passes)) % (1 << 38)
        last_identity, count = divmod(int(state[LAST_PASS]), 1 << EPOCH_BITS)
        if last_identity != identity:
            count += 1
            state[LAST_PASS] = identity << EPOCH_BITS | count
        return int(state[CHOSEN_EPOCH]) if state[CHOSEN_EPOCH] >= 0 else self._first_epoch + count - 1

    def _coming(self) -> BatchSampler:
        """Give the batches of the next pass."""
        state = self._state()
        counted = self._first_epoch + int(state[LAST_PASS]) % (1 << EPOCH_BITS)
        return self._of_epoch(int(state[CHOSEN_EPOCH]) if state[CHOSEN_EPOCH] >= 0 else counted)

    def _of_epoch(self, epoch: int) -> BatchSampler:
        state = self._state()
        resumed = state[RESUMED_EPOCH] if state[RESUMED_EPOCH] >= 0 else self._first_epoch
        wanted = replace(self._sampler, epoch=epoch, skip=int(state[RESUMED_BATCHES]) if epoch == resumed else 0)
        if wanted != self._latest:  # The latest one has its shuffled order ready.
            self._latest = wanted
        return self._latest


class BatchLoader(DataLoader[Item]):
    """A DataLoader of whole batches whose position can be saved, as Lightning does in each checkpoint."""

    dataset: TorchStream

    def __init__(self, stream: TorchStream, workers: int, pin_memory: bool) -> None:
        # Forked workers share the loaded columns, and need no `__main__` guard. A method that the user chose stands.
        forks = workers > 0 and sys.platform == "linux" and multiprocessing.get_start_method(allow_none=True) is None
        super().__init__(
            stream,
            batch_size=None,
            num_workers=workers,
            persistent_workers=workers > 0,
            pin_memory=pin_memory,
            multiprocessing_context="fork" if forks else None,
        )
        self._epoch, self._batches_read, self._started = 0, 0, False
        self.sampler.set_epoch = self.set_epoch  # type: ignore[attr-defined]  # Trainers announce epochs to the sampler.

    def __len__(self) -> int:
        """Count the batches of a whole epoch, also when the next pass resumes one."""
        return self.dataset.epoch_length()

    def __iter__(self) -> Iterator[Item]:  # type: ignore[override]
        # As a generator, this starts at the first batch. Lightning announces an epoch only after it calls `iter`.
        if self._started or self._batches_read >= len(self):
            self._epoch, self._batches_read = self._epoch + 1, 0
        self._started = True
        self.dataset.resume(self._epoch, self._batches_read)
        for batch in super().__iter__():
            self._batches_read += 1
            yield batch

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. A position that was just loaded is kept if it lies in that epoch."""
        if self._started or epoch != self._epoch:
            self.load_state_dict({"epoch": epoch, "batches_read": 0})

    def state_dict(self) -> dict[str, int]:
        """Give the current epoch, and how many of its batches have been read."""
        return {"epoch": self._epoch, "batches_read": self._batches_read}

    def load_state_dict(self, state: dict[str, int]) -> None:
        """Make the next pass continue from a position that `state_dict` gave."""
        self._epoch, self._batches_read, self._started = state["epoch"], state["batches_read"], False
