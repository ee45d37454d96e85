"""From the fits in a fold's folder to a score for each sample."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featurestore.datasets.dataset import Dataset
from featurestore.datasets.labels import LogReturn, Price, Rank, Return
from featurestore.evaluation.records import damaged_run_file
from featurestore.hashing import hash_file
from featurestore.numeric.sections import Sections
from featurestore.training.model import EnsembleFit, Model, Target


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


def score_samples(model: Model, dataset: Dataset, fits: Sequence[EnsembleFit]) -> pd.DataFrame:
    """Average the fits' forecasts for each sample.

    Returns
    -------
    DataFrame
        `symbol`, `time` and `score`, which ranks the symbols. Where the label allows, the score is a return, and
        `forecast` is the price that it implies.
    """
    index, rows, label = dataset.index, dataset.ordered, dataset.loaded.label
    outputs = [np.asarray(model.predict(dataset, fit), float) for fit in fits]
    if isinstance(label, Rank) and outputs[1:]:
        outputs = list(map(Sections(index.moment[rows]).centred_ranks, outputs))
    score, close = np.mean(outputs, axis=0), index.bars("close")[rows]
    if isinstance(label, Price):
        score = score / close - 1
    elif isinstance(label, LogReturn):
        score = np.expm1(score)
    frame = index.keys(rows).to_frame(index=False).assign(score=score)
    return frame.assign(forecast=close * (1 + score)) if isinstance(label, Price | LogReturn | Return) else frame
