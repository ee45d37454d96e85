"""Running the tasks of the tables that have a row for each bar.

1. Sort the tables into groups that need as much history (resuming.py).
2. Run the tasks that can go on from a checkpoint, with many buckets to a job.
3. Run the others from the first bar: a bucket at a time, or all at once for cross-sections. Those of a large dataset
   are computed ahead, so that a bucket at a time will do (shuffle.py).
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from featurestore.builder.bars.blocks import bucket_of
from featurestore.builder.jobs import resuming, shuffle
from featurestore.builder.jobs.job import FRAME_ROWS, Job
from featurestore.builder.jobs.resuming import GroupCheckpoints
from featurestore.builder.jobs.runner import TaskRunner
from featurestore.builder.jobs.tasks import Task
from featurestore.builder.jobs.worker import WorkerContext
from featurestore.builder.plugins.features import CrossSectionNeeds
from featurestore.progress import Progress
from featurestore.store.checkpoints import Checkpoints
from featurestore.store.manifest import Part, bucket_count, by_bucket

# A resumed frame holds each cross-section at all its rows, up to this many values in all.
SECTION_CELLS = 50_000_000


def run_tasks(
    worker: WorkerContext, runner: TaskRunner, tasks: Mapping[Task, Part | None], progress: Progress
) -> tuple[dict[Task, Part], Counter[str], set[str]]:
    """Compute the missing parts.

    Returns
    -------
    parts : dict
        Each task's part.
    seconds : Counter
        The thread seconds that each table took.
    checkpoints : set of str
        The keys of the checkpoints to keep.
    """
    done = {task: part for task, part in tasks.items() if part}
    buckets, existing = (
        by_bucket(worker.draft.table("bars").parts),
        Checkpoints(worker.store, worker.draft.name).existing(),
    )
    by_block = {(task.table, task.block): task for task in tasks}
    plans = [
        GroupCheckpoints(group, by_block, buckets, existing)
        for group in resuming.groups(worker, dict.fromkeys(task.table for task in tasks))
    ]
    seconds: Counter[str] = Counter()

    def missing(plan: GroupCheckpoints) -> list[Task]:
        return [task for task in tasks if task not in done and task.table in plan.group.tables]

    def run(jobs: Iterable[Job]) -> None:
        for finished, uncounted in runner.run(worker, sorted(jobs, key=lambda job: -job.rows)):
            advance(uncounted)
            for task, (part, took) in finished.items():
                done[task] = part
                seconds[task.table] += took

    with progress.stage("tables", sum(task.block.rows for task, part in tasks.items() if not part)) as advance:
        worker.advance = advance
        run(job for plan in plans for job in _resumed_jobs(worker, plan, missing(plan), runner.threads))
        _run_from_the_start(worker, runner, [(plan, left) for plan in plans if (left := missing(plan))], run)
    return done, seconds, {key for plan in plans for key in plan.wanted.values()}


def _resumed_jobs(worker: WorkerContext, plan: GroupCheckpoints, tasks: list[Task], threads: int) -> Iterator[Job]:
    """Make jobs of the tasks that can go on from a checkpoint."""
    if plan.group.across:
        resume = plan.latest(min(task.block.period for task in tasks), list(plan.buckets)) if tasks else {}
        if resume and _fits_one_frame(worker, plan, max(block.period for block in resume)):
            yield from _shares(_job(plan, list(plan.buckets), tasks, resume), threads)
        return
    own = _by_bucket(tasks)
    starts = {bucket: plan.latest(min(task.block.period for task in own[bucket]), [bucket]) for bucket in own}
    buckets = [bucket for bucket in own if starts[bucket]]
    rows = sum(block.rows for block in {task.block for bucket in buckets for task in own[bucket]})
    count = min(max(threads, rows // FRAME_ROWS), len(buckets))
    for share in (buckets[index::count] for index in range(count)):
        resume = {block: key for bucket in share for block, key in starts[bucket].items()}
        yield _job(plan, share, [task for bucket in share for task in own[bucket]], resume)


def _fits_one_frame(worker: WorkerContext, plan: GroupCheckpoints, after: str) -> bool:
    """Say whether the bars after a period, with their cross-sections, are few enough to be held for all symbols."""
    rows = sum(block.rows for blocks in plan.buckets.values() for block in blocks if block.period > after)
    sections = _cross_sections(worker, plan.group.tables).sections
    return rows <= shuffle.WHOLE_ROWS and rows * len(sections) <= SECTION_CELLS


def _run_from_the_start(
    worker: WorkerContext,
    runner: TaskRunner,
    work: Sequence[tuple[GroupCheckpoints, list[Task]]],
    run: Callable[[Iterable[Job]], None],
) -> None:
    """Run some groups' tasks on whole histories."""
    bars, pipelines = worker.draft.table("bars"), worker.graph.pipelines
    buckets = by_bucket(bars.parts)
    named = {bucket_of(symbol, bucket_count(bars.rows)) for symbol in worker.graph.requires.symbols} & buckets.keys()
    jobs: list[Job] = []
    divided: list[Job] = []
    for plan, tasks in work:
        if not plan.group.across:
            jobs += _bucket_jobs(plan, tasks, set(), runner.threads)
            continue
        large = bars.rows > shuffle.WHOLE_ROWS
        split = {task for task in tasks if large and pipelines[task.table].cross_sections and not task.provisional}
        divided += _bucket_jobs(plan, [task for task in tasks if task in split], named, runner.threads)
        if whole := [task for task in tasks if task not in split]:
            jobs += _shares(_job(plan, list(buckets), whole, {}), runner.threads)

    def history(bucket: int, period: str) -> list[Part]:
        return [part for number in sorted({bucket, *named}) for part in buckets[number] if part.period <= period]

    # A checkpoint holds the state of all its group's tables, even of those that have no task.
    tables = [name for job in divided for name in (job.group.tables if job.group.tail else _tables(job))]
    periods = {task.block.period for job in divided for task in job.tasks}
    with shuffle.shuffled(worker, runner, _cross_sections(worker, tables), periods, history) as taken:
        run([*jobs, *(replace(job, shuffle=taken) for job in divided)])


