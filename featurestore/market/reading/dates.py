"""Reading dates and times as people write them. Text that could mean two dates is refused, never guessed."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.errors import FeaturestoreError, first_line
from featurestore.market.reading import zones
from featurestore.market.reading.errors import AmbiguousValue
from featurestore.market.reading.numbers import blanked
from featurestore.numeric.arrays import Array

DateOrder = Literal["day-first", "month-first"]

NO_TIME = np.datetime64("NaT", "us")
PLAUSIBLE_YEARS = (np.datetime64("1800"), np.datetime64("2200"))
MICROSECONDS_PER_DAY = 86_400_000_000
# A number is told apart by how many digits it has.
COMPACT_FORMATS = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S", 17: "%Y%m%d%H%M%S%f"}
EPOCH_NANOSECONDS = {9: 10**9, 10: 10**9, 12: 10**6, 13: 10**6, 15: 10**3, 16: 10**3, 18: 1, 19: 1}
NUMERIC_DATE = r"^(\d{1,2})([-/.])(\d{1,2})[-/.](\d{4}|\d{2})(\D|$)"
WEEKDAY = r"(?i)^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +"
YEAR_LAST = r"^([A-Za-z]{3} +\d\d?) (\d\d?:\d\d\S*(?: \S+)?) (\d{4})$"  # Twitter: Oct 10 20:19:24 +0000 2018
CLOCK = r"\d:\d\d|\dT\d|(?i:\d ?[ap]m\b)|^\d{8} \d"


@dataclass(frozen=True)
class Stamps:
    """A column of dates or times. Each array has one entry for each row.

    Attributes
    ----------
    values : ndarray of datetime64[us]
        UTC instants if `zoned`, otherwise the dates or wall-clock times as written. NaT marks a blank.
    local : ndarray of datetime64[us]
        The same moments on the clock that the file used. Equal to `values` unless `zoned`.
    is_date : ndarray of bool
        True where the cell was a plain date. ``2024-03-04 00:00:00`` is a time, not a date. Typed timestamps and
        epochs have no way to write a date, so they count as dates if they name no zone and all fall at midnight.
    zoned : bool
        Whether the column gives a zone or an offset, or counts from the Unix epoch.
    date_order : {"day-first", "month-first"} or None
        How dates such as ``01/02/2024`` were read, or None if the column does not show the order.
    """

    values: Array
    local: Array
    is_date: Array
    zoned: bool = False
    date_order: DateOrder | None = None

    @property
    def all_midnight(self) -> bool:
        """Whether every stamp falls at midnight on its own clock."""
        return _all_midnight(self.local)


def parse_stamps(
    name: str, column: pa.Array, date_format: str | None = None, date_order: DateOrder | None = None
) -> Stamps:
    """Read a column of dates or times.

    Parameters
    ----------
    name : str
        The file's name, for messages.
    column : pyarrow.Array
        Text, numbers, dates or timestamps.
    date_format : str, optional
        A `strptime` pattern, which replaces all inference.
    date_order : {"day-first", "month-first"}, optional
        The order that earlier files of this source used. A column that contradicts it is refused.

    Returns
    -------
    Stamps

    Examples
    --------
    >>> parse_stamps("a.csv", pa.array(["13/02/2024"])).date_order
    'day-first'
    """
    if pa.types.is_date(column.type):
        days = column.cast(pa.timestamp("us")).to_numpy(zero_copy_only=False)
        return Stamps(days, days, np.ones(len(days), bool))
    if pa.types.is_floating(column.type):
        column = pc.cast(pc.if_else(pc.is_finite(column), column, None), pa.decimal256(40, 8), safe=False)
    encoded = column.dictionary_encode()  # Each distinct value is parsed once.
    if pa.types.is_timestamp(column.type):
        distinct = _from_timestamps(pd.Series(encoded.dictionary.to_pandas()))
    else:
        try:
            texts = blanked(encoded.dictionary.cast(pa.string()))
        except pa.ArrowException:
            raise FeaturestoreError(f"{name}: the date column holds {column.type}; make it dates or text.") from None
        distinct = _from_text(name, texts, date_format, date_order)
    implausible = distinct.values[(distinct.values < PLAUSIBLE_YEARS[0]) | (distinct.values > PLAUSIBLE_YEARS[1])]
    if len(implausible):
        day = implausible[0].astype("M8[D]")
        raise FeaturestoreError(f"{name}: the date {day} is implausible; mend it, or give --date-format.")
    index = encoded.indices.fill_null(-1).to_numpy()
    values = np.append(distinct.values, NO_TIME)[index]
    local = np.append(distinct.local, NO_TIME)[index] if distinct.zoned else values
    return replace(distinct, values=values, local=local, is_date=np.append(distinct.is_date, False)[index])


def _all_midnight(stamps: Array) -> bool:
    return bool(((stamps.view(np.int64) % MICROSECONDS_PER_DAY == 0) | np.isnat(stamps)).all())


def _from_timestamps(stamps: pd.Series) -> Stamps:
    values = stamps.to_numpy("M8[us]")
    if stamps.dt.tz is None:
        return Stamps(values, values, np.full(len(values), _all_midnight(values)))
    return Stamps(values, stamps.dt.tz_localize(None).to_numpy("M8[us]"), np.zeros(len(values), bool), zoned=True)


def _from_text(name: str, column: pa.Array, date_format: str | None, date_order: DateOrder | None) -> Stamps:
    if column.null_count == len(column):
        return Stamps(np.full(len(column), NO_TIME), np.full(len(column), NO_TIME), np.zeros(len(column), bool))
    if date_format:
        stamps = _with_format(name, column.to_pandas(), date_format)
    elif iso := _from_iso(column):
        return iso
    elif pc.mean(pc.match_substring_regex(column, r"^\d+(\.\d*)?$").cast(pa.int8())).as_py() > 0.5:
        stamps = _from_digits(column.to_pandas())
    else:
        rewritten, date_order = _year_first(name, column, date_order)
        stamps = replace(_from_iso(rewritten) or _from_words(name, rewritten.to_pandas()), date_order=date_order)
    if (unread := np.isnat(stamps.values) & column.is_valid().to_numpy(zero_copy_only=False)).any():
        example = column[unread.argmax()].as_py()[:40]
        raise FeaturestoreError(f"{name}: {example!r} is not a date; mend it, or give --date-format.")
    return stamps


def _from_iso(column: pa.Array) -> Stamps | None:
    """Read ISO 8601 dates and times that have no zone, which Arrow does quickly. None for any other text."""
    if pc.all(pc.match_substring_regex(column, r"^\d{4}-\d\d-\d\d([ T][\d:.]+)?$")).as_py():
        with suppress(pa.ArrowInvalid):
            values = column.cast(pa.timestamp("us")).to_numpy(zero_copy_only=False)
            is_date = pc.equal(pc.binary_length(column), 10).fill_null(False).to_numpy(zero_copy_only=False)
            return Stamps(values, values, is_date)
    return None


def _with_format(name: str, texts: pd.Series, date_format: str) -> Stamps:
    has_zone = re.search("%[zZ]", date_format)
    try:
        values = pd.to_datetime(texts, format=date_format, errors="coerce", utc=bool(has_zone)).to_numpy("M8[us]")
        local = values
        if has_zone:
            local_format = re.sub(r"\s?(GMT|UTC)?%[zZ]", "", date_format)
            local = pd.to_datetime(zones.split_zone(texts)[0], format=local_format, errors="coerce").to_numpy("M8[us]")
    except (ValueError, re.error) as error:
        raise FeaturestoreError(f"--date-format is not valid ({first_line(error)}); try %d/%m/%Y.") from error
    is_date = np.full(len(texts), not re.search("%[HIXTRc]", date_format))
    return Stamps(values, np.where(np.isnat(local), values, local), is_date, bool(has_zone))


def _from_digits(texts: pd.Series) -> Stamps:
    """Read 20240131, 202401310930, a spreadsheet's count of days, or an epoch."""
    whole = texts.str.extract(r"^(\d+)(?:\.\d*)?$")[0]
    digits = int(whole.str.len().mode().iloc[-1])
    if digits in COMPACT_FORMATS and whole.dropna().str.match("19|20").mean() > 0.5:
        whole = whole.where(whole.str.len() == digits)  # strptime would read the cut 2024031 as the first of March.
        values = pd.to_datetime(whole, format=COMPACT_FORMATS[digits], errors="coerce").to_numpy("M8[us]")
        return Stamps(values, values, np.full(len(values), digits == 8))
    if digits == 5:
        days = pd.to_numeric(texts.where(whole.str.len() == 5), errors="coerce")
        return _from_timestamps(pd.to_datetime(days, unit="D", origin="1899-12-30", errors="coerce").dt.round("s"))
    scale = whole.str.len().map(EPOCH_NANOSECONDS).astype(float) / 1000
    microseconds = (pd.to_numeric(texts.where(scale.notna()), errors="coerce").astype(float) * scale).round()
    values = pd.to_datetime(microseconds, unit="us", errors="coerce").to_numpy("M8[us]")
    return Stamps(values, values, np.full(len(values), _all_midnight(values)), zoned=True)


