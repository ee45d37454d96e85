"""Reading any table that a user brings, from a file or a DataFrame, into columns under our names.

The steps are:

1. `formats.read_cells` reads the file's format into `Cells`, under the file's own headers.
2. `to_sheet` gives each column a header of its own.
3. `Sheet.with_columns` finds which header is which of our columns.

Dates, numbers and symbols are left as they were written, for `dates`, `numbers` and `symbols` to read.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.errors import FeaturestoreError, some
from featurestore.market.reading.cells import Cells
from featurestore.market.reading.columns import ColumnRules, with_index_named
from featurestore.market.reading.errors import no_rows
from featurestore.market.reading.formats import frame_cells, read_cells
from featurestore.market.reading.inputs import InputFile, input_files, refusing_damage
from featurestore.market.reading.numbers import is_text
from featurestore.market.sources.paths import is_table
from featurestore.numeric.arrays import Array

FRAME_NAME = "The DataFrame"


@dataclass(frozen=True)
class Sheet:
    """One table, with every column either under our name for it or under its own header.

    Attributes
    ----------
    name : str
        The file's name, for messages.
    columns : mapping of str to pyarrow.Array
        The columns that have a meaning to us, under our names.
    headers : sequence of str
        All of the file's headers, in order.
    header_of : mapping of str to str
        The header that each of `columns` came from.
    others : mapping of str to pyarrow.Array
        The remaining columns, under their headers. A header that repeats gains a number: ``eps``, ``eps #2``.
    ends_with_newline, notes, last_line_rows, has_header
        As in `Cells`.
    """

    name: str
    columns: Mapping[str, pa.Array]
    headers: Sequence[str] = ()
    header_of: Mapping[str, str] = field(default_factory=dict)
    others: Mapping[str, pa.Array] = field(default_factory=dict)
    ends_with_newline: bool | None = None
    notes: int = 0
    last_line_rows: int = 1
    has_header: bool = True

    @property
    def may_be_cut(self) -> bool:
        """Whether the file is text that stops without a line break, so that its last row may be incomplete."""
        return self.ends_with_newline is False

    def with_columns(self, rules: ColumnRules, settled: Mapping[str, str] | None = None) -> "Sheet":
        """Move the columns that have a meaning from `others` to `columns`. `settled` is an earlier `header_of`."""
        header_of = rules.choose(self.name, self.others, settled or {})
        columns = {
            ours: self.others[header] if ours == "symbol" else _decoded(self.others[header])
            for ours, header in header_of.items()
        }
        others = {
            header: _decoded(values) for header, values in self.others.items() if header not in header_of.values()
        }
        return replace(self, columns=columns, header_of=header_of, others=others)

    def rename(self, old: str, new: str) -> "Sheet":
        """Give one of `columns` another meaning."""
        columns = {new if name == old else name: values for name, values in self.columns.items()}
        header_of = {new if name == old else name: header for name, header in self.header_of.items()}
        return replace(self, columns=columns, header_of=header_of)

    def without(self, name: str) -> "Sheet":
        """Move one of `columns` back to `others`."""
        columns, header_of = dict(self.columns), dict(self.header_of)
        others = {**self.others, header_of.pop(name): columns.pop(name)}
        return replace(self, columns=columns, header_of=header_of, others=others)

    def require(self, *names: str, cure: str) -> None:
        """Refuse the table unless it has all of these columns. `cure` ends the message."""
        if missing := [name for name in names if name not in self.columns]:
            seen = f" among {', '.join(self.headers[:12])[:200]}" if self.headers else ""
            raise FeaturestoreError(f"{self.name} has no {' or '.join(missing)} column{seen}; {cure}.")

    def filter(self, keep: pa.Array | Array) -> "Sheet":
        """The same table with only the rows where `keep` is true."""
        return replace(
            self,
            columns={name: values.filter(keep) for name, values in self.columns.items()},
            others={header: values.filter(keep) for header, values in self.others.items()},
        )


def read_sheet(source: Path | pd.DataFrame, kind: str, columns: str | None = None) -> Sheet:
    """Read one table.

    Parameters
    ----------
    source : pathlib.Path or pandas.DataFrame
        A zip archive must hold exactly one table.
    kind : {"bars", "members", "data", "scores", "renames"}
        The section of headers.toml that lists its columns.
    columns : str, optional
        The user's ``--columns``.

    Returns
    -------
    Sheet

    Examples
    --------
    >>> sheet = read_sheet(pd.DataFrame({"Ticker": ["KO"], "Weight": [1.0]}), "members")
    >>> dict(sheet.header_of), list(sheet.others)
    ({'symbol': 'Ticker'}, ['Weight'])
    """
    rules = ColumnRules.parse(kind, columns)
    if isinstance(source, pd.DataFrame):
        with refusing_damage(FRAME_NAME):
            return to_sheet(FRAME_NAME, frame_cells(source)).with_columns(rules)
    file = only_table(source)
    with refusing_damage(file.name):
        return to_sheet(file.name, next(read_cells(file, rules))).with_columns(rules)


def only_table(source: Path) -> InputFile:
    """Give the file at a path, or the one table inside it if it is a zip archive."""
    files = [file for file in input_files(source) if not file.member or is_table(file.location)]
    if not files:
        raise no_rows(source.name)
    if len(files) > 1:
        members = some(file.member or "" for file in files)
        raise FeaturestoreError(f"{source.name} holds several tables ({members}); unpack it, and name one.")
    return files[0]


def to_sheet(name: str, cells: Cells) -> Sheet:
    """Give each column of a table a header of its own. None has a meaning yet, so all are in `Sheet.others`."""
    table = with_index_named(cells)
    columns = {
        header: column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        for header, written, column in zip(
            _distinct(table.column_names), table.column_names, table.columns, strict=True
        )
        if written or not _is_empty(column)
    }
    return Sheet(
        name,
        {},
        list(columns),
        {},
        columns,
        cells.ends_with_newline,
        cells.notes,
        cells.last_line_rows,
        cells.has_header,
    )


def _distinct(headers: Sequence[str]) -> list[str]:
    """Name an empty header for its position, and number a header that repeats."""
    taken, distinct = set(headers), {}
    for position, header in enumerate(headers):
        name, number = header or f"column {position + 1}", 1
        while name in distinct or (name != header and name in taken):
            number += 1
            name = f"{header or 'column'} #{number}"
        distinct[name] = position
    return list(distinct)


def _is_empty(column: pa.ChunkedArray) -> bool:
    """A separator at the end of every line makes such a column."""
    return is_text(column) and not pc.max(pc.binary_length(column)).as_py()


def _decoded(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    return column.cast(pa.large_string()) if pa.types.is_string_view(column.type) else column
