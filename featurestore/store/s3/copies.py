"""Local copies of a bucket's parts, up to a size. A part's name fixes its content, so a copy is never stale."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from featurestore import disk
from featurestore.errors import FeaturestoreError

LIMIT = "FEATURESTORE_CACHE_GB"


class Copies:
    """A folder of downloaded parts, from which the least recently used are deleted once it is full."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._lock = folder, threading.Lock()
        self._unchecked = float("inf")
        try:
            self.limit = float(os.environ.get(LIMIT) or 20) * 1e9
        except ValueError:
            raise FeaturestoreError(f"{LIMIT} cannot be {os.environ[LIMIT]!r}; give gigabytes, such as 20.") from None

    def path(self, key: str) -> Path:
        return self.folder / key.rpartition("/")[2]

    def open[Result](self, key: str, opener: Callable[[str], Result], fetch: Callable[[], bytes]) -> Result:
        """Give `opener` the local copy of a part. If there is none, or `opener` finds it damaged, fetch it first.

        A new copy is opened before it gets its name, because an open file can still be read after it is evicted.
        """
        with suppress(FileNotFoundError, FeaturestoreError):
            os.utime(path := self.path(key))
            return opener(str(path))
        data = fetch()
        self.folder.mkdir(parents=True, exist_ok=True)
        with disk.replacing(self.path(key)) as temporary:
            disk.fill(temporary, data, durable=True)
            opened = opener(str(temporary))
        self._evict(len(data))
        return opened

    def _evict(self, added: int) -> None:
        """Least recently used first. The folder is listed only once the room that it last showed is used up."""
        with self._lock:
            self._unchecked += added
            if self._unchecked <= self.limit / 10:
                return
            self._unchecked, held = 0, []
            for path in self.folder.glob("[!.]*"):
                with suppress(FileNotFoundError):
                    held.append((path.stat(), path))
            total = sum(found.st_size for found, _ in held)
            for found, path in sorted(held, key=lambda item: item[0].st_mtime_ns):
                if total > 0.9 * self.limit:
                    path.unlink(missing_ok=True)
                    total -= found.st_size
