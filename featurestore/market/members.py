"""Membership of a universe, as dated intervals. An interval includes its start date and excludes its end date."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from featurestore.errors import FeaturestoreError
from featurestore.market.renames import RENAME_SLACK, Rename, Spans, by_date
from featurestore.numeric.arrays import DAY, Array, Rows, changes, runs

ALWAYS = np.datetime64("1900-01-01")
OPEN = np.datetime64("2200-01-01")
LIQUIDITY_DAYS = 63


class MembershipInterval(NamedTuple):
    """A symbol is a member from `start` to the day before `end`. `ALWAYS` and `OPEN` stand for no limit."""

    symbol: str
    start: np.datetime64
    end: np.datetime64


Intervals = Iterable[tuple[str, np.datetime64, np.datetime64]]


def joined(intervals: Intervals) -> list[MembershipInterval]:
    """Sort intervals, drop the empty ones, and make one of a symbol's intervals that touch or overlap."""
    result: list[MembershipInterval] = []
    for symbol, start, end in sorted(interval for interval in intervals if interval[1] < interval[2]):
        if result and result[-1].symbol == symbol and start <= result[-1].end:
            result[-1] = result[-1]._replace(end=max(end, result[-1].end))
        else:
            result.append(MembershipInterval(symbol, start, end))
    return result


def renamed(
    intervals: Intervals, renames: Iterable[Rename], spans: Spans, in_force: Collection[Rename] = ()
) -> list[MembershipInterval]:
    """Move intervals to the tickers under which their companies' bars are filed.

    Parameters
    ----------
    intervals : iterable of MembershipInterval
        The intervals as a list gives them.
    renames : iterable of Rename
        The renames that have happened.
    spans : mapping
        The first and last date of each ticker's bars. Vendors file a company's whole history under its latest ticker,
        so an interval follows a rename unless the old ticker has bars of its own.
    in_force : collection of Rename
        The renames that the bars follow, which the intervals then follow too.

    Returns
    -------
    list of MembershipInterval

    Examples
    --------
    >>> day = np.datetime64("2022-06-09")
    >>> [one.symbol for one in renamed([("FB", ALWAYS, OPEN)], [Rename(day, "FB", "META")], {})]
    ['META']
    """
    listed, changes_by_date = joined(intervals), by_date(renames)
    involved = {ticker for _, new_tickers in changes_by_date for pair in new_tickers.items() for ticker in pair}
    result = [interval for interval in listed if interval.symbol in involved]
    for date, new_tickers in changes_by_date:
        affected = [interval for interval in result if interval.symbol in new_tickers and interval.start < date]
        moved = []
        for interval in affected:
            rename = Rename(date, interval.symbol, new_tickers[interval.symbol])
            follows = rename in in_force or not _has_own_bars(interval, date, spans)
            moved += _after_rename(interval, rename, result) if follows else [interval]
        if affected:
            result = joined([*(interval for interval in result if interval not in affected), *moved])
    return sorted([*result, *(interval for interval in listed if interval.symbol not in involved)])


def _has_own_bars(interval: MembershipInterval, date: np.datetime64, spans: Spans) -> bool:
    first, last = spans.get(interval.symbol, (OPEN, OPEN))
    # A spin-off that takes over the ticker trades "when issued" for some days before the change.
    of_next_holder = first > date - 10 * DAY and last > date + RENAME_SLACK
    return bool(first < min(interval.end, date) and not of_next_holder)


def _after_rename(
    interval: MembershipInterval, rename: Rename, listed: Sequence[MembershipInterval]
) -> list[MembershipInterval]:
    """Give what an interval of the old ticker, begun before the rename, becomes."""
    successors = [other for other in listed if other.symbol == rename.new and other.end > rename.date]
    if interval.end <= rename.date + RENAME_SLACK or not successors:  # Without a successor, the list is out of date.
        return [interval._replace(symbol=rename.new)]
    if successors[0].start < rename.date - RENAME_SLACK:  # The list has today's tickers, so this is another company.
        return [interval]
    return [MembershipInterval(rename.new, interval.start, rename.date), interval._replace(start=rename.date)]


