"""Bars as a source gave them, before they are timed, screened and merged."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from featurestore.numeric.arrays import Array, Rows, take

PRICES = ("open", "high", "low", "close")
VALUES = (*PRICES, "volume", "amount")
ACTIONS = ("adj_close", "adj_factor", "pre_close", "dividend", "split")

Basis = Literal["traded", "split-adjusted", "adjusted", "unknown"]
Stamp = Literal["start", "end"]


@dataclass
class Delivery:
    """`rows` holds `symbol` (an index into `symbols`), `stamp`, `zoned`, `saved`, `VALUES` and any of `ACTIONS`.

    A `zoned` stamp is a UTC instant; any other is a date or a wall-clock time. A bar that was still trading
    when it was `saved` is unfinished. `listed` gives the first trading date of each symbol's present holder.
    """

    symbols: list[str]
    rows: Rows
    basis: Basis = "unknown"
    stamp: Stamp | None = None
    interval: str | None = None
    calendar: str | None = None
    listed: dict[str, np.datetime64] = field(default_factory=dict)

    def only(self, wanted: set[str]) -> "Delivery":
        keep = np.array([symbol in wanted for symbol in self.symbols], bool)
        if not keep.all():
            self.rows = take(self.rows, keep[self.rows["symbol"]])
            self.rows["symbol"] = (np.cumsum(keep, dtype=np.int32) - 1)[self.rows["symbol"]]
            self.symbols = [symbol for symbol in self.symbols if symbol in wanted]
        return self


def traded_value(bars: Rows) -> Array:
    """The source's amount, or close times volume where it has none."""
    return np.where(np.isnan(bars["amount"]), bars["close"] * bars["volume"], bars["amount"])


def combine(deliveries: Sequence[Delivery]) -> Delivery:
    """Several deliveries as one, in order. A trait on which they disagree is left unknown."""
    symbols = sorted({symbol for delivery in deliveries for symbol in delivery.symbols})
    code = {symbol: index for index, symbol in enumerate(symbols)}
    pieces = [
        d.rows | {"symbol": np.array([code[symbol] for symbol in d.symbols], np.int32)[d.rows["symbol"]]}
        for d in deliveries
    ]
    rows = pieces[0]
    if len(pieces) > 1:
        rows = {
            name: np.concatenate([p[name] if name in p else np.full(len(p["stamp"]), np.nan) for p in pieces])
            for name in {name: None for piece in pieces for name in piece}
        }
    traits = {
        name: values.pop()
        for name in ("basis", "stamp", "interval", "calendar")
        if len(values := {getattr(delivery, name) for delivery in deliveries}) == 1
    }
    listed = {symbol: day for delivery in deliveries for symbol, day in delivery.listed.items()}
    return Delivery(symbols, rows, listed=listed, **traits)
