"""A file system through which DuckDB reads just the byte ranges that a query needs, with no extension."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, BinaryIO

from fsspec.spec import AbstractBufferedFile, AbstractFileSystem

from featurestore.errors import damaged_part
from featurestore.store.checksums import BLOCK_BYTES, verify_blocks, verify_file
from featurestore.store.manifest import Part
from featurestore.store.s3.objects import Objects


class Ranges(AbstractFileSystem):  # type: ignore[misc]
    """It knows one version's parts and their sizes, so that finding a file costs no request.

    A part with no checksums can be verified only whole, so it is read from a local copy, which `open_copy` gives.
    """

    protocol, cachable = "s3", False

    def __init__(self, objects: Objects, parts: Iterable[Part], open_copy: Callable[..., BinaryIO]) -> None:
        super().__init__()
        root = self._strip_protocol(objects.url)
        self.objects, self.parts = objects, {f"{root}/{part.path}": part for part in parts}
        self._open_copy = open_copy

    def info(self, path: str, **options: Any) -> dict[str, Any]:
        if (name := self._strip_protocol(path)) not in self.parts:
            raise FileNotFoundError(path)
        return {"name": name, "size": self.parts[name].bytes, "type": "file"}

    def modified(self, path: str) -> datetime:
        return datetime(2000, 1, 1, tzinfo=UTC)  # A part never changes.

    def _open(self, path: str, mode: str = "rb", **options: Any) -> "_File | BinaryIO":
        part = self.parts[self.info(path)["name"]]
        if part.checksums:
            return _File(self, path, block_size=BLOCK_BYTES, size=part.bytes)

        def opener(copy: str) -> BinaryIO:
            verify_file(copy, part)
            return Path(copy).open("rb")

        return self._open_copy(part.path, opener)


class _File(AbstractBufferedFile):  # type: ignore[misc]
    def _fetch_range(self, start: int, end: int) -> bytes:
        """Fetch and verify the whole blocks that cover a range, and return the range."""
        part, first = self.fs.parts[self.path], start // BLOCK_BYTES
        low, high = first * BLOCK_BYTES, min(-(-end // BLOCK_BYTES) * BLOCK_BYTES, part.bytes)
        try:
            data = bytes(self.fs.objects.call(lambda store: store.get_range(part.path, start=low, end=high)))
        except FileNotFoundError:
            raise damaged_part(part.path, "missing") from None
        if len(data) < high - low:
            raise damaged_part(part.path, "truncated")
        verify_blocks(part, first, data)
        return data[start - low : end - low]
