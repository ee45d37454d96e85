"""Any table that a user brings, as named columns: CSV, TSV, gzip, Parquet, xlsx or a DataFrame."""

import csv
import io
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from featurestore.errors import FeaturestoreError, first_line, unknown
from featurestore.market.reading import headers

SEPARATORS = (",", ";", "\t", "|", " ")
ENCODINGS = ["utf_8", "utf_16", "gb18030", "cp1252"]
WORD = re.compile(r"[^\W\d]")
HEAD_LINES = 60
MAX_TEXT_BYTES = 2 << 30


@dataclass
class Sheet:
    """The columns of one file that have a meaning to us, under our names. `symbol` is one named in the header.

    For members and a user's own data, `others` has the remaining columns, under their headers.
    """

    name: str
    columns: dict[str, pa.Array]
    headers: list[str] = field(default_factory=list)
    symbol: str | None = None
    others: dict[str, pa.Array] = field(default_factory=dict)

    def require(self, *names: str, cure: str) -> None:
        if missing := [name for name in names if name not in self.columns]:
            seen = f" among {', '.join(self.headers[:12])[:200]}" if self.headers else ""
            raise FeaturestoreError(f"{self.name} has no {' or '.join(missing)} column{seen}; {cure}.")


def read_sheet(source: Path | pd.DataFrame, kind: str, columns: str | None = None) -> Sheet:
    """Read a table of `kind` (a section of headers.toml). `columns` is the user's `--columns`."""
    if isinstance(source, pd.DataFrame):
        return _Layout(kind, columns).sheet("The DataFrame", _from_frame(source))
    return next(read_sheets(source, kind, columns))


def read_sheets(source: Path, kind: str, columns: str | None = None, most: int | None = None) -> Iterator[Sheet]:
    """A Parquet file of over `most` rows comes in pieces of about one size."""
    layout = _Layout(kind, columns)
    if not source.is_file():
        if os.name == "posix" and re.search(r"[\\\t\n\r\b\f]", source.name):
            raise FeaturestoreError(f"There is no file {source.name!r}; write its path with / for each backslash.")
        siblings = [path.name for path in islice(source.parent.glob("*"), 5000)]
        raise unknown("file", source.name, siblings, str(source.parent)) if siblings else _no_file(source)
    try:
        if source.suffix.lower() in (".parquet", ".pq"):
            names = pq.read_schema(source).names
            repeated = [names[at] for name, at in headers.match(names, kind).items() if name == "symbol"]
            for piece in _pieces(pq.ParquetFile(source, read_dictionary=repeated, pre_buffer=False), most):
                yield layout.sheet(source.name, piece)
        elif source.suffix.lower() in (".xlsx", ".xlsm"):
            yield _from_workbook(source, layout)
        elif source.suffix.lower() in (".xls", ".zip", ".json", ".pkl", ".pickle"):
            raise FeaturestoreError(f"Cannot read {source.suffix} files; save {source.name} as CSV, Parquet or xlsx.")
        else:
            yield _from_text(source.name, _decode(source), layout)
    except (pa.ArrowException, OSError, csv.Error) as error:
        raise FeaturestoreError(f"Cannot read {source.name} ({first_line(error)}); export it again.") from error


