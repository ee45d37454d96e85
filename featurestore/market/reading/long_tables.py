"""Reading a table that may be larger than memory, in pieces. Parquet and UTF-8 text are streamed."""

import codecs
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from featurestore.market.reading.cells import Cells
from featurestore.market.reading.columns import ColumnRules
from featurestore.market.reading.formats import frame_cells, is_delimited, read_cells
from featurestore.market.reading.inputs import InputFile, refusing_damage
from featurestore.market.reading.numbers import is_blank
from featurestore.market.reading.tables import FRAME_NAME, Sheet, only_table, to_sheet
from featurestore.market.reading.text import find_layout
from featurestore.market.reading.text_rows import RowParser
from featurestore.numeric.arrays import Array

PIECE_ROWS, PIECE_BYTES = 160_000, 8 << 20
SAMPLE_ROWS = 500


def read_pieces(source: Path | pd.DataFrame, kind: str, columns: str | None = None) -> Iterator[Sheet]:
    """Read one table as `read_sheet` does, but a long one in several pieces that have the same headers."""
    rules = ColumnRules.parse(kind, columns)
    if isinstance(source, pd.DataFrame):
        name, starts = FRAME_NAME, range(0, max(len(source), 1), PIECE_ROWS)
        pieces: Iterable[Cells] = (frame_cells(source.iloc[start : start + PIECE_ROWS]) for start in starts)
    else:
        name, pieces = (file := only_table(source)).name, _pieces(file, rules)
    header_of = None
    with refusing_damage(name):
        for cells in pieces:
            yield (sheet := to_sheet(name, cells).with_columns(rules, header_of))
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


def _pieces(file: InputFile, rules: ColumnRules) -> Iterator[Cells]:
    if is_delimited(file) and (outline := _outline(file)):
        return _text_pieces(file, rules, *outline)
    return read_cells(file, rules, 2 * PIECE_ROWS)


def _outline(file: InputFile) -> tuple[str, str, int] | None:
    """Give a long UTF-8 file's first and last text and its number of quotes, or None for any other file."""
    decoder, head, tail, quotes, blocks = codecs.getincrementaldecoder("utf-8")(), "", "", 0, 0
    with file.open() as stream:
        try:
            while block := stream.read(PIECE_BYTES):
                decoded = decoder.decode(block)
                head, tail = head or decoded, (tail + decoded)[-(1 << 20) :]
                quotes, blocks = quotes + block.count(b'"'), blocks + 1
            decoder.decode(b"", final=True)
        except UnicodeDecodeError:
            return None
    return (head, tail, quotes) if blocks > 1 and not tail.endswith("\x1a") else None


def _text_pieces(file: InputFile, rules: ColumnRules, head: str, tail: str, quotes: int) -> Iterator[Cells]:
    """Arrow finds where the rows end. The last two blocks are one piece, so that a footer is seen whole."""
    layout = find_layout(file.name, head.removeprefix("\ufeff"), rules)
    above = head[: layout.skipped + head.startswith("\ufeff")]
    parser, held = RowParser(file.name, layout), list[pa.RecordBatch]()
    with file.open() as stream, parser.refusing_damaged_rows():
        stream.read(len(above.encode()))
        # Arrow reads ahead by dozens of blocks, so they are kept small.
        for batch in pa.csv.open_csv(stream, *parser.options(block_size=PIECE_BYTES // 4)):
            held.append(batch)
            if len(held) == 5:
                yield Cells(parser.table(pa.Table.from_batches(held[:4])))
                del held[:4]
    last = parser.table(pa.Table.from_batches(held))
    yield parser.last_cells(last, tail, odd_quotes=(quotes - above.count('"')) % 2 == 1)
