"""Browsing prompts, replies and events, and finding the texts or images whose vectors are nearest to one."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from featurestore.datasets.columns import Located
from featurestore.datasets.small_reads import Span
from featurestore.errors import FeaturestoreError
from featurestore.reports.of_dataset import reply_costs
from featurestore.server.profiles import field, joined, sources_of, time_field
from featurestore.server.rendering import PAGE_ROWS
from featurestore.snapshot import Snapshot
from featurestore.store.catalog import identifier
from featurestore.store.manifest import Grain, Manifest, is_link, qualified

NEIGHBOURS = 12


def text_tables(manifest: Manifest) -> list[str]:
    """The tables of replies, of events and of other texts. A table of prompts is shown with its replies."""
    found = dict.fromkeys(
        table for table, column in manifest.columns() if column.kind == "text" and time_field(manifest, table)
    )
    sources = {manifest.tables[table].source for table in found}
    return [table for table in found if table not in sources or manifest.tables[table].grain == "event"]


def vector_columns(manifest: Manifest, grain: Grain | None = None) -> dict[str, Located]:
    """The vector columns by name. With `grain`, only those that bars, or events, have."""
    return {qualified(*pair): pair for pair in manifest.columns(grain) if pair[1].kind == "vector"}


def vector_key(snapshot: Snapshot, table: str, span: Sequence[Span]) -> str | None:
    """The text by which an address names one bar's row in a table of vectors. `_key_field` is the same in SQL."""
    described, reader = snapshot.manifest.table(table), snapshot.by_symbol
    if described.source:
        return reader.pick(described.source, described.keys, span)[0][0].as_py()
    symbol, time = reader.pick(table, ["symbol", "time"], span)
    return f"{symbol[0].as_py()} {time[0].value}"


def _key_field(manifest: Manifest, table: str) -> str:
    described = manifest.table(table)
    if described.source:
        return field(table, described.keys[0])
    return f"{field(table, 'symbol')} || ' ' || epoch_us({time_field(manifest, table)})"


def browse(snapshot: Snapshot, table: str, search: str, symbol: str | None, offset: int) -> list[dict[str, Any]]:
    """Read a page of a table's texts, newest first, and one more row to show that another page follows.

    Each row has its `symbol` and `time`, its `values` by column, the `keys` of its vectors, and its reply's `cost`.
    """
    manifest, chain = snapshot.manifest, sources_of(snapshot.manifest, table)
    shown = [
        (home, column)
        for home in chain
        for column in manifest.table(home).columns
        if not is_link(column) and column.kind in ("text", "category", "list", "number")
    ]
    values = {qualified(home, column): field(home, column.name) for home, column in shown}
    keys = {
        name: field(source, manifest.table(home).keys[0])
        for name, (home, _) in vector_columns(manifest).items()
        if (source := manifest.table(home).source) and source in chain
    }
    texts = [field(home, column.name) for home, column in shown if column.kind == "text"]
    symbols, time = field(chain[0], "symbol"), time_field(manifest, table)
    found = " OR ".join(f"contains(lower({text}), lower($search))" for text in texts)
    rows = snapshot.sql(
        f"SELECT {', '.join([symbols, str(time), *values.values(), *keys.values()])} FROM {joined(manifest, table)} "
        f"WHERE ({found}) AND ($symbol IS NULL OR {symbols} = $symbol) "
        f"ORDER BY 2 DESC, 1, 3 LIMIT {PAGE_ROWS + 1} OFFSET $offset",
        {"search": search, "symbol": symbol, "offset": offset},
    )
    listed = [
        {
            "symbol": row[0],
            "time": row[1],
            "values": dict(zip(values, row[2:], strict=False)),
            "keys": {name: key for name, key in zip(keys, row[2 + len(values) :], strict=True) if pd.notna(key)},
        }
        for row in rows.to_numpy(object).tolist()
    ]
    if "server" in (described := manifest.table(table)).lineage:
        asked = (described.source, described.keys[0].removesuffix("_id"))
        prompt = next(qualified(home, column) for home, column in shown if (home, column.name) == asked)
        costs = reply_costs(snapshot, table, [str(row["values"][prompt]) for row in listed], snapshot.store.cache)
        listed = [row | {"cost": cost} for row, cost in zip(listed, costs, strict=True)]
    return listed


def nearest(snapshot: Snapshot, name: str, key: str) -> list[dict[str, Any]]:
    """Find the vectors with the highest cosine similarity to one, which comes first.

    Each result has its `key` and `similarity`, the `symbol` and `time` of its latest use, and the `text` or `image`
    that was embedded.
    """
    manifest = snapshot.manifest
    table, column = manifest.find(name, "vector", grain=None)
    vector, keys, own = field(table, column.name), _key_field(manifest, table), identifier(table)
    given = snapshot.sql(f"SELECT {vector} FROM {own} WHERE {keys} = ? AND {vector} IS NOT NULL LIMIT 1", [key])
    if given.empty:
        raise FeaturestoreError(f"{name} has no such vector in {manifest.ref}; choose a text or a bar again.")
    closest = (
        f"SELECT {keys} AS key, list_cosine_similarity({vector}, $vector::FLOAT[]) AS similarity FROM {own} "
        f"WHERE isfinite(similarity) ORDER BY key = $key DESC, similarity DESC, key LIMIT {NEIGHBOURS + 1}"
    )
    found = snapshot.sql(closest, {"vector": given.iloc[0, 0].tolist(), "key": key})
    chain, time = sources_of(manifest, table), time_field(manifest, table)
    embedded = [
        pair for pair in manifest.columns() if {qualified(*pair), f"{pair[0]}.{pair[1].name}"} & {*column.inputs}
    ]
    text = next((field(home, one.name) for home, one in embedded if home in chain and one.kind != "image"), "NULL")
    latest = f"arg_max({field(chain[0], 'symbol')}, {time}) AS symbol, max({time}) AS time, any_value({text}) AS text"
    uses = snapshot.sql(
        f"SELECT {keys} AS key, {latest}, count(*) AS uses FROM {joined(manifest, table)} "
        f"WHERE {keys} IN (SELECT unnest($keys::VARCHAR[])) GROUP BY 1",
        {"keys": found["key"].tolist()},
    )
    results = found.merge(uses, on="key").to_dict("records")
    reader = snapshot.by_symbol
    for home, one in embedded[:1]:
        if one.kind in ("image", "text", "category") and text == "NULL" and manifest.reaches_bars(home):
            for result in results:
                span = reader.between([result["symbol"]], result["time"], result["time"])
                result["image" if one.kind == "image" else "text"] = reader.pick(home, [one.name], span)[0][0].as_py()
    return results
