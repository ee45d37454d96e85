"""`fs.build`. A build with nothing to do ends here, before any heavy library is imported."""

import datetime
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from featurestore.builder import identity
from featurestore.builder.recipe import day, normalised, read_recipe
from featurestore.builder.report import IncompleteBuild, Report
from featurestore.builder.request import Request, Run, resolve
from featurestore.errors import unknown
from featurestore.llm.budget import Allowance
from featurestore.locations import Location, cache_folder, remember_cache
from featurestore.market.sources.paths import STORED
from featurestore.progress import SILENT, Progress
from featurestore.snapshot import Snapshot
from featurestore.store.catalog import write_catalog
from featurestore.store.integrity import intact_parts
from featurestore.store.versions import Store


class Built(Snapshot):
    """The version that a build left. `report` says whether it is new, what took how long, and what to know."""

    def __init__(self, store: Store, report: Report) -> None:
        super().__init__(store, report.manifest)
        self.report = report


Names = str | Sequence[str] | None
File = str | Path | None


def build(
    recipe: str | Path | Mapping[str, Any] | None = None,
    *,
    name: str | None = None,
    universe: Names = None,
    source: Any = None,
    members: File = None,
    sectors: File = None,
    start: str | datetime.date | None = None,
    end: str | datetime.date | None = None,
    interval: str | None = None,
    calendar: str | None = None,
    keep_columns: Names = None,
    pipelines: Names = None,
    plugins: Names = None,
    formulas: Mapping[str, str] | None = None,
    dialect: str | None = None,
    tables: Mapping[str, Any] | None = None,
    llm: str | None = None,
    prompt: File = None,
    encoder: File = None,
    budget: float | None = None,
    max_calls: int | None = None,
    batch: bool = False,
    origin: str | None = None,
    reload: bool = False,
    require_fresh: bool = False,
    fetch: bool = True,
    dry_run: bool = False,
    replacing: str | None = None,
    scheduler: str | None = None,
    store: Location = None,
    cache: Location = None,
    progress: Progress = SILENT,
    **recipe_keys: Any,
) -> "Built | Any":
    """Create or update a dataset, as `featurestore build` does, and open the result.

    The dataset remembers its recipe. Arguments amend it, and an empty string clears a key.

    Parameters
    ----------
    recipe : path, str or mapping, optional
        A TOML file, a shipped recipe's name, or the same as a dictionary.
    name : str, optional
        The dataset's name. By default, the universe.
    universe : str or list of str, optional
        An index such as `sp500`, `all`, or some symbols.
    source : str, path, list or DataFrame, optional
        Where the bars come from.
    members, sectors : path, optional
        Files of membership intervals, and of each symbol's sector.
    start, end : date, optional
        The first date, and the last date of this run.
    interval, calendar : str, optional
        The length of a bar, and the exchange's calendar. By default they are found from the source.
    keep_columns : str or list of str, optional
        A file's other columns to keep as features, each as `HEADER` or `NAME=HEADER`.
    pipelines, plugins : str or list of str, optional
        The pipelines to run under their own names, and the plug-ins to load.
    formulas : mapping, optional
        The recipe's `[formulas]`.
    dialect : {"native", "alpha101"}, optional
        How those formulas are spelled.
    tables : mapping, optional
        The recipe's `[tables.NAME]`, each with its `pipeline` and that pipeline's options.
    llm, prompt, encoder : str, optional
        The model and template of `[analyses]`, and the model of `[embeddings]`.
    budget, max_calls, batch
        What all LLM calls of this run may spend, in dollars and in calls, and whether to use the Batch API.
    origin : str, optional
        `NAME@VERSION` to start from, with its recipe and frozen bars. It is the command's `--from`.
    reload, require_fresh, fetch : bool
        Replace the stored bars; fail if the latest session is missing; read the source.
    dry_run : bool
        Only work out what would be computed, why, and at what cost. Nothing is stored or paid for.
    replacing : str, optional
        A table of added data whose stored rows are dropped.
    scheduler : str, optional
        The address of a Dask cluster that computes the tables.
    store, cache : path, optional
        Where the store and the cache are.
    progress : Progress, optional
        Where to report each stage. By default, nothing is printed.
    **recipe_keys
        Any other key of a recipe, such as `tz`, or a pipeline's options, such as `indicators={"add": ["cci_14"]}`.

    Returns
    -------
    Snapshot
        The version, with a `report`. With `dry_run`, a `BuildPlan` whose `tables` say what would be done.

    Raises
    ------
    IncompleteBuild
        If a version was kept, but some symbols or replies are still missing.

    Examples
    --------
    >>> build(universe="demo", pipelines=[], formulas={"gap": "open / ref(close, 1)"})  # doctest: +SKIP
    """
    settings = {
        "name": name, "universe": universe, "source": source, "members": members, "sectors": sectors, "start": start,
        "interval": interval, "calendar": calendar, "pipelines": pipelines, "plugins": plugins, "formulas": formulas,
        "tables": tables, "llm": llm, "prompt": prompt, "encoder": encoder, "dialect": dialect,
        "keep_columns": keep_columns, **recipe_keys,
    }  # fmt: skip
    frame = source if _is_frame(source) else None
    settings, event_frames = _without_frames(settings)
    flags = normalised(settings if frame is None else settings | {"source": STORED})
    file = normalised(recipe) if isinstance(recipe, Mapping) else read_recipe(recipe) if recipe else {}
    allowance = Allowance.of(budget, max_calls, batch)
    run = Run(
        cache_folder(cache, store),
        day(end, "--end") if end else None,
        allowance,
        reload,
        fetch,
        frame,
        replacing,
        scheduler,
        event_frames,
    )
    opened, report = Store.open(store, cache), None
    if dry_run:
        from featurestore.builder.dry_run import plan_build

        return plan_build(opened, resolve(opened, file, flags, origin, run), progress)
    while report is None:
        request = resolve(opened, file, flags, origin, run)
        if request.head and _nothing_to_do(opened, request):
            write_catalog(opened, request.head)
            report = Report(request.head)
        else:
            from featurestore.builder.engine import run_build

            report = run_build(opened, request, progress)
    if allowance:
        remember_cache(cache, store)
    if fetch and not origin:
        (report.problems if require_fresh else report.notes).extend(request.gone())
    if require_fresh:
        from featurestore.market.freshness import staleness

        report.problems += staleness(report.manifest.market)
    if report.problems:
        raise IncompleteBuild(report)
    return Built(opened, report)


