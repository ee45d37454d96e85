"""From one table to `RawBars`. `read_bars` lists the steps, each of which is one function."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePath

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.errors import FeaturestoreError
from featurestore.market.raw import KEPT, PRICES, VALUES, Layout, RawBars
from featurestore.market.reading import file_names, headers
from featurestore.market.reading.cells import Cells
from featurestore.market.reading.conflicts import reject_rows
from featurestore.market.reading.dates import DateOrder, Stamps, parse_stamps
from featurestore.market.reading.errors import AmbiguousValue, no_rows
from featurestore.market.reading.layouts import (
    Hints,
    Settled,
    choose_columns,
    describe_layout,
    kept_headers,
    refuse_if_cut,
    value_names,
    with_settled,
)
from featurestore.market.reading.numbers import FIRST_ROWS, blanked, decimal_mark, has_comma, is_text, read_numbers
from featurestore.market.reading.symbols import read_symbols
from featurestore.market.reading.tables import Sheet
from featurestore.market.symbols import canonical
from featurestore.numeric.arrays import Array, Rows, take

DATE = r"\d+\W*\w*\W*\d"


@dataclass(frozen=True)
class Origin:
    """Where the rows of a table came from.

    Attributes
    ----------
    names : tuple of str
        The names of the files, for messages. Small files of one layout are read as one table.
    saved : ndarray of datetime64[us], shape (files,)
        When each was saved, in UTC.
    paths : tuple of pathlib.PurePath
        Their paths, which may give a symbol or a date. A DataFrame has none.
    row_counts : ndarray of int, shape (files,), optional
        How many rows each file gave, if there are several.
    is_lone : bool
        Whether this is the source's only file, to which the user may give a symbol.
    may_guess : bool
        Whether numbers that no header calls closes may be taken for them.
    """

    names: tuple[str, ...]
    saved: Array
    paths: tuple[PurePath, ...] = ()
    row_counts: Array | None = None
    is_lone: bool = True
    may_guess: bool = True


def read_bars(cells: Cells, origin: Origin, hints: Hints, settled: Settled) -> tuple[RawBars, list[str]]:
    """Read the bars in a table.

    Parameters
    ----------
    cells : Cells
    origin : Origin
    hints : Hints
    settled : callable
        Gives the layout that was settled for a key, or None.

    Returns
    -------
    bars : RawBars
    spellings : list of str
        Each file's symbol as its name spells it. Empty if the names were not needed.
    """
    sheet, known = choose_columns(
        origin.names[0], cells, origin.paths[0] if origin.paths else None, hints, settled, may_guess=origin.may_guess
    )
    refuse_if_cut(sheet, known)
    rows_given = len(sheet.columns["close"])
    file = np.repeat(
        np.arange(len(origin.names), dtype=np.int32), rows_given if origin.row_counts is None else origin.row_counts
    )
    keep, remarks = find_remarks(sheet)
    marks = {"file": file}
    if sheet.may_be_cut:
        marks["unterminated"] = np.append(file[sheet.last_line_rows :], np.full(sheet.last_line_rows, -1)) != file
    if keep is not None:
        sheet, marks = sheet.filter(keep), take(marks, keep)
    if not len(marks["file"]):
        raise no_rows(sheet.name)
    sheet, stamps, date_order = read_times(sheet, hints, known)
    values, decimal = read_values(sheet, hints, known)
    kept = kept_headers(sheet, hints)
    values |= read_kept(sheet, kept, decimal)
    layout = describe_layout(sheet, known, kept, date_order, decimal)
    rows = marks | values | {"stamp": stamps.local, "offset": _offsets(stamps, layout)}
    rows["saved"] = (
        origin.saved[rows["file"]] if len(origin.names) > 1 else np.broadcast_to(origin.saved[0], len(stamps.local))
    )
    symbols, rows["symbol"], spellings = find_symbols(sheet, rows, origin, hints)
    if (rejected := reject_rows(sheet, rows, symbols)).any():
        rows["rejected"] = rejected
    return RawBars(symbols, rows, layout, origin.names, remarks=sheet.notes + remarks), spellings


def find_remarks(sheet: Sheet) -> tuple[Array | None, int]:
    """Find the rows that are empty or are remarks: those with no price and nothing like a date.

    Returns which rows to keep, or None for all, and how many of the rest were not empty.
    """
    date = sheet.columns["date"]
    if not is_text(date):
        dated = pc.invert(pc.is_null(date, nan_is_null=True))
    elif pc.all(pc.match_substring_regex(pc.unique(date), f"^{DATE}"), skip_nulls=False).as_py():
        return None, 0  # The pattern with letters takes milliseconds to compile.
    else:
        dated = pc.match_substring_regex(date, rf"^\W*(\pL{{3,9}}\W+){{0,2}}{DATE}").fill_null(False)
    if pc.all(dated).as_py():
        return None, 0
    keep = dated.to_numpy(zero_copy_only=False) | _matches(sheet.columns["close"], r"\d")
    rest = sheet.filter(~keep)
    filled = [
        _matches(values, ".")
        for values in (*rest.columns.values(), *rest.others.values())
        if not pa.types.is_nested(values.type)
    ]
    return keep, int(np.logical_or.reduce(filled).sum())


def _matches(values: pa.Array, pattern: str) -> Array:
    found = pc.match_substring_regex(blanked(values.cast(pa.large_string())), pattern)
    return found.fill_null(False).to_numpy(zero_copy_only=False)


def read_times(sheet: Sheet, hints: Hints, known: Layout) -> tuple[Sheet, Stamps, DateOrder | None]:
    """Read each row's stamp, from the date column and any time column.

    Returns the table, in which a time column that was of no use has become unused, the stamps, and the date order.
    """
    column = sheet.columns["date"]
    if "time" in sheet.columns:
        if (joined := join_time(column, sheet.columns["time"])) is None:
            sheet = sheet.without("time")
        else:
            column = joined
    date_format = hints.date_format or ("%Y-%m" if _are_months(column) else None)
    stamps = with_settled(lambda order: parse_stamps(sheet.name, column, date_format, order), known.date_order, known)
    if np.isnat(stamps.local).any():
        raise FeaturestoreError(f"{sheet.name} has a row with prices and no date; fill it in, or delete the row.")
    hinted: Mapping[str, DateOrder] = {"%d%m": "day-first", "%m%d": "month-first"}
    pattern = hints.date_format or ""
    return sheet, stamps, hinted.get(pattern[:2] + pattern[3:5]) or stamps.date_order or known.date_order


def _are_months(column: pa.Array) -> bool:
    """Whether the dates are written like 2024-03, as those of monthly bars may be."""
    return is_text(column) and bool(pc.all(pc.match_substring_regex(column[:FIRST_ROWS], r"^\d{4}-\d\d$")).as_py())


def join_time(date: pa.Array, time: pa.Array) -> pa.Array | None:
    """Combine a date column with a time column. None if the time column adds nothing.

    Examples
    --------
    >>> join_time(pa.array(["20240304"]), pa.array(["93000"])).to_pylist()
    ['2024-03-04 09:30:00']
    """
    if pa.types.is_timestamp(time.type):
        return time
    if pa.types.is_duration(time.type):
        time = time.cast(pa.duration("us"), safe=False).cast(pa.int64()).cast(pa.time64("us"))
    clock, day = blanked(time.cast(pa.string())), date.cast(pa.string())
    if clock.null_count == len(clock):
        return None
    if pc.all(pc.match_substring_regex(clock, r"^\d{10}|^\d+[-/.]\d+[-/.]\d+[ T]\d")).as_py():
        return clock  # It holds the date as well, as BaoStock's does.
    if pc.all(pc.match_substring_regex(clock, r"^(19|20)\d{6}$")).as_py():
        return None  # It only repeats the date.
    if pc.all(pc.match_substring_regex(clock, r"^\d{1,9}$")).as_py():  # HHMM, HHMMSS or HHMMSSmmm, as numbers
        longest = pc.max(pc.binary_length(clock)).as_py()
        padded = pc.utf8_lpad(clock, 4 if longest <= 4 else 6 if longest <= 6 else 9, "0")
        clock = pc.replace_substring_regex(pc.utf8_rpad(padded, 6, "0"), r"^(\d\d)(\d\d)(\d\d).*", r"\1:\2:\3")
    day = pc.replace_substring_regex(day, r"[ T]00:00(:00(\.0+)?)?$", "")
    has_clock = pc.any(pc.match_substring(day, ":")).as_py()
    if has_clock or not pc.all(pc.match_substring_regex(clock, r"^\d?\d:\d\d")).as_py():
        return None
    return pc.binary_join_element_wise(
        pc.replace_substring_regex(day, r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3"), clock, " "
    )


def _offsets(stamps: Stamps, layout: Layout) -> Array:
    if stamps.zoned:
        return ((stamps.local - stamps.values) / np.timedelta64(1, "m")).astype(np.float32)
    return np.full(len(stamps.local), 0 if layout.zone == "UTC" else np.nan, np.float32)


def read_values(sheet: Sheet, hints: Hints, known: Layout) -> tuple[Rows, str | None]:
    """Read the prices, volumes and corporate actions. Returns them with the layout's decimal mark."""
    vendor = headers.conventions(sheet.headers)
    columns = {name: sheet.columns[name] for name in value_names(sheet)}
    texts = {name: values for name, values in columns.items() if is_text(values)}
    if not texts and sheet.ends_with_newline is not None:  # Plain files that were parsed in bulk, with decimal points
        texts = {"close": columns["close"][:FIRST_ROWS].cast(pa.string())}
        if known.decimal == ",":
            raise AmbiguousValue(f"{sheet.name} has decimal points, but this source has used commas.")
    if sheet.ends_with_newline is None and not any(map(has_comma, texts.values())):
        mark, decimal = ".", known.decimal  # A workbook's or a DataFrame's numbers are not in the source's spelling.
    else:
        if sheet.may_be_cut and len(sheet.columns["close"]) > sheet.last_line_rows:
            texts = {
                name: values[: -sheet.last_line_rows] for name, values in texts.items()
            }  # Half a number proves nothing.
        proved = hints.decimal or with_settled(
            lambda given: decimal_mark(sheet.name, texts, PRICES, given), known.decimal, known
        )
        decimal = proved or known.decimal
        mark = decimal or "."
    rows = read_numbers(sheet.name, columns, mark)
    if vendor.get("signed_close"):
        rows |= {name: np.abs(rows[name]) for name in PRICES}
    if (divisor := rows.pop("adj_divisor", None)) is not None:
        rows["adj_factor"] = 1 / np.where(divisor > 0, divisor, np.nan)
    blank = {name: np.full(len(rows["close"]), np.nan) for name in VALUES if name not in rows}
    return rows | blank, decimal


