"""Planning and running the tables that have a row for each bar.

No feature reads a later bar, so a block depends only on its bucket's bars up to its own period. Its key
hashes those parts' names, which lets a build find its finished blocks without opening any data.
"""

import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
import pyarrow as pa

from featurestore.builder.bars.blocks import bucket_of
from featurestore.builder.jobs import exchange
from featurestore.builder.jobs.crew import Crew
from featurestore.builder.jobs.exchange import Exchange
from featurestore.builder.jobs.workshop import Workshop
from featurestore.builder.plugins.features import Crossing
from featurestore.builder.plugins.stages import stored_values
from featurestore.hashing import hash_values
from featurestore.numeric.arrays import Array
from featurestore.progress import Progress
from featurestore.store.manifest import Part, bucket_count, by_bucket
from featurestore.store.parts import key_columns, write_part
from featurestore.store.task_cache import TaskCache


@dataclass(frozen=True)
class Task:
    """One table's values for the rows of one part of the bars."""

    table: str
    block: Part
    key: str


@dataclass(frozen=True)
class Job:
    """Tasks that share a frame, so that each feature is computed once for all of them."""

    bars: Sequence[Part]
    tasks: Sequence[Task]
    across: bool = False
    exchange: Exchange | None = None

    @property
    def rows(self) -> int:
        return sum(task.block.rows for task in self.tasks)

    def run(self, shop: Workshop) -> tuple[list[tuple[Task, Part, float]], int]:
        """Each task's part and seconds, and how many rows have not been counted as progress."""
        frame, rows_of = shop.frame(self.bars, across=self.across)
        if self.exchange:
            self.exchange.load(shop, frame, rows_of)
        finished = []
        # Tasks of one table and period are computed together, so that a cross-section is taken once.
        for (name, _), group in groupby(self.tasks, lambda task: (task.table, task.block.period)):
            if shop.stop.is_set():
                break
            started, tasks, pipeline = time.perf_counter(), list(group), shop.tools.pipelines[name]
            blocks = [rows_of[task.block] for task in tasks]
            rows = np.sort(np.concatenate(blocks)) if blocks[1:] else blocks[0]
            values = pa.table(stored_values(pipeline, frame, rows))
            for task, block in zip(tasks, blocks, strict=True):
                own = _only(values, rows.searchsorted(block)) if pipeline.scope == "date" else values
                columns = key_columns(frame.symbols, frame.bars, block) | dict(
                    zip(own.column_names, own.columns, strict=True)
                )
                part = write_part(shop.store, name, pa.table(columns), task.block.bucket, task.block.period)
                TaskCache(shop.store).record(task.key, [part])
                finished.append((task, part, time.perf_counter() - started))
                started = time.perf_counter()
                if shop.advance:
                    shop.advance(len(block))
        return finished, 0 if shop.advance else self.rows


def build_pipelines(
    shop: Workshop, crew: Crew, journal: TaskCache, others: Collection[str], progress: Progress
) -> tuple[dict[str, list[Part]], Counter[str]]:
    """Each table's parts, in the order of the bars' parts, and the thread seconds that each took.

    `others` are the symbols that formulas name.
    """
    pipelines, bars = shop.tools.pipelines, shop.draft.table("bars")
    tasks = [task for name in pipelines for task in _tasks(shop, name)]
    recalled = shop.store.files.map(journal.recall, [task.key for task in tasks])
    done = {task.key: parts[0] for task, parts in zip(tasks, recalled, strict=True) if parts}
    own: list[Task] = []
    split: list[Task] = []
    whole: list[Task] = []
    for task in tasks:
        if task.key not in done:
            pipeline = pipelines[task.table]
            divisible = pipeline.crossing and bars.rows > exchange.WHOLE_ROWS
            (own if pipeline.scope == "symbol" else split if divisible else whole).append(task)
    buckets, shared = by_bucket(bars.parts), {bucket_of(symbol, bucket_count(bars.rows)) for symbol in others}

    def history(period: str, *numbers: int) -> list[Part]:
        return [part for bucket in sorted(set(numbers)) for part in buckets[bucket] if part.period <= period]

    def with_others(bucket: int, period: str) -> list[Part]:
        return history(period, bucket, *shared)

    crossing = Crossing.of(pipelines[name].crossing for name in dict.fromkeys(task.table for task in split))
    assert crossing
    seconds: Counter[str] = Counter()
    with (
        progress.stage("features", sum(task.block.rows for task in (*own, *split, *whole))) as shop.advance,
        exchange.exchanged(shop, crew, crossing, {task.block.period for task in split}, with_others) as taken,
    ):
        jobs = _jobs(own, lambda bucket, period: history(period, bucket), crew.threads)
        jobs += [replace(job, exchange=taken) for job in _jobs(split, with_others, crew.threads)]
        jobs += _jobs(whole, lambda _, period: history(period, *buckets), crew.threads, across=True)
        for finished, uncounted in crew.run(shop, sorted(jobs, key=lambda job: -job.rows)):
            shop.advance(uncounted)
            for task, part, took in finished:
                done[task.key] = part
                seconds[task.table] += took
    return {name: [done[task.key] for task in tasks if task.table == name] for name in pipelines}, seconds


def _only(values: pa.Table, rows: Array) -> pa.Table:
    """Some rows, with no trace of the others in a dictionary, so that their bytes do not depend on their company."""
    columns = [column.chunk(0) for column in values.take(rows).columns]
    plain = [c.dictionary_decode().dictionary_encode() if pa.types.is_dictionary(c.type) else c for c in columns]
    return pa.table(plain, names=values.column_names)


def _tasks(shop: Workshop, name: str) -> list[Task]:
    """A key is chained through the earlier periods: of its bucket or, for a cross-section, of all with the members."""
    draft, across = shop.draft, shop.tools.pipelines[name].scope == "date"
    bars = draft.table("bars").parts
    keys: dict[Part, str] = {}
    for parts in [sorted(bars, key=lambda part: part.period)] if across else by_bucket(bars).values():
        chain = draft.table(name).lineage["identity"] + across * draft.table("members").parts[0].path
        for period, group in groupby(parts, lambda part: part.period):
            blocks = list(group)
            chain = hash_values(chain, period, [block.path for block in blocks])
            keys |= {block: hash_values(chain, block.path) if across else chain for block in blocks}
    return [Task(name, block, keys[block]) for block in bars]


def _jobs(
    tasks: Sequence[Task], history: Callable[[int, str], list[Part]], threads: int, *, across: bool = False
) -> list[Job]:
    """A job for each bucket, or one `across` all, split by period while threads would idle."""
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
