"""One build, from a request to a version.

1. Make the recipe's stages, so that a wrong name or an unusable encoder stops the build at once (plugins/context.py).
2. Lay the source's bars over the stored ones, outside the store (bars/ingest.py).
3. Take the dataset's lock, and write the bars that changed (bars/market_tables.py).
4. Compute the blocks that no earlier task has given (jobs/pipelines.py), on threads or a cluster (jobs/crew.py);
   then, in this process and so under one budget, the lookups (jobs/lookups.py).
5. Commit a manifest if anything differs, and replace the DuckDB catalog.
"""

import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime

import pyarrow as pa

from featurestore.builder import identity
from featurestore.builder.bars import market_tables
from featurestore.builder.bars.ingest import Market, ingest, read_stored
from featurestore.builder.bars.repair import repair_bars, sourced_parts
from featurestore.builder.bars.request import IngestRequest
from featurestore.builder.jobs.crew import WORKERS, Crew, hired
from featurestore.builder.jobs.lookups import build_lookup
from featurestore.builder.jobs.pipelines import build_pipelines
from featurestore.builder.jobs.workshop import Tools, Workshop
from featurestore.builder.plugins.context import Context
from featurestore.builder.plugins.lineage import lineage
from featurestore.builder.plugins.stages import Listing, Lookup, Pipeline, Stage
from featurestore.builder.report import Report, Stopwatch
from featurestore.builder.request import Request
from featurestore.errors import FeaturestoreError
from featurestore.hashing import hash_values
from featurestore.numeric import kernels
from featurestore.progress import Progress
from featurestore.store import locks, uses
from featurestore.store.catalog import write_catalog
from featurestore.store.history import changed_settings
from featurestore.store.integrity import intact_parts, mark_intact
from featurestore.store.manifest import KEYS, Manifest, Table
from featurestore.store.parts import write_part
from featurestore.store.task_cache import TaskCache
from featurestore.store.versions import CommitConflict, Store


def run_build(store: Store, request: Request, shown: Progress) -> Report | None:
    """None if another build of the dataset finished first, so that the request must be worked out again."""
    run, base, watch = request.run, request.base, Stopwatch(shown)
    fingerprint = request.fingerprint()
    hashes = identity.file_hashes(request.files())
    intact = intact_parts(store, base) if base else set()
    spool = run.cache / "downloads" / hash_values(store.root, request.name)
    with ThreadPoolExecutor(WORKERS) as pool, hired(run.scheduler, pool) as crew:
        base = None if run.reload else base
        damaged = base is not None and any(part.path not in intact for part in sourced_parts(base))
        stored = None if damaged else pool.submit(read_stored, store, base, run.cache)
        context = Context(request.recipe, store, run.cache, request.base, request.frozen, run.allowance, watch)
        context.replacing = run.replacing
        stages = context.stages()
        hashes |= identity.file_hashes(context.watched)
        pool.submit(kernels.warm_up)
        wanted = IngestRequest(request, spool, context.sources, context.needed_symbols, watch)
        if base and damaged:
            intact |= repair_bars(store, wanted, base, pool)
        market = ingest(wanted, stored.result() if stored else read_stored(store, base, run.cache))
        _require_inputs(context, stages, market)
        with locks.building(store, request.name, watch) as lock:
            if store.head(request.name) != request.head or (base and base.version not in store.versions(base.name)):
                return None
            store.create()
            with watch.stage("bars"):
                tables = market_tables.write_market(
                    store, market, request.recipe, base.table("bars").parts if base else (), pool
                )
                market.series.clear()
                pa.default_memory_pool().release_unused()
            draft = _manifest(request, context, stages, market, tables | _begun(store, context, stages))
            problems = _complete(draft, TaskCache(store, intact), context, stages, crew, watch)
            with watch.stage("commit"):
                lock.confirm()
                if (report := _commit(store, request, draft)) is None:
                    return None
            report.seconds, report.notes, report.problems = (
                watch.seconds,
                market.notes,
                market.problems + problems,
            )
            report.notes += _losses(request, report.manifest)
            if market.repeatable and not report.problems:
                identity.settle(store, report.manifest, fingerprint, hashes)
    if run.fetch and not market.problems:
        shutil.rmtree(spool, ignore_errors=True)
    return report


