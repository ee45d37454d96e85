"""Running a build's jobs, on this process's threads or on a Dask cluster. Both are a standard Executor."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError, Executor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

from featurestore.errors import FeaturestoreError, extra, first_line

WORKERS = min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1, 16)
CONNECT_SECONDS, WORKER_SECONDS = 10, 120


class Job(Protocol):
    def run(self, worker: Any) -> Any: ...


@dataclass(frozen=True)
class TaskRunner:
    """An executor, and how many jobs it runs at once."""

    executor: Executor
    threads: int

    def run(self, worker: Any, jobs: Iterable[Job]) -> Iterator[Any]:
        """Give each job's result as it finishes. The first error cancels the other jobs."""
        futures = [self.executor.submit(_run, job, worker) for job in jobs]
        try:
            yield from (future.result() for future in as_completed(futures))
        except BaseException:
            worker.stop.set()
            for future in futures:
                future.cancel()
            raise


def _run(job: Job, worker: Any) -> Any:
    return job.run(worker)


@contextmanager
def open_executor(scheduler: str | None, threads: Executor) -> Iterator[TaskRunner]:
    """Connect to the Dask scheduler at an address, or use `threads` if there is none."""
    if not scheduler:
        yield TaskRunner(threads, WORKERS)
        return
    with extra("--scheduler", "'dask[distributed]'"):
        import distributed
    try:
        client = distributed.Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise FeaturestoreError(
            f"No Dask scheduler answers at {scheduler} ({first_line(error)}); give its address as tcp://HOST:8786."
        ) from None
    with client:
        try:
            client.wait_for_workers(1, timeout=WORKER_SECONDS)
        except TimeoutError:
            raise FeaturestoreError(f"{scheduler} has no workers; start some with `dask worker {scheduler}`.") from None
        try:
            yield TaskRunner(client.get_executor(pure=False), sum(client.nthreads().values()))
        except distributed.KilledWorker:
            raise FeaturestoreError(
                "A job killed each worker that ran it; give them more memory, or fewer threads. Finished work is kept."
            ) from None
        except CancelledError, distributed.comm.core.CommClosedError:
            raise FeaturestoreError(f"Lost {scheduler}; run the build again. Finished work is kept.") from None
