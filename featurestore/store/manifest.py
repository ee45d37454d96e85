"""What one version of a dataset holds. The manifest is plain JSON and imports nothing heavy."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

from featurestore.errors import FeaturestoreError, unknown
from featurestore.formats import STORE_FORMAT, require_format
from featurestore.hashing import hash_values

KEYS = ("symbol", "time", "date")
EVENT_KEYS = ("symbol", "known_at")
# The key of a table's lineage that names the first period in which values wait for a later build.
INCOMPLETE = "incomplete_from"

Kind = Literal["number", "category", "text", "image", "vector", "graph", "list"]
Grain = Literal["bar", "event", "content", "static"]
Unit = Literal["price", "shares", "none"]
FACTORS: dict[Unit, str] = {"price": "price_factor", "shares": "volume_factor"}

BUCKET_ROWS = 400_000


def bucket_count(rows: int) -> int:
    """How many buckets that many bars are cut into: a power of two, so that each divides in two as the data grows."""
    return max(2, 1 << ((rows - 1) // BUCKET_ROWS).bit_length())


@dataclass(frozen=True)
class Column:
    """The description of one stored column.

    Parameters
    ----------
    name : str
        Letters, digits and underscores.
    definition : str
        One line that says what the column holds.
    kind : {"number", "category", "text", "image", "vector", "graph", "list"}
        Decides which steps and readers accept the column.
    unit : {"none", "price", "shares"}
        Prices and shares are computed in adjusted units and stored in each bar's traded units.
    inputs : tuple of str
        The features, or `TABLE.COLUMN` names, that it is computed from.
    lookback : int or None
        How many earlier bars it reads. None means all of them.
    width : int or None
        The length of each value of a vector column.
    aliases : tuple of str
        Other `TABLE.COLUMN` names for it, such as its name in a view.

    Examples
    --------
    >>> Column("body", "Close less open", unit="price", inputs=("open", "close"), lookback=0).kind
    'number'
    """

    name: str
    definition: str
    kind: Kind = "number"
    unit: Unit = "none"
    inputs: tuple[str, ...] = ()
    lookback: int | None = None
    width: int | None = None
    aliases: tuple[str, ...] = ()


@dataclass(frozen=True)
class Part:
    """One Parquet file, named by its content, holding one period of one bucket of symbols."""

    path: str
    rows: int
    bytes: int
    bucket: int = 0
    period: str = ""
    checksums: str = field(default="", compare=False, repr=False)
    """The CRC-32 of each block of the file, as `store.checksums` writes them; empty if format 1 wrote the part."""

    @property
    def hash(self) -> str:
        return self.path.rpartition("/")[2].removesuffix(".parquet")


def by_bucket(parts: Iterable[Part]) -> dict[int, list[Part]]:
    """Each bucket's parts, oldest first."""
    buckets: dict[int, list[Part]] = {}
    for part in sorted(parts, key=lambda part: (part.bucket, part.period)):
        buckets.setdefault(part.bucket, []).append(part)
    return buckets


@dataclass(frozen=True)
class Table:
    """A stored table. `columns` leaves out its `keys`, and `lineage` records what decided its values.

    A table keyed like the bars has the bars' rows, part for part. A table with a `source` has one row for each
    distinct value of its one key, which is also a column of that source table.
    """

    columns: tuple[Column, ...]
    parts: tuple[Part, ...]
    keys: tuple[str, ...] = KEYS
    lineage: dict[str, Any] = field(default_factory=dict)
    source: str | None = None

    @property
    def grain(self) -> Grain:
        """What a row stands for: a bar, an event, one distinct input of a costly step, or something else."""
        if self.source:
            return "content"
        return "bar" if self.keys == KEYS else "event" if self.keys[:2] == EVENT_KEYS else "static"

    @property
    def reads(self) -> tuple[str, ...]:
        """The tables that this one is computed from."""
        return tuple(self.lineage.get("reads", ()))

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)

    @property
    def bytes(self) -> int:
        return sum(part.bytes for part in self.parts)


