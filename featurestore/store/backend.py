"""What a store needs of the place that holds it: a local folder, or a bucket."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:
    import duckdb

    from featurestore.store.manifest import Part


class Stat(NamedTuple):
    """A file's size in bytes, and when it last changed, in nanoseconds by the back end's own clock."""

    size: int
    changed: int


class Lock(Protocol):
    """A named lock that processes share through the store."""

    def acquire(self, timeout: float) -> bool:
        """Wait up to `timeout` seconds for the lock, and return whether it was taken."""

    def confirm(self) -> None:
        """Raise unless it is still held."""

    def release(self) -> None: ...


class Backend(Protocol):
    """The files of a store. A key is a file's path from the root, with forward slashes.

    A write is whole or absent. If `remote` is true, each call is a request over the network.
    """

    root: Path | str
    remote: bool

    def address(self, key: str) -> str:
        """A file's full path or URL."""

    def read(self, key: str) -> bytes | None:
        """A file's content, or None if it does not exist."""

    def write(self, key: str, data: bytes | memoryview, *, durable: bool = True, exclusive: bool = False) -> None:
        """Write a whole file. With `exclusive`, a key that exists raises FileExistsError."""

    def stat(self, key: str) -> Stat | None:
        """A file's size and date, or None if it does not exist."""

    def names(self, folder: str) -> list[str]:
        """The names of the files and folders directly inside a folder."""

    def stats(self, folder: str) -> dict[str, Stat]:
        """The size and date of each file directly inside a folder, by name."""

    def delete(self, keys: Iterable[str]) -> None:
        """Delete some files. One that does not exist is no error."""

    def map[Item, Result](self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Call a function on each item, concurrently if the store is remote."""

    def open[Result](self, key: str, opener: Callable[[str], Result]) -> Result:
        """Give `opener` the path of a local file that holds a part."""

    def require_room(self, size: int, what: str) -> None:
        """Raise unless parts of this total size can be open at once."""

    def serve(self, connection: "duckdb.DuckDBPyConnection", parts: "Iterable[Part]") -> None:
        """Let DuckDB read the addresses of these parts."""

    def lock(self, name: str, *, shared: bool = False) -> Lock:
        """A lock, not yet taken.

        On S3, which cannot tell at once that a holder has died, a `shared` lock excludes nobody and only shows that
        work is going on.
        """

    def holders(self) -> list[str]:
        """The names of the locks that are held."""

    def scratch(self, key: str) -> AbstractContextManager[Path]:
        """Yield a local path to write to. When the block ends, that file replaces `key`."""
