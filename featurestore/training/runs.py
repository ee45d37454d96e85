"""`train` and `predict`: from a model and a version to a run's folder, and from that folder to scores."""

import json
import os
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featurestore import disk
from featurestore.datasets.dataset import Dataset
from featurestore.datasets.labels import LogReturn, Price, Rank, Return
from featurestore.datasets.splits import as_day
from featurestore.errors import FeaturestoreError
from featurestore.evaluation.metrics import evaluate
from featurestore.evaluation.records import Run, write_json
from featurestore.formats import FORMAT
from featurestore.hashing import hash_values
from featurestore.locations import Location, absolute
from featurestore.numeric.arrays import Array
from featurestore.numeric.sections import Sections
from featurestore.progress import SILENT, Progress
from featurestore.snapshot import Snapshot, load
from featurestore.store.holds import hold_version
from featurestore.tomls import read_text
from featurestore.training.model import Member, Model, Target
from featurestore.training.registry import find_model


def train(model: str, snapshot: Snapshot, *, out: Location = None, progress: Progress = SILENT, **settings: Any) -> Run:
    """Train a model, or `FILE.py:CLASS`, and score its test dates. The same call again resumes, or finds it done."""
    file, colon, attribute = model.rpartition(":")
    model = f"{absolute(file)}:{attribute}" if colon else model
    chosen = find_model(model).of({key: value for key, value in settings.items() if value is not None})
    record = {
        "format": FORMAT,
        "model": model,
        "name": chosen.name,
        "code": Path(file).read_text("utf-8-sig") if colon else None,
        "settings": chosen.settings.model_dump(mode="json"),
        "changed": chosen.settings.model_dump(mode="json", include=set(settings), exclude_defaults=True),
        "horizon": chosen.label().horizon,
        "version": snapshot.manifest.ref,
        "content": snapshot.manifest.content(),
    }
    folds = list(_folds(chosen, chosen.dataset(snapshot)))
    runs = os.environ.get("FEATURESTORE_RUNS") or "data/runs"
    folder = absolute(out or f"{runs}/{chosen.name}-{snapshot.name}-{hash_values(record)[:8]}")
    _claim(folder, record, snapshot)
    hold_version(snapshot.store, snapshot.manifest, folder)
    frames = []
    for number, (training, valid, test) in enumerate(folds):
        place, target = folder / f"fold-{number}", Target.fit(training, chosen.channel)
        dates = {
            name: [str(part.days[0]), str(part.days[-1]), len(part)]
            for name, part in (("train", training), ("valid", valid), ("test", test))
        }
        write_json(place / "fold.json", {"dates": dates, "scalers": training.scalers, "target": asdict(target)})
        for member in _members(chosen, place, target):
            if not (member.folder / "curve.json").exists():
                if folds[1:] or chosen.settings.seeds > 1:
                    progress.say(f"fold {number + 1} of {len(folds)}, seed {member.seed}")
                parts = (chosen.subsample(part, member.seed) for part in (training, valid))
                write_json(member.folder / "curve.json", chosen.fit(next(parts), next(parts), member, progress))
                (member.folder / "checkpoint.safetensors").unlink(missing_ok=True)
        if not (folder / "metrics.json").exists():
            with progress.stage("test"):
                frames.append(_scores(chosen, test, place, target).assign(fold=number))
    if frames:
        predictions = pd.concat(frames, ignore_index=True)
        disk.write(folder / "predictions.parquet", predictions.to_parquet())
        write_json(folder / "metrics.json", evaluate(predictions, snapshot, horizon=chosen.label().horizon))
    return Run.open(folder)


