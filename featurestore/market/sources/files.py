"""Bars from files and DataFrames, in long form or one file per symbol."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.errors import FeaturestoreError
from featurestore.market import consignment
from featurestore.market.raw import ACTIONS, PRICES, VALUES, Layout, RawBars
from featurestore.market.reading.bulk import read_plain
from featurestore.market.reading.dates import read_stamps
from featurestore.market.reading.headers import conventions
from featurestore.market.reading.numbers import blanked, is_text, read_numbers
from featurestore.market.reading.tables import Sheet, read_sheet, read_sheets
from featurestore.market.sources.paths import SUFFIXES
from featurestore.market.symbols import canonical
from featurestore.numeric.arrays import Array, take
from featurestore.progress import SILENT, Progress

GROUP = 100
DATE = r"\d+\W*\w*\W*\d"


@dataclass(frozen=True)
class Hints:
    """What the user said about their files. `symbol` names a lone file that has no symbol column."""

    columns: str | None = None
    date_format: str | None = None
    decimal: str | None = None
    symbol: str | None = None


def read_files(paths: Sequence[Path], hints: Hints, progress: Progress = SILENT) -> Iterator[RawBars]:
    with progress.stage("read", len(paths)) as advance:
        for group in (paths[start : start + GROUP] for start in range(0, len(paths), GROUP)):
            if group[1:] and hints == Hints(symbol=hints.symbol) and (delivery := _in_bulk(group)):
                yield delivery
                advance(len(group))
                continue
            for path in group:
                symbol = hints.symbol if len(paths) == 1 and hints.symbol else _named_for(path)
                for sheet in read_sheets(path, "bars", hints.columns, consignment.ROWS):
                    yield _deliver(sheet, hints, symbol, _saved(path))
                advance(1)


def _in_bulk(paths: Sequence[Path]) -> RawBars | None:
    """None also for files with a fault, so that its message names the right one."""
    if (plain := read_plain(paths)) is None:
        return None
    sheet, counts = plain
    file = np.repeat(np.arange(len(paths)), counts)
    sheet.columns.setdefault("symbol", pa.DictionaryArray.from_arrays(file, list(map(_named_for, paths))))
    try:
        return _deliver(sheet, Hints(), None, np.array(list(map(_saved, paths)))[file])
    except FeaturestoreError:
        return None


def _saved(path: Path) -> np.datetime64:
    return np.datetime64(path.stat().st_mtime_ns // 1000, "us")


def read_frame(frame: pd.DataFrame, hints: Hints, saved: np.datetime64) -> RawBars:
    return _deliver(read_sheet(frame, "bars", hints.columns), hints, hints.symbol, saved)


def read_symbols(name: str, column: pa.Array) -> tuple[list[str], Array]:
    """The canonical symbols of a column, and each row's index among them."""
    encoded = column.dictionary_encode()
    used = np.bincount(encoded.indices.fill_null(0).to_numpy(), minlength=len(encoded.dictionary)) > 0
    spelled = (
        [canonical(text) for text in encoded.dictionary.cast(pa.string()).filter(used).to_pylist()]
        if not column.null_count
        else [""]
    )
    if "" in spelled:
        raise FeaturestoreError(f"{name} has a row with no symbol; fill it in, or delete the row.")
    symbols, code = np.unique(np.array(spelled, object), return_inverse=True)
    return symbols.tolist(), code.astype(np.int32)[np.cumsum(used) - 1][encoded.indices.to_numpy()]


def _named_for(path: Path) -> str:
    while path.suffix.lower() in SUFFIXES:
        path = path.with_suffix("")
    return path.name


def _deliver(sheet: Sheet, hints: Hints, symbol: str | None, saved: np.datetime64 | Array) -> RawBars:
    if "date" not in sheet.columns and "time" in sheet.columns:
        sheet.columns["date"] = sheet.columns.pop("time")
    sheet.require("date", *PRICES, cure="name them with --columns, such as close=Last")
    columns, said = _without_notes(sheet), conventions(sheet.headers)
    stamps, zoned = read_stamps(sheet.name, _with_time(columns["date"], columns.get("time")), hints.date_format)
    wanted = VALUES if said.get("basis") == "adjusted" else (*VALUES, *ACTIONS)
    rows = read_numbers(sheet.name, {name: columns[name] for name in wanted if name in columns}, hints.decimal)
    for name in ("volume", "amount"):
        if name not in rows:
            rows[name] = np.full(len(stamps), np.nan)
    if "symbol" in columns:
        symbols, rows["symbol"] = read_symbols(sheet.name, columns["symbol"])
    elif symbol := sheet.symbol or symbol:
        symbols, rows["symbol"] = [canonical(symbol)], np.zeros(len(stamps), np.int32)
    else:
        raise FeaturestoreError(f"{sheet.name} has no symbol column; add one, or give the symbol as the universe.")
    rows |= {"stamp": stamps, "offset": np.full(len(stamps), 0 if zoned or "zone" in said else np.nan, np.float32)}
    rows["file"] = np.zeros(len(stamps), np.int32)
    rows["saved"] = np.broadcast_to(saved, len(stamps))
    if (undated := np.isnat(stamps)).any():
        if not np.isnan(rows["close"][undated]).all():
            raise FeaturestoreError(f"{sheet.name} has a row with prices and no date; fill it in, or delete the row.")
        rows = take(rows, ~undated)
    if not len(rows["stamp"]):
        raise FeaturestoreError(f"{sheet.name} has no rows; export it again.")
    units = (said["volume"], said.get("amount", 1)) if "volume" in said else None
    layout = Layout(
        basis=said.get("basis", "unknown"), stamp=said.get("stamp"), calendar=said.get("calendar"), usual_units=units
    )
    return RawBars(symbols, rows, layout, (sheet.name,))


def _without_notes(sheet: Sheet) -> dict[str, pa.Array]:
    """Drop empty rows and remarks: those with no price and nothing like a date."""
    columns = sheet.columns
    if not is_text(columns["date"]) or not is_text(columns["close"]):
        return columns
    if pc.all(pc.match_substring_regex(columns["date"], f"^{DATE}"), skip_nulls=False).as_py():
        return columns  # The pattern with letters takes milliseconds to compile.
    dated = pc.match_substring_regex(columns["date"], rf"^\W*(\pL{{3,9}}\W+){{0,2}}{DATE}").fill_null(False)
    keep = pc.or_(dated, pc.match_substring_regex(blanked(columns["close"]), r"\d").fill_null(False))
    return {name: column.filter(keep) for name, column in columns.items()}


def _with_time(date: pa.Array, time: pa.Array | None) -> pa.Array:
    """Join a separate time-of-day column to its date."""
    if time is None:
        return date
    clock = pc.replace_substring_regex(time.cast(pa.string()), r"^(\d?\d)(\d\d)(\d\d)$", r"\1:\2:\3")
    clock = pc.replace_substring_regex(clock, r"^(\d?\d)(\d\d)$", r"\1:\2")
    if not pc.all(pc.match_substring_regex(clock, r"^\d?\d:\d\d")).as_py():
        return date
    day = pc.replace_substring_regex(date.cast(pa.string()), r"[ T]00:00:00(\.0+)?$", "")
    return pc.binary_join_element_wise(
        pc.replace_substring_regex(day, r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3"), clock, " "
    )
