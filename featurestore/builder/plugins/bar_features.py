"""The features that come straight from the bars, and made-up bars on which to try a function."""

from dataclasses import replace

import numpy as np

from featurestore.builder.plugins.features import Feature, Frame
from featurestore.builder.plugins.requirements import Reference
from featurestore.market.raw import PRICES, traded_value
from featurestore.numeric.arrays import Array, Rows
from featurestore.store.manifest import FACTORS, Column, Unit


def made_up_bars(price: float = 1.0, shares: float = 1.0) -> Rows:
    """Give 1,500 random bars of one symbol, always the same, on which to see how a function responds to units.

    Parameters
    ----------
    price, shares : float
        What to multiply the prices and the volumes by.

    Returns
    -------
    dict of ndarray of shape (1500,)
        The columns that `Frame.bars` has.
    """
    rng, count = np.random.default_rng(0), 1500
    close = 50 * np.exp(np.cumsum(rng.normal(0, 0.02, count)))
    opened = close * np.exp(rng.normal(0, 0.01, count))
    high, low = (
        np.maximum(opened, close) * rng.uniform(1, 1.02, count),
        np.minimum(opened, close) / rng.uniform(1, 1.02, count),
    )
    date = np.datetime64("2000-01-01") + np.arange(count)
    rows = {name: values * price for name, values in zip(PRICES, (opened, high, low, close), strict=True)}
    rows |= {"volume": rng.uniform(1e5, 1e6, count) * shares, "amount": np.full(count, np.nan)}
    rows |= dict.fromkeys(FACTORS.values(), np.ones(count)) | dict.fromkeys(("symbol", "listing"), np.zeros(count, int))
    return rows | {"position": np.arange(count), "date": date, "time": date.astype("M8[us]")}


def _adjusted(name: str, unit: Unit) -> Feature:
    return Feature(name, f"Adjusted {name}", lambda frame: frame.bars[name] * frame.bars[FACTORS[unit]], unit=unit)


def kept_feature(name: str) -> Feature:
    """Make a feature of one of a bar file's other columns, which the table `bars` holds."""
    reference = Reference("bars", Column(name, f"The source's {name}, as given"))

    def compute(frame: Frame) -> Array:
        return frame.column(reference, np.arange(len(frame))).to_numpy(zero_copy_only=False)

    return Feature(name, reference.column.definition, compute, tail=0)


def _vwap(frame: Frame) -> Array:
    """If a vendor adjusts prices but not the traded value, their ratio falls outside the bar, and is not used."""
    bars = frame.bars
    given = bars["amount"] / bars["volume"]
    inside = (given >= bars["low"] * 0.999) & (given <= bars["high"] * 1.001)
    return np.where(inside, given, (bars["high"] + bars["low"] + bars["close"]) / 3) * bars["price_factor"]


_BAR_FEATURES = (
    *(_adjusted(name, "price") for name in PRICES),
    _adjusted("volume", "shares"),
    Feature(
        "amount", "Traded value; close times volume where the source has none", lambda frame: traded_value(frame.bars)
    ),
    Feature(
        "vwap", "amount / volume where that lies within the bar; else (high + low + close) / 3", _vwap, unit="price"
    ),
    Feature(
        "price_factor", "Adjusted over traded price", lambda frame: frame.bars["price_factor"].copy(), unit="price"
    ),
    Feature(
        "volume_factor", "Adjusted over traded volume", lambda frame: frame.bars["volume_factor"].copy(), unit="shares"
    ),
)
BAR_FEATURES = tuple(replace(feature, tail=0) for feature in _BAR_FEATURES)
