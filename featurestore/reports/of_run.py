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
from featurestore.training.importance import importance
from featurestore.training.prediction import last_ensemble, restore_model

MOST_FEATURES, SHUFFLED_SAMPLES = 20, 3000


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
    if "majority_accuracy" in (metrics := run.metrics):
        majority = {"accuracy": metrics["majority_accuracy"], "mcc": 0, "f1": metrics["majority_f1"], "auc": 0.5}
        rows = [
            ("metric", "model", "majority class"),
            *((name, metrics[name], naive) for name, naive in majority.items()),
        ]
        yield Section("Classification", f"On {metrics['classified']:,} samples.", rows=rows)
    if len(trials := run.trials):
        yield Section(
            "Trials", "The grid's runs, chosen on validation alone.", rows=[list(trials), *trials.to_numpy().tolist()]
        )
    if ":" in run.record["model"] or "object" in run.record:  # A report runs no user's code.
        yield Section("Shuffled inputs", "`featurestore importance` runs your model, and tells what each input adds.")
        return
    model, fit = restore_model(run), last_ensemble(run)[0]
    for title, (names, matrix) in model.explain(snapshot, run.folds()[-1][1], fit).items():
        yield plotted(title, "", partial(_heat_map, names=names, matrix=matrix), height=4.4)
    if gains := pd.Series(model.gains(fit), dtype=float).nlargest(MOST_FEATURES)[::-1].to_dict():
        note = "Each column's share of the trees' gain in training."
        yield plotted("Feature importance", note, lambda axes: axes.barh(list(gains), list(gains.values())), height=4.4)
    lost = importance(
        run, max_samples=SHUFFLED_SAMPLES, repeats=1, store=snapshot.store.root, cache=snapshot.store.cache
    )
    note = (
        f"The {lost['metric'].iloc[0]} of up to {SHUFFLED_SAMPLES:,} test samples, with one input shuffled at a time."
    )
    shown = ["intact", "shuffled", "lost"]
    yield Section("Shuffled inputs", note, rows=[("input", *shown), *lost[shown].itertuples()])


def _heat_map(axes: Any, names: list[str], matrix: Any) -> None:
    axes.figure.colorbar(axes.imshow(matrix, cmap="Blues"))
    axes.set_xticks(np.arange(len(names)), names, rotation=60, ha="right")
    axes.set_yticks(np.arange(len(names)), names)
