"""The engine against a slow ledger of dictionaries, on random Chinese markets with halts, limits and delistings."""

from collections import defaultdict
from decimal import ROUND_HALF_UP, Decimal

import numpy as np
import pandas as pd
import pytest

import featurestore as fs
from support import sessions

DAYS, BUY, SELL = sessions(50, "2020-07-20", "XSHG"), 0.001, 0.003
SYMBOLS = [f"30000{n}.SZ" for n in range(4)] + [f"60000{n}.SH" for n in range(6)]


def limits(symbol, day, previous):
    width = Decimal("0.2" if symbol[0] == "3" and DAYS[day] >= pd.Timestamp("2020-08-24") else "0.1")
    prices = (Decimal(f"{previous:.2f}") * (1 + side * width) for side in (-1, 1))
    return [float(price.quantize(Decimal("0.01"), ROUND_HALF_UP)) for price in prices]


class World:
    """`bars[symbol][day]` has the open, the close and the limits. A missing day is a halt."""

    def __init__(self, seed, folder):
        rng, self.bars, self.intervals, rows = np.random.default_rng(seed), defaultdict(dict), {}, []
        for at, symbol in enumerate(SYMBOLS):
            close, halted, last = round(rng.uniform(20, 60), 2), False, 49 if at % 4 else rng.integers(25, 45)
            self.intervals[symbol] = (0, 50) if at % 3 else (rng.integers(0, 15), rng.integers(20, 50))
            for day in range(last + 1):
                if halted := 0 < day < last and at != 1 and rng.random() < (0.6 if halted else 0.07):
                    continue
                low, high = limits(symbol, day, close)
                moves = rng.choice([0, 1, -1], 2, p=[0.84, 0.08, 0.08]) + rng.normal(0, 0.02, 2)
                opened, close = np.clip((close * (1 + moves)).round(2), low, high)
                self.bars[symbol][day] = {"open": opened, "close": close, "limits": (low, high) if day else (0, 1e9)}
                rows.append((symbol, DAYS[day], opened, high, low, close, 1000.0))
        members = [(s, DAYS[a], DAYS[b] if b < 50 else "") for s, (a, b) in self.intervals.items()]
        pd.DataFrame(members, columns=["symbol", "start", "end"]).to_csv(folder / "members.csv", index=False)
        source = pd.DataFrame(rows, columns=["symbol", "date", "open", "high", "low", "close", "volume"])
        places = {"store": folder / "store", "cache": folder / "cache", "members": str(folder / "members.csv")}
        self.snapshot = fs.build(universe="all", source=source, pipelines=[], **places)
        self.scores = pd.DataFrame(rng.normal(size=(50, len(SYMBOLS))), columns=SYMBOLS)

    def last_bar(self, symbol, day):
        return max(earlier for earlier in self.bars[symbol] if earlier <= day)

    def close(self, symbol, day):
        return self.bars[symbol][self.last_bar(symbol, day)]["close"]

    def member(self, symbol, day):
        start, end = self.intervals[symbol]
        return day <= max(self.bars[symbol]) and start <= self.last_bar(symbol, day) < end

    def ranked(self, day):
        scored = [symbol for symbol in SYMBOLS if day in self.bars[symbol] and self.member(symbol, day)]
        return sorted(scored, key=lambda symbol: -self.scores.at[day, symbol])


