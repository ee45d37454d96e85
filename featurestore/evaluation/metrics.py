"""Metrics of any table of scores, always beside the forecast that nothing changes."""

from typing import Any

import numpy as np
import pandas as pd

from featurestore.datasets.asof import latest_rows
from featurestore.datasets.index import BarIndex
from featurestore.datasets.labels import Return
from featurestore.errors import FeaturestoreError
from featurestore.numeric.arrays import Array
from featurestore.numeric.sections import Sections
from featurestore.snapshot import Snapshot, opened


def scored_rows(predictions: pd.DataFrame, index: BarIndex) -> pd.DataFrame:
    """The scores, each with its `row`. A score must stand at a bar's close: a later one may know the next move."""
    table = predictions.reset_index() if "symbol" not in predictions else predictions
    when = "time" if "time" in table else "date"
    if missing := {"symbol", when, "score"} - set(table):
        raise FeaturestoreError(
            f"Predictions need the columns symbol, time and score; {', '.join(sorted(missing))} is missing."
        )
    table = table[np.isfinite(table["score"].to_numpy(float, na_value=np.nan))]
    if table.empty:
        raise FeaturestoreError("The table has no score that is a number; check the model's output.")
    rows = latest_rows(index, table["symbol"], table[when], "0s")
    if (rows < 0).any():
        example = f", such as {table['symbol'].iloc[rows.argmin()]} at {table[when].iloc[rows.argmin()]}"
        raise FeaturestoreError(
            f"{(rows < 0).sum():,} of {len(rows):,} scores match no bar{example}; give each a bar's time or date."
        )
    if np.bincount(rows).max() > 1:
        raise FeaturestoreError("Some bars have several scores; keep one for each symbol and time.")
    return table.assign(row=rows).sort_values("row", ignore_index=True)


def outcomes(predictions: pd.DataFrame, index: BarIndex, horizon: int) -> pd.DataFrame:
    """The scores whose horizon has ended, with their `step`, last `close` and `realised` return."""
    table = scored_rows(predictions, index)
    rows, label = table["row"].to_numpy(), Return(horizon)
    path = label.path(index)
    known = table.assign(
        step=index.step[rows], close=index.bars("close")[rows], realised=label.value(index, path)[rows]
    )
    known = known[path.end[rows] <= index.step.max()]
    if known.empty:
        raise FeaturestoreError(f"No score is {horizon} bars old yet; build later bars, or shorten the horizon.")
    return known


def correlations(known: pd.DataFrame) -> pd.DataFrame:
    """Each time's IC and rank IC; null with fewer than three symbols or no variation."""
    sections, step = Sections(known["step"].to_numpy()), known["step"].to_numpy()

    def pearson(a: Array, b: Array) -> pd.Series:
        a, b = a - sections.mean(a), b - sections.mean(b)
        sums = pd.DataFrame({"ab": a * b, "aa": a * a, "bb": b * b, "n": 1}).groupby(step).sum()
        return (sums.ab / np.sqrt(sums.aa * sums.bb)).where(sums.n >= 3)

    score, realised = known["score"].to_numpy(float), known["realised"].to_numpy(float)
    return pd.DataFrame(
        {"ic": pearson(score, realised), "rank_ic": pearson(sections.ranks(score)[0], sections.ranks(realised)[0])}
    )


def errors(forecast: pd.Series, actual: pd.Series, symbol: pd.Series) -> dict[str, float | None]:
    """In price units, for each symbol, then averaged."""
    error, spread = forecast - actual, actual - actual.groupby(symbol).transform("mean")
    parts = {"e": error.abs(), "e2": error**2, "share": (error / actual).abs(), "d": spread.abs(), "d2": spread**2}
    mean = pd.DataFrame(parts).groupby(symbol).mean()
    varied = mean[mean.d2 > 0]
    found = {"mae": mean.e, "rmse": mean.e2**0.5, "mape": mean.share, "rae": varied.e / varied.d}
    found |= {"rse": (varied.e2 / varied.d2) ** 0.5, "r2": 1 - varied.e2 / varied.d2}
    return {name: number(values.mean()) for name, values in found.items()}


def evaluate(predictions: pd.DataFrame, snapshot: Snapshot | str, *, horizon: int = 1, top: int = 10) -> dict[str, Any]:
    """Score a table of symbol, time and score against the returns over the next `horizon` bars.

    With a column `forecast`, the price at the horizon, it also gives price errors beside those of the last price.
    """
    known = outcomes(predictions, opened(snapshot).index, horizon)
    found: dict[str, Any] = {"samples": len(known), "times": int(known["step"].nunique()), "horizon": horizon}
    for name, series in correlations(known).items():
        found |= {
            name: number(series.mean()),
            f"{name}ir": number(series.mean() / series.std() if series.std() > 0 else np.nan),
        }
    grouped, rose = known.groupby("step")["score"], known["realised"] > 0
    # Tied scores share their places, so that the order of the rows decides nothing.
    best, worst = (grouped.rank(method=method, ascending=False) for method in ("min", "max"))
    weight = ((top - best + 1) / (worst - best + 1)).clip(0, 1)
    precision = (weight * rose).groupby(known["step"]).sum() / weight.groupby(known["step"]).sum()
    found |= {
        f"precision_at_{top}": number(precision.mean()),
        "share_rising": number(rose.groupby(known["step"]).mean().mean()),
    }
    if "forecast" in known:
        actual = known["close"] * (1 + known["realised"])
        found |= {
            name: errors(known[column], actual, known["symbol"])
            for name, column in (("model", "forecast"), ("last_price", "close"))
        }
        found["beats_last_price"] = bool(found["model"]["mape"] < found["last_price"]["mape"] * (1 - 1e-9))
    return found


def number(value: Any) -> float | None:
    return float(value) if np.isfinite(value) else None
