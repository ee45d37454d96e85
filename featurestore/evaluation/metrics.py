"""`evaluate`: how well a table of scores predicts returns, always beside the forecast that nothing changes."""

import datetime
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from featurestore.datasets.index import BarIndex
from featurestore.datasets.labels import PENDING, Return
from featurestore.errors import FeaturestoreError
from featurestore.evaluation.records import Run
from featurestore.evaluation.scores import as_table, match_scores, numbers
from featurestore.evaluation.settings import read_date
from featurestore.evaluation.statistics import ROUNDING, number, ratio
from featurestore.numeric.arrays import Array
from featurestore.numeric.sections import Sections
from featurestore.snapshot import Snapshot, opened

ENTRIES = {"": "close", "_next_open": "next_open"}  # The suffix of a metric's name, and where its return starts.


def forward_returns(index: BarIndex, horizon: int, entry: Any = "close") -> Array:
    """Return each bar's return over the next `horizon` bars, or NaN where they have not all closed yet.

    The returns are rounded to 13 decimals, so that those which differ only by rounding error rank as ties.
    """
    label = Return(horizon, entry=entry)
    path = label.path(index)
    return np.where(path.status == PENDING, np.nan, label.value(index, path).round(13))


def outcomes(predictions: pd.DataFrame, index: BarIndex, horizon: int, *, next_close: bool = False) -> pd.DataFrame:
    """Return the members' scores whose horizon has ended.

    Each has its bar's `symbol`, `time`, `date` and `close`, and the returns `realised` and `realised_next_open`,
    and on request `realised_next_close`, whose horizon ends a bar later.
    The number of scores that were not a member's is in `attrs["left_out"]`.
    """
    table = as_table(predictions)
    scores = match_scores(table, index)
    entries = ENTRIES | ({"_next_close": "next_close"} if next_close else {})
    returns = {f"realised{end}": forward_returns(index, horizon, entry)[scores.row] for end, entry in entries.items()}
    known = table.iloc[scores.source].assign(
        symbol=index.names[index.symbol[scores.row]],
        time=pd.DatetimeIndex(index.time[scores.row], tz="UTC"),
        date=index.date[scores.row],
        score=scores.value,
        close=index.bars("close")[scores.row],
        **returns,
    )
    # A series with a close alone has no return from the next open, which is then null.
    known = known[
        ~np.isnan(sum(values for name, values in returns.items() if name != "realised_next_open"))
    ].reset_index(drop=True)
    if known.empty:
        raise FeaturestoreError(f"No score is {horizon} bars old yet; build later bars, or shorten the horizon.")
    known.attrs["left_out"] = scores.left_out
    return known


def correlations(known: pd.DataFrame) -> pd.DataFrame:
    """Return each time's IC and rank IC, from the close and from the next open.

    They are null where a time has fewer than three symbols, or its scores or returns do not vary.
    """
    group, times = pd.factorize(known["time"], sort=True)
    sections, count = Sections(group), np.bincount(group)

    def standardised(values: Array) -> Array:
        centred = values - sections.mean(values)
        spread, size = (np.sqrt(np.bincount(group, part * part)) for part in (centred, values))
        return centred / np.where((spread > ROUNDING * size) & (count >= 3), spread, np.nan)[group]

    def both(column: str) -> dict[str, Array]:
        values = known[column].to_numpy(float)
        return {"ic": standardised(values), "rank_ic": standardised(sections.ranks(values)[0])}

    scores = both("score")
    found = {
        name + end: np.bincount(group, scores[name] * returns)
        for end in _suffixes(known)
        for name, returns in both(f"realised{end}").items()
    }
    return pd.DataFrame(found, times)


def _suffixes(known: pd.DataFrame) -> list[str]:
    return [end for end in (*ENTRIES, "_next_close") if f"realised{end}" in known]


def errors(forecast: pd.Series, actual: pd.Series, symbol: pd.Series) -> dict[str, float | None]:
    """Return the errors of a price forecast, computed for each symbol and then averaged."""
    error, spread = forecast - actual, actual - actual.groupby(symbol).transform("mean")
    parts = {"e": error.abs(), "e2": error**2, "share": (error / actual).abs(), "d": spread.abs(), "d2": spread**2}
    mean = pd.DataFrame(parts).groupby(symbol).mean()
    varied = mean[mean.d > ROUNDING * actual.groupby(symbol).mean()]
    found = {"mae": mean.e, "rmse": mean.e2**0.5, "mape": mean.share, "rae": varied.e / varied.d}
    found |= {"rse": (varied.e2 / varied.d2) ** 0.5, "r2": 1 - varied.e2 / varied.d2}
    return {name: number(values.mean()) for name, values in found.items()}


