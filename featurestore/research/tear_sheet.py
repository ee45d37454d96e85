"""A screen as HTML: a page that needs no other file, and a shorter piece for notebooks. All text is escaped."""

import base64
import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from jinja2 import Environment

from featurestore import disk
from featurestore.errors import some
from featurestore.formatting import counted
from featurestore.reports.page import require_html
from featurestore.research import charts
from featurestore.research.multiple_tests import FALSE_DISCOVERY_RATE

if TYPE_CHECKING:
    from featurestore.research.results import FactorScreen

NOTEBOOK_FACTORS = 10
# The summary's main columns, with each one's heading and format.
COLUMNS = {
    "rank_ic": ("rank IC", ".4f"),
    "rank_ic_t": ("t", ".1f"),
    "q_value": ("q", ".2g"),
    "rank_ic_next_open": ("from open", ".4f"),
    "ic": ("IC", ".4f"),
    "added_rank_ic": ("added", ".4f"),
    "annual_spread": ("spread/yr", ".1%"),
    "annual_net_spread": ("net/yr", ".1%"),
    "turnover": ("turnover", ".0%"),
    "autocorrelation": ("autocorr", ".2f"),
    "coverage": ("coverage", ".0%"),
    "cluster": ("cluster", "d"),
    "holdout_rank_ic": ("holdout IC", ".4f"),
    "holdout_rank_ic_t": ("holdout t", ".1f"),
    "holdout_annual_net_spread": ("holdout net/yr", ".1%"),
}


def shown_columns(screen: "FactorScreen") -> list[str]:
    return [name for name in COLUMNS if name in screen.summary]


def table_rows(
    screen: "FactorScreen", factors: int | None = None
) -> Iterator[tuple[str, int, str, list[tuple[Any, str]]]]:
    """Yield the factor, horizon, finding and main figures, each with its text, for the first `factors` factors."""
    summary, names = screen.summary, shown_columns(screen)
    summary = summary if factors is None else summary.head(factors * len(summary.index.levels[1]))
    findings = np.select([summary["look_ahead"], summary["significant"]], ["look-ahead", "significant"], "")
    for ((factor, horizon), *values), finding in zip(summary[names].itertuples(), findings.tolist(), strict=True):
        texts = ["-" if pd.isna(v) else format(v, COLUMNS[name][1]) for name, v in zip(names, values, strict=True)]
        yield factor, horizon, finding, list(zip(values, texts, strict=True))


def verdict(screen: "FactorScreen") -> str:
    by_factor = screen.summary.groupby("factor", sort=False)[["significant", "look_ahead", "cluster"]].max()
    found, leaking = by_factor[by_factor["significant"]], by_factor.index[by_factor["look_ahead"]]
    text = f"Significant at a false discovery rate of {FALSE_DISCOVERY_RATE:.0%}: {len(found):,} of "
    text += counted(len(by_factor), "factor")
    text += f", in {counted(found['cluster'].nunique(), 'cluster')}." if len(found) > 1 else "."
    return text + (f" Too good to be true, and probably reading the future: {some(leaking)}." if len(leaking) else "")


def write(screen: "FactorScreen", out: Path) -> Path:
    require_html(out)
    script = Path(__file__).with_name("sort_table.js").read_text("utf-8")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    disk.write(out.resolve(), _render(screen, None, script=script, digest=digest).encode(), durable=False)
    return out


def fragment(screen: "FactorScreen") -> str:
    return _render(screen, NOTEBOOK_FACTORS)


def _render(screen: "FactorScreen", factors: int | None, **page: str) -> str:
    names = screen.definitions.index[:factors]
    template = Path(__file__).with_name("tear_sheet.html.j2").read_text("utf-8")
    return (
        Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
        .from_string(template)
        .render(
            screen=screen,
            headings=[COLUMNS[name][0] for name in shown_columns(screen)],
            rows=table_rows(screen, factors),
            horizons=screen.summary.index.levels[1],
            numbers={name: number for number, name in enumerate(names)},
            charts=lambda name: _charts(screen, name),
            frame=charts,
            **page,
        )
    )


def _charts(screen: "FactorScreen", name: str) -> Iterator[charts.Chart]:
    """Yield one factor's charts. Each has a series for each horizon, except that of the decay."""
    horizons = screen.summary.index.levels[1]

    def over_time(figure: str) -> Any:
        return np.nancumsum(screen.series[figure, name].to_numpy(float).T, axis=1)

    times, holdout = screen.series.index, screen.holdout_time
    yield charts.lines("Cumulative rank IC", times, over_time("rank_ic"), holdout)
    overlap = screen.summary["overlap"].loc[name].to_numpy()[:, None]
    yield charts.lines("Cumulative spread before costs, %", times, 100 * over_time("spread") / overlap, holdout)
    for title, table, column, scale in (
        ("Excess return by quantile, bp a bar", screen.quantiles, "excess_return", 1e4 / horizons.to_numpy()[:, None]),
        ("Rank IC by year", screen.by_year, "rank_ic", 1),
        ("Rank IC within each sector", screen.by_sector, "rank_ic", 1),
    ):
        if name in table.index and len(own := table[column].loc[name]):
            level, labels = own.index.codes, np.unique(own.index.codes[1])
            values = np.full((len(horizons), len(own.index.levels[1])), np.nan)
            values[level[0], level[1]] = own.to_numpy()
            yield charts.bars(title, own.index.levels[1][labels], values[:, labels] * scale)
    decay = screen.decay["rank_ic"].loc[name]
    yield charts.bars("Decay: rank IC with the single bar that many ahead", decay.index, decay.to_numpy()[None])
