"""One job: some tasks that share their frames, so that each feature is computed once for all of them."""

import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.builder.jobs import tails
from featurestore.builder.jobs.shuffle import Shuffle
from featurestore.builder.jobs.stored import Guessed, StoredColumns
from featurestore.builder.jobs.tails import Tail
from featurestore.builder.jobs.tasks import Task
from featurestore.builder.jobs.worker import WorkerContext
from featurestore.builder.plugins.carry import NeedsHistory
from featurestore.builder.plugins.features import CrossSection, CrossSectionNeeds, Frame
from featurestore.builder.plugins.stages import stored_values
from featurestore.numeric.arrays import Array
from featurestore.store.manifest import Part
from featurestore.store.parts import key_columns, write_part
from featurestore.store.task_cache import TaskCache

# A job that can carry its state from one frame to the next begins a new frame after about this many bars.
FRAME_ROWS = 500_000
Finished = dict[Task, tuple[Part, float]]


@dataclass(frozen=True)
class Group:
    """Tables that share their frames and their checkpoints.

    `tail` is how many of each symbol's rows a checkpoint holds, or 0 if the tables need whole histories. A frame that
    is `across` the symbols knows their membership.
    """

    tables: tuple[str, ...]
    tail: int
    across: bool


@dataclass(frozen=True)
class Job:
    """Some tasks of one group.

    Attributes
    ----------
    bars : sequence of Part
        The parts of some buckets up to the last task's period, by bucket and period.
    resume : mapping of Part to str
        The checkpoints to start from, each with the block that it follows. Bars up to that block are not read.
    saves : mapping of Part to str
        The checkpoints to write, each with the block that it follows.
    shuffle : Shuffle or None
        The cross-sections, if they were computed ahead.
    """

    group: Group
    bars: Sequence[Part]
    tasks: Sequence[Task]
    resume: Mapping[Part, str] = field(default_factory=dict)
    saves: Mapping[Part, str] = field(default_factory=dict)
    shuffle: Shuffle | None = None

    @property
    def rows(self) -> int:
        return sum(task.block.rows for task in self.tasks)

    def run(self, worker: WorkerContext) -> tuple[Finished, int]:
        """Give each task's part and seconds, and the number of rows that progress has not yet counted.

        If its checkpoints turn out not to be enough, the job leaves out the remaining tasks, to be planned again.
        """
        finished: Finished = {}
        try:
            tail = tails.read(worker, self.bars, self.resume) if self.resume else None
            steps = list(self._steps())
            for parts in steps:
                tail = self._step_or_all(worker, parts, tail, finished, is_last=parts is steps[-1])
        except NeedsHistory:
            if not self.resume:
                raise
        return finished, 0 if worker.advance else sum(task.block.rows for task in finished)

    def _steps(self) -> Iterator[list[Part]]:
        """Cut the bars that must be read into frames. One ends at each checkpoint, and when it has grown large."""
        after = {block.bucket: block.period for block in self.resume}
        unread = [part for part in self.bars if part.period > after.get(part.bucket, "")]
        ends, step, rows = {block.period for block in self.saves}, set(), 0
        limit = FRAME_ROWS if self.group.tail and not self.group.across else np.inf
        for period, parts in groupby(sorted(unread, key=lambda part: part.period), lambda part: part.period):
            step.add(period)
            rows += sum(part.rows for part in parts)
            if period in ends or rows >= limit:
                yield [part for part in unread if part.period in step]
                step, rows = set(), 0
        if step:
            yield [part for part in unread if part.period in step]

    def _step_or_all(
        self, worker: WorkerContext, parts: list[Part], tail: Tail | None, finished: Finished, *, is_last: bool
    ) -> Tail | None:
        """Take one step, and take it again from the first bar if the previous step's tail is not enough."""
        keeps = not is_last or any(part in self.saves for part in parts)
        try:
            return self._step(worker, parts, tail, finished, keeps=keeps)
        except NeedsHistory:
            if self.resume:
                raise
        last = max(part.period for part in parts)
        return self._step(worker, [part for part in self.bars if part.period <= last], None, finished, keeps=keeps)

    def _step(
        self, worker: WorkerContext, parts: list[Part], tail: Tail | None, finished: Finished, *, keeps: bool
    ) -> Tail | None:
        """Run the tasks of some parts, on a frame that begins with `tail`. If it `keeps` a tail, give that."""
        if worker.stop.is_set():
            return None
        group = self.group
        frame, rows_of = tails.load_frame(worker, self.bars, parts, tail, group.tail * keeps, across=group.across)
        if self.shuffle:
            self.shuffle.load(worker, frame, rows_of)
        needs = CrossSectionNeeds.of(worker.graph.pipelines[name].cross_sections for name in group.tables)
        sections = needs.sections if needs and group.across else ()
        if needs and needs.lagged and (tail or keeps):
            tails.carry_sections(frame, sections)
        tasks = [task for task in self.tasks if task.block in rows_of and task not in finished]
        self._compute(worker, frame, rows_of, tasks, finished)
        if not keeps or worker.stop.is_set():
            return None
        self._advance_the_rest(worker, frame, {task.table for task in tasks}, sections)
        kept, newest = tails.cut(frame), {part.bucket: part for part in parts}
        tails.write(
            worker, self.bars, kept, {block: self.saves[block] for block in newest.values() & self.saves.keys()}
        )
        return kept

    def _advance_the_rest(
        self, worker: WorkerContext, frame: Frame, computed: set[str], sections: Sequence[CrossSection]
    ) -> None:
        """Bring forward the state that no task has touched. Computing any one row runs a feature's recursions."""
        row = np.array([len(frame) - 1])
        for name in self.group.tables:
            if name not in computed:
                stored_values(worker.graph.pipelines[name], frame, row)
        if self.shuffle and sections:
            with np.errstate(all="ignore"):
                sections[0].inputs(sections, frame, row)

    def _compute(
        self, worker: WorkerContext, frame: Frame, rows_of: dict[Part, Array], tasks: list[Task], finished: Finished
    ) -> None:
        """Compute the tasks. Each is written while the next is computed, so that no core waits for the disk."""

        def write(task: Task, table: pa.Table, seconds: float) -> None:
            started = time.perf_counter()
            part = write_part(worker.store, task.table, table, task.block.bucket, task.block.period)
            TaskCache(worker.store).record(task.key, [part])
            finished[task] = part, seconds + time.perf_counter() - started
            if worker.advance:
                worker.advance(len(table))

        with ThreadPoolExecutor(1) as writer:
            writing = writer.submit(lambda: None)
            for computed in self._tables(worker, frame, rows_of, tasks):
                writing.result()  # At most one table waits in memory.
                writing = writer.submit(write, *computed)
            writing.result()

    def _tables(
        self, worker: WorkerContext, frame: Frame, rows_of: dict[Part, Array], tasks: list[Task]
    ) -> Iterator[tuple[Task, pa.Table, float]]:
        """Yield each task with its table, and the seconds that computing it took."""
        guesses: list[Frame] = []
        # Tasks of one table and period are computed together, so that a cross-section is taken once.
        for (name, _), group in groupby(tasks, lambda task: (task.table, task.block.period)):
            if worker.stop.is_set():
                break
            started, together, pipeline = time.perf_counter(), list(group), worker.graph.pipelines[name]
            blocks = [rows_of[task.block] for task in together]
            rows = np.sort(np.concatenate(blocks)) if blocks[1:] else blocks[0]
            values = stored_values(pipeline, frame, rows)
            if together[0].provisional:
                guesses = guesses or self._guesses(worker, frame)
                values = _only_certain(values, [stored_values(pipeline, guess, rows) for guess in guesses])
            for task, block in zip(together, blocks, strict=True):
                own = _only(values, rows.searchsorted(block) if blocks[1:] else None)
                table = pa.table(key_columns(frame.symbols, frame.bars, block) | own)
                yield task, table, time.perf_counter() - started
                started = time.perf_counter()

    def _guesses(self, worker: WorkerContext, frame: Frame) -> list[Frame]:
        stored, find = StoredColumns(worker.store, worker.draft, self.bars), worker.graph.names.feature
        return [
            Frame(
                frame.symbols, frame.bars, find, frame.membership, frame.sectors, Guessed(stored, high), worker.schedule
            )
            for high in (False, True)
        ]


