"""Read everything that is stored about one bar, by the kinds of its columns."""

from collections import Counter
from typing import Any

import numpy as np

from featurestore.datasets import gather
from featurestore.datasets.columns import Located
from featurestore.datasets.index import BarIndex
from featurestore.numeric.arrays import Array
from featurestore.store.manifest import FACTORS, Kind, qualified

GRAPH_BARS = 30


def bar_values(index: BarIndex, row: int, *kinds: Kind) -> dict[str, Any]:
    """Read one bar's columns of some kinds. Each is under its bare name, or `TABLE.COLUMN` if that is not unique."""
    return _read(index, row, [pair for pair in index.manifest.columns("bar") if pair[1].kind in kinds])


def bar_texts(index: BarIndex, row: int) -> dict[str, str | None]:
    """Read one bar's texts and categories, and the constants of the views that show them, such as their author."""
    views = index.manifest.views
    constants = {
        (key if len(views) == 1 else f"{name}.{key}"): value
        for name, view in views.items()
        for key, value in view.constants.items()
    }
    written = written_texts(index, row)
    prompts = {name: text for name, text in bar_values(index, row, "text").items() if text not in written.values()}
    return constants | bar_values(index, row, "category", "list") | written | prompts


def written_texts(index: BarIndex, row: int) -> dict[str, str | None]:
    """Read one bar's texts, less those from which another table wrote a text, such as prompts."""
    texts = [pair for pair in index.manifest.columns("bar") if pair[1].kind == "text"]
    sources = {index.manifest.tables[table].source for table, _ in texts}
    return _read(index, row, [pair for pair in texts if pair[0] not in sources])


def bar_graphs(index: BarIndex, row: int) -> dict[str, tuple[Array, Array]]:
    """Read every stored graph over the bars up to `row`.

    Each is the series, of shape (bars,), and the adjacency matrix. A series that is not stored is all NaN.
    """
    rows, columns = np.arange(row - min(GRAPH_BARS - 1, index.age[row]), row + 1), list(index.manifest.columns("bar"))
    found = {}
    for table, column in (pair for pair in columns if pair[1].kind == "graph"):
        masks = index.take(table, [column.name], rows)[0].fill_null(0).to_numpy().astype(np.uint64)
        edges, series = np.empty((1, 1, len(rows), len(rows)), np.float32), np.full(len(rows), np.nan)
        gather.adjacency(masks.reshape(-1, 1), np.array([len(rows) - 1]), edges)
        for home, number in columns:
            spellings = {number.name, f"{home}.{number.name}", *number.aliases}
            if number.kind == "number" and spellings & {*column.inputs[:1]}:
                factor = index.bars(FACTORS[number.unit])[rows] if number.unit in FACTORS else np.ones(1)
                series = index.take(home, [number.name], rows)[0].to_numpy() * factor / factor[-1]
                break
        found[qualified(table, column)] = series, edges[0, 0]
    return found


def _read(index: BarIndex, row: int, columns: list[Located]) -> dict[str, Any]:
    uses = Counter((column.name, column.kind) for _, column in index.manifest.columns("bar"))
    found = {}
    for table in dict(columns):
        own = [column for home, column in columns if home == table]
        for column, values in zip(own, index.take(table, [c.name for c in own], np.array([row])), strict=True):
            found[column.name if uses[column.name, column.kind] == 1 else qualified(table, column)] = values[0].as_py()
    return found
