"""A store in a local folder. The system frees a lock when its holder dies."""

import os
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from featurestore import disk
from featurestore.store.backend import Stat


@dataclass(unsafe_hash=True)
class Folder:
    """The `Backend` for a local folder."""

    root: Path | str
    remote: bool = False

    def address(self, key: str) -> str:
        return f"{self.root}/{key}"

    def read(self, key: str) -> bytes | None:
        try:
            return Path(self.address(key)).read_bytes()
        except FileNotFoundError:
            return None

    def write(self, key: str, data: bytes | memoryview, *, durable: bool = True, exclusive: bool = False) -> None:
        disk.write(Path(self.address(key)), data, durable=durable, exclusive=exclusive)

    def stat(self, key: str) -> Stat | None:
        try:
            found = os.stat(self.address(key))  # noqa: PTH116 - a Path costs more than the call
        except FileNotFoundError:
            return None
        return Stat(found.st_size, found.st_ctime_ns)

    def names(self, folder: str) -> list[str]:
        try:
            return os.listdir(self.address(folder))  # noqa: PTH208
        except FileNotFoundError, NotADirectoryError:
            return []

    def stats(self, folder: str) -> dict[str, Stat]:
        return {name: found for name in self.names(folder) if (found := self.stat(f"{folder}/{name}"))}

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            (path := Path(self.address(key))).unlink(missing_ok=True)
            if key.startswith("scratch/"):
                with suppress(OSError):
                    path.parent.rmdir()

    def map[Item, Result](self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        return list(map(function, items))

    def open[Result](self, key: str, opener: Callable[[str], Result]) -> Result:
        return opener(self.address(key))

    def require_room(self, size: int, what: str) -> None:
        pass

    def serve(self, connection: Any, parts: Iterable[Any]) -> None:
        pass

    def lock(self, name: str, *, shared: bool = False) -> "_FileLock":
        return _FileLock(self.address(f"locks/{name}.lock"))

    def holders(self) -> list[str]:
        held = []
        for name in sorted(name.removesuffix(".lock") for name in self.names("locks") if name.endswith(".lock")):
            if (lock := self.lock(name)).acquire(0):
                lock.release()
            else:
                held.append(name)
        return held

    def scratch(self, key: str) -> AbstractContextManager[Path]:
        return disk.replacing(Path(self.address(key)))


class _FileLock:
    def __init__(self, path: str) -> None:
        from filelock import FileLock

        self._lock = FileLock(path)

    def acquire(self, timeout: float) -> bool:
        try:
            self._lock.acquire(timeout=timeout)
        except TimeoutError:
            return False
        return True

    def confirm(self) -> None:
        pass

    def release(self) -> None:
        self._lock.release()