class Sleeve:
    """Cash and shares. It sells what it should, and spends the capital that is really free."""

    def __init__(self, world, fill, most=None):
        self.world, self.fill, self.most, self.cash, self.shares, self.entry = world, fill, most, 1.0, {}, {}
        self.order({}, {}, {})

    def order(self, keep, claims, free):
        self.keep, self.claims, self.free, self.funded = keep, claims, defaultdict(float, free), defaultdict(float)

    def price(self, symbol, day):
        return (
            self.world.bars[symbol][day][self.fill] if day in self.world.bars[symbol] else self.world.close(symbol, day)
        )

    def trade(self, symbol, shares, day):
        bar = self.world.bars[symbol].get(day)
        if not bar or bar[self.fill] == bar["limits"][bool(shares > 0)]:
            return False
        self.cash -= shares * bar[self.fill] * (1 + BUY if shares > 0 else 1 - SELL)
        self.shares[symbol] = self.shares.get(symbol, 0) + shares
        self.entry[symbol] = [bar[self.fill]] * 2
        if abs(self.shares[symbol]) < 1e-15:
            del self.shares[symbol]
        return True

    def execute(self, day):
        for symbol, shares in list(self.keep.items()):
            if self.trade(symbol, change := shares - self.shares[symbol], day):
                self.free[-np.sign(change)] += (
                    abs(change) * self.price(symbol, day) * (1 - (BUY if change > 0 else SELL))
                )
                del self.keep[symbol]
        for side, cost in ((1, BUY), (-1, SELL)):
            claims = [(symbol, claim) for symbol, claim in self.claims.items() if claim * side > 0]
            claims = claims[: self.most - len(self.shares) - len(self.funded)] if self.most else claims
            if claims and self.free[side] > 1e-12:
                for symbol, claim in claims:
                    self.funded[symbol] += claim / sum(abs(c) for _, c in claims) * self.free[side] / (1 + cost)
                    self.claims[symbol] *= not self.most
                self.free[side] = 0
        for symbol, value in list(self.funded.items()):
            if value * self.shares.get(symbol, 0) >= 0 and self.trade(symbol, value / self.price(symbol, day), day):
                del self.funded[symbol]
        self.claims = self.claims if self.keep else {}

    def aim_at(self, weights, day):
        held = {symbol: shares * self.price(symbol, day) for symbol, shares in self.shares.items()}
        capital, keep, claims, free = self.cash + sum(held.values()), {}, {}, defaultdict(float)
        for symbol in SYMBOLS:
            has, target = held.get(symbol, 0), weights.get(symbol, 0) * capital
            free[np.sign(target)] += abs(target)
            free[np.sign(has)] -= abs(has)
            stays = np.sign(has) * min(abs(has), abs(target)) * (has * target > 0)
            keep |= {symbol: stays / self.price(symbol, day)} if abs(stays - has) > 1e-12 else {}
            claims[symbol] = target - stays
        self.order(keep, claims, free)

    def swap(self, sell, buy):
        self.order(dict.fromkeys(sell, 0), dict.fromkeys(buy, 1), {1: self.cash})

    def value(self, day):
        for symbol in [symbol for symbol in self.shares if max(self.world.bars[symbol]) == day < 49]:
            self.cash += self.shares.pop(symbol) * self.world.close(symbol, day)
            self.keep.pop(symbol, None), self.claims.pop(symbol, None), self.funded.pop(symbol, None)
        return self.cash + sum(shares * self.world.close(symbol, day) for symbol, shares in self.shares.items())


