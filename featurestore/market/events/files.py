"""Read one file of events, piece by piece. No bars are needed yet, so its times are still as the file wrote them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.errors import FeaturestoreError, unknown
from featurestore.hashing import text_id
from featurestore.market.events.columns import as_text, column_names, holds_numbers, is_filled, is_row_numbers
from featurestore.market.events.settings import EVERY_SYMBOL, EventOptions, Settled
from featurestore.market.reading.dates import Stamps, parse_stamps
from featurestore.market.reading.errors import BadCell
from featurestore.market.reading.headers import plain
from featurestore.market.reading.long_tables import read_pieces, sample_of
from featurestore.market.reading.numbers import blanked, decimal_mark, is_blank, is_text, read_numbers
from featurestore.market.reading.symbols import read_symbols
from featurestore.market.reading.tables import Sheet
from featurestore.numeric.arrays import Array

MONTH_OR_YEAR = r"^\d{4}([-/.]\d\d?)?[-/.]?$"
PERIOD_LABEL = r"^\d{4}\W?[A-Za-z]?\d?$|^\d{4}-\d\d$"


@dataclass(frozen=True)
class EventPiece:
    """Some rows of a file: each row's symbol (`symbols[codes]`), its time as written, and its other `values`.

    `unused` gives the reason for each header that makes no column, and `skipped` counts empty rows, titles and footers.
    `open_cell` is the column and text of the file's last cell, if no line break follows it.
    """

    name: str
    symbols: list[str]
    codes: Array
    stamps: Stamps
    values: dict[str, pa.Array]
    settled: Settled
    unused: dict[str, str]
    skipped: int
    open_cell: tuple[str, str] | None


@dataclass(frozen=True)
class EventFile:
    """A file whose conventions a `sample` of its rows has settled. `pieces` reads all of its rows in that way."""

    sample: EventPiece
    pieces: Callable[[], Iterator[EventPiece]]

    @property
    def types(self) -> dict[str, pa.DataType]:
        """The type of each column after the keys."""
        return {name: values.type for name, values in self.sample.values.items()}


def read_file(
    source: Path | pd.DataFrame, options: EventOptions, settled: Settled, types: dict[str, pa.DataType]
) -> EventFile:
    """Settle how a file is read. `settled` and `types` are those of the table that it updates."""
    sheets = partial(read_pieces, source, "data", f"known_at={options.known_at}")
    first = list(islice(remaining := sheets(), 2))
    whole, row_numbers = sample_of(chain(first, remaining)) if first[1:] else (first[0], np.arange(_length(first[0])))
    path = str(source) if isinstance(source, Path) else None
    if whole.may_be_cut and path and path == settled.whole_file:
        raise cut_file(whole.name)
    if not options.market_wide:
        whole.require("symbol", cure="add one, or give --market-wide")
    settled = replace(settled, whole_file=None if whole.may_be_cut else path)
    if (sample := _read_piece(whole, row_numbers, options, settled, types)) is None:
        raise FeaturestoreError(f"{whole.name} has no rows; export it again.")
    if not first[1:]:
        return EventFile(sample, partial(iter, [sample]))

    def pieces() -> Iterator[EventPiece]:
        start, settled, kinds = 0, sample.settled, {name: values.type for name, values in sample.values.items()}
        for sheet in sheets():
            sheet = replace(sheet, others={h: x for h, x in sheet.others.items() if h not in sample.unused})
            if piece := _read_piece(sheet, np.arange(start, start := start + _length(sheet)), options, settled, kinds):
                settled = piece.settled
                yield piece

    return EventFile(sample, pieces)


def _length(sheet: Sheet) -> int:
    return len(sheet.columns["known_at"])


def _read_piece(
    whole: Sheet, row_numbers: Array, options: EventOptions, settled: Settled, types: dict[str, pa.DataType]
) -> EventPiece | None:
    """Read some rows, or give None if they are all empty."""
    filled = np.logical_or.reduce([is_filled(values) for values in (*whole.columns.values(), *whole.others.values())])
    if not filled.any():
        return None
    sheet = whole if filled.all() else whole.filter(pa.array(filled))
    stamps = _read_times(sheet, options, settled, row_numbers[filled])
    settled = replace(
        settled,
        date_order=stamps.date_order or settled.date_order,
        has_clock=settled.has_clock or not stamps.is_date.all(),
    )
    try:
        values, settled, unused = _read_values(sheet, options, settled, types)
    except BadCell as error:
        raise BadCell(error.problem, int(row_numbers[filled][error.row])) from None
    if options.market_wide:
        symbols, codes = [EVERY_SYMBOL], np.zeros(len(stamps.values), np.int32)
    else:
        named = _symbol_cells(sheet.columns["symbol"], blank_is_market=bool(options.text))
        symbols, codes = read_symbols(sheet.name, named, keys=stamps.values)
    skipped = whole.notes + int((~filled).sum())
    open_cell = _last_cell(sheet, options, settled) if whole.may_be_cut else None
    return EventPiece(sheet.name, symbols, codes, stamps, values, settled, unused, skipped, open_cell)


def _symbol_cells(column: pa.Array, *, blank_is_market: bool) -> pa.Array:
    """Give the cells that name the rows' symbols, with a list of them written as text.

    A text that names no symbol is about the whole market. A number with no symbol is a mistake.
    """
    if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
        column = pc.binary_join(column.cast(pa.list_(pa.string())), ",")
    if not is_text(column) and not pa.types.is_null(column.type):
        return column
    cells = column.cast(pa.string())
    if blank_is_market:
        cells = pc.replace_substring_regex(cells.fill_null(""), r"^[\s\[\]]*$", EVERY_SYMBOL)
    return cells


def cut_file(name: str) -> FeaturestoreError:
    """Give the error for a file that seems to be half written."""
    return FeaturestoreError(
        f"{name} stops in the middle of a line, so it may be half written; export it again, or end its last line."
    )


def _read_times(sheet: Sheet, options: EventOptions, settled: Settled, row_numbers: Array) -> Stamps:
    column = sheet.columns["known_at"]
    stamps = parse_stamps(sheet.name, column, options.date_format, settled.date_order)
    if (blank := np.isnat(stamps.values)).any():
        raise FeaturestoreError(
            f"{sheet.name} has no {options.known_at} in data row {row_numbers[blank.argmax()] + 1:,}; "
            "fill it in, or delete the row."
        )
    if is_text(column) and (month := pc.index(pc.match_substring_regex(column, MONTH_OR_YEAR), True).as_py()) >= 0:
        raise FeaturestoreError(
            f"{sheet.name}: the {options.known_at} {column[month].as_py()!r} names no day; "
            "give the day on which each row became known."
        )
    if stamps.zoned:
        return replace(stamps, is_date=np.zeros(len(column), bool))
    if (stamps.values != stamps.values.astype("M8[D]")).any():
        return stamps
    # Every time is a midnight. Databases write plain dates so, and to take those for instants would look ahead.
    if settled.has_clock and pa.types.is_timestamp(column.type):
        return replace(stamps, is_date=np.zeros(len(column), bool))
    return stamps if settled.has_clock or options.tz else replace(stamps, is_date=np.ones(len(column), bool))


def _read_values(
    sheet: Sheet, options: EventOptions, settled: Settled, types: dict[str, pa.DataType]
) -> tuple[dict[str, pa.Array], Settled, dict[str, str]]:
    """Give the columns other than the keys, what they settle, and why any header makes no column."""
    given = dict(sheet.others)
    if options.market_wide and "symbol" in sheet.columns:
        given["symbol"] = sheet.columns["symbol"]

    def texts(header: str) -> pa.Array:
        return as_text(sheet.name, header, given[header])

    values, roles = {}, [_header(asked, sheet) for asked in (options.period, options.text) if asked]
    if len(set(roles)) < len(roles):
        raise FeaturestoreError(f"--text and --period both name {roles[0]!r}; give each its own column.")
    if options.period:
        values["period"] = read_periods(sheet.name, texts(roles[0]), options, settled)
    if options.text:
        values |= text_columns(texts(roles[-1]))
    unused = {}
    for header in (header for header in given if header not in roles):
        if is_blank(given[header]).all():
            unused[header] = "empty"
        elif is_row_numbers(header, given[header]):
            unused[header] = "they only number the rows"
    headers = [header for header in given if header not in (*roles, *unused)]
    names = column_names(headers, settled.names)

    def is_number(header: str) -> bool:
        known = types.get(names[header])
        return pa.types.is_floating(known) if known else holds_numbers(given[header], texts(header))

    numeric = {header: given[header] for header in headers if is_number(header)}
    written = {header: column for header, column in numeric.items() if is_text(column)}
    decimal = options.decimal or decimal_mark(sheet.name, written, list(written), settled.decimal) or settled.decimal
    numbers = read_numbers(sheet.name, numeric, decimal, list(numeric))
    for header in headers:
        values[names[header]] = pa.array(numbers[header], from_pandas=True) if header in numbers else texts(header)
    return values, replace(settled, names=names, decimal=decimal), unused


def _header(asked: str, sheet: Sheet) -> str:
    """Find the header that an option names: the one spelled exactly so, or else the only one spelled alike."""
    alike = [asked] if asked in sheet.others else [header for header in sheet.others if plain(header) == plain(asked)]
    if len(alike) != 1:
        raise unknown("column", asked, sheet.others, sheet.name)
    return alike[0]


def read_periods(file: str, texts: pa.Array, options: EventOptions, settled: Settled) -> pa.Array:
    """Give periods as text that sorts in order of time: labels such as `2024Q1` as they are, and dates in ISO form."""
    texts = blanked(texts)
    if pc.all(pc.match_substring_regex(texts, PERIOD_LABEL)).as_py() is not False:
        return texts
    days = parse_stamps(file, texts, options.date_format, settled.date_order).values.astype("M8[D]")
    return pa.array(days.astype(str), mask=np.isnat(days))


def text_columns(texts: pa.Array) -> dict[str, pa.Array]:
    """Give the column `text`, and the hashes by which results are joined to it."""
    texts = blanked(texts)
    return {"text": texts, "text_id": pa.array([text and text_id(text) for text in texts.to_pylist()], pa.string())}


def _last_cell(sheet: Sheet, options: EventOptions, settled: Settled) -> tuple[str, str]:
    header = sheet.headers[-1]
    if header in sheet.others:
        roles = {_header(asked, sheet): role for role in ("text", "period") if (asked := getattr(options, role))}
        return roles.get(header) or settled.names.get(header, ""), str(sheet.others[header][-1].as_py() or "")
    key = "known_at" if plain(header) == plain(options.known_at) or "symbol" not in sheet.columns else "symbol"
    return key, str(sheet.columns[key][-1].as_py() or "")