def _from_words(name: str, texts: pd.Series) -> Stamps:
    """Read the clock and the zone separately, and then put them together."""
    clocks, zone_names = zones.split_zone(texts.str.replace(YEAR_LAST, r"\1 \3 \2", regex=True))
    local = _wall_clock(clocks)
    is_date = ~clocks.str.contains(CLOCK, na=True).to_numpy(bool)
    if zone_names.isna().all():
        return Stamps(local, local, is_date)
    if (bare := zone_names.isna().to_numpy() & ~np.isnat(local)).any():
        raise FeaturestoreError(f"{name}: some times have a zone and {texts[bare].iloc[0]!r} has none; use one form.")
    return Stamps(zones.to_utc(name, local, zone_names), local, is_date, zoned=True)


def _wall_clock(texts: pd.Series) -> Array:
    """Parse times that have no zone. What cannot be read is NaT, and the caller names it."""
    # A date has a year, a month and a day. The parsers would fill in a missing one.
    days = texts.str.replace(r"\d\d?:\d\d[\d:.]*", "", regex=True)
    whole = days.str.contains(r"\d{8}|\d+\W+\w+\W+\d|\d\W*[A-Za-z]{3,}\W*\d|[A-Za-z]\W*\d+\w*\W+\d\d", na=False)
    parsed = pd.to_datetime(
        texts.where(whole | texts.str.fullmatch(r"\d{4}-\d\d")), format="ISO8601", errors="coerce", utc=True
    )
    values = parsed.to_numpy("M8[us]").copy()
    if (rest := np.isnat(values) & whole.to_numpy(bool)).any():
        with suppress(ValueError):
            spelled = pd.to_datetime(texts[rest], format="mixed", errors="coerce")
            if spelled.dt.tz is None:
                values[rest] = spelled.to_numpy("M8[us]")
    return values


