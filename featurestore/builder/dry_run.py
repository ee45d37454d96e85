"""`build --dry-run`: what a build would compute, why, and what it would cost.

It follows a real build, but writes to a temporary folder. It computes only the free tables whose values a later table
reads, since prompts must be written to be counted. No costly step is run.
"""

import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import pyarrow as pa

from featurestore.builder.draft import read_inputs, write_draft
from featurestore.builder.jobs.runner import WORKERS, TaskRunner
from featurestore.builder.jobs.worker import WorkerContext
from featurestore.builder.plugins.stages import Cost, Lookup, Pipeline
from featurestore.builder.report import BuildPlan, Stopwatch, TablePlan
from featurestore.builder.request import Request
from featurestore.builder.schedule import Schedule
from featurestore.progress import Progress
from featurestore.store.backend import Backend
from featurestore.store.folder import Folder
from featurestore.store.manifest import Manifest
from featurestore.store.task_cache import TaskCache
from featurestore.store.versions import Store

# The keys of a table's lineage that every table has, and what a change to each means. Other keys are options.
REASONS = {
    "code": "its code changed",
    "inputs": "a feature that it reads changed",
    "plug-ins": "plug-in code changed",
    "libraries": "a library changed",
    "files": "a file that it reads changed",
}
BOOKKEEPING = {"identity", "meaning", "version", "reads", "pipeline", "vwap", "incomplete_from"}


class _Overlay:
    """A store's files under a scratch folder. Every write goes to the folder."""

    def __init__(self, real: Backend, scratch: Folder) -> None:
        self._real, self._scratch = real, scratch
        self.write, self.delete, self.lock = scratch.write, scratch.delete, scratch.lock

    def __getattr__(self, name: str) -> Any:
        if name not in ("read", "stat", "open", "address"):
            return getattr(self._real, name)
        return lambda key, *rest: getattr(self._scratch if self._scratch.stat(key) else self._real, name)(key, *rest)

    def names(self, folder: str) -> list[str]:
        return sorted({*self._real.names(folder), *self._scratch.names(folder)})


def plan_build(real: Store, request: Request, shown: Progress) -> BuildPlan:
    """Work out what `run_build` would do."""
    watch = Stopwatch(shown)
    with tempfile.TemporaryDirectory(prefix="featurestore-") as folder, ThreadPoolExecutor(WORKERS) as pool:
        store = replace(real, files=cast(Backend, _Overlay(real.files, Folder(folder))))
        inputs = read_inputs(store, request, Path(folder, "downloads"), pool, watch)
        draft, graph = write_draft(store, request, inputs, pool), inputs.graph
        worker = WorkerContext(store, draft, graph)
        schedule = Schedule(
            worker, TaskRunner(pool, WORKERS), TaskCache.after(store, request.base, inputs.intact), watch
        )
        plans = {name: _given(name, draft, request.base) for name in ("bars", *inputs.given)}

        def why(table: str) -> str:
            return _why(table, draft, request.base, lambda other: other in plans and plans[other].rows != 0)

        for stage in (stage for level in graph.levels() for stage in level):
            table = stage.table
            if waiting := [read for read in graph.nodes[table].requires.tables if not draft.table(read).parts]:
                costly = isinstance(stage, Lookup) and stage.paid
                reason = f"{why(table)}; {'its cost' if costly else 'how much'} depends on {', '.join(waiting)}"
                plans[table] = TablePlan(table, None, reason, paid=costly)
            elif isinstance(stage, Pipeline):
                tasks = schedule.plan_tasks([table])
                rows = sum(task.block.rows for task, part in tasks.items() if part is None)
                plans[table] = TablePlan(table, rows, why(table) if rows else "up to date")
                if table in graph.requires.tables:
                    schedule.run_tasks(tasks)
            elif isinstance(stage, Lookup):
                job = schedule.plan_lookup(stage)
                cost = stage.estimate(pa.concat_tables(job.missing.values())) if job.missing else Cost(0)
                rows = sum(map(len, job.missing.values()))
                reason = why(table) if rows else "up to date"
                plans[table] = TablePlan(table, rows, reason, cost.new, cost.dollars, cost.most_dollars, stage.paid)
                if not cost.new and table in graph.requires.tables:
                    schedule.run_lookup(stage, job)
        return BuildPlan(
            request.name,
            tuple(plans.values()),
            (*inputs.market.sources, *inputs.notes, *schedule.notes(), *inputs.market.problems),
        )


def _given(table: str, draft: Manifest, base: Manifest | None) -> TablePlan:
    before = base.tables[table].parts if base and table in base.tables else ()
    rows = sum(part.rows for part in draft.table(table).parts if part.path not in {old.path for old in before})
    return TablePlan(table, rows, "up to date" if not rows else "its rows changed" if before else "new table")


def _why(table: str, draft: Manifest, base: Manifest | None, changes: Callable[[str], bool]) -> str:
    if base is None or table not in base.tables:
        return "new table"
    old, new = base.tables[table].lineage, draft.table(table).lineage
    differing = [key for key in old | new if key not in BOOKKEEPING and old.get(key) != new.get(key)]
    if "plug-ins" in differing:
        differing = [key for key in differing if key not in ("code", "inputs")]
    reasons = [REASONS.get(key, f"{key} changed") for key in differing]
    reasons += [f"{read} changed" for read in draft.table(table).reads if changes(read)]
    if not reasons and draft.table("members").parts != base.table("members").parts:
        return "the members changed"
    return ", ".join(reasons) or ("answers are missing" if "incomplete_from" in old else "no finished task is recorded")