def decide(world, sleeves, strategy, signal, day, gap):
    due, ranked = signal % gap == 0, world.ranked(signal - signal % gap)
    if strategy in ("deciles", "long-only") and due:
        size = max(len(ranked) // 3, 1)
        weights = dict.fromkeys(ranked[:size], 1 / size)
        if strategy == "deciles":
            weights = dict.fromkeys(ranked[:size], 0.5 / size) | dict.fromkeys(ranked[-size:], -0.5 / size)
        sleeves[signal // gap % len(sleeves)].aim_at(weights, day)
    if strategy == "weights" and due:
        wanted = {symbol: world.scores.at[signal, symbol] / 20 for symbol in SYMBOLS if world.member(symbol, signal)}
        sleeves[0].aim_at(wanted, day)
    if strategy == "topk-dropout" and due:
        held = list(sleeves[0].shares)
        others = [symbol for symbol in ranked if symbol not in held][: 2 + 4 - len(held)]
        halted = {symbol for symbol in held if signal not in world.bars[symbol]}
        contest = [symbol for symbol in ranked if symbol in held + others] + sorted(set(held) - set(ranked) - halted)
        sell = [s for s in contest[-2:] if s in held and (s not in contest[: 4 - len(halted)] or s not in ranked)]
        sleeves[0].swap(sell, others[: len(sell) + 4 - len(held)])
    if strategy == "top-k":
        taken = {symbol for sleeve in sleeves for symbol in sleeve.shares}
        others = [symbol for symbol in ranked if symbol not in taken and symbol in world.ranked(signal)]
        for sleeve in sleeves:
            leaving = not sleeve.shares or bool(sleeve.keep)
            for symbol in sleeve.shares:
                close, (entry, peak) = world.close(symbol, signal), sleeve.entry[symbol]
                sleeve.entry[symbol][1] = peak = max(peak, close)
                leaving |= close <= peak * (1 - 0.07) or close >= entry * 1.2 or not world.member(symbol, signal)
            if leaving:
                sleeve.swap(list(sleeve.shares), [others.pop(0)] if others else [])
    if strategy == "thresholds":
        for symbol, sleeve in zip(SYMBOLS, sleeves, strict=True):
            score = world.scores.at[signal, symbol] if due and symbol in ranked else 0
            if score < -0.05 or not world.member(symbol, signal):
                sleeve.swap(list(sleeve.shares), [])
            elif score > 0.05:
                sleeve.swap([], [symbol])


@pytest.fixture(scope="module", params=range(4))
def world(request, tmp_path_factory):
    return World(request.param, tmp_path_factory.mktemp("world"))


STRATEGIES = {
    "deciles": {"hold": 3, "groups": 3},
    "long-only": {"hold": 3, "groups": 3},
    "weights": {},
    "topk-dropout": {"k": 4, "drop": 2},
    "top-k": {"k": 3},
    "thresholds": {},
}


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_the_engine_equals_a_plain_ledger(world, strategy):
    for fill, gap in (("next_open", 1), ("close", 1), ("next_open", 4), ("next_close", 3)):
        table = world.scores.set_axis(DAYS)[::gap].rename_axis(index="date", columns="symbol").stack()
        table = table.to_frame("score").assign(weight=table / 20)
        settings = STRATEGIES[strategy] | {"fill": fill, "buy_cost": BUY, "sell_cost": SELL}
        result = fs.backtest(table, world.snapshot, strategy=strategy, **settings)

        tranches = 3 if gap == 1 else 1
        count = {"deciles": tranches, "long-only": tranches, "top-k": 3, "thresholds": 10}.get(strategy, 1)
        most = {"topk-dropout": 4, "top-k": 1, "thresholds": 1}.get(strategy)
        sleeves, expected = [Sleeve(world, fill.removeprefix("next_"), most) for _ in range(count)], []
        for day in range(50):
            if (signal := day - (fill != "close")) >= 0:
                decide(world, sleeves, strategy, signal, day, gap)
            for sleeve in sleeves:
                sleeve.execute(day)
            expected.append([sleeve.value(day) for sleeve in sleeves])
        scored = [any(symbol in world.ranked(day) for day in range(0, 50, gap)) for symbol in SYMBOLS]
        expected = np.mean(expected, axis=1, where=scored if strategy == "thresholds" else True)
        np.testing.assert_allclose(result.curve.value, expected, rtol=1e-9, err_msg=f"{fill}, every {gap}")

        for trade in result.trades.itertuples():
            bar = world.bars[trade.symbol][DAYS.get_loc(trade.date)]
            assert trade.price == bar[fill.removeprefix("next_")] != bar["limits"][trade.side == "buy"]
        if strategy not in ("deciles", "weights"):
            held = result.positions.groupby("date").weight
            assert held.sum().max() < 1 + 1e-9
            assert held.size().max() <= settings.get("k", 10)
