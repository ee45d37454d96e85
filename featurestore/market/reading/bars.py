"""From one table to `RawBars`. `read_bars` lists the steps, each of which is one function."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.errors import FeaturestoreError
from featurestore.market.raw import ACTIONS, PRICES, VALUES, Layout, RawBars
from featurestore.market.reading import file_names, headers
from featurestore.market.reading.cells import Cells
from featurestore.market.reading.columns import ColumnRules
from featurestore.market.reading.conflicts import reject_rows
from featurestore.market.reading.dates import DateOrder, Stamps, parse_stamps
from featurestore.market.reading.errors import AmbiguousValue, NoData, no_rows
from featurestore.market.reading.numbers import FIRST_ROWS, blanked, decimal_mark, has_comma, is_text, read_numbers
from featurestore.market.reading.symbols import read_symbols
from featurestore.market.reading.tables import Sheet, to_sheet
from featurestore.market.reading.wide import to_long
from featurestore.market.symbols import canonical
from featurestore.numeric.arrays import Array, Rows, take

Settled = Callable[[str], Layout | None]
Result = TypeVar("Result")
DATE = r"\d+\W*\w*\W*\d"


@dataclass(frozen=True)
class Hints:
    """What the user said about their files. It overrides both the files and what was settled before.

    Attributes
    ----------
    columns, date_format, decimal : str, optional
        The options of those names.
    symbol : str, optional
        The symbol of a lone file or a DataFrame that has no symbol column.
    """

    columns: str | None = None
    date_format: str | None = None
    decimal: str | None = None
    symbol: str | None = None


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
    """

    names: tuple[str, ...]
    saved: Array
    paths: tuple[PurePath, ...] = ()
    row_counts: Array | None = None


def layout_key(names: Iterable[str]) -> str:
    """Make the key of a `Layout` from its headers, whatever their order."""
    return hashlib.sha256("\n".join(sorted(names)).encode(errors="replace")).hexdigest()[:16]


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
    sheet, known = choose_columns(origin.names[0], cells, origin, hints, settled)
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
    layout = describe_layout(sheet, known, date_order, decimal)
    rows = marks | values | {"stamp": stamps.local, "offset": _offsets(stamps, layout)}
    rows["saved"] = (
        origin.saved[rows["file"]] if len(origin.names) > 1 else np.broadcast_to(origin.saved[0], len(stamps.local))
    )
    symbols, rows["symbol"], spellings = find_symbols(sheet, rows, origin, hints)
    if (rejected := reject_rows(sheet, rows, symbols)).any():
        rows["rejected"] = rejected
    return RawBars(symbols, rows, layout, origin.names, remarks=sheet.notes + remarks), spellings


def choose_columns(name: str, cells: Cells, origin: Origin, hints: Hints, settled: Settled) -> tuple[Sheet, Layout]:
    """Find the bar columns: as the user named them, or else as was settled for these headers, or else by their names.

    Returns the table, and what was settled about its layout, which is only its key if nothing was.
    """
    rules = ColumnRules.parse("bars", hints.columns)
    sheet = to_sheet(name, cells if rules.positions else to_long(name, cells))
    key = layout_key(sheet.headers)
    known = settled(key) or Layout(key)
    try:
        sheet = sheet.with_columns(rules, {} if known.borrowed and not sheet.has_header else known.columns)
    except FeaturestoreError as error:
        is_unrelated = sheet.has_header and rules.score(sheet.headers) < 4
        raise NoData(str(error)) if is_unrelated else error from None
    if origin.paths:
        sheet = _with_path_columns(sheet, origin.paths[0])
    if "date" not in sheet.columns and "time" in sheet.columns:
        sheet = sheet.rename("time", "date")
    if not sheet.has_header and not sheet.columns.keys() >= set(PRICES):
        raise FeaturestoreError(
            f"{name} has no header that names its columns; give --columns, such as date,open,high,low,close,volume."
        )
    try:
        sheet.require("date", *PRICES, cure="name them with --columns, such as close=Last")
    except FeaturestoreError as error:
        if len(sheet.columns.keys() & set(PRICES)) < 3:
            raise NoData(str(error)) from None
        raise
    return sheet, replace(known, key=key)


def _with_path_columns(sheet: Sheet, path: PurePath) -> Sheet:
    """Add the symbol or the date that the path gives, if the file has none."""
    found = {ours: value for ours, (_, value) in file_names.partitions(path).items()}
    if "date" not in sheet.columns and "date" not in found and (day := file_names.day_in_name(path)):
        found["date"] = day
    rows = len(next(iter(sheet.columns.values()), ()))
    added = {ours: pa.repeat(pa.scalar(value, pa.string()), rows) for ours, value in found.items()}
    return replace(sheet, columns=added | dict(sheet.columns)) if added else sheet


