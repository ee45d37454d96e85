"""The pages about datasets: their versions, columns, symbols, bars and texts."""

import io
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from featurestore.errors import unknown
from featurestore.market.freshness import staleness
from featurestore.reports.of_dataset import spending
from featurestore.server import candles, texts
from featurestore.server.answers import json_answer
from featurestore.server.bar_details import bar_details
from featurestore.server.diagrams import table_diagram
from featurestore.server.profiles import profile
from featurestore.server.rendering import PAGE_ROWS, page
from featurestore.server.state import split_names, state_of
from featurestore.store.difference import diff
from featurestore.store.history import log
from featurestore.store.housekeeping import ls
from featurestore.store.manifest import qualified

router = APIRouter()
Offset = Annotated[int, Query(ge=0, le=1_000_000)]
Names = Annotated[list[str] | None, Query()]


@router.get("/")
def datasets(request: Request) -> Response:
    """The datasets, and how fresh each is."""
    store = state_of(request).store
    found = [(dataset, staleness(store.resolve(dataset.name).market)) for dataset in ls(store=store.root)]
    return page(request, "datasets", datasets=found, root=store.root)


@router.get("/docs")
def api_documentation(request: Request) -> Response:
    """The OpenAPI document, as a page."""
    return page(request, "docs", document=request.app.openapi())


@router.get("/datasets/{name}")
def overview(request: Request, name: str, offset: Offset = 0) -> Response:
    """One version's summary, its graph of tables, and the dataset's versions."""
    snapshot = state_of(request).snapshot(name)
    manifest = snapshot.manifest
    return page(
        request,
        "overview",
        snapshot=snapshot,
        behind=staleness(manifest.market),
        diagram=table_diagram(manifest),
        entries=log(snapshot.name, store=snapshot.store.root, limit=offset + PAGE_ROWS + 1)[offset:],
        offset=offset,
    )


@router.get("/datasets/{name}/diff")
def difference(request: Request, name: str, old: str, new: str) -> Response:
    """What changed between two versions, each given by its number or its tag."""
    state = state_of(request)
    snapshot = state.snapshot(name)
    refs = [side if "@" in side else f"{snapshot.name}@{side}" for side in (old, new)]
    with state.heavy:
        return page(request, "diff", snapshot=snapshot, found=diff(*refs, store=state.store.root), old=old, new=new)


@router.get("/datasets/{name}/columns")
def columns(request: Request, name: str, search: str = "", table: str = "", offset: Offset = 0) -> Response:
    """The columns whose name, kind or definition holds every word of a search."""
    snapshot = state_of(request).snapshot(name)
    found = [
        (qualified(home, column), column)
        for home, column in snapshot.manifest.columns()
        if table in ("", home)
        and all(
            word in f"{home} {qualified(home, column)} {column.kind} {column.definition}".lower()
            for word in search.lower().split()
        )
    ]
    return page(request, "columns", snapshot=snapshot, found=found, search=search, table=table, offset=offset)


@router.get("/datasets/{name}/column")
def one_column(request: Request, name: str, column: str) -> Response:
    """A column's definition, lineage, distribution and coverage."""
    snapshot = state_of(request).snapshot(name)
    table, found = snapshot.manifest.find(column, grain=None)
    stored = {
        spelling: qualified(home, other)
        for home, other in reversed(list(snapshot.manifest.columns()))
        for spelling in (other.name, f"{home}.{other.name}", *other.aliases)
    }
    full_name = qualified(table, found)
    return page(
        request,
        "column",
        snapshot=snapshot,
        title=full_name,
        table=table,
        column=found,
        inputs={given: stored.get(given) for given in found.inputs},
        users=[
            qualified(*pair) for pair in snapshot.manifest.columns() if full_name in map(stored.get, pair[1].inputs)
        ],
        profile=snapshot.by_symbol.remember(("profile", full_name), lambda: profile(snapshot, table, found)),
    )