def is_member(intervals: Intervals, symbols: Sequence[str], rows: Rows) -> Array:
    """Say for each row whether its symbol was a member on its date.

    Parameters
    ----------
    intervals : iterable of MembershipInterval
        The universe.
    symbols : sequence of str
        The symbols that `rows["symbol"]` numbers.
    rows : dict of ndarray
        `symbol` and `date`, sorted by both.

    Returns
    -------
    ndarray of bool, of shape (rows,)
    """
    where = {symbols[rows["symbol"][run.start]]: run for run in runs(rows["symbol"])}
    member = np.zeros(len(rows["date"]), bool)
    for symbol, start, end in intervals:
        if run := where.get(symbol):
            dates = rows["date"][run]
            member[run][dates.searchsorted(start) : dates.searchsorted(end)] = True
    return member


def headcount(intervals: Sequence[MembershipInterval], dates: Array) -> Array:
    """Count the members on each of some dates."""
    starts, ends = (np.sort(np.array([interval[side] for interval in intervals], "M8[D]")) for side in (1, 2))
    return starts.searchsorted(dates, side="right") - ends.searchsorted(dates, side="right")


def last_change(intervals: Intervals) -> np.datetime64:
    """Give the date of the latest entry or exit."""
    return max((day for _, start, end in intervals for day in (start, end) if day != OPEN), default=ALWAYS)


def most_traded(intervals: Sequence[MembershipInterval], value: pd.DataFrame, count: int) -> list[MembershipInterval]:
    """Keep, each month, the members with the highest mean traded value over the 63 sessions before the month.

    Parameters
    ----------
    intervals : sequence of MembershipInterval
        The candidates.
    value : DataFrame of shape (sessions, symbols)
        The traded value.
    count : int
        How many to keep.

    Returns
    -------
    list of MembershipInterval
    """
    trailing = value.fillna(0).rolling(LIQUIDITY_DAYS).mean().where(value.notna()).shift()
    days = value.index.to_numpy("M8[D]")
    firsts = np.flatnonzero(changes(days.astype("M8[M]")))
    chosen = []
    for row, until in zip(firsts, [*days[firsts[1:]], OPEN], strict=True):
        ends = {symbol: end for symbol, start, end in intervals if start <= days[row] < end}
        ranked = trailing.iloc[row].reindex(sorted(ends)).dropna().nlargest(count)
        chosen += [(symbol, days[row], min(until, ends[symbol])) for symbol in ranked.index]
    if not chosen:
        raise FeaturestoreError(f"--top needs volume and over {LIQUIDITY_DAYS} sessions; give an earlier --start.")
    return joined(chosen)


def to_table(intervals: Sequence[MembershipInterval], sectors: Mapping[str, str]) -> pa.Table:
    """Make the `members` table: `symbol`, `start`, `end` (null while the symbol is a member) and `sector`."""
    symbols = [interval[0] for interval in intervals]
    starts, ends = (np.array([interval[side] for interval in intervals], "M8[D]") for side in (1, 2))
    return pa.table(
        {
            "symbol": pa.array(symbols, pa.string()),
            "start": pa.array(starts),
            "end": pa.array(ends, mask=ends == OPEN),
            "sector": pa.array([sectors.get(symbol) for symbol in symbols], pa.string()),
        }
    )


def from_table(table: pa.Table) -> tuple[list[MembershipInterval], dict[str, str]]:
    """Read the intervals, and each symbol's sector, from a `members` table."""
    symbols, sectors = table["symbol"].to_pylist(), table["sector"].to_pylist()
    starts, ends = table["start"].to_numpy(), table["end"].fill_null(OPEN.item()).to_numpy()
    intervals = list(map(MembershipInterval, symbols, starts, ends, strict=True))
    return intervals, {symbol: sector for symbol, sector in zip(symbols, sectors, strict=True) if sector}


def as_known_on(intervals: Intervals, day: np.datetime64) -> list[MembershipInterval]:
    """Give the list as it stood on a day, without the later entries and exits."""
    return [
        MembershipInterval(symbol, start, end if end <= day else OPEN)
        for symbol, start, end in intervals
        if start <= day
    ]
