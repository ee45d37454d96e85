"""Reading JSON and JSON Lines: lists of records, every layout of pandas' `to_json`, and saved replies of APIs."""

import json
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

import pyarrow as pa

from featurestore.errors import FeaturestoreError
from featurestore.market.reading import headers
from featurestore.market.reading.cells import Cells
from featurestore.market.reading.columns import DATE_LIKE, ColumnRules
from featurestore.market.reading.errors import NoData, no_rows
from featurestore.market.reading.wide import pair_header

MAX_DEPTH = 3
Columns = list[tuple[str, Sequence[Any]]]


def read_json(name: str, text: str, rules: ColumnRules) -> Cells:
    """Read the table in a JSON document, or in a file with one document on each line.

    Parameters
    ----------
    name : str
        The file's name, for messages.
    text : str
    rules : ColumnRules
        They choose among several tables in one document.

    Returns
    -------
    Cells

    Examples
    --------
    >>> read_json("a.jsonl", '{"close": 1}\\n{"close": 2}\\n', ColumnRules("bars")).table.to_pydict()
    {'close': [1, 2]}
    """
    documents = _documents(name, text)
    document = documents[0] if len(documents) == 1 else documents
    if document in ([], {}):
        raise no_rows(name)
    columns = _find_table(name, document, rules) or _find_table(name, [document], rules)
    if not columns:
        raise NoData(f"{name} holds no table; save it as a list of records.")
    if len({len(values) for _, values in columns}) > 1:
        raise FeaturestoreError(f"{name} has columns of different lengths; export it again.")
    names = [header for header, _ in columns]
    has_header = names[0] != "column 1"
    if not has_header and len(names) < 5:
        raise NoData(f"{name} does not name its columns; save it as a list of records.")
    return Cells(pa.table([_arrow_column(values) for _, values in columns], names=names), has_header=has_header)


def _documents(name: str, text: str) -> list[Any]:
    decoder, documents, position = json.JSONDecoder(), [], 0
    try:
        while (position := json.decoder.WHITESPACE.match(text, position).end()) < len(text):  # type: ignore[attr-defined]
            document, position = decoder.raw_decode(text, position)
            documents.append(document)
    except (ValueError, RecursionError) as error:
        raise FeaturestoreError(f"{name} is not whole, valid JSON ({error}); export it again.") from None
    return documents


def _find_table(name: str, node: Any, rules: ColumnRules, depth: int = 0) -> Columns | None:
    """Read a node as a table, or else look for the one table inside it."""
    if isinstance(node, list):
        return _from_rows(name, node)
    if not isinstance(node, dict) or not node or depth > MAX_DEPTH:
        return None
    if columns := _from_split(name, node) or _from_columns(node):
        return _with_symbol(columns, node)
    if all(isinstance(row, dict) and DATE_LIKE.match(key) for key, row in node.items()):  # One record for each date.
        return [("", list(node)), *(_from_rows(name, list(node.values())) or [])]
    inner = {key: _find_table(name, value, rules, depth + 1) for key, value in node.items() if key != "schema"}
    tables = {key: table for key, table in inner.items() if table}
    scores = {key: rules.score([header for header, _ in table]) for key, table in tables.items()}
    best = [key for key in tables if scores[key] == max(scores.values())]
    if len(best) == 1 and not _is_ticker(best[0]):
        return _with_symbol(tables[best[0]], node)
    if not best or not scores[best[0]]:
        return None
    if not all(map(_is_ticker, best)):
        raise FeaturestoreError(f"{name} holds several tables ({', '.join(best[:5])}); save each as a file.")
    records = [
        {"symbol": key} | dict(zip((header for header, _ in tables[key]), row, strict=True))
        for key in best
        for row in zip(*(values for _, values in tables[key]), strict=False)
    ]
    return _from_rows(name, records)


def _is_ticker(key: str) -> bool:
    return key == key.upper() and " " not in key


def _with_symbol(columns: Columns, reply: Mapping[str, Any]) -> Columns:
    """A reply often names its symbol once, beside the rows or in a block of details."""
    if any((headers.meaning(header, "bars") or [""])[0] == "symbol" for header, _ in columns):
        return columns
    for block in (reply, *(value for value in reply.values() if isinstance(value, dict))):
        for key, value in islice(block.items(), 50):
            if headers.plain(key) in ("symbol", "ticker") and isinstance(value, str):
                return [*columns, ("symbol", [value] * len(columns[0][1]))]
    return columns


def _from_rows(name: str, rows: list[Any], names: Iterable[str] | None = None) -> Columns | None:
    """Read a list of records, or a list of lists."""
    if rows and all(isinstance(row, dict) for row in rows):
        keys = dict.fromkeys(key for row in rows for key in row)
        return [(key, [row.get(key) for row in rows]) for key in keys]
    if not rows or not all(isinstance(row, list) for row in rows):
        return None
    names = list(names or (f"column {position + 1}" for position in range(len(rows[0]))))
    if any(len(row) != len(names) for row in rows):
        raise FeaturestoreError(f"{name} has rows of different lengths; export it again.")
    return list(zip(names, zip(*rows, strict=True), strict=True))


def _from_split(name: str, node: Mapping[str, Any]) -> Columns | None:
    """Read headers that are listed apart from the rows, as by pandas' ``split``, Tushare and Nasdaq Data Link."""
    labels = next((node[key] for key in ("columns", "fields", "column_names") if key in node), None)
    rows = node.get("data", node.get("items"))
    if not isinstance(labels, list) or not isinstance(rows, list):
        return None
    columns = _from_rows(name, rows, map(_header, labels))
    index = node.get("index")
    if not columns or not isinstance(index, list) or index == list(range(len(index))):
        return columns
    return [("", index), *columns]


def _header(label: Any) -> str:
    if isinstance(label, list) and len(label) == 2:
        return pair_header(*label)
    return str(label.get("name") if isinstance(label, dict) else label)


def _from_columns(node: Mapping[str, Any]) -> Columns | None:
    """Read one list for each column, or one mapping from index to value, as pandas writes by default."""
    values = list(node.values())
    lists = [(key, value) for key, value in node.items() if isinstance(value, list)]
    if len(lists) > 1 and all(value and _are_scalars(value) for _, value in lists):
        return list(lists)
    if not all(isinstance(value, dict) and value and _are_scalars(value.values()) for value in values):
        return None
    if all(key.isdigit() for key in node):  # The keys number the rows, so each value is a record.
        return None if DATE_LIKE.match(next(iter(node))) else _from_rows("", values)
    if all(DATE_LIKE.match(key) for key in node):
        return None
    index = list(dict.fromkeys(key for value in values for key in value))
    columns: Columns = [(key, [value.get(row) for row in index]) for key, value in node.items()]
    return columns if all(row.isdigit() and len(row) < 8 for row in index) else [("", index), *columns]


def _are_scalars(values: Iterable[Any]) -> bool:
    return not any(isinstance(value, list | dict) for value in values)


def _arrow_column(values: Sequence[Any]) -> pa.Array:
    """A column of one type keeps it. Any other becomes text, with nested values as JSON."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds in ({str}, {bool}, {int}, {float}, {int, float}):
        try:
            return pa.array(values)
        except pa.ArrowInvalid, OverflowError:
            pass
    texts = [value if value is None or isinstance(value, str) else json.dumps(value) for value in values]
    return pa.array(texts, pa.string())