def read_kept(sheet: Sheet, kept: Mapping[str, str], decimal: str | None) -> Rows:
    """Read the other columns that the user keeps. An infinite value, such as a ratio to zero, is blank."""
    by_header = {header: sheet.columns[ours] for ours, header in sheet.header_of.items()} | dict(sheet.others)
    numbers = read_numbers(sheet.name, {header: by_header[header] for header in kept.values()}, decimal)
    return {KEPT + name: np.where(np.isinf(numbers[header]), np.nan, numbers[header]) for name, header in kept.items()}


def find_symbols(sheet: Sheet, rows: Rows, origin: Origin, hints: Hints) -> tuple[list[str], Array, list[str]]:
    """Find each row's symbol: in its column, or else as the user gave it, or else in the file's name.

    Returns the symbols, each row's position among them, and the spelling in each file's name that was used.
    """
    if "symbol" in sheet.columns:
        return *read_symbols(sheet.name, sheet.columns["symbol"]), []
    if hints.symbol and origin.is_lone:
        return [canonical(hints.symbol)], np.zeros(len(rows["stamp"]), np.int32), []
    if not origin.paths:
        raise FeaturestoreError(f"{sheet.name} has no symbol column; add one, or give the symbol as the universe.")
    starts = np.searchsorted(rows["file"], np.arange(len(origin.paths), dtype=np.int32))
    first, last = (fold.reduceat(rows["stamp"], starts).astype("M8[D]") for fold in (np.minimum, np.maximum))
    spellings = [file_names.symbol_in_name(*file, hints.symbol) for file in zip(origin.paths, first, last, strict=True)]
    symbols, code_of_file = read_symbols(sheet.name, pa.array(spellings))
    return symbols, code_of_file[rows["file"]], spellings
