"""The one trading engine. A strategy divides its capital into equal sleeves, and gives each sleeve its orders."""

from dataclasses import dataclass

import numpy as np

from featurestore.numeric.arrays import Array
from featurestore.numeric.kernels import kernel


@dataclass(frozen=True)
class Prices:
    """Adjusted prices [times, listings]. `fill` is NaN where there is no trading; `mark` is the last close so far.

    `last` is the time of a delisted listing's last bar. An order is filled `delay` times after its signal.
    """

    fill: Array
    mark: Array
    last: Array
    delay: int


@dataclass(frozen=True)
class Orders:
    """Sorted by sleeve and time. The orders of one time are the sleeve's whole new book; listing -1 means cash."""

    sleeves: int
    sleeve: Array
    time: Array
    listing: Array
    weight: Array


def simulate(
    prices: Prices, orders: Orders, buy_cost: float, sell_cost: float, round_trip: float
) -> tuple[Array, Array]:
    """Net value at each close, from 1, and the value traded at each time."""
    value, traded = np.zeros(len(prices.mark)), np.zeros(len(prices.mark))
    cuts = orders.sleeve.searchsorted(np.arange(orders.sleeves + 1))
    for own in map(slice, cuts, cuts[1:]):
        book = orders.time[own] + prices.delay, orders.listing[own], orders.weight[own]
        _sleeve(prices.fill, prices.mark, prices.last, *book, (buy_cost, sell_cost, round_trip), value, traded)
    return value / orders.sleeves, traded / orders.sleeves


@kernel
def _sleeve(
    fill: Array,
    mark: Array,
    last: Array,
    times: Array,
    listings: Array,
    weights: Array,
    costs: tuple[float, float, float],
    value: Array,
    traded: Array,
) -> None:
    """A halted listing cannot be bought, and is sold when it next trades.

    A delisted one turns into cash at its last close.
    """
    shares, target = np.zeros(fill.shape[1]), np.zeros(fill.shape[1])
    unwanted, held, count = np.zeros(fill.shape[1], np.bool_), np.empty(fill.shape[1], np.int64), 0
    cash, order = 1.0, 0
    for time in range(len(value)):
        if order < len(times) and times[order] == time:
            free = cash
            for listing in held[:count]:
                unwanted[listing] = True
                free += 0.0 if np.isnan(fill[time, listing]) else shares[listing] * fill[time, listing]
            while order < len(times) and times[order] == time:
                listing, weight, order = listings[order], weights[order], order + 1
                if listing < 0:
                    continue
                unwanted[listing] = False
                if free > 0 and not np.isnan(fill[time, listing]):
                    target[listing] = weight * free / (1 + costs[0]) / fill[time, listing]
                    cash -= abs(weight) * free * costs[2]
                    if shares[listing] == 0:
                        held[count], count = listing, count + 1
        kept, worth = 0, 0.0
        for listing in held[:count]:
            if target[listing] != 0 or (unwanted[listing] and not np.isnan(fill[time, listing])):
                amount = (target[listing] - shares[listing]) * fill[time, listing]
                cash -= amount + (amount * costs[0] if amount > 0 else -amount * costs[1])
                traded[time] += abs(amount)
                shares[listing], target[listing] = target[listing], 0.0
            if last[listing] == time:
                cash, shares[listing] = cash + shares[listing] * mark[time, listing], 0.0
            if shares[listing] != 0:
                held[kept], kept, worth = listing, kept + 1, worth + shares[listing] * mark[time, listing]
        count = kept
        value[time] += cash + worth
