"""Tables as HTTP answers: JSON, Arrow or CSV."""

import base64
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, Literal

import duckdb
import orjson
import pyarrow as pa
from fastapi import HTTPException, Request, Response
from fastapi.responses import StreamingResponse

from featurestore.snapshot import Snapshot
from featurestore.store import results

Format = Literal["json", "arrow", "csv"]
ARROW = "application/vnd.apache.arrow.stream"
MEDIA_TYPES: dict[Format, str] = {"arrow": ARROW, "csv": "text/csv", "json": "application/json"}
MOST_JSON_ROWS, MOST_JSON_BYTES = 100_000, 100_000_000
JSON_BATCH_ROWS = 2000  # Between batches, other requests get their turn.


def json_answer(value: Any, snapshot: Snapshot | None = None) -> Response:
    """Answer with JSON, in which NaN is null, times are ISO 8601 and bytes are base64."""
    return Response(as_json(value), headers=_headers(snapshot), media_type=MEDIA_TYPES["json"])


def json_list(pieces: list[bytes], snapshot: Snapshot) -> Response:
    """Answer with a list whose items are JSON already."""
    return Response(b"[" + b",".join(pieces) + b"]", headers=_headers(snapshot), media_type=MEDIA_TYPES["json"])


def table_answer(table: pa.Table, snapshot: Snapshot, request: Request, wanted: Format | None) -> Response:
    """Answer with a table, in the format that `wanted` or else the Accept header names.

    If neither names one, a small table is a JSON list of rows, and a large one is an Arrow stream.
    """
    large = len(table) > MOST_JSON_ROWS or table.nbytes > MOST_JSON_BYTES
    wanted = wanted or accepted(request) or ("arrow" if large else "json")
    table, headers = table.rename_columns(_distinct(table.column_names)), _headers(snapshot)
    if wanted == "json":
        if large:
            raise HTTPException(406, f"These {len(table):,} rows are too many for JSON; ask for format=arrow or csv.")
        pieces = [as_json(rows_of(batch))[1:-1] for batch in table.to_batches(JSON_BATCH_ROWS) if len(batch)]
        return json_list(pieces, snapshot)
    headers["content-disposition"] = f'attachment; filename="result.{wanted}"'
    if wanted == "csv":
        return StreamingResponse(_csv(table), headers=headers, media_type=MEDIA_TYPES["csv"])
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table.combine_chunks() if table[0].num_chunks > len(table) / 100 else table)
    return Response(memoryview(sink.getvalue()), headers=headers, media_type=ARROW)


def accepted(request: Request) -> Format | None:
    """The format that a request's Accept header names, if any."""
    accept = request.headers.get("accept", "")
    return next((name for name, media_type in MEDIA_TYPES.items() if media_type in accept), None)


def rows_of(table: pa.Table | pa.RecordBatch) -> list[dict[str, Any]]:
    """A table's rows as dicts. A value that Python cannot hold, such as the date `infinity`, is the client's error."""
    try:
        return table.rename_columns(_distinct(table.column_names)).to_pylist()
    except (OverflowError, ValueError) as error:
        raise HTTPException(400, f"A value cannot be shown ({error}); cast it to text, or ask for Arrow.") from None


def _csv(table: pa.Table) -> Iterator[str]:
    with duckdb.connect(config={"enable_external_access": False}) as connection:
        connection.execute("SET TimeZone = 'UTC'").register("answer", table)
        yield from results.as_csv(connection, "FROM answer")


def as_json(value: Any) -> bytes:
    """Encode a value as `json_answer` does."""
    return orjson.dumps(value, default=_plain, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS)


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, Decimal):
        return orjson.Fragment(f"{value:f}")
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def _distinct(names: list[str]) -> list[str]:
    """A join can give two columns one name, and a JSON object would keep only the last."""
    found: dict[str, None] = {}
    for name in names:
        unique, number = name, 1
        while unique in found or (unique != name and unique in names):
            unique, number = f"{name}_{number}", number + 1
        found[unique] = None
    return list(found)


def _headers(snapshot: Snapshot | None) -> dict[str, str]:
    return {"cache-control": "no-store"} | ({"x-featurestore-version": str(snapshot.version)} if snapshot else {})
