"""`build`."""

import re
import shlex
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

import featurestore as fs
from featurestore.cli import options
from featurestore.cli.options import text
from featurestore.cli.output import ProgressBars, print_table
from featurestore.formatting import counted, size

if TYPE_CHECKING:
    from featurestore.builder.api import Built
    from featurestore.builder.report import BuildPlan, Report

app = typer.Typer()


@app.command()
def build(
    recipe: Annotated[
        str | None, typer.Argument(help="A TOML file, or a shipped recipe's name.", show_default=False)
    ] = None,
    universe: Annotated[
        str | None, text("sp500, djia, sse50, csi300, csi500, demo, all, or AAPL,MSFT.", "NAME")
    ] = None,
    source: Annotated[
        list[str] | None, text("yahoo, tushare, or a file, folder or pattern; repeat it for more.", "SOURCE")
    ] = None,
    members: Annotated[str | None, text("Membership intervals: symbol, start, end.", "FILE")] = None,
    sectors: Annotated[str | None, text("Each symbol's sector.", "FILE")] = None,
    renames: Annotated[str | None, text("Ticker changes: date, old, new.", "FILE")] = None,
    top: Annotated[int | None, text("Keep each month's N most traded members.", "N")] = None,
    start: Annotated[str | None, text("The first date.", "DATE")] = None,
    end: Annotated[str | None, text("The last date, for this run only.", "DATE")] = None,
    interval: Annotated[str | None, text("1mo, 1w, 1d, 1h, 30m, 15m, 5m or 1m. [default: the source's]")] = None,
    calendar: Annotated[str | None, text("XNYS, XSHG, 24/7, weekdays, or another exchange's code.", "NAME")] = None,
    columns: Annotated[str | None, text("A file's columns: date,open,high,... or close=Last,date=Day.")] = None,
    date_format: Annotated[str | None, text("A file's dates, such as %d/%m/%Y.", "FORMAT")] = None,
    decimal: Annotated[str | None, text("A file's decimal mark.", ".|,")] = None,
    tz: Annotated[str | None, text("The zone of a file's times. [default: the exchange's]", "ZONE")] = None,
    stamp: Annotated[str | None, text("Which end of a bar a file's times mark.", "start|end")] = None,
    series: Annotated[str | None, text("Whether a source's values may be zero or negative.", "price|rate")] = None,
    keep_columns: Annotated[
        str | None, text("A file's other columns to keep as features: pe,cap=Mkt Cap.", "LIST")
    ] = None,
    pipelines: Annotated[
        str | None, text("[default: indicators,visibility,charts,analyses,embeddings]", "LIST")
    ] = None,
    formula: Annotated[list[str] | None, text("Add a formula; repeat it for more.", "NAME=FORMULA")] = None,
    dialect: Annotated[str | None, text("How the formulas are spelled: native or alpha101.", "NAME")] = None,
    plugins: Annotated[str | None, text("Python files or installed plug-ins.", "LIST")] = None,
    llm: options.Llm = None,
    llm_url: options.LlmUrl = None,
    llm_key_env: options.LlmKeyEnv = None,
    prompt: options.Prompt = None,
    budget: options.Budget = None,
    max_calls: options.MaxCalls = None,
    batch: options.Batch = False,
    encoder: Annotated[str | None, text("A Hugging Face model or folder. [default: ProsusAI/finbert]", "NAME")] = None,
    name: Annotated[str | None, text("The dataset's name. [default: the universe]", "NAME", "--name")] = None,
    origin: Annotated[
        str | None, text("Start from this version's recipe and frozen bars.", "NAME@VERSION", "--from")
    ] = None,
    reload: Annotated[bool, typer.Option("--reload", help="Replace the stored bars with the source's.")] = False,
    no_fetch: Annotated[bool, typer.Option("--no-fetch", help="Keep the stored bars, and read no source.")] = False,
    require_fresh: Annotated[
        bool, typer.Option("--require-fresh", help="Fail if the latest session is missing.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would be computed, why, and at what cost; store nothing.")
    ] = False,
    scheduler: Annotated[str | None, text("Compute the features on this Dask cluster.", "ADDRESS")] = None,
    store: options.Store = None,
    cache: options.Cache = None,
) -> None:
    """Create or update a dataset.

    It remembers its recipe: flags amend it, and an empty value clears a key.
    """
    arguments = dict(locals())
    arguments["source"] = source or None
    arguments["fetch"] = not arguments.pop("no_fetch")
    if given := arguments.pop("formula"):
        if not all(re.match(r"\s*\w+\s*=(?!=)", item) for item in given):
            raise fs.FeaturestoreError("--formula needs a name, as in 'mom=close / ref(close, 21)'.")
        arguments["formulas"] = {
            name.strip(): text.strip() for name, _, text in (item.partition("=") for item in given)
        }
    if dry_run:
        print_plan(fs.build(**arguments, progress=ProgressBars()))  # type: ignore[arg-type]
    else:
        _run(lambda: fs.build(**arguments, progress=ProgressBars()), store)


