"""One column's coverage and distribution, from all its rows. Names reach SQL only from the manifest, and quoted."""

from typing import Any

import numpy as np

from featurestore.snapshot import Snapshot
from featurestore.store.catalog import identifier
from featurestore.store.manifest import Column, Manifest

BINS, COMMONEST = 40, 15


def sources_of(manifest: Manifest, table: str) -> list[str]:
    """The tables from the bars or events that a table belongs to, through each key in turn, to the table itself."""
    source = manifest.table(table).source
    return [*sources_of(manifest, source), table] if source else [table]


def joined(manifest: Manifest, table: str) -> str:
    """A FROM clause with a row for each bar or event, and beside it that table's row, if it has one."""
    root, *others = chain = sources_of(manifest, table)
    clause = identifier(root)
    for source, name in zip(chain, others, strict=False):
        key = manifest.table(name).keys[0]
        clause += f" LEFT JOIN {identifier(name)} ON {field(source, key)} = {field(name, key)}"
    return clause


def field(table: str, column: str) -> str:
    """A column's qualified name in SQL."""
    return f"{identifier(table)}.{identifier(column)}"


def time_field(manifest: Manifest, table: str) -> str | None:
    """The SQL for the time when a table's rows became known, or None if they have none."""
    root = manifest.root(table)
    name = {"bar": "time", "event": "known_at"}.get(manifest.table(root).grain)
    return field(root, name) if name else None


def profile(snapshot: Snapshot, table: str, column: Column) -> dict[str, Any]:
    """Count a column's rows and values by month, and describe its values in the way that suits its kind."""
    value, rows = field(table, column.name), joined(snapshot.manifest, table)
    time = time_field(snapshot.manifest, table)
    month = f"strftime(date_trunc('month', {time}::TIMESTAMP), '%Y-%m')" if time else "NULL"
    months = snapshot.sql(
        f"SELECT {month} AS x, count(*) AS n, count({value}) AS filled FROM {rows} GROUP BY 1 ORDER BY 1"
    )
    found: dict[str, Any] = {"rows": int(months["n"].sum()), "filled": int(months["filled"].sum())}
    if time and len(months):
        found["coverage"] = {"x": months["x"].tolist(), "y": (100 * months["filled"] / months["n"]).tolist()}
    is_time = snapshot.manifest.table(table).grain == "static" and column.kind == "number"
    is_time = is_time and snapshot.sql(f"SELECT {value} FROM {rows} LIMIT 0").dtypes.iloc[0].kind in "MO"
    if found["filled"] and column.kind == "number" and not is_time:
        found |= _numbers(snapshot, f"(SELECT {value}::DOUBLE AS x FROM {rows}) WHERE isfinite(x)")
    elif found["filled"] and column.kind in ("category", "text", "list"):
        query = f"SELECT {value}::VARCHAR, count(*) FROM {rows} WHERE {value} IS NOT NULL GROUP BY 1 ORDER BY 2 DESC, 1"
        found["commonest"] = snapshot.sql(f"{query} LIMIT {COMMONEST}").to_numpy().tolist()
    return found


def _numbers(snapshot: Snapshot, values: str) -> dict[str, Any]:
    summary = snapshot.sql(
        'SELECT min(x) AS least, approx_quantile(x, 0.01) AS "1%", approx_quantile(x, 0.5) AS median, '
        f'approx_quantile(x, 0.99) AS "99%", max(x) AS most, avg(x) AS mean, stddev(x) AS deviation FROM {values}'
    ).iloc[0]
    low, high = float(summary["1%"]), float(summary["99%"])
    width = (high - low) / BINS if high > low else 1.0
    counts = snapshot.sql(
        f"SELECT least(floor((x - $low) / $width), {BINS - 1}) AS bin, count(*) AS n FROM {values} "
        "AND x BETWEEN $low AND $high GROUP BY 1 ORDER BY 1",
        {"low": low, "high": high, "width": width},
    )
    middles = low + width * (counts["bin"].to_numpy() + np.where(high > low, 0.5, 0))
    return {"summary": summary.to_dict(), "histogram": {"x": middles.tolist(), "y": counts["n"].tolist()}}