def _bucket_jobs(plan: GroupCheckpoints, tasks: list[Task], others: set[int], threads: int) -> Iterator[Job]:
    """Make jobs for each bucket, whose frames also hold the `others`."""
    own = _by_bucket(tasks)
    for bucket in own:
        job = _job(plan, sorted({bucket, *others}), own[bucket], {})
        job = replace(job, saves={block: key for block, key in job.saves.items() if block.bucket == bucket})
        yield from _shares(job, -(-threads // len(own)))


def _job(plan: GroupCheckpoints, buckets: Sequence[int], tasks: list[Task], resume: dict[Part, str]) -> Job:
    last, after = max(task.block.period for task in tasks), {block.bucket: block.period for block in resume}
    bars = [block for bucket in sorted(buckets) for block in plan.buckets[bucket] if block.period <= last]
    saves = {
        block: key
        for block, key in plan.wanted.items()
        if block.bucket in buckets and after.get(block.bucket, "") < block.period <= last
    }
    return Job(plan.group, bars, sorted(tasks, key=lambda task: (task.block.period, task.table)), resume, saves)


def _shares(job: Job, count: int) -> Iterator[Job]:
    """Split a job by period, for threads that would otherwise be idle. Only the first share writes checkpoints."""
    periods = list(dict.fromkeys(task.block.period for task in job.tasks))
    for index in range(min(count, len(periods))):
        own = set(periods[index::count])
        tasks = [task for task in job.tasks if task.block.period in own]
        yield replace(job, tasks=tasks, saves={} if index else job.saves)


def _by_bucket(tasks: Iterable[Task]) -> dict[int, list[Task]]:
    found: dict[int, list[Task]] = {}
    for task in tasks:
        found.setdefault(task.block.bucket, []).append(task)
    return found


def _tables(job: Job) -> list[str]:
    return [task.table for task in job.tasks]


def _cross_sections(worker: WorkerContext, tables: Iterable[str]) -> CrossSectionNeeds:
    needs = CrossSectionNeeds.of(worker.graph.pipelines[name].cross_sections for name in dict.fromkeys(tables))
    assert needs
    return needs
