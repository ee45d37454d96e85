"""Dates and times as people write them. What could be read two ways is refused, never guessed."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.errors import FeaturestoreError, first_line
from featurestore.market.reading.numbers import blanked
from featurestore.numeric.arrays import Array

EPOCH_UNITS = {9: "s", 10: "s", 12: "ms", 13: "ms", 15: "us", 16: "us", 18: "ns", 19: "ns"}
OFFSET = r"(?<=\d)\s?(?:Z|UTC|GMT|(?:GMT|UTC)?[+-]\d\d:?\d\d)$"
NUMERIC_DATE = r"^(\d{1,2})([-/.])(\d{1,2})[-/.](\d{4}|\d{2})(?!\d)"
YEARS = (np.datetime64("1800"), np.datetime64("2200"))


def read_stamps(name: str, column: pa.Array, date_format: str | None = None) -> tuple[Array, bool]:
    """Stamps in microseconds (NaT where blank), and whether they are UTC instants rather than wall-clock times."""
    if pa.types.is_date(column.type):
        return column.cast(pa.timestamp("us")).to_numpy(zero_copy_only=False), False
    encoded = column.dictionary_encode()
    if pa.types.is_timestamp(column.type):
        stamps, zoned = _unzoned(pd.Series(encoded.dictionary.to_pandas()))
    else:
        if pa.types.is_floating(column.type):
            encoded = pc.cast(column, pa.decimal256(40, 8), safe=False).dictionary_encode()
        stamps, zoned = _parse(name, blanked(encoded.dictionary.cast(pa.string())), date_format)
    if len(odd := stamps[(stamps < YEARS[0]) | (stamps > YEARS[1])]):
        raise FeaturestoreError(
            f"{name}: the date {odd[0].astype('M8[D]')} is implausible; mend it, or give --date-format."
        )
    return np.append(stamps, np.datetime64("NaT", "us"))[encoded.indices.fill_null(-1).to_numpy()], zoned


def _unzoned(stamps: pd.Series, wall: pd.Series | None = None) -> tuple[Array, bool]:
    """Stamps that all fall at midnight on their own clock are dates, whatever their zone."""
    if stamps.dt.tz is None:
        return stamps.to_numpy("M8[us]"), False
    wall = stamps.dt.tz_localize(None) if wall is None else wall
    if (wall.isna() | (wall == wall.dt.normalize())).all():
        return wall.to_numpy("M8[us]"), False
    return stamps.to_numpy("M8[us]"), True


def _parse(name: str, column: pa.Array, date_format: str | None) -> tuple[Array, bool]:
    if not date_format and pc.all(pc.match_substring_regex(column, r"^\d{4}-\d\d-\d\d([ T][\d:.]+)?$")).as_py():
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.timestamp("us")).to_numpy(zero_copy_only=False), False
    texts = column.to_pandas()
    given = texts.dropna()
    if given.empty:
        return np.full(len(texts), np.datetime64("NaT", "us")), False
    if not date_format and given.str.fullmatch(r"\d+(\.\d*)?").mean() > 0.5:
        return _unzoned(_complete(name, texts, _from_digits(texts)))
    if date_format:
        zoned = "%z" in date_format
        try:
            parsed = pd.to_datetime(texts, format=date_format, errors="coerce", utc=zoned)
            wall = pd.to_datetime(_without_offset(texts), format=date_format.replace("%z", "").strip(), errors="coerce")
        except (ValueError, re.error) as error:
            raise FeaturestoreError(f"--date-format is not valid ({first_line(error)}); try %d/%m/%Y.") from error
        return _unzoned(_complete(name, texts, parsed), wall)
    iso = _year_first(name, texts)
    offsets = given.str.contains(":") & given.str.contains(OFFSET)
    if offsets.any() and not offsets.all():
        raise FeaturestoreError(
            f"{name}: some times have a zone and {given[~offsets].iloc[0]!r} has none; use one form."
        )
    parsed = _complete(name, texts, _flexible(iso, bool(offsets.any())))
    return _unzoned(parsed, _flexible(_without_offset(iso), False) if offsets.any() else None)


def _without_offset(texts: pd.Series) -> pd.Series:
    return texts.str.replace(OFFSET, "", regex=True)


def _flexible(texts: pd.Series, utc: bool) -> pd.Series:
    parsed = pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=utc)
    if (rest := parsed.isna() & texts.str.contains(r"\d\D+\d", na=False)).any():
        spelled = texts[rest].str.replace(r"(GMT|UTC)(?=[+-])", "", regex=True)  # dateutil would flip the sign
        try:
            others = pd.to_datetime(spelled, format="mixed", errors="coerce", utc=utc)
        except ValueError:  # What is left unread is named by the caller.
            return parsed
        if (others.dt.tz is not None) == utc:
            parsed = parsed.dt.as_unit("us").fillna(others)
    return parsed


def _from_digits(texts: pd.Series) -> pd.Series:
    """20240131, 202401310930, a spreadsheet's day count, or an epoch, told apart by their length."""
    whole = texts.str.extract(r"^(\d+)(?:\.\d*)?$")[0]
    digits = int(whole.str.len().mode().iloc[0])
    compact = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
    if digits in compact and whole.dropna().str.match("19|20").mean() > 0.5:
        return pd.to_datetime(whole, format=compact[digits], errors="coerce")
    if digits == 5:
        days = pd.to_numeric(texts, errors="coerce")
        return pd.to_datetime(days, unit="D", origin="1899-12-30", errors="coerce").dt.round("s")
    scale = whole.str.len().map(EPOCH_UNITS).map({"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3})
    return pd.to_datetime((pd.to_numeric(whole).astype(float) * scale).round(), unit="us", utc=True, errors="coerce")


def _year_first(name: str, texts: pd.Series) -> pd.Series:
    texts = texts.str.replace(r"^(\d{4})[./年](\d{1,2})[./月](\d{1,2})日?", r"\1-\2-\3", regex=True)
    fields = texts.str.extract(NUMERIC_DATE).dropna()
    if fields.empty:
        return texts
    first, second = fields[0].astype(int), fields[2].astype(int)
    if (first > 12).any() and (second > 12).any():
        examples = [texts[(field > 12).idxmax()] for field in (first, second)]
        raise FeaturestoreError(
            f"{name} puts the day first in {examples[0]!r} but not in {examples[1]!r}; use one order."
        )
    day_first = (first > 12).any() or (not (second > 12).any() and (fields[1] == ".").all())
    if not day_first and not (second > 12).any() and (first != second).any():
        example, mark = texts[(first != second).idxmax()], fields[1].iloc[0]
        raise FeaturestoreError(
            f"{name}: {example!r} may be day first or month first; "
            f"give --date-format %d{mark}%m{mark}%Y or %m{mark}%d{mark}%Y."
        )

    def reorder(match: re.Match[str]) -> str:
        year = int(match[4]) + (0 if len(match[4]) == 4 else 1900 if int(match[4]) > 68 else 2000)
        day, month = (match[1], match[3]) if day_first else (match[3], match[1])
        return f"{year}-{month:0>2}-{day:0>2}"

    return texts.str.replace(NUMERIC_DATE, reorder, regex=True)


def _complete(name: str, texts: pd.Series, parsed: pd.Series) -> pd.Series:
    if (bad := parsed.isna() & texts.notna()).any():
        raise FeaturestoreError(f"{name}: {texts[bad].iloc[0][:40]!r} is not a date; mend it, or give --date-format.")
    return parsed
