"""The sections of a run's report."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from featurestore.errors import FeaturestoreError
from featurestore.evaluation.backtesting import backtest
from featurestore.evaluation.metrics import correlations, outcomes
from featurestore.evaluation.records import Run
from featurestore.reports.page import Section, plotted
from featurestore.snapshot import Snapshot
from featurestore.training.runs import members_of, restored


def summary(run: Run, snapshot: Snapshot) -> Iterator[str]:
    folds = [fold["dates"]["test"] for _, fold in run.folds()]
    yield (
        f"Trained on {run.record['version']}, and tested from {folds[0][0]} to {folds[-1][1]} in {len(folds)} fold(s)."
    )
    if "beats_last_price" in run.metrics:
        yield f"By MAPE, it {'beats' if run.metrics['beats_last_price'] else 'does not beat'} the last price."
    yield from snapshot.manifest.caveats


def sections(run: Run, snapshot: Snapshot) -> Iterator[Section]:
    metrics, horizon, index = run.metrics, run.record["horizon"], snapshot.index
    known = outcomes(run.predictions, index, horizon)
    yield Section(
        "Scores",
        rows=[
            ("metric", ""),
            *((name, value) for name, value in metrics.items() if not isinstance(value, dict | bool)),
        ],
    )
    if "model" in metrics:
        rows = [(name, value, metrics["last_price"][name]) for name, value in metrics["model"].items()]
        yield Section("Price errors", "For each symbol, then averaged.", rows=[("error", "model", "last price"), *rows])
        own = known[known.symbol == known.symbol.mode()[0]].tail(120)
        lines = {"actual": own.close * (1 + own.realised), "forecast": own.forecast, "last price": own.close}
        yield plotted(
            f"Forecasts of {own.symbol.iloc[0]}",
            f"The close {horizon} bar(s) after each time.",
            lambda axes: [axes.plot(own.time, y, label=name, linewidth=1) for name, y in lines.items()],
        )
    if len(daily := correlations(known).dropna()):
        smooth = daily.rolling(21, min_periods=1).mean()
        yield plotted(
            "IC over time",
            "Means of 21 bars.",
            lambda axes: (
                axes.plot(index.grid[daily.index], smooth, label=["IC", "rank IC"], linewidth=1),
                axes.axhline(0, color="grey", linewidth=0.5),
            ),
        )
        ranked = known.groupby("step").score
        decile = ((ranked.rank() - 0.5) / ranked.transform("count") * 10).astype(int) + 1
        excess = (known.realised - known.groupby("step").realised.transform("mean")).groupby(decile).mean() * 1e4
        yield plotted(
            "Deciles",
            "Mean return above that of the date, in basis points; 10 has the highest scores.",
            lambda axes: axes.bar(excess.index, excess, tick_label=excess.index),
        )
    with suppress(FeaturestoreError):  # too few test bars to trade
        settings: dict[str, Any] = {"hold": horizon} if len(daily) else {"strategy": "thresholds", "threshold": 0}
        result = backtest(run.predictions, snapshot, **settings)
        note = f"The strategy {result.settings.strategy}, filled at the next open, at 0.05% a trade."
        yield plotted("Net value and drawdown", note, lambda axes: _value(axes, result.curve), (2, 1), 3.6)
        yield Section("Backtest", note, rows=[("metric", ""), *result.metrics.items()])
    if curves := {name: pd.DataFrame(curve) for name, curve in run.curves().items() if len(curve) > 1}:
        name, curve = list(curves.items())[-1]
        yield plotted(
            "Training",
            f"The loss at each step of {name}.",
            lambda axes: axes.plot(curve.index + 1, curve[["train", "valid"]], label=["train", "valid"]),
        )
    if ":" not in run.record["model"]:  # A report runs no user's code.
        for title, (names, matrix) in restored(run).explain(snapshot, run.folds()[-1][1], members_of(run)[0]).items():
            yield plotted(title, "", partial(_heat_map, names=names, matrix=matrix), height=4.4)


def _value(axes: Any, curve: pd.DataFrame) -> None:
    axes[0].plot(curve.index, curve, label=["strategy", "equal weights"], linewidth=1)
    axes[1].fill_between(
        curve.index, curve["value"] / curve["value"].cummax() - 1, color="tab:red", alpha=0.5, linewidth=0
    )


def _heat_map(axes: Any, names: list[str], matrix: Any) -> None:
    axes.figure.colorbar(axes.imshow(matrix, cmap="Blues"))
    axes.set_xticks(np.arange(len(names)), names, rotation=60, ha="right")
    axes.set_yticks(np.arange(len(names)), names)
