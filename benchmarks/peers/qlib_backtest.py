"""Qlib's backtest of given scores: hold 50, replace 5 a day, fill at the next close, pay 5 bp and 15 bp.

It runs twice. The first run is Qlib's own strategy under its published settings, and is the one that is timed. The
second keeps Qlib's exchange and account, but follows our three rules: it buys only as many names as it sold, it keeps
a holding that is halted, and a price limit blocks only the side that is queueing.
"""

import json
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import qlib
from qlib.backtest import backtest
from qlib.backtest.decision import Order, TradeDecisionWO
from qlib.backtest.signal import SignalWCache
from qlib.contrib.strategy import TopkDropoutStrategy

BUY, SELL, INDEX = 0.0005, 0.0015, "000300.SH"
TOP, ONE_SIDE = {"topk": 50, "n_drop": 5}, {"forbid_all_trade_at_limit": False}
PUBLISHED_EXCHANGE = {"limit_threshold": 0.095, "min_cost": 5}
BOARD_LIMITS = {"limit_threshold": ("$up > 0", "$down > 0")}
OUR_EXCHANGE = BOARD_LIMITS | {"min_cost": 0, "trade_unit": None}


def write_folder(bars, folder):
    """Qlib's layout, from bars as traded. A halt is NaN. The limits are worked out here, apart from our code."""
    days = pd.DatetimeIndex(np.unique(bars.date))
    for name in ("calendars", "instruments"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    (folder / "calendars/day.txt").write_text("\n".join(days.strftime("%Y-%m-%d")))
    spans = bars.groupby("symbol").date.agg(["min", "max"])
    spans.to_csv(folder / "instruments/all.txt", sep="\t", header=False)
    for symbol, own in bars[bars.volume > 0].groupby("symbol"):
        own = own.set_index("date")
        close, flat = own.close * own.price_factor, own.high == own.low
        previous = close.shift() / own.price_factor
        fields = {"close": close, "volume": own.volume, "factor": own.price_factor, "change": close.pct_change()}
        for name, side in (("up", 1), ("down", -1)):
            ordinary, special = (own.close - (previous * (1 + side * s) + 1e-6).round(2) for s in (0.1, 0.05))
            slack = np.where(
                flat | ((previous - previous.round(2)).abs() > 2e-4), (0.002 * previous).clip(0.011), 0.005
            )
            fields[name] = (ordinary.abs() <= slack) | (flat & ((side * ordinary > 0) | (special.abs() <= slack)))
        (place := folder / "features" / symbol.lower()).mkdir(parents=True, exist_ok=True)
        for name, values in fields.items():
            np.append(0, values.astype(float).reindex(days)).astype("<f4").tofile(place / f"{name}.day.bin")


class HaltedHoldingsFirst(SignalWCache):
    """Ranks the strategy's halted holdings above all else, so that it keeps them. The scores have no halted stock."""

    def get_signal(self, start_time, end_time):
        scores, exchange = super().get_signal(start_time, end_time), self.strategy.trade_exchange
        held = self.strategy.trade_position.get_stock_list()
        halted = [name for name in held if exchange.check_stock_suspended(name, start_time, end_time)]
        return pd.concat([scores, pd.Series(np.inf, halted)]) if halted else scores


class KeepsHaltedHoldings(TopkDropoutStrategy):
    def __init__(self, signal, **settings):
        super().__init__(signal=HaltedHoldingsFirst(signal), **settings)
        self.signal.strategy = self


class OurRules(KeepsHaltedHoldings):
    def generate_trade_decision(self, execute_result=None):
        orders = super().generate_trade_decision(execute_result).get_decision()
        sales, held = [order for order in orders if order.direction == Order.SELL], self.trade_position.get_stock_list()
        step = self.trade_calendar.get_trade_step()
        today, yesterday = (self.trade_calendar.get_step_time(step, shift=shift) for shift in (0, 1))
        scores = self.signal.get_signal(*yesterday)
        if scores is None:
            return TradeDecisionWO([], self)
        names = scores.drop(held, errors="ignore").nlargest(self.topk - len(held) + len(sales)).index

        def price(name):
            return self.trade_exchange.get_deal_price(name, *today, Order.BUY)

        cash = self.trade_position.get_cash() + sum(sale.amount * price(sale.stock_id) * (1 - SELL) for sale in sales)
        purchases = [
            Order(name, cash / len(names) / (1 + BUY) / price(name), Order.BUY, *today)
            for name in names
            if self.trade_exchange.is_stock_tradable(name, *today, Order.BUY)
        ]
        return TradeDecisionWO(sales + purchases, self)


def run(strategy, **exchange):
    executor = {
        "class": "SimulatorExecutor",
        "module_path": "qlib.backtest.executor",
        "kwargs": {"time_per_step": "day", "generate_portfolio_metrics": True},
    }
    exchange |= {"deal_price": "close", "open_cost": BUY, "close_cost": SELL}
    report = backtest(sys.argv[3], sys.argv[4], strategy, executor, INDEX, 1e8, exchange)[0]["1day"][0]
    return (report.account / 1e8).tolist()


def start(kernels):
    """Write and open Qlib's folder, and give the scores as its strategies take them."""
    warnings.filterwarnings("ignore", "Mean of empty slice")  # Qlib says this of every halt.
    write_folder(pd.read_parquet(sys.argv[1]).astype({"date": "M8[ns]"}), Path("qlib-csi300"))
    qlib.init(
        provider_uri="qlib-csi300", kernels=kernels, expression_cache=None, dataset_cache=None, logging_level="ERROR"
    )
    given = pd.read_parquet(sys.argv[2]).astype({"date": "M8[ns]"})
    return given.set_index(["date", "symbol"]).score.rename_axis(["datetime", "instrument"]).sort_index()


if __name__ == "__main__":
    signal = start(kernels=2)
    started = time.perf_counter()
    published = run(TopkDropoutStrategy(signal=signal, **TOP), **PUBLISHED_EXCHANGE)
    seconds = time.perf_counter() - started
    same_rules = run(OurRules(signal, **TOP, **ONE_SIDE), **OUR_EXCHANGE)
    print(json.dumps({"seconds": seconds, "published": published, "same_rules": same_rules}))
