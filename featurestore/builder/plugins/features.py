"""Numeric features, and the frame of bars that they are computed on."""

import inspect
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Protocol, get_args

import numpy as np
import pandas as pd

from featurestore.errors import FeaturestoreError, first_line
from featurestore.market.members import MembershipInterval, is_member
from featurestore.market.raw import PRICES, traded_value
from featurestore.numeric.arrays import Array, Rows, ages, changes, runs
from featurestore.store.manifest import FACTORS, Column, Unit

Scope = Literal["symbol", "date"]
Degree = tuple[float, float]
# Each unit's power of price and of shares.
DEGREES: dict[Unit, Degree] = {"price": (1, 0), "shares": (0, 1), "none": (0, 0)}


class Section(Hashable, Protocol):
    """A statistic across the members at each time. Its `level` is one more than that of any in its input.

    A frame whose `memo` has it gives that, and computes nothing.
    """

    @property
    def level(self) -> int: ...

    def inputs(self, sections: Sequence[Any], frame: "Frame", rows: Array) -> Array:
        """[sections, rows], for several of its kind at once."""

    def statistics(self, sections: Sequence[Any], frame: "Frame", peers: Array, inputs: Array) -> Iterable[Array]:
        """Each one's values at `peers`, which are all the members' rows at some times."""


@dataclass(frozen=True)
class Crossing:
    """The only ways in which something reads other symbols, beside naming them: a promise that lets a large build
    take it a bucket at a time. It is `lagged` if it may read a section at an earlier time than its own.
    """

    sections: tuple[Section, ...] = ()
    lagged: bool = False

    @classmethod
    def of(cls, parts: Iterable["Crossing | None"], *, lagged: bool = False) -> "Crossing | None":
        """None if any part makes no such promise."""
        listed = list(parts)
        if len(known := [part for part in listed if part]) < len(listed):
            return None
        sections = tuple(dict.fromkeys(section for part in known for section in part.sections))
        return cls(sections, bool(sections) and (lagged or any(part.lagged for part in known)))


@dataclass(frozen=True)
class Feature:
    """A float64 series over a frame's rows, in adjusted units, with NaN where it has no value.

    `lookback` counts the earlier rows of its `inputs` that it reads; None means all of them. `neutral` stands in
    for a zero divisor where a consumer can take no null. `version` stands for anything else that decides its values.
    `row_by_row`, where given, is the same function of its inputs' values at any rows.
    """

    name: str
    definition: str
    compute: Callable[["Frame"], Array]
    inputs: tuple[str, ...] = ()
    unit: Unit = "none"
    lookback: int | None = 0
    scope: Scope = "symbol"
    neutral: float | None = None
    version: str = ""
    row_by_row: Callable[..., Array] | None = None
    crossing: Crossing | None = None

    def column(self) -> Column:
        return Column(self.name, self.definition, "number", self.unit, self.inputs, self.lookback)


@dataclass(frozen=True)
class Family:
    """Features whose names carry their parameters, such as `sma_50`. `find` gives None for a name not its own."""

    find: Callable[[str], Feature | None]
    examples: Callable[[], Sequence[str]]


class Frame:
    """The whole stored history of some symbols, sorted by symbol and time. `frame[name]` is any feature."""

    def __init__(
        self,
        symbols: list[str],
        bars: Rows,
        find: Callable[[str], Feature],
        spells: Sequence[MembershipInterval] | None = None,
        sectors: Mapping[str, str] | None = None,
    ) -> None:
        self.symbols, self.bars, self.spells, self.sectors = symbols, bars, spells, sectors or {}
        self.memo: dict[Hashable, Array] = {}
        self._find = find

    def __len__(self) -> int:
        return len(self.bars["time"])

    def __getitem__(self, name: str) -> Array:
        if name not in self.memo:
            with np.errstate(all="ignore"):
                values = self._find(name).compute(self)
            values.flags.writeable = False
            self.memo[name] = values
        return self.memo[name]

    def at(self, name: str, rows: Array) -> Array:
        """A feature at some rows, without computing the others where it can do without."""
        feature = self._find(name)
        if feature.row_by_row is None or name in self.memo:
            return self[name][rows]
        return feature.row_by_row(*(self.at(source, rows) for source in feature.inputs))

    @cached_property
    def listings(self) -> list[slice]:
        return list(runs(self.bars["symbol"], self.bars["listing"]))

    @cached_property
    def age(self) -> Array:
        """How many earlier bars each row's listing has."""
        return ages(changes(self.bars["symbol"], self.bars["listing"]))

    @cached_property
    def member(self) -> Array:
        """Whether each row was in the universe on its date."""
        if self.spells is None:
            raise FeaturestoreError("Membership is known only across symbols; set scope = 'date'.")
        return is_member(self.spells, self.symbols, self.bars)

    def with_history(self, rows: Array, bars: int) -> tuple[Array, Array]:
        """Ascending `rows` with up to `bars` earlier rows of each one's listing, and where `rows` are among them."""
        starts = np.maximum(rows - np.minimum(self.age[rows], bars), np.append(0, rows[:-1] + 1))
        wanted = np.cumsum(rows - starts + 1) - 1
        return np.arange(wanted[-1] + 1) + np.repeat(rows - wanted, rows - starts + 1), wanted

    def by_listing(self, function: Callable[..., Any], *series: Array) -> Array:
        """Apply a function to each listing's rows. Rows with a missing input are skipped, and poison nothing."""
        result = np.empty(len(self))
        gaps = [np.isnan(values) for values in series if np.isnan(values.sum())]
        missing = np.logical_or.reduce(gaps) if gaps else None
        for run in self.listings:
            if missing is None or not missing[run].any():
                result[run] = function(*(values[run] for values in series))
                continue
            result[run] = np.nan
            if len(rows := np.flatnonzero(~missing[run]) + run.start):
                result[rows] = function(*(values[rows] for values in series))
        return result


