"""Recomputing only the symbols whose events have changed, such as the one company that has a new filing.

A task's key says exactly what it reads. So if a task would have a known result with the previous version's events in
place of today's, then that result still holds for every symbol whose own events are the same.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby

import numpy as np
import pyarrow as pa

from featurestore.builder.jobs.event_keys import changed_symbols
from featurestore.builder.jobs.tasks import Task, plan_tasks
from featurestore.builder.jobs.worker import FRAME_COLUMNS, WorkerContext
from featurestore.builder.plugins.stages import stored_values
from featurestore.market.events.settings import EVERY_SYMBOL
from featurestore.numeric.arrays import take
from featurestore.store.manifest import Part, by_bucket
from featurestore.store.parts import key_columns, nullable, read_bars, read_parts, write_part
from featurestore.store.task_cache import TaskCache

# Patching runs on one thread. With more changed symbols than this, ordinary jobs are as quick.
MOST_SYMBOLS = 20


def patch_tasks(worker: WorkerContext, task_cache: TaskCache, tasks: Mapping[Task, Part | None]) -> dict[Task, Part]:
    """Finish those missing tasks that differ from an earlier one only in a few symbols' events."""
    previous, finished = worker.graph.context.previous.manifest, dict[Task, Part]()

    @cache
    def changes_in(events: str) -> set[str]:
        before = previous.tables[events].parts if previous and events in previous.tables else ()
        if not before or any(part.path not in task_cache.intact for part in before):
            return {EVERY_SYMBOL}
        return changed_symbols(worker.store, before, worker.draft.table(events).parts)

    for name, group in groupby((task for task, part in tasks.items() if not part), lambda task: task.table):
        missing, events = list(group), worker.graph.nodes[name].requires.events
        if not (previous and name in previous.tables and events and _can_be_patched(worker, name)):
            continue
        symbols = set[str]().union(*map(changes_in, events))
        if not symbols or EVERY_SYMBOL in symbols or len(symbols) > MOST_SYMBOLS:
            continue
        as_before = {one: replace(worker.draft.table(one), parts=previous.table(one).parts) for one in events}
        draft = replace(worker.draft, tables=worker.draft.tables | as_before)
        known = plan_tasks(WorkerContext(worker.store, draft, worker.graph), task_cache, [name])
        earlier = {task.block: part for task, part in known.items() if part}
        for _, in_bucket in groupby(missing, lambda task: task.block.bucket):
            own = list(in_bucket)
            if all(task.block in earlier and not task.provisional for task in own):
                finished |= zip(own, _patched(worker, own, earlier, symbols), strict=True)
    for task, part in finished.items():
        task_cache.record(task.key, [part])
    return finished


def _can_be_patched(worker: WorkerContext, name: str) -> bool:
    """Say whether a table has only numbers, each of which depends on its own symbol alone."""
    pipeline, table = worker.graph.pipelines[name], worker.draft.table(name)
    only_numbers = all(column.kind == "number" for column in table.columns)
    return pipeline.scope == "symbol" and only_numbers and "plug-ins" not in table.lineage


def _patched(
    worker: WorkerContext, tasks: Sequence[Task], earlier: Mapping[Part, Part], changed: set[str]
) -> Iterator[Part]:
    """Compute some symbols' rows in one bucket's tasks, and take all other rows from the earlier parts."""
    name, last = tasks[0].table, max(task.block.period for task in tasks)
    bars = [part for part in by_bucket(worker.draft.table("bars").parts)[tasks[0].block.bucket] if part.period <= last]
    symbols, rows = read_bars(worker.store, bars, FRAME_COLUMNS)
    if not (is_changed := np.array([symbol in changed for symbol in symbols])[rows["symbol"]]).any():
        yield from (earlier[task.block] for task in tasks)
        return
    frame = worker.frame_of(symbols, take(rows, is_changed), bars, across=False)
    starts = dict(zip(bars, np.cumsum([0, *(part.rows for part in bars)]), strict=False))
    in_stored_order, positions = rows["position"].argsort(), frame.bars["position"]
    for block in (task.block for task in tasks):
        span = slice(starts[block], starts[block] + block.rows)
        if not len(own := np.flatnonzero((positions >= span.start) & (positions < span.stop))):
            yield earlier[block]
            continue
        computed = stored_values(worker.graph.pipelines[name], frame, own)
        stored = read_parts(worker.store, [earlier[block]], list(computed))
        columns = key_columns(symbols, rows, in_stored_order[span])
        for column, values in computed.items():
            numbers = stored[column].to_numpy().copy()
            numbers[positions[own] - span.start] = values.to_numpy(zero_copy_only=False)
            columns[column] = nullable(numbers)
        yield write_part(worker.store, name, pa.table(columns), block.bucket, block.period)
