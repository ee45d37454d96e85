"""Parsing many small CSV files of one plain layout as one table, since each file alone costs milliseconds.

A file is plain if it can be read in only one way: one header, commas, ISO dates, bare numbers and no blank line.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from featurestore.market.reading import headers
from featurestore.market.reading.cells import Cells
from featurestore.numeric.arrays import Array

SMALL_BYTES = 1 << 20


def read_plain(paths: Sequence[Path]) -> tuple[Cells, Array] | None:
    """Read several files as one table, if all of them are small and plain.

    Returns
    -------
    (cells, row_counts) or None
        The table, and how many rows each file gave.
    """
    if not all(path.suffix.lower() in (".csv", ".txt") and path.stat().st_size < SMALL_BYTES for path in paths):
        return None
    contents = [path.read_bytes() for path in paths]
    heads, _, bodies = zip(*(content.rstrip().partition(b"\n") for content in contents), strict=True)
    text = b"\n".join([heads[0], *bodies])
    endings = {content.endswith(b"\n") for content in contents}
    if len(set(heads)) > 1 or len(endings) > 1 or not text.isascii() or b'"' in text:
        return None
    if b"\r" in text and text.count(b"\r") != text.count(b"\r\n"):
        return None
    names = heads[0].decode().strip().split(",")
    found = headers.candidates(names, "bars")
    if "time" in found or "date" not in found or not all(names) or len(set(map(headers.plain, names))) < len(names):
        return None
    types = dict.fromkeys(names, pa.string())
    for ours, (position, *_) in found.items():
        types[names[position]] = {"date": pa.timestamp("us"), "symbol": pa.string()}.get(ours, pa.float64())
    try:
        options = pa.csv.ConvertOptions(column_types=types, null_values=["", "null"])
        table = pa.csv.read_csv(pa.BufferReader(text), convert_options=options)
    except pa.ArrowException:
        return None
    row_counts = np.array([body.count(b"\n") + 1 for body in bodies])
    if row_counts.sum() != len(table) or table[found["date"][0]].null_count:
        return None
    return Cells(table.rename_columns([name.strip() for name in names]), endings.pop()), row_counts
