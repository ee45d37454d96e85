"""The pages that compute something: a formula's tear sheet, SQL, and the comparisons and reports of runs."""

import re
import tempfile
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse
from markupsafe import Markup

from featurestore.errors import FeaturestoreError
from featurestore.evaluation.comparison import compare
from featurestore.evaluation.records import Run
from featurestore.evaluation.run_list import MAIN_METRICS, runs
from featurestore.pipelines.formulas.direct import Calculator
from featurestore.pipelines.formulas.syntax import cleaned
from featurestore.reports.api import report
from featurestore.research import tear_sheet
from featurestore.research.screening import factors
from featurestore.server.answers import Format, rows_of, table_answer
from featurestore.server.rendering import page
from featurestore.server.state import split_names, state_of
from featurestore.snapshot import Snapshot

PREVIEW_ROWS = 200
MOST_HORIZONS = 6
POSITION = re.compile(r"at character (\d+)")
router = APIRouter()


@router.get("/datasets/{name}/formula")
def formula_sheet(
    request: Request, name: str, formula: str = "", horizons: str = "1,5,21", dialect: str = ""
) -> Response:
    """A formula's tear sheet, or its error with the place marked."""
    state, found = state_of(request), dict[str, Any]()
    snapshot = state.snapshot(name)
    try:
        if formula.strip():
            ahead = split_names(horizons) or []
            if not 0 < len(ahead) <= MOST_HORIZONS or not all(map(str.isdecimal, ahead)):
                raise FeaturestoreError(f"Give up to {MOST_HORIZONS} horizons as whole numbers of bars, as in 1,5,21.")
            with state.heavy:
                Calculator(snapshot.index).parse({"typed": formula}, dialect or None)
                # In brackets, the text cannot be taken for the name of a file, which `factors` would read.
                named = {"formula": f"({formula})"}
                screen = factors(named, snapshot, list(map(int, ahead)), dialect=dialect or None)
            found["sheet"] = Markup(tear_sheet.fragment(screen))  # Its own template has escaped it.
    except FeaturestoreError as error:
        found["error"] = str(error).partition("): ")[2] if POSITION.search(str(error)) else str(error)
        found["marked"] = _marked(cleaned(formula), str(error))
    given = {"formula": formula, "horizons": horizons, "dialect": dialect}
    return page(request, "formula", status=400 if "error" in found else 200, snapshot=snapshot, **given, **found)


def _marked(source: str, message: str) -> tuple[str, str, str] | None:
    """Cut a formula into the text before the place that an error names, the word at that place, and the rest."""
    if not (position := POSITION.search(message)):
        return None
    start = int(position[1]) - 1
    word = re.match(r"[\w.]+|.?", source[start:])
    assert word
    return source[:start], word[0] or " ", source[start + word.end() :]


@router.get("/datasets/{name}/sql")
def sql(
    request: Request, name: str, query: str = "", wanted: Annotated[Format | None, Query(alias="format")] = None
) -> Response:
    """A query's first rows, or with `format` all of them as a file."""
    state, found = state_of(request), dict[str, Any]()
    snapshot = state.snapshot(name)
    try:
        if wanted:
            return table_answer(state.sql.run(snapshot, query), snapshot, request, wanted)
        if query.strip():
            table = state.sql.run(snapshot, query, PREVIEW_ROWS + 1)
            found = {"names": table.column_names, "rows": rows_of(table[:PREVIEW_ROWS])}
            found["more"] = len(table) > PREVIEW_ROWS
    except FeaturestoreError as error:
        found["error"] = str(error)
    return page(request, "sql", status=400 if "error" in found else 200, snapshot=snapshot, query=query, **found)


@router.get("/runs")
def list_runs(request: Request, run: Annotated[list[str] | None, Query()] = None, baseline: str = "") -> Response:
    """The runs, and a comparison of the chosen ones with a baseline."""
    state, found = state_of(request), dict[str, Any]()
    chosen = list(dict.fromkeys(filter(None, [baseline, *(run or ())])))
    try:
        if chosen:
            with state.heavy:
                found["compared"] = compare(
                    list(map(state.run, chosen)), store=state.store.root, cache=state.store.cache
                )
    except FeaturestoreError as error:
        found["error"] = str(error)
    listed = runs(store=state.store.root).to_dict("records")
    status = 400 if "error" in found else 200
    return page(request, "runs", status=status, runs=listed, metrics=MAIN_METRICS, chosen=chosen, **found)


@router.get("/runs/{run}/report")
def run_report(request: Request, run: str) -> Response:
    """The page that `featurestore report` writes about a run."""
    return _report(request, state_of(request).run(run))


@router.get("/datasets/{name}/report")
def dataset_report(request: Request, name: str) -> Response:
    """The page that `featurestore report` writes about a version."""
    return _report(request, state_of(request).snapshot(name))


def _report(request: Request, subject: Run | Snapshot) -> Response:
    state = state_of(request)
    with state.heavy, tempfile.TemporaryDirectory() as folder:
        written = report(subject, Path(folder) / "report.html", store=state.store.root, cache=state.store.cache)
        return HTMLResponse(written.read_bytes())
