"""The account of a backtest: its cash, its positions, and the orders that are waiting to be filled.

The account is divided into equal sleeves. Strategies never trade. They place orders in a sleeve, and `fill_orders`
carries them out as far as the market allows, in three steps:

1. Reduce the positions that are too large (`_reduce`). That frees capital on their side of the book.
2. Share the free capital of each side among the orders that add to it (`_fund`).
3. Trade the orders that have capital (`_add`).

An order that cannot trade waits until it can, or until the strategy replaces it. Capital that is stuck in a position
is never spent twice.
"""

from typing import Any, NamedTuple

import numpy as np

from featurestore.evaluation.quotes import CAN_BUY, CAN_SELL, LAST_BAR, Quotes
from featurestore.numeric.arrays import Array
from featurestore.numeric.kernels import kernel

DUST = 1e-12  # Values below this share of a sleeve's capital are rounding errors, and are not traded.
BOUGHT, SOLD = 0, 1

POSITION = np.dtype(
    [
        ("listing", "i8"),
        ("shares", "f8"),  # in adjusted units; negative for a short position
        ("excess", "f8"),  # the shares that are waiting to be closed, with the sign of `shares`
        ("wanted", "f8"),  # the claim on free capital, negative on the short side
        ("funded", "f8"),  # the value that is waiting to be added, negative on the short side
        ("unsettled", "f8"),  # how many shares were added in the settlement period `added_in`
        ("added_in", "i8"),
        ("entry", "f8"),  # the price at which the position was opened
        ("peak", "f8"),  # the highest of the entry price and the closes since
    ]
)
SLEEVE = np.dtype(
    [
        ("cash", "f8"),
        ("free_long", "f8"),  # the capital that each side may still spend
        ("free_short", "f8"),
        ("count", "i8"),  # how many of the sleeve's positions are in use
        ("has_orders", "i8"),
    ]
)


class Account(NamedTuple):
    """`sleeves` has a SLEEVE record for each sleeve, and `positions` is [sleeves, places] of POSITION records.

    A sleeve holds at most `most_names` listings, or any number if that is 0. The ledger writes its history into
    `shares` [times, listings] and `trades` [BOUGHT and SOLD, times, listings]. Each sleeve starts with 1.
    """

    sleeves: Array
    positions: Array
    shares: Array
    trades: Array
    most_names: int
    buy_cost: float
    sell_cost: float
    round_trip: float


def open_account(
    quotes: Quotes, sleeves: int, places: int, most_names: int, costs: tuple[float, float, float]
) -> Account:
    records = np.zeros(sleeves, SLEEVE)
    records["cash"] = 1
    history = np.zeros(quotes.close.shape), np.zeros((2, *quotes.close.shape))
    return Account(records, np.zeros((sleeves, places), POSITION), *history, most_names, *map(float, costs))


@kernel
def cancel_orders(sleeve: Any, positions: Array) -> None:
    for place in range(sleeve.count):
        position = positions[place]
        position.excess = position.wanted = position.funded = 0.0
    sleeve.free_long = sleeve.free_short = 0.0
    _forget_closed(sleeve, positions)
    sleeve.has_orders = 1


@kernel
def new_position(sleeve: Any, positions: Array, listing: int) -> Any:
    position = positions[sleeve.count]
    sleeve.count += 1
    position.listing = listing
    position.shares = position.excess = position.wanted = position.funded = position.unsettled = 0.0
    return position


@kernel
def fill_orders(account: Account, number: int, quotes: Quotes, time: int) -> None:
    """Carry out the waiting orders of one sleeve at one time."""
    sleeve, positions = account.sleeves[number], account.positions[number]
    reducing = _reduce(account, sleeve, positions, quotes, time)
    sleeve.free_long = _fund(account, positions[: sleeve.count], 1.0, sleeve.free_long)
    sleeve.free_short = _fund(account, positions[: sleeve.count], -1.0, sleeve.free_short)
    adding = _add(account, sleeve, positions, quotes, time)
    if not reducing:  # No more capital will come free.
        for place in range(sleeve.count):
            positions[place].wanted = 0.0
    sleeve.has_orders = reducing or adding
    _forget_closed(sleeve, positions)


