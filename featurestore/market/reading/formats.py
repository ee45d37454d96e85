"""Reading each file format, and a DataFrame, into `Cells`."""

import datetime
import io
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from featurestore.errors import FeaturestoreError, first_line
from featurestore.market.reading import headers
from featurestore.market.reading.cells import Cells
from featurestore.market.reading.columns import ColumnRules, with_index_named
from featurestore.market.reading.errors import UNKNOWN_FORMAT, NoData, no_rows
from featurestore.market.reading.html_tables import html_tables
from featurestore.market.reading.inputs import MAX_BYTES, InputFile, refusing_damage
from featurestore.market.reading.json_tables import read_json
from featurestore.market.reading.long_text import text_pieces
from featurestore.market.reading.text import decode, read_text
from featurestore.market.reading.text_rows import HEAD_LINES
from featurestore.market.reading.wide import pair_header
from featurestore.market.sources.paths import UNREADABLE

PARQUET, FEATHER = (".parquet", ".pq"), (".feather", ".arrow", ".ipc", ".ftr")
WORKBOOKS, HTML, JSON = (".xlsx", ".xlsm"), (".html", ".htm"), (".json", ".jsonl", ".ndjson")


@dataclass(frozen=True)
class PieceSize:
    """About how many `rows` of a Parquet file, or `bytes` of delimited text, are read at a time."""

    rows: int
    bytes: int


def read_cells(file: InputFile, rules: ColumnRules, piece: PieceSize | None = None) -> Iterator[Cells]:
    """Read a file in the format that its suffix names. Any unknown suffix is taken for delimited text.

    Parameters
    ----------
    file : InputFile
    rules : ColumnRules
        They say which row of a text file or a workbook is the header.
    piece : PieceSize, optional
        With it, a long file of Parquet or delimited text comes in several pieces that have the same headers.

    Yields
    ------
    Cells
    """
    name, suffix = file.name, file.suffix
    if suffix in UNREADABLE:
        raise NoData(f"Cannot read {suffix} files; save {name} as CSV, Parquet or xlsx.", UNKNOWN_FORMAT)
    with refusing_damage(name):
        if not file.path.stat().st_size:
            raise no_rows(name)
        if suffix in PARQUET:
            yield from named_alike(map(Cells, _parquet_pieces(file, rules, 2 * piece.rows if piece else None)))
        elif suffix in FEATHER:
            yield Cells(_feather(file))
        elif suffix == ".orc":
            from pyarrow import orc

            yield Cells(orc.ORCFile(pa.BufferReader(file.read())).read())
        elif suffix == ".dta":
            yield _stata(file)
        elif suffix in WORKBOOKS:
            yield _only_sheet(name, _workbook_sheets(file), rules)
        elif suffix in HTML:
            tables = enumerate(html_tables(decode(name, file.read())), 1)
            yield _only_sheet(
                name, {f"table {number}": pd.DataFrame(rows).fillna("") for number, rows in tables}, rules
            )
        elif suffix in JSON:
            yield read_json(name, decode(name, file.read()), rules)
        else:
            yield from named_alike(text_pieces(file, rules, piece.bytes if piece else None))


def named_alike(pieces: Iterable[Cells]) -> Iterator[Cells]:
    """Let a table's first piece decide whether its unnamed index holds the dates."""
    names = None
    for cells in pieces:
        if names is None:
            names = with_index_named(cells).column_names
            yield cells
        else:
            yield replace(cells, table=cells.table.rename_columns(names), names_are_final=True)


def frame_cells(frame: pd.DataFrame) -> Cells:
    """Read a DataFrame. Its index becomes columns, unless it only counts the rows.

    Examples
    --------
    >>> frame_cells(pd.DataFrame({"close": [1.0]}, pd.to_datetime(["2024-03-04"]))).table.column_names
    ['date', 'close']
    """
    if frame.columns.nlevels > 2:
        raise FeaturestoreError("The DataFrame has over two levels of headers; keep one of fields and one of tickers.")
    names = [pair_header(*label) if frame.columns.nlevels == 2 else str(label) for label in frame.columns]
    columns = [column for _, column in frame.items()]
    for level in reversed(range(frame.index.nlevels)):
        values = frame.index.get_level_values(level)
        is_dates = isinstance(values, pd.DatetimeIndex | pd.PeriodIndex)
        name: str | None
        if values.name is not None:
            name = str(values.name)
        elif is_dates or frame.index.nlevels > 1:
            name = "date" if is_dates else "symbol"
        else:
            name = "" if not pd.api.types.is_integer_dtype(values) else None
        if name is not None and name not in names:
            names, columns = [name, *names], [pd.Series(values), *columns]
    return Cells(pa.table([_arrow_column(column) for column in columns], names=names))


