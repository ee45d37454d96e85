"""Many small CSV files of one plain layout, parsed as one, since each file on its own costs over a millisecond.

Only what can be read in no other way counts as plain: one header, commas, ISO dates, bare numbers, no blank line.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from featurestore.market.reading import headers
from featurestore.market.reading.tables import Sheet
from featurestore.numeric.arrays import Array

SMALL = 1 << 20


def read_plain(paths: Sequence[Path]) -> tuple[Sheet, Array] | None:
    """Their bars, and each file's number of rows; None unless all are plain."""
    if not all(path.suffix == ".csv" and path.is_file() and path.stat().st_size < SMALL for path in paths):
        return None
    heads, _, bodies = zip(*(path.read_bytes().rstrip().partition(b"\n") for path in paths), strict=True)
    text = b"\n".join([heads[0], *bodies])
    if len(set(heads)) > 1 or not text.isascii() or b'"' in text or text.count(b"\r") != text.count(b"\r\n"):
        return None
    names = heads[0].decode().strip().split(",")
    found = headers.match(names, "bars")
    if "time" in found or "date" not in found or len(set(names)) < len(names):
        return None
    types = {
        names[at]: {"date": pa.timestamp("us"), "symbol": pa.string()}.get(name, pa.float64())
        for name, at in found.items()
    }
    try:
        table = pa.csv.read_csv(
            pa.BufferReader(text),
            convert_options=pa.csv.ConvertOptions(
                column_types=types, include_columns=list(types), null_values=["", "null"]
            ),
        )
    except pa.ArrowException:
        return None
    counts = np.array([body.count(b"\n") + 1 for body in bodies])
    if counts.sum() != len(table) or table[names[found["date"]]].null_count:
        return None
    return Sheet(paths[0].name, {name: table[names[at]].combine_chunks() for name, at in found.items()}, names), counts
