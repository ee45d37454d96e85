"""The strategies. Each looks at what its sleeves really hold, and replaces their orders.

A strategy is given the scores and closes of its signal's time, and never a later one. Only the size of an order
depends on the price at which it is filled.
"""

from typing import Any

import numpy as np

from featurestore.evaluation.ledger import DUST, Account, cancel_orders, new_position
from featurestore.evaluation.quotes import MEMBER, TRADED
from featurestore.numeric.arrays import Array
from featurestore.numeric.kernels import kernel


@kernel
def ranking(scores: Array) -> Array:
    """Return the listings from the highest score to the lowest, and then those with none. Ties keep their order."""
    keys = np.empty(len(scores))
    for listing in range(len(scores)):
        keys[listing] = np.inf if np.isnan(scores[listing]) else -scores[listing]
    return np.argsort(keys, kind="mergesort")


def group_weights(scores: Array, groups: int, long_only: bool) -> Array:
    """Return equal weights in the top group of each line of scores; or half in it, and half short the bottom group.

    All the scores that tie at a group's edge belong to the group. Where the two edges meet, the scores say nothing,
    and a long-short book holds cash.
    """
    count, lines = (~np.isnan(scores)).sum(axis=1), np.arange(len(scores))
    ordered, size = np.sort(np.where(np.isnan(scores), np.inf, scores), axis=1), np.maximum(count // groups, 1)
    bottom, top = ordered[lines, size - 1][:, None], ordered[lines, np.maximum(count - size, 0)][:, None]

    def equally(chosen: Array) -> Array:
        return chosen / np.maximum(chosen.sum(axis=1, keepdims=True), 1)

    if long_only:
        return equally(scores >= top)
    return (equally(scores >= top) - equally(scores <= bottom)) * (0.5 * (top > bottom))


@kernel
def target_weights(account: Account, number: int, weights: Array, prices: Array, solvency: float) -> None:
    """Order one sleeve to hold `weights` of its value. `solvency` scales that down while other sleeves are in debt."""
    sleeve, positions = account.sleeves[number], account.positions[number]
    cancel_orders(sleeve, positions)
    capital, held = sleeve.cash, np.zeros(len(weights), np.bool_)
    for position in positions[: sleeve.count]:
        capital += position.shares * prices[position.listing]
        held[position.listing] = True
    capital = max(capital, 0.0) * solvency
    for listing in range(len(weights)):
        if abs(weights[listing]) > 0 and not held[listing]:
            new_position(sleeve, positions, listing)
    for position in positions[: sleeve.count]:
        price, weight = prices[position.listing], weights[position.listing]
        value, target = position.shares * price, 0.0 if np.isnan(weight) else weight * capital
        sleeve.free_long += max(target, 0.0) - max(value, 0.0)
        sleeve.free_short += max(-target, 0.0) - max(-value, 0.0)
        if value * target <= 0:
            position.excess, position.wanted = position.shares, target
            continue
        if abs(value) > abs(target) + DUST:
            position.excess = position.shares - target / price
        elif abs(target) > abs(value) + DUST:
            position.wanted = target - value
        # The fixed charge does not depend on turnover, so the part of a position that is renewed pays it too.
        sleeve.cash -= min(abs(value), abs(target)) * account.round_trip


@kernel
def topk_dropout(account: Account, scores: Array, status: Array, drop: int) -> None:
    """Order the worst holdings to be sold where better listings exist, and the best others to take their places.

    A holding that is halted is kept. It has no score, so it would otherwise rank last, and take one of the `drop`
    sales on every day of its halt without ever being sold.
    """
    sleeve, positions = account.sleeves[0], account.positions[0]
    cancel_orders(sleeve, positions)
    place_of = np.full(len(scores), -1)
    for place in range(sleeve.count):
        place_of[positions[place].listing] = place
    vacancies, places = account.most_names - sleeve.count, account.most_names
    # The holdings and their best challengers are ranked together, and the last `drop` of them lose.
    contest, size, challengers = np.empty(len(scores), np.int64), 0, 0
    for listing in ranking(scores):
        if place_of[listing] >= 0 and not status[listing] & TRADED:
            places -= 1
            continue
        challenges = place_of[listing] < 0 and not np.isnan(scores[listing]) and challengers < drop + vacancies
        if challenges or place_of[listing] >= 0:
            contest[size], size, challengers = listing, size + 1, challengers + challenges
    for at in range(max(size - drop, 0), size):
        listing = contest[at]
        if place_of[listing] >= 0 and (at >= places or np.isnan(scores[listing])):
            positions[place_of[listing]].excess = positions[place_of[listing]].shares
            vacancies += 1
    for listing in contest[:size]:
        if place_of[listing] < 0 and vacancies > 0:
            new_position(sleeve, positions, listing).wanted = 1.0
            vacancies -= 1
    sleeve.free_long = sleeve.cash


@kernel
def top_k(account: Account, scores: Array, close: Array, status: Array, stop: float, take: float) -> None:
    """Order each sleeve out of a holding that hit its stop or target, or left the universe, and into the best other."""
    taken, vacant = np.zeros(len(scores), np.bool_), np.zeros(len(account.sleeves), np.bool_)
    for number in range(len(account.sleeves)):
        sleeve, positions = account.sleeves[number], account.positions[number]
        vacant[number] = True
        for position in positions[: sleeve.count]:
            if position.shares == 0:
                continue
            price, taken[position.listing] = close[position.listing], True
            if status[position.listing] & TRADED:
                position.peak = max(position.peak, price)
            stopped = price <= position.peak * (1 - stop) or price >= position.entry * (1 + take)
            vacant[number] = stopped or position.excess != 0 or not status[position.listing] & MEMBER
    if not vacant.any():
        return
    order, at = ranking(scores), 0
    for sleeve_number in np.flatnonzero(vacant):
        while at < len(order) and (taken[order[at]] or not status[order[at]] & TRADED):
            at += 1
        best = order[at] if at < len(order) and not np.isnan(scores[order[at]]) else -1
        _switch(account.sleeves[sleeve_number], account.positions[sleeve_number], best)
        at += 1


@kernel
def thresholds(account: Account, scores: Array, status: Array, threshold: float) -> None:
    """Order each listing's own sleeve in on a score above the threshold, and out on one below its negative."""
    for listing in range(len(scores)):
        sleeve = account.sleeves[listing]
        if sleeve.count and (scores[listing] < -threshold or not status[listing] & MEMBER):
            _switch(sleeve, account.positions[listing], -1)
        elif scores[listing] > threshold and sleeve.count:
            account.positions[listing, 0].excess = 0.0
        elif scores[listing] > threshold:
            _switch(sleeve, account.positions[listing], listing)


@kernel
def _switch(sleeve: Any, positions: Array, listing: int) -> None:
    """Order a sleeve of one listing to sell it, and to put everything into `listing`, or into cash if that is -1."""
    cancel_orders(sleeve, positions)
    for position in positions[: sleeve.count]:
        position.excess = position.shares
    if listing >= 0:
        new_position(sleeve, positions, listing).wanted = 1.0
    sleeve.free_long = sleeve.cash