@dataclass(frozen=True)
class View:
    """A SQL view that shows a lookup's columns beside the keys of the table that points to it.

    Parameters
    ----------
    table : str
        The table whose rows the view has.
    lookup : str
        The table that has a row for each distinct key.
    columns : tuple of str
        The columns to take from the lookup.
    constants : dict of str to str
        Further columns, which have one value in all rows.

    Examples
    --------
    >>> View("prompts", "texts", ("text_id", "text"), {"analyst": "rules"}).lookup
    'texts'
    """

    table: str
    lookup: str
    columns: tuple[str, ...]
    constants: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Manifest:
    """`market` describes the bars; `files` holds the text of each prompt and plug-in that the build read."""

    name: str
    version: int
    created: str
    origin: str | None
    recipe: dict[str, Any]
    market: dict[str, Any]
    files: dict[str, str]
    caveats: tuple[str, ...]
    views: dict[str, View]
    tables: dict[str, Table]
    format: int = STORE_FORMAT

    @property
    def ref(self) -> str:
        return f"{self.name}@{self.version}"

    def table(self, name: str) -> Table:
        if name not in self.tables:
            raise unknown("table", name, self.tables, self.ref)
        return self.tables[name]

    def root(self, name: str) -> str:
        """The table of bars or events whose rows a table's values belong to, following each `source` in turn."""
        source = self.table(name).source
        return self.root(source) if source else name

    def reaches_bars(self, name: str) -> bool:
        """Whether a table has a value for each bar, by its own keys or through those of its source."""
        return self.tables[self.root(name)].grain == "bar"

    def columns(self, grain: Grain | None = None) -> Iterator[tuple[str, Column]]:
        """Each column with its table's name, but for the hashes that only link one table to another.

        With `grain`, only the columns that have a value for each bar, or for each event.
        """
        for name, table in self.tables.items():
            if grain in (None, self.tables[self.root(name)].grain):
                yield from ((name, column) for column in table.columns if not is_link(column))

    def find(self, name: str, *kinds: Kind, grain: Grain | None = "bar") -> tuple[str, Column]:
        """Find the column that a name stands for.

        Parameters
        ----------
        name : str
            `TABLE.COLUMN`, a bare name that is unique, or a table that has one column of the wanted kind.
        *kinds : str
            The kinds that will do, the preferred one first. By default, any.
        grain : {"bar", "event", None}
            Look only among columns with a value for each bar, or for each event. None looks everywhere.

        Returns
        -------
        (str, Column)
            The stored table's name, and the column.

        Examples
        --------
        >>> manifest.find("analyses.score", "number")[0]  # doctest: +SKIP
        'texts'
        """
        columns = list(self.columns(grain))
        if found := match_column(columns, name, kinds):
            return found
        fitting = [(table, column) for table, column in columns if not kinds or column.kind in kinds]
        valid = [qualified(table, column) if "." in name else column.name for table, column in fitting]
        raise unknown(f"{kinds[0]} column" if kinds else "column", name, valid, self.ref)

    def parts(self) -> Iterator[Part]:
        return (part for table in self.tables.values() for part in table.parts)

    def content(self) -> str:
        """A hash of all that makes this a different version: not when, nor by which code, it was built."""
        tables = {
            name: ([_as_in_format_1(column) for column in table.columns], [part.path for part in table.parts])
            for name, table in self.tables.items()
        }
        return hash_values(
            self.recipe, self.market, self.files, tables, {name: vars(view) for name, view in self.views.items()}
        )

    def to_json(self) -> str:
        return json.dumps(self, default=vars, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> "Manifest":
        raw = json.loads(text)
        require_format(raw["format"], "This version", STORE_FORMAT)
        raw["caveats"] = tuple(raw["caveats"])
        raw["views"] = {name: View(**_tupled(view)) for name, view in raw["views"].items()}
        raw["tables"] = {
            name: Table(
                tuple(Column(**_tupled(column)) for column in table["columns"]),
                tuple(Part(**part) for part in table["parts"]),
                tuple(table["keys"]),
                table["lineage"],
                table.get("source"),
            )
            for name, table in raw["tables"].items()
        }
        if raw["format"] == 1:
            raw["tables"] = {name: _from_format_1(name, table, raw["views"]) for name, table in raw["tables"].items()}
        return cls(**raw)


def is_link(column: Column) -> bool:
    """Whether a column holds hashes of content, by which a costly step's table is joined."""
    return column.name == "text_id" or (column.name.endswith("_id") and column.definition.startswith("A hash of"))


def link_column(name: str, inputs: tuple[str, ...] = (), lookback: int | None = None) -> Column:
    """The column `NAME_id`, which holds a hash of each value of the column `name`."""
    return Column(f"{name}_id", f"A hash of the {name}", "text", inputs=inputs, lookback=lookback)


def qualified(table: str, column: Column) -> str:
    """The `TABLE.COLUMN` name to show to a user: the first alias, if the column has one."""
    return column.aliases[0] if column.aliases else f"{table}.{column.name}"


def match_column(
    columns: Iterable[tuple[str, Column]], name: str, kinds: Iterable[Kind] = ()
) -> tuple[str, Column] | None:
    """The one column that `name` stands for, or None. An ambiguous name, or a column of another kind, is an error."""
    named, in_table = [], []
    for table, column in columns:
        spellings = (f"{table}.{column.name}", *column.aliases)
        if name == column.name or name in spellings:
            named.append((table, column))
        elif any(spelling.partition(".")[0] == name for spelling in spellings):
            in_table.append((table, column))
    wanted = tuple(kinds) or get_args(Kind)
    for candidates in (named, in_table if kinds else []):
        for kind in wanted:
            found = [(table, column) for table, column in candidates if column.kind == kind]
            if found[1:]:
                choices = " or ".join(qualified(*pair) for pair in found[:8])
                raise FeaturestoreError(f"{name} could mean several columns; write {choices}.")
            if found:
                return found[0]
    if named:
        raise FeaturestoreError(
            f"{qualified(*named[0])} is a column of kind {named[0][1].kind}, "
            f"where one of kind {' or '.join(wanted)} is needed; name another."
        )
    return None


def _as_in_format_1(column: Column) -> dict[str, Any]:
    """What a column adds to `Manifest.content`. Runs record that hash, so it is the same in every format."""
    fields = {name: value for name, value in vars(column).items() if name not in ("width", "aliases")}
    return fields | {"kind": "text"} if column.kind == "vector" else fields


def _from_format_1(name: str, table: Table, views: dict[str, View]) -> Table:
    """Fill in what format 1 left to convention: sources, the vector kind, links, and other names for columns."""
    source = table.reads[0] if table.reads and table.keys != KEYS else None
    shown_in = [view_name for view_name, view in views.items() if name in (view.table, view.lookup)]

    def upgraded(column: Column) -> Column:
        if column.name == "vector" and "width" in table.lineage:
            return replace(column, kind="vector", width=table.lineage["width"])
        if known := re.fullmatch(r"The latest known (\w+) of (\w+)(, up to .*)?", column.definition):
            return replace(column, aliases=(f"{known[2]}.{known[1]}",))
        return replace(column, aliases=tuple(f"{view_name}.{column.name}" for view_name in shown_in))

    return replace(table, columns=tuple(map(upgraded, table.columns)), source=source)


def _tupled(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}
