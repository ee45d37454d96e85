"""What a pipeline may ask while it declares its tables. Nothing here changes anything."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa

from featurestore.builder.plugins.bar_features import made_up_bars
from featurestore.builder.plugins.features import Feature, Frame
from featurestore.builder.plugins.requirements import Reference
from featurestore.config import read_text
from featurestore.llm.budget import Allowance
from featurestore.market.events.chunks import Chunk, SortedEvents
from featurestore.numeric.arrays import Array
from featurestore.progress import SILENT, Progress
from featurestore.store.integrity import damage
from featurestore.store.manifest import Kind, Manifest, Part, is_link
from featurestore.store.parts import open_part, read_parts
from featurestore.store.versions import Store


@dataclass(frozen=True)
class PreviousVersion:
    """The version that a build starts from. Before a dataset's first build, it has no `manifest`.

    With `frozen`, files are read as that version recorded them. `replacing` names a table whose rows are not kept.
    """

    store: Store
    manifest: Manifest | None = None
    frozen: bool = False
    replacing: str | None = None

    def lineage(self, table: str) -> dict[str, Any]:
        """Give what the version recorded about how a table was made, or an empty dictionary."""
        return self.manifest.tables[table].lineage if self.manifest and table in self.manifest.tables else {}

    def rows(self, table: str) -> pa.Table | None:
        """Give a table's rows, unless it is absent, damaged or being replaced."""
        return self._read(table, parts) if (parts := self._parts(table)) else None

    def events(self, table: str) -> SortedEvents | None:
        """Give a table of events as `rows` would, but leave it on disk until some of it is needed."""
        if not (parts := self._parts(table)):
            return None
        # Parquet holds text in about a quarter of the room that it takes in memory.
        chunks = [Chunk(part.rows, 4 * part.bytes, partial(self._read, table, [part]), part) for part in parts]
        stored = open_part(self.store, parts[0], columns=()).schema_arrow
        schema = pa.schema([column for column in stored if column.name not in self._added_links(table)])
        return SortedEvents(schema, [chunk for chunk in chunks if chunk.rows], sum(part.rows for part in parts))

    def _read(self, table: str, parts: Sequence[Part], columns: Sequence[str] | None = None) -> pa.Table:
        rows = read_parts(self.store, parts, columns)
        return rows.drop_columns([name for name in self._added_links(table) if name in rows.column_names])

    def _added_links(self, table: str) -> list[str]:
        """Name the hashes that the build added to a table of events; see `Lookup.key_columns`."""
        described = self.manifest.table(table)  # type: ignore[union-attr]
        return [one.name for one in described.columns if described.grain == "event" and is_link(one) and one.inputs]

    def _parts(self, table: str) -> tuple[Part, ...]:
        if not self.manifest or table not in self.manifest.tables or table == self.replacing:
            return ()
        parts = self.manifest.tables[table].parts
        return () if any(damage(self.store, part) for part in parts) else parts

    def read_text(self, path: Path) -> str:
        """Read a text file. If it has gone, or the build is frozen, give the version's copy of it."""
        kept = self.manifest.files.get(str(path)) if self.manifest else None
        return read_text(path) if kept is None or (path.exists() and not self.frozen) else kept


@dataclass(frozen=True)
class BuildSettings:
    """The choices that hold for one run.

    Attributes
    ----------
    cache : Path
        The folder for results that outlive a store.
    allowance : Allowance or None
        What all LLM calls of the run may spend together.
    progress : Progress
        Where a slow step reports.
    frames : mapping
        DataFrames that were given in place of files, by their table's name.
    replay : bool
        True if the tables of an existing version are only being read or checked, so that no model need be loaded.
    """

    cache: Path
    allowance: Allowance | None = None
    progress: Progress = SILENT
    frames: Mapping[str, Any] = field(default_factory=dict)
    replay: bool = False


