"""For each `[data.NAME]`: its rows, their numbers on every bar (`NAME_asof`), and their texts' vectors."""

from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import ConfigDict

from featurestore.builder.plugins.context import Context
from featurestore.builder.plugins.features import Feature, Frame
from featurestore.builder.plugins.stages import FeatureTable, Listing, Stage
from featurestore.builder.recipe import Options
from featurestore.datasets.asof import duration
from featurestore.errors import FeaturestoreError, some
from featurestore.hashing import hash_bytes
from featurestore.numeric.arrays import Array, runs
from featurestore.store.manifest import Column
from featurestore.store.parts import encode

from ..embeddings.embedder import EncoderOptions
from ..embeddings.pipeline import Embeddings
from .reading import EVERY_SYMBOL, KEYS, Given, merged, read_rows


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
        comparable = all(
            before.get(key) == self.lineage.get(key)
            for key in ("known_at", "tz", "market_wide", "text", "period", "date_format")
        )
        stored = context.stored(name) if before and comparable else None
        if stored and before["file"] == given.file and (context.frozen or not Path(given.file).exists()):
            self.rows = stored
        else:
            try:
                self.rows = merged(stored, read_rows(given, context.zone(given.tz)))
            except pa.ArrowTypeError as error:
                raise FeaturestoreError(
                    f"A column of {name} has changed between text and numbers; add it under a new name."
                ) from error
        context.watched.append(Path(given.file))
        self.numbers = [field.name for field in self.rows.schema if pa.types.is_floating(field.type)]
        self.columns = [
            Column(column, f"As given in {Path(given.file).name}", "number" if column in self.numbers else "text")
            for column in self.rows.column_names[len(KEYS) :]
        ]
        if not self.numbers and not given.text:
            raise FeaturestoreError(f"{Path(given.file).name} has no column of numbers; name its text with --text.")
        self.caveats = [f"The times in the column {given.known_at} of {name} are taken on trust."]

    def check(self, symbols: set[str]) -> None:
        given = set(self.rows["symbol"].unique().to_pylist())
        if not given & {*symbols, EVERY_SYMBOL}:
            raise FeaturestoreError(
                f"{self.table} has {some(sorted(given), 3)}, and none of the dataset's symbols; check their spelling."
            )

    def values(self, column: str, frame: Frame) -> Array:
        """The latest non-null value known at each bar. A revision of an older period does not replace a newer one."""
        known = self._frame.dropna(subset=column)
        if "period" in known:
            known = known[known["period"] == known.groupby("symbol")["period"].cummax()]
        where = known.groupby("symbol").indices
        times, numbers = known["known_at"].to_numpy("M8[us]"), known[column].to_numpy()
        result = np.full(len(frame), np.nan)
        for run in runs(frame.bars["symbol"]):
            rows = where.get(EVERY_SYMBOL, where.get(frame.symbols[frame.bars["symbol"][run.start]]))
            if rows is not None:
                count = times[rows].searchsorted(frame.bars["time"][run], side="right")
                fresh = (
                    count > 0
                    if self.max_age is None
                    else (count > 0) & (frame.bars["time"][run] - times[rows][count - 1] <= self.max_age)
                )
                result[run] = np.where(fresh, numbers[rows][count - 1], np.nan)
        return result

    @cached_property
    def _frame(self) -> pd.DataFrame:
        frame = self.rows.select([*KEYS, *self.numbers]).to_pandas()
        return (
            frame.assign(period=pd.factorize(self.rows["period"].to_pandas(), sort=True)[0])
            if self.options.period
            else frame
        )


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
