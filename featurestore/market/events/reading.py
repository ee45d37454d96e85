"""Read a user's table of events. No bars are needed yet, so its times are still as the file wrote them."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.errors import FeaturestoreError, unknown
from featurestore.hashing import text_id
from featurestore.market.events.asof import EventColumn
from featurestore.market.events.columns import as_text, column_names, holds_numbers, plain_name
from featurestore.market.events.periods import usual_months
from featurestore.market.events.settings import EVERY_SYMBOL, KEYS, EventOptions, Settled
from featurestore.market.events.units import given_unit, implied_unit
from featurestore.market.reading.dates import Stamps, parse_stamps
from featurestore.market.reading.headers import plain
from featurestore.market.reading.numbers import blanked, decimal_mark, is_text, read_numbers
from featurestore.market.reading.symbols import read_symbols
from featurestore.market.reading.tables import Sheet, read_sheet
from featurestore.numeric.arrays import Array

MONTH_OR_YEAR = r"^\d{4}([-/.]\d\d?)?[-/.]?$"
PERIOD_LABEL = r"^\d{4}\W?[A-Za-z]?\d?$|^\d{4}-\d\d$"


@dataclass(frozen=True)
class StoredEvents:
    """A table of the previous version.

    Parameters
    ----------
    rows : pyarrow.Table
        The stored rows.
    options : EventOptions
        The options with which its last file was read.
    settled : mapping
        The `settled` of the update that made it. It is empty for a table of store format 1.
    """

    rows: pa.Table
    options: EventOptions
    settled: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class EventFile:
    """The rows of one file: each row's symbol (`symbols[codes]`), its time as written, and its other `values`.

    `empty_columns` are the headers with no value under them, and `skipped` counts empty rows, titles and footers.
    `open_cell` is the column and text of the file's last cell, if no line break follows it.
    """

    name: str
    symbols: list[str]
    codes: Array
    stamps: Stamps
    values: dict[str, pa.Array]
    settled: Settled
    empty_columns: list[str]
    skipped: int
    open_cell: tuple[str, str] | None


@dataclass(frozen=True)
class RawEvents:
    """A file beside the stored table that it updates. Either may be missing.

    `as_before` is the same file read with the previous options, which shows the stored rows that came from it.
    """

    options: EventOptions
    stored: StoredEvents | None
    file: EventFile | None = None
    as_before: EventFile | None = None

    @property
    def columns(self) -> dict[str, str]:
        """The kind, `number` or `text`, of each column that the updated table has after its keys."""
        types = {column.name: column.type for column in self.stored.rows.schema} if self.stored else {}
        types |= {name: values.type for name, values in (self.file.values if self.file else {}).items()}
        return {
            name: "number" if pa.types.is_floating(kind) else "text" for name, kind in types.items() if name not in KEYS
        }

    def numbers(
        self, table: str, units: Mapping[str, str], max_age: np.timedelta64 | None, *, year_to_date: bool = False
    ) -> list[EventColumn]:
        """Describe the columns of numbers.

        Parameters
        ----------
        table : str
            The table's name.
        units : mapping
            The units that the user gave, by column or header. The others follow from the columns' names, if they can.
        max_age : timedelta64, optional
            How long a value holds.
        year_to_date : bool
            Whether the values are sums since the first of January.

        Returns
        -------
        list of EventColumn
        """
        names = [name for name, kind in self.columns.items() if kind == "number"]
        headers = self.file.settled.names if self.file else self.stored.settled.get("names", {}) if self.stored else {}
        given = {headers.get(name, name): given_unit(unit) for name, unit in units.items()}
        for name in given.keys() - set(names):
            raise unknown("column of numbers", name, names, table)
        if year_to_date and not self.options.period:
            raise FeaturestoreError("--year-to-date needs --period, the column that says where each sum ends.")
        months = self._period_months() if "period" in self.columns else None
        implied = {name: "none" if self.options.market_wide else implied_unit(name) for name in names}
        return [
            EventColumn(table, name, given.get(name, implied[name]), max_age, months, year_to_date) for name in names
        ]

    def _period_months(self) -> int:
        symbols, periods = [], []
        if self.stored and "period" in self.stored.rows.column_names:
            symbols, periods = (self.stored.rows[name].to_pylist() for name in ("symbol", "period"))
        if self.file and "period" in self.file.values:
            symbols += [self.file.symbols[code] for code in self.file.codes]
            periods += self.file.values["period"].to_pylist()
        return usual_months(symbols, periods)


def read_events(
    source: Path | pd.DataFrame | None, options: EventOptions, stored: StoredEvents | None = None
) -> RawEvents:
    """Read a file of events as the table's earlier files were read.

    Parameters
    ----------
    source : Path, DataFrame or None
        The new rows. With None, the stored rows are all that there is.
    options : EventOptions
        How to read them.
    stored : StoredEvents, optional
        The table that they update.

    Returns
    -------
    RawEvents
        The input of `update_events`. Its `columns` are those that the updated table will have.

    Examples
    --------
    >>> frame = pd.DataFrame({"symbol": ["KO"], "announced": ["2024-02-13 06:55"], "EPS (adj.)": [0.49]})
    >>> read_events(frame, EventOptions(known_at="announced")).columns
    {'eps_adj': 'number'}
    """
    if source is None:
        return RawEvents(options, stored)
    if stored is None:
        file = _read_file(source, options, Settled(), None)
        if not options.text and not any(pa.types.is_floating(values.type) for values in file.values.values()):
            raise FeaturestoreError(f"{file.name} has no column of numbers; name its text with --text.")
        return RawEvents(options, None, file)
    settled = Settled(**stored.settled)
    rows = _with_roles(stored, options, settled)
    as_before = file = _read_file(source, options, settled, rows.schema)
    if options != stored.options:
        as_before = None  # type: ignore[assignment]
        with suppress(FeaturestoreError):  # A file that the previous options cannot read was not stored under them.
            as_before = _read_file(source, stored.options, settled, stored.rows.schema)
    return RawEvents(options, replace(stored, rows=rows), file, as_before)


def _with_roles(stored: StoredEvents, options: EventOptions, settled: Settled) -> pa.Table:
    """Rearrange the stored columns where `text` or `period` now names another of them, or none."""
    columns = dict(zip(stored.rows.column_names, stored.rows.combine_chunks().columns, strict=True))
    for role in ("text", "period"):
        old, new = (
            header and settled.names.get(header, plain_name(header))
            for header in (getattr(stored.options, role), getattr(options, role))
        )
        if old == new or (old and new and new not in columns):  # In the second case, the header was only renamed.
            continue
        if old and role in columns:
            columns[old] = columns.pop(role)
        if role == "text":
            columns.pop("text_id", None)
        if new in columns:
            texts = columns.pop(new).combine_chunks().cast(pa.string())
            columns |= _text_columns(texts) if role == "text" else {role: _periods(new, texts, options, settled)}
    return pa.table(columns)


def _read_file(
    source: Path | pd.DataFrame, options: EventOptions, settled: Settled, schema: pa.Schema | None
) -> EventFile:
    whole = read_sheet(source, "data", f"known_at={options.known_at}")
    path = str(source) if isinstance(source, Path) else None
    if whole.may_be_cut and path and path == settled.whole_file:
        raise cut_file(whole.name)
    if not options.market_wide:
        whole.require("symbol", cure="add one, or give --market-wide")
    filled = np.logical_or.reduce(
        [
            as_text(whole.name, header, values).is_valid().to_numpy(zero_copy_only=False)
            for header, values in (*whole.columns.items(), *whole.others.items())
        ]
    )
    sheet = whole.filter(pa.array(filled))
    stamps = _read_times(sheet, options, settled, np.flatnonzero(filled))
    settled = replace(
        settled,
        date_order=stamps.date_order or settled.date_order,
        has_clock=settled.has_clock or not stamps.is_date.all(),
        whole_file=None if whole.may_be_cut else path,
    )
    values, settled, empty = _read_values(sheet, options, settled, schema)
    if options.market_wide:
        symbols, codes = [EVERY_SYMBOL], np.zeros(len(stamps.values), np.int32)
    else:
        named = _symbol_cells(sheet.columns["symbol"], blank_is_market=bool(options.text))
        symbols, codes = read_symbols(sheet.name, named, keys=stamps.values)
    skipped = whole.notes + int((~filled).sum())
    open_cell = _last_cell(sheet, options, settled) if whole.may_be_cut else None
    return EventFile(sheet.name, symbols, codes, stamps, values, settled, empty, skipped, open_cell)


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
    if not len(column):
        raise FeaturestoreError(f"{sheet.name} has no rows; export it again.")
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
    sheet: Sheet, options: EventOptions, settled: Settled, schema: pa.Schema | None
) -> tuple[dict[str, pa.Array], Settled, list[str]]:
    """Give the columns other than the keys, what they settle, and the headers that have no values."""
    given = dict(sheet.others)
    if options.market_wide and "symbol" in sheet.columns:
        given["symbol"] = sheet.columns["symbol"]
    texts = {header: as_text(sheet.name, header, values) for header, values in given.items()}
    values = {}
    if options.period:
        values["period"] = _periods(sheet.name, texts.pop(_header(options.period, sheet)), options, settled)
    if options.text:
        if (header := _header(options.text, sheet)) not in texts:
            raise FeaturestoreError(f"--text and --period both name {header!r}; give each its own column.")
        values |= _text_columns(texts.pop(header))
    empty = [header for header, column in texts.items() if blanked(column).null_count == len(column)]
    texts = {header: column for header, column in texts.items() if header not in empty}
    names = column_names(texts, settled.names)

    def is_number(header: str) -> bool:
        if schema is not None and names[header] in schema.names:
            return pa.types.is_floating(schema.field(names[header]).type)
        return holds_numbers(given[header], texts[header])

    numeric = {header: given[header] for header in texts if is_number(header)}
    written = {header: column for header, column in numeric.items() if is_text(column)}
    decimal = options.decimal or decimal_mark(sheet.name, written, list(written), settled.decimal) or settled.decimal
    numbers = read_numbers(sheet.name, numeric, decimal, list(numeric))
    for header, column in texts.items():
        values[names[header]] = pa.array(numbers[header], from_pandas=True) if header in numbers else column
    return values, replace(settled, names=names, decimal=decimal), empty


def _header(asked: str, sheet: Sheet) -> str:
    """Find the header that an option names: the one spelled exactly so, or else the only one spelled alike."""
    alike = [asked] if asked in sheet.others else [header for header in sheet.others if plain(header) == plain(asked)]
    if len(alike) != 1:
        raise unknown("column", asked, sheet.others, sheet.name)
    return alike[0]


def _periods(file: str, texts: pa.Array, options: EventOptions, settled: Settled) -> pa.Array:
    """Give periods as text that sorts in order of time: labels such as `2024Q1` as they are, and dates in ISO form."""
    texts = blanked(texts)
    if pc.all(pc.match_substring_regex(texts, PERIOD_LABEL)).as_py() is not False:
        return texts
    days = parse_stamps(file, texts, options.date_format, settled.date_order).values.astype("M8[D]")
    return pa.array(days.astype(str), mask=np.isnat(days))


def _text_columns(texts: pa.Array) -> dict[str, pa.Array]:
    texts = blanked(texts)
    return {"text": texts, "text_id": pa.array([text and text_id(text) for text in texts.to_pylist()], pa.string())}


def _last_cell(sheet: Sheet, options: EventOptions, settled: Settled) -> tuple[str, str]:
    header = sheet.headers[-1]
    if header in sheet.others:
        roles = {_header(asked, sheet): role for role in ("text", "period") if (asked := getattr(options, role))}
        return roles.get(header) or settled.names.get(header, ""), str(sheet.others[header][-1].as_py() or "")
    key = "known_at" if plain(header) == plain(options.known_at) or "symbol" not in sheet.columns else "symbol"
    return key, str(sheet.columns[key][-1].as_py() or "")
