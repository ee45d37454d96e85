"""A query's result as text, streamed."""

from collections.abc import Iterator
from typing import Any

import duckdb

from featurestore.store.catalog import explained, literal

PREVIEW_ROWS = 50
PREVIEW_WIDTH = 400
PAGE = 10_000
# A spreadsheet runs a cell that starts with one of these, so such text gets a leading apostrophe.
FORMULA = r"^([=+@\t\r]|-[^0-9.]|-[0-9.]+[^0-9.])"


def preview(connection: duckdb.DuckDBPyConnection, query: str) -> tuple[list[str], list[list[str]], int]:
    """The column names, the first rows as text, and how many rows there are."""
    with explained():
        if (result := connection.sql(query)) is None:
            return [], [], 0
        cells = [
            f"'<' || octet_length(#{at}) || ' bytes>'" if str(kind) == "BLOB" else
            f"'<' || len(#{at}) || ' numbers>'" if str(kind) == "FLOAT[]" else f"#{at}::VARCHAR"
            for at, kind in enumerate(result.types, 1)
        ]  # fmt: skip
        rows = result.limit(PREVIEW_ROWS + 1).project(", ".join(cells)).fetchall()
        total = len(rows) if len(rows) <= PREVIEW_ROWS else result.count("*").fetchall()[0][0]
    return result.columns, [[_short(cell) for cell in row] for row in rows[:PREVIEW_ROWS]], total


def as_csv(connection: duckdb.DuckDBPyConnection, query: str) -> Iterator[str]:
    """Yield a query's result as pieces of CSV. Text that a spreadsheet would run as a formula gets an apostrophe."""
    with explained():
        if (result := connection.sql(query)) is None:
            return
        cells = []
        for at, kind in enumerate(result.types, 1):
            text = (
                f"regexp_replace(#{at}, '{FORMULA}', '''\\1')"
                if str(kind) == "VARCHAR"
                else f"{_plain(at, kind)}::VARCHAR"
            )
            enclosed = f"""'"' || replace({text}, '"', '""') || '"'"""
            quoted = f"""CASE WHEN regexp_matches({text}, '[",\\n\\r]') THEN {enclosed} ELSE {text} END"""
            cells.append(f"coalesce({text if str(kind) in ('FLOAT', 'DOUBLE', 'DATE') else quoted}, '')")
        lines = connection.execute(result.project(f"concat_ws(',', {', '.join(cells)})").sql_query())
        page = lines.fetchmany(PAGE)
        yield (
            ",".join(
                '"' + name.replace('"', '""') + '"' if set(name) & set('",\n') else name for name in result.columns
            )
            + "\n"
        )
        while page:
            yield "".join(f"{line}\n" for (line,) in page)
            page = lines.fetchmany(PAGE)


def as_json(connection: duckdb.DuckDBPyConnection, query: str) -> Iterator[str]:
    """Yield a query's result as pieces of a JSON list of rows."""
    with explained():
        if (result := connection.sql(query)) is None:
            return
        fields = [
            f"{literal(name)}, {_plain(at, kind, finite=True)}"
            for at, (name, kind) in enumerate(zip(result.columns, result.types, strict=True), 1)
        ]
        lines, separator = (
            connection.execute(result.project(f"json_object({', '.join(fields)})::VARCHAR").sql_query()),
            "[\n",
        )
        while page := lines.fetchmany(PAGE):
            yield separator + ",\n".join(line for (line,) in page)
            separator = ",\n"
        yield "[]\n" if separator == "[\n" else "\n]\n"


def _plain(at: int, kind: Any, *, finite: bool = False) -> str:
    if finite and str(kind) in ("FLOAT", "DOUBLE"):  # JSON has no NaN.
        return f"CASE WHEN isfinite(#{at}) THEN #{at}::VARCHAR::DOUBLE END"
    return f"to_base64(#{at})" if str(kind) == "BLOB" else f"#{at}"


def _short(cell: str | None) -> str:
    return "NULL" if cell is None else cell if len(cell) <= PREVIEW_WIDTH else cell[: PREVIEW_WIDTH - 3] + "..."
