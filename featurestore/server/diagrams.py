"""Coordinates for the two diagrams that the templates draw as SVG: the graph of tables, and a bar's graph."""

from typing import Any

import numpy as np

from featurestore.numeric.arrays import Array
from featurestore.store.manifest import Manifest

BOX_WIDTH, BOX_HEIGHT, COLUMN_WIDTH, ROW_HEIGHT = 170, 28, 220, 40


def table_diagram(manifest: Manifest) -> dict[str, Any]:
    """Place each table one column to the right of the tables that it reads."""
    reads = {name: table.reads for name, table in manifest.tables.items() if table.grain != "static" or table.reads}
    places: dict[str, tuple[int, int]] = {}
    while waiting := [name for name in reads if name not in places]:
        # Two tables can each read a different column of the other, and then neither is ever ready.
        name = min(waiting, key=lambda name: sum(source in waiting for source in reads[name]))
        x = max((places[source][0] + COLUMN_WIDTH for source in reads[name] if source in places), default=1)
        places[name] = x, 1 + ROW_HEIGHT * sum(other == x for other, _ in places.values())
    edges = []
    for name, (x, y) in places.items():
        for start, top in (places[source] for source in reads[name] if source in places and source != name):
            start, top, middle = start + BOX_WIDTH, top + BOX_HEIGHT // 2, y + BOX_HEIGHT // 2
            edges.append(f"M{start} {top}C{start + 30} {top} {x - 30} {middle} {x} {middle}")
    width, height = np.max(list(places.values()), axis=0) + np.array([BOX_WIDTH + 1, BOX_HEIGHT + 1])
    return {"places": places, "edges": edges, "box": (BOX_WIDTH, BOX_HEIGHT), "width": width, "height": height}


def arc_diagram(series: Array, adjacency: Array) -> dict[str, Any]:
    """Place a series' bars in a box of 300 by 120, with a line for each of the graph's edges.

    A graph whose series is not stored has its bars in a row, and its edges as arcs above them.
    """
    x, known = np.linspace(6, 294, len(series)).round(1), bool(np.isfinite(series).all())
    heights = (series - series.min()) / (np.ptp(series) or 1) if known else np.zeros(len(series))
    y = (112 - 104 * heights).round(1)
    edges = [
        f"M{x[a]} {y[a]}" + ("L" if known else f"Q{(x[a] + x[b]) / 2} {112 - 0.7 * (x[b] - x[a])} ") + f"{x[b]} {y[b]}"
        for a, b in np.argwhere(np.triu(adjacency + adjacency.T, 1))
    ]
    return {"points": list(zip(x.tolist(), y.tolist(), strict=True)), "edges": "".join(edges), "count": len(edges)}