class Resolver(Protocol):
    """Turns names into features and columns; see graph/names.py."""

    def feature(self, name: str) -> Feature: ...

    def column(self, name: str, *kinds: Kind, events: bool = False) -> Reference: ...

    def input(self, name: str, *kinds: Kind) -> Feature | Reference: ...

    def events(self, table: str) -> list[Reference]: ...

    def is_built_in(self, name: str) -> bool: ...

    def has_column(self, name: str) -> bool: ...

    def trial_frame(self, bars: dict[str, Array]) -> Frame: ...


@dataclass(frozen=True)
class Context:
    """What a pipeline is given when it is declared.

    A pipeline that names a column of a table which is not declared yet is stopped, and declared again later. So
    declaring must have no side effect.

    Attributes
    ----------
    table : str
        The name of the table to make: the `NAME` of `[tables.NAME]`, or else the pipeline's own.
    options : mapping
        The recipe's tables of options, by name.
    declared : tuple of str
        The names under which the recipe lists or declares pipelines.
    plugin_features : tuple of str
        The names of the user's `@fs.feature` functions.
    previous : PreviousVersion
        The version that the build starts from.
    build : BuildSettings
        The cache, the budget and the like.

    Examples
    --------
    >>> rsi = context.feature("rsi_14")  # doctest: +SKIP
    >>> Column("hot", "RSI above 70", inputs=(rsi.key,), lookback=rsi.lookback)  # doctest: +SKIP
    """

    table: str
    options: Mapping[str, Mapping[str, Any]]
    declared: tuple[str, ...]
    plugin_features: tuple[str, ...]
    previous: PreviousVersion
    build: BuildSettings
    _names: Resolver

    def feature(self, name: str) -> Feature:
        """Find a series of numbers: a feature such as `sma_50`, or any table's column such as `view.score`.

        Its look-back, scope and requirements include those of its inputs. `frame[feature.key]` gives its values.

        Parameters
        ----------
        name : str
            `TABLE.COLUMN`, or a bare name that is unique.

        Returns
        -------
        Feature
        """
        return self._names.feature(name)

    def column(self, name: str, *kinds: Kind, events: bool = False) -> Reference:
        """Find a stored column of any kind.

        Parameters
        ----------
        name : str
            `TABLE.COLUMN`, or a bare name that is unique.
        *kinds : str
            The kinds that are accepted, such as "text" or "image". A column of another kind is refused.
        events : bool
            Whether the column may belong to a table of events.

        Returns
        -------
        Reference
            Put its `key` in a column's `inputs`, and read it with `Frame.column`.
        """
        return self._names.column(name, *kinds, events=events)

    def input(self, name: str, *kinds: Kind) -> Feature | Reference:
        """Find a column that may hold numbers or values of another kind.

        Parameters
        ----------
        name : str
            `TABLE.COLUMN`, or a bare name that is unique.
        *kinds : str
            The kinds that are accepted, such as "text" or "image". A column of another kind is refused.

        Returns
        -------
        Feature or Reference
            A `Feature` if the column holds numbers.
        """
        return self._names.input(name, *kinds)

    def events(self, table: str) -> list[Reference]:
        """Find a table of events.

        Parameters
        ----------
        table : str
            The table's name.

        Returns
        -------
        list of Reference
            The table's own columns.
        """
        return self._names.events(table)

    def is_built_in(self, name: str) -> bool:
        """Say whether a name is taken by a feature that every dataset has, or by one of a plug-in.

        Parameters
        ----------
        name : str
            A bare name.
        """
        return self._names.is_built_in(name)

    def has_column(self, name: str) -> bool:
        """Say whether a bare name is that of a feature, or of a column of a table that is already declared.

        Parameters
        ----------
        name : str
            A bare name.
        """
        return self._names.has_column(name)

    def trial(self, feature: Feature, price: float = 1.0, shares: float = 1.0) -> Array:
        """Compute a feature on made-up bars, to see how it responds to their units.

        Costly steps are not run, so their values are made up too.

        Parameters
        ----------
        feature : Feature
            The feature, as `Context.feature` gave it.
        price, shares : float
            What to multiply the made-up prices and volumes by.

        Returns
        -------
        ndarray of shape (rows,)
        """
        return self._names.trial_frame(made_up_bars(price, shares))[feature.key]
