"""Match a user's symbols and times to the bars that were known then."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from featurestore.datasets.columns import select
from featurestore.datasets.frames import as_frame, by_table, side_by_side
from featurestore.datasets.index import BarIndex
from featurestore.errors import FeaturestoreError, first_line
from featurestore.market.symbols import canonical
from featurestore.numeric.arrays import Array
from featurestore.numeric.durations import duration
from featurestore.numeric.point_in_time import latest_known_by_group

ZONED = r":\d\d(?:\.\d+)?\s?(?:Z|[+-]\d\d:?\d\d)$"
MICROSECONDS = 10**13, 10**16  # Counts from May 1970 to 2286. Seconds, milliseconds and nanoseconds fall outside.


def join(index: BarIndex, events: pd.DataFrame, columns: Sequence[str], max_age: object) -> pd.DataFrame:
    """Add to each event the latest stored values that were known at its time. See `Snapshot.asof`."""
    if not isinstance(events, pd.DataFrame):
        raise FeaturestoreError(f"Events are a DataFrame of symbol and time; got a {type(events).__name__}.")
    keys = events.reset_index() if "symbol" not in events and "symbol" in events.index.names else events
    when = "time" if "time" in keys else "date"
    if "symbol" not in keys or when not in keys:
        raise FeaturestoreError(f"Events need the columns symbol and time; got {', '.join(map(str, events.columns))}.")
    located = dict(select(index.manifest, [columns] if isinstance(columns, str) else columns))
    for name, (table, column) in located.items():
        if name in events:
            raise FeaturestoreError(
                f"The events already have a column {name}; rename it, or ask for {table}.{column.name}."
            )
    rows = latest_rows(index, keys["symbol"], keys[when], max_age)
    pieces = [piece for table, names in by_table(located).items() for piece in _values(index, table, names, rows)]
    added = [side_by_side(pieces, list(located))] if pieces else []
    return pd.concat([events.reset_index(drop=True), *added], axis=1).set_axis(events.index)


def _values(index: BarIndex, table: str, names: dict[str, str], rows: Array) -> Iterator[pd.DataFrame]:
    """Read one table's columns at some rows: the float32 ones as one block, and then the rest. `names` is by label."""
    parts = index.manifest.table(table).parts
    is_float = index.floats.columns(parts[0])
    if floats := {label: name for label, name in names.items() if name in is_float}:
        stored = np.where(rows < 0, -1, index.stored_rows(table)[rows])
        values = index.floats.take(parts, list(floats.values()), stored)
        yield pd.DataFrame(values.T, columns=list(floats), copy=False)
    if others := {label: name for label, name in names.items() if name not in is_float}:
        yield as_frame(pa.table(index.take(table, list(others.values()), rows), list(others)))


def latest_rows(index: BarIndex, symbols: pd.Series, times: pd.Series, max_age: object = None) -> Array:
    """Find, for each event, the last bar of its symbol that had closed by its time.

    Parameters
    ----------
    index : BarIndex
        The version's bars.
    symbols, times : Series
        The events. A plain date means the close of that symbol's session, a time with no zone is in the zone of that
        symbol's exchange, and an integer counts microseconds since 1970 in UTC, as a DataLoader gives them.
    max_age : str or timedelta, optional
        A bar that is older than this is not found.

    Returns
    -------
    ndarray of shape (events,)
        Rows of `index`, and -1 where there is no such bar.
    """
    code = symbol_codes(index, symbols)
    stamps, is_date = read_times(times, index, code)
    limit = None if max_age is None else duration(max_age)
    rows = np.full(len(code), -1)
    for known_at, which in ((index.date, is_date), (index.time, ~is_date)):
        if which.any():
            asked = stamps[which].astype(known_at.dtype, copy=False)
            rows[which] = latest_known_by_group(known_at, index.starts, code[which], asked, max_age=limit)
    return rows


def find_bar(index: BarIndex, symbol: str, when: object) -> int:
    """Find the row of a symbol's last bar on a date, or of its bar that closes at a time."""
    code = index.code(symbol)
    try:
        given = pd.Timestamp(when) if isinstance(when, str) else when
        stamps, is_date = read_times(pd.Series([given]), index, np.array([code]))
    except FeaturestoreError, ValueError:
        stamps = np.array(["NaT"], "M8[us]")
    if np.isnat(stamps[0]):
        raise FeaturestoreError(f"{when!r} is no date; write it as 2020-01-31.")
    start, stop = index.starts[code : code + 2]
    keys = (index.date if is_date[0] else index.time)[start:stop]
    if not len(matches := np.flatnonzero(keys == stamps[0])):
        nearest = np.datetime_as_string(keys[np.abs(keys - stamps[0]).argmin()], "D" if is_date[0] else "m", "UTC")
        raise FeaturestoreError(f"{index.symbols[code]} has no bar on {when}; the nearest is {nearest}.")
    return int(start + matches[-1])


def symbol_codes(index: BarIndex, symbols: pd.Series) -> Array:
    """Find each symbol's position in `index.symbols`, however it is spelled, or -1."""
    code, distinct = pd.factorize(symbols)
    position = {symbol: at for at, symbol in enumerate(index.symbols)}
    spelled = (symbol if symbol in position else canonical(str(symbol)) for symbol in distinct.tolist())
    return np.array([*(position.get(symbol, -1) for symbol in spelled), -1])[code]


def read_times(times: pd.Series, index: BarIndex, code: Array) -> tuple[Array, Array]:
    """Read a user's times as `latest_rows` describes, for the symbols at the positions `code`.

    Returns
    -------
    stamps : ndarray of shape (events,)
        Each time as a UTC instant, or the midnight of a plain date.
    is_date : ndarray of shape (events,)
        Which of them are plain dates.
    """
    times, is_date = _as_datetimes(times)
    stamps = times.to_numpy("M8[us]")
    if times.dt.tz is not None:
        return stamps, np.zeros(len(stamps), bool)
    if is_date is None:  # Midnight is a time like any other, unless the whole column is at midnight.
        is_date = np.full(len(stamps), ((stamps == stamps.astype("M8[D]")) | np.isnat(stamps)).all())
    if is_date.all():
        return stamps, is_date
    instants = np.empty_like(stamps)
    for number, which in index.by_calendar(code):
        zone = index.calendars[number].zone
        local = pd.DatetimeIndex(stamps[which]).tz_localize(zone, ambiguous=True, nonexistent="shift_backward")
        instants[which] = local.to_numpy("M8[us]")
    return np.where(is_date, stamps, instants), is_date


def _as_datetimes(times: pd.Series) -> tuple[pd.Series, Array | None]:
    """Convert any column to datetimes. For text, also say which values were written with no time of day."""
    times = times.infer_objects()
    if pd.api.types.is_datetime64_any_dtype(times):
        return times, None
    if pd.api.types.is_numeric_dtype(times) and times.dropna().abs().between(*MICROSECONDS).all():
        return pd.to_datetime(times.astype("Int64"), unit="us", utc=True), None
    texts = times.astype("str")
    zoned = bool(texts.dropna().str.contains(ZONED).all())
    try:
        parsed = pd.to_datetime(texts, format="ISO8601", utc=zoned)
    except ValueError as error:
        raise FeaturestoreError(
            f"An event's time cannot be read ({first_line(error)[:80]}); write all as 2020-01-31 10:00."
        ) from None
    return parsed, ~texts.str.contains(":", na=False).to_numpy(bool)
