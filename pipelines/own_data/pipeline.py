"""For each `[data.NAME]`: its events, their numbers on every bar (`NAME_asof`), and their texts' vectors."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import ConfigDict

from featurestore.plugin import (
    Array,
    Column,
    Context,
    EventOptions,
    Feature,
    FeaturestoreError,
    FeatureTable,
    Frame,
    GivenRows,
    MarketFacts,
    Options,
    Requirements,
    Stage,
    StaticTable,
    StoredEvents,
    duration,
    read_events,
    update_events,
    values_at_bars,
)

from ..embeddings.embedder import EncoderOptions
from ..embeddings.pipeline import Embeddings


class Given(Options):
    """One `[data.NAME]` table of a recipe. It has no `file` if its rows last came from a DataFrame."""

    file: str | None = None
    known_at: str
    tz: str | None = None
    max_age: str | None = None
    market_wide: bool = False
    text: str | None = None
    period: str | None = None
    date_format: str | None = None
    decimal: str | None = None


class DataOptions(Options):
    model_config = ConfigDict(extra="allow")


class OwnData(StaticTable):
    """A table of events from the user's own file, laid over the rows that the previous version has."""

    name = "data"
    Options = DataOptions

    @classmethod
    def implied(cls, context: Context) -> bool:
        return cls.name in context.options

    @classmethod
    def tables(cls, options: DataOptions, context: Context) -> Iterator[Stage]:
        given = options.model_extra or {}
        taken: set[str] = set()
        for name, settings in (given if context.table == cls.name else {context.table: given}).items():
            if not isinstance(settings, dict):
                raise FeaturestoreError(
                    f"data.{name} must be a table with `file` and `known_at`; see `featurestore add`."
                )
            yield (data := cls(Given.parse(settings, f"data.{name}"), replace(context, table=name)))
            if data.numbers:
                yield (as_of := AsOf(data, replace(context, table=f"{name}_asof"), taken))
                taken |= {column.name for column in as_of.columns}
            if data.options.text:
                yield Embeddings(
                    EncoderOptions.parse({"input": f"{name}.text"}), replace(context, table=f"{name}_embeddings")
                )

    def __init__(self, given: Given, context: Context) -> None:
        super().__init__(given, context)
        before, rows = context.previous.lineage(self.table), context.previous.rows(self.table)
        stored = StoredEvents(rows, EventOptions.of(before), before.get("settled", {})) if rows else None
        source = context.build.frames.get(self.table)
        if given.file:
            self.files = [path := Path(given.file)]
            keep = stored and before.get("file") == given.file and (context.previous.frozen or not path.exists())
            source = None if keep else path
        if source is None and stored is None:
            raise FeaturestoreError(f"[data.{self.table}] needs the key file; add it.")
        self._delivery = read_events(source, EventOptions.of(given.model_dump()), stored)
        kinds, origin = self._delivery.columns, Path(given.file).name if given.file else "a DataFrame"
        self.numbers = [column for column, kind in kinds.items() if kind == "number"]
        self.columns = [
            Column(name, f"As given in {origin}", "number" if name in self.numbers else "text") for name in kinds
        ]
        self.caveats = [f"The times in the column {given.known_at} of {self.table} are taken on trust."]

    def load(self, market: MarketFacts) -> GivenRows:
        update = update_events(self._delivery, zones=market.zones, default_zone=market.zone, renames=market.renames)
        return GivenRows(update.rows, update.notes, {"settled": update.settled})


class AsOf(FeatureTable):
    """Each number's latest known value. A column keeps its name unless that is taken; then its table's is put first."""

    def __init__(self, data: OwnData, context: Context, taken: set[str]) -> None:
        super().__init__(Options(), context)
        age = data.options.max_age
        self.store_features(
            [
                Feature(
                    f"{data.table}_{column}" if context.is_built_in(column) or column in taken else column,
                    f"The latest known {column} of {data.table}" + (f", up to {age} old" if age else ""),
                    partial(_latest, data.table, column, duration(age) if age else None),
                    requires=Requirements(events=frozenset([data.table])),
                    table=self.table,
                )
                for column in data.numbers
            ]
        )
        self.columns = [
            replace(column, aliases=(f"{data.table}.{given}",))
            for column, given in zip(self.columns, data.numbers, strict=True)
        ]


def _latest(table: str, column: str, max_age: np.timedelta64 | None, frame: Frame) -> Array:
    return values_at_bars(frame.events(table), column, frame.symbols, frame.bars, max_age)
