"""`train`: from a model and a version of a dataset to a run's folder."""

import os
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from featurestore import disk
from featurestore.datasets.dataset import Dataset
from featurestore.errors import FeaturestoreError
from featurestore.evaluation.metrics import evaluate
from featurestore.evaluation.records import Run, read_record, write_json
from featurestore.formats import FORMAT
from featurestore.hashing import hash_file, hash_values
from featurestore.locations import Location, absolute, runs_folder, store_root
from featurestore.progress import SILENT, Progress
from featurestore.snapshot import Snapshot
from featurestore.store.holds import hold_version
from featurestore.training.definitions import describe_inputs
from featurestore.training.model import Model, Target
from featurestore.training.registry import describe_code, find_model
from featurestore.training.scoring import ensemble, score_samples, verified_ensemble

# The keys of run.json that decide a run's results, with the words for a difference in each.
IDENTITY = {
    "model": "another model",
    "code": "other code",
    "helpers": "other code",
    "code_hash": "other code",
    "libraries": "other versions of libraries",
    "settings": "other settings",
}


def train(
    model: str,
    snapshot: Snapshot,
    *,
    horizon: int | None = None,
    start: str | None = None,
    end: str | None = None,
    valid: float | int | str | None = None,
    test: float | str | None = None,
    walk: int | str | None = None,
    train_length: int | str | None = None,
    embargo: int | None = None,
    max_samples: int | None = None,
    seed: int | None = None,
    seeds: int | None = None,
    epochs: int | None = None,
    patience: int | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    weight_decay: float | None = None,
    clip: float | None = None,
    device: Literal["auto", "cpu", "cuda", "mps"] | None = None,
    mixed_precision: bool | None = None,
    out: Location = None,
    progress: Progress = SILENT,
    **model_settings: Any,
) -> Run:
    """Train a model and score its test dates. The same call again resumes the run, or finds it done.

    A setting that is left out has the model's own default, and one that the model would ignore is refused.

    Parameters
    ----------
    model : str
        A built-in model's name, or `FILE.py:CLASS`.
    snapshot : Snapshot
        The version to train on. `gc` keeps it for as long as the run exists.
    horizon : int, optional
        How many bars ahead the label looks.
    start, end : str, optional
        The first and last dates to use.
    valid, test : float or str, optional
        The share of the dates in each part, or its first date.
    walk, train_length : int or str, optional
        Walk forward in tests of the length `walk`, such as "6mo", each trained on `train_length` or on all the past.
    embargo : int, optional
        How many bars to leave between a label's end and the next part.
    max_samples : int, optional
        Train and validate on at most this many samples each.
    seed, seeds : int, optional
        The random seed, and how many fits are averaged.
    epochs, patience, lr : optional
        For networks and trees: the most epochs or rounds, how many may pass with no gain, and the learning rate.
    batch_size, weight_decay, clip, device, mixed_precision : optional
        For networks; see `featurestore.plugin.NeuralSettings`.
    out : str or Path, optional
        The run's folder. By default, one under `FEATURESTORE_RUNS` or `data/runs` that is named for a hash of the
        data, the settings, the code and the libraries.
    progress : Progress
        Where to report progress.
    **model_settings
        Settings that only this model has, such as `ablation`.

    Returns
    -------
    Run

    Examples
    --------
    >>> run = fs.train("lightgbm", fs.load("demo"), horizon=5, columns="indicators.*")
    >>> list(run.predictions)
    ['symbol', 'time', 'score', 'fold']
    """
    named = dict(horizon=horizon, start=start, end=end, valid=valid, test=test, walk=walk, train_length=train_length)  # noqa: C408
    named |= {"embargo": embargo, "max_samples": max_samples, "seed": seed, "seeds": seeds, "epochs": epochs}
    named |= {"patience": patience, "batch_size": batch_size, "lr": lr, "weight_decay": weight_decay, "clip": clip}
    named |= {"device": device, "mixed_precision": mixed_precision}
    given = {name: value for name, value in (named | model_settings).items() if value is not None}
    if not isinstance(model, str) or not isinstance(snapshot, Snapshot):
        raise FeaturestoreError('Write it as fs.train("lightgbm", fs.load("NAME")), or with "FILE.py:CLASS".')
    file, colon, attribute = model.rpartition(":")
    model = f"{absolute(file)}:{attribute}" if colon else model
    chosen = find_model(model).of(given)
    record = _record(model, chosen, set(given), snapshot)
    key = hash_values([record[name] for name in (*IDENTITY, "version", "content")])[:8]
    folder = absolute(out) if out else runs_folder() / f"{chosen.name}-{snapshot.name}-{key}"

    saved = _saved_record(folder, record)
    if saved and (folder / "metrics.json").exists():
        _register(folder, saved, snapshot, progress)
        run = Run.open(folder)
        for place, fold in run.folds():
            verified_ensemble(chosen, place, fold)
        return run
    dataset = chosen.dataset(snapshot)
    folds = list(_folds(chosen, dataset))
    _register(folder, saved or record | {"inputs": describe_inputs(dataset)}, snapshot, progress)
    frames = []
    for number, parts in enumerate(folds):
        title = f"fold {number + 1} of {len(folds)}" if folds[1:] or chosen.settings.seeds > 1 else None
        frames.append(_train_fold(chosen, parts, folder / f"fold-{number}", title, progress).assign(fold=number))
    predictions = pd.concat(frames, ignore_index=True)
    disk.write(folder / "predictions.parquet", predictions.to_parquet(write_page_checksum=True))
    write_json(folder / "metrics.json", evaluate(predictions, snapshot, horizon=chosen.label().horizon))
    return Run.open(folder)


