"""Matching a user's table of scores to the bars of a version."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from featurestore.datasets.asof import latest_rows, read_times, symbol_codes
from featurestore.datasets.index import BarIndex
from featurestore.errors import FeaturestoreError, some, unknown
from featurestore.numeric.arrays import Array


@dataclass(frozen=True)
class Scores:
    """The scores that count, in order of symbol and time.

    Attributes
    ----------
    row
        The row of the bar that each score belongs to. For a symbol that is halted, it is the last bar so far.
    step
        The number of the score's time among the bar times of the symbol's calendar.
    value
        The score itself.
    source
        The position of the score in the user's table.
    left_out
        How many scores were ignored because the symbol was not a member, or did not trade, at that time.
    """

    row: Array
    step: Array
    value: Array
    source: Array
    left_out: int


def as_table(scores: object) -> pd.DataFrame:
    """Return the scores as a DataFrame whose symbols and times are columns, even if they came as its index."""
    if isinstance(scores, pd.Series):
        scores = scores.to_frame("weight" if scores.name == "weight" else "score")
    if not isinstance(scores, pd.DataFrame):
        raise FeaturestoreError(
            f"Scores must be a DataFrame with the columns symbol, time and score; got a {type(scores).__name__}."
        )
    if scores.columns.has_duplicates:
        raise FeaturestoreError(f"The scores have two columns named {scores.columns[scores.columns.duplicated()][0]}.")
    keys = [name for name in scores.index.names if name in ("symbol", "time", "date") and name not in scores]
    return scores.reset_index(keys) if keys else scores


def numbers(table: pd.DataFrame, column: str) -> Array:
    """Return a column as floats, with NaN for a missing value."""
    try:
        return table[column].to_numpy(float, na_value=np.nan)
    except TypeError, ValueError:
        raise FeaturestoreError(f"The column {column} must hold numbers; it holds {table[column].dtype}.") from None


def time_column(table: pd.DataFrame, *required: str) -> str:
    """Return the name of the column of times, after checking that the table has all the columns it needs."""
    when = "date" if "date" in table and "time" not in table else "time"
    if missing := [name for name in ("symbol", when, *required) if name not in table]:
        needed = ", ".join(["symbol", "time", *required])
        raise FeaturestoreError(f"The table needs the columns {needed}; {', '.join(missing)} is missing.")
    return when


def traded(index: BarIndex) -> Array:
    """Return whether each bar traded. An index never has volume, so all its bars count as traded."""
    volume = index.bars("volume")
    has_volume = np.logical_or.reduceat(volume > 0, index.starts[:-1])
    return (volume != 0) | ~has_volume[index.symbol]


def match_scores(table: pd.DataFrame, index: BarIndex, column: str = "score", *, in_halts: bool = False) -> Scores:
    """Find the bar of each score, and keep those of the date's members.

    A score must stand at a bar's close, because a later one may already know the next move. With `in_halts`, the
    scores of members that are halted are kept too.
    """
    when = time_column(table, column)
    value = numbers(table, column)
    source = np.flatnonzero(np.isfinite(value))
    if not len(source):
        raise FeaturestoreError(f"The table has no {column} that is a number; check the model's output.")
    symbols, times = table["symbol"].iloc[source], table[when].iloc[source]
    row, step, on_a_bar = locate(index, symbols, times)
    keep = (row >= 0) & index.member[row]
    if in_halts:
        listing_goes_on = np.append(index.age[1:] > 0, False)[row]
        keep &= on_a_bar | listing_goes_on
    else:
        keep &= on_a_bar & traded(index)[row]
    if not keep.any():
        raise FeaturestoreError(
            f"No {column} belongs to a symbol that was a member of {index.manifest.ref} and traded at that time; "
            "check the symbols and the dataset."
        )
    key = (row[keep].astype(np.int64) << 32) + step[keep]
    order = np.argsort(key, kind="stable")
    kept = np.flatnonzero(keep)[order]
    if (repeated := np.flatnonzero(np.diff(key[order]) == 0)).size:
        at = kept[repeated[0]]
        raise FeaturestoreError(
            f"Some bars have several {column}s, such as {symbols.iloc[at]} at {times.iloc[at]}; "
            "keep one for each symbol and time."
        )
    return Scores(row[kept], step[kept], value[source[kept]], source[kept], int((~keep).sum()))


def locate(index: BarIndex, symbols: pd.Series, times: pd.Series) -> tuple[Array, Array, Array]:
    """Return each pair's latest bar (or -1), the step of its time, and whether the symbol has a bar at that time.

    A time at which the calendar closes no bar is refused.
    """
    row = latest_rows(index, symbols, times, "0s")
    step, on_a_bar = index.step[row], row >= 0
    if on_a_bar.all():
        return row, step, on_a_bar
    absent = np.flatnonzero(~on_a_bar)
    code = symbol_codes(index, symbols)
    # With a narrower universe, an unknown symbol is just one that was never a member.
    if index.manifest.recipe["universe"] == "all" and (code < 0).any():
        raise unknown("symbol", symbols.iloc[code.argmin()], index.symbols, index.manifest.ref)
    absent = absent[code[absent] >= 0]
    stamps, is_date = (found[absent] for found in read_times(times, index, code))
    wrong = np.zeros(len(absent), bool)
    for number, which in index.by_calendar(code[absent]):
        sessions, grid = index.calendars[number], index.grids[number]
        session = sessions.find(stamps[which].astype("M8[D]"))
        closing = np.where(is_date[which], sessions.close[session], stamps[which])
        step[absent[which]] = found = grid.searchsorted(closing).clip(max=len(grid) - 1)
        wrong[which] = (grid[found] != closing) | (is_date[which] & (session < 0)) | (closing > index.time.max())
    if wrong.any():
        at = absent[wrong.argmax()]
        raise FeaturestoreError(
            f"{wrong.sum():,} of {len(row):,} scores match no bar, such as {symbols.iloc[at]} at {times.iloc[at]}; "
            "give each a bar's time or date."
        )
    row[absent] = rows_at(index, code[absent], step[absent])
    return row, step, on_a_bar


def rows_at(index: BarIndex, codes: Array, steps: Array) -> Array:
    """Return the last row of each symbol up to a step of its calendar, or -1."""
    keys = (index.symbol.astype(np.int64) << 32) + index.step
    rows = keys.searchsorted((codes.astype(np.int64) << 32) + steps, side="right") - 1
    return np.where(rows >= index.starts[codes], rows, -1)


def shared_calendar(index: BarIndex, rows: Array) -> int:
    """Return the number of the one calendar of these rows. Markets that close at different times cannot be ranked."""
    numbers = index.calendar_number[index.symbol[rows]]
    if numbers.min() != numbers.max():
        names = some(index.calendars[number].name for number in np.unique(numbers))
        raise FeaturestoreError(
            f"These symbols trade on several calendars ({names}), so their closes are not known together; "
            "give the scores of one market at a time, or build a dataset for each."
        )
    return int(numbers[0])
