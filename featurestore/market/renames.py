"""Ticker changes. A renamed company is one company, which a dataset files under its latest ticker."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np

from featurestore.numeric.arrays import Array

SHIPPED_RENAMES = Path(__file__).with_name("renames.csv")
# Lists and feeds go on using a former ticker for some weeks, and date the change differently.
RENAME_SLACK = np.timedelta64(45, "D")
Spans = Mapping[str, tuple[np.datetime64, np.datetime64]]


@dataclass(frozen=True, order=True)
class Rename:
    """The company that traded as `old` trades as `new` from `date` on."""

    date: np.datetime64
    old: str
    new: str


def by_date(renames: Iterable[Rename]) -> list[tuple[np.datetime64, dict[str, str]]]:
    """Group renames into each date's mapping from old to new tickers, in order of date.

    The renames of one date happen at once, since one company may take the ticker that another gives up.
    """
    return [
        (date, {rename.old: rename.new for rename in group})
        for date, group in groupby(sorted(renames), lambda rename: rename.date)
    ]


def later_tickers(rename: Rename, renames: Sequence[Rename]) -> list[str]:
    """List the new ticker of a rename, and each one that the company took after it."""
    tickers = [rename.new]
    date = rename.date
    while later := [one for one in renames if one.old == tickers[-1] and one.date > date]:
        date = min(later).date
        tickers.append(min(later).new)
    return tickers


def renames_in_force(renames: Sequence[Rename], spans: Spans) -> list[Rename]:
    """Keep the renames that a dataset's bars have reached.

    A company whose bars are all under its former ticker keeps that ticker.

    Parameters
    ----------
    renames : sequence of Rename
        All known renames.
    spans : mapping
        The first and last date of each ticker's bars.

    Returns
    -------
    list of Rename
        Those whose new ticker, or a later one, has bars.

    Examples
    --------
    >>> day = np.datetime64("2022-06-09")
    >>> renames_in_force([Rename(day, "FB", "META")], {"FB": (day - 90, day - 1)})
    []
    """
    return [
        rename
        for rename in sorted(renames)
        if any(
            ticker in spans
            and (ticker != rename.old or spans[ticker][1] >= rename.date)
            # Bars that end long before the change are those of an earlier holder of the new ticker.
            and not (rename.old in spans and spans[ticker][1] < min(rename.date, spans[rename.old][1]) - RENAME_SLACK)
            for ticker in later_tickers(rename, renames)
        )
    ]


def current_tickers(
    symbols: Sequence[str], codes: Array, dates: Array, renames: Iterable[Rename]
) -> tuple[list[str], Array]:
    """Relabel rows with the latest ticker of their company.

    Rows of an old ticker from the date of its rename on belong to whoever took that ticker, and keep it.

    Parameters
    ----------
    symbols : sequence of str
        The distinct tickers.
    codes : ndarray of shape (rows,)
        Each row's position in `symbols`.
    dates : ndarray of shape (rows,)
        Each row's date or time, as datetime64.
    renames : iterable of Rename
        The renames to apply.

    Returns
    -------
    symbols : list of str
        The tickers that the rows now have, sorted.
    codes : ndarray of shape (rows,)
        Each row's position among them.

    Examples
    --------
    >>> dates = np.array(["2022-06-08", "2025-07-01"], "M8[D]")
    >>> symbols, codes = current_tickers(["FB"], np.array([0, 0]), dates, [Rename(dates[0] + 1, "FB", "META")])
    >>> [symbols[code] for code in codes]
    ['META', 'FB']
    """
    position = {symbol: code for code, symbol in enumerate(symbols)}
    codes = codes.astype(np.int32)
    for date, changes in by_date(renames):
        moves = [((codes == position[old]) & (dates < date), new) for old, new in changes.items() if old in position]
        for rows, new in moves:
            codes[rows] = position.setdefault(new, len(position))
    used = np.bincount(codes, minlength=len(position)) > 0
    kept = sorted(symbol for symbol, code in position.items() if used[code])
    rank = {symbol: code for code, symbol in enumerate(kept)}
    return kept, np.array([rank.get(symbol, -1) for symbol in position], np.int32)[codes]


def to_json(renames: Iterable[Rename]) -> list[list[str]]:
    """Write renames as a version's manifest holds them: a list of `[date, old, new]`."""
    return [[str(rename.date), rename.old, rename.new] for rename in sorted(renames)]


def from_json(rows: Iterable[Sequence[str]]) -> list[Rename]:
    """Read what `to_json` wrote."""
    return [Rename(np.datetime64(date, "D"), old, new) for date, old, new in rows]
