"""Rows of one source that give a symbol's history more than once: in successive exports, or under two tickers."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from featurestore.market import renames
from featurestore.market.raw import VALUES, RawBars, kept_columns
from featurestore.market.renames import Rename
from featurestore.numeric.arrays import Array, Rows, changes, take

ROUNDING = 0.002
FEW = 5  # In so few common dates, one correction or action would spoil most returns.


def in_turn(raw: RawBars, in_force: Sequence[Rename]) -> Iterator[RawBars]:
    """File the rows under their companies' latest tickers, and separate the editions that disagree.

    Each result is laid over the ones before it, as if it had come a night later. A company's former ticker comes
    before its new one, and so do the earlier ones of files whose names differ only in a date or a number.
    """
    edition = None
    if len(raw.files) > 1 and len({re.sub(r"\d+", "", name) for name in raw.files}) == 1:
        numbers = [list(map(int, re.findall(r"\d+", name))) for name in raw.files]
        edition = np.argsort(sorted(range(len(numbers)), key=numbers.__getitem__))[raw.rows["file"]]
    if any(rename.old in raw.symbols for rename in in_force):
        symbols, codes = renames.current_tickers(raw.symbols, raw.rows["symbol"], raw.rows["stamp"], in_force)
        unchanged = np.array([symbols.index(name) if name in symbols else -1 for name in raw.symbols])
        edition = 2 * (0 if edition is None else edition) + (unchanged[raw.rows["symbol"]] == codes)
        raw = replace(raw, symbols=symbols, rows=raw.rows | {"symbol": codes})
    if edition is None or not (disputed := _disputed(raw.rows, edition, len(raw.symbols))[raw.rows["symbol"]]).any():
        yield raw
        return
    turn = np.where(disputed, edition, edition[disputed].min())
    for number in np.unique(turn):
        rows = take(raw.rows, turn == number)
        yield replace(raw, rows=rows).only({raw.symbols[code] for code in np.unique(rows["symbol"])})


def _disputed(rows: Rows, edition: Array, symbols: int) -> Array:
    """For each symbol, whether two editions give different values for one of its bars."""
    disputed = np.zeros(symbols, bool)
    order = np.lexsort((rows["stamp"], rows["symbol"]))
    again = np.flatnonzero(~changes(rows["symbol"][order], rows["stamp"][order]))
    first, second = order[again - 1], order[again]
    for name in (name for name in (*VALUES, "adj_close", "adj_factor", *kept_columns(rows)) if name in rows):
        differs = (np.abs(rows[name][first] - rows[name][second]) > 0) & (edition[first] != edition[second])
        disputed[rows["symbol"][first[differs]]] = True
    return disputed


def are_two_companies(old: Rows, new: Rows, before: np.datetime64) -> bool:
    """Whether two tickers' closes move differently on the dates that both have, before a rename.

    Then the new ticker's earlier bars are those of its previous holder, and the two must not be joined.
    """
    common, at_old, at_new = np.intersect1d(old["date"], new["date"], return_indices=True)
    ratios = np.log(old["close"][at_old] / new["close"][at_new])[common < before]
    return len(ratios) > FEW and bool((np.abs(np.diff(ratios)) > ROUNDING).mean() > 0.6)
