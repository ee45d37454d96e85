"""DuckDB views over one version's files: in memory for our readers, and in `NAME.duckdb` for any other."""

import glob
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from featurestore import disk
from featurestore.errors import FeaturestoreError, first_line
from featurestore.locations import Location
from featurestore.store.integrity import require_present
from featurestore.store.manifest import KEYS, Manifest, View
from featurestore.store.versions import Store

if TYPE_CHECKING:
    import duckdb

ADJUSTED_BARS = """
CREATE VIEW adjusted_bars AS SELECT * REPLACE (
    open * price_factor AS open, high * price_factor AS high, low * price_factor AS low,
    close * price_factor AS close, volume * volume_factor AS volume) FROM bars"""
MACROS = (
    "CREATE MACRO sees(mask, k) AS (mask >> (k - 1)::UBIGINT) & 1 = 1",
    "CREATE MACRO visible_lags(mask) AS CASE WHEN mask IS NOT NULL THEN [k FOR k IN range(1, 65) IF sees(mask, k)] END",
)


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def scan(store: Store, paths: list[str]) -> str:
    """SQL that reads some parts. DuckDB takes paths as patterns, so they are escaped."""
    files = ", ".join(literal(glob.escape((store.root / path).as_posix())) for path in paths)
    return f"read_parquet([{files}], hive_partitioning = false)"


def connect(store: Store, manifest: Manifest) -> "duckdb.DuckDBPyConnection":
    import duckdb

    require_present(store, manifest.parts())
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    connection.execute(";".join(_statements(store, manifest)))
    return connection


@contextmanager
def explained() -> Iterator[None]:
    """Turn DuckDB's errors into ours, keeping its suggestion of the nearest name."""
    import duckdb

    try:
        yield
    except duckdb.Error as error:
        raise FeaturestoreError(" ".join(str(error).partition("\n\n")[0].split())[:400]) from None


def catalog_path(store: Store, name: str) -> Path:
    return store.root / f"{name}.duckdb"


def write_catalog(store: Store, manifest: Manifest) -> None:
    """Replace `NAME.duckdb`, unless it already shows this version from this place."""
    path, note = catalog_path(store, manifest.name), store.folder(manifest.name) / "catalog"
    state = f"{manifest.version} {store.root}".encode()
    if path.exists() and note.exists() and note.read_bytes() == state:
        return
    import duckdb

    try:
        with disk.replacing(path) as temporary, duckdb.connect() as connection:
            # The oldest storage version lets every DuckDB 1.x client open the file.
            connection.execute(f"ATTACH {literal(str(temporary))} AS views (STORAGE_VERSION 'v1.0.0'); USE views")
            connection.execute(";".join(["BEGIN", *_statements(store, manifest), "COMMIT", "CHECKPOINT"]))
    except duckdb.Error as error:
        raise FeaturestoreError(f"Cannot write {path} ({first_line(error)}); run `featurestore catalog`.") from error
    disk.write(note, state, durable=False)


def refresh_catalogs(*, store: Location = None) -> list[Path]:
    """Write every dataset's `NAME.duckdb` anew, as a moved or copied store needs."""
    opened = Store.open(store)
    names = opened.names() or [opened.dataset(None)]
    for name in names:
        (opened.folder(name) / "catalog").unlink(missing_ok=True)
        write_catalog(opened, opened.resolve(name))
    return [catalog_path(opened, name) for name in names]


def _statements(store: Store, manifest: Manifest) -> Iterator[str]:
    for name, table in manifest.tables.items():
        columns = ", ".join(map(identifier, [*table.keys, *(column.name for column in table.columns)]))
        yield f"CREATE VIEW {identifier(name)} AS SELECT {columns} FROM {scan(store, [p.path for p in table.parts])}"
    yield ADJUSTED_BARS
    for name, view in manifest.views.items():
        yield f"CREATE VIEW {identifier(name)} AS {_joined(view, manifest.table(view.lookup).keys[0])}"
    yield from MACROS


def _joined(view: View, key: str) -> str:
    columns = [f"a.{identifier(name)}" for name in KEYS] + [f"b.{identifier(name)}" for name in view.columns]
    columns += [f"{literal(value)} AS {identifier(name)}" for name, value in view.constants.items()]
    tables = f"{identifier(view.table)} a LEFT JOIN {identifier(view.lookup)} b USING ({identifier(key)})"
    return f"SELECT {', '.join(columns)} FROM {tables}"