def unit_for(degree: Degree | None) -> Unit:
    return next((unit for unit, known in DEGREES.items() if known == degree), "none")


def scope_of(features: Iterable[Feature]) -> Scope:
    return "date" if any(feature.scope == "date" for feature in features) else "symbol"


def crossing_of(features: Iterable[Feature]) -> Crossing | None:
    """That of whatever reads these features, at any earlier time."""
    return Crossing.of((feature.crossing for feature in features if feature.scope == "date"), lagged=True)


def made_up_bars(price: float = 1.0, shares: float = 1.0) -> Rows:
    """The same 1,500 random bars at any scale, on which to see how a function responds to units."""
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
    return rows | {"date": date, "time": date.astype("M8[us]")}


def _adjusted(name: str, unit: Unit) -> Feature:
    return Feature(name, f"Adjusted {name}", lambda frame: frame.bars[name] * frame.bars[FACTORS[unit]], unit=unit)


def _vwap(frame: Frame) -> Array:
    """Where prices are adjusted and the value is not, their ratio lies outside the bar, and is no price of it."""
    bars = frame.bars
    given = bars["amount"] / bars["volume"]
    inside = (given >= bars["low"] * 0.999) & (given <= bars["high"] * 1.001)
    return np.where(inside, given, (bars["high"] + bars["low"] + bars["close"]) / 3) * bars["price_factor"]


BAR_FEATURES = (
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


def feature(
    function: Callable[..., Any] | None = None,
    *,
    unit: Unit = "none",
    lookback: int | None = None,
    scope: Scope = "symbol",
) -> Any:
    """Make a function a column of the `features` table. Each argument is the feature of that name.

    With the `symbol` scope an argument is one listing's Series. With `date` it is a DataFrame of time by symbol,
    holding NaN wherever the symbol was not a member.

        @fs.feature(lookback=20)
        def reversal(close):
            return -close.pct_change(20)
    """
    if unit not in get_args(Unit) or scope not in get_args(Scope):
        raise FeaturestoreError(f"A feature's unit is one of {get_args(Unit)}, and its scope one of {get_args(Scope)}.")

    def define(function: Callable[..., Any]) -> Feature:
        name, inputs = function.__name__, tuple(inspect.signature(function).parameters)

        def call(*arguments: Any) -> Array:
            try:
                result = function(*arguments)
                if isinstance(result, pd.Series | pd.DataFrame) and result.ndim == arguments[0].ndim:
                    result = result.reindex_like(arguments[0])
                return np.asarray(result, float).reshape(arguments[0].shape)
            except Exception as error:
                raise FeaturestoreError(
                    f"The feature {name} ({function.__code__.co_filename}, from "
                    f"line {function.__code__.co_firstlineno}) "
                    f"failed with {type(error).__name__}: {first_line(error)}; "
                    "it must give one number for each row of its inputs."
                ) from error

        apply = _over_listings if scope == "symbol" else _over_members
        definition = (inspect.getdoc(function) or f"The plug-in function {name}").splitlines()[0]
        return Feature(name, definition, lambda frame: apply(call, frame, inputs), inputs, unit, lookback, scope)

    return define(function) if function else define


def _over_listings(call: Callable[..., Array], frame: Frame, inputs: tuple[str, ...]) -> Array:
    result = np.empty(len(frame))
    for run in frame.listings:
        index = pd.DatetimeIndex(frame.bars["time"][run], tz="UTC", name="time")
        result[run] = call(*(pd.Series(frame[name][run], index, name=name) for name in inputs))
    return result


def _over_members(call: Callable[..., Array], frame: Frame, inputs: tuple[str, ...]) -> Array:
    times, row = np.unique(frame.bars["time"], return_inverse=True)
    cells = row[frame.member], frame.bars["symbol"][frame.member]
    panels = []
    for name in inputs:
        panel = np.full((len(times), len(frame.symbols)), np.nan)
        panel[cells] = frame[name][frame.member]
        panels.append(pd.DataFrame(panel, pd.DatetimeIndex(times, tz="UTC", name="time"), frame.symbols))
    result = np.full(len(frame), np.nan)
    result[frame.member] = call(*panels)[cells]
    return result