@kernel
def _reduce(account: Account, sleeve: Any, positions: Array, quotes: Quotes, time: int) -> bool:
    """Close the excess shares that can trade, and return whether any are left."""
    waiting = False
    for place in range(sleeve.count):
        position = positions[place]
        if position.excess == 0:
            continue
        long, closing = position.excess > 0, abs(position.excess)
        if position.added_in == quotes.settlement[time]:
            closing = min(closing, abs(position.shares) - position.unsettled)
        price = quotes.fill[time, position.listing]
        if closing * price > DUST**2 and quotes.status[time, position.listing] & (CAN_SELL if long else CAN_BUY):
            change = -closing if long else closing
            freed = closing * price - _trade(account, sleeve, position, change, price, time)
            position.excess += change
            sleeve.free_long += freed if long else 0.0
            sleeve.free_short += 0.0 if long else freed
        waiting |= position.excess != 0
    return waiting


@kernel
def _fund(account: Account, positions: Array, side: float, free: float) -> float:
    """Share `free` among one side's orders in proportion to their claims, and return what is left of it."""
    if free <= DUST:
        return free
    vacancies = len(positions)
    if account.most_names:
        vacancies = account.most_names
        for position in positions:
            vacancies -= position.shares != 0 or position.funded != 0
    claims, end, cost = 0.0, 0, account.buy_cost if side > 0 else account.sell_cost
    while end < len(positions) and vacancies > 0:
        if positions[end].wanted * side > 0:
            claims, vacancies = claims + abs(positions[end].wanted), vacancies - 1
        end += 1
    for position in positions[:end]:
        if position.wanted * side > 0:
            position.funded += position.wanted / claims * free / (1 + cost)
            if account.most_names:  # It has taken its vacancy, and the next sale pays for the next name.
                position.wanted = 0.0
    return 0.0 if claims > 0 else free


@kernel
def _add(account: Account, sleeve: Any, positions: Array, quotes: Quotes, time: int) -> bool:
    """Trade the funded orders that can trade, and return whether any are left."""
    waiting = False
    for place in range(sleeve.count):
        position = positions[place]
        if position.funded == 0:
            continue
        allowed = quotes.status[time, position.listing] & (CAN_BUY if position.funded > 0 else CAN_SELL)
        if not allowed or position.funded * position.shares < 0:  # The opposite position has to be closed first.
            waiting = True
            continue
        price = quotes.fill[time, position.listing]
        if position.shares == 0:
            position.entry = position.peak = price
        if position.added_in != quotes.settlement[time]:
            position.added_in, position.unsettled = quotes.settlement[time], 0.0
        position.unsettled += abs(position.funded / price)
        _trade(account, sleeve, position, position.funded / price, price, time)
        sleeve.cash -= abs(position.funded) * account.round_trip
        position.funded = 0.0
    return waiting


@kernel
def _trade(account: Account, sleeve: Any, position: Any, change: float, price: float, time: int) -> float:
    """Book a change of shares, and return its cost."""
    value = abs(change) * price
    cost = value * (account.buy_cost if change > 0 else account.sell_cost)
    position.shares += change
    sleeve.cash -= change * price + cost
    account.trades[BOUGHT if change > 0 else SOLD, time, position.listing] += value
    return cost


@kernel
def _forget_closed(sleeve: Any, positions: Array) -> None:
    kept = 0
    for place in range(sleeve.count):
        position = positions[place]
        if position.shares != 0 or position.wanted != 0 or position.funded != 0:
            if kept < place:
                positions[kept] = position
            kept += 1
    sleeve.count = kept


@kernel
def close_bar(account: Account, quotes: Quotes, time: int) -> tuple[float, float]:
    """Value every position at the close, and turn those that are delisted into cash at that price.

    Returns the value of all the sleeves, and that of the sleeves that are not in debt.
    """
    total = solvent = 0.0
    for number in range(len(account.sleeves)):
        sleeve, held = account.sleeves[number], 0.0
        for place in range(sleeve.count):
            position = account.positions[number, place]
            if position.shares == 0:
                continue
            value = position.shares * quotes.close[time, position.listing]
            if quotes.status[time, position.listing] & LAST_BAR:
                sleeve.cash += value
                position.shares = position.excess = position.wanted = position.funded = 0.0
            else:
                held += value
                account.shares[time, position.listing] += position.shares
        total += sleeve.cash + held
        solvent += max(sleeve.cash + held, 0.0)
    return total, solvent
