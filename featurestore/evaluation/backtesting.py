"""`backtest`: trading a table of scores."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from featurestore.datasets.asof import latest_rows
from featurestore.datasets.index import BarIndex
from featurestore.errors import FeaturestoreError
from featurestore.evaluation import schedule
from featurestore.evaluation.ledger import BOUGHT, SOLD, Account
from featurestore.evaluation.performance import performance, sessions_per_year
from featurestore.evaluation.quotes import Layout, Quotes, read_quotes
from featurestore.evaluation.records import Run
from featurestore.evaluation.scores import as_table, match_scores, rows_at
from featurestore.evaluation.settings import Fill, Rebalance, Strategy, Trading, with_horizon
from featurestore.evaluation.simulation import equal_weights, simulate
from featurestore.evaluation.statistics import number
from featurestore.market.symbols import canonical
from featurestore.numeric.arrays import Array
from featurestore.snapshot import Snapshot, opened

MOST_LEVERAGE = 10


@dataclass(frozen=True)
class Backtest:
    """The result of `backtest`. All amounts are in units of the starting capital.

    Attributes
    ----------
    settings : Trading
        The settings, with their defaults filled in.
    curve : DataFrame
        The net `value` and the `benchmark` at each close, indexed by time.
    metrics : dict
        `net_value`, `annual_return`, `drawdown`, `sharpe`, `alpha`, `beta`, `information_ratio`, `volatility`,
        `excess_return` and `turnover`. Turnover is purchases plus sales in a year, in multiples of the net value.
    benchmark : dict
        The same figures for the benchmark, without turnover.
    left_out : int
        How many scores were ignored because the symbol was not a member, or did not trade, at that time.
    """

    settings: Trading
    curve: pd.DataFrame = field(repr=False)
    metrics: dict[str, float | None]
    benchmark: dict[str, float | None]
    left_out: int
    _layout: Layout = field(repr=False)
    _quotes: Quotes = field(repr=False)
    _account: Account = field(repr=False)

    @cached_property
    def positions(self) -> pd.DataFrame:
        """What is held after each close: `time`, `date`, `symbol`, `shares`, `price`, `value` and `weight`.

        Shares and prices are as traded on that day. A short position has negative shares, value and weight.
        """
        net_value = self.curve["value"].to_numpy()
        time, column = np.nonzero(self._account.shares * (net_value > 0)[:, None])
        value = self._account.shares[time, column] * self._quotes.close[time, column] / len(self._account.sleeves)
        return self._table(time, column, self._quotes.close, value).assign(weight=value / net_value[time])

    @cached_property
    def trades(self) -> pd.DataFrame:
        """The fills: `time`, `date`, `symbol`, `side` ("buy" or "sell"), `shares`, `price`, `value` and `cost`.

        `time` is that of the bar in which the order was filled. Shares and value are positive on both sides.
        """
        sides, sleeves = self._account.trades[[BOUGHT, SOLD]], len(self._account.sleeves)
        time, column, side = np.nonzero(sides.transpose(1, 2, 0))
        value = sides[side, time, column] / sleeves
        table = self._table(time, column, self._quotes.fill, value)
        table.insert(3, "side", np.array(["buy", "sell"])[side])
        return table.assign(cost=value * np.array([self.settings.buy_cost, self.settings.sell_cost])[side])

    def _table(self, time: Array, column: Array, prices: Array, value: Array) -> pd.DataFrame:
        index, times = self._layout.index, self.curve.index[time]
        codes = index.symbol[self._layout.first_rows[column]]
        price = prices[time, column] / index.bars("price_factor")[rows_at(index, codes, self._layout.first_step + time)]
        keys = {"time": times, "date": self._layout.dates[time], "symbol": pd.Index(index.symbols, dtype="str")[codes]}
        return pd.DataFrame(keys | {"shares": value / price, "price": price, "value": value})


def backtest(
    predictions: pd.DataFrame | Run,
    snapshot: Snapshot | str | None = None,
    *,
    strategy: Strategy | None = None,
    rebalance: Rebalance | None = None,
    fill: Fill | None = None,
    benchmark: str | None = None,
    buy_cost: float | None = None,
    sell_cost: float | None = None,
    round_trip: float | None = None,
    hold: int | None = None,
    groups: int | None = None,
    k: int | None = None,
    drop: int | None = None,
    stop: float | None = None,
    take: float | None = None,
    threshold: float | None = None,
    **unknown: Any,
) -> Backtest:
    """Trade a table of scores under the market's rules, with costs.

    Only the scores of each date's members count. The backtest starts at the first score, and holds the last one
    for as long as is usual between scores. A setting that the strategy does not use is refused.

    Parameters
    ----------
    predictions : DataFrame or Run
        The columns `symbol`, `time` (or `date`) and `score`, at any rhythm; or `weight` in place of `score`.
    snapshot : Snapshot or str, optional
        The version to trade on. A run knows its own.
    strategy : {"deciles", "long-only", "top-k", "topk-dropout", "thresholds", "weights"}
        By default "deciles", or "weights" for a table that has weights and no scores.
    rebalance : {"scores", "daily", "weekly", "monthly"}, default "scores"
        Decide at the scores' own times, or at the last close of each period with the latest scores.
    fill : {"next_open", "close", "next_close"}, default "next_open"
        The price at which an order trades.
    benchmark : str, optional
        A symbol of the dataset. By default the benchmark is the scored members in equal weights.
    buy_cost, sell_cost : float, default 0.0005
        Shares of the value traded.
    round_trip : float, default 0
        A share of each position that is opened or renewed, charged whatever the turnover.
    hold, groups : int, default 5 (or a run's horizon) and 10
        For "deciles" and "long-only": the bars for which a tranche is held, and the number of quantiles.
    k, drop : int, default 10 and 1
        For "top-k" and "topk-dropout": the names to hold. For the latter, the most to replace at a rebalance.
    stop, take : float, default 0.07 and 0.2
        For "top-k": the fall from the peak, and the rise from the entry, at which a name is sold.
    threshold : float, default 0.05
        For "thresholds": buy above this score, and sell below its negative.

    Returns
    -------
    Backtest
        With `curve`, `metrics`, `positions` and `trades`.

    Examples
    --------
    >>> result = fs.backtest(scores, snap, strategy="topk-dropout", k=50, drop=5, benchmark="000300.SH")
    >>> result.metrics["information_ratio"], result.positions.tail()
    """
    given = {name: value for name, value in locals().items() if name in Trading.model_fields and value is not None}
    given |= unknown
    if isinstance(predictions, Run):
        given, snapshot = with_horizon(given, predictions.record["horizon"]), snapshot or predictions.snapshot()
        predictions = predictions.predictions
    table = as_table(predictions)
    if snapshot is None:
        raise FeaturestoreError("Give the version to trade the scores on, as in fs.backtest(scores, fs.load(NAME)).")
    if "weight" in table and "score" not in table:
        given.setdefault("strategy", "weights")
    return _backtest(table, opened(snapshot).index, Trading.parse(given))


def _backtest(table: pd.DataFrame, index: BarIndex, trading: Trading) -> Backtest:
    by_weights = trading.strategy == "weights"
    scores = match_scores(table, index, "weight" if by_weights and "weight" in table else "score", in_halts=by_weights)
    if by_weights and (gross := np.bincount(scores.step, np.abs(scores.value)).max()) > MOST_LEVERAGE:
        raise FeaturestoreError(
            f"The weights of one time add up to {gross:.4g} times the net value, and the limit is {MOST_LEVERAGE}; "
            "give shares of the net value, such as 0.25 for 25%."
        )
    ranks_the_universe = trading.strategy not in ("weights", "thresholds")
    steps = schedule.scoring_steps(scores, index) if ranks_the_universe else np.unique(scores.step)
    layout = Layout.of(index, scores.row, int(steps[0]), int(steps[-1]) + schedule.usual_gap(steps, len(index)))
    if len(layout.times) < 3:
        raise FeaturestoreError("A backtest needs scores over at least three bars; give more dates.")
    quotes = read_quotes(layout, "open" if trading.fill == "next_open" else "close")
    signals = schedule.read_signals(scores, steps, layout, trading.rebalance)
    times = pd.DatetimeIndex(layout.times, tz="UTC", name="time")
    market = _symbol_curve(index, trading.benchmark, times) if trading.benchmark else equal_weights(quotes, signals)
    value, account = simulate(quotes, signals, trading)

    periods = sessions_per_year(layout.sessions) * layout.bars_per_session
    # With fill="close" the first bar already pays costs, and they belong to the first return.
    metrics = performance(np.append(1, value[1:]), market, periods)
    alive = int(np.count_nonzero(value))
    traded = (account.trades[BOUGHT, :alive] + account.trades[SOLD, :alive]).sum(axis=1) / len(account.sleeves)
    metrics["turnover"] = number((traded / value[:alive]).sum() / max(alive - 1, 1) * periods)
    curve = pd.DataFrame({"value": value, "benchmark": market}, times)
    return Backtest(
        trading, curve, metrics, performance(market, market, periods), scores.left_out, layout, quotes, account
    )


def _symbol_curve(index: BarIndex, symbol: str, times: pd.DatetimeIndex) -> Array:
    """Return the value of holding one symbol, as known at each of `times`."""
    if (name := canonical(symbol)) not in index.symbols:
        raise FeaturestoreError(
            f"{index.manifest.ref} has no bars of the benchmark {name}; check its spelling, or build with a formula "
            f"such as of('{name}', close), which loads it without making it a member."
        )
    rows = latest_rows(index, pd.Series(name, range(len(times))), pd.Series(times))
    own = index.date[slice(*index.starts[index.code(name) :][:2])]
    # Another market's holidays can leave the benchmark a few days behind.
    if rows[0] < 0 or own[-1] < times[-1].to_datetime64() - np.timedelta64(10, "D"):
        raise FeaturestoreError(
            f"The benchmark {name} has bars from {own[0]} to {own[-1]}, and the backtest runs from "
            f"{times[0]:%Y-%m-%d} to {times[-1]:%Y-%m-%d}; build the missing bars, or give fewer dates."
        )
    close = index.bars("close")[rows] * index.bars("price_factor")[rows]
    return close / close[0]
