"""Planning and running the tables that have a row for each bar.

No feature reads a later bar, so a block depends only on its bucket's bars up to its own period. Its key
hashes those parts' names, which lets a build find its finished blocks without opening any data.
"""

import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor, as_completed
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
import pyarrow as pa

from featurestore.arrays import Array
from featurestore.builder.blocks import by_bucket
from featurestore.builder.features import Feature, Frame
from featurestore.builder.stages import Pipeline, stored_values
from featurestore.hashing import hash_values
from featurestore.market.delivery import VALUES
from featurestore.market.members import Spell
from featurestore.progress import Advance, Progress
from featurestore.store.journal import Journal
from featurestore.store.manifest import KEYS, Part
from featurestore.store.parts import key_columns, read_bars, write_part
from featurestore.store.versions import Store

Universe = tuple[Sequence[Spell], Mapping[str, str]]
WORKERS = min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1, 16)
FRAME_COLUMNS = (*KEYS, *VALUES, "price_factor", "volume_factor", "listing")


@dataclass(frozen=True)
class Task:
    """One pipeline's values for the rows of one part of the bars."""

    pipeline: Pipeline
    block: Part
    key: str


@dataclass(frozen=True)
class Job:
    """Tasks that share a frame, so that each feature is computed once for all of them."""

    bars: Sequence[Part]
    universe: Universe | None
    tasks: Sequence[Task]

    @property
    def rows(self) -> int:
        return sum(task.block.rows for task in self.tasks)


@dataclass(frozen=True)
class Runner:
    journal: Journal
    find: Callable[[str], Feature]
    pool: Executor
    workers: int
    progress: Progress

    def build(
        self, identities: Mapping[Pipeline, str], bars: Sequence[Part], universe: Universe
    ) -> tuple[dict[Pipeline, list[Part]], Counter[str]]:
        """Each pipeline's parts, in the order of the bars' parts, and the thread seconds that each took."""
        tasks = [
            task for pipeline, identity in identities.items() for task in _tasks(pipeline, identity, bars, universe)
        ]
        done = {task.key: parts[0] for task in tasks if (parts := self.journal.recall(task.key))}
        jobs = _jobs([task for task in tasks if task.key not in done], bars, universe, self.workers)
        seconds: Counter[str] = Counter()
        stop = threading.Event()
        with self.progress.stage("features", sum(job.rows for job in jobs)) as advance:
            futures = [self.pool.submit(self._run, job, advance, stop) for job in jobs]
            try:
                for future in as_completed(futures):
                    for task, part, took in future.result():
                        done[task.key] = part
                        seconds[task.pipeline.table] += took  # type: ignore[assignment]
            finally:
                stop.set()
        return {pipeline: [done[t.key] for t in tasks if t.pipeline is pipeline] for pipeline in identities}, seconds

    def _run(self, job: Job, advance: Advance, stop: threading.Event) -> list[tuple[Task, Part, float]]:
        if stop.is_set():
            return []
        store = self.journal.store
        frame = load_frame(store, job.bars, self.find, job.universe)
        row_at = np.empty(len(frame), np.int64)
        row_at[frame.bars["position"]] = np.arange(len(frame))
        offsets = dict(zip(job.bars, np.cumsum([0, *(part.rows for part in job.bars)]), strict=False))
        finished = []
        # Tasks of one pipeline and period are computed together, so that a cross-section is taken once.
        for (pipeline, _), group in groupby(job.tasks, lambda task: (task.pipeline, task.block.period)):
            if stop.is_set():
                break
            started, tasks = time.perf_counter(), list(group)
            blocks = [row_at[offsets[task.block] : offsets[task.block] + task.block.rows] for task in tasks]
            rows = np.sort(np.concatenate(blocks)) if blocks[1:] else blocks[0]
            values = pa.table(stored_values(pipeline, frame, rows))
            for task, block in zip(tasks, blocks, strict=True):
                own = _only(values, rows.searchsorted(block)) if pipeline.scope == "date" else values
                table = pa.table(
                    key_columns(frame.symbols, frame.bars, block)
                    | dict(zip(own.column_names, own.columns, strict=True))
                )
                part = write_part(store, pipeline.table, table, task.block.bucket, task.block.period)
                self.journal.record(task.key, [part])
                finished.append((task, part, time.perf_counter() - started))
                started = time.perf_counter()
                advance(len(block))
        return finished


def _only(values: pa.Table, rows: Array) -> pa.Table:
    """Some rows, with no trace of the others in a dictionary, so that their bytes do not depend on their company."""
    columns = [column.chunk(0) for column in values.take(rows).columns]
    plain = [c.dictionary_decode().dictionary_encode() if pa.types.is_dictionary(c.type) else c for c in columns]
    return pa.table(plain, names=values.column_names)


def load_frame(
    store: Store, bars: Sequence[Part], find: Callable[[str], Feature], universe: Universe | None = None
) -> Frame:
    return Frame(*read_bars(store, bars, FRAME_COLUMNS), find, *(universe or ()))


def _history(bars: Sequence[Part], period: str) -> list[Part]:
    return [part for part in bars if part.period <= period]


def _tasks(pipeline: Pipeline, identity: str, bars: Sequence[Part], universe: Universe) -> list[Task]:
    across = pipeline.scope == "date"
    if across:
        identity = hash_values(identity, universe)
    return [
        Task(pipeline, block, hash_values(identity, block.path, block.period, [part.path for part in history]))
        for bucket in by_bucket(bars).values()
        for block in bucket
        for history in [_history(bars if across else bucket, block.period)]
    ]


def _jobs(tasks: Sequence[Task], bars: Sequence[Part], universe: Universe, workers: int) -> list[Job]:
    """A job for each bucket and one for all cross-sections, largest first, split while workers would idle."""
    groups: dict[int | None, list[Task]] = {}
    for task in sorted(tasks, key=lambda task: (task.block.period, task.pipeline.table)):
        groups.setdefault(None if task.pipeline.scope == "date" else task.block.bucket, []).append(task)
    buckets = by_bucket(bars)
    jobs = []
    for bucket, group in groups.items():
        history = _history(bars if bucket is None else buckets[bucket], group[-1].block.period)
        job = Job(history, universe if bucket is None else None, group)
        periods = list(dict.fromkeys(task.block.period for task in group))
        shares = min(workers if bucket is None else -(-workers // len(groups)), len(periods))
        for share in (periods[index::shares] for index in range(shares)):
            jobs.append(replace(job, tasks=[task for task in group if task.block.period in share]))
    return sorted(jobs, key=lambda job: -job.rows)
