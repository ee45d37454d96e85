"""One run, from its identity to its finished folder."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featurestore import disk
from featurestore.datasets.labels import Direction, Label
from featurestore.errors import FeaturestoreError
from featurestore.evaluation.classification import classification_metrics
from featurestore.evaluation.metrics import evaluate
from featurestore.evaluation.records import Run, read_record, write_json
from featurestore.formats import FORMAT
from featurestore.hashing import hash_values
from featurestore.locations import Location, absolute, runs_folder, store_root
from featurestore.numeric.arrays import Array
from featurestore.progress import Progress
from featurestore.snapshot import Snapshot
from featurestore.store.holds import hold_version
from featurestore.training.definitions import describe_inputs
from featurestore.training.folds import CURVE, Fold, finish_fold, split_folds
from featurestore.training.model import Model
from featurestore.training.parallel import FitTask, run_fits
from featurestore.training.registry import ModelSource, describe_code
from featurestore.training.scoring import ensemble, score_column, verified_ensemble
from featurestore.training.targets import Target, each_label

# The keys of run.json that decide a run's results, with the words for a difference in each.
IDENTITY = {
    "model": "another model",
    "code": "other code",
    "helpers": "other code",
    "code_hash": "other code",
    "libraries": "other versions of libraries",
    "settings": "other settings",
}


@dataclass(frozen=True)
class RunPlan:
    """A run that may or may not have been made yet: its model, its record and its folder. Planning writes nothing."""

    source: ModelSource
    given: dict[str, Any]
    model: Model
    snapshot: Snapshot
    record: dict[str, Any]
    folder: Path

    @classmethod
    def of(cls, model: Any, snapshot: Snapshot, settings: Mapping[str, Any], out: Location = None) -> "RunPlan":
        """Check a model's settings, and work out its run's record and folder."""
        source, given = ModelSource.of(model), {name: value for name, value in settings.items() if value is not None}
        chosen = source.load().of(given)
        record = {
            "format": FORMAT,
            "model": source.name,
            "name": chosen.name,
            "settings": _as_json(chosen),
            "changed": _as_json(chosen, include={*given, "parameters"}, exclude_defaults=chosen.fixed_defaults),
            "horizon": chosen.label().horizon,
            "entry": chosen.label().entry,
            "version": snapshot.manifest.ref,
            "content": snapshot.manifest.content(),
            **describe_code(source, chosen),
        }
        key = hash_values([record[name] for name in (*IDENTITY, "version", "content")])[:8]
        folder = absolute(out) if out else runs_folder() / f"{chosen.name}-{snapshot.name}-{key}"
        return cls(source, given, chosen, snapshot, record, folder)

    def missing_fits(self, progress: Progress) -> list[FitTask]:
        """Start the run's folder, and list the fits that it lacks."""
        code = {key: self.record[key] for key in ("code_hash", "libraries")}
        return [
            FitTask(self.source, self.given, code, self.snapshot, number, fit.seed, fit.folder)
            for number in range(len(self._start(progress)))
            for fit in ensemble(self.model, self.folder / f"fold-{number}", Target())
            if not (fit.folder / CURVE).exists()
        ]

    def finish(self, progress: Progress) -> Run:
        """Make what the run's folder lacks, and open it."""
        if not (folds := self._start(progress)):
            run = Run.open(self.folder)
            for place, fold in run.folds():
                verified_ensemble(self.model, place, fold)
            return run
        frames = []
        for number, parts in enumerate(folds):
            title = f"fold {number + 1} of {len(folds)}" if folds[1:] or self.model.settings.seeds > 1 else None
            scores = finish_fold(self.model, parts, self.folder / f"fold-{number}", title, progress)
            frames.append(scores.assign(fold=number))
        predictions = pd.concat(frames, ignore_index=True)
        disk.write(self.folder / "predictions.parquet", predictions.to_parquet(write_page_checksum=True))
        write_json(self.folder / "metrics.json", self._metrics(predictions, folds))
        return Run.open(self.folder)

    def _start(self, progress: Progress) -> list[Fold]:
        """Claim the folder, and return the folds to train; none, if the run is finished."""
        saved = _saved_record(self.folder, self.record)
        if saved and (self.folder / "metrics.json").exists():
            _register(self.folder, saved, self.snapshot, progress)
            return []
        dataset = self.model.dataset(self.snapshot)
        folds = split_folds(self.model, dataset)
        _register(self.folder, saved or self.record | {"inputs": describe_inputs(dataset)}, self.snapshot, progress)
        return folds

    def _metrics(self, predictions: pd.DataFrame, folds: Sequence[Fold]) -> dict[str, Any]:
        """The first label's metrics, with each further label's under the name of its column of scores."""
        outcome = folds[0][2].loaded.outcome
        assert outcome
        actual = outcome.value[np.concatenate([fold[2].ordered for fold in folds])].reshape(len(predictions), -1)

        def measure(table: pd.DataFrame, label: Label, values: Array) -> dict[str, Any]:
            found = evaluate(table, self.snapshot, horizon=label.horizon, next_close=label.entry == "next_close")
            return found | (
                classification_metrics(table["score"].to_numpy(), values) if isinstance(label, Direction) else {}
            )

        first, *others = each_label(self.model.label())
        found = measure(predictions, first, actual[:, 0])
        for number, label in enumerate(others, 1):
            table = predictions[["symbol", "time"]].assign(score=predictions[score_column(number)])
            found[score_column(number)] = measure(table, label, actual[:, number])
        return found


