"""`fs.report`."""

from pathlib import Path

import pandas as pd

from featurestore.errors import FeaturestoreError
from featurestore.evaluation.records import Run
from featurestore.evaluation.scores import as_table
from featurestore.locations import Location, cache_folder
from featurestore.reports import of_dataset, of_run, of_scores
from featurestore.reports.page import write_page
from featurestore.snapshot import Snapshot, opened


def report(
    subject: Snapshot | Run | Location | pd.DataFrame,
    out: str | Path,
    *,
    snapshot: Snapshot | str | None = None,
    horizon: int = 1,
    store: Location = None,
    cache: Location = None,
) -> Path:
    """Write one HTML page, which needs no other file, about a version, a run or a table of scores.

    Parameters
    ----------
    subject : Snapshot, Run, path or DataFrame
        A version, a run or its folder, or a table of symbol, time and score.
    out : str or Path
        The page to write. Its name ends in `.html`.
    snapshot : Snapshot or str, optional
        The version to test a table of scores on. A table needs it.
    horizon : int, default 1
        The bars ahead that a table of scores predicts. A run has its own.
    store, cache : str or Path, optional
        Where a run's version is, if it has moved; and the cache whose LLM spending is shown.

    Returns
    -------
    Path
        The page.

    Examples
    --------
    >>> fs.report(scores, "scores.html", snapshot=snap, horizon=5)
    """
    if not isinstance(out, str | Path):
        raise FeaturestoreError('The second argument is the page to write: fs.report(scores, "r.html", snapshot=snap).')
    if isinstance(subject, pd.DataFrame | pd.Series):
        if snapshot is None:
            raise FeaturestoreError(
                'A DataFrame of scores needs the version to test it on: fs.report(scores, "r.html", snapshot=snap).'
            )
        version = opened(snapshot)
        summary = [f"Tested on {version.manifest.ref}.", *version.manifest.caveats]
        return write_page(Path(out), "Scores", summary, of_scores.sections(as_table(subject), version, horizon))
    if isinstance(subject, Snapshot):
        return write_page(
            Path(out),
            subject.manifest.ref,
            of_dataset.summary(subject),
            of_dataset.sections(subject, cache_folder(cache or subject.store.cache)),
        )
    run = Run.open(subject)
    version = run.snapshot(store, cache)
    return write_page(Path(out), run.title, of_run.summary(run, version), of_run.sections(run, version))
