"""Planning and running the tables that have a row for each bar.

No feature reads a later bar, so a block depends only on its bucket's bars up to its own period. Its key
hashes the names of those parts, and of the parts of any other table that it reads. So a build finds its finished
blocks without opening any data.
"""

import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.builder.bars.blocks import bucket_of
from featurestore.builder.jobs import shuffle
from featurestore.builder.jobs.event_keys import event_keys
from featurestore.builder.jobs.runner import TaskRunner
from featurestore.builder.jobs.shuffle import Shuffle
from featurestore.builder.jobs.stored import INCOMPLETE, Guessed, StoredColumns
from featurestore.builder.jobs.worker import WorkerContext
from featurestore.builder.plugins.features import CrossSectionNeeds, Frame
from featurestore.builder.plugins.stages import stored_values
from featurestore.hashing import hash_values
from featurestore.numeric.arrays import Array
from featurestore.progress import Progress
from featurestore.store.manifest import Manifest, Part, bucket_count, by_bucket
from featurestore.store.parts import key_columns, write_part
from featurestore.store.task_cache import TaskCache


@dataclass(frozen=True)
class Task:
    """One table's values for the rows of one part of the bars. It is `provisional` if an input is incomplete."""

    table: str
    block: Part
    key: str
    provisional: bool = False


@dataclass(frozen=True)
class Job:
    """Tasks that share a frame, so that each feature is computed once for all of them."""

    bars: Sequence[Part]
    tasks: Sequence[Task]
    across: bool = False
    shuffle: Shuffle | None = None

    @property
    def rows(self) -> int:
        return sum(task.block.rows for task in self.tasks)

    def run(self, worker: WorkerContext) -> tuple[list[tuple[Task, Part, float]], int]:
        """Give each task's part and seconds, and the number of rows that progress has not yet counted."""
        frame, rows_of = worker.frame(self.bars, across=self.across)
        if self.shuffle:
            self.shuffle.load(worker, frame, rows_of)
        finished = []
        guesses: list[Frame] = []
        # Tasks of one table and period are computed together, so that a cross-section is taken once.
        for (name, _), group in groupby(self.tasks, lambda task: (task.table, task.block.period)):
            if worker.stop.is_set():
                break
            started, tasks, pipeline = time.perf_counter(), list(group), worker.graph.pipelines[name]
            blocks = [rows_of[task.block] for task in tasks]
            rows = np.sort(np.concatenate(blocks)) if blocks[1:] else blocks[0]
            values = pa.table(stored_values(pipeline, frame, rows))
            if tasks[0].provisional:
                guesses = guesses or self._guesses(worker, frame)
                values = _only_certain(values, [stored_values(pipeline, guess, rows) for guess in guesses])
            for task, block in zip(tasks, blocks, strict=True):
                own = _only(values, rows.searchsorted(block)) if pipeline.scope == "date" else values
                columns = key_columns(frame.symbols, frame.bars, block) | dict(
                    zip(own.column_names, own.columns, strict=True)
                )
                part = write_part(worker.store, name, pa.table(columns), task.block.bucket, task.block.period)
                TaskCache(worker.store).record(task.key, [part])
                finished.append((task, part, time.perf_counter() - started))
                started = time.perf_counter()
                if worker.advance:
                    worker.advance(len(block))
        return finished, 0 if worker.advance else self.rows

    def _guesses(self, worker: WorkerContext, frame: Frame) -> list[Frame]:
        stored, find = StoredColumns(worker.store, worker.draft, self.bars), worker.graph.names.feature
        return [
            Frame(
                frame.symbols, frame.bars, find, frame.membership, frame.sectors, Guessed(stored, high), worker.schedule
            )
            for high in (False, True)
        ]


