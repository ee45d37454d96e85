"""Answer the usual request for newest rows from memory.

Routing a request, validating it and handing it to a thread would take several times as long as the answer does. So
the route for `latest` leaves each symbol's row here as JSON, and this middleware answers later requests from those.
Whatever it does not recognise goes on to the route, which also explains every error.
"""

import re
from contextlib import suppress
from functools import lru_cache
from urllib.parse import parse_qs

import pyarrow as pa
from fastapi import HTTPException, Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.types import ASGIApp, Receive, Scope, Send

from featurestore.server.answers import accepted, as_json, json_list
from featurestore.server.state import ServerState, split_names
from featurestore.snapshot import Snapshot

LATEST = re.compile(r"/api/([^/]+)/latest")
MOST_CELLS = 1_000_000


def keep_ready(snapshot: Snapshot, columns: list[str] | None, table: pa.Table) -> None:
    """Keep each row of a table of newest rows as JSON, unless the table is large. `columns` are as they were asked."""
    if table.num_rows * table.num_columns <= MOST_CELLS and table.nbytes <= 16 * MOST_CELLS:
        snapshot.by_symbol.remember(
            ("ready rows", tuple(columns or ())),
            lambda: {row["symbol"]: as_json(row) for row in table.to_pylist()},
            lambda rows: sum(map(len, rows.values())),
        )


class ReadyRows:
    """Middleware that answers `GET /api/NAME/latest` for some symbols as JSON, once their rows are kept."""

    def __init__(self, app: ASGIApp, state: ServerState) -> None:
        self.app, self.state = app, state

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = None
        if scope["type"] == "http" and scope["method"] == "GET" and (path := LATEST.fullmatch(scope["path"])):
            # Finding the newest version in a bucket waits for the network, which the event loop must not do.
            is_remote = self.state.store.files.remote
            with suppress(HTTPException):
                at, request = path[1], Request(scope)
                answer = await run_in_threadpool(self._answer, at, request) if is_remote else self._answer(at, request)
        await (answer or self.app)(scope, receive, send)

    def _answer(self, at: str, request: Request) -> Response | None:
        query = parse_qs(request.scope["query_string"].decode("latin-1"), keep_blank_values=True)
        symbols, formats = split_names(query.get("symbols")), query.get("format") or [accepted(request) or "json"]
        if not symbols or formats != ["json"]:
            return None
        snapshot = self.state.snapshot(at)
        ready = snapshot.by_symbol.recall(("ready rows", _columns(*query.get("columns", ()))))
        if not ready or not all(map(ready.__contains__, symbols)):
            return None
        return json_list([ready[symbol] for symbol in dict.fromkeys(symbols)], snapshot)


@lru_cache(maxsize=64)
def _columns(*given: str) -> tuple[str, ...]:
    return tuple(split_names(list(given)) or ())
