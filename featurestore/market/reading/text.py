"""Reading delimited text: find the header and the separator, and tell rows of data from titles and footers."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from featurestore.errors import FeaturestoreError
from featurestore.market.reading import wide
from featurestore.market.reading.cells import Cells
from featurestore.market.reading.columns import DATE_LIKE, ColumnRules, field_of
from featurestore.market.reading.errors import NoData, no_rows

HEADER_SEPARATORS = (",", ";", "\t", "|", " ")
ENCODINGS = ["utf_8", "utf_16", "gb18030", "cp1252"]
HEAD_LINES = 60
TOTALS = ("Total", "Totals", "Total:", "Grand Total", "Sum", "Summe", "Gesamt", "合计", "总计")
LETTER = re.compile(r"[^\W\d]")
PROSE = re.compile(r"[^\W\d].*(?:[a-z] |[:：](?![A-Z0-9]))|[#*©]")  # NYSE:KO is a ticker.
DATED_NUMBER = re.compile(r'[ "]*(\d{8}|\d{6}|\d{4}-\d\d|\d+[-/.]\w+[-/.]\d+)[ T\d:+Z"-]*[,;|\t]+[ "$-]*\.?\d')
# Binance's spot files have no header. They have twelve fields, and the seventh is the bar's last millisecond.
BINANCE_ROW = re.compile(r"\d{10}0{3,6}(,[\d.]+){5},\d{10}9{3,6},")
BINANCE_HEADERS = (
    *("open_time", "open", "high", "low", "close", "volume", "close_time", "quote_volume", "count"),
    *("taker_buy_volume", "taker_buy_quote_volume", "ignore"),
)


def decode(name: str, data: bytes) -> str:
    """Turn a file's bytes into text. It may be UTF-8, UTF-16, GBK or Windows-1252."""
    from charset_normalizer import from_bytes

    if _stops_inside_a_character(data):
        raise FeaturestoreError(f"{name} stops in the middle of a character, as if cut off; export it again.")
    readings = from_bytes(data, cp_isolation=ENCODINGS, threshold=1.0)
    text = max(readings, key=lambda reading: "utf_8" in reading.could_be_from_charset, default=None)
    if text is None:
        raise FeaturestoreError(f"{name} is not readable text; save it as UTF-8 CSV.")
    return str(text)


def _stops_inside_a_character(data: bytes) -> bool:
    """Such a file would pass for another encoding, and every accented name in it would be misread."""
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        return len(data) % 2 == 1
    try:
        if not data[-1:].isascii():
            data.decode()
    except UnicodeDecodeError as error:
        return error.reason == "unexpected end of data"
    return False


def read_text(name: str, text: str, rules: ColumnRules) -> Cells:
    """Read CSV, or text with another separator, as cells of trimmed text.

    Parameters
    ----------
    name : str
        The file's name, for messages.
    text : str
    rules : ColumnRules
        They say which line is the header.

    Returns
    -------
    Cells

    Examples
    --------
    >>> cells = read_text("m.csv", "Members\\nsymbol;start\\nKO;2020-01-02\\n", ColumnRules("members"))
    >>> cells.table.to_pylist()
    [{'symbol': 'KO', 'start': '2020-01-02'}]
    """
    text = text.removesuffix("\x1a")  # The end-of-file mark of DOS programs.
    lines = list(islice(io.StringIO(text[: 1 << 22], newline=""), HEAD_LINES))
    # A header may use another separator than its rows, so each is found on its own.
    rows = _possible_headers(lines, rules)
    header = rules.header_row(rows)
    if header is None and rules.kind == "bars":
        header = _line_above_numbers(lines)
    start = 0 if header is None else header + 1
    if not any(map(str.strip, lines[start:])):
        raise no_rows(name)
    if header is None:
        separator, width = _separator(lines, "")
        names = _names_by_position(name, lines, width, rules)
    else:
        separator, width = _separator(lines[start:], lines[header])
        if width == 1 and rules.kind == "bars" and _is_numbers(lines[start].replace(" ", ",")):
            separator, width = " ", len(_split(lines[start].strip(), " "))  # As R writes by default
        head = [_split(line, separator) for line in lines]
        names = max(head[header], rows[header], key=rules.score)
        if rules.kind == "bars":
            _refuse_unrelated(name, rules.score(names), head[start:], width)
            names, start = wide.stacked_header(head[: header + 3], header) or (names, start)
        names = _fitted_to_rows(name, names, head[start:], width)
    body = text[sum(map(len, lines[:start])) :]
    if not body.strip():
        raise no_rows(name)
    table, notes = _parse_rows(name, body, separator, width, start)
    table = table.rename_columns([*names, *[""] * width][:width])
    rows_read = len(table)
    inside_quotes = rows_read and table[-1][-1].as_py().endswith(("\n", "\r")) and body.count('"') % 2 == 1
    table = _without_footer(table if header is None else _without_repeated_headers(table))
    notes += rows_read - len(table)
    unterminated = not text.rstrip(" \t").endswith(("\n", "\r")) and _is_last_row(text, table, separator)
    may_be_cut = unterminated or inside_quotes
    if may_be_cut and any(names[width:]):
        raise FeaturestoreError(f"{name} stops in the middle of a row, as if cut off; export it again.")
    return Cells(table, not may_be_cut, notes, has_header=names[0] != "column 1")