@router.get("/datasets/{name}/symbol")
def one_symbol(
    request: Request, name: str, symbol: str = "", columns: Names = None, start: str = "", end: str = ""
) -> Response:
    """A symbol's chart. The page's script fetches the candles."""
    snapshot = state_of(request).snapshot(name)
    reader = snapshot.by_symbol
    return page(
        request,
        "symbol",
        snapshot=snapshot,
        symbol=reader.spelled(symbol or reader.symbols[0])[0],
        symbols=reader.symbols,
        overlays=list(dict.fromkeys(split_names(columns) or ())),
        choices=[qualified(*pair) for pair in snapshot.manifest.columns("bar") if pair[1].kind == "number"],
        start=start,
        end=end,
    )


@router.get("/datasets/{name}/candles")
def symbol_candles(
    request: Request,
    name: str,
    symbol: str,
    columns: Names = None,
    start: str = "",
    end: str = "",
    first: int | None = None,
    stop: int | None = None,
) -> Response:
    """The data of a symbol's chart, between two dates or times, or two bar numbers."""
    snapshot = state_of(request).snapshot(name)
    reader = snapshot.by_symbol
    (symbol,) = reader.spelled(symbol)
    first = reader.position(symbol, start or None, "left") if first is None else first
    stop = reader.position(symbol, end or None, "right") if stop is None else stop
    return json_answer(candles.candles(snapshot, symbol, split_names(columns) or (), first, stop), snapshot)


@router.get("/datasets/{name}/faults")
def symbol_faults(request: Request, name: str, symbol: str) -> Response:
    """A symbol's data faults. Finding them reads its whole history, so the chart does not wait for them."""
    snapshot = state_of(request).snapshot(name)
    return json_answer(candles.symbol_faults(snapshot, *snapshot.by_symbol.spelled(symbol)), snapshot)


@router.get("/datasets/{name}/bar")
def one_bar(request: Request, name: str, symbol: str, time: str, horizon: int = 5) -> Response:
    """All that a model can get at one bar."""
    snapshot = state_of(request).snapshot(name)
    (symbol,) = snapshot.by_symbol.spelled(symbol)
    details = bar_details(snapshot, symbol, time, horizon)
    return page(request, "bar", snapshot=snapshot, symbol=symbol, horizon=horizon, **details)


@router.get("/datasets/{name}/bar.png")
def bar_picture(request: Request, name: str, symbol: str, time: str) -> Response:
    """The picture that `featurestore show` draws."""
    state = state_of(request)
    with state.heavy:
        state.snapshot(name).show(symbol, time).save(png := io.BytesIO(), "PNG")
    return Response(png.getvalue(), media_type="image/png")


@router.get("/datasets/{name}/texts")
def browse_texts(
    request: Request, name: str, table: str = "", search: str = "", symbol: str = "", offset: Offset = 0
) -> Response:
    """Prompts with their replies and costs, or events."""
    snapshot = state_of(request).snapshot(name)
    reader, tables = snapshot.by_symbol, texts.text_tables(snapshot.manifest)
    if table and table not in tables:
        raise unknown("table of texts", table, tables, snapshot.manifest.ref)
    found: dict[str, Any] = {}
    if table := table or next(iter(tables), ""):
        found["rows"] = texts.browse(snapshot, table, search, reader.spelled(symbol)[0] if symbol else None, offset)
        found["of_bars"] = snapshot.manifest.reaches_bars(table)
        if "server" in snapshot.manifest.table(table).lineage:
            found["spent"] = reader.remember(("spent", table), lambda: spending(snapshot, table, snapshot.store.cache))
    found |= {"table": table, "search": search, "symbol": symbol, "offset": offset}
    return page(request, "texts", snapshot=snapshot, tables=tables, **found)


@router.get("/datasets/{name}/nearest")
def nearest(request: Request, name: str, column: str, key: str) -> Response:
    """The texts or images that are nearest to one, by their vectors."""
    snapshot = state_of(request).snapshot(name)
    found = texts.nearest(snapshot, column, key)
    of_bars = snapshot.manifest.reaches_bars(snapshot.manifest.find(column, "vector", grain=None)[0])
    return page(request, "nearest", snapshot=snapshot, column=column, found=found, of_bars=of_bars)
