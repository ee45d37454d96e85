"""What the previous version holds, which a build lays its sources over."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from featurestore.builder.bars import blocks, records
from featurestore.builder.bars.records import Records
from featurestore.builder.identity import library_version
from featurestore.market import corrections
from featurestore.market.calendars import ROUND_THE_CLOCK, Sessions, SymbolCalendars, sessions
from featurestore.market.corrections import Corrections
from featurestore.market.members import ALWAYS
from featurestore.market.periods import LONG_INTERVALS
from featurestore.market.renames import Spans
from featurestore.numeric.arrays import Rows
from featurestore.numeric.spill import SpillableDict
from featurestore.store.integrity import damage
from featurestore.store.manifest import Manifest, by_bucket
from featurestore.store.parts import read_parts
from featurestore.store.versions import Store


class BarSeries(SpillableDict):
    """Each symbol's bars as the build goes on. This is the one thing in an ingest that changes.

    Attributes
    ----------
    changed : dict
        For each symbol whose stored bars no longer hold, the first date that differs.
    spans : dict
        The first and last date of each symbol's bars.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.changed: dict[str, np.datetime64] = {}
        self.spans: dict[str, tuple[np.datetime64, np.datetime64]] = {}

    def __setitem__(self, symbol: str, rows: Rows) -> None:
        super().__setitem__(symbol, rows)
        self.spans[symbol] = rows["date"][0], rows["date"][-1]

    def put(self, symbol: str, rows: Rows | None, since: np.datetime64) -> None:
        """Give a symbol bars that differ from the date `since` on, or with None drop it."""
        self.changed[symbol] = min(since, self.changed.get(symbol, since))
        if rows is not None:
            self[symbol] = rows
        elif symbol in self:
            del self[symbol], self.spans[symbol]

    def last_date(self, symbol: str) -> np.datetime64:
        return self.spans[symbol][1] if symbol in self else ALWAYS

    def has_volume(self, symbol: str) -> bool:
        return symbol in self and bool((self.column(symbol, "volume") > 0).any())


@dataclass(frozen=True)
class StoredState:
    """The previous version's bars, with what was known about them. On a first load all of it is empty.

    Attributes
    ----------
    facts : Mapping
        The manifest's `market`.
    sessions : Mapping[str, Sessions]
        The exchanges' calendars that can be used again, which saves making them.
    """

    store: Store
    series: BarSeries
    facts: Mapping[str, Any] = field(default_factory=dict)
    faults: pd.DataFrame | None = None
    corrections: Corrections = field(default_factory=dict)
    records: Records = field(default_factory=dict)
    sessions: Mapping[str, Sessions] = field(default_factory=dict)

    @property
    def spans(self) -> Spans:
        return dict(self.series.spans)

    @property
    def calendars(self) -> dict[str, str]:
        """The calendar of each stored symbol."""
        others = self.facts.get("calendars", {})
        return {symbol: others.get(symbol, self.facts["calendar"]) for symbol in self.series}

    def sessions_between(self, calendar: str, first: np.datetime64, last: np.datetime64) -> Sessions:
        """A calendar's sessions around two dates, cut from the stored ones where those reach."""
        return sessions(calendar, first, last, self.sessions.get(calendar))


def read_stored(store: Store, base: Manifest | None, cache: Path) -> StoredState:
    """Read the version that a build starts from."""
    series = BarSeries(cache)
    if base is None:
        return StoredState(store, series)

    def read(name: str) -> pa.Table:
        return read_parts(store, base.table(name).parts)

    for parts in by_bucket(base.table("bars").parts).values():
        series.update(blocks.read_series(store, parts))
    calendar_parts = [
        part for name in ("sessions", "other_sessions") if name in base.tables for part in base.table(name).parts
    ]
    current = base.table("sessions").lineage["libraries"] == calendar_library()
    found = {}
    if (
        current
        and base.market["interval"] not in LONG_INTERVALS
        and not any(damage(store, part) for part in calendar_parts)
    ):
        found = SymbolCalendars.read(base.market, read).by_name
    return StoredState(
        store,
        series,
        base.market,
        read("faults").to_pandas(date_as_object=False) if base.table("faults").rows else None,
        corrections.from_table(read("corrections")) if "corrections" in base.tables else {},
        records.from_json(base.market),
        {name: days for name, days in found.items() if name not in ROUND_THE_CLOCK},
    )


def calendar_library() -> dict[str, str]:
    return {"exchange_calendars": library_version("exchange_calendars")}
