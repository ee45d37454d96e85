"""What the previous version holds, which a build lays its sources over."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from featurestore.builder.bars import records
from featurestore.builder.bars.records import Records
from featurestore.builder.bars.series import BarSeries
from featurestore.builder.identity import library_version
from featurestore.market import corrections
from featurestore.market.calendars import ROUND_THE_CLOCK, Sessions, SymbolCalendars, sessions
from featurestore.market.corrections import Corrections
from featurestore.market.periods import LONG_INTERVALS
from featurestore.market.renames import Spans
from featurestore.store.integrity import damage
from featurestore.store.manifest import Manifest
from featurestore.store.parts import read_parts
from featurestore.store.versions import Store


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
    series = BarSeries(store, base, cache)
    if base is None:
        return StoredState(store, series)

    def read(name: str) -> pa.Table:
        return read_parts(store, base.table(name).parts)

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
