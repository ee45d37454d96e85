"""Making the fits of one or many runs side by side, in processes on this machine or on a Dask cluster.

A worker opens the version itself, makes one fit in a temporary folder and sends back its files. So it needs the store,
but not the runs' folders.
"""

import os
import tempfile
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from featurestore import disk
from featurestore.builder.jobs.runner import open_executor
from featurestore.errors import FeaturestoreError
from featurestore.progress import SILENT, Progress
from featurestore.snapshot import Snapshot
from featurestore.training.folds import CURVE, make_fit, split_folds
from featurestore.training.model import EnsembleFit
from featurestore.training.registry import ModelSource, describe_code
from featurestore.training.targets import Target

# torch's random state belongs to the process, so the threads of a Dask worker must take turns.
_one_at_a_time = threading.Lock()


@dataclass(frozen=True)
class FitTask:
    """All that a worker needs to make one fit, and the `folder` where its files belong."""

    source: ModelSource
    settings: dict[str, Any]
    code: dict[str, Any]
    snapshot: Snapshot
    fold: int
    seed: int
    folder: Path


def run_fits(tasks: Sequence[FitTask], jobs: int, scheduler: str | None, progress: Progress) -> None:
    """Make some fits, `jobs` at a time or on a cluster, and save each as it finishes."""
    if not tasks:
        return
    with _executor(min(jobs, len(tasks)), scheduler) as executor, progress.stage("fits", len(tasks)) as advance:
        futures = {executor.submit(_fit, task): task for task in tasks}
        try:
            for future in as_completed(futures):
                files = future.result()
                for name in sorted(files, key=lambda name: name == CURVE):  # The curve marks the fit as finished.
                    disk.write(futures[future].folder / name, files[name])
                advance(1)
        finally:
            for future in futures:
                future.cancel()


@contextmanager
def _executor(jobs: int, scheduler: str | None) -> Iterator[Executor]:
    from joblib import cpu_count
    from joblib.externals.loky import ProcessPoolExecutor

    threads = {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS") or str(max(1, cpu_count() // jobs))}
    local = ProcessPoolExecutor(jobs, env=threads)  # It starts no process until it is given a task.
    try:
        with open_executor(scheduler, local) as runner:
            yield runner.executor
    finally:
        local.shutdown(kill_workers=True)


def _fit(task: FitTask) -> dict[str, bytes]:
    with _one_at_a_time, tempfile.TemporaryDirectory() as scratch:
        model = task.source.load().of(task.settings)
        # A class that was sent as an object is the sender's own, though its file may not be here.
        found = describe_code(task.source, model) if task.source.value is None else task.code
        if any(found[key] != task.code[key] for key in ("code_hash", "libraries")):
            raise FeaturestoreError(f"A worker has other code or libraries for {model.name}; install the same on each.")
        parts = split_folds(model, model.dataset(task.snapshot))[task.fold]
        fit = EnsembleFit(Path(scratch), task.seed, Target.fit(parts[0], model.channel))
        make_fit(model, parts, fit, SILENT)
        files = [path for path in fit.folder.rglob("*") if path.is_file()]
        return {path.relative_to(fit.folder).as_posix(): path.read_bytes() for path in files}