def _only_certain(values: Mapping[str, pa.Array], guessed: Sequence[Mapping[str, pa.Array]]) -> dict[str, pa.Array]:
    """Make null each value that a guess at the missing inputs changes, such as a rank among those that have come."""
    columns = {}
    for name, ours in values.items():
        same = np.logical_and.reduce([equal_values(ours, other[name]) for other in guessed])
        columns[name] = ours.take(pa.array(np.arange(len(ours)), mask=~same))
    return columns


def equal_values(first: pa.Array, second: pa.Array) -> Array:
    """Compare two columns of any kind row by row. Two nulls are equal."""
    if pa.types.is_dictionary(first.type):
        first, second = first.dictionary_decode(), second.dictionary_decode()
    if pa.types.is_nested(first.type) or pa.types.is_null(first.type) or first.type != second.type:
        return np.array([a == b for a, b in zip(first.to_pylist(), second.to_pylist(), strict=True)], bool)
    same = pc.or_(pc.equal(first, second).fill_null(False), pc.and_(first.is_null(), second.is_null()))
    return same.to_numpy(zero_copy_only=False)


def _only(values: Mapping[str, pa.Array], rows: Array | None) -> dict[str, pa.Array]:
    """Take some rows, or with None all, in a form that does not depend on the rows that were computed with them."""
    columns = values.values() if rows is None else pa.record_batch(values).take(rows).columns
    return {
        name: _in_order_of_use(column) if pa.types.is_dictionary(column.type) else column
        for name, column in zip(values, columns, strict=True)
    }


def _in_order_of_use(column: pa.DictionaryArray) -> pa.DictionaryArray:
    """List in a column's dictionary just the values that occur, each once, so that equal rows give equal bytes."""
    distinct = column.dictionary.dictionary_encode()
    used = distinct.indices.take(column.indices).dictionary_encode()
    return pa.DictionaryArray.from_arrays(used.indices, distinct.dictionary.take(used.dictionary))
