"""One build, from a request to a version.

1. Plan the graph of tables, so that a cycle, a wrong name or an unusable encoder stops the build at once (graph/).
2. Lay the sources' bars over the stored ones, outside the store (bars/).
3. Take the dataset's lock, and write the bars that changed and the static tables (draft.py).
4. Build the other tables level by level, computing only what no earlier task has given (schedule.py, jobs/).
5. Commit a manifest if anything differs, replace the DuckDB catalog, and delete the outdated checkpoints.
"""

import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime

from featurestore.builder import identity
from featurestore.builder.bars.series import summaries_key
from featurestore.builder.draft import read_inputs, write_draft
from featurestore.builder.first_run import precompiling
from featurestore.builder.jobs.runner import WORKERS, open_executor
from featurestore.builder.jobs.worker import WorkerContext
from featurestore.builder.report import Report, Stopwatch
from featurestore.builder.request import Request
from featurestore.builder.schedule import Schedule
from featurestore.hashing import hash_values
from featurestore.progress import Progress
from featurestore.store import locks, uses
from featurestore.store.catalog import write_catalog
from featurestore.store.checkpoints import Checkpoints
from featurestore.store.history import changed_settings
from featurestore.store.integrity import mark_intact
from featurestore.store.manifest import Manifest
from featurestore.store.task_cache import TaskCache
from featurestore.store.versions import CommitConflict, Store


def run_build(store: Store, request: Request, shown: Progress) -> Report | None:
    """Build a version. Give None if another build of the dataset finished first, so the request must be made anew."""
    run, watch, fingerprint = request.run, Stopwatch(shown), request.fingerprint()
    downloads = run.cache / "downloads" / hash_values(store.root, request.name)  # An interrupted one goes on from here.
    with precompiling(), ThreadPoolExecutor(WORKERS) as pool, open_executor(run.scheduler, pool) as runner:
        inputs = read_inputs(store, request, downloads, pool, watch)
        market, base = inputs.market, inputs.base
        with locks.building(store, request.name, watch) as lock:
            if store.head(request.name) != request.head or (base and base.version not in store.versions(base.name)):
                return None
            store.create()
            with watch.stage("bars"):
                draft = write_draft(store, request, inputs, pool)
            task_cache = TaskCache.after(store, request.base, inputs.intact)
            schedule = Schedule(WorkerContext(store, draft, inputs.graph), runner, task_cache, watch)
            problems = _complete(schedule)
            with watch.stage("commit"):
                lock.confirm()
                if (report := _commit(store, request, draft)) is None:
                    return None
                task_cache.note_build(request.name, schedule.finished)
                summaries = summaries_key(draft.table("bars").parts)
                Checkpoints(store, request.name).keep_only({summaries, *schedule.checkpoints})
            report.seconds, report.problems = watch.seconds, [*market.problems, *problems]
            report.sources = inputs.market.sources
            report.notes = [*inputs.notes, *schedule.notes(), *_losses(request, report.manifest)]
            if market.repeatable and not report.problems:
                identity.settle(store, report.manifest, fingerprint, inputs.file_hashes, _libraries(draft))
    if run.fetch and not market.problems:
        shutil.rmtree(downloads, ignore_errors=True)
    return report


def _complete(schedule: Schedule) -> list[str]:
    schedule.build_all()
    return schedule.problems


def _libraries(draft: Manifest) -> set[str]:
    return {name for table in draft.tables.values() for name in table.lineage.get("libraries", ())}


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