def _arrow_column(column: pd.Series) -> pa.Array:
    as_text = column.dtype == object or isinstance(column.dtype, pd.PeriodDtype)
    return pa.array(column.astype("str") if as_text else column)


def _parquet_pieces(file: InputFile, rules: ColumnRules, max_rows: int | None) -> Iterator[pa.Table]:
    """No piece is tiny, since what a column means is judged from its values."""
    source = file.seekable()
    names = pq.read_schema(source).names
    symbols = [names[position] for position in headers.candidates(names, rules.kind).get("symbol", ())]
    parquet = pq.ParquetFile(source, read_dictionary=symbols, pre_buffer=False, page_checksum_verification=True)
    left = parquet.metadata.num_rows
    if max_rows is None or left <= max_rows:
        yield parquet.read()
        return
    batches: list[pa.RecordBatch] = []
    for batch in parquet.iter_batches(max(max_rows // 16, 1)):
        batches.append(batch)
        left -= len(batch)
        if not left or min(sum(map(len, batches)), left) >= max_rows // 2:
            yield pa.Table.from_batches(batches)
            batches.clear()


def _feather(file: InputFile) -> pa.Table:
    source = file.seekable()
    table = pa.ipc.open_file(pa.OSFile(str(source)) if not isinstance(source, pa.BufferReader) else source).read_all()
    table.validate(full=True)  # The format has no checksum, and a damaged offset would be read past its buffer.
    return table


def _stata(file: InputFile) -> Cells:
    data = file.read()
    try:
        return frame_cells(pd.read_stata(io.BytesIO(data)))
    except Exception as error:  # A damaged file fails in whichever part of the reader meets the damage.
        raise OSError(first_line(error)) from error


def _workbook_sheets(file: InputFile) -> dict[str, pd.DataFrame]:
    """Read each sheet as text. A cell that is merged down a column, as pandas saves an index, fills its rows."""
    data = io.BytesIO(file.read())
    try:
        with zipfile.ZipFile(data) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_BYTES:
                raise OSError("it holds over 2 GB")
            has_merges = any(
                b"<mergeCell " in archive.read(part) for part in archive.namelist() if "worksheets/" in part
            )
        with pd.ExcelFile(data, engine="openpyxl", engine_kwargs={"read_only": not has_merges}) as workbook:
            sheets = pd.read_excel(workbook, sheet_name=None, header=None, dtype=object, keep_default_na=False)
            for title, cells in sheets.items() if has_merges else ():
                for merged in workbook.book[title].merged_cells.ranges:
                    top, left = merged.min_row - 1, merged.min_col - 1
                    if merged.min_col == merged.max_col and top < len(cells) and left < cells.shape[1]:
                        cells.iloc[top : merged.max_row, left] = cells.iat[top, left]
    except Exception as error:  # A damaged workbook fails in the zip, XML or cell reader, each in its own way.
        raise OSError(first_line(error)) from error
    return {title: cells.apply(_cells_as_text) for title, cells in sheets.items() if len(cells)}


def _only_sheet(name: str, sheets: Mapping[str, pd.DataFrame], rules: ColumnRules) -> Cells:
    """Read the one sheet that has data. It goes through the text reader, which knows titles and footers."""
    heads = {title: sheet[:HEAD_LINES].to_numpy().tolist() for title, sheet in sheets.items()}
    with_header = [title for title, rows in heads.items() if rules.header_row(rows) is not None]
    if len(with_header) > 1:
        raise FeaturestoreError(f"{name} has several sheets of data ({', '.join(with_header)}); save each as a file.")
    chosen = next((sheets[title] for title in with_header or sheets), pd.DataFrame())
    text = chosen.to_csv(index=False, header=False, sep="\t", lineterminator="\n")
    return replace(read_text(name, text, rules), ends_with_newline=None)


def _cells_as_text(column: pd.Series) -> pd.Series:
    """A workbook stores a date as a time at midnight. A column with no other time holds plain dates."""
    times = [cell for cell in column if isinstance(cell, datetime.datetime)]
    if times and all(cell.time() == datetime.time() for cell in times):
        column = column.map(lambda cell: cell.date() if isinstance(cell, datetime.datetime) else cell)
    return column.astype("str").fillna("")
