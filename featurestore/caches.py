"""The SQLite files in the cache folder, which outlive any store and are shared by threads and processes."""

import json
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from featurestore.errors import FeaturestoreError
from featurestore.formats import FORMAT, require_format


class Database:
    """One SQLite file in the cache folder. It is opened on first use, and created on the first write.

    Parameters
    ----------
    path : Path
        The file.
    schema : str
        The SQL statements that create its tables.

    Examples
    --------
    >>> cache = Database(folder / "scores.sqlite", "CREATE TABLE scores (key TEXT PRIMARY KEY, score REAL)")
    >>> cache.write("INSERT INTO scores VALUES (?, ?)", [("a", 0.5)])
    1
    >>> cache.lookup("scores", "score", ["a", "b"])
    {'a': 0.5}
    """

    def __init__(self, path: Path, schema: str) -> None:
        self.path, self._schema = path, schema
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None

    def read(self, statement: str, *parameters: object) -> list[Any]:
        """Run a query and return its rows. A file that does not exist yet has none."""
        if self._connection is None and not self.path.exists():
            return []
        with self.transaction() as connection:
            return connection.execute(statement, parameters).fetchall()

    def lookup(self, table: str, column: str, keys: Sequence[str]) -> dict[str, Any]:
        """Return one column's value for each of `keys` that a table has. The table's primary key is named `key`."""
        wanted = "SELECT value AS _wanted FROM json_each(?)"  # Its other columns could clash with the table's.
        query = f"SELECT key, {column} FROM ({wanted}) CROSS JOIN {table} ON key = _wanted"
        return {
            key: value
            for start in range(0, len(keys), 100_000)
            for key, value in self.read(query, json.dumps(keys[start : start + 100_000]))
        }

    def write(self, statement: str, rows: Iterable[Sequence[object]]) -> int:
        """Run a statement for each row, durably. Returns how many rows changed."""
        with self.transaction() as connection:
            return connection.executemany(statement, rows).rowcount

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Yield the connection, and commit if the block ends without an error."""
        try:
            with self._lock, self._open() as connection:
                yield connection
        except sqlite3.Error as error:
            raise FeaturestoreError(
                f"The cache {self.path} failed ({error}); check the disk, or give --cache."
            ) from error

    def _open(self) -> sqlite3.Connection:
        if self._connection is None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            connection = sqlite3.connect(self.path, timeout=120, check_same_thread=False)
            with FileLock(self.path.with_suffix(".lock")):  # SQLite does not wait for a rival when it enters WAL mode.
                (found,) = connection.execute("PRAGMA user_version").fetchone()
                require_format(found, f"The cache {self.path}")
                if not found:
                    connection.executescript(
                        f"PRAGMA journal_mode = WAL; {self._schema}; PRAGMA user_version = {FORMAT}"
                    )
            connection.execute("PRAGMA synchronous = FULL")
            self._connection = connection
        return self._connection

    def __del__(self) -> None:
        if self._connection is not None:
            self._connection.close()
