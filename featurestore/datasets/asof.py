"""Point-in-time joins of a user's events to stored values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from featurestore.datasets.index import BarIndex
from featurestore.errors import FeaturestoreError, first_line
from featurestore.market.symbols import canonical
from featurestore.numeric.arrays import Array
from featurestore.numeric.durations import duration


def join(index: BarIndex, events: pd.DataFrame, columns: Sequence[str], max_age: Any) -> pd.DataFrame:
    columns = [columns] if isinstance(columns, str) else list(columns)
    when = "time" if "time" in events else "date"
    if "symbol" not in events or when not in events:
        raise FeaturestoreError(f"Events need the columns symbol and time; got {', '.join(map(str, events.columns))}.")
    located = {
        name: pair for given in columns for name, pair in index.expand(given, "number", "text", "graph", "image")
    }
    if clash := [name for name in located if name in events]:
        raise FeaturestoreError(
            f"The events already have a column {clash[0]}; rename it, or ask for {located[clash[0]][0]}.{clash[0]}."
        )
    rows = latest_rows(index, events["symbol"], events[when], max_age)
    values: dict[str, pa.ChunkedArray] = {}
    for table in dict.fromkeys(table for table, _ in located.values()):
        wanted = {name: column.name for name, (home, column) in located.items() if home == table}
        values |= zip(wanted, index.take(table, list(wanted.values()), rows), strict=True)
    found = pa.table({name: values[name] for name in located}).to_pandas(
        types_mapper={pa.uint64(): pd.UInt64Dtype()}.get
    )
    return pd.concat([events.reset_index(drop=True), found], axis=1).set_axis(events.index)


def latest_rows(index: BarIndex, symbols: pd.Series, times: pd.Series, max_age: Any = None) -> Array:
    """For each event, the row of its symbol's last bar that had closed by then, or -1."""
    code, distinct = pd.factorize(symbols)
    position = {symbol: at for at, symbol in enumerate(index.symbols)}
    code = np.array([*(position.get(canonical(str(symbol)), -1) for symbol in distinct), -1])[code]
    instants, dates = _moments(times, index)
    is_date = ~np.isnat(dates)
    rows = np.full(len(code), -1)
    order = np.argsort(code.astype(np.min_scalar_type(-len(position) - 1)), kind="stable")
    cuts = code[order].searchsorted(np.arange(len(position) + 1))
    for symbol in np.flatnonzero(np.diff(cuts)):
        mine, bars = order[cuts[symbol] : cuts[symbol + 1]], slice(*index.starts[symbol : symbol + 2])
        for keys, moments, which in (
            (index.date, dates, mine[is_date[mine]]),
            (index.time, instants, mine[~is_date[mine]]),
        ):
            if len(which):
                count = keys[bars].view(np.int64).searchsorted(moments[which].view(np.int64), side="right")
                rows[which] = np.where(
                    count > 0, bars.start + count - 1, -1
                )  # NaT is the least integer, and finds none.
    if max_age is not None:
        rows[np.where(is_date, dates - index.date[rows], instants - index.time[rows]) > duration(max_age)] = -1
    return rows


def _moments(times: pd.Series, index: BarIndex) -> tuple[Array, Array]:
    """Each event as a UTC instant, or else as a plain date."""
    nothing = np.full(len(times), np.datetime64("NaT", "D"))
    plain = None
    if not pd.api.types.is_datetime64_any_dtype(times):
        texts = times.astype("str")
        plain = ~texts.str.contains(":", na=False).to_numpy(bool)
        zoned = bool(texts.dropna().str.contains(r":\d\d(?:\.\d+)?\s?(?:Z|[+-]\d\d:?\d\d)$").all())
        try:
            times = pd.to_datetime(texts, format="ISO8601", utc=zoned)
        except ValueError as error:
            raise FeaturestoreError(
                f"An event's time cannot be read ({first_line(error)[:80]}); write all as 2020-01-31 10:00."
            ) from None
    if times.dt.tz is not None:
        return times.to_numpy("M8[us]"), nothing
    wall = times.to_numpy("M8[us]")
    if plain is None:  # Midnight is a time like any other, unless the whole column is at midnight.
        plain = np.full(len(wall), ((wall == wall.astype("M8[D]")) | np.isnat(wall)).all())
    if plain.all():
        return wall, wall.astype("M8[D]")
    local = times.dt.tz_localize(index.sessions.zone, ambiguous=True, nonexistent="shift_backward")
    return local.to_numpy("M8[us]"), np.where(plain, wall.astype("M8[D]"), nothing)
