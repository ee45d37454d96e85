"""`diff`: what changed between two versions, and why. Only the parts that differ are read."""

from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from featurestore.locations import Location
from featurestore.store.catalog import explained, identifier, scan, session
from featurestore.store.history import changed_settings
from featurestore.store.integrity import require_intact, require_present
from featurestore.store.manifest import KEYS, Manifest, Part, Table, bucket_count
from featurestore.store.versions import Store

ABSENT = Table((), ())


@dataclass
class TableChange:
    """`columns` counts restated values; `symbols` counts added, removed and restated rows."""

    why: list[str]
    columns_added: list[str]
    columns_removed: list[str]
    added: int = 0
    removed: int = 0
    restated: int = 0
    columns: dict[str, int] = field(default_factory=dict)
    symbols: dict[str, dict[str, int]] = field(default_factory=dict)


@dataclass(frozen=True)
class Difference:
    """Two versions' names, the recipe keys that differ with their old and new values, and the changed tables."""

    old: str
    new: str
    recipe: dict[str, tuple[Any, Any]]
    tables: dict[str, TableChange]


def diff(old: str, new: str, *, store: Location = None) -> Difference:
    """Compare two versions, of one dataset or of two.

    Parameters
    ----------
    old, new : str
        The versions, each as `NAME`, `NAME@3` or `NAME@TAG`.
    store : str or Path, optional
        The store. By default `FEATURESTORE_STORE`, or else `data/store`.

    Returns
    -------
    Difference
        The recipe's changes, and for each changed table its added, removed and restated rows.

    Examples
    --------
    >>> fs.diff("sp500@1", "sp500@2").tables["bars"].added
    503
    """
    opened = Store.open(store)
    before, after = opened.resolve(old), opened.resolve(new)
    tables = {}
    for name in after.tables | before.tables:
        a, b = before.tables.get(name, ABSENT), after.tables.get(name, ABSENT)
        if a.parts != b.parts:
            change = _compare(opened, a, b, _why(name, before, after))
            if change.added or change.removed or change.restated or change.columns_added or change.columns_removed:
                tables[name] = change
    return Difference(before.ref, after.ref, changed_settings(before.recipe, after.recipe), tables)


def _why(name: str, before: Manifest, after: Manifest) -> list[str]:
    """The reasons why a table differs between two versions, as far as their manifests show them."""
    if name not in before.tables or name not in after.tables:
        return ["table added" if name in after.tables else "table removed"]
    old, new = before.tables[name].lineage, after.tables[name].lineage
    changed = changed_settings(old, new)
    reasons = [f"{key} changed" for key in changed if key not in ("identity", "inputs", "formulas")]
    was, now = ({column.name: column.definition for column in side.tables[name].columns} for side in (before, after))
    # The hashes `inputs` and `formulas` cover all columns, so adding or dropping a column changes them too.
    if any(now.get(column, text) != text for column, text in was.items()) or (
        "inputs" in changed and was.keys() == now.keys()
    ):
        reasons.append("definitions changed")
    reasons += [
        f"{source} changed"
        for source in new.get("reads", ())
        if before.tables.get(source, ABSENT).parts != after.tables[source].parts
    ]
    return reasons or ["its input changed"]


def _compare(store: Store, a: Table, b: Table, why: list[str]) -> TableChange:
    old, new = [column.name for column in a.columns], [column.name for column in b.columns]
    change = TableChange(why, [n for n in new if n not in old], [n for n in old if n not in new])
    if not a.parts or not b.parts:
        change.added, change.removed = b.rows, a.rows
        return change
    shared = [name for name in new if name in old]
    same = set(a.parts) & set(b.parts)
    differing = [(part, side) for side, table in enumerate((a, b)) for part in table.parts if part not in same]
    require_present(store, (part for part, _ in differing))
    require_intact(store, (part for part, _ in differing))

    buckets = min(bucket_count(table.rows) for table in (a, b))

    def group(item: tuple[Part, int]) -> tuple[int, str]:
        """A bar stays in its bucket and year, so these groups compare apart, in bounded memory."""
        return (item[0].bucket % buckets, item[0].period[:4]) if b.keys == KEYS else (0, "")

    with session(store, (*a.parts, *b.parts)) as connection, explained():
        for _, items in groupby(sorted(differing, key=group), group):
            listed = list(items)
            sides = [_side(store, table, [p for p, s in listed if s == side]) for side, table in enumerate((a, b))]
            for symbol, *counts in connection.execute(_query(sides[0], sides[1], b.keys, shared)).fetchall():
                _tally(change, symbol, counts, shared)
    return change


def _side(store: Store, table: Table, parts: list[Part]) -> str:
    source = scan(store, [part.path for part in parts or table.parts[:1]])
    return f"(SELECT *, true AS _here FROM {source}{'' if parts else ' LIMIT 0'})"


def _query(old: str, new: str, keys: tuple[str, ...], columns: list[str]) -> str:
    on = " AND ".join(f"a.{key} IS NOT DISTINCT FROM b.{key}" for key in map(identifier, keys))
    differs = [f"a.{name} IS DISTINCT FROM b.{name}" for name in map(identifier, columns)]
    counts = ["a._here IS NULL", "b._here IS NULL"]
    counts += [f"a._here AND b._here AND ({test})" for test in [" OR ".join(differs) or "false", *differs]]
    symbol = "coalesce(a.symbol, b.symbol)" if "symbol" in keys else "NULL"
    totals = ", ".join(f"count(*) FILTER ({test})" for test in counts)
    return f"SELECT {symbol}, {totals} FROM {old} a FULL JOIN {new} b ON {on} GROUP BY 1 ORDER BY 1"


def _tally(change: TableChange, symbol: str | None, counts: list[int], columns: list[str]) -> None:
    for kind, count in zip(("added", "removed", "restated"), counts, strict=False):
        setattr(change, kind, getattr(change, kind) + count)
        if count and symbol is not None:
            rows = change.symbols.setdefault(symbol, {"added": 0, "removed": 0, "restated": 0})
            rows[kind] += count
    for name, count in zip(columns, counts[3:], strict=True):
        if count:
            change.columns[name] = change.columns.get(name, 0) + count
