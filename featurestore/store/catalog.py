"""DuckDB views over one version's files: in memory for our readers, and in `NAME.duckdb` for any other."""

import glob
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from featurestore.errors import FeaturestoreError, first_line
from featurestore.locations import Location
from featurestore.store.integrity import require_intact, require_present
from featurestore.store.manifest import KEYS, Manifest, Part, Table, View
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


def scan(store: Store, paths: list[str], verified_as: str | None = None) -> str:
    """SQL that reads some parts. DuckDB takes paths as patterns, so they are escaped.

    With `verified_as`, a table's name, each query first calls the function `verify_table` that `connect` defines.
    """
    files = "[" + ", ".join(literal(glob.escape(store.files.address(path))) for path in paths) + "]"
    if verified_as:
        files = f"CASE WHEN verify_table({literal(verified_as)}) THEN {files} END"
    return f"read_parquet({files}, hive_partitioning = false)"


def session(store: Store, parts: Iterable[Part]) -> "duckdb.DuckDBPyConnection":
    """An in-memory DuckDB that can read these parts."""
    import duckdb

    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute("SET TimeZone = 'UTC'")
    # In a notebook without ipywidgets the progress bar is off already, and DuckDB refuses to set it at all.
    if connection.execute("SELECT current_setting('enable_progress_bar')").fetchall() == [(True,)]:
        connection.execute("SET enable_progress_bar = false")
    store.files.serve(connection, parts)
    return connection


def connect(store: Store, manifest: Manifest) -> "duckdb.DuckDBPyConnection":
    """An in-memory DuckDB with a view for each table. A query verifies the checksums of the tables that it names."""
    if not store.files.remote:  # There it would cost a request a part, and DuckDB names one that it cannot read.
        require_present(store, manifest.parts())
    defined: dict[str, Table] = {}

    def verify_table(name: str) -> bool:
        require_intact(store, defined[name].parts if name in defined else ())
        return True

    connection = session(store, manifest.parts())
    try:
        with explained():
            connection.create_function("verify_table", verify_table)
            connection.execute(";".join(_statements(store, manifest, verified=True)))
    except FeaturestoreError:
        require_intact(store, manifest.parts())  # A damaged footer stops a view from being defined.
        raise
    defined |= manifest.tables  # Only now, because defining a view also calls the function.
    return connection


@contextmanager
def explained() -> Iterator[None]:
    """Turn DuckDB's errors into ours, keeping its suggestion of the nearest name."""
    import duckdb

    try:
        yield
    except duckdb.Error as error:
        ours = re.search(r"FeaturestoreError: (.+)", str(error))  # from a read that DuckDB asked of us
        theirs = " ".join(str(error).partition("\n\n")[0].split())[:400]
        if isinstance(error, duckdb.BinderException) and "not found" in theirs:
            theirs += " (`DESCRIBE` and a table's name lists its columns.)"
        raise FeaturestoreError(ours[1] if ours else theirs) from None


def write_catalog(store: Store, manifest: Manifest, *, anew: bool = False) -> str:
    """Replace `NAME.duckdb`, unless it already shows this version from this place. Returns its address."""
    key, note = f"{manifest.name}.duckdb", f"{store.folder(manifest.name)}/catalog"
    state, address = f"{manifest.version} {store.root}".encode(), store.files.address(key)
    if not anew and store.files.read(note) == state and store.files.stat(key):
        return address
    import duckdb

    try:
        with store.files.scratch(key) as temporary, session(store, manifest.parts()) as connection:
            # The oldest storage version lets every DuckDB 1.x client open the file.
            connection.execute(f"ATTACH {literal(str(temporary))} AS views (STORAGE_VERSION 'v1.0.0'); USE views")
            connection.execute(";".join(["BEGIN", *_statements(store, manifest), "COMMIT", "CHECKPOINT"]))
    except duckdb.Error as error:
        raise FeaturestoreError(f"Cannot write {address} ({first_line(error)}); run `featurestore catalog`.") from error
    store.files.write(note, state, durable=False)
    return address


def refresh_catalogs(*, store: Location = None) -> list[str]:
    """Write every dataset's `NAME.duckdb` anew, as a moved or copied store needs.

    Parameters
    ----------
    store : path, optional
        Where the store is.

    Returns
    -------
    list of str
        The path of each file that was written.

    Examples
    --------
    >>> fs.refresh_catalogs(store="moved/store")  # doctest: +SKIP
    """
    opened = Store.open(store)
    return [write_catalog(opened, opened.resolve(name), anew=True) for name in opened.names() or [opened.dataset(None)]]


def _statements(store: Store, manifest: Manifest, *, verified: bool = False) -> Iterator[str]:
    for name, table in manifest.tables.items():
        columns = [f"{identifier(name)}.{identifier(one)}" for one in (*table.keys, *(c.name for c in table.columns))]
        joined = [name]
        for other, column in _scores_of_events(manifest, name):
            columns.append(f"{identifier(other)}.{identifier(column)}")
            joined += [link for link in _chain(manifest, other) if link not in joined]
        sources = []
        for one in joined:
            described = manifest.tables[one]
            source = (
                f"{scan(store, [part.path for part in described.parts], one if verified else None)} {identifier(one)}"
            )
            if one != name:
                key = identifier(described.keys[0])
                source += f" ON {identifier(one)}.{key} = {identifier(str(described.source))}.{key}"
            sources.append(source)
        yield f"CREATE VIEW {identifier(name)} AS SELECT {', '.join(columns)} FROM {' LEFT JOIN '.join(sources)}"
    yield ADJUSTED_BARS
    for name, view in manifest.views.items():
        yield f"CREATE VIEW {identifier(name)} AS {_joined(view, manifest.table(view.lookup).keys[0])}"
    yield from MACROS


def _scores_of_events(manifest: Manifest, name: str) -> list[tuple[str, str]]:
    """List the costly steps' columns that also go by the name of this table of events, where they alone do."""
    if manifest.tables[name].grain != "event":
        return []
    found = [
        (table, column.name)
        for table, column in manifest.columns("event")
        if f"{name}.{column.name}" in column.aliases and column.kind != "vector"
    ]
    names = [column.lower() for column in (*(c.name for c in manifest.tables[name].columns), *(c for _, c in found))]
    return [(table, column) for table, column in found if names.count(column.lower()) == 1]


def _chain(manifest: Manifest, name: str) -> list[str]:
    source = manifest.tables[name].source
    return [*_chain(manifest, source), name] if source else [name]


def _joined(view: View, key: str) -> str:
    columns = [f"a.{identifier(name)}" for name in KEYS] + [f"b.{identifier(name)}" for name in view.columns]
    columns += [f"{literal(value)} AS {identifier(name)}" for name, value in view.constants.items()]
    tables = f"{identifier(view.table)} a LEFT JOIN {identifier(view.lookup)} b USING ({identifier(key)})"
    return f"SELECT {', '.join(columns)} FROM {tables}"