def fit_side_by_side(plans: Sequence[RunPlan], jobs: int, scheduler: str | None, progress: Progress) -> None:
    """Make all the fits that some runs lack at once, if more than one process or a cluster was asked for."""
    if not isinstance(jobs, int) or not 1 <= jobs <= 1024:
        raise FeaturestoreError(f"jobs is a number of processes, from 1 to 1024; got {jobs!r}.")
    if jobs > 1 or scheduler:
        distinct = {plan.folder: plan for plan in plans}.values()
        run_fits([task for plan in distinct for task in plan.missing_fits(progress)], jobs, scheduler, progress)


def _as_json(model: Model, **options: Any) -> dict[str, Any]:
    try:
        return model.settings.model_dump(mode="json", **options)
    except ValueError:
        raise FeaturestoreError(
            f"The settings of {model.name} are saved as JSON; give numbers, text, lists and dictionaries only."
        ) from None


def _saved_record(folder: Path, record: dict[str, Any]) -> dict[str, Any] | None:
    """The record of this same run if the folder holds it, and None if the folder is free. Anything else is refused."""
    if not (folder / "run.json").exists():
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise FeaturestoreError(f"{folder} exists and is no run; give --out a new folder.")
        return None
    saved = read_record(folder)
    for key, what in IDENTITY.items():
        # A user's model is known by its class and its code, so that its file may move.
        same_class = key == "model" and saved[key].rpartition(":")[2] == record[key].rpartition(":")[2]
        if saved.get(key) != record[key] and not same_class:
            raise FeaturestoreError(f"{folder} holds a run with {what}; give --out a new folder.")
    if saved["content"] != record["content"]:
        raise FeaturestoreError(
            f"{folder} holds a run on {saved['version']}; give that as --at, or --out a new folder."
        )
    return saved | {"model": record["model"], "version": record["version"]}


def _register(folder: Path, record: dict[str, Any], snapshot: Snapshot, progress: Progress) -> None:
    """Tell the run where its store is, and the store where the run is."""
    store = snapshot.store
    record = record | {
        "store": str(store.root),
        "store_from_run": None if store.files.remote else os.path.relpath(store.root, folder),
        "store_was_default": store.root == store_root(),
        "folder": str(folder),
    }
    if not (folder / "run.json").exists() or read_record(folder) != record:
        write_json(folder / "run.json", record)
    try:
        hold_version(store, snapshot.manifest, folder)
    except OSError, FeaturestoreError:
        progress.say(f"The store cannot be written to, so its owner's gc may expire {snapshot.manifest.ref}.")