def add(
    name: str,
    file: Any = None,
    *,
    known_at: str | None = None,
    tz: str | None = None,
    max_age: str | None = None,
    market_wide: bool | None = None,
    text: str | None = None,
    period: str | None = None,
    date_format: str | None = None,
    decimal: str | None = None,
    units: Mapping[str, str] | None = None,
    year_to_date: bool | None = None,
    format: str | None = None,
    tags: Sequence[str] | None = None,
    replace: bool = False,
    remove: bool = False,
    at: str | None = None,
    encoder: str | None = None,
    store: Location = None,
    cache: Location = None,
    progress: Progress = SILENT,
) -> Built:
    """Bring data of your own into a dataset, as `featurestore add` does. The bars are left as they are.

    Parameters
    ----------
    name : str
        The table's name.
    file : path or DataFrame, optional
        The rows. Later builds read a file again; a DataFrame's rows are stored once.
    known_at : str
        The column that says when each row became known. Like the other options, it is remembered.
    tz : str, optional
        The zone of times that name none. By default, that of the symbol's exchange.
    max_age : str, optional
        How long a value holds, such as `120D`. By default, for ever.
    market_wide : bool, optional
        Whether the rows hold for every symbol.
    text, period : str, optional
        A column of text to embed, and a column that says which period a row is about.
    date_format, decimal : str, optional
        How the file writes dates, and its decimal mark.
    units : mapping, optional
        The unit of each column whose name does not show it: `per-share`, `shares`, `money` or `none`. Values that
        allow for the same splits as the source's prices are `adjusted-per-share` or `adjusted-shares`.
    year_to_date : bool, optional
        Whether the values are sums since the first of January, from which quarters are derived.
    format : {"sec", "tushare", "tushare-daily"}, optional
        Fundamentals. For `sec`, `file` is a folder of companyfacts files; without one they are downloaded.
    tags : sequence of str, optional
        XBRL tags to add to the SEC's standard items.
    replace, remove : bool
        Drop the stored rows that the file lacks; drop the whole table.
    at : str, optional
        The dataset. By default, the only one.
    encoder : str, optional
        The dataset's text encoder.
    store, cache : path, optional
        Where the store and the cache are.
    progress : Progress, optional
        Where to report each stage. By default, nothing is printed.

    Returns
    -------
    Snapshot
        The new version, with a `report`.

    Examples
    --------
    >>> add("earnings", "earnings.csv", known_at="announced", max_age="120D")  # doctest: +SKIP
    """
    settings = {
        "known_at": known_at, "tz": tz, "max_age": max_age, "market_wide": market_wide, "text": text, "period": period,
        "date_format": date_format, "decimal": decimal, "units": units, "year_to_date": year_to_date,
        "format": format, "tags": tags and list(tags),
    }  # fmt: skip
    opened = Store.open(store, cache)
    dataset = opened.dataset(at)
    if remove and name not in (added := opened.resolve(dataset).recipe.get("data", {})):
        raise unknown("data", name, added, dataset)
    data = {name: "" if remove else {"file": file, **settings}}
    return build(
        name=dataset,
        data=data,
        encoder=encoder,
        fetch=False,
        replacing=name if replace else None,
        store=store,
        cache=cache,
        progress=progress,
    )


def _is_frame(value: object) -> bool:
    return hasattr(value, "columns")


def _without_frames(settings: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Take out the DataFrames that were given as own data's files, which a recipe cannot remember."""
    if not isinstance(data := settings.get("data"), Mapping):
        return settings, {}
    tables = {name: table for name, table in data.items() if isinstance(table, Mapping)}
    frames = {name: table["file"] for name, table in tables.items() if _is_frame(table.get("file"))}
    return settings | {"data": {**data, **{name: {**data[name], "file": ""} for name in frames}}}, frames


def _nothing_to_do(store: Store, request: Request) -> bool:
    head, run = request.head, request.run
    if (
        head is None
        or request.base is not head
        or run.reload
        or run.replacing
        or run.event_frames
        or run.frame is not None
    ):
        return False
    sound = {part.path for part in head.parts()}
    return identity.is_settled(store, head, request.fingerprint()) and intact_parts(store, head) == sound
