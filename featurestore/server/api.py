"""The HTTP API. Each function's docstring is its description in the OpenAPI document."""

from typing import Annotated, Any

import pandas as pd
import pyarrow as pa
from fastapi import APIRouter, Path, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from featurestore.errors import FeaturestoreError
from featurestore.evaluation.run_list import runs
from featurestore.server.answers import Format, json_answer, table_answer
from featurestore.server.ready_rows import keep_ready
from featurestore.server.state import split_names, state_of
from featurestore.snapshot import Snapshot
from featurestore.store.history import log
from featurestore.store.housekeeping import ls
from featurestore.training.prediction import predict

MOST_CELLS = 50_000_000
router = APIRouter(prefix="/api")
At = Annotated[str, Path(description="NAME for its newest version, NAME@3 or NAME@TAG.")]
Symbols = Annotated[list[str] | None, Query(description="Symbols, separated by commas. By default, all.")]
Columns = Annotated[
    list[str] | None,
    Query(description="Columns or patterns such as indicators.*, separated by commas. By default, all the numbers."),
]
Wanted = Annotated[Format | None, Query(alias="format", description="json, arrow or csv. Overrides the Accept header.")]
When = Annotated[str | None, Query(description="A date, or a bar's closing time. It is included.")]


class SqlQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")
    query: str = Field(description="One DuckDB SELECT.", examples=["SELECT symbol, max(date) FROM bars GROUP BY 1"])


class AsOfJoin(BaseModel):
    model_config = ConfigDict(extra="forbid")
    events: list[dict[str, str | int | float | bool | None]] = Field(
        description="Objects with a symbol and a time. Their other keys are returned as text or numbers.",
        examples=[[{"symbol": "KO", "time": "2024-03-01 10:00"}]],
        min_length=1,
    )
    columns: list[str] = Field(description="The columns to add.", examples=[["rsi_14"]], min_length=1)
    max_age: str | None = Field(None, description="Older values are null.", examples=["5D"])


@router.get("")
def datasets(request: Request) -> Response:
    """List the datasets, as `featurestore ls` does."""
    return json_answer(ls(store=state_of(request).store.root))


@router.get("/{name}/latest")
def latest(
    request: Request, name: At, symbols: Symbols = None, columns: Columns = None, wanted: Wanted = None
) -> Response:
    """Give each symbol's newest row, with its `time` and `version`. That of a delisted symbol is old."""
    state, labels = state_of(request), split_names(columns)
    snapshot = state.snapshot(name)
    reader = snapshot.by_symbol
    with state.newest_rows:
        table, positions = reader.last_rows(reader.spelled(split_names(symbols)), labels)
        keep_ready(snapshot, labels, table := _with_version(table, snapshot))
    return table_answer(table.take(positions), snapshot, request, wanted)


@router.get("/{name}/read")
def read(
    request: Request,
    name: At,
    symbols: Symbols = None,
    columns: Columns = None,
    start: When = None,
    end: When = None,
    wanted: Wanted = None,
) -> Response:
    """Give some symbols' history, in order of symbol and time."""
    snapshot = state_of(request).snapshot(name)
    reader = snapshot.by_symbol
    spans = reader.between(reader.spelled(split_names(symbols)), start, end)
    located = reader.located(split_names(columns))
    _require_size(sum(span.rows for span in spans), located)
    return table_answer(_with_version(reader.gather(spans, located), snapshot), snapshot, request, wanted)


@router.post("/{name}/sql")
def sql(request: Request, name: At, body: SqlQuery, wanted: Wanted = None) -> Response:
    """Run one SELECT over the version's tables, within limits of time, memory and rows."""
    state = state_of(request)
    snapshot = state.snapshot(name)
    return table_answer(state.sql.run(snapshot, body.query), snapshot, request, wanted)


@router.post("/{name}/asof")
def asof(request: Request, name: At, body: AsOfJoin, wanted: Wanted = None) -> Response:
    """Add to each event the latest values that were known at its time, as `snap.asof` does."""
    snapshot = state_of(request).snapshot(name)
    _require_size(len(body.events), snapshot.by_symbol.located(body.columns))
    events = pd.DataFrame(body.events)
    events = events.astype(dict.fromkeys(events.columns[events.dtypes == "object"], "str"))
    joined = pa.Table.from_pandas(snapshot.asof(events, body.columns, max_age=body.max_age), preserve_index=False)
    return table_answer(_with_version(joined, snapshot), snapshot, request, wanted)


@router.get("/{name}/runs")
def list_runs(request: Request, name: At) -> Response:
    """List the dataset's runs with their metrics, as `featurestore runs` does."""
    return json_answer(runs(name, store=state_of(request).store.root).to_dict("records"))


@router.get("/{name}/runs/{run}/scores")
def scores(
    request: Request,
    name: At,
    run: Annotated[str, Path(description="A run's name in the list of runs.")],
    date: Annotated[str, Query(description="latest, a date, a month, or a range FIRST:LAST.")] = "latest",
    symbols: Symbols = None,
    wanted: Wanted = None,
) -> Response:
    """Score the members of some dates with a run, as `featurestore predict` does."""
    state = state_of(request)
    snapshot = state.snapshot(name)
    trained = state.run(run, snapshot.name)

    def score() -> pd.DataFrame:
        with state.heavy:
            return predict(trained, snapshot, date=date)

    key = ("scores", trained.folder, (trained.folder / "metrics.json").stat().st_mtime_ns, date)
    found = snapshot.by_symbol.remember(key, score, lambda frame: 100 * len(frame))
    if asked := split_names(symbols):
        found = found[found["symbol"].isin(snapshot.by_symbol.spelled(asked))]
    table = pa.Table.from_pandas(found, preserve_index=False)
    return table_answer(_with_version(table, snapshot), snapshot, request, wanted)


@router.get("/{name}/versions")
def versions(request: Request, name: At, limit: Annotated[int, Query(ge=1, description="How many.")] = 100) -> Response:
    """List the dataset's versions, newest first, as `featurestore log` does."""
    return json_answer(log(name, store=state_of(request).store.root, limit=limit))


@router.get("/{name}")
def info(request: Request, name: At) -> Response:
    """Describe a version: its recipe, its tables, and each column's definition, as `featurestore info` does."""
    snapshot = state_of(request).snapshot(name)
    return json_answer(snapshot.info(), snapshot)


def _with_version(table: pa.Table, snapshot: Snapshot) -> pa.Table:
    """Add the version's number to each row, unless the user has a column of that name. A header has it too."""
    taken = "version" in table.column_names
    return table if taken else table.append_column("version", pa.repeat(snapshot.version, len(table)))


def _require_size(rows: int, located: dict[str, Any]) -> None:
    weights = {"image": 500, "text": 100}
    width = 3 + sum(column.width or weights.get(column.kind, 1) for _, column in located.values())
    if rows * width > MOST_CELLS:
        raise FeaturestoreError(
            f"One answer holds at most {MOST_CELLS // width:,} rows of these columns; ask for fewer."
        )