def refuse_if_cut(sheet: Sheet, known: Layout) -> None:
    """Refuse text that stops without a line break, if this source's files have always ended with one."""
    if sheet.may_be_cut and known.ends_with_newline and not known.borrowed:
        raise FeaturestoreError(
            f"{sheet.name} stops in the middle of a line, unlike this source's earlier files, so it may have been cut "
            "off; export it again, or if it is whole end it with a line break."
        )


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
    stamps = _by_own_proof(
        lambda order: parse_stamps(sheet.name, column, hints.date_format, order), known.date_order, known
    )
    if np.isnat(stamps.local).any():
        raise FeaturestoreError(f"{sheet.name} has a row with prices and no date; fill it in, or delete the row.")
    hinted: Mapping[str, DateOrder] = {"%d%m": "day-first", "%m%d": "month-first"}
    pattern = hints.date_format or ""
    return sheet, stamps, hinted.get(pattern[:2] + pattern[3:5]) or stamps.date_order or known.date_order


def _by_own_proof(read: Callable[..., Result], setting: str | None, known: Layout) -> Result:
    """Read with a settled date order or decimal mark. One borrowed from another source is only a last resort."""
    if known.borrowed and setting:
        try:
            return read(None)
        except AmbiguousValue:
            pass
    return read(setting)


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
    columns = {name: sheet.columns[name] for name in _value_names(sheet)}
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
        proved = hints.decimal or _by_own_proof(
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


def _value_names(sheet: Sheet) -> list[str]:
    """The columns of numbers that are used."""
    divisor = () if "adj_factor" in sheet.columns else ("adj_divisor",)
    return [name for name in (*VALUES, *ACTIONS, *divisor) if name in sheet.columns]


def _basis(sheet: Sheet) -> str:
    """What the headers say about the prices: ``收盘价(前复权)`` and ``close=Adj Close`` are adjusted."""
    spelled = [headers.plain(sheet.header_of[name], keep_brackets=True) for name in PRICES]
    if all(any(word in header.replace("unadj", "") for word in ("adj", "前复权", "后复权")) for header in spelled):
        return "adjusted"
    return headers.conventions(sheet.headers).get("basis", "unknown")


def describe_layout(sheet: Sheet, known: Layout, date_order: DateOrder | None, decimal: str | None) -> Layout:
    """Record how a table was read, and what its headers say about its units, prices and times."""
    vendor = headers.conventions(sheet.headers)
    used = {"symbol", "date", "time", *_value_names(sheet)}
    columns = {ours: header for ours, header in sheet.header_of.items() if ours in used}
    units = {name: headers.unit(columns[name]) if name in columns else None for name in ("volume", "amount")}
    earlier_ending = None if known.borrowed else known.ends_with_newline
    return Layout(
        key=known.key,
        columns=columns,
        unused=tuple(header for header in sheet.headers if header not in columns.values()),
        date_order=date_order,
        decimal=decimal,
        ends_with_newline=earlier_ending if sheet.ends_with_newline is None else sheet.ends_with_newline,
        volume_unit=units["volume"],
        amount_unit=units["amount"],
        usual_units=(vendor["volume"], vendor.get("amount", 1)) if "volume" in vendor else None,
        basis=_basis(sheet),  # type: ignore[arg-type]
        stamp=vendor.get("stamp"),
        calendar=vendor.get("calendar"),
        zone=vendor.get("zone"),
    )


def find_symbols(sheet: Sheet, rows: Rows, origin: Origin, hints: Hints) -> tuple[list[str], Array, list[str]]:
    """Find each row's symbol: in its column, or else as the user gave it, or else in the file's name.

    Returns the symbols, each row's position among them, and the spelling in each file's name that was used.
    """
    if "symbol" in sheet.columns:
        return *read_symbols(sheet.name, sheet.columns["symbol"]), []
    if hints.symbol:
        return [canonical(hints.symbol)], np.zeros(len(rows["stamp"]), np.int32), []
    if not origin.paths:
        raise FeaturestoreError(f"{sheet.name} has no symbol column; add one, or give the symbol as the universe.")
    starts = np.searchsorted(rows["file"], np.arange(len(origin.paths)))
    first, last = (fold.reduceat(rows["stamp"], starts).astype("M8[D]") for fold in (np.minimum, np.maximum))
    spellings = list(map(file_names.symbol_in_name, origin.paths, first, last))
    symbols, code_of_file = read_symbols(sheet.name, pa.array(spellings))
    return symbols, code_of_file[rows["file"]], spellings