def _record(name: str, model: Model, given: set[str], snapshot: Snapshot) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "model": name,
        "name": model.name,
        "settings": model.settings.model_dump(mode="json"),
        "changed": model.settings.model_dump(mode="json", include=given, exclude_defaults=True),
        "horizon": model.label().horizon,
        "version": snapshot.manifest.ref,
        "content": snapshot.manifest.content(),
        **describe_code(name, model),
    }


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
    except (OSError, FeaturestoreError):
        progress.say(f"The store cannot be written to, so its owner's gc may expire {snapshot.manifest.ref}.")


def _folds(model: Model, dataset: Dataset) -> Iterable[tuple[Dataset, ...]]:
    settings = model.settings
    dataset = dataset.between(settings.start, settings.end)
    if settings.walk is None:
        return [dataset.split(settings.valid, settings.test, embargo=settings.embargo)]
    first = settings.test if isinstance(settings.test, str) else dataset.split(test=settings.test)[1].days[0]
    return dataset.walk_forward(
        test=settings.walk, train=settings.train_length, valid=settings.valid, start=first, embargo=settings.embargo
    )


def _train_fold(
    model: Model, parts: tuple[Dataset, ...], place: Path, title: str | None, progress: Progress
) -> pd.DataFrame:
    """Make the fits that the fold's folder lacks, describe the fold in fold.json, and score its test part."""
    training, valid, test = parts
    target = Target.fit(training, model.channel)
    fits = ensemble(model, place, target)
    for fit in fits:
        if not (fit.folder / "curve.json").exists():
            if title:
                progress.say(f"{title}, seed {fit.seed}")
            curve = model.fit(model.subsample(training, fit.seed), model.subsample(valid, fit.seed), fit, progress)
            write_json(fit.folder / "curve.json", curve)
        (fit.folder / "checkpoint.safetensors").unlink(missing_ok=True)
    dates = {
        name: [str(part.days[0]), str(part.days[-1]), len(part)]
        for name, part in zip(("train", "valid", "test"), parts, strict=True)
    }
    files = sorted(path for fit in fits for path in fit.folder.rglob("[!.]*") if path.is_file())
    hashes = {path.relative_to(place).as_posix(): hash_file(path) for path in files}
    fold = {"dates": dates, "scalers": training.scalers, "target": asdict(target), "files": hashes}
    write_json(place / "fold.json", fold)
    with progress.stage("test"):
        return score_samples(model, test, fits)