def _require_inputs(context: Context, stages: list[Stage], market: Market) -> None:
    for symbol in context.needed_symbols - market.series.keys():
        raise FeaturestoreError(f"A formula reads {symbol}, which has no bars; give a --source that has them.")
    if context.needs_sectors and not market.sectors:
        raise FeaturestoreError("A formula works within sectors, and the dataset has none; give --sectors FILE.")
    for stage in stages:
        if isinstance(stage, Listing):
            stage.check(set(market.series))


def _begun(store: Store, context: Context, stages: list[Stage]) -> dict[str, Table]:
    """Each stage's table: whole if its rows are given, and else with no parts yet."""
    tables = {}
    for stage in stages:
        parts = (write_part(store, stage.table, stage.rows),) if isinstance(stage, Listing) else ()
        keys = stage.keys if isinstance(stage, Listing) else (stage.key,) if isinstance(stage, Lookup) else KEYS
        source = stage.source if isinstance(stage, Lookup) else None
        tables[stage.table] = Table(tuple(stage.columns), parts, keys, lineage(stage, context), source)
    return tables


def _complete(
    draft: Manifest, journal: TaskCache, context: Context, stages: list[Stage], crew: Crew, watch: Stopwatch
) -> list[str]:
    """Give the draft's tables their parts. Returns why any is incomplete."""
    tables, tools = draft.tables, Tools({s.table: s for s in stages if isinstance(s, Pipeline)}, context.feature)
    built, busy = build_pipelines(Workshop(journal.store, draft, tools), crew, journal, context.needed_symbols, watch)
    tables |= {name: replace(tables[name], parts=tuple(parts)) for name, parts in built.items()}
    elapsed = watch.seconds.pop("features")
    watch.seconds |= {name: elapsed * share / busy.total() for name, share in busy.items()}
    problems = []
    for stage in stages:
        if isinstance(stage, Lookup):
            facts = tables[stage.table].lineage
            same = context.previous and context.lineage(stage.table).get("meaning") == facts["meaning"]
            earlier = context.previous.table(stage.table).parts if context.previous and same else ()
            sound = [part for part in earlier if part.path in journal.intact]
            parts, problem = build_lookup(journal, stage, facts["identity"], tables[stage.source].parts, sound)
            tables[stage.table] = replace(tables[stage.table], parts=tuple(parts))
            problems += [problem] if problem else []
    return problems


def _manifest(
    request: Request, context: Context, stages: list[Stage], market: Market, tables: dict[str, Table]
) -> Manifest:
    return Manifest(
        name=request.name,
        version=request.head.version + 1 if request.head else 1,
        created="",
        origin=request.base.ref if request.base and request.base is not request.head else None,
        recipe=request.recipe.settings(),
        market=market.facts,
        files=context.files | context.plugin_code,
        caveats=(*market_tables.caveats(market), *(caveat for stage in stages for caveat in stage.caveats)),
        views={name: view for stage in stages for name, view in stage.views.items()},
        tables=tables,
    )


def _commit(store: Store, request: Request, manifest: Manifest) -> Report | None:
    head, base = request.head, request.base
    if head and head.content() == manifest.content():
        report = Report(head)
    else:
        manifest = replace(manifest, created=datetime.now(UTC).isoformat(timespec="seconds"))
        try:
            store.commit(manifest)
        except CommitConflict:
            return None
        uses.keep_up(store, manifest.name, manifest.version)
        report = Report(manifest, True, changed_settings(base.recipe, manifest.recipe) if base else {})
    mark_intact(store, request.name)
    write_catalog(store, report.manifest)
    return report


def _losses(request: Request, manifest: Manifest) -> list[str]:
    head = request.head
    if head is None or (lost := head.table("bars").rows - manifest.table("bars").rows) <= 0:
        return []
    return [
        f"This version has {lost:,} bars fewer; `featurestore build --from {head.ref} --name {head.name}` undoes that."
    ]
