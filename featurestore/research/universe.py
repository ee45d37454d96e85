"""What every factor of a screen is tested against: the members of each bar, and their later returns.

A "cell" is one member at one bar time. Cells are in order of time and then of sector, so that a cross-section, and a
sector within it, are each one stretch of an array.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from featurestore.datasets.index import BarIndex
from featurestore.errors import FeaturestoreError
from featurestore.evaluation.metrics import forward_returns
from featurestore.evaluation.performance import sessions_per_year
from featurestore.evaluation.scores import shared_calendar, traded
from featurestore.numeric.arrays import Array
from featurestore.research.ranks import sorted_slots

DECAY_LAGS = (1, 2, 3, 5, 10, 21)


class Cells(NamedTuple):
    """The arrays that the kernels read.

    Time `t` has the cells from `starts[t]` to `starts[t + 1]`. `sector_starts[t]` divides them among the sectors, of
    which the last is "unknown". `returns` is [entries (close, next open) x horizons, cells]. The `*_order` arrays
    sort returns within each time, or within each sector of it, in the form that `ranks.sorted_slots` gives.
    `known[series, t]` says whether those returns have ended; the series of `decay_order` follow those of `returns`.
    """

    starts: Array
    sector_starts: Array
    listing: Array
    sector: Array
    returns: Array
    order: Array
    sector_order: Array
    decay_order: Array
    known: Array


@dataclass(frozen=True)
class Universe:
    """The cells, with the `rows` of their bars, and the `times`, `dates` and calendar `steps` of the cross-sections.

    `calendar_dates` has the date of every step of the calendar.
    """

    cells: Cells
    rows: Array
    times: pd.DatetimeIndex
    dates: Array
    steps: Array
    calendar_dates: Array
    sectors: list[str]
    horizons: tuple[int, ...]
    bars_per_year: float


def read_universe(index: BarIndex, rows: Array, horizons: Sequence[int]) -> Universe:
    """Lay out those of `rows` that are members and traded."""
    rows = rows[(index.member & traded(index))[rows]]
    if not len(rows):
        raise FeaturestoreError(f"{index.manifest.ref} has no member's bars on these dates; check start and end.")
    calendar = shared_calendar(index, rows)
    names = sorted(set(index.membership[1].values()))
    numbers = {name: number for number, name in enumerate(names)}
    sector = np.array([numbers.get(index.membership[1].get(name, ""), len(names)) for name in index.symbols], np.int32)
    kinds = len(names) + 1
    key = index.step[rows].astype(np.int64) * kinds + sector[index.symbol[rows]]
    rows, key = rows[(order := np.argsort(key, kind="stable"))], key[order]
    steps = pd.unique(key // kinds)
    sector_starts = key.searchsorted(steps[:, None] * kinds + np.arange(kinds + 1))
    starts = np.append(sector_starts[:, 0], len(rows))
    if np.diff(starts).max() < 3:
        raise FeaturestoreError(
            f"A factor ranks symbols against each other, and needs at least three; {index.manifest.ref} has "
            f"{np.diff(starts).max()} at a time here."
        )

    @lru_cache(maxsize=4)
    def later(horizon: int, entry: str = "close") -> Array:
        return forward_returns(index, horizon, entry)[rows] if horizon else np.zeros(len(rows))

    known = []

    def ordered(values: Array) -> Array:
        known.append(~np.logical_or.reduceat(np.isnan(values), starts[:-1]))
        return sorted_slots(values, starts)

    returns = np.array([later(horizon, entry) for entry in ("close", "next_open") for horizon in horizons])
    order = np.array([ordered(values) for values in returns])
    decay_order = np.array([ordered(((1 + later(lag)) / (1 + later(lag - 1))).round(12)) for lag in DECAY_LAGS])
    by_sector = np.append(sector_starts[:, :-1].ravel(), len(rows))
    sector_order = np.array([sorted_slots(values, by_sector) for values in returns[: len(horizons)]])
    listing = np.cumsum(index.age == 0, dtype=np.uint32)[rows] - np.uint32(1)
    arrays = listing, (key % kinds).astype(np.uint32), returns, order, sector_order, decay_order, np.array(known)
    first, sessions = rows[starts[:-1]], index.calendars[calendar]
    return Universe(
        Cells(starts, sector_starts, *arrays),
        rows,
        pd.DatetimeIndex(index.time[first], tz="UTC", name="time"),
        index.date[first],
        steps,
        sessions.date[sessions.close.searchsorted(index.grids[calendar])],
        names,
        tuple(horizons),
        sessions_per_year(sessions) * len(index.grids[calendar]) / len(sessions.date),
    )
