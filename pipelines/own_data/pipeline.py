"""For each `[data.NAME]`: its events, their numbers on every bar (`NAME_asof`), and their texts' vectors."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from pydantic import ConfigDict

from featurestore.plugin import (
    Column,
    Context,
    EventOptions,
    FeaturestoreError,
    GivenRows,
    MarketFacts,
    Options,
    Stage,
    StaticTable,
    StoredEvents,
    duration,
    read_events,
    update_events,
)

from ..embeddings.embedder import EncoderOptions
from ..embeddings.pipeline import Embeddings
from .as_of import AsOf
from .fundamentals import Fundamentals, FundamentalsOptions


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
    units: dict[str, str] = {}  # noqa: RUF012 - pydantic copies it
    year_to_date: bool = False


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
            data: OwnData | Fundamentals
            if "format" in settings:
                data = Fundamentals(FundamentalsOptions.parse(settings, f"data.{name}"), replace(context, table=name))
            else:
                if not settings.get("known_at"):
                    raise FeaturestoreError(
                        f"{name} needs the column that says when each row became known; "
                        f"give --known-at COLUMN, or the key known_at under [data.{name}]."
                    )
                data = cls(Given.parse(settings, f"data.{name}"), replace(context, table=name))
            yield data
            if data.numbers:
                on_bars = replace(context, table=f"{name}_asof")
                yield (as_of := AsOf(data.numbers, on_bars, taken, data.options.max_age, data.spellings))
                taken |= {column.name for column in as_of.columns}
            if settings.get("text"):
                yield Embeddings(
                    EncoderOptions.parse({"input": f"{name}.text"}), replace(context, table=f"{name}_embeddings")
                )

    def __init__(self, given: Given, context: Context) -> None:
        super().__init__(given, context)
        before, rows = context.previous.lineage(self.table), context.previous.events(self.table)
        self._scratch = context.build.cache
        if rows and "format" in before:
            raise FeaturestoreError(f"{self.table} holds other data; give another name, or --replace to drop its rows.")
        stored = StoredEvents(rows, EventOptions.of(before), before.get("settled", {})) if rows else None
        source = context.build.frames.get(self.table)
        if given.file:
            self.files = [path := Path(given.file)]
            keep = stored and before.get("file") == given.file and (context.previous.frozen or not path.exists())
            source = None if keep else path
        if source is None and stored is None:
            raise FeaturestoreError(f"[data.{self.table}] needs the key file; add it.")
        self._raw = read_events(source, EventOptions.of(given.model_dump()), stored)
        kinds, origin = self._raw.columns, Path(given.file).name if given.file else "a DataFrame"
        max_age = duration(given.max_age) if given.max_age else None
        self.numbers = self._raw.numbers(self.table, given.units, max_age, year_to_date=given.year_to_date)
        self.spellings: dict[str, tuple[str, ...]] = {}
        self.columns = [
            Column(name, f"As given in {origin}", "number" if kinds[name] == "number" else "text") for name in kinds
        ]
        self.caveats = [f"The times in the column {given.known_at} of {self.table} are taken on trust."]

    def load(self, market: MarketFacts) -> GivenRows:
        update = update_events(
            self._raw, zones=market.zones, default_zone=market.zone, scratch=self._scratch, renames=market.renames
        )
        return GivenRows(update.rows, update.notes, {"settled": update.settled})
