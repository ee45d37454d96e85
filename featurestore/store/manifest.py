"""What one version of a dataset holds. The manifest is plain JSON and imports nothing heavy."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from featurestore.errors import unknown
from featurestore.formats import STORE_FORMAT, require_format
from featurestore.hashing import hash_values

KEYS = ("symbol", "time", "date")

Kind = Literal["number", "graph", "image", "text"]
Unit = Literal["price", "shares", "none"]
FACTORS: dict[Unit, str] = {"price": "price_factor", "shares": "volume_factor"}

BUCKET_ROWS = 400_000


def bucket_count(rows: int) -> int:
    """How many buckets that many bars are cut into: a power of two, so that each divides in two as the data grows."""
    return max(2, 1 << ((rows - 1) // BUCKET_ROWS).bit_length())


@dataclass(frozen=True)
class Column:
    """One stored column. `lookback` counts the earlier bars that it reads; None means all of them."""

    name: str
    definition: str
    kind: Kind = "number"
    unit: Unit = "none"
    inputs: tuple[str, ...] = ()
    lookback: int | None = None


@dataclass(frozen=True)
class Part:
    """One Parquet file, named by its content, holding one period of one bucket of symbols."""

    path: str
    rows: int
    bytes: int
    bucket: int = 0
    period: str = ""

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
    """A table's columns, less its `keys`. Tables keyed like the bars have the bars' rows, part for part."""

    columns: tuple[Column, ...]
    parts: tuple[Part, ...]
    keys: tuple[str, ...] = KEYS
    lineage: dict[str, Any] = field(default_factory=dict)

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)

    @property
    def bytes(self) -> int:
        return sum(part.bytes for part in self.parts)


@dataclass(frozen=True)
class View:
    """The keys of `table`, with `columns` of the `lookup` table beside them, and some constants."""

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

    def reaches_bars(self, name: str) -> bool:
        """Whether a table has a value for each bar: by its own keys, or through those of the table that it reads."""
        table = self.tables[name]
        return table.keys == KEYS or any(map(self.reaches_bars, table.lineage.get("reads", ())))

    def parts(self) -> Iterator[Part]:
        return (part for table in self.tables.values() for part in table.parts)

    def content(self) -> str:
        """A hash of all that makes this a different version: not when, nor by which code, it was built."""
        tables = {
            name: ([vars(column) for column in table.columns], [part.path for part in table.parts])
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
            )
            for name, table in raw["tables"].items()
        }
        return cls(**raw)


def _tupled(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}