def evaluate(
    predictions: pd.DataFrame | Run,
    snapshot: Snapshot | str | None = None,
    *,
    horizon: int | None = None,
    top: int = 10,
    cutoff: str | datetime.date | None = None,
    next_close: bool = False,
) -> dict[str, Any]:
    """Compare scores with the returns that followed them, among each date's members.

    Parameters
    ----------
    predictions : DataFrame or Run
        The columns `symbol`, `time` (or `date`) and `score`. A column `forecast`, the price at the horizon, adds
        price errors beside those of the last price.
    snapshot : Snapshot or str, optional
        The version whose prices are used. A run knows its own.
    horizon : int, default 1, or a run's horizon
        The bars over which a return is measured.
    top : int, default 10
        How many of each time's best scores `precision_at_TOP` looks at. It uses only the times with more symbols
        than that, and is left out if there are none.
    cutoff : date, optional
        The last date that an LLM behind the scores may remember. By default it is the latest knowledge cutoff that
        the version's recipe states. The figures are then also given for the dates up to it and after it.
    next_close : bool, default False, or True for a run whose label starts there
        Also give the four correlations with the return from the next close, with the suffix `_next_close`.

    Returns
    -------
    dict
        `ic`, `rank_ic`, `icir` and `rank_icir`, the same four with the suffix `_next_open`, `precision_at_TOP`,
        `share_rising`, and the counts `samples`, `times` and `left_out`. A figure that is undefined is None.
        With a cutoff, `before_cutoff` and `after_cutoff` are dicts of the same figures.

    Examples
    --------
    >>> fs.evaluate(scores, snap, horizon=5)["rank_ic_next_open"]
    """
    if isinstance(predictions, Run):
        snapshot = snapshot or predictions.snapshot()
        next_close = next_close or predictions.record.get("entry") == "next_close"
        predictions, horizon = predictions.predictions, predictions.record["horizon"] if horizon is None else horizon
    if snapshot is None:
        raise FeaturestoreError("Give the version to test the scores on, as in fs.evaluate(scores, fs.load(NAME)).")
    if not isinstance(top, int | np.integer) or top < 1:
        raise FeaturestoreError(f"top is a whole number of symbols, from 1; got {top!r}.")
    horizon = 1 if horizon is None else horizon
    version = opened(snapshot)
    known = outcomes(predictions, version.index, horizon, next_close=next_close)
    found = {"horizon": horizon} | _figures(known, top)
    if known.attrs["left_out"]:
        found["left_out"] = known.attrs["left_out"]
    stated = [table.lineage.get("knowledge_cutoff") for table in version.manifest.tables.values()]
    if day := read_date("cutoff", max(filter(None, stated), default=None) if cutoff is None else cutoff):
        earlier = known["date"] <= pd.Timestamp(day)
        found["cutoff"] = day.isoformat()
        for name, part in (("before_cutoff", known[earlier]), ("after_cutoff", known[~earlier])):
            found[name] = _figures(part, top) if len(part) else {"samples": 0, "times": 0}
    return found


def cutoff_rows(metrics: Mapping[str, Any]) -> list[tuple[Any, ...]]:
    """Return a header, and a row for each figure before and after the knowledge cutoff in `evaluate`'s result."""
    sides = [pd.json_normalize(metrics[side]).to_dict("records")[0] for side in ("before_cutoff", "after_cutoff")]
    names = [name for name in sides[0] | sides[1] if "." not in name or name.endswith(".mape")]
    header = ("metric", f"up to {metrics['cutoff']}", "after it")
    return [header, *((name, *(side.get(name) for side in sides)) for name in names)]


def _figures(known: pd.DataFrame, top: int) -> dict[str, Any]:
    daily = correlations(known)
    found: dict[str, Any] = {"samples": len(known), "times": len(daily)}
    for name in ("ic", "rank_ic"):
        found |= {name + end: number(daily[name + end].mean()) for end in _suffixes(known)}
        found |= {
            f"{name}ir{end}": number(ratio(daily[name + end].mean(), daily[name + end].std()))
            for end in _suffixes(known)
        }
    found |= _precision(known, top)
    if "forecast" in known:
        actual, known = known["close"] * (1 + known["realised"]), known.assign(forecast=numbers(known, "forecast"))
        found |= {
            name: errors(known[column], actual, known["symbol"])
            for name, column in (("model", "forecast"), ("last_price", "close"))
        }
        ours, naive = found["model"]["mape"], found["last_price"]["mape"]
        found["beats_last_price"] = ours is not None and ours < naive * (1 - 1e-9)
    return found


def _precision(known: pd.DataFrame, top: int) -> dict[str, float | None]:
    """Return the share of each time's `top` scores that rose, and the share of all that did at those times."""
    group, score = pd.factorize(known["time"])[0], known["score"].to_numpy()
    rose, count = known["realised"].to_numpy() > 0, np.bincount(group)
    wide, rising = count > top, np.bincount(group, rose) / count
    if not wide.any():
        return {"share_rising": number(rising.mean())}
    # Scores that tie for the last place share it, so that the order of the rows decides nothing.
    by_time = np.split(score[np.argsort(group, kind="stable")], np.cumsum(count)[:-1])
    edge = np.array([np.partition(own, -top)[-top] if len(own) > top else own.min() for own in by_time])[group]
    above, tied = score > edge, score == edge
    share = (top - np.bincount(group, above)) / np.bincount(group, tied)
    precision = np.bincount(group, rose * (above + tied * share[group])) / top
    return {f"precision_at_{top}": number(precision[wide].mean()), "share_rising": number(rising[wide].mean())}