def predict(run: Run | Location, snapshot: Snapshot | None = None, *, date: object = "latest") -> pd.DataFrame:
    """Score a date's members on the newest version of the run's dataset, or on `snapshot`.

    A member that could not be scored has a null `score`, and a `reason`.
    """
    run = Run.open(run)
    snapshot = snapshot or load(run.dataset, store=run.store)
    model, index = restored(run), snapshot.index
    day = index.date.max() if date == "latest" else as_day(date)
    if not (index.date == day).any():
        raise FeaturestoreError(
            f"{snapshot.manifest.ref} has no bars on {day}; the nearest are on "
            f"{index.date[np.abs(index.date - day).argmin()]}."
        )
    members = pd.DataFrame({"symbol": sorted({s for s, start, end in index.membership[0] if start <= day < end})})
    if members.empty:
        raise FeaturestoreError(
            f"{snapshot.manifest.ref} has no members on {day}; give --date, or build with newer --members."
        )
    # The last fold whose training and validation lie wholly before that day.
    usable = [(place, fold) for place, fold in run.folds() if fold["dates"]["test"][0] <= str(day)]
    if not usable:
        raise FeaturestoreError(
            f"This run was fitted on data from {day} or later; choose a date from "
            f"{run.folds()[0][1]['dates']['test'][0]} on."
        )
    place, fold = usable[-1]
    dataset = model.dataset(snapshot).with_scalers(fold["scalers"]).at(None if date == "latest" else day)
    scores = _scores(model, dataset, place, Target(**fold["target"]))
    found = members.merge(scores, how="left", on="symbol")
    priced, ready = (found.symbol.isin(index.names[index.symbol[rows]]) for rows in (index.date == day, dataset.rows))
    reason = np.select(
        [~priced, ~ready, found.score.isna()], ["no bar", "incomplete inputs", "not in the training data"], ""
    )
    return found.assign(reason=reason).sort_values("score", ascending=False, ignore_index=True)


def restored(run: Run) -> Model:
    """Code runs only from the user's own file: the one it was trained from, or else one of that name here."""
    given, colon, attribute = run.record["model"].rpartition(":")
    file = Path(given) if Path(given).is_file() else Path(Path(given).name)
    if colon and not (file.is_file() and read_text(file) == run.record["code"]):
        raise FeaturestoreError(
            f"{given} has changed or gone since this run; restore it from the run's run.json, or train again."
        )
    return find_model(f"{file}:{attribute}" if colon else attribute).of(run.record["settings"])


def members_of(run: Run) -> list[Member]:
    """The fits of the last fold."""
    place, fold = run.folds()[-1]
    return _members(restored(run), place, Target(**fold["target"]))


def _folds(model: Model, dataset: Dataset) -> Iterable[tuple[Dataset, ...]]:
    settings = model.settings
    dataset = dataset.between(settings.start, settings.end)
    if settings.walk is None:
        return [dataset.split(settings.valid, settings.test, embargo=settings.embargo)]
    first = settings.test if isinstance(settings.test, str) else dataset.split(test=settings.test)[1].days[0]
    return dataset.walk_forward(
        test=settings.walk, train=settings.train_length, valid=settings.valid, start=first, embargo=settings.embargo
    )


def _claim(folder: Path, record: dict[str, Any], snapshot: Snapshot) -> None:
    if (folder / "run.json").exists():
        held = json.loads((folder / "run.json").read_text())
        for key, what in (("model", "another model"), ("code", "other code"), ("settings", "other settings")):
            if held.get(key) != record[key]:
                raise FeaturestoreError(f"{folder} holds a run with {what}; give --out a new folder.")
        if held["content"] != record["content"]:
            raise FeaturestoreError(
                f"{folder} holds a run on {held['version']}; give that as --at, or --out a new folder."
            )
    elif folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FeaturestoreError(f"{folder} exists and is no run; give --out a new folder.")
    write_json(folder / "run.json", record | {"store": str(snapshot.store.root)})


def _members(model: Model, place: Path, target: Target) -> list[Member]:
    """Ensembles of successive `seed`s share no member, so their spread is an honest one."""
    first = model.settings.seed * model.settings.seeds
    return [Member(place / f"seed-{seed}", seed, target) for seed in range(first, first + model.settings.seeds)]


def _scores(model: Model, dataset: Dataset, place: Path, target: Target) -> pd.DataFrame:
    """`score` ranks the symbols;
    where the label allows, it is a return, and `forecast` is the price that it implies.
    """
    index, rows, label = dataset.index, dataset.ordered, dataset.loaded.label
    outputs: list[Array] = [model.predict(dataset, member).astype(float) for member in _members(model, place, target)]
    if isinstance(label, Rank) and outputs[1:]:
        outputs = list(map(Sections(index.step[rows]).centred_ranks, outputs))
    output, close = np.mean(outputs, axis=0), index.bars("close")[rows]
    score = (
        output / close - 1 if isinstance(label, Price) else np.expm1(output) if isinstance(label, LogReturn) else output
    )
    frame = index.keys(rows).to_frame(index=False).assign(score=score)
    return frame.assign(forecast=close * (1 + score)) if isinstance(label, Price | LogReturn | Return) else frame
