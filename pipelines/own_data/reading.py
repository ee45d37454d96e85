"""Reading a user's table: a symbol, the time at which each row became known, and any other columns."""

import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.builder.recipe import Options
from featurestore.errors import FeaturestoreError, unknown
from featurestore.market.reading.dates import read_stamps
from featurestore.market.reading.headers import plain
from featurestore.market.reading.numbers import blanked, is_text, read_numbers
from featurestore.market.reading.tables import Sheet, read_sheet
from featurestore.market.sources.files import read_symbols
from featurestore.market.timing import converted
from featurestore.store.parts import TIME

from ..analyses.prompt import text_id

EVERY_SYMBOL = "*"
KEYS = ("symbol", "known_at")


class Given(Options):
    """One `[data.NAME]` table of a recipe."""

    file: str
    known_at: str
    tz: str | None = None
    max_age: str | None = None
    market_wide: bool = False
    text: str | None = None
    period: str | None = None
    date_format: str | None = None
    decimal: str | None = None


def read_rows(given: Given, zone: str) -> pa.Table:
    """Times with no zone are in `zone`. A plain date is known once that day has ended, since its hour is unknown."""
    sheet = read_sheet(Path(given.file), "data", f"known_at={given.known_at}")
    if not given.market_wide:
        sheet.require("symbol", cure="add one, or give --market-wide")
    filled = np.logical_or.reduce(
        [_texts(values).is_valid() for values in (*sheet.columns.values(), *sheet.others.values())]
    )
    others = {
        header: values.filter(filled)
        for header, values in sheet.others.items()
        if _texts(values).null_count < len(values)
    }
    stamps, zoned = read_stamps(sheet.name, sheet.columns["known_at"].filter(filled), given.date_format)
    if not len(stamps):
        raise FeaturestoreError(f"{sheet.name} has no rows; export it again.")
    if np.isnat(stamps).any():
        row = np.flatnonzero(filled)[np.isnat(stamps).argmax()] + 1
        raise FeaturestoreError(
            f"{sheet.name} has no {given.known_at} in data row {row:,}; fill it in, or delete the row."
        )
    if not zoned:
        stamps = stamps + (stamps == stamps.astype("M8[D]")) * np.timedelta64(1, "D")
        stamps = converted(stamps, np.ones(len(stamps), bool), given.tz or zone, "UTC", late=True)
    symbols, code = (
        ([EVERY_SYMBOL], np.zeros(len(stamps), int))
        if given.market_wide
        else read_symbols(sheet.name, sheet.columns["symbol"].filter(filled))
    )
    columns = {"symbol": pa.array(symbols).take(code), "known_at": pa.array(stamps, TIME)}
    if given.period:
        columns["period"] = _texts(_pop(others, given.period, sheet))
        if not pc.all(pc.match_substring_regex(columns["period"], r"^\d{4}\W?[A-Za-z]?\d?$|^\d{4}-\d\d$")).as_py():
            columns["period"] = pa.array(
                read_stamps(sheet.name, columns["period"], given.date_format)[0].astype("M8[D]").astype(str)
            )
    if given.text:
        columns["text"] = _texts(_pop(others, given.text, sheet))
        columns["text_id"] = pa.array([text and text_id(text) for text in columns["text"].to_pylist()], pa.string())
    numeric = {header: values for header, values in others.items() if _is_numeric(values)}
    numbers = read_numbers(sheet.name, numeric, given.decimal, judged_by=list(numeric))
    for header, values in others.items():
        name = re.sub(r"^(?=\d)", "_", re.sub(r"\W+", "_", header.strip().lower()).strip("_") or "column")
        name = f"given_{name}" if name in (*columns, "time", "date", "period", "text", "text_id") else name
        columns[name] = pa.array(numbers[header], from_pandas=True) if header in numbers else _texts(values)
    return pa.table(columns)


def merged(stored: pa.Table | None, new: pa.Table) -> pa.Table:
    """A row with a new time is added.

    One with a stored symbol, time, period and text corrects the values that it has.
    """
    both = pa.concat_tables([stored, new], promote_options="default") if stored else new
    identity = [name for name in (*KEYS, "period", "text_id") if name in both.column_names]
    others = [name for name in both.column_names if name not in identity]
    latest = both.group_by(identity, use_threads=False).aggregate([(name, "last") for name in others])
    latest = latest.rename_columns([*identity, *others]).select(both.column_names)
    return latest.sort_by([(name, "ascending") for name in identity]).combine_chunks()


def _texts(values: pa.Array) -> pa.Array:
    return blanked(values.cast(pa.string()))


def _pop(others: dict[str, pa.Array], header: str, sheet: Sheet) -> pa.Array:
    for name in others:
        if plain(name) == plain(header):
            return others.pop(name)
    raise unknown("column", header, others, sheet.name)


def _is_numeric(values: pa.Array) -> bool:
    """Mostly numbers, so that one typo is reported rather than turning the column into text."""
    if not is_text(values):
        return not pa.types.is_temporal(values.type)
    texts = _texts(values)
    like_numbers = pc.match_substring_regex(
        texts, r"^[-+−(]?\pS?[-+−]?\s?\.?\d[\d.,'\s\pZ]*([eE][-+]?\d+|[kKmMbBtT%)-]|\s?\pS)?$"
    )
    dated = pc.any(pc.match_substring_regex(texts, r"^\d\d?\.\d\d?\.\d+$|^\d{4}\.\d\d?\.\d\d?$")).as_py()
    return not dated and pc.mean(like_numbers.cast(pa.int8())).as_py() > 0.5
