"""`fs.report`."""

from pathlib import Path

from featurestore.evaluation.records import Run
from featurestore.locations import Location, cache_folder
from featurestore.reports import of_dataset, of_run
from featurestore.reports.page import write_page
from featurestore.snapshot import Snapshot


def report(
    subject: Snapshot | Run | Location, out: str | Path, *, store: Location = None, cache: Location = None
) -> Path:
    """Write one HTML page, which needs no other file, about a version or a run."""
    if isinstance(subject, Snapshot):
        return write_page(
            Path(out),
            subject.manifest.ref,
            of_dataset.summary(subject),
            of_dataset.sections(subject, cache_folder(cache)),
        )
    run = Run.open(subject)
    snapshot = run.snapshot(store)
    return write_page(Path(out), run.title, of_run.summary(run, snapshot), of_run.sections(run, snapshot))
