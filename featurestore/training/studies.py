"""`study`: a protocol's arms, each trained over several seeds, in one table beside the naive forecast."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import pandas as pd
from pydantic import ConfigDict, Field

from featurestore.builder.plugins.options import Options
from featurestore.config import read_named_toml
from featurestore.datasets.labels import Direction, Price, Return
from featurestore.datasets.samples import reusing_inputs
from featurestore.errors import FeaturestoreError, unknown
from featurestore.evaluation.backtesting import backtest
from featurestore.evaluation.comparison import compare
from featurestore.evaluation.records import Run
from featurestore.evaluation.scores import match_scores
from featurestore.evaluation.settings import Trading, with_horizon
from featurestore.evaluation.statistics import newey_west_t
from featurestore.locations import shipped
from featurestore.progress import SILENT, Progress
from featurestore.snapshot import Snapshot
from featurestore.training.plans import RunPlan, fit_side_by_side
from featurestore.training.prediction import restore_model
from featurestore.training.registry import find_model
from featurestore.training.targets import each_label

NAIVE = "Naive"
ERRORS = ("mae", "rmse", "mape", "rae", "rse", "r2")
CORRELATIONS = [
    name + end for name in ("ic", "icir", "rank_ic", "rank_icir") for end in ("", "_next_open", "_next_close")
]
METRICS = (*CORRELATIONS, "precision_at_10", "over_last_price", *ERRORS, "accuracy", "mcc", "f1", "auc")
TESTS = ["gain_t", "first_half", "second_half", "residual_t", "deflated_sharpe"]


class Arm(Options):
    """Other keys are the model's settings. `against` names the arm that its returns are tested against."""

    model_config = ConfigDict(extra="allow")
    model: str
    against: str | None = None
    published: dict[str, float] = Field(default_factory=dict)


class Budget(Options):
    """Other keys are settings of every arm or, in a table of a model's name, of that model's arms."""

    model_config = ConfigDict(extra="allow")
    repeats: int = Field(default=3, gt=0, le=1000)

    @property
    def shared(self) -> dict[str, Any]:
        """The settings for every arm that uses them."""
        return {key: value for key, value in (self.model_extra or {}).items() if not isinstance(value, dict)}

    def of(self, model: str) -> dict[str, Any]:
        """The settings for one model's arms alone."""
        return (self.model_extra or {}).get(model, {})


class Trade(Options):
    """One column of the table: a backtest's `metric`. Other keys are the backtest's settings."""

    model_config = ConfigDict(extra="allow")
    metric: Literal[
        "return",
        "net_value",
        "annual_return",
        "sharpe",
        "alpha",
        "beta",
        "drawdown",
        "information_ratio",
        "turnover",
        "excess_return",
    ] = "sharpe"
    by_fold: bool = False


class Protocol(Options):
    """`published` names the column that the arms' published figures belong beside.

    With `paired`, an arm is also tested against the other date by date: on accuracy for a direction, and else on the
    rank correlation with the label.
    """

    nested = 2
    arms: dict[str, Arm] = Field(min_length=1)
    metrics: tuple[str, ...] = ("ic", "rank_ic")
    published: str = ""
    paired: bool = False
    settings: dict[str, Any] = Field(default_factory=dict)
    quick: Budget = Budget()
    full: Budget = Budget()
    trading: dict[str, Trade] = Field(default_factory=dict)

    def only(self, names: Sequence[str]) -> "Protocol":
        """These arms, and those that they are tested against."""
        wanted = list(names)
        for name in wanted:
            if name not in self.arms:
                raise unknown("arm", name, self.arms)
            wanted += [other for other in [self.arms[name].against] if other and other not in wanted]
        return self.model_copy(update={"arms": {name: arm for name, arm in self.arms.items() if name in wanted}})


