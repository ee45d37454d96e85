"""Building a graph's tables, level by level.

Pipelines run as jobs, on threads or on a cluster. Lookups run in this process, and so under one budget.
"""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby

from featurestore.builder.jobs.lookups import LookupJob
from featurestore.builder.jobs.patching import patch_tasks
from featurestore.builder.jobs.pipelines import run_tasks
from featurestore.builder.jobs.runner import TaskRunner
from featurestore.builder.jobs.tasks import Task, plan_tasks
from featurestore.builder.jobs.worker import WorkerContext
from featurestore.builder.leaks.quick import quick_probe
from featurestore.builder.plugins.costly import CostlyStep
from featurestore.builder.plugins.stages import Lookup, Pipeline
from featurestore.builder.report import Stopwatch
from featurestore.store.manifest import INCOMPLETE, Part
from featurestore.store.parts import read_parts
from featurestore.store.task_cache import TaskCache


@dataclass
class Schedule:
    """Fills in the parts of `worker.draft`. `problems` say why any table is incomplete.

    For the next build, `finished` has each task's part by its key, and `checkpoints` the keys of those to keep.
    """

    worker: WorkerContext
    runner: TaskRunner
    task_cache: TaskCache
    watch: Stopwatch
    problems: list[str] = field(default_factory=list)
    finished: dict[str, Part] = field(default_factory=dict)
    checkpoints: set[str] = field(default_factory=set)

    def notes(self) -> list[str]:
        """Give what the finished tables have to tell the user."""
        store, draft = self.worker.store, self.worker.draft
        built = [stage for stage in self.worker.graph.stages if draft.table(stage.table).parts]
        return [
            note
            for stage in built
            for note in (*stage.notes, *stage.summary(partial(read_parts, store, draft.table(stage.table).parts)))
        ]

    def build_all(self) -> None:
        """Build every table, each after those that it reads."""
        for stages in self.worker.graph.levels():
            pipelines = [stage.table for stage in stages if isinstance(stage, Pipeline)]
            quick_probe(self.worker, self.task_cache, pipelines, self.watch)
            tasks = self.plan_tasks(pipelines)
            self.run_tasks(tasks | patch_tasks(self.worker, self.task_cache, tasks))
            for stage in stages:
                if isinstance(stage, Lookup):
                    self.run_lookup(stage, self.plan_lookup(stage))

    def plan_tasks(self, tables: Collection[str]) -> dict[Task, Part | None]:
        """List the tasks of some pipelines, with the parts that earlier builds left."""
        for table in tables:
            self._mark_incomplete(table)
        return plan_tasks(self.worker, self.task_cache, tables)

    def run_tasks(self, tasks: dict[Task, Part | None]) -> None:
        """Compute the tasks that have no part, and share the time out among their tables."""
        if not tasks:
            return
        built, busy, checkpoints = run_tasks(self.worker, self.runner, tasks, self.watch)
        self.checkpoints |= checkpoints
        self.finished |= {task.key: part for task, part in built.items()}
        for table, own in groupby(tasks, lambda task: task.table):
            self._set_parts(table, [built[task] for task in own])
        elapsed = self.watch.seconds.pop("tables")
        self.watch.seconds |= {table: elapsed * share / busy.total() for table, share in busy.items()}

    def plan_lookup(self, lookup: Lookup) -> LookupJob:
        """Find which of a lookup's keys are new. The previous version's rows count if they mean the same."""
        described, previous = self.worker.draft.table(lookup.table), self.worker.graph.context.previous.manifest
        if isinstance(lookup, CostlyStep):
            lookup.cache_key = described.lineage["meaning"]
        before = previous.tables.get(lookup.table) if previous else None
        same = before and (before.keys, before.lineage.get("meaning")) == (described.keys, described.lineage["meaning"])
        earlier = [part for part in before.parts if part.path in self.task_cache.intact] if before and same else []
        return LookupJob(self.task_cache, self.worker.draft, lookup, earlier)

    def run_lookup(self, lookup: Lookup, job: LookupJob) -> None:
        """Answer a lookup's new keys, as far as the budget goes."""
        parts, problem, since = job.run()
        self._set_parts(lookup.table, parts)
        of_events = since is not None and not self.worker.draft.reaches_bars(lookup.table)
        self._mark_incomplete(lookup.table, "" if of_events else since)
        self.problems += [problem] if problem else []

    def _mark_incomplete(self, table: str, since: str | None = None) -> None:
        """Record the first period in which a table, or one that it reads, waits for answers."""
        tables = self.worker.draft.tables
        periods = [
            since,
            *(tables[read].lineage.get(INCOMPLETE) for read in self.worker.graph.nodes[table].requires.tables),
        ]
        if known := [period for period in periods if period is not None]:
            tables[table].lineage[INCOMPLETE] = min(known)

    def _set_parts(self, table: str, parts: list[Part]) -> None:
        tables = self.worker.draft.tables
        tables[table] = replace(tables[table], parts=tuple(parts))
