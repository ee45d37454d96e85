"""Rows by name, in memory up to a size and beyond it in a temporary file, which vanishes with the process."""

import math
import os
import tempfile
import threading
from collections.abc import Iterator, MutableMapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from featurestore.numeric.arrays import Array, Rows

MEMORY_BYTES = 400_000_000
Place = tuple[int, Any, int]


def scratch_file(folder: Path) -> IO[bytes]:
    """In the cache's folder, because the system's temporary one is often memory."""
    folder.mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryFile(dir=folder)


def mapped_array(folder: Path, shape: tuple[int, ...], dtype: Any) -> Array:
    with scratch_file(folder) as file:
        if hasattr(os, "posix_fallocate"):  # A full disk must be an error now, and not a signal later.
            os.posix_fallocate(file.fileno(), 0, math.prod(shape) * np.dtype(dtype).itemsize)
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape))


class SpillableDict(MutableMapping[str, Rows]):
    """A dictionary of rows that writes new entries to a temporary file once it holds `MEMORY_BYTES`."""

    def __init__(self, folder: Path, *, in_memory: bool = True) -> None:
        self._folder, self._room = folder, MEMORY_BYTES * in_memory
        self._held: dict[str, dict[str, Array | Place]] = {}
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._held)

    def __iter__(self) -> Iterator[str]:
        return iter(self._held)

    def __contains__(self, key: object) -> bool:
        return key in self._held

    def __getitem__(self, key: str) -> Rows:
        return {name: self.column(key, name) for name in self._held[key]}

    def __setitem__(self, key: str, rows: Rows) -> None:
        self._room -= sum(values.nbytes for values in rows.values())
        self._held[key] = {name: values if self._room >= 0 else self._put(values) for name, values in rows.items()}

    def __delitem__(self, key: str) -> None:
        del self._held[key]

    def clear(self) -> None:
        self._held.clear()
        if self._file:
            self._file.close()
            self._file = None

    def length(self, key: str) -> int:
        """How many rows an entry has, without reading it."""
        first = next(iter(self._held[key].values()))
        return first[2] if isinstance(first, tuple) else len(first)

    def column(self, key: str, name: str) -> Array:
        if not isinstance(place := self._held[key][name], tuple):
            return place
        values = np.empty(place[2], place[1])
        with self._lock:
            file: Any = self._file
            file.seek(place[0])
            file.readinto(values.view(np.uint8))
        return values

    def _put(self, values: Array) -> Place:
        with self._lock:
            self._file = self._file or scratch_file(self._folder)
            start = self._file.seek(0, 2)
            self._file.write(np.ascontiguousarray(values).view(np.uint8).data)
        return start, values.dtype, len(values)