def study(
    protocol: str | Path | Mapping[str, Any],
    snapshot: Snapshot,
    *,
    full: bool = False,
    repeats: int | None = None,
    arms: Sequence[str] | None = None,
    jobs: int = 1,
    scheduler: str | None = None,
    progress: Progress = SILENT,
    **settings: Any,
) -> pd.DataFrame:
    """Train each arm of a protocol over several seeds. Finished runs are found again, so the same call resumes.

    Parameters
    ----------
    protocol : str, Path or mapping
        A shipped protocol's name, a TOML file, or the same as a dictionary.
    snapshot : Snapshot
        The version to train on.
    full : bool
        Use the protocol's `full` budget, not its `quick` one.
    repeats : int, optional
        How many seeds. By default, the budget's number.
    arms : sequence of str, optional
        Run only these arms, and those that they are tested against.
    jobs : int
        How many processes make fits side by side, across all arms, seeds and folds.
    scheduler : str, optional
        The address of a Dask cluster that makes the fits.
    progress : Progress
        Where to report progress.
    **settings
        Settings as `train` takes them, for every arm that uses them. One that no arm uses is refused.

    Returns
    -------
    DataFrame
        A row for each arm and for the naive forecast. Each figure is a mean over the seeds, and `NAME_spread` is its
        standard deviation.

    Examples
    --------
    >>> fs.study("cirgnn", fs.load("djia"), arms=["VAR"], repeats=2).index.tolist()
    ['VAR', 'Naive']
    """
    folder = shipped("models") / "studies"
    given = protocol if isinstance(protocol, Mapping) else read_named_toml("protocol", protocol, folder)[0]
    whole = Protocol.parse(given, "protocol")
    plan = whole.only([arms] if isinstance(arms, str) else arms) if arms else whole
    budget = plan.full if full else plan.quick
    if "seed" in plan.settings | budget.shared | settings:
        raise FeaturestoreError("A study gives each repeat its own seed; leave seed out, and give --repeats.")
    count = budget.repeats if repeats is None else Budget.parse({"repeats": repeats}).repeats
    chosen = {name: _arm_settings(arm, plan.settings, budget, settings) for name, arm in plan.arms.items()}
    _require_used(settings, chosen.values())
    others = (_arm_settings(arm, plan.settings, budget, {}) for name, arm in whole.arms.items() if name not in chosen)
    _require_used(plan.settings | budget.shared, chain(chosen.values(), others))
    _validate(plan)
    planned = {
        (name, seed): RunPlan.of(arm.model, snapshot, chosen[name] | {"seed": seed})
        for name, arm in plan.arms.items()
        for seed in range(count)
    }
    runs: dict[str, list[Run]] = {name: [] for name in plan.arms}
    with reusing_inputs():
        fit_side_by_side(list(planned.values()), jobs, scheduler, progress)
        for (name, seed), run in planned.items():
            progress.say(f"{name}, seed {seed + 1} of {count}")
            runs[name].append(run.finish(progress))
    return _table(plan, runs, snapshot)


def _arm_settings(arm: Arm, shared: dict[str, Any], budget: Budget, overrides: dict[str, Any]) -> dict[str, Any]:
    """An arm's own settings, which its model must use, and those of the shared ones that it uses."""
    kind, own = find_model(arm.model), budget.of(arm.model) | (arm.model_extra or {})
    kind.of(kind.applicable(shared | budget.shared | own) | own)
    merged = shared | budget.shared | own | overrides
    return kind.applicable({name: value for name, value in merged.items() if value is not None})


def _require_used(shared: Mapping[str, Any], arms: Iterable[Mapping[str, Any]]) -> None:
    unused = {name for name, value in shared.items() if value is not None}
    for settings in arms:
        if not (unused := unused - settings.keys()):
            return
    raise FeaturestoreError(
        f"No arm of this study uses the setting {min(unused)}; check its spelling, or leave it out."
    )


def _validate(plan: Protocol) -> None:
    """Check the protocol before any training, so that a typo in its last line does not wait for hours."""
    for arm in plan.arms.values():
        if arm.against and arm.against not in plan.arms:
            raise unknown("arm", arm.against, plan.arms)
    for metric in set(plan.metrics) - set(METRICS):
        raise unknown("metric", metric, METRICS)
    for name, trade in plan.trading.items():
        Trading.parse(trade.model_extra or {}, name)


