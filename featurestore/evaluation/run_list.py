"""`runs`: the finished runs, with their metrics."""

from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pandas as pd

from featurestore.errors import FeaturestoreError
from featurestore.evaluation.records import Run
from featurestore.locations import Location, absolute, runs_folder
from featurestore.store.holds import find_runs
from featurestore.store.versions import Store

FACTS = ("run", "model", "version", "horizon", "finished", "folder")
MAIN_METRICS = ("ic", "rank_ic", "rank_ic_next_open")


def runs(name: str | None = None, *, folder: Location = None, store: Location = None) -> pd.DataFrame:
    """List the finished runs with their metrics, newest first.

    These are the runs that were trained on the store, wherever they are, and those in the default folder of runs.

    Parameters
    ----------
    name : str, optional
        List only the runs of this dataset.
    folder : str or Path, optional
        List only the runs that are directly inside this folder.
    store : str or Path, optional
        The store. By default `FEATURESTORE_STORE`, or else `data/store`.

    Returns
    -------
    DataFrame
        `run` is the name of the run's folder, with its parents' if that is not unique. `model`, `version`, `horizon`,
        `finished` and `folder` follow, and then each metric of `fs.evaluate`.

    Examples
    --------
    >>> fs.runs("sp500").sort_values("rank_ic").iloc[-1].folder
    """
    opened = Store.open(store)
    if folder:
        if not absolute(folder).is_dir():
            raise FeaturestoreError(f"{absolute(folder)} is no folder; give the one that holds the runs' folders.")
        folders = set(absolute(folder).glob("*"))
    else:
        folders = {Path(found) for held in find_runs(opened).runs.values() for found in held}
        folders |= set(runs_folder().glob("*"))
    rows: list[dict[str, Any]] = []
    for place in sorted(folders):
        with suppress(FeaturestoreError, OSError):  # It is no run, or an unfinished one.
            run = Run.open(place)
            trained_on = opened.recorded_version(run.record["version"], run.record["content"])
            version = trained_on.ref if trained_on else run.record["version"]
            finished = datetime.fromtimestamp((place / "metrics.json").stat().st_mtime, UTC)
            facts = (_short_name(place, folders), run.title, version, run.record["horizon"], finished, str(place))
            rows.append(dict(zip(FACTS, facts, strict=True)) | {k: v for k, v in run.metrics.items() if k not in FACTS})
    if name:
        rows = [row for row in rows if name in (row["version"], row["version"].partition("@")[0])]
        if not rows:
            opened.resolve(name)
    listed = pd.json_normalize(sorted(rows, key=lambda row: row["finished"], reverse=True))
    return listed.reindex(columns=list(dict.fromkeys([*FACTS, *MAIN_METRICS, *listed])))


def _short_name(place: Path, folders: set[Path]) -> str:
    """The fewest last parts of a path that tell it from the others."""
    rivals = [other.parts for other in folders if other.name == place.name and other != place]
    length = 1
    while any(parts[-length:] == place.parts[-length:] for parts in rivals):
        length += 1
    return "~".join(place.parts[-length:])
