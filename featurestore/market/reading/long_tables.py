"""Reading a table that may be larger than memory, in pieces. Parquet and delimited text are streamed."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from featurestore.market.reading.cells import Cells
from featurestore.market.reading.columns import ColumnRules
from featurestore.market.reading.formats import PieceSize, frame_cells, read_cells
from featurestore.market.reading.headers import plain
from featurestore.market.reading.inputs import refusing_damage
from featurestore.market.reading.numbers import is_blank
from featurestore.market.reading.tables import FRAME_NAME, Sheet, only_table, to_sheet
from featurestore.numeric.arrays import Array

PIECE = PieceSize(rows=160_000, bytes=8 << 20)
SAMPLE_ROWS = 500


def read_pieces(source: Path | pd.DataFrame, kind: str, columns: str | None = None) -> Iterator[Sheet]:
    """Read one table as `read_sheet` does, but a long one in several pieces that have the same headers."""
    rules = ColumnRules.parse(kind, columns)
    if isinstance(source, pd.DataFrame):
        name, starts = FRAME_NAME, range(0, max(len(source), 1), PIECE.rows)
        pieces: Iterable[Cells] = (frame_cells(source.iloc[start : start + PIECE.rows]) for start in starts)
    else:
        name, pieces = (file := only_table(source)).name, read_cells(file, rules, PIECE)
    # An unnamed index holds the dates only if the user's own choice of a column says so.
    header_of, is_final = None, "date" not in map(plain, rules.named.values())
    with refusing_damage(name):
        for cells in pieces:
            yield (
                sheet := to_sheet(name, replace(cells, names_are_final=True) if is_final else cells).with_columns(
                    rules, header_of
                )
            )
            header_of = sheet.header_of


def sample_of(pieces: Iterable[Sheet]) -> tuple[Sheet, Array]:
    """Take rows from all over a table, with a value of each column that has any. Also give their row numbers."""
    samples, numbers, start = [], [], 0
    for sheet in pieces:
        columns = [*sheet.columns.values(), *sheet.others.values()]
        keep = np.zeros(length := len(columns[0]), bool)
        keep[:: max(length // SAMPLE_ROWS, 1)] = True
        for column in columns:
            keep[np.flatnonzero(~is_blank(column))[:1]] = True
        samples.append(sheet.filter(keep))
        numbers.append(start + np.flatnonzero(keep))
        start += length
    joined = {field: _joined([getattr(sample, field) for sample in samples]) for field in ("columns", "others")}
    return replace(samples[-1], **joined), np.concatenate(numbers)  # type: ignore[arg-type]


def _joined(pieces: list[dict[str, pa.Array]]) -> dict[str, pa.Array]:
    table = pa.concat_tables(map(pa.table, pieces), promote_options="permissive")
    return {name: table[name].combine_chunks() for name in table.column_names}
