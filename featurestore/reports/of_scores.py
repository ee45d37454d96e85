"""The sections of a report about any table of scores."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import pandas as pd

from featurestore.errors import FeaturestoreError
from featurestore.evaluation.backtesting import backtest
from featurestore.evaluation.metrics import correlations, cutoff_rows, evaluate, outcomes
from featurestore.reports.page import Section, plotted
from featurestore.snapshot import Snapshot

DECILES = 10


def sections(predictions: pd.DataFrame, snapshot: Snapshot, horizon: int) -> Iterator[Section]:
    metrics, known = evaluate(predictions, snapshot, horizon=horizon), outcomes(predictions, snapshot.index, horizon)
    plain = [(name, value) for name, value in metrics.items() if not isinstance(value, dict | bool)]
    yield Section("Scores", "Only the return from the next open can be traded.", rows=[("metric", ""), *plain])
    if "cutoff" in metrics:
        note = "The LLM may remember what followed the earlier dates, so only the later ones are a fair test."
        yield Section("Before and after the knowledge cutoff", note, rows=cutoff_rows(metrics))
    if "model" in metrics:
        yield from _forecasts(known, metrics)
    if len(daily := correlations(known)[["rank_ic", "rank_ic_next_open"]].dropna(how="all")):
        smooth = daily.rolling(21, min_periods=1).mean()
        yield plotted(
            "IC over time",
            "The rank IC, as a mean of 21 scoring times.",
            lambda axes: (
                axes.plot(daily.index, smooth, label=["from the close", "from the next open"], linewidth=1),
                axes.axhline(0, color="grey", linewidth=0.5),
            ),
        )
    if len(wide := known[known.groupby("time").score.transform("size") >= DECILES]):
        yield _deciles(wide)
    with suppress(FeaturestoreError):  # There are too few bars to trade.
        settings: dict[str, Any] = {"hold": horizon} if len(daily) else {"strategy": "thresholds", "threshold": 0}
        result = backtest(predictions, snapshot, **settings)
        note = f"The strategy {result.settings.strategy}, filled at the next open, at 0.05% a trade."
        yield plotted("Net value and drawdown", note, lambda axes: _value(axes, result.curve), (2, 1), 3.6)
        unit = "Turnover is a year's purchases plus sales, in multiples of the net value."
        yield Section("Backtest", f"{note} {unit}", rows=[("metric", ""), *result.metrics.items()])


def _forecasts(known: pd.DataFrame, metrics: Mapping[str, Any]) -> Iterator[Section]:
    rows = [(name, value, metrics["last_price"][name]) for name, value in metrics["model"].items()]
    yield Section("Price errors", "For each symbol, then averaged.", rows=[("error", "model", "last price"), *rows])
    own = known[known.symbol == known.symbol.mode()[0]].tail(120)
    lines = {"actual": own.close * (1 + own.realised), "forecast": own.forecast, "last price": own.close}
    yield plotted(
        f"Forecasts of {own.symbol.iloc[0]}",
        f"The close {metrics['horizon']} bar(s) after each time.",
        lambda axes: [axes.plot(own.time, y, label=name, linewidth=1) for name, y in lines.items()],
    )


def _deciles(known: pd.DataFrame) -> Section:
    by_time = known.groupby("time")
    decile = ((by_time.score.rank() - 0.5) / by_time.score.transform("count") * DECILES).astype(int) + 1
    excess = (known.realised - by_time.realised.transform("mean")).groupby(decile).mean() * 1e4
    return plotted(
        "Deciles",
        "Mean return above that of the date, in basis points; 10 has the highest scores.",
        lambda axes: axes.bar(excess.index, excess, tick_label=excess.index),
    )


def _value(axes: Any, curve: pd.DataFrame) -> None:
    axes[0].plot(curve.index, curve, label=["strategy", "equal weights"], linewidth=1)
    axes[1].fill_between(
        curve.index, curve["value"] / curve["value"].cummax() - 1, color="tab:red", alpha=0.5, linewidth=0
    )