def _year_first(name: str, texts: pa.Array, settled: DateOrder | None) -> tuple[pa.Array, DateOrder | None]:
    """Rewrite numeric dates as year-month-day. Returns them with the order in which they were written."""
    texts = pc.replace_substring_regex(texts, WEEKDAY, "")
    numeric = texts.filter(pc.match_substring_regex(texts, NUMERIC_DATE))
    order = _date_order(name, numeric, settled) if len(numeric) else None
    rewrites = (
        (NUMERIC_DATE, r"\4-\3-\1\5" if order == "day-first" else r"\4-\1-\3\5"),
        (r"^(69|[7-9]\d)(-\d\d?-\d)", r"19\1\2"),
        (r"^(\d\d)(-\d\d?-\d)", r"20\1\2"),
        (r"^(\d{4})[-./年년] ?(\d\d?)[-./月월] ?(\d\d?)[日일]?", r"\1-0\2-0\3"),
        (r"^(\d{4})-0?(\d\d)-0?(\d\d)", r"\1-\2-\3"),  # With the line above, this pads to two digits.
    )
    for pattern, replacement in rewrites if len(numeric) else rewrites[3:]:
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    return texts, order


def _date_order(name: str, texts: pa.Array, settled: DateOrder | None) -> DateOrder | None:
    """A number over 12 is the day. With none, the settled order holds, and dates with dots put the day first."""
    fields = pc.extract_regex(texts, r"^(?P<first>\d+)(?P<mark>.)(?P<second>\d+)")
    first, second = (fields.field(field).cast(pa.int8()).to_numpy() for field in ("first", "second"))
    marks = pc.unique(fields.field("mark")).to_pylist()
    candidates: dict[DateOrder, Array] = {"day-first": first > 12, "month-first": second > 12}
    proofs = {order: texts[found.argmax()].as_py() for order, found in candidates.items() if found.any()}
    if len(proofs) == 2:
        raise FeaturestoreError(
            f"{name} puts the day first in {proofs['day-first']!r} but not in {proofs['month-first']!r}; use one order."
        )
    for order, example in proofs.items():
        if settled and settled != order:
            raise FeaturestoreError(
                f"{name}: {example!r} is {order}, but this source's dates have been {settled}; "
                "export it as before, or give --date-format."
            )
        return order
    if settled or (first == second).all():
        return settled
    if marks == ["."]:
        return "day-first"
    example, mark = texts[(first != second).argmax()].as_py(), marks[0]
    raise AmbiguousValue(
        f"{name}: {example!r} may be day first or month first; "
        f"give --date-format %d{mark}%m{mark}%Y or %m{mark}%d{mark}%Y."
    )
