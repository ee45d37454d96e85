"""`backtest`: trading a table of scores."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from featurestore.builder.recipe import Options
from featurestore.datasets.index import BarIndex
from featurestore.errors import FeaturestoreError
from featurestore.evaluation import strategies
from featurestore.evaluation.ledger import Prices, simulate
from featurestore.evaluation.metrics import number, scored_rows
from featurestore.numeric.arrays import Array
from featurestore.snapshot import Snapshot, opened

OWN_SETTINGS = {"deciles": {"groups"}, "top-k": {"k", "stop", "take"}, "thresholds": {"threshold"}}


class Trading(Options):
    """`buy_cost` and `sell_cost` are shares of the value traded; `round_trip` is charged on every position opened."""

    strategy: Literal["deciles", "top-k", "thresholds"] = "deciles"
    fill: Literal["next_open", "close"] = "next_open"
    buy_cost: float = Field(0.0005, ge=0, lt=1)
    sell_cost: float = Field(0.0005, ge=0, lt=1)
    round_trip: float = Field(0, ge=0, lt=1)
    hold: int = Field(5, gt=0, le=10_000)
    groups: int = Field(10, ge=2)
    k: int = Field(10, gt=0, le=10_000)
    stop: float = Field(0.07, gt=0, le=1)
    take: float = Field(0.2, gt=0)
    threshold: float = Field(0.05, ge=0)


@dataclass(frozen=True)
class Backtest:
    """`curve` has the net `value` and the `benchmark`, the scored symbols in equal weights, at each close."""

    settings: Trading
    curve: pd.DataFrame
    metrics: dict[str, float | None]
    benchmark: dict[str, float | None]


def backtest(predictions: pd.DataFrame, snapshot: Snapshot | str, **settings: Any) -> Backtest:
    """Trade a table of symbol, time and score, from its first time to its last. `settings` are those of `Trading`."""
    trading, index = Trading.parse(settings, "backtest"), opened(snapshot).index
    for strategy, keys in OWN_SETTINGS.items():
        if strategy != trading.strategy and (stray := keys & settings.keys()):
            raise FeaturestoreError(f"{stray.pop()} is a setting of another strategy; give --strategy {strategy}.")
    scored = scored_rows(predictions, index)
    scores, prices, steps = _panels(
        index, scored["row"].to_numpy(), scored["score"].to_numpy(float), trading.fill == "next_open"
    )
    if trading.strategy == "deciles":
        orders = strategies.deciles(scores, trading.hold, trading.groups)
    elif trading.strategy == "top-k":
        orders = strategies.top_k(scores, prices, trading.k, trading.stop, trading.take)
    else:
        orders = strategies.thresholds(scores, trading.threshold)
    value, traded = simulate(prices, orders, trading.buy_cost, trading.sell_cost, trading.round_trip)
    among = ~np.isnan(scores[:-1])
    market = np.where(among, prices.mark[1:] / prices.mark[:-1] - 1, 0).sum(axis=1) / np.maximum(among.sum(axis=1), 1)
    curve = pd.DataFrame(
        {"value": value, "benchmark": np.append(1, np.cumprod(1 + market))},
        pd.DatetimeIndex(index.grid[steps], tz="UTC"),
    )
    periods = {"24/7": 365, "weekdays": 260}.get(index.sessions.name, 252) * len(index.grid) / len(index.sessions.date)
    measured = performance(np.append(1, value[1:]), market, periods)
    measured["turnover"] = number((traded / value).sum() / len(market) * periods)
    return Backtest(trading, curve, measured, performance(curve["benchmark"].to_numpy(), market, periods))


@np.errstate(all="ignore")
def performance(value: Array, market: Array, periods: float) -> dict[str, float | None]:
    """Annualised by `periods` a year, with cash earning nothing."""
    returns = value[1:] / value[:-1] - 1
    beta = np.cov(returns, market)[0, 1] / market.var(ddof=1)
    found = {
        "net_value": value[-1],
        "annual_return": value[-1] ** (periods / len(returns)) - 1,
        "sharpe": returns.mean() / returns.std(ddof=1) * periods**0.5,
        "alpha": (returns.mean() - beta * market.mean()) * periods,
        "beta": beta,
        "drawdown": (1 - value / np.maximum.accumulate(value)).max(),
        "information_ratio": (returns - market).mean() / (returns - market).std(ddof=1) * periods**0.5,
    }
    return {name: number(figure) for name, figure in found.items()}


def _panels(index: BarIndex, scored: Array, score: Array, next_open: bool) -> tuple[Array, Prices, Array]:
    first, after = int(index.step[scored].min()), min(int(index.step[scored].max()) + 2, int(index.step.max()) + 1)
    if after - first < 3:
        raise FeaturestoreError("A backtest needs scores over at least three bars; give more dates.")
    listing = np.cumsum(index.age == 0) - 1
    used = np.zeros(listing[-1] + 1, bool)
    used[listing[scored]] = True
    column = (np.cumsum(used) - 1)[listing]
    rows = np.flatnonzero(used[listing] & (index.step >= first) & (index.step < after))

    def panel(which: Array, values: Array) -> Array:
        cells = np.full((after - first, used.sum()), np.nan)
        cells[index.step[which] - first, column[which]] = values
        return cells

    fill = np.where(index.bars("volume") == 0, np.nan, index.adjusted("open" if next_open else "close"))
    if np.isnan(fill[rows]).mean() > 0.5:  # An index has no volume, and is still a price to trade at.
        fill = index.adjusted("open" if next_open else "close")
    mark = pd.DataFrame(panel(rows, index.adjusted("close")[rows])).ffill().to_numpy()
    last = index.step[np.roll(index.age == 0, -1)][used].astype(np.int64) - first
    return (
        panel(scored, score),
        Prices(panel(rows, fill[rows]), np.ascontiguousarray(mark), last, int(next_open)),
        np.arange(first, after),
    )
