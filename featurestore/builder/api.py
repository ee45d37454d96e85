"""`fs.build`. A build with nothing to do ends here, before any heavy library is imported."""

import datetime
from collections.abc import Mapping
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
    """The version that a build left, with its `report`."""

    def __init__(self, store: Store, report: Report) -> None:
        super().__init__(store, report.manifest)
        self.report = report


def build(
    recipe: str | Path | Mapping[str, Any] | None = None,
    *,
    store: Location = None,
    cache: Location = None,
    origin: str | None = None,
    end: str | datetime.date | None = None,
    budget: float | None = None,
    max_calls: int | None = None,
    batch: bool = False,
    reload: bool = False,
    require_fresh: bool = False,
    fetch: bool = True,
    replacing: str | None = None,
    scheduler: str | None = None,
    progress: Progress = SILENT,
    **settings: Any,
) -> Built:
    """Create or update a dataset, as `featurestore build` does, and open the result.

    `settings` are recipe keys and `name`; `source` may be a DataFrame. `origin` is the command's `--from`.
    Without `fetch`, the source is not read. `replacing` names added data whose stored rows are dropped.
    `scheduler` is the address of a Dask cluster that computes the features.
    Raises IncompleteBuild if a version was kept but some symbols or replies are still missing.

        fs.build(universe="AAPL,MSFT", source="bars.csv", pipelines=["indicators"], indicators={"add": ["cci_14"]})
    """
    frame = settings["source"] if hasattr(settings.get("source"), "columns") else None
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
    )
    opened, report = Store.open(store, cache), None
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
    file: str | Path | None = None,
    *,
    replace: bool = False,
    remove: bool = False,
    at: str | None = None,
    encoder: str | None = None,
    store: Location = None,
    cache: Location = None,
    progress: Progress = SILENT,
    **settings: Any,
) -> Built:
    """Bring a file of your own into a dataset, as `featurestore add` does. The bars are left as they are.

    `settings` are the keys of a recipe's `[data.NAME]`: known_at, tz, max_age, market_wide, text, period.
    With `replace` the file's rows take the place of the stored ones, and `remove` drops the table.
    """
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


def _nothing_to_do(store: Store, request: Request) -> bool:
    head, run = request.head, request.run
    if head is None or request.base is not head or run.reload or run.replacing or run.frame is not None:
        return False
    sound = {part.path for part in head.parts()}
    return identity.is_settled(store, head, request.fingerprint()) and intact_parts(store, head) == sound
