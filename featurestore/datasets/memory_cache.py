"""A cache in memory whose limit is a size in bytes."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

ENTRY_BYTES = 1000  # What an entry costs beyond its data, so that small ones cannot pile up without end.


class MemoryCache:
    """Keeps the most recently used values, up to a total size. Threads may share it."""

    def __init__(self, limit: int) -> None:
        self._limit, self._size, self._lock = limit, 0, threading.Lock()
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()

    def get(self, key: Hashable) -> Any:
        """Return the value under a key, or None."""
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put[Value](self, key: Hashable, value: Value, size: int) -> Value:
        """Keep a value, and return it. One that would push out most of the rest is not kept."""
        if size > self._limit / 2:
            return value
        with self._lock:
            self._size += size + ENTRY_BYTES - self._entries.pop(key, (None, 0))[1]
            self._entries[key] = value, size + ENTRY_BYTES
            while self._size > self._limit:
                self._size -= self._entries.popitem(last=False)[1][1]
        return value
