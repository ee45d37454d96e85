"""Parsing the rows of delimited text, whole or block by block, and telling them from remarks and footers."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from featurestore.errors import FeaturestoreError
from featurestore.market.reading.cells import Cells
from featurestore.market.reading.columns import DATE_LIKE

HEAD_LINES = 60
# The bytes that a row may have. Arrow reads ahead by dozens of blocks of this size.
LONGEST_ROW = 2 << 20
csv.field_size_limit(max(csv.field_size_limit(), 4 * LONGEST_ROW))
TOTALS = ("Total", "Totals", "Total:", "Grand Total", "Sum", "Summe", "Gesamt", "合计", "总计")
PROSE = re.compile(r"[^\W\d].*(?:[a-z] |[:：](?![A-Z0-9]))|[#*©]")  # NYSE:KO is a ticker.
PADDING = ' \t\xa0"'


@dataclass(frozen=True)
class TextLayout:
    """A text's headers, separator and fields to a row. `lines_above`, of `skipped` characters, precede the rows."""

    names: Sequence[str]
    separator: str
    width: int
    lines_above: int
    skipped: int
    has_header_line: bool

    @property
    def has_header(self) -> bool:
        """Whether the names are more than positions."""
        return self.names[0] != "column 1"


class RowParser:
    """Reads every cell as trimmed text, and counts the remarks. Any other row of the wrong width is refused."""

    def __init__(self, name: str, layout: TextLayout) -> None:
        self._name, self._layout, self._notes = name, layout, 0
        self._damaged: list[pa.csv.InvalidRow] = []

    def options(self, block_size: int) -> tuple[object, object, object]:
        """Give the options of Arrow's CSV readers."""
        names = [str(position) for position in range(self._layout.width)]
        return (
            pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=block_size),
            pa.csv.ParseOptions(
                delimiter=self._layout.separator, invalid_row_handler=self._judge, newlines_in_values=True
            ),
            pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )

    @contextmanager
    def refusing_damaged_rows(self) -> Iterator[None]:
        """Turn Arrow's complaint about a row of the wrong width into a refusal that names the row."""
        try:
            yield
        except pa.ArrowInvalid as error:
            if "straddl" in str(error):
                raise FeaturestoreError(
                    f"{self._name} has a row of over 2 MB, or a quote that is never closed; "
                    "mend the quote, or save the table as Parquet."
                ) from None
            if not self._damaged:
                raise
            row = self._damaged[0]
            raise FeaturestoreError(
                f"{self._name}, row {row.number + self._layout.lines_above}, has {row.actual_columns} fields where "
                f"the others have {self._layout.width} ({row.text[:60]!r}); mend or delete it."
            ) from None

    def table(self, parsed: pa.Table, *, padded: bool = True) -> pa.Table:
        """Trim and name the cells that Arrow parsed, and drop repeats of the header."""
        columns = [pc.utf8_trim(column, PADDING) for column in parsed.columns] if padded else parsed.columns
        table = pa.table(columns, names=[*self._layout.names, *[""] * self._layout.width][: self._layout.width])
        table = _without_repeated_headers(table) if self._layout.has_header_line else table
        self._notes += len(parsed) - len(table)
        return table

    def last_cells(self, table: pa.Table, ending: str, *, odd_quotes: bool) -> Cells:
        """Drop the footer from the last rows, and see from the text's `ending` whether it may have been cut off."""
        layout, rows_read = self._layout, len(table)
        inside_quotes = bool(rows_read) and table[-1][-1].as_py().endswith(("\n", "\r")) and odd_quotes
        table = _without_footer(table)
        unterminated = not ending.rstrip(" \t").endswith(("\n", "\r")) and _is_last_row(ending, table, layout.separator)
        may_be_cut = unterminated or inside_quotes
        if may_be_cut and any(layout.names[layout.width :]):
            raise FeaturestoreError(f"{self._name} stops in the middle of a row, as if cut off; export it again.")
        notes = self._notes + rows_read - len(table)
        return Cells(table, not may_be_cut, notes, has_header=layout.has_header)

    def _judge(self, row: pa.csv.InvalidRow) -> str:
        cells = split_line(row.text, self._layout.separator)
        if not is_note(cells):
            self._damaged.append(row)
            return "error"
        self._notes += any(cells)
        return "skip"


def split_line(line: str, separator: str) -> list[str]:
    """Split one line into trimmed cells."""
    rows = csv.reader(io.StringIO(line, newline=""), delimiter=separator, skipinitialspace=True)
    return [cell.strip() for cell in next(rows, [])]


def is_note(cells: Sequence[str]) -> bool:
    """Whether a line with the wrong number of fields is a remark, and not a damaged row."""
    filled = [cell for cell in cells if cell]
    if not filled or PROSE.match(filled[0]):
        return len(filled) <= 2 or not any(re.fullmatch(r"[\d.,]+", cell) for cell in filled[2:])
    return len(filled) <= 2 and not any(cell[0].isdigit() for cell in filled)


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
    cells = split_line(last_line, separator)
    return not (
        len(table) and cells and cells[0] != table[0][-1].as_py() and PROSE.match(cells[0]) and '"' not in last_line
    )
