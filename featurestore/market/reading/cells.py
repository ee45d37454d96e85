"""The value that every file format is read into, before any column has a meaning."""

from dataclasses import dataclass

import pyarrow as pa


@dataclass(frozen=True)
class Cells:
    """The rows of one file under the file's own headers.

    Attributes
    ----------
    table : pyarrow.Table
        Text formats give every cell as trimmed text. Headers may repeat.
    ends_with_newline : bool or None
        False if delimited text stops without a line break or inside quotes, so that its last row may be incomplete.
        None for other formats, in which a cut cannot go unnoticed.
    notes : int
        How many lines below the header were remarks or repeated headers.
    last_line_rows : int
        How many rows at the end of `table` come from the file's last row. A wide file gives one for each ticker.
    has_header : bool
        False if the headers are only positions: ``column 1``, ``column 2`` and so on.
    names_are_final : bool
        True if a column with no real header is not to be taken for the dates, whatever it holds.
    """

    table: pa.Table
    ends_with_newline: bool | None = None
    notes: int = 0
    last_line_rows: int = 1
    has_header: bool = True
    names_are_final: bool = False
