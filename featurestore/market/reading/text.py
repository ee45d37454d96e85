"""Reading delimited text: find its encoding, its header and its separator. text_rows.py parses the rows."""

import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.csv

from featurestore.errors import FeaturestoreError
from featurestore.market.reading import wide
from featurestore.market.reading.cells import Cells
from featurestore.market.reading.columns import DATE_LIKE, ColumnRules, field_of
from featurestore.market.reading.errors import NoData, no_rows
from featurestore.market.reading.text_rows import (
    HEAD_LINES,
    LONGEST_ROW,
    PADDING,
    RowParser,
    TextLayout,
    is_note,
    split_line,
)

if TYPE_CHECKING:
    from charset_normalizer import CharsetMatch

HEADER_SEPARATORS = (",", ";", "\t", "|", " ")
ENCODINGS = ["utf_8", "utf_16", "gb18030", "cp1252"]
LETTER = re.compile(r"[^\W\d]")
OPEN_CELL = re.compile(r'(?:^|[,;|\t])"(?:[^"]|"")*+$')
DATED_NUMBER = re.compile(r'[ "]*(\d{8}|\d{6}|\d{4}-\d\d|\d+[-/.]\w+[-/.]\d+)[ T\d:+Z"-]*[,;|\t]+[ "$-]*\.?\d')
# Binance's spot files have no header. They have twelve fields, and the seventh is the bar's last millisecond.
BINANCE_ROW = re.compile(r"\d{10}0{3,6}(,[\d.]+){5},\d{10}9{3,6},")
BINANCE_HEADERS = (
    *("open_time", "open", "high", "low", "close", "volume", "close_time", "quote_volume", "count"),
    *("taker_buy_volume", "taker_buy_quote_volume", "ignore"),
)


def decode(name: str, data: bytes) -> str:
    """Turn a file's bytes into text. It may be UTF-8, UTF-16, GBK or Windows-1252."""
    if _stops_inside_a_character(data):
        raise cut_character(name)
    if not (readings := _readings(data)):
        raise FeaturestoreError(f"{name} is not readable text; save it as UTF-8 CSV.")
    return str(readings[0])


def encodings_of(data: bytes) -> list[str]:
    """List the encodings that some bytes may be in, the likeliest first."""
    return [name for reading in _readings(data) for name in reading.could_be_from_charset]


def cut_character(name: str) -> FeaturestoreError:
    """Give the error for a file whose last character is incomplete."""
    return FeaturestoreError(f"{name} stops in the middle of a character, as if cut off; export it again.")


def _readings(data: bytes) -> "list[CharsetMatch]":
    from charset_normalizer import from_bytes

    readings = from_bytes(data, cp_isolation=ENCODINGS, threshold=1.0)
    return sorted(readings, key=lambda reading: "utf_8" not in reading.could_be_from_charset)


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
    layout = find_layout(name, text, rules)
    if not (body := text[layout.skipped :]).strip():
        raise no_rows(name)
    parser = RowParser(name, layout)
    with parser.refusing_damaged_rows():
        table = pa.csv.read_csv(pa.BufferReader(body.encode()), *parser.options(block_size=LONGEST_ROW))
    padded = any(mark in body for mark in PADDING if mark != layout.separator)
    return parser.last_cells(parser.table(table, padded=padded), text, odd_quotes=body.count('"') % 2 == 1)


def find_layout(name: str, text: str, rules: ColumnRules) -> TextLayout:
    """Find the header and the separator from the first lines of a text."""
    lines = list(islice(_records(text[: 1 << 22]), HEAD_LINES))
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
            separator, width = " ", len(split_line(lines[start].strip(), " "))  # As R writes by default
        head = [split_line(line, separator) for line in lines]
        names = max(head[header], rows[header], key=rules.score)
        if rules.kind == "bars":
            _refuse_unrelated(name, rules.score(names), head[start:], width)
            names, start = wide.stacked_header(head[: header + 3], header) or (names, start)
        names = _fitted_to_rows(name, names, head[start:], width)
    return TextLayout(names, separator, width, start, sum(map(len, lines[:start])), header is not None)


def _records(text: str) -> Iterator[str]:
    """Split text into lines, but keep a quoted cell that has line breaks, such as an article, in one."""
    lines = io.StringIO(text, newline="")
    for line in lines:
        pieces, is_open = [line], line.count('"') % 2 == 1 and bool(OPEN_CELL.search(line))
        while is_open and (more := lines.readline()):
            pieces.append(more)
            is_open = more.count('"') % 2 == 0
        yield from io.StringIO("".join(pieces), newline="") if is_open else ["".join(pieces)]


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
    return max((split_line(line, mark) for mark in marks or ","), key=rules.score)


def _separator(lines: Sequence[str], header: str) -> tuple[str, int]:
    """Find the separator that splits the most rows into the same number of fields, and that number."""
    best = (False, 0, ",", 1)
    filled = [line for line in lines if line.strip()]
    for separator in filter("".join(filled).__contains__, "\t;|,"):
        widths = Counter(
            len(split_line(line, separator)) if '"' in line else line.count(separator) + 1 for line in filled
        )
        header_width = len(split_line(header, separator))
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
        if first and not re.match(r"\W*\d", lines[first - 1]) and len(split_line(lines[first - 1], separator)) == width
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
    if width > 1 and dated and all(len(row) == width or is_note(row) for row in rows):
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
