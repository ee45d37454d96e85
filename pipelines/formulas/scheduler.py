"""Computing many formulas with cross-sections over a whole frame, on several threads and in bounded memory.

Each distinct cross-section is one task, and so is each formula. A task waits for the cross-sections that it reads, and
a cross-section's values are dropped once its last reader has run.
"""

import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np

from featurestore.plugin import Array, Frame

from .cross_sections import CrossSectional, Groups
from .inputs import Named
from .program import Input, assemble, evaluate
from .terms import Term

FORMULAS_PER_THREAD, SPARES_PER_THREAD = 2, 8
Task = CrossSectional | int


def evaluate_whole(terms: Sequence[Term], frame: Frame, out: Sequence[Array], threads: int) -> None:
    """Compute each term at every row of a frame, into the array of `out` that has the same position."""
    rows = np.arange(len(frame))
    groups, tasks = Groups(frame, rows), _plan(terms, FORMULAS_PER_THREAD * threads)
    readers = Counter(series for inputs in tasks.values() for series in inputs)
    started: dict[Task | Input, Future[None]] = {}
    lock = threading.Lock()
    spare: list[Array] = []  # Reusing an array is faster than getting fresh pages from the system.

    def run(task: Task) -> None:
        for series in tasks[task]:
            if series in started:
                started[series].result()
        with np.errstate(all="ignore"):
            if isinstance(task, int):
                evaluate([terms[task]], frame, rows, out[task][None])
            else:
                with lock:
                    buffer = spare.pop()[None] if spare and len(task.arguments) == 1 else None
                frame.memo[task] = task.of(groups, list(evaluate(task.arguments, frame, rows, buffer)))
        with lock:
            readers.subtract(tasks[task])
            for series in tasks[task]:
                if not readers[series] and series in frame.memo:
                    spare.append(frame.memo.pop(series))
            del spare[threads * SPARES_PER_THREAD :]

    with _pool(threads) as pool:
        grouping = pool.submit(lambda: groups.by_time)
        list(pool.map(frame.__getitem__, [series.name for series in readers if isinstance(series, Named)]))
        grouping.result()
        for task in tasks:  # Tasks start in this order, so one never waits for a task that has not started.
            started[task] = pool.submit(run, task)
        for future in started.values():
            future.result()


def _plan(terms: Sequence[Term], at_a_time: int) -> dict[Task, list[Input]]:
    """Return the tasks in the order to run them, each with the inputs that it reads.

    A few formulas are taken at a time, shallowest tasks first, so that neighbouring tasks seldom wait for each other.
    """
    inputs: dict[Task, list[Input]] = {}
    depths: dict[Task, int] = {}

    def visit(task: Task) -> int:
        if task not in depths:
            inputs[task] = _inputs((terms[task],) if isinstance(task, int) else task.arguments)
            below = [visit(series) for series in inputs[task] if isinstance(series, CrossSectional)]
            depths[task] = 1 + max(below, default=0)
        return depths[task]

    order: list[Task] = []
    for first in range(0, len(terms), at_a_time):
        for position in range(len(terms))[first : first + at_a_time]:
            visit(position)
        order += sorted(list(depths)[len(order) :], key=depths.__getitem__)
    return {task: inputs[task] for task in order}


def _inputs(terms: tuple[Term, ...]) -> list[Input]:
    """Return the inputs of some terms, and theirs in turn, down to the cross-sections."""
    found = dict.fromkeys(assemble(terms).inputs)
    pending = list(found)
    while pending:
        if not isinstance(series := pending.pop(), CrossSectional) and series.terms:
            new = [inner for inner in assemble(series.terms).inputs if inner not in found]
            found |= dict.fromkeys(new)
            pending += new
    return list(found)


@contextmanager
def _pool(threads: int) -> Iterator[ThreadPoolExecutor]:
    """Open a pool that drops its waiting tasks after an error or Ctrl-C."""
    pool = ThreadPoolExecutor(threads)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
