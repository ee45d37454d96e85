"""A run's folder, read back."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from featurestore import disk
from featurestore.errors import FeaturestoreError
from featurestore.formats import require_format
from featurestore.hashing import hash_bytes
from featurestore.locations import Location, absolute, store_root
from featurestore.snapshot import Snapshot, load
from featurestore.store.manifest import Manifest
from featurestore.store.versions import Store

RECORD_KEYS = ("format", "model", "name", "code", "settings", "changed", "horizon", "version", "content", "store")


def write_json(path: Path, value: object) -> None:
    """Write one of a run's JSON files, so that a crash leaves it whole or absent."""
    disk.write(path, json.dumps(value, indent=1, allow_nan=False).encode())


def damaged_run_file(path: Path, run: Path) -> FeaturestoreError:
    """The error for a file, in the folder `run`, that is missing, cut short or altered."""
    problem = "damaged" if path.exists() else "missing"
    return FeaturestoreError(f"{path} is {problem}; restore it from a copy, or delete {run} and train again.")


def read_record(folder: Path) -> dict[str, Any]:
    """The content of a run's run.json, whether or not the run has finished."""
    record = _read_json(folder / "run.json", folder, ["format"])
    require_format(record["format"], f"The run {folder}")
    if not record.keys() >= set(RECORD_KEYS):
        raise damaged_run_file(folder / "run.json", folder)
    return record


def _read_json(path: Path, run: Path, keys: Sequence[str] = ()) -> Any:
    try:
        value = json.loads(path.read_bytes())
        if all(key in value for key in keys):
            return value
    except FileNotFoundError, ValueError, TypeError:
        pass
    raise damaged_run_file(path, run)


@dataclass(frozen=True, repr=False)
class Run:
    """A finished training run. `fs.train` returns one, and `Run.open` reads one from its folder.

    Attributes
    ----------
    folder : Path
        Where its files are.
    record : dict
        Its run.json: the model, the settings, the code, the libraries, and the version that it was trained on.

    Examples
    --------
    >>> fs.Run.open("runs/first").dataset
    'sp500'
    """

    folder: Path
    record: dict[str, Any]

    @classmethod
    def open(cls, run: "Run | Location") -> "Run":
        """Read a finished run.

        Parameters
        ----------
        run : Run or path
            The run's folder. A `Run` is returned as it is.

        Returns
        -------
        Run
        """
        if isinstance(run, Run):
            return run
        if not isinstance(run, str | os.PathLike | None):
            raise FeaturestoreError(
                f"A run is what fs.train returned, or its folder, not a {type(run).__name__}; "
                "for a table of scores, use fs.evaluate or fs.backtest."
            )
        folder = absolute(run or ".")
        if not (folder / "run.json").is_file():
            raise FeaturestoreError(f"{folder} is no run; give the folder that `featurestore train` printed.")
        record = read_record(folder)
        if not (folder / "metrics.json").is_file():
            raise FeaturestoreError(f"The run {folder} is unfinished; give its `train` command again to resume it.")
        return cls(folder, record)

    def __repr__(self) -> str:
        return f"<run of {self.title} in {self.folder}>"

    @property
    def title(self) -> str:
        """The model's name and the settings that were changed, but for the seed. A user's model adds a code hash."""
        name, code = self.record["name"], self.record["code"]
        if "object" in self.record:
            name += "#" + self.record["code_hash"][:4]
        elif code:
            name += "#" + hash_bytes("".join([code, *self.record.get("helpers", {}).values()]).encode())[:4]
        return " ".join([name, *(f"{key}={value}" for key, value in self.record["changed"].items() if key != "seed")])

    @property
    def dataset(self) -> str:
        """The name of the dataset that it was trained on, or the name that this dataset has been given since."""
        found = next(filter(None, map(self._version_in, self._stores())), None)
        return found.name if found else self.record["version"].partition("@")[0]

    @property
    def store(self) -> Location:
        """The store in which to score its dataset: the first of these that has a dataset of that name.

        1. The store that the user is in now, unless the run was trained in another on purpose. A copy of that other
           store counts too.
        2. If the run was moved or copied, the store that went with it.
        3. The store that it was trained in.
        """
        here, *others = self._stores()
        if self.record.get("store_was_default") or self._version_in(here):
            others.insert(0, here)
        return next((root for root in others if Store.open(root).versions(self.dataset)), here)

    @cached_property
    def metrics(self) -> dict[str, Any]:
        """What `fs.evaluate` gave for its predictions."""
        return _read_json(self.folder / "metrics.json", self.folder)

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """A row for each test sample: `symbol`, `time`, `score`, `fold`, and `forecast` if the label implies one."""
        path = self.folder / "predictions.parquet"
        try:
            return pd.read_parquet(path, page_checksum_verification=True)
        except OSError, ValueError:
            raise damaged_run_file(path, self.folder) from None

    @property
    def trials(self) -> pd.DataFrame:
        """For a run that a grid chose: each trial's settings, validation figure and folder name."""
        path = self.folder / "trials.json"
        return pd.DataFrame(_read_json(path, self.folder) if path.exists() else [])

    def folds(self) -> list[tuple[Path, dict[str, Any]]]:
        """Read what the run saved about each fold of its walk forward. A plain split has one fold.

        Returns
        -------
        list of (Path, dict)
            Each fold's folder, and its `dates`, `scalers` and `target`, oldest first.

        Examples
        --------
        >>> [facts["dates"] for _, facts in run.folds()]
        """
        count = max(sum(path.name[5:].isdecimal() for path in self.folder.glob("fold-*")), 1)
        places = [self.folder / f"fold-{number}" for number in range(count)]
        return [
            (place, _read_json(place / "fold.json", self.folder, ["dates", "scalers", "target"])) for place in places
        ]

    def curves(self) -> dict[str, list[dict[str, float]]]:
        """Read each fit's training and validation loss at each step.

        Returns
        -------
        dict of str to list of dict
            The steps of each fit, under a name such as "fold-0/seed-0".

        Examples
        --------
        >>> pd.DataFrame(run.curves()["fold-0/seed-0"])
        """
        paths = [path for place, _ in self.folds() for path in sorted(place.glob("seed-*/curve.json"))]
        return {path.parent.relative_to(self.folder).as_posix(): _read_json(path, self.folder) for path in paths}

    def snapshot(self, store: Location = None, cache: Location = None) -> Snapshot:
        """Open the very version that the run was trained on.

        Parameters
        ----------
        store : path, optional
            Where the version is. By default, the first of the likely stores that has it.
        cache : path, optional
            Where to keep copies of a remote store's files.

        Returns
        -------
        Snapshot
        """
        roots = [store_root(store)] if store else self._stores()
        for root in roots:
            if found := self._version_in(root):
                return load(found.ref, store=root, cache=cache)
        raise FeaturestoreError(
            f"{self.record['version']}, as this run was trained on it, is not in {roots[-1]}; give --store."
        )

    def _stores(self) -> list[Path | str]:
        """The user's present store, the one that went with a moved run, and the one that it was trained in."""
        relative, moved = self.record.get("store_from_run"), self.record.get("folder") != str(self.folder)
        beside = [absolute(relative, self.folder)] if relative and moved else []
        return [store_root(), *beside, store_root(self.record["store"])]

    def _version_in(self, root: Path | str) -> Manifest | None:
        return Store.open(root).recorded_version(self.record["version"], self.record["content"])