def _split(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _possible_headers(lines: Sequence[str], rules: ColumnRules) -> list[list[str]]:
    """Split the first lines of a file, as far as one that is plainly the header of bars."""
    rows = []
    for line in lines:
        rows.append(_as_header(line, rules))
        if rules.kind == "bars" and rules.score(rows[-1]) >= 5:
            break
    return rows


def _as_header(line: str, rules: ColumnRules) -> list[str]:
    """Split a line in the way that names the most columns."""
    if not rules.named and not LETTER.search(line):
        return []
    # A sentence is not a header, even if it has the word "date" in it.
    marks = [mark for mark in HEADER_SEPARATORS if mark in line and (mark != " " or rules.kind == "bars")]
    return max((_split(line, mark) for mark in marks or ","), key=rules.score)


def _separator(lines: Sequence[str], header: str) -> tuple[str, int]:
    """Find the separator that splits the most rows into the same number of fields, and that number."""
    best = (False, 0, ",", 1)
    filled = [line for line in lines if line.strip()]
    for separator in filter("".join(filled).__contains__, "\t;|,"):
        widths = Counter(len(_split(line, separator)) if '"' in line else line.count(separator) + 1 for line in filled)
        header_width = len(_split(header, separator))
        # In a short file, notes may outnumber rows. Rows as wide as the header are the data.
        fits = (
            header_width > 1
            and header_width in widths
            and widths[header_width] >= max(widths[other] for other in widths if other > 2 or other == header_width)
        )
        width = header_width if fits else widths.most_common(1)[0][0]
        if width > 1 and (fits, widths[width]) > best[:2]:
            best = (fits, widths[width], separator, width)
    return best[2:]


def _is_numbers(line: str) -> bool:
    """Whether a line has as many numbers as a bar has: a date and four prices, or a leading date and a close."""
    return bool(DATED_NUMBER.match(line)) or len(re.findall(r"(?:^|[,;|\t])[ \"$-]*\d", line)) >= 5


def _line_above_numbers(lines: Sequence[str]) -> int | None:
    """Find a header whose names are all unknown. It stands right above the first row, and has as many fields."""
    first = next((number for number, line in enumerate(lines) if _is_numbers(line)), 0)
    while first > 1 and re.match(r"\W*\d{4}-\d\d-\d\d", lines[first - 1]):  # A series may begin with blanks.
        first -= 1
    separator, width = _separator(lines[first:], "")
    return (
        first - 1
        if first and not re.match(r"\W*\d", lines[first - 1]) and len(_split(lines[first - 1], separator)) == width
        else None
    )


def _names_by_position(name: str, lines: Sequence[str], width: int, rules: ColumnRules) -> list[str]:
    """Name the columns of a file that has no header. Only bars may lack one, since `--columns` can place theirs."""
    if rules.kind != "bars" or not any(map(_is_numbers, lines)):
        raise NoData(f"{name} has no header that names its columns; add one.")
    if BINANCE_ROW.match(lines[0]) and width == len(BINANCE_HEADERS):
        return list(BINANCE_HEADERS)
    return [f"column {position + 1}" for position in range(width)]


def _refuse_unrelated(name: str, score: int, rows: Sequence[Sequence[str]], width: int) -> None:
    """Give up on text whose header or rows are nothing like those of bars, before its oddities are taken for faults."""
    if any(_is_numbers("\t".join(row)) for row in rows):
        return
    dated = [row for row in rows if len(row) == width and any(DATE_LIKE.match(cell) for cell in row)]
    if width > 1 and dated and all(len(row) == width or _is_note(row) for row in rows):
        return  # It may hold closes alone.
    if score < 4 or (width < 5 and not any(DATE_LIKE.match(cell) and len(cell) < 30 for row in rows for cell in row)):
        raise NoData(f"{name} has no table of dates and prices; check that it is the right file.")


def _fitted_to_rows(name: str, names: list[str], rows: Sequence[Sequence[str]], width: int) -> list[str]:
    """Refuse rows that have more values than there are headers, unless the extra one is the date of R's quantmod."""
    filled = [row for row in rows if any(row)]
    if width <= len(names) or 2 * sum(any(row[len(names) :]) for row in filled) <= len(filled):
        return names
    if width == len(names) + 1 and field_of(names[0]):
        return ["", *names]
    raise FeaturestoreError(
        f"{name} has {width} fields a row under {len(names)} headers, as unquoted decimal commas give; "
        "export it again with semicolons or quotes."
    )


def _is_note(cells: Sequence[str]) -> bool:
    """Whether a line with the wrong number of fields is a remark, and not a damaged row."""
    filled = [cell for cell in cells if cell]
    if not filled or PROSE.match(filled[0]):
        return len(filled) <= 2 or not any(re.fullmatch(r"[\d.,]+", cell) for cell in filled[2:])
    return len(filled) <= 2 and not any(cell[0].isdigit() for cell in filled)


def _parse_rows(name: str, body: str, separator: str, width: int, lines_above: int) -> tuple[pa.Table, int]:
    """Read every cell as trimmed text, and count the notes. Any other row of the wrong width is refused."""
    damaged, notes = [], []

    def judge(row: pa.csv.InvalidRow) -> str:
        cells = _split(row.text, separator)
        if not _is_note(cells):
            damaged.append(row)
            return "error"
        notes.append(any(cells))
        return "skip"

    names = [str(position) for position in range(width)]
    data = body.encode()
    try:
        table = pa.csv.read_csv(
            pa.BufferReader(data),
            pa.csv.ReadOptions(column_names=names, use_threads=False),
            pa.csv.ParseOptions(delimiter=separator, invalid_row_handler=judge, newlines_in_values=True),
            pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid:
        if not damaged:
            raise
        row = damaged[0]
        raise FeaturestoreError(
            f"{name}, row {row.number + lines_above}, has {row.actual_columns} fields where the others have "
            f"{width} ({row.text[:60]!r}); mend or delete it."
        ) from None
    if any(mark in body for mark in ' \t\xa0"' if mark != separator):
        table = pa.table([pc.utf8_trim(column, ' \t\xa0"') for column in table.columns], names=names)
    return table, sum(notes)


def _without_repeated_headers(table: pa.Table) -> pa.Table:
    """Files that were joined end to end repeat their header."""
    named = [position for position, header in enumerate(table.column_names) if header][-2:]
    repeated = [pc.equal(table[position], table.column_names[position]) for position in named]
    if not repeated or not pc.any(repeated[-1]).as_py():
        return table
    return table.filter(pc.invert(pc.and_(repeated[0], repeated[-1])))


def _without_footer(table: pa.Table) -> pa.Table:
    """Drop a closing row of totals, and remarks that a spreadsheet has padded to the width of a row."""
    end = len(table)
    for row in range(len(table) - 1, max(len(table) - HEAD_LINES, 0), -1) if table.num_columns > 1 else ():
        first, *rest = (column[row].as_py() for column in table.columns)
        is_total = first in TOTALS and not any(
            DATE_LIKE.match(cell) and not cell.replace(".", "").isdigit() for cell in rest
        )
        if not is_total and (any(rest) or (first and not PROSE.match(first))):
            break
        end = row
    return table[:end]


def _is_last_row(text: str, table: pa.Table, separator: str) -> bool:
    """Whether the text's last line may be a row of the table. After a whole row and a footer, it is not."""
    last_line = text[max(text.rfind("\n"), text.rfind("\r")) + 1 :]
    cells = _split(last_line, separator)
    return not (
        len(table) and cells and cells[0] != table[0][-1].as_py() and PROSE.match(cells[0]) and '"' not in last_line
    )
