"""The S3 back end."""

import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from featurestore.errors import FeaturestoreError, damaged_part
from featurestore.hashing import hash_bytes
from featurestore.store.backend import Stat
from featurestore.store.manifest import Part
from featurestore.store.s3 import leases
from featurestore.store.s3.copies import LIMIT, Copies
from featurestore.store.s3.objects import Objects

URL = re.compile(r"s3://[a-z0-9][a-z0-9._-]+(/(?!\.\.?(/|$))[\w.,=+-]+)*", re.ASCII)
REQUESTS = 16


class Bucket:
    """The `Backend` for a prefix of an S3 bucket. Parts that are opened are copied into `cache`."""

    remote = True

    def __init__(self, url: str, cache: Path) -> None:
        if not URL.fullmatch(url):
            raise FeaturestoreError(
                "Write an S3 store as s3://bucket/prefix, in letters, digits and . _ - only; "
                "keys go in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        self.root: Path | str = url
        self._cache, self._objects, self._copies = cache, Objects(url), Copies(cache / "parts")

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (self.root, self._cache)

    def address(self, key: str) -> str:
        return f"{self.root}/{key}"

    def read(self, key: str) -> bytes | None:
        return self._objects.get(key)[0]

    def write(self, key: str, data: bytes | memoryview, *, durable: bool = True, exclusive: bool = False) -> None:
        self._objects.put(key, bytes(data), "create" if exclusive else "overwrite")

    def stat(self, key: str) -> Stat | None:
        try:
            return _stat(self._objects.call(lambda store: store.head(key)))
        except FileNotFoundError:
            return None

    def names(self, folder: str) -> list[str]:
        found = self._list(folder)
        return [path.rpartition("/")[2] for path in (*found["common_prefixes"], *(m["path"] for m in found["objects"]))]

    def stats(self, folder: str) -> dict[str, Stat]:
        return {meta["path"].rpartition("/")[2]: _stat(meta) for meta in self._list(folder)["objects"]}

    def delete(self, keys: Iterable[str]) -> None:
        if listed := list(keys):
            self._objects.call(lambda store: store.delete(listed))

    def map[Item, Result](self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        with ThreadPoolExecutor(REQUESTS) as pool:
            return list(pool.map(function, items))

    def open[Result](self, key: str, opener: Callable[[str], Result]) -> Result:
        def fetch() -> bytes:
            data = self.read(key)
            if data is None or hash_bytes(data) != Path(key).stem:
                raise damaged_part(key, "missing" if data is None else "altered")
            return data

        return self._copies.open(key, opener, fetch)

    def require_room(self, size: int, what: str) -> None:
        if size > 0.9 * self._copies.limit:
            raise FeaturestoreError(
                f"Batches map {what} from the cache, which is too small; set {LIMIT} to {size / 0.8e9:.2g} or more."
            )

    def serve(self, connection: Any, parts: Iterable[Part]) -> None:
        from featurestore.store.s3.ranges import Ranges

        connection.register_filesystem(Ranges(self._objects, parts, self.open))

    def lock(self, name: str, *, shared: bool = False) -> leases.Lease:
        return leases.Lease(self._objects, name, shared)

    def holders(self) -> list[str]:
        return leases.live(self._objects)

    @contextmanager
    def scratch(self, key: str) -> Iterator[Path]:
        with tempfile.TemporaryDirectory() as folder:
            yield (path := Path(folder) / "file")
            self.write(key, path.read_bytes())

    def _list(self, folder: str) -> Any:
        return self._objects.call(lambda store: store.list_with_delimiter(folder or None))


def _stat(meta: Any) -> Stat:
    return Stat(meta["size"], int(meta["last_modified"].timestamp()) * 10**9)


@cache
def _received(url: str, folder: Path) -> Bucket:
    """Open a bucket that was sent to another process, which has its own credentials and may have its own cache."""
    return Bucket(url, Path(os.environ.get("FEATURESTORE_CACHE") or folder))
