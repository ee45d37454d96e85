"""Cutting a long file of bars so that each piece, read alone, gives what it would give as part of the whole.

Two things depend on rows that may be far apart: which of two rows for one bar is the later revision, and whether a
time of 930 is 09:30 or 00:09:30. A file that has such a column is read twice.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.errors import FeaturestoreError
from featurestore.market.reading.cells import Cells
from featurestore.market.reading.columns import ColumnRules
from featurestore.market.reading.conflicts import settles_conflicts
from featurestore.market.reading.tables import Sheet, to_sheet
from featurestore.market.symbols import canonical
from featurestore.numeric.arrays import Array


def bar_pieces(name: str, read: Callable[[], Iterator[Cells]], rules: ColumnRules) -> Iterator[Cells]:
    """Give the pieces that `read` gives, with times of one width, and with all rival rows in the last of them."""
    first = list(islice(remaining := read(), 2))
    sheet = _sheet(name, first[0], rules) if first[1:] else None
    has_rivals = sheet is not None and any(map(settles_conflicts, sheet.others))
    clock = sheet.header_of.get("time") if sheet and _clock_digits(sheet) else None
    pieces = chain(iter(first), remaining)
    del first, sheet
    if not (has_rivals or clock):
        yield from pieces
        return
    keys, digits = [], 0
    for cells in pieces:
        sheet = to_sheet(name, cells).with_columns(rules)
        keys.append(_keys(sheet) if has_rivals else np.zeros(0, np.uint64))
        digits = max(digits, _clock_digits(sheet))
    ordered = np.sort(np.concatenate(keys))
    repeated, rivals = np.unique(ordered[1:][ordered[1:] == ordered[:-1]]), list[pa.Table]()
    for number, cells in enumerate(read()):
        table = _with_padded_clock(cells.table, clock, digits) if clock else cells.table
        if number == len(keys) - 1:
            table = pa.concat_tables([*rivals, table])
        elif (is_rival := np.isin(keys[number], repeated)).any():
            rivals.append(table.filter(is_rival))
            table = table.filter(~is_rival)
        yield replace(cells, table=table)


def _sheet(name: str, cells: Cells, rules: ColumnRules) -> Sheet | None:
    """Find the columns of a long table. Any other table has its faults named when it is read."""
    try:
        sheet = to_sheet(name, cells).with_columns(rules)
    except FeaturestoreError:
        return None
    return sheet if sheet.columns.keys() & {"date", "time"} else None


def _keys(sheet: Sheet) -> Array:
    """Hash each row's symbol, date and time."""
    keys = np.zeros(len(next(iter(sheet.columns.values()))), np.uint64)
    for name in sheet.columns.keys() & {"symbol", "date", "time"}:
        encoded = sheet.columns[name].cast(pa.string()).fill_null("").dictionary_encode()
        texts = [name + (canonical(text) if name == "symbol" else text) for text in encoded.dictionary.to_pylist()]
        keys += pd.util.hash_array(np.array(texts, object))[encoded.indices.to_numpy()]
    return keys


def _clock_digits(sheet: Sheet) -> int:
    """Give the most digits in a time column of plain numbers, such as 93000, or 0 if there is no such column."""
    if not sheet.columns.keys() >= {"date", "time"} or pa.types.is_temporal(sheet.columns["time"].type):
        return 0
    clock = sheet.columns["time"].cast(pa.string())
    if not pc.all(pc.match_substring_regex(clock, r"^\d{0,9}$")).as_py():
        return 0
    return int(pc.max(pc.binary_length(clock)).as_py())


def _with_padded_clock(table: pa.Table, header: str, digits: int) -> pa.Table:
    clock = table[header].cast(pa.string())
    padded = pc.if_else(pc.equal(clock, ""), clock, pc.utf8_lpad(clock, digits, "0"))
    return table.set_column(table.column_names.index(header), header, padded)
