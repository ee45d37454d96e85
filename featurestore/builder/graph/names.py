"""What a name means. `TABLE.COLUMN` names any column, and a bare name does where it is unique.

A feature that belongs to no table, such as `close` or `sma_50`, always has its bare name. A table's column of numbers
is computed again wherever it is used if the table offers it as a feature, and is otherwise read from the store.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import or_
from typing import get_args

import numpy as np
import pyarrow as pa

from featurestore.builder.graph.aggregates import event_count, event_statistic
from featurestore.builder.graph.registry import Origin, Registry
from featurestore.builder.plugins.bar_features import BAR_FEATURES
from featurestore.builder.plugins.features import Feature, Frame, cross_sections_of, extended, scope_of
from featurestore.builder.plugins.requirements import Reference, Requirements
from featurestore.builder.plugins.stages import FeatureTable, Lookup, Pipeline, Stage, StaticTable, stored_values
from featurestore.errors import FeaturestoreError, unknown
from featurestore.market.events.totals import STATISTICS
from featurestore.numeric.arrays import Array, Rows
from featurestore.store.manifest import FACTORS, Column, Grain, Kind, is_link, match_column, qualified

MAX_NESTING = 100
BAR_NAMES = {f"{table}.{one.name}": one.name for table in ("bars", "adjusted_bars") for one in BAR_FEATURES}


class NotDeclaredYet(Exception):
    """A name may belong to a table that is still to be declared. `via` are the features that led to it."""

    def __init__(self, name: str, via: tuple[str, ...]) -> None:
        super().__init__(name)
        self.name, self.via = name, via


@dataclass(frozen=True)
class _BareName:
    """A bare name that a declaration used, which a table declared later could make ambiguous."""

    name: str
    kinds: tuple[Kind, ...]
    events: bool
    asker: str
    events_only: bool = False


class Names:
    """The columns that have been declared so far. The planner adds to them, and pipelines ask through `Context`.

    While `asker` is set, that declaration is being made and others may follow, so an unknown name is not yet an error.
    """

    def __init__(self, registry: Registry) -> None:
        self.registry = registry
        self.stages: dict[str, Stage] = {}
        self.owners: dict[str, str] = {}
        self.asker: str | None = None
        self._offered: dict[str, tuple[Mapping[str, Callable[[], Feature]], Origin]] = {}
        self._features: dict[str, Feature] = {}
        self._origins: dict[str, Origin] = {}
        self._bare: set[_BareName] = set()
        self._via: list[str] = []

    def offer(self, table: str, definitions: Mapping[str, Callable[[], Feature]], origin: Origin) -> None:
        """Take in the features that a table defines."""
        for name in definitions:
            self.registry.require_free(name)
        self._offered[table] = definitions, origin

    def offers(self, table: str) -> bool:
        """Say whether a table's features are known before the table is declared."""
        return table in self._offered

    def add(self, stage: Stage, owner: str, origin: Origin) -> None:
        """Take in a declared table. `owner` is the name of the declaration that made it."""
        self.stages[stage.table], self.owners[stage.table] = stage, owner
        if isinstance(stage, FeatureTable) and stage.table not in self._offered:
            own = {one.name: one for one in stage.features if one.table == stage.table}
            self.offer(stage.table, {name: partial(own.__getitem__, name) for name in own}, origin)

    def feature(self, name: str) -> Feature:
        """Find a series of numbers, with its look-back, scope and requirements widened by those of its inputs."""
        found = self.input(name, "number")
        assert isinstance(found, Feature)
        return found

    def column(self, name: str, *kinds: Kind, events: bool = False) -> Reference:
        """Find a stored column."""
        return self._reference(*self._match(name, kinds or get_args(Kind), events))

    def input(self, name: str, *kinds: Kind) -> Feature | Reference:
        """Find a feature, or a stored column of another kind."""
        kinds, name = kinds or get_args(Kind), BAR_NAMES.get(name, name)
        name = name[5:] if name.startswith("bars.") and name[5:] in self.registry.features else name  # A kept column
        if "number" in kinds:
            if name in self._features:
                return self._features[name]
            if found := self.registry.find(name):
                return self._widened(name, lambda: found[0], found[1])
            if aggregate := self._over_events(name):
                return self._widened(aggregate.key, lambda: aggregate, Origin.of(event_count))
        table, column = self._match(name, kinds, events=False)
        if column.kind != "number":
            return self._reference(table, column)
        definitions, origin = self._offered.get(table, ({}, None))
        if column.name in definitions:
            define = definitions[column.name]
            return self._widened(f"{table}.{column.name}", lambda: replace(define(), table=table), origin)
        if isinstance(stage := self.stages[table], FeatureTable):
            return next(one for one in stage.features if one.name == column.name)
        return self._widened(f"{table}.{column.name}", lambda: _stored(self._reference(table, column)), None)

    def source(self, name: str) -> Feature | Reference:
        """Find one of a pipeline's `inputs`, which may also be a column of events that is no number."""
        others = [pair for pair in self._columns(events=True) if pair[1].kind != "number" and self._root(pair[0])]
        found = match_column(others, name) if "." in name else None
        return self._reference(*found) if found else self.input(name)

    def events(self, table: str) -> list[Reference]:
        """Give the own columns of a table of events."""
        if not isinstance(stage := self.stages.get(table), StaticTable):
            if self.asker:
                raise NotDeclaredYet(f"{table}.", ())
            known = [name for name, stage in self.stages.items() if isinstance(stage, StaticTable)]
            raise unknown("table of events", table, known)
        return [self._reference(table, column) for column in stage.columns if not is_link(column)]

    def is_built_in(self, name: str) -> bool:
        return self.registry.find(name) is not None

    def has_column(self, name: str) -> bool:
        return self.is_built_in(name) or any(column.name == name for _, column in self._columns(events=False))

    def origin(self, feature: Feature) -> Origin | None:
        """Give the code behind a feature, or None if it is read from the store."""
        return self._origins.get(feature.key)

    def grain(self, table: str) -> Grain:
        """Say whether a table's values belong to bars or to events."""
        stage = self.stages[table]
        if isinstance(stage, Lookup):
            return self.grain(stage.source)
        return "event" if isinstance(stage, StaticTable) else "bar"

    def require_unambiguous(self) -> None:
        """Check the bare names again, now that all tables are known. A table's own columns are never meant by it."""
        for bare in sorted(self._bare, key=lambda bare: bare.name):
            columns = [
                (table, column)
                for table, column in self._columns(bare.events)
                if self.owners[table] != bare.asker or column.name in self._offered.get(table, ({},))[0]
            ]
            columns = [pair for pair in columns if self._root(pair[0])] if bare.events_only else columns
            match_column(columns, bare.name, bare.kinds)

    def trial_frame(self, bars: Rows) -> Frame:
        """Make a frame of made-up bars, on which stored columns are made up too."""
        made_up = _MadeUpValues(self)
        made_up.frame = Frame(["?"], bars, self.feature, stored=made_up)
        return made_up.frame

    def _over_events(self, name: str) -> Feature | None:
        """Find `TABLE.count`, or an event's number with or without `_sum`, `_mean` or `_last`. A column comes first."""
        table, dot, wanted = name.partition(".")
        if not dot or any(name in (f"{home}.{one.name}", *one.aliases) for home, one in self._columns(events=False)):
            return None
        if wanted == "count" and isinstance(self.stages.get(table), StaticTable):
            return event_count(table)
        numbers = [pair for pair in self._columns(events=True) if pair[1].kind == "number" and self._root(pair[0])]
        stem, _, statistic = name.rpartition("_")
        for column, how in ((name, None), *([(stem, statistic)] if statistic in STATISTICS and "." in stem else [])):
            if found := match_column(numbers, column, ["number"]):
                if self.asker:
                    self._bare.add(_BareName(column, ("number",), True, self.asker, events_only=True))
                return event_statistic(str(self._root(found[0])), self._reference(*found), how)
        return None

    def _root(self, table: str) -> str | None:
        """Give the table of events that a table's values belong to, if they do."""
        stage = self.stages.get(table)
        return (
            self._root(stage.source) if isinstance(stage, Lookup) else table if isinstance(stage, StaticTable) else None
        )

    def _widened(self, key: str, define: Callable[[], Feature], origin: Origin | None) -> Feature:
        if key in self._features:
            return self._features[key]
        if key in self._via or len(self._via) > MAX_NESTING:
            if key not in self._via:
                raise FeaturestoreError(f"The feature {key} depends on over {MAX_NESTING} others in turn; simplify it.")
            cycle = " -> ".join([*self._via[self._via.index(key) :], key])
            raise FeaturestoreError(f"The feature {key} depends on itself ({cycle}); break that cycle.")
        self._via.append(key)
        try:
            found = define()
            inputs = [self.feature(source) for source in found.inputs]
        finally:
            self._via.pop()
        self._features[key] = replace(
            found,
            lookback=extended(found.lookback, (source.lookback for source in inputs)),
            tail=extended(found.tail, (source.tail for source in inputs)),
            scope=scope_of([found, *inputs]),
            cross_sections=cross_sections_of([found, *inputs]),
            requires=reduce(or_, (one.requires for one in (found, *inputs)), Requirements()),
        )
        if origin:
            self._origins[key] = origin
        return self._features[key]

    def _match(self, name: str, kinds: tuple[Kind, ...], events: bool) -> tuple[str, Column]:
        columns = list(self._columns(events))
        try:
            found = match_column(columns, name, kinds)
        except FeaturestoreError:
            if self.asker is None:
                raise
            found = None
        if found:
            if self.asker and "." not in name:
                self._bare.add(_BareName(name, kinds, events, self.asker))
            return found
        if self.asker:
            raise NotDeclaredYet(name, tuple(self._via))
        if "number" not in kinds and self.registry.find(BAR_NAMES.get(name, name)):
            raise FeaturestoreError(
                f"{name} is a column of kind number, where one of kind {' or '.join(kinds)} is needed; name another."
            )
        if not events and match_column(self._columns(events=True), name, kinds):
            raise FeaturestoreError(f"{name} has a value for each event, where one for each bar is needed.")
        self._explain_missing_classes(name)
        valid = [qualified(*pair) if "." in name else pair[1].name for pair in columns if pair[1].kind in kinds]
        if "number" in kinds and not events:
            valid += self._aggregates()
        valid += self.registry.examples() if "number" in kinds and "." not in name else []
        what = "feature" if "number" in kinds and "." not in name else "column"
        raise unknown(what, name, valid, self._via[-1] if self._via else "")

    def _explain_missing_classes(self, name: str) -> None:
        """Say where a class probability such as `news.p_positive` comes from, if no table has any."""
        table, _, wanted = name.partition(".")
        if not wanted.startswith("p_") or any(one.name.startswith("p_") for _, one in self._columns(events=True)):
            return
        if table not in self.stages and table not in self._offered:
            raise FeaturestoreError(
                f"{name} needs a table {table}, which the dataset lacks; "
                f"first run `featurestore add {table} FILE --known-at COLUMN --text COLUMN`."
            )
        if isinstance(self.stages.get(table), StaticTable):
            raise FeaturestoreError(
                f"{name} is a class probability, and no encoder has classified the texts of {table}; run "
                f"`featurestore add {table} --text COLUMN --encoder NAME` with a classifier, such as ProsusAI/finbert."
            )

    def _aggregates(self) -> Iterator[str]:
        yield from (f"{table}.count" for table, stage in self.stages.items() if isinstance(stage, StaticTable))
        for table, column in self._columns(events=True):
            if column.kind == "number" and self._root(table):
                yield from (f"{qualified(table, column)}_{statistic}" for statistic in STATISTICS)

    def _columns(self, events: bool) -> Iterator[tuple[str, Column]]:
        for table, stage in self.stages.items():
            if events or self.grain(table) == "bar":
                yield from ((table, column) for column in stage.columns if not is_link(column))
        for table, (definitions, _) in self._offered.items():
            if table not in self.stages:
                yield from ((table, Column(name, "")) for name in definitions)

    def _reference(self, table: str, column: Column) -> Reference:
        if table not in self.stages:
            raise NotDeclaredYet(f"{table}.{column.name}", tuple(self._via))
        links = [one.name for one in self.stages[table].columns if is_link(one) and one.name == f"{column.name}_id"]
        fields = self.stages[table].text_fields.get(column.name)
        return Reference(table, column, self.grain(table), links[0] if links else None, fields, self._root(table))


