"""Cutting a model's samples into folds, and making and scoring the fits of each."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featurestore.datasets.dataset import Dataset
from featurestore.errors import FeaturestoreError
from featurestore.evaluation.records import write_json
from featurestore.hashing import hash_file
from featurestore.progress import Progress
from featurestore.training.model import EnsembleFit, Model
from featurestore.training.scoring import ensemble, score_samples
from featurestore.training.settings import Settings
from featurestore.training.targets import Target

Fold = tuple[Dataset, ...]
CURVE = "curve.json"


def split_folds(model: Model, dataset: Dataset) -> list[Fold]:
    """The training, validation and test parts of the one split, or of each step of a walk forward."""
    settings = model.settings
    dataset = dataset.between(settings.start, settings.end)
    if settings.every:
        dataset = dataset.period_ends(settings.every)
    folds = _split(settings, dataset)
    if not settings.survivors_only:
        return folds
    # Companies are left out after the split, so that the dates are those of the same run on all members.
    parts = 3 if settings.survivors_only == "throughout" else 2
    return [(*map(_survivors, fold[:parts]), *fold[parts:]) for fold in folds]


def _survivors(part: Dataset) -> Dataset:
    """The samples of the symbols that are still members where the bars end. One stray later bar is not that end."""
    index = part.index
    remaining = index.symbol[index.member & (index.step >= index.known_until)]
    rows = part.rows[np.isin(index.symbol[part.rows], remaining)]
    if not len(rows):
        raise FeaturestoreError(
            f"No member from {part.days[0]} to {part.days[-1]} is still one at the end; give a later start."
        )
    return part.only(rows)


def _split(settings: Settings, dataset: Dataset) -> list[Fold]:
    if settings.walk is None:
        return [dataset.split(settings.valid, settings.test, embargo=settings.embargo)]
    first = settings.test if isinstance(settings.test, str) else dataset.split(test=settings.test)[1].days[0]
    lengths: dict[str, Any] = {"test": settings.walk, "train": settings.train_length, "valid": settings.valid}
    return list(dataset.walk_forward(**lengths, start=first, embargo=settings.embargo))


def make_fit(model: Model, fold: Fold, fit: EnsembleFit, progress: Progress) -> None:
    """Train one fit. Its curve is written last, and marks it as finished."""
    training, valid = (model.subsample(part, fit.seed) for part in fold[:2])
    write_json(fit.folder / CURVE, model.fit(training, valid, fit, progress))
    (fit.folder / "checkpoint.safetensors").unlink(missing_ok=True)


def finish_fold(model: Model, fold: Fold, place: Path, title: str | None, progress: Progress) -> pd.DataFrame:
    """Make the fits that a fold's folder lacks, describe the fold in fold.json, and score its test part."""
    target = Target.fit(fold[0], model.channel)
    fits = ensemble(model, place, target)
    for fit in fits:
        if not (fit.folder / CURVE).exists():
            if title:
                progress.say(f"{title}, seed {fit.seed}")
            make_fit(model, fold, fit, progress)
    dates = {
        name: [str(part.days[0]), str(part.days[-1]), len(part)]
        for name, part in zip(("train", "valid", "test"), fold, strict=True)
    }
    files = [path for fit in fits for path in fit.folder.rglob("[!.]*") if path.is_file()]
    hashes = {path.relative_to(place).as_posix(): hash_file(path) for path in sorted(files)}
    described = {"dates": dates, "scalers": fold[0].scalers, "target": asdict(target), "files": hashes}
    write_json(place / "fold.json", described)
    with progress.stage("test"):
        return score_samples(model, fold[2], fits)