def plan_tasks(worker: WorkerContext, task_cache: TaskCache, tables: Collection[str]) -> dict[Task, Part | None]:
    """List the tasks of some tables whose inputs are built, each with its part if an earlier build computed it."""
    tasks = [task for name in tables for task in _tasks(worker, name)]
    recalled = worker.store.files.map(task_cache.recall, [task.key for task in tasks])
    return {task: parts[0] if parts else None for task, parts in zip(tasks, recalled, strict=True)}


def run_tasks(
    worker: WorkerContext, runner: TaskRunner, tasks: Mapping[Task, Part | None], progress: Progress
) -> tuple[dict[str, list[Part]], Counter[str]]:
    """Compute the missing parts. Give each table's parts, in the bars' order, and the thread seconds that each took."""
    pipelines, bars, others = worker.graph.pipelines, worker.draft.table("bars"), worker.graph.requires.symbols
    done = {task.key: part for task, part in tasks.items() if part}
    own: list[Task] = []
    split: list[Task] = []
    whole: list[Task] = []
    for task in tasks:
        if task.key not in done:
            pipeline = pipelines[task.table]
            divisible = pipeline.cross_sections and bars.rows > shuffle.WHOLE_ROWS and not task.provisional
            (own if pipeline.scope == "symbol" else split if divisible else whole).append(task)
    buckets, shared = by_bucket(bars.parts), {bucket_of(symbol, bucket_count(bars.rows)) for symbol in others}

    def history(period: str, *numbers: int) -> list[Part]:
        return [part for bucket in sorted(set(numbers)) for part in buckets[bucket] if part.period <= period]

    def with_others(bucket: int, period: str) -> list[Part]:
        return history(period, bucket, *shared)

    cross_sections = CrossSectionNeeds.of(
        pipelines[name].cross_sections for name in dict.fromkeys(task.table for task in split)
    )
    assert cross_sections
    seconds: Counter[str] = Counter()
    with (
        progress.stage("tables", sum(task.block.rows for task in (*own, *split, *whole))) as worker.advance,
        shuffle.shuffled(worker, runner, cross_sections, {task.block.period for task in split}, with_others) as taken,
    ):
        jobs = _jobs(own, lambda bucket, period: history(period, bucket), runner.threads)
        jobs += [replace(job, shuffle=taken) for job in _jobs(split, with_others, runner.threads)]
        jobs += _jobs(whole, lambda _, period: history(period, *buckets), runner.threads, across=True)
        for finished, uncounted in runner.run(worker, sorted(jobs, key=lambda job: -job.rows)):
            worker.advance(uncounted)
            for task, part, took in finished:
                done[task.key] = part
                seconds[task.table] += took
    built = groupby(tasks, lambda task: task.table)
    return {name: [done[task.key] for task in group] for name, group in built}, seconds


def _only_certain(values: pa.Table, guessed: Sequence[Mapping[str, pa.Array]]) -> pa.Table:
    """Make null each value that a guess at the missing inputs changes, such as a rank among those that have come."""
    columns = {}
    for name in values.column_names:
        ours = values[name].chunk(0)
        same = np.logical_and.reduce([equal_values(ours, other[name]) for other in guessed])
        columns[name] = ours.take(pa.array(np.arange(len(ours)), mask=~same))
        if pa.types.is_dictionary(ours.type):
            columns[name] = columns[name].dictionary_decode().dictionary_encode()
    return pa.table(columns)


def equal_values(first: pa.Array, second: pa.Array) -> Array:
    """Compare two columns of any kind row by row. Two nulls are equal."""
    if pa.types.is_dictionary(first.type):
        first, second = first.dictionary_decode(), second.dictionary_decode()
    if pa.types.is_nested(first.type) or pa.types.is_null(first.type) or first.type != second.type:
        return np.array([a == b for a, b in zip(first.to_pylist(), second.to_pylist(), strict=True)], bool)
    same = pc.or_(pc.equal(first, second).fill_null(False), pc.and_(first.is_null(), second.is_null()))
    return same.to_numpy(zero_copy_only=False)


