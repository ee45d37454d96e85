"""A file system through which DuckDB reads just the byte ranges that a query needs, with no extension."""

from datetime import UTC, datetime
from typing import Any

from fsspec.spec import AbstractBufferedFile, AbstractFileSystem

from featurestore.errors import damaged_part
from featurestore.store.s3.objects import Objects

BLOCK = 1 << 17


class Ranges(AbstractFileSystem):  # type: ignore[misc]
    """It knows one version's parts and their sizes, so that finding a file costs no request."""

    protocol, cachable = "s3", False

    def __init__(self, objects: Objects, sizes: dict[str, int]) -> None:
        super().__init__()
        root = self._strip_protocol(objects.url)
        self.objects, self.parts = objects, {f"{root}/{key}": (key, size) for key, size in sizes.items()}

    def info(self, path: str, **options: Any) -> dict[str, Any]:
        if (name := self._strip_protocol(path)) not in self.parts:
            raise FileNotFoundError(path)
        return {"name": name, "size": self.parts[name][1], "type": "file"}

    def modified(self, path: str) -> datetime:
        return datetime(2000, 1, 1, tzinfo=UTC)  # A part never changes.

    def _open(self, path: str, mode: str = "rb", **options: Any) -> "_File":
        return _File(self, path, block_size=BLOCK, size=self.info(path)["size"])


class _File(AbstractBufferedFile):  # type: ignore[misc]
    def _fetch_range(self, start: int, end: int) -> bytes:
        key, size = self.fs.parts[self.path]
        end = min(end, size)
        try:
            data = bytes(self.fs.objects.call(lambda store: store.get_range(key, start=start, end=end)))
        except FileNotFoundError:
            raise damaged_part(key, "missing") from None
        if len(data) < end - start:
            raise damaged_part(key, "truncated")
        return data
