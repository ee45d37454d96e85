"""For each `[data.NAME]`: its rows, their numbers on every bar (`NAME_asof`), and their texts' vectors."""

from functools import partial
from pathlib import Path

from pydantic import ConfigDict

from featurestore.builder.plugins.context import Context
from featurestore.builder.plugins.features import Feature, Frame
from featurestore.builder.plugins.stages import FeatureTable, Listing, Stage
from featurestore.builder.recipe import Options
from featurestore.errors import FeaturestoreError, some
from featurestore.hashing import hash_bytes
from featurestore.market.events import (
    EVERY_SYMBOL,
    KEYS,
    EventOptions,
    StoredEvents,
    read_events,
    update_events,
    values_at_bars,
)
from featurestore.numeric.arrays import Array
from featurestore.numeric.durations import duration
from featurestore.store.manifest import Column
from featurestore.store.parts import encode

from ..embeddings.embedder import EncoderOptions
from ..embeddings.pipeline import Embeddings


class Given(Options):
    """One `[data.NAME]` table of a recipe."""

    file: str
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


class OwnData(Listing):
    name = "data"
    Options = DataOptions
    keys = KEYS

    @classmethod
    def implied(cls, context: Context) -> bool:
        return cls.name in context.recipe.options

    @classmethod
    def tables(cls, options: DataOptions, context: Context) -> list[Stage]:
        stages: list[Stage] = []
        for name, settings in (options.model_extra or {}).items():
            if not isinstance(settings, dict):
                raise FeaturestoreError(
                    f"data.{name} must be a table with `file` and `known_at`; see `featurestore add`."
                )
            stages.append(data := cls(Given.parse(settings, f"data.{name}"), context, name))
            stages += [AsOf(data, context)] if data.numbers else []
            if data.options.text:
                encoder = EncoderOptions.parse(context.recipe.options.get("embeddings", {}), "embeddings")
                stages.append(Embeddings(encoder, context, source=name, table=f"{name}_embeddings"))
        return stages

    def __init__(self, given: Given, context: Context, name: str) -> None:
        super().__init__(given, context)
        self.table, self.max_age = name, duration(given.max_age) if given.max_age else None
        before = context.lineage(name)
        rows = context.stored(name) if before else None
        stored = StoredEvents(rows, EventOptions.of(before), before.get("settled", {})) if rows else None
        unread = stored and before["file"] == given.file and (context.frozen or not Path(given.file).exists())
        delivery = read_events(None if unread else Path(given.file), EventOptions.of(given.model_dump()), stored)
        zone = context.zone(given.tz)
        symbols = delivery.file.symbols if delivery.file else []
        update = update_events(delivery, zones=dict.fromkeys(symbols, zone), default_zone=zone)
        self.rows, self.lineage["settled"] = update.rows, update.settled
        context.watched.append(Path(given.file))
        self.numbers = [column for column, kind in delivery.columns.items() if kind == "number"]
        self.columns = [
            Column(column, f"As given in {Path(given.file).name}", "number" if column in self.numbers else "text")
            for column in delivery.columns
        ]
        self.caveats = [f"The times in the column {given.known_at} of {name} are taken on trust."]

    def check(self, symbols: set[str]) -> None:
        given = set(self.rows["symbol"].unique().to_pylist())
        if not given & {*symbols, EVERY_SYMBOL}:
            raise FeaturestoreError(
                f"{self.table} has {some(sorted(given), 3)}, and none of the dataset's symbols; check their spelling."
            )

    def values(self, column: str, frame: Frame) -> Array:
        return values_at_bars(self.rows, column, frame.symbols, frame.bars, self.max_age)


class AsOf(FeatureTable):
    """A column keeps its own name unless a feature has it; then it takes its table's as a prefix."""

    def __init__(self, data: OwnData, context: Context) -> None:
        self.name = f"{data.table}_asof"  # type: ignore[misc]
        super().__init__(Options(), context)
        version = hash_bytes(
            memoryview(encode(data.rows.select([*KEYS, *data.numbers, *(["period"] if data.options.period else [])])))
        )
        features = []
        for column in data.numbers:
            name = f"{data.table}_{column}" if context.has_feature(column) else column
            definition = f"The latest known {column} of {data.table}" + (
                f", up to {data.options.max_age} old" if data.max_age else ""
            )
            context.define(feature := Feature(name, definition, partial(data.values, column), version=version))
            features.append(feature)
        self.store_features(features)
