"""The one loop of every backtest. At each bar:

1. The strategy sees the scores that are due and what is really held, and places orders (strategies.py).
2. The orders are filled as far as halts, price limits and settlement allow (`ledger.fill_orders`).
3. The positions are valued at the close (`ledger.close_bar`). An account that is wiped out stops there.
"""

from typing import NamedTuple

import numpy as np

from featurestore.evaluation import strategies
from featurestore.evaluation.ledger import Account, close_bar, fill_orders, open_account
from featurestore.evaluation.quotes import MEMBER, TRADED, Quotes
from featurestore.evaluation.schedule import Signals, usual_gap
from featurestore.evaluation.settings import Trading
from featurestore.numeric.arrays import Array
from featurestore.numeric.kernels import kernel

WEIGHTS, TOPK_DROPOUT, TOP_K, THRESHOLDS = range(4)


class Rules(NamedTuple):
    """The settings that the loop needs. Orders are filled `delay` bars after their signal."""

    strategy: int
    delay: int
    drop: int
    stop: float
    take: float
    threshold: float


def simulate(quotes: Quotes, signals: Signals, trading: Trading) -> tuple[Array, Account]:
    """Return the net value at each close, from a capital of 1, and the account with its history."""
    listings = quotes.close.shape[1]
    # Each strategy's number, its sleeves, the positions that a sleeve can have, and the most names that it holds.
    strategy, *shape = {
        "topk-dropout": (TOPK_DROPOUT, 1, listings, trading.k),
        "top-k": (TOP_K, trading.k, 2, 1),
        "thresholds": (THRESHOLDS, listings, 1, 1),
        "weights": (WEIGHTS, 1, listings, 0),
    }.get(trading.strategy, (WEIGHTS, _tranches(signals, trading.hold), listings, 0))
    if trading.strategy in ("deciles", "long-only"):
        signals = _as_weights(quotes, _through_pauses(signals, shape[0]), trading)
    account = open_account(
        quotes, shape[0], shape[1], shape[2], (trading.buy_cost, trading.sell_cost, trading.round_trip)
    )
    numbers = map(float, (trading.stop, trading.take, trading.threshold))
    return _run(
        account, quotes, signals, Rules(strategy, int(trading.fill != "close"), trading.drop, *numbers)
    ), account


def _tranches(signals: Signals, hold: int) -> int:
    """Return how many rebalances fall within `hold` bars. Each renews one tranche, so no capital waits for its turn."""
    return max(round(hold / usual_gap(np.flatnonzero(signals.rebalances), hold)), 1)


def _through_pauses(signals: Signals, tranches: int) -> Signals:
    """Add rebalances where the scores pause, at the usual rhythm, until every tranche holds the latest scores.

    Otherwise, where daily scores turn monthly, most of the capital would stay in cash or on scores that are months old.
    """
    times = np.flatnonzero(signals.rebalances)
    usual, rebalances = usual_gap(times, 1), signals.rebalances.copy()
    missed = np.minimum(np.diff(times) // usual, tranches) - 1
    for time, count in zip(times[:-1][missed > 0], missed[missed > 0], strict=True):
        rebalances[time + usual * np.arange(1, count + 1)] = True
    return signals._replace(rebalances=rebalances)


def _as_weights(quotes: Quotes, signals: Signals, trading: Trading) -> Signals:
    """Replace the scores by the weights of each rebalance, ranked among the members of that time."""
    times = np.flatnonzero(signals.rebalances)
    scores = np.where(quotes.status[times] & MEMBER, signals.scores[signals.latest[times]], np.nan)
    weights = strategies.group_weights(scores, trading.groups, trading.strategy == "long-only")
    return Signals(weights, np.cumsum(signals.rebalances) - 1, signals.rebalances)


@kernel
def _run(account: Account, quotes: Quotes, signals: Signals, rules: Rules) -> Array:
    sleeves, value = len(account.sleeves), np.zeros(len(quotes.close))
    scores, line, rebalances, solvency = np.empty(quotes.close.shape[1]), 0, 0, 1.0
    for time in range(len(value)):
        signal = time - rules.delay
        due = signal >= 0 and signals.rebalances[signal]
        if due or (signal >= 0 and rules.strategy in (TOP_K, THRESHOLDS)):  # These two watch every close.
            line, status = signals.latest[signal] if due else line, quotes.status[signal]
            for listing in range(len(scores)):
                counts = status[listing] & MEMBER and (due or rules.strategy == TOP_K)
                scores[listing] = signals.scores[line, listing] if counts else np.nan
            if rules.strategy == WEIGHTS:
                strategies.target_weights(account, rebalances % sleeves, scores, quotes.fill[time], solvency)
            elif rules.strategy == TOPK_DROPOUT:
                strategies.topk_dropout(account, scores, status, rules.drop)
            elif rules.strategy == TOP_K:
                strategies.top_k(account, scores, quotes.close[signal], status, rules.stop, rules.take)
            else:
                strategies.thresholds(account, scores, status, rules.threshold)
            rebalances += 1
        for number in range(sleeves):
            if account.sleeves[number].has_orders:
                fill_orders(account, number, quotes, time)
        total, solvent = close_bar(account, quotes, time)
        if total <= 0:
            break
        value[time], solvency = total / sleeves, total / solvent
    return value


@kernel
def equal_weights(quotes: Quotes, signals: Signals) -> Array:
    """Return the value of the scored members, set to equal weights at each scoring time and held in between.

    A holding that is halted has no score, and cannot be sold, so it stays in.
    """
    value, shares = np.ones(len(quotes.close)), np.zeros(quotes.close.shape[1])
    for time in range(len(value)):
        close, status = quotes.close[time], quotes.status[time]
        if time:
            value[time] = value[time - 1]
            for listing in range(len(shares)):
                if shares[listing]:
                    value[time] += shares[listing] * (close[listing] - quotes.close[time - 1, listing])
        if time and signals.latest[time] == signals.latest[time - 1]:
            continue
        scores, free, count = signals.scores[signals.latest[time]], value[time], 0
        for listing in range(len(shares)):
            if shares[listing] and status[listing] & (MEMBER | TRADED) == MEMBER:
                free -= shares[listing] * close[listing]
            else:
                shares[listing] = -1.0 if status[listing] & TRADED and not np.isnan(scores[listing]) else 0.0
                count += shares[listing] < 0
        for listing in range(len(shares)):
            if shares[listing] < 0:
                shares[listing] = max(free, 0.0) / count / close[listing]
    return value