def _pieces(file: pq.ParquetFile, most: int | None) -> Iterator[pa.Table]:
    """None is tiny, since what a column means is judged from its values."""
    left = file.metadata.num_rows
    if most is None or left <= most:
        yield file.read()
        return
    batches: list[pa.RecordBatch] = []
    for batch in file.iter_batches(max(most // 16, 1)):
        batches.append(batch)
        left -= len(batch)
        if not left or min(sum(map(len, batches)), left) >= most // 2:
            yield pa.Table.from_batches(batches)
            batches.clear()


def _no_file(path: Path) -> FeaturestoreError:
    return FeaturestoreError(f"There is no file {path}; check the path.")


class _Layout:
    """Which row is the header, and which column is which."""

    def __init__(self, kind: str, columns: str | None) -> None:
        self.kind = kind
        self.positions, self.named = headers.parse_columns(columns, kind) if columns else ({}, {})
        self._theirs = set(map(headers.plain, self.named.values()))

    def score(self, cells: Sequence[str]) -> int:
        plains = list(map(headers.plain, cells))
        return len(headers.meanings(plains, self.kind)) + sum(header in self._theirs for header in plains)

    def header_row(self, rows: Sequence[Sequence[str]]) -> int | None:
        scores = [self.score(row) if row else 0 for row in rows]
        best = max(scores, default=0)
        return scores.index(best) if best >= (2 if self.kind == "bars" else 1) else None

    def may_be_header(self, line: str) -> bool:
        return bool(self.named or WORD.search(line))

    def sheet(self, name: str, table: pa.Table, symbol: str | None = None) -> Sheet:
        names = table.column_names
        found = self.positions or headers.match(names, self.kind)
        plains = [headers.plain(header) for header in names]
        for ours, theirs in self.named.items():
            if headers.plain(theirs) not in plains:
                raise unknown("column", theirs, names, name)
            index = plains.index(headers.plain(theirs))
            found = {other: at for other, at in found.items() if at != index} | {ours: index}
        if max(found.values(), default=-1) >= len(names):
            raise FeaturestoreError(f"--columns names more columns than the {len(names)} in {name}; shorten it.")
        for ours, index in found.items():
            if not self.positions and names.count(names[index]) > 1:
                raise FeaturestoreError(
                    f"{name} has several {ours} columns; give one row per symbol and date, or one file per symbol."
                )
        unnamed = [at for at in range(len(names)) if at not in found.values() and self.kind in ("data", "members")]
        others = {names[at]: _flat("", table.column(at)) for at in unnamed}
        return Sheet(
            name, {ours: _flat(ours, table.column(index)) for ours, index in found.items()}, names, symbol, others
        )


def _flat(name: str, column: pa.ChunkedArray) -> pa.Array:
    if pa.types.is_dictionary(column.type) and name != "symbol":
        column = column.cast(column.type.value_type)
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _from_frame(frame: pd.DataFrame) -> pa.Table:
    if isinstance(frame.columns, pd.MultiIndex):  # yfinance.download: one level of fields, one of tickers
        fields = [len(headers.match(list(map(str, level)), "bars")) for level in frame.columns.levels]
        frame = frame.rename_axis(index="date").stack(fields.index(min(fields))).dropna(how="all")
        frame = frame.rename_axis(index=["date", "symbol"])
    elif isinstance(frame.index, pd.DatetimeIndex) and frame.index.name is None:
        frame = frame.rename_axis("date")
    frame = frame.reset_index(drop=all(name is None or name in frame.columns for name in frame.index.names))
    columns = [column.astype("str") if column.dtype == object else column for _, column in frame.items()]
    return pa.table([pa.array(column) for column in columns], names=list(map(str, frame.columns)))


def _from_workbook(path: Path, layout: _Layout) -> Sheet:
    try:
        sheets = pd.read_excel(
            path, sheet_name=None, header=None, dtype=object, keep_default_na=False, engine="openpyxl"
        )
    except Exception as error:  # A damaged workbook fails in the zip, XML or cell reader, each in its own way.
        raise OSError(first_line(error)) from error
    tables = {name: cells.astype("str") for name, cells in sheets.items() if len(cells)}
    titled = [
        name for name, t in tables.items() if layout.header_row(t.head(HEAD_LINES).to_numpy().tolist()) is not None
    ]
    if len(titled) > 1:
        raise FeaturestoreError(f"{path.name} has several sheets of data ({', '.join(titled)}); save each as a file.")
    chosen = next((tables[name] for name in titled or tables), pd.DataFrame())
    return _from_text(path.name, chosen.to_csv(index=False, header=False, sep="\t"), layout)


def _decode(path: Path) -> str:
    from charset_normalizer import from_bytes

    with pa.input_stream(path) as stream:
        data = b"".join(islice(iter(lambda: stream.read(1 << 20), b""), (MAX_TEXT_BYTES >> 20) + 1))
    if len(data) > MAX_TEXT_BYTES:
        raise FeaturestoreError(f"{path.name} holds over 2 GB of text; split it into several files, or use Parquet.")
    readings = from_bytes(data, cp_isolation=ENCODINGS, threshold=1.0)
    text = max(readings, key=lambda reading: "utf_8" in reading.could_be_from_charset, default=None)
    if text is None:
        raise FeaturestoreError(f"{path.name} is not readable text; save it as UTF-8 CSV.")
    return str(text)


def _split(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _from_text(name: str, text: str, layout: _Layout) -> Sheet:
    lines = list(islice(io.StringIO(text[: 1 << 20], newline=""), HEAD_LINES))
    # A header may use another separator than its rows, so each is found on its own.
    split = [
        max((_split(line, mark) for mark in SEPARATORS if mark in line or mark == ","), key=layout.score)
        if layout.may_be_header(line)
        else []
        for line in lines
    ]
    at = layout.header_row(split)
    if not any(map(str.strip, lines[0 if at is None else at + 1 :])):
        raise FeaturestoreError(f"{name} has no rows; export it again.")
    if at is None and not layout.positions:
        cure = "give --columns, such as date,open,high,low,close,volume" if layout.kind == "bars" else "add one"
        raise FeaturestoreError(f"{name} has no header that names its columns; {cure}.")
    start, symbol = 0 if at is None else at + 1, None
    separator, width = _separator(lines[start:])
    names = [f"column {index + 1}" for index in range(width)]
    if at is not None:
        names = _split(lines[at], separator)
        names = names if layout.score(names) >= layout.score(split[at]) else split[at]
        below = [_split(line, separator) for line in lines[start : start + 2]]
        if [headers.plain(row[0]) for row in below if row][:1] == ["ticker"] and len(below) == 2:
            names[0], symbol, start = below[1][0], below[0][1], start + 2  # yfinance's three header rows
        elif not names[0] and "date" not in headers.match(names, layout.kind):
            names[0] = "date"  # a DataFrame's unnamed index
    if width > len(names) and 2 * sum(any(_split(line, separator)[len(names) :]) for line in lines[start:]) > len(
        lines[start:]
    ):
        raise FeaturestoreError(
            f"{name} has {width} fields a row under {len(names)} headers, as unquoted decimal commas give; "
            "export it again with semicolons or quotes."
        )
    table = _rows(name, text[sum(map(len, lines[:start])) :], separator, width, start)
    table = table.select(range(min(width, len(names)))).rename_columns(names[:width])
    if at is not None:  # Files joined end to end repeat their header.
        table = table.filter(pc.not_equal(table.column(table.num_columns - 1), table.column_names[-1] or "\0"))
    return layout.sheet(name, table, symbol)


def _separator(lines: Sequence[str]) -> tuple[str, int]:
    """The separator that splits the most rows into the same number of fields, and that number."""
    best = (0, ",", 1)
    filled = [line for line in lines if line.strip()]
    for separator in filter("".join(filled).__contains__, "\t;|,"):
        widths = Counter(len(_split(line, separator)) if '"' in line else line.count(separator) + 1 for line in filled)
        width, rows = widths.most_common(1)[0]
        if width > 1 and rows > best[0]:
            best = (rows, separator, width)
    return best[1:]


def _rows(name: str, body: str, separator: str, width: int, skipped: int) -> pa.Table:
    """Every cell as trimmed text. Blank rows and one-cell notes are passed over; any other odd row is an error."""
    ragged = []

    def judge(row: pa.csv.InvalidRow) -> str:
        cells = [cell for cell in _split(row.text, separator) if cell]
        if (cells and cells[0][0].isdigit()) or len(cells) > 2:
            ragged.append(row)
            return "error"
        return "skip"

    names = [str(index) for index in range(width)]
    try:
        table = pa.csv.read_csv(
            pa.BufferReader(body.encode()),
            pa.csv.ReadOptions(column_names=names, use_threads=False),
            pa.csv.ParseOptions(delimiter=separator, invalid_row_handler=judge, newlines_in_values=True),
            pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid:
        if not ragged:
            raise
        raise FeaturestoreError(
            f"{name}, row {ragged[0].number + skipped}, has {ragged[0].actual_columns} fields where the others have "
            f"{width} ({ragged[0].text[:60]!r}); mend or delete it."
        ) from None
    return pa.table([pc.utf8_trim(column, ' \t\xa0"') for column in table.columns], names=names)