def _only(values: pa.Table, rows: Array) -> pa.Table:
    """Take some rows, and drop the others' entries from each dictionary, so that equal rows give equal bytes."""
    columns = [column.chunk(0) for column in values.take(rows).columns]
    plain = [c.dictionary_decode().dictionary_encode() if pa.types.is_dictionary(c.type) else c for c in columns]
    return pa.table(plain, names=values.column_names)


def _tasks(worker: WorkerContext, name: str) -> list[Task]:
    """Chain each key through the earlier periods: those of its bucket or, for a cross-section, of every bucket."""
    draft, across = worker.draft, worker.graph.pipelines[name].scope == "date"
    bars, since = draft.table("bars").parts, draft.table(name).lineage.get(INCOMPLETE)
    requires = worker.graph.nodes[name].requires
    by_key = _with_sources(draft, [table for table, _ in requires.columns])
    events = [table for table in sorted(requires.events) if draft.table(table).grain == "event" and table not in by_key]
    known = [
        event_keys(worker.store, draft.table(table).parts, bucket_count(draft.table("bars").rows)) for table in events
    ]
    names = _with_sources(draft, [table for table in requires.tables if table not in events])
    read = [draft.table(table) for table in names]
    per_block = [dict(zip(bars, table.parts, strict=True)) for table in read if table.grain == "bar"]
    # Any event may be known to a bar of any period, whereas a key's row lies in the period of its first bar.
    shared = [
        part if draft.reaches_bars(table) else replace(part, period="")
        for table, described in zip(names, read, strict=True)
        if described.grain != "bar"
        for part in described.parts
    ]
    calendars = _calendars_key(draft) if worker.graph.nodes[name].requires.calendar else ""
    tasks: dict[Part, Task] = {}
    for parts in [sorted(bars, key=lambda part: part.period)] if across else by_bucket(bars).values():
        chain = draft.table(name).lineage["identity"] + calendars + across * draft.table("members").parts[0].path
        for period, group in groupby(parts, lambda part: part.period):
            blocks, provisional = list(group), since is not None and period >= since
            inputs = [*blocks, *(table[block] for table in per_block for block in blocks)]
            inputs += [part for part in shared if part.period <= period]
            chain = hash_values(chain, period, [part.path for part in inputs], provisional)
            for key in known:
                chain = hash_values(chain, key(None if across else blocks[0].bucket, period))
            for block in blocks:
                tasks[block] = Task(name, block, hash_values(chain, block.path) if across else chain, provisional)
    return [tasks[block] for block in bars]


def _calendars_key(draft: Manifest) -> str:
    """Hash what decides the sessions, since equal bars may lie on different calendars."""
    names = [draft.market.get(key) for key in ("interval", "calendar", "calendars")]
    return hash_values(names, draft.table("sessions").lineage["libraries"])


def _with_sources(draft: Manifest, tables: Sequence[str]) -> list[str]:
    sources = [source for table in tables if (source := draft.table(table).source)]
    return sorted({*tables, *(_with_sources(draft, sources) if sources else ())})


def _jobs(
    tasks: Sequence[Task], history: Callable[[int, str], list[Part]], threads: int, *, across: bool = False
) -> list[Job]:
    """Make a job for each bucket, or one `across` all. Split them by period if threads would otherwise be idle."""
    groups: dict[int, list[Task]] = {}
    for task in sorted(tasks, key=lambda task: (task.block.period, task.table)):
        groups.setdefault(0 if across else task.block.bucket, []).append(task)
    jobs = []
    for bucket, group in groups.items():
        bars, periods = (
            history(bucket, group[-1].block.period),
            list(dict.fromkeys(task.block.period for task in group)),
        )
        shares = min(-(-threads // len(groups)), len(periods))
        for share in (periods[index::shares] for index in range(shares)):
            jobs.append(Job(bars, [task for task in group if task.block.period in share], across))
    return jobs
