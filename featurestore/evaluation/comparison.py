"""`compare`: runs side by side, and whether any beats the first by more than luck."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from featurestore.errors import FeaturestoreError
from featurestore.evaluation import statistics
from featurestore.evaluation.backtesting import backtest
from featurestore.evaluation.metrics import correlations, outcomes
from featurestore.evaluation.records import Run
from featurestore.locations import Location

WEEK = 5


def compare(runs: Sequence[Run | Location], *, store: Location = None, **trading: Any) -> pd.DataFrame:
    """A row for each model and settings, over its seeds and folds. The first is the baseline of the tests.

    Tests are on the backtests' returns over five bars. `trials` counts the distinct settings among all finished
    runs of that dataset in the same folders, compared here or not.
    """
    opened = [Run.open(run) for run in runs]
    if not opened:
        raise FeaturestoreError("Give the runs to compare.")
    datasets = {run.dataset for run in opened}
    tried = {run.folder: run for run in opened}
    for path in {path for run in opened for path in run.folder.parent.glob("*/metrics.json")} - {
        folder / "metrics.json" for folder in tried
    }:
        with suppress(FeaturestoreError):
            if (run := Run.open(path.parent)).dataset in datasets:
                run.snapshot(store)
                tried[run.folder] = run
    snapshots = {run.record["content"]: run.snapshot(store) for run in tried.values()}
    several = len({run.record["version"] for run in opened}) > 1
    arms: dict[str, list[Run]] = {}
    for run in tried.values():
        arms.setdefault(
            run.title + (f" on {run.record['version']}" if several or run not in opened else ""), []
        ).append(run)

    def weekly(run: Run) -> pd.Series:
        settings = {"hold": run.record["horizon"]} | trading
        return (
            np.log(backtest(run.predictions, snapshots[run.record["content"]], **settings).curve["value"])
            .diff()
            .dropna()
        )

    logs = pd.DataFrame({title: pd.concat(map(weekly, group), axis=1).mean(axis=1) for title, group in arms.items()})
    shown = [title for title, group in arms.items() if group[0] in opened]
    common = logs[shown].dropna()
    if len(common) < 4 * WEEK:
        raise FeaturestoreError(
            f"These runs share {len(common)} test bars, too few to compare; train them on one split."
        )
    returns = np.expm1(common.groupby(np.arange(len(common)) // WEEK).sum())
    trials = len({run.title + run.record["version"] for run in tried.values()})
    dispersion = float((logs.mean() / logs.std()).fillna(0).std()) * WEEK**0.5 if trials > 1 else 0.0
    rows = {}
    for title in shown:
        by_fold = [
            correlations(fold)["rank_ic"].mean()
            for run in arms[title]
            for _, fold in outcomes(
                run.predictions, snapshots[run.record["content"]].index, run.record["horizon"]
            ).groupby("fold")
        ]
        rows[title] = _summary(arms[title], pd.Series(by_fold)) | _tests(
            returns[title], returns[shown[0]], trials, dispersion
        )
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("run")


def _summary(runs: list[Run], rank_ics: pd.Series) -> dict[str, float]:
    metrics = pd.json_normalize([run.metrics for run in runs])
    found = {"seeds": len(runs), "folds": len(runs[0].folds()), "ic": metrics["ic"].astype(float).mean()}
    found |= {"rank_ic": metrics["rank_ic"].astype(float).mean(), "rank_ic_spread": rank_ics.std()}
    if "model.mape" in metrics:
        found |= {
            "mape": metrics["model.mape"].mean(),
            "mape_spread": metrics["model.mape"].std(),
            "last_price_mape": metrics["last_price.mape"].mean(),
        }
    return found


def _tests(returns: pd.Series, baseline: pd.Series, trials: int, dispersion: float) -> dict[str, float]:
    if not returns.std() > 0:
        return {"trials": trials}
    sharpe, shape = returns.mean() / returns.std(), (returns.skew(), returns.kurt() + 3)
    found = {"weekly_sharpe": sharpe, "trials": trials}
    found["above_zero"] = statistics.deflated_sharpe(sharpe, len(returns), 1, 0, *shape)
    found["deflated_sharpe"] = statistics.deflated_sharpe(sharpe, len(returns), trials, dispersion, *shape)
    if returns.name != baseline.name:
        found |= statistics.matched_gain(returns.to_numpy(), baseline.to_numpy())
        found["residual"], found["residual_t"] = statistics.intercept_t(
            returns.to_numpy(), baseline.to_numpy()[:, None]
        )
    return found
