"""The sections of a run's report."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from featurestore.evaluation.records import Run
from featurestore.reports import of_scores
from featurestore.reports.page import Section, plotted
from featurestore.snapshot import Snapshot
from featurestore.training.prediction import last_ensemble, restore_model


def summary(run: Run, snapshot: Snapshot) -> Iterator[str]:
    folds = [fold["dates"]["test"] for _, fold in run.folds()]
    yield (
        f"Trained on {run.record['version']}, and tested from {folds[0][0]} to {folds[-1][1]} in {len(folds)} fold(s)."
    )
    if "beats_last_price" in run.metrics:
        yield f"By MAPE, it {'beats' if run.metrics['beats_last_price'] else 'does not beat'} the last price."
    yield from snapshot.manifest.caveats


def sections(run: Run, snapshot: Snapshot) -> Iterator[Section]:
    yield from of_scores.sections(run.predictions, snapshot, run.record["horizon"])
    if curves := {name: pd.DataFrame(curve) for name, curve in run.curves().items() if len(curve) > 1}:
        name, curve = list(curves.items())[-1]
        yield plotted(
            "Training",
            f"The loss at each step of {name}.",
            lambda axes: axes.plot(curve.index + 1, curve[["train", "valid"]], label=["train", "valid"]),
        )
    if ":" not in run.record["model"]:  # A report runs no user's code.
        for title, (names, matrix) in (
            restore_model(run).explain(snapshot, run.folds()[-1][1], last_ensemble(run)[0]).items()
        ):
            yield plotted(title, "", partial(_heat_map, names=names, matrix=matrix), height=4.4)


def _heat_map(axes: Any, names: list[str], matrix: Any) -> None:
    axes.figure.colorbar(axes.imshow(matrix, cmap="Blues"))
    axes.set_xticks(np.arange(len(names)), names, rotation=60, ha="right")
    axes.set_yticks(np.arange(len(names)), names)
