"""Putting the figures of single factors together into the tables of a screen."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from featurestore.numeric.arrays import Array
from featurestore.research import multiple_tests
from featurestore.research.figures import SERIES, Columns, Sample
from featurestore.research.results import FactorScreen
from featurestore.research.sources import Factor
from featurestore.research.universe import DECAY_LAGS, Universe


def assemble(
    factors: Sequence[Factor],
    results: Sequence[dict[str, Columns]],
    series: Array,
    compared: Array,
    universe: Universe,
    later: Sample | None,
    quantiles: int,
    notes: list[str],
) -> FactorScreen:
    """Rank the factors, and build every table in that order.

    `results` has each factor's part of each table. `series` is [SERIES, factors, horizons, times], and is reordered
    in place. `compared` has each factor's ranks on the cells that its correlations are measured on.
    """
    strength = [np.abs(np.nan_to_num(result["summary"]["rank_ic_t"])).max() for result in results]
    order = np.argsort(-np.array(strength), kind="stable")
    names, results = [factors[at].name for at in order], [results[at] for at in order]
    horizons = {"horizon": universe.horizons}

    def table(name: str, **levels: Any) -> pd.DataFrame:
        columns = {key: np.ravel([result[name][key] for result in results]) for key in results[0][name]}
        return pd.DataFrame(columns, _product(factor=names, **levels))

    correlations = multiple_tests.correlations(compared[order].astype(np.float32))
    summary = table("summary", **horizons)
    summary = _with_significance(summary, summary["look_ahead"])
    summary["cluster"] = np.repeat(multiple_tests.clusters(correlations), len(universe.horizons))
    holdout = _with_significance(table("holdout", **horizons), summary["look_ahead"]) if later else None
    if holdout is not None:
        summary = summary.join(holdout[["rank_ic", "rank_ic_t", "annual_net_spread"]].add_prefix("holdout_"))
    for figure in series:
        figure[:] = figure[order]
    columns = _product(figure=SERIES, factor=names, **horizons)
    years = np.unique(universe.dates.astype("M8[Y]")).astype(int) + 1970
    return FactorScreen(
        summary=summary,
        holdout=holdout,
        series=pd.DataFrame(series.reshape(len(columns), -1).T, universe.times, columns, copy=False),
        quantiles=table("quantiles", **horizons, quantile=range(1, quantiles + 1)),
        decay=table("decay", lag=DECAY_LAGS),
        by_year=table("by_year", **horizons, year=years).dropna(how="all"),
        by_sector=table("by_sector", **horizons, sector=universe.sectors).dropna(how="all"),
        correlations=pd.DataFrame(correlations, names, names),
        definitions=pd.Series([factors[at].definition for at in order], names),
        notes=notes,
        holdout_time=universe.times[later.times][0] if later else None,
    )


def _with_significance(table: pd.DataFrame, look_ahead: pd.Series) -> pd.DataFrame:
    """Every pair of a factor and a horizon counts as one test.

    Factors that read the future take no part, since their sure discoveries would lower the bar for the rest.
    """
    p = table.pop("p_value")
    q = multiple_tests.q_values(p.mask(look_ahead).to_numpy())
    return table.assign(p_value=p, q_value=q, significant=q <= multiple_tests.FALSE_DISCOVERY_RATE)


def _product(**levels: Any) -> pd.MultiIndex:
    """Return every combination of the levels. They keep their order, and pandas can still look them up quickly."""
    codes = np.indices([len(values) for values in levels.values()]).reshape(len(levels), -1)
    return pd.MultiIndex([list(values) for values in levels.values()], list(codes), names=list(levels))
