"""The tasks of the tables that have a row for each bar, and their keys.

No feature reads a later bar, so a block depends only on its bucket's bars up to its own period. Its key
hashes the names of those parts, and of the parts of any other table that it reads. So a build finds its finished
blocks without opening any data.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby

import numpy as np

from featurestore.builder.bars.blocks import period_end
from featurestore.builder.jobs.event_keys import event_keys
from featurestore.builder.jobs.worker import WorkerContext
from featurestore.hashing import hash_bytes, hash_values
from featurestore.numeric.arrays import Array
from featurestore.store.manifest import INCOMPLETE, Manifest, Part, bucket_count, by_bucket
from featurestore.store.task_cache import TaskCache


@dataclass(frozen=True)
class Task:
    """One table's values for the rows of one part of the bars. It is `provisional` if an input is incomplete."""

    table: str
    block: Part
    key: str
    provisional: bool = False


def plan_tasks(worker: WorkerContext, task_cache: TaskCache, tables: Collection[str]) -> dict[Task, Part | None]:
    """List the tasks of some tables whose inputs are built, each with its part if an earlier build computed it."""
    tasks = [task for name in tables for task in _tasks(worker, name)]
    recalled = worker.store.files.map(task_cache.recall, [task.key for task in tasks])
    return {task: parts[0] if parts else None for task, parts in zip(tasks, recalled, strict=True)}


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
    members = _members_key(worker, name)
    tasks: dict[Part, Task] = {}
    for parts in [sorted(bars, key=lambda part: part.period)] if across else by_bucket(bars).values():
        chain = draft.table(name).lineage["identity"] + calendars
        for period, group in groupby(parts, lambda part: part.period):
            blocks, provisional = list(group), since is not None and period >= since
            inputs = [*blocks, *(table[block] for table in per_block for block in blocks)]
            inputs += [part for part in shared if part.period <= period]
            chain = hash_values(chain, period, [part.path for part in inputs], provisional, across and members(period))
            for key in known:
                chain = hash_values(chain, key(None if across else blocks[0].bucket, period))
            for block in blocks:
                tasks[block] = Task(name, block, hash_values(chain, block.path) if across else chain, provisional)
    return [tasks[block] for block in bars]


def _members_key(worker: WorkerContext, name: str) -> Callable[[str], str]:
    """Make a function that hashes what a table can know of the members in a period.

    That is the entries and exits up to its end, so that a later one recomputes nothing. Sectors have no dates, and a
    plug-in can read anything, so for those it is the whole table.
    """
    draft = worker.draft
    if worker.graph.nodes[name].requires.sectors or "plug-ins" in draft.table(name).lineage:
        return lambda _: draft.table("members").parts[0].path

    @cache
    def moves() -> tuple[Array, list[str]]:
        listed = sorted(
            (str(day), symbol, side) for symbol, *days in worker.universe[0] for side, day in enumerate(days)
        )
        return np.array([move[0] for move in listed], "M8[D]"), list(map(str, listed))

    return lambda period: hash_bytes("".join(moves()[1][: moves()[0].searchsorted(period_end(period))]).encode())


def _calendars_key(draft: Manifest) -> str:
    """Hash what decides the sessions, since equal bars may lie on different calendars."""
    names = [draft.market.get(key) for key in ("interval", "calendar", "calendars")]
    return hash_values(names, draft.table("sessions").lineage["libraries"])


def _with_sources(draft: Manifest, tables: Sequence[str]) -> list[str]:
    sources = [source for table in tables if (source := draft.table(table).source)]
    return sorted({*tables, *(_with_sources(draft, sources) if sources else ())})
