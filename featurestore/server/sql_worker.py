"""The child process that runs clients' SQL. It reads a line of JSON for each query, and writes one and then Arrow.

A query meets three barriers:

1. Its syntax tree must be one SELECT, which calls no table function but those that only make rows. DuckDB allows COPY
   inside a WITH clause, and has table functions that write logs, so the kind of the statement is not enough.
2. DuckDB may open this version's parts and nothing else, loads no extension, and has its settings locked.
3. The process has a limit of memory, and ends itself at the limit of time.
"""

import faulthandler
import glob
import json
import os
import sys
from functools import lru_cache
from typing import Any

import duckdb
import pyarrow as pa

from featurestore.errors import FeaturestoreError
from featurestore.server.sandbox import SqlLimits, too_much_memory
from featurestore.snapshot import load
from featurestore.store.catalog import explained

READING_NODES = {"SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE", "CTE_NODE"}
TABLE_FUNCTIONS = {"range", "generate_series", "unnest", "json_each", "json_tree"}
BATCH_ROWS = 8192
BASE_MEGABYTES = 700  # The libraries, the threads' stacks and the allocator's slack.


def require_select(connection: duckdb.DuckDBPyConnection, query: str) -> None:
    """Refuse all but a single query that only reads tables."""

    def check(node: dict[str, Any]) -> dict[str, Any]:
        kind = str(node.get("type"))
        if kind.endswith("_NODE") and kind not in READING_NODES:
            raise _read_only()
        if kind == "TABLE_FUNCTION" and (name := node["function"].get("function_name")) not in TABLE_FUNCTIONS:
            raise FeaturestoreError(
                f"The table function {name} is not allowed; the server's SQL reads only the version's tables."
            )
        return node

    ((tree,),) = connection.execute("SELECT json_serialize_sql(?)", [query]).fetchall()
    parsed = json.loads(tree, object_hook=check)
    if parsed["error"] and parsed["error_type"] == "parser":
        raise FeaturestoreError(f"Parser Error: {parsed['error_message']}")
    if parsed["error"] or len(parsed["statements"]) != 1:
        raise _read_only()


def _read_only() -> FeaturestoreError:
    return FeaturestoreError("The server is read-only; send one SELECT, and list the values of any PIVOT with IN.")


@lru_cache(maxsize=1)
def confined(root: str, cache: str, ref: str, content: str, megabytes: int) -> duckdb.DuckDBPyConnection:
    """Connect to one version, and lock DuckDB in with its parts."""
    snapshot = load(ref, store=root, cache=cache)
    if snapshot.manifest.content() != content:
        raise FeaturestoreError(f"{ref} has just been replaced; send the query again.")
    connection = snapshot.connect()
    paths = [snapshot.store.files.address(part.path) for part in snapshot.manifest.parts()]
    connection.execute("SET allowed_paths = ?", [sorted({*paths, *map(glob.escape, paths)})])
    connection.execute(
        f"SET memory_limit = '{megabytes}MB'; SET threads = {min(os.cpu_count() or 1, 4)}; SET temp_directory = '';"
        "SET autoload_known_extensions = false; SET python_enable_replacements = false;"
        "SET enable_external_access = false; SET lock_configuration = true"
    )
    return connection


def answer(connection: duckdb.DuckDBPyConnection, query: str, first: int | None, limits: SqlLimits) -> pa.Buffer:
    """Run a query, and give its rows as an Arrow stream. An answer past a limit is refused, never cut short."""
    require_select(connection, query)
    batches: Any = connection.execute(query).to_arrow_reader(BATCH_ROWS)
    sink, rows = pa.BufferOutputStream(), 0
    with pa.ipc.new_stream(sink, batches.schema) as writer:
        for batch in batches:
            writer.write_batch(batch if first is None else batch.slice(0, first - rows))
            rows += len(batch)
            if first is not None and rows >= first:
                break
            if rows > limits.rows:
                raise FeaturestoreError(
                    f"The answer passes the limit of {limits.rows:,} rows; add a LIMIT, or raise --sql-rows."
                )
            if sink.tell() > limits.megabytes * 1e6 / 2:
                raise too_much_memory(limits)
    return sink.getvalue()


def main(limits: SqlLimits) -> None:
    """Answer queries until the server closes the pipe."""
    if sys.platform == "linux":  # Other systems do not enforce this limit.
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_DATA, ((BASE_MEGABYTES + 2 * limits.megabytes) * 10**6,) * 2)
    for request in map(json.loads, sys.stdin.buffer):
        body, header = b"", dict[str, Any]()
        try:
            with explained():
                connection = confined(*request["version"], limits.megabytes)
                # This watchdog needs no cooperation from DuckDB or the interpreter.
                faulthandler.dump_traceback_later(limits.seconds, exit=True)
                body = answer(connection, request["query"], request["first"], limits)
        except Exception as error:  # An error in a later batch comes from Arrow, with DuckDB's message.
            memory = isinstance(error, MemoryError) or str(error).startswith("Out of Memory")
            header["error"] = str(too_much_memory(limits) if memory else error).partition("\n\n")[0][:500]
        faulthandler.cancel_dump_traceback_later()
        sys.stdout.buffer.writelines([json.dumps(header | {"bytes": len(body)}).encode(), b"\n", body])
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main(SqlLimits(**json.loads(sys.argv[1])))