def _table(plan: Protocol, runs: Mapping[str, list[Run]], snapshot: Snapshot) -> pd.DataFrame:
    rows: dict[str, dict[str, Any]] = {}
    naive: dict[str, Any] = {}
    for name, arm in plan.arms.items():
        ours, theirs = zip(*(_figures(plan, run, snapshot) for run in runs[name]), strict=True)
        seeds, naive = pd.DataFrame(ours, dtype=float), naive or theirs[0]
        rows[name] = {"seeds": len(seeds)}
        for figure, values in seeds.items():
            rows[name] |= {figure: values.mean(), f"{figure}_spread": values.std()}
        rows[name] |= {f"published {plan.published}, {market}": value for market, value in arm.published.items()}
        if arm.against:
            trading = next(iter(plan.trading.values()), Trade()).model_extra or {}
            tested = compare([*runs[arm.against], *runs[name]], store=snapshot.store.root, **trading)
            rows[name] |= tested.iloc[-1].reindex(TESTS).to_dict()
        if arm.against and plan.paired:
            gain = (_daily_skill(runs[name], snapshot) - _daily_skill(runs[arm.against], snapshot)).dropna()
            rows[name] |= {"paired_gain": gain.mean(), "paired_t": newey_west_t(gain.to_numpy())}
    return pd.DataFrame(list((rows | {NAIVE: naive}).values()), [*rows, NAIVE], dtype=float).rename_axis("arm")


def _daily_skill(runs: Sequence[Run], snapshot: Snapshot) -> pd.Series:
    """Each test time's accuracy for a direction, or else its rank correlation with the label; a mean over seeds."""
    label, index, found = each_label(restore_model(runs[0]).label())[0], snapshot.index, []
    values = (Return(label.horizon) if isinstance(label, Price) else label).compute(index).value
    for run in runs:
        scores = match_scores(run.predictions, index)
        table = pd.DataFrame({"score": scores.value, "label": values[scores.row]}, index.time[scores.row]).dropna()
        if isinstance(label, Direction):
            found.append(((table["score"] > 0.5) == table["label"]).groupby(level=0).mean())
        else:
            found.append(table.groupby(level=0).rank().groupby(level=0).corr()["label"].xs("score", level=1))
    return pd.concat(found, axis=1).mean(axis=1)


def _figures(plan: Protocol, run: Run, snapshot: Snapshot) -> tuple[dict[str, Any], dict[str, Any]]:
    """A run's figures, and naive ones on its samples: the last price, any ten members, and all in equal weights."""
    model, last = (run.metrics.get(key, {}) for key in ("model", "last_price"))
    ours = run.metrics | model | ({"over_last_price": model["mape"] / last["mape"]} if last.get("mape") else {})
    naive = last | {"precision_at_10": run.metrics["share_rising"], "over_last_price": 1.0 if last else None}
    if "majority_accuracy" in ours:
        naive |= {"accuracy": ours["majority_accuracy"], "f1": ours["majority_f1"], "mcc": 0.0, "auc": 0.5}
    found = [{name: figures.get(name) for name in plan.metrics} for figures in (ours, naive)]
    for name, trade in plan.trading.items():
        pieces = [fold for _, fold in run.predictions.groupby("fold")] if trade.by_fold else [run.predictions]
        settings = with_horizon(trade.model_extra or {}, run.record["horizon"])
        results = [backtest(piece, snapshot, **settings) for piece in pieces]
        for figures, side in zip(found, ("metrics", "benchmark"), strict=True):
            measured = pd.DataFrame([getattr(result, side) for result in results], dtype=float)
            measured["return"] = measured["net_value"] - 1
            figures[name] = measured[trade.metric].mean() if trade.metric in measured else None
    return found[0], found[1]