def _stored(reference: Reference) -> Feature:
    """Make a feature of a stored column of numbers. It reads no earlier row of that column."""
    column = reference.column

    def compute(frame: Frame) -> Array:
        values = frame.column(reference, np.arange(len(frame))).cast(pa.float64(), safe=False)
        numbers = values.to_numpy(zero_copy_only=False)
        return numbers * frame.bars[FACTORS[column.unit]] if column.unit in FACTORS else numbers

    requires = Requirements(columns=frozenset([(reference.table, column.name)]))
    return Feature(
        column.name, column.definition, compute, unit=column.unit, requires=requires, table=reference.table, tail=0
    )


class _MadeUpValues:
    """Stored values for a trial: computed where a pipeline can do so from one symbol, and otherwise random."""

    frame: Frame

    def __init__(self, names: Names) -> None:
        self._names = names

    def take(self, table: str, column: str, positions: Array) -> pa.Array:
        if (stage := self._names.stages.get(table)) is None:  # A kept column of the bars
            return pa.array(np.random.default_rng(0).uniform(size=len(self.frame))[positions])
        if isinstance(stage, Pipeline) and stage.scope == "symbol":
            return stored_values(stage, self.frame, positions)[column]
        if next(one for one in stage.columns if one.name == column).kind == "number":
            return pa.array(np.random.default_rng(0).uniform(size=len(self.frame))[positions])
        return pa.nulls(len(positions), pa.string())

    def events(self, table: str, columns: Sequence[str] | None, symbols: Sequence[str] | None) -> Iterator[pa.Table]:
        described = self._names.stages[table].columns
        kinds = {column.name: column.kind for column in described if columns is None or column.name in columns}
        types = {name: pa.float64() if kind == "number" else pa.string() for name, kind in kinds.items()}
        yield pa.schema({"symbol": pa.string(), "known_at": pa.timestamp("us", "UTC")} | types).empty_table()
