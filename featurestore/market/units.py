"""The units of volume and amount. Their ratio is a price of the bar, so the prices check what a header claims."""

import numpy as np

from featurestore.market.raw import Layout, price
from featurestore.numeric.arrays import Array, Rows, ages, changes

Units = tuple[float, float]  # The shares in one unit of volume, and the currency in one unit of amount.
PLAIN: Units = (1, 1)
# By the power of ten that amount / volume / price comes to: the units in which vendors write such files.
USUAL: dict[int, Units] = {
    **{power: (10**power, 1) for power in (0, 1, 2, 3, 4, 6)},
    **{-power: (1, 10**power) for power in (3, 4, 5, 6, 7, 8, 9)},
    -1: (100, 1000),
    -2: (100, 10_000),
}
EDGE_ROWS = 5
ROUNDING = 0.005
WITHOUT_RANGE = 0.2  # How far from a close that stands alone the average price may lie


def powers_of_ten(rows: Rows) -> Array:
    """For each row, the power of ten by which amount / volume must be divided to lie within the bar, or else NaN."""
    if np.isnan(rows["amount"]).all():
        return rows["amount"]
    average = rows["amount"] / rows["volume"]
    power = np.round(np.log10(average / rows["close"]))
    average = average / 10.0**power
    slack = np.where(np.isnan(rows["low"] + rows["high"]), WITHOUT_RANGE, ROUNDING)
    inside = (average >= price(rows, "low") * (1 - slack)) & (average <= price(rows, "high") * (1 + slack))
    return np.where(inside, power, np.nan)


def choose_units(rows: Rows, powers: Array, layout: Layout) -> Units:
    """The units of rows sorted by symbol and time, given their `powers_of_ten`.

    What the headers claim stands, unless the numbers prove something else. Adjusted prices are the traded ones only
    at one end of a symbol's history, so each end is asked as well as the whole.
    """
    usual = layout.usual_units or PLAIN
    claimed = (layout.volume_unit or usual[0], layout.amount_unit or usual[1])
    if not len(traded := np.flatnonzero((rows["amount"] > 0) & (rows["volume"] > 0))):
        return claimed
    symbol, powers = rows["symbol"][traded], powers[traded]
    last, first = powers[::-1][ages(changes(symbol[::-1])) < EDGE_ROWS], powers[ages(changes(symbol)) < EDGE_ROWS]
    proved = [power for power in map(_majority, (powers, last, first)) if power is not None]
    if not proved or _power(claimed) in proved:
        return claimed
    return _units_for(proved[0], layout) or claimed


def convert(rows: Rows, powers: Array, units: Units) -> tuple[Rows, Array]:
    """Give volume in shares and amount in plain currency. Also returns the rows that were in a unit of their own.

    Such a row is off by a hundred times or more, in a symbol whose prices are evidently as traded.
    """
    shares, currency = units
    volume, amount = (
        rows[name] if unit == 1 else np.round(rows[name] * unit, 4)
        for name, unit in (("volume", shares), ("amount", currency))
    )
    odd = np.abs(powers - _power(units)) >= 2
    for symbol in np.unique(rows["symbol"][odd]):
        run = slice(*rows["symbol"].searchsorted([symbol, symbol + 1]))
        if np.isfinite(powers[run]).sum() < 0.8 * (rows["amount"][run] > 0).sum():
            odd[run] = False
            continue
        if volume is rows["volume"] or amount is rows["amount"]:
            volume, amount = volume.copy(), amount.copy()
        usual = amount[run][powers[run] == _power(units)]
        for row in np.flatnonzero(odd[run]) + run.start:
            excess = 10.0 ** (powers[row] - _power(units))
            if _amount_is_wrong(amount[row], excess, usual):
                amount[row] = round(amount[row] / excess, 4)
            else:
                volume[row] = round(volume[row] * excess, 4)
    return rows | {"volume": volume, "amount": amount}, odd


def _amount_is_wrong(amount: float, excess: float, usual: Array) -> bool:
    """Whether the amount, and not the volume, changed its unit. With nothing to compare, a hundred is a lot's size."""
    if not len(usual):
        return excess not in (100, 0.01)
    distance = np.log(amount / np.median(usual))
    return bool(abs(distance - np.log(excess)) < abs(distance))


def _majority(powers: Array) -> int | None:
    values, counts = np.unique(powers[np.isfinite(powers)], return_counts=True)
    return int(values[counts.argmax()]) if len(values) and counts.max() > len(powers) / 2 else None


def _power(units: Units) -> int:
    return round(np.log10(units[0] / units[1]))


def _units_for(power: int, layout: Layout) -> Units | None:
    """The units that give this power of ten, keeping one that a header states where that is possible."""
    if layout.amount_unit and (shares := round(layout.amount_unit * 10.0**power, 6)) >= 1:
        return shares, layout.amount_unit
    if layout.volume_unit and (currency := round(layout.volume_unit / 10.0**power, 6)) >= 1:
        return layout.volume_unit, currency
    return USUAL.get(power)