@app.command()
def add(
    name: Annotated[str, typer.Argument(help="The table's name, such as earnings.")],
    file: Annotated[str | None, typer.Argument(help="CSV, Parquet or xlsx, with a symbol column.")] = None,
    known_at: Annotated[str | None, text("The column that says when each row became known.", "COLUMN")] = None,
    tz: Annotated[str | None, text("The zone of those times. [default: the exchange's]", "ZONE")] = None,
    max_age: Annotated[str | None, text("How long a value holds, such as 120D. [default: for ever]", "AGE")] = None,
    market_wide: Annotated[bool | None, typer.Option("--market-wide", help="The rows hold for every symbol.")] = None,
    text_column: Annotated[str | None, text("A column of text to embed.", "COLUMN", "--text")] = None,
    period: Annotated[str | None, text("The column that says which period a row is about.", "COLUMN")] = None,
    date_format: Annotated[str | None, text("The file's dates, such as %d/%m/%Y.", "FORMAT")] = None,
    decimal: Annotated[str | None, text("The file's decimal mark.", ".|,")] = None,
    unit: Annotated[
        list[str] | None,
        text("A column's unit: per-share, shares, money, none, adjusted-per-share or adjusted-shares.", "COLUMN=UNIT"),
    ] = None,
    year_to_date: Annotated[bool | None, typer.Option("--year-to-date", help="Values are sums since January.")] = None,
    format: Annotated[str | None, text("Fundamentals: sec, tushare or tushare-daily.", "NAME")] = None,
    tag: Annotated[list[str] | None, text("With --format sec, one more XBRL tag.", "TAG")] = None,
    encoder: Annotated[str | None, text("The dataset's encoder. [default: ProsusAI/finbert]", "NAME")] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Drop the stored rows that the file lacks.")] = False,
    remove: Annotated[bool, typer.Option("--remove", help="Drop the table.")] = False,
    at: options.At = None,
    store: options.Store = None,
    cache: options.Cache = None,
) -> None:
    """Bring your own data into a dataset, joined as of when each row was known."""
    arguments = dict(locals())
    arguments["text"], arguments["tags"] = arguments.pop("text_column"), arguments.pop("tag") or None
    pairs = [given.rpartition("=") for given in arguments.pop("unit") or ()]
    arguments["units"] = {column: value for column, _, value in pairs} or None
    _run(lambda: fs.add(**arguments, progress=ProgressBars()), store)


def _run(action: "Callable[[], Built]", store: str | None) -> None:
    started = time.perf_counter()
    try:
        summarise(action().report, store, started)
    except fs.IncompleteBuild as error:
        summarise(error.report, store, started)
        raise


def print_plan(plan: "BuildPlan") -> None:
    """Print what a build would compute, why, and what it would cost."""
    print(*(f"{note}\n" for note in plan.notes), sep="", end="")
    print(f"A build of {plan.name} would compute:\n")
    rows = []
    for table in plan.tables:
        cost = f"{counted(table.calls, 'call' if table.paid else 'new input')}" if table.calls else ""
        if table.paid and table.calls:
            cost += ", price unknown" if table.dollars is None else f", about ${table.dollars:,.4f}"
        rows.append((table.table, "?" if table.rows is None else table.rows, table.why, cost))
    print_table(("table", "rows", "why", "cost"), rows)
    paid = [table for table in plan.tables if table.paid and table.calls]
    later = [table.table for table in plan.tables if table.paid and table.rows is None]
    total = counted(sum(table.calls or 0 for table in paid), "LLM call")
    if all(table.dollars is not None for table in paid):
        likely, most = sum(table.dollars or 0 for table in paid), sum(table.most_dollars or 0 for table in paid)
        total += f", about ${likely:,.4f} and at most ${most:,.4f}" if paid else ", $0"
    print(f"\nCost: {total}.", *(f"{name} adds up to one call a bar, once its inputs have come." for name in later))
    print("Nothing was stored or paid for.")


def summarise(report: "Report", store: str | None, started: float) -> None:
    """Print what a build did, and what to try next."""
    manifest, market = report.manifest, report.manifest.market
    for key, (old, new) in report.amendments.items():
        print(f"Recipe: {key} {'unset' if old is None else old} -> {'unset' if new is None else new}")
    for note in (*report.sources, *report.notes):
        print(note)
    if not report.new:
        print(f"{manifest.ref} is {'unchanged' if report.problems else 'up to date'}, to {market['last_date']}.")
        return
    print(
        f"Built {manifest.ref} in {time.perf_counter() - started:.1f} s: {counted(market['symbols'], 'symbol')}, "
        f"{market['interval']} bars on the {market['calendar']} calendar, "
        f"{market['first_date']} to {market['last_date']}.\n"
    )
    shown = {view.table: name for name, view in manifest.views.items()}
    tables = [(shown.get(name, name), table.rows, size(table.bytes)) for name, table in manifest.tables.items()]
    print_table(("table", "rows", "size"), tables, right=["size"])
    print(
        "\nTime: "
        + ", ".join(f"{shown.get(stage, stage)} {seconds:.1f} s" for stage, seconds in report.seconds.items())
    )
    for caveat in manifest.caveats:
        if manifest.version == 1 or caveat.startswith("Members"):
            print(f"Caveat: {caveat}")
    where = f" --at {shlex.quote(manifest.name)}" + (f" --store {shlex.quote(store)}" if store else "")
    print(f"\nNext:\n  featurestore info{where}")
    print(f"  featurestore show {shlex.quote(market['example'])} {market['last_date']}{where}")
    print(
        f'  featurestore sql "SELECT * FROM {next(iter(manifest.views or ["bars"]))} ORDER BY time DESC LIMIT 5"{where}'
    )
    print(f"  featurestore check {'leaks' if manifest.recipe['plugins'] else 'data'}{where}")
