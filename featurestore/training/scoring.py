"""From the fits in a fold's folder to a score for each sample."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featurestore.datasets.dataset import Dataset
from featurestore.datasets.labels import LogReturn, Price, Rank, Return
from featurestore.errors import FeaturestoreError
from featurestore.evaluation.records import damaged_run_file
from featurestore.hashing import hash_file
from featurestore.numeric.arrays import Array
from featurestore.numeric.sections import Sections
from featurestore.training.model import EnsembleFit, Model
from featurestore.training.targets import Target, each_label


def ensemble(model: Model, place: Path, target: Target) -> list[EnsembleFit]:
    """The fits of one fold. Runs with different `seed`s share no fit, so the spread between them is a true one."""
    first = model.settings.seed * model.settings.seeds
    return [EnsembleFit(place / f"seed-{seed}", seed, target) for seed in range(first, first + model.settings.seeds)]


def verified_ensemble(model: Model, place: Path, fold: Mapping[str, Any]) -> list[EnsembleFit]:
    """The fits of a finished fold, once their files match the hashes in its fold.json. Release 0.1.0 kept none."""
    for name, expected in fold.get("files", {}).items():
        if not (place / name).is_file() or hash_file(place / name) != expected:
            raise damaged_run_file(place / name, place.parent)
    return ensemble(model, place, Target(**fold["target"]))


def mean_forecast(model: Model, dataset: Dataset, fits: Sequence[EnsembleFit]) -> Array:
    """Average the fits' forecasts [samples, labels]. Those of a rank are ranked first, so that each counts alike."""
    labels = each_label(dataset.loaded.label)
    forecasts = [np.array(model.predict(dataset, fit), float) for fit in fits]
    if forecasts[0].size != len(dataset) * len(labels):
        raise FeaturestoreError(
            f"{model.name} gave the shape {forecasts[0].shape}; it must give one number for each sample and label."
        )
    outputs = np.reshape(forecasts, (len(fits), len(dataset), len(labels)))
    for at, label in enumerate(labels):
        if isinstance(label, Rank) and fits[1:]:
            outputs[:, :, at] = list(
                map(Sections(dataset.index.moment[dataset.ordered]).centred_ranks, outputs[:, :, at].copy())
            )
    return outputs.mean(axis=0)


def score_column(number: int) -> str:
    """The name of the column that holds the scores for a model's label of this number, from 0."""
    return f"score_{number + 1}" if number else "score"


def score_samples(model: Model, dataset: Dataset, fits: Sequence[EnsembleFit]) -> pd.DataFrame:
    """Score each sample.

    Returns
    -------
    DataFrame
        `symbol`, `time` and `score`, which ranks the symbols. Where the label allows, the score is a return, and
        `forecast` is the price that it implies. Further labels give `score_2` and so on.
    """
    index, rows, labels = dataset.index, dataset.ordered, each_label(dataset.loaded.label)
    frame, close = index.keys(rows).to_frame(index=False), index.bars("close")[rows]
    for number, (label, values) in enumerate(zip(labels, mean_forecast(model, dataset, fits).T, strict=True)):
        as_return = values / close - 1 if isinstance(label, Price) else values
        frame[score_column(number)] = np.expm1(values) if isinstance(label, LogReturn) else as_return
    if isinstance(labels[0], Price | LogReturn | Return) and labels[0].entry != "next_close":
        frame["forecast"] = close * (1 + frame["score"])
    return frame
