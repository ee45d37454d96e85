"""What a store needs of the place that holds it: a local folder, or a bucket."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar

if TYPE_CHECKING:
    import duckdb

    from featurestore.store.manifest import Part

Item = TypeVar("Item")
Result = TypeVar("Result")


class Stat(NamedTuple):
    """`changed` is in nanoseconds, by the back end's own clock."""

    size: int
    changed: int


class Lock(Protocol):
    def acquire(self, timeout: float) -> bool: ...

    def confirm(self) -> None:
        """Raise unless it is still held."""

    def release(self) -> None: ...


class Backend(Protocol):
    """Keys are relative, with forward slashes. A write is whole or absent. `remote` makes each call a round trip."""

    root: Path | str
    remote: bool

    def address(self, key: str) -> str: ...

    def read(self, key: str) -> bytes | None: ...

    def write(self, key: str, data: bytes | memoryview, *, durable: bool = True, exclusive: bool = False) -> None:
        """With `exclusive`, a key that exists raises FileExistsError."""

    def stat(self, key: str) -> Stat | None: ...

    def names(self, folder: str) -> list[str]:
        """The files and folders directly inside one."""

    def stats(self, folder: str) -> dict[str, Stat]:
        """Those of the files directly inside one, by name."""

    def delete(self, keys: Iterable[str]) -> None: ...

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Many small calls, side by side where that helps."""

    def open(self, key: str, opener: Callable[[str], Result]) -> Result:
        """Give `opener` the path of a local file that holds a part."""

    def require_room(self, size: int, what: str) -> None:
        """Raise unless parts of this total size can be open at once."""

    def serve(self, connection: "duckdb.DuckDBPyConnection", parts: "Iterable[Part]") -> None:
        """Let DuckDB read the addresses of these parts."""

    def lock(self, name: str, *, shared: bool = False) -> Lock:
        """A `shared` one only shows that work is going on, where the back end cannot tell at once that it has died."""

    def holders(self) -> list[str]:
        """The names of the locks that are held."""

    def scratch(self, key: str) -> AbstractContextManager[Path]:
        """A local path; the file that the block leaves there replaces `key`."""
