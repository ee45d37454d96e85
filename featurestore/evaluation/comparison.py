"""`compare`: runs or tables of scores side by side, and whether any beats the first by more than luck."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from featurestore.errors import FeaturestoreError
from featurestore.evaluation import statistics
from featurestore.evaluation.backtesting import backtest
from featurestore.evaluation.metrics import correlations, evaluate, outcomes
from featurestore.evaluation.records import Run
from featurestore.evaluation.scores import as_table
from featurestore.evaluation.settings import with_horizon
from featurestore.locations import Location
from featurestore.snapshot import Snapshot, opened

WEEK = 5


@dataclass(frozen=True)
class Trial:
    """One set of scores. Trials of one `title` differ only by seed; those that are not `shown` only count as tried."""

    title: str
    predictions: pd.DataFrame
    snapshot: Snapshot
    horizon: int
    shown: bool = True


def compare(
    runs: Sequence[Run | Location | pd.DataFrame] | Mapping[str, pd.DataFrame],
    snapshot: Snapshot | str | None = None,
    *,
    horizon: int = 1,
    store: Location = None,
    cache: Location = None,
    **trading: Any,
) -> pd.DataFrame:
    """Set runs or tables of scores side by side, and test each against the first.

    Runs that differ only by seed share a row. The tests use the backtests' returns over five bars.

    Parameters
    ----------
    runs : list or dict
        Runs, their folders, or DataFrames of symbol, time and score. A dict gives each DataFrame a name.
    snapshot : Snapshot or str, optional
        The version to test DataFrames on. By default it is that of the first run.
    horizon : int, default 1
        The bars ahead that the DataFrames predict. A run has its own.
    store, cache : str or Path, optional
        Where the runs' versions are, if they have moved; and where to keep copies of a remote store's files.
    **trading
        Settings of `backtest`.

    Returns
    -------
    DataFrame
        A row for each model and its settings. `trials` also counts the finished runs on the same dataset that lie
        in the same folders, whether they are compared or not.

    Examples
    --------
    >>> fs.compare({"reversal": reversal, "momentum": momentum}, snap, horizon=5)["gain_t"]
    """
    arms: dict[str, list[Trial]] = {}
    for trial in _trials(runs, snapshot, horizon, store, cache):
        arms.setdefault(trial.title, []).append(trial)
    logs = pd.DataFrame(
        {title: pd.concat([_log_returns(t, trading) for t in arm], axis=1).mean(axis=1) for title, arm in arms.items()}
    )
    shown = [title for title, arm in arms.items() if arm[0].shown]
    common = logs[shown].dropna()
    if len(common) < 4 * WEEK:
        raise FeaturestoreError(
            f"These runs share {len(common)} test bars, too few to compare; train them on one split."
        )
    returns = np.expm1(common.groupby(np.arange(len(common)) // WEEK).sum())
    sharpes = pd.Series(statistics.ratio(logs.mean(), logs.std())).fillna(0)
    dispersion = float(sharpes.std()) * WEEK**0.5 if len(arms) > 1 else 0.0
    rows = {
        title: _summary(arms[title]) | _tests(returns[title], returns[shown[0]], len(arms), dispersion)
        for title in shown
    }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("run")


def _trials(given: Any, snapshot: Snapshot | str | None, horizon: int, store: Location, cache: Location) -> list[Trial]:
    """Return what was given, in order, and then the other finished runs that lie beside it."""
    if not isinstance(given, Sequence | Mapping) or isinstance(given, str) or not len(given):
        raise FeaturestoreError("Give a list of the runs or DataFrames to compare, with the baseline first.")
    named = given if isinstance(given, Mapping) else {f"scores {at}": item for at, item in enumerate(given, 1)}
    runs = {name: Run.open(item) for name, item in named.items() if not isinstance(item, pd.DataFrame | pd.Series)}
    by_content = {run.record["content"]: run for run in runs.values()}
    versions = {content: run.snapshot(store, cache) for content, run in by_content.items()}
    several = len({run.record["version"] for run in runs.values()}) > 1

    def of_run(run: Run, shown: bool) -> Trial:
        if run.record["content"] not in versions:
            versions[run.record["content"]] = run.snapshot(store, cache)
        elsewhere = several or run.record["content"] not in by_content
        title = f"{run.title} on {run.record['version']}" if elsewhere else run.title
        return Trial(title, run.predictions, versions[run.record["content"]], run.record["horizon"], shown)

    trials, folders = [], set()
    for name, item in named.items():
        if name in runs:
            trials += [] if runs[name].folder in folders else [of_run(runs[name], True)]
            folders.add(runs[name].folder)
        elif version := snapshot or next(iter(versions.values()), None):
            trials.append(Trial(str(name), as_table(item), opened(version), horizon))
        else:
            raise FeaturestoreError("Give the version to test the DataFrames on, as in fs.compare([a, b], snap).")
    titles, datasets = {trial.title for trial in trials}, {run.dataset for run in runs.values()}
    for folder in sorted({path.parent for own in folders for path in own.parent.glob("*/metrics.json")} - folders):
        with suppress(FeaturestoreError):  # A run that is damaged, or whose version has gone, cannot be tested.
            if (run := Run.open(folder)).dataset in datasets and (other := of_run(run, False)).title not in titles:
                trials.append(other)
    return trials


def _log_returns(trial: Trial, trading: Mapping[str, Any]) -> pd.Series:
    """An account that is wiped out loses all but a rounding error, and has no return after that."""
    value = backtest(trial.predictions, trial.snapshot, **with_horizon(trading, trial.horizon)).curve["value"]
    return np.log(value.clip(lower=statistics.ROUNDING)).diff().dropna()


def _summary(trials: list[Trial]) -> dict[str, float]:
    metrics = pd.json_normalize([evaluate(t.predictions, t.snapshot, horizon=t.horizon) for t in trials])
    by_fold = []
    for trial in trials:
        known = outcomes(trial.predictions, trial.snapshot.index, trial.horizon)
        folds = [fold for _, fold in known.groupby("fold")] if "fold" in known else [known]
        by_fold += [correlations(fold)["rank_ic"].mean() for fold in folds]
    found: dict[str, float] = {"seeds": len(trials), "folds": len(by_fold) // len(trials)}
    found |= metrics[["ic", "ic_next_open", "rank_ic", "rank_ic_next_open"]].astype(float).mean().to_dict()
    found["rank_ic_spread"] = pd.Series(by_fold).std()
    if "model.mape" in metrics:
        found |= {
            "mape": metrics["model.mape"].mean(),
            "mape_spread": metrics["model.mape"].std(),
            "last_price_mape": metrics["last_price.mape"].mean(),
        }
    return found


def _tests(returns: pd.Series, baseline: pd.Series, trials: int, dispersion: float) -> dict[str, float]:
    if not returns.std() > statistics.ROUNDING:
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
