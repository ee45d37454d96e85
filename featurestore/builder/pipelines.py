"""Planning and running the tables that have a row for each bar.

No feature reads a later bar, so a block depends only on its bucket's bars up to its own period. Its key
hashes those parts' names, which lets a build find its finished blocks without opening any data.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor, as_completed
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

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
    spells: Sequence[Spell] | None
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
        self, identities: Mapping[Pipeline, str], bars: Sequence[Part], spells: Sequence[Spell]
    ) -> tuple[dict[Pipeline, list[Part]], Counter[str]]:
        """Each pipeline's parts, in the order of the bars' parts, and the thread seconds that each took."""
        tasks = [task for pipeline, identity in identities.items() for task in _tasks(pipeline, identity, bars, spells)]
        done = {task.key: parts[0] for task in tasks if (parts := self.journal.recall(task.key))}
        jobs = _jobs([task for task in tasks if task.key not in done], bars, spells, self.workers)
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
        frame = load_frame(store, job.bars, self.find, job.spells)
        row_at = np.empty(len(frame), np.int64)
        row_at[frame.bars["position"]] = np.arange(len(frame))
        offsets = dict(zip(job.bars, np.cumsum([0, *(part.rows for part in job.bars)]), strict=False))
        keys: dict[Part, dict[str, pa.Array]] = {}
        finished = []
        for task in job.tasks:
            if stop.is_set():
                break
            started, block = time.perf_counter(), task.block
            rows = row_at[offsets[block] : offsets[block] + block.rows]
            if block not in keys:
                keys = {block: key_columns(frame.symbols, frame.bars, rows)}
            table = pa.table(keys[block] | stored_values(task.pipeline, frame, rows))
            part = write_part(store, task.pipeline.table, table, block.bucket, block.period)
            self.journal.record(task.key, [part])
            finished.append((task, part, time.perf_counter() - started))
            advance(block.rows)
        return finished


def load_frame(
    store: Store, bars: Sequence[Part], find: Callable[[str], Feature], spells: Sequence[Spell] | None = None
) -> Frame:
    return Frame(*read_bars(store, bars, FRAME_COLUMNS), find, spells)


def _history(bars: Sequence[Part], period: str) -> list[Part]:
    return [part for part in bars if part.period <= period]


def _tasks(pipeline: Pipeline, identity: str, bars: Sequence[Part], spells: Sequence[Spell]) -> list[Task]:
    across = pipeline.scope == "date"
    if across:
        identity = hash_values(identity, spells)
    return [
        Task(pipeline, block, hash_values(identity, block.path, block.period, [part.path for part in history]))
        for bucket in by_bucket(bars).values()
        for block in bucket
        for history in [_history(bars if across else bucket, block.period)]
    ]


def _jobs(tasks: Sequence[Task], bars: Sequence[Part], spells: Sequence[Spell], workers: int) -> list[Job]:
    """A job for each bucket and one for all cross-sections, largest first, split while workers would idle."""
    groups: dict[int | None, list[Task]] = {}
    for task in sorted(tasks, key=lambda task: (task.block.period, task.block.bucket)):
        groups.setdefault(None if task.pipeline.scope == "date" else task.block.bucket, []).append(task)
    buckets = by_bucket(bars)
    jobs = []
    for bucket, group in groups.items():
        history = _history(bars if bucket is None else buckets[bucket], group[-1].block.period)
        job = Job(history, spells if bucket is None else None, group)
        shares = 1 if bucket is None else -(-workers // len(groups))
        blocks = list(dict.fromkeys(task.block for task in group))
        for share in (set(blocks[index::shares]) for index in range(min(shares, len(blocks)))):
            jobs.append(replace(job, tasks=[task for task in group if task.block in share]))
    return sorted(jobs, key=lambda job: -job.rows)
