"""Lay new events over stored ones. A new row repeats a stored row, corrects it, or is added; none is dropped.

Several rows may share a symbol and a time, such as the filings of three insiders, so that pair is no unique key.
Where it is unclear whether a row is a correction, it is added, and the as-of join prefers it to the older row.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from featurestore.market.events.settings import KEYS
from featurestore.numeric.arrays import Array, changes

# Rows that differ in one of these are different events, whatever else they share.
IDENTIFYING = ("period", "text_id")


@dataclass(frozen=True)
class Merged:
    """The updated rows, in order of symbol and time, and what became of the new ones."""

    rows: pa.Table
    added: int
    corrected: int
    repeated: int
    duplicates: int


def merge_events(stored: pa.Table, new: pa.Table) -> Merged:
    """Lay new rows over stored ones.

    Parameters
    ----------
    stored, new : pyarrow.Table
        Events, sorted by `symbol` and `known_at`. Each may have columns that the other lacks.

    Returns
    -------
    Merged
        A correction replaces the values that it has, and leaves the others. Rows with one symbol and time are in the
        order of `new`, after those that only `stored` has. Of identical new rows, one is kept.
    """
    distinct = _without_duplicates(new)
    if not len(distinct):
        return Merged(stored, 0, 0, 0, 0)
    if len(stored):
        rows, added, corrected = _merged(stored.to_pandas(use_threads=False), distinct.to_pandas(use_threads=False))
    else:
        rows, added, corrected = distinct, len(distinct), 0
    if len(stored) or "period" in rows.column_names:
        rows = rows.sort_by([(name, "ascending") for name in (*KEYS, "period") if name in rows.column_names])
    return Merged(rows, added, corrected, len(distinct) - added - corrected, len(new) - len(distinct))


def _without_duplicates(rows: pa.Table) -> pa.Table:
    """Only rows that share their time with a neighbour need to be compared."""
    follows = ~changes(rows["known_at"].to_numpy())
    candidates, keep = np.flatnonzero(follows | np.roll(follows, -1)), np.ones(len(rows), bool)
    keep[candidates] = ~rows.take(candidates).to_pandas(use_threads=False).duplicated()
    return rows if keep.all() else rows.filter(keep)


def _merged(stored: pd.DataFrame, new: pd.DataFrame) -> tuple[pa.Table, int, int]:
    """Give all rows, the new ones last, and how many of those were added and how many correct a stored one."""
    shared = [name for name in new if name in stored]
    target = equal_rows(stored, new, shared)
    if (target < 0).any():
        labels = _labels(stored, new, shared)
        target = _corrected_rows(stored, new, labels, target)
    matched = target >= 0
    earlier = stored.reindex(target).set_axis(new.index)
    columns = list(dict.fromkeys([*stored, *new]))
    updated = pd.DataFrame({name: _overlaid(earlier.get(name), new.get(name)) for name in columns})
    changed = (earlier[shared].notna() & earlier[shared].ne(updated[shared])).any(axis=1).to_numpy()
    rows = pd.concat([stored.drop(index=target[matched]), updated], ignore_index=True)
    return pa.Table.from_pandas(rows, preserve_index=False, nthreads=1), int((~matched).sum()), int(changed.sum())


def equal_rows(stored: pd.DataFrame, new: pd.DataFrame, columns: Sequence[str]) -> Array:
    """Find, for each new row, a stored row that is equal in `columns`, or -1. No stored row is found twice."""
    return _in_order(*_groups(stored, new, columns))


def _overlaid(old: pd.Series | None, new: pd.Series | None) -> pd.Series:
    return old if new is None else new if old is None else new.where(new.notna(), old)


def _groups(stored: pd.DataFrame, new: pd.DataFrame, columns: Sequence[str]) -> tuple[Array, Array]:
    """Number the rows of both tables so that rows that are equal in `columns` get the same number."""
    both = pd.concat([stored[list(columns)], new[list(columns)]], ignore_index=True)
    groups = both.groupby(list(columns), dropna=False, sort=False).ngroup().to_numpy()
    return groups[: len(stored)], groups[len(stored) :]


def _in_order(stored: Array, new: Array) -> Array:
    """Pair the first new row of each group with its first stored row, the second with the second, and so on."""
    stored_keys, new_keys = (
        groups * (len(stored) + len(new)) + pd.Series(groups).groupby(groups).cumcount().to_numpy()
        for groups in (stored, new)
    )
    return pd.Index(stored_keys).get_indexer(new_keys)


def _labels(stored: pd.DataFrame, new: pd.DataFrame, shared: Sequence[str]) -> list[str]:
    """Choose the columns of text or identifiers in which a difference means another event, and not a correction.

    Usually that is all of them. But a fresh export of the stored rows may have changed a remark or a download time
    on each, so there it is only the columns that tell apart some rows of one symbol and time.
    """
    texts = [
        name
        for name in shared
        if name not in KEYS and (name.split("_")[-1] == "id" or not pd.api.types.is_float_dtype(new[name]))
    ]
    stored_keys, new_keys = _groups(stored, new, KEYS)
    covered = stored_keys[stored["known_at"].between(new["known_at"].min(), new["known_at"].max()).to_numpy()]
    repeated = np.isin(np.unique(covered), new_keys)
    if repeated.sum() < 3 or repeated.mean() < 0.9:
        return texts
    return [
        name
        for name in texts
        if name in IDENTIFYING or any(rows.groupby(list(KEYS))[name].nunique().max() > 1 for rows in (stored, new))
    ]


def _corrected_rows(stored: pd.DataFrame, new: pd.DataFrame, labels: Sequence[str], target: Array) -> Array:
    """Complete `target`, each new row's stored row or -1, with the stored rows that new ones correct."""
    target, size = target.copy(), len(stored) + len(new)

    def claim(candidates: Array, plausible: Array) -> None:
        free = plausible & (target < 0) & (candidates >= 0) & ~np.isin(candidates, target)
        target[free] = candidates[free]

    # Rows with the same labels: a lone pair, or the remaining rows of a group that the file visibly gives again.
    old, fresh = _groups(stored, new, [*KEYS, *labels])
    old_count, new_count = (np.bincount(groups, minlength=size)[fresh] for groups in (old, fresh))
    given_again = np.isin(fresh, fresh[target >= 0]) & (new_count >= old_count)
    unmatched_old = np.where(np.isin(np.arange(len(old)), target), size, old)
    unmatched_new = np.where(target >= 0, size + 1, fresh)
    claim(_in_order(unmatched_old, unmatched_new), given_again | ((old_count == 1) & (new_count == 1)))

    # A lone pair at one symbol and time, of which one leaves a label blank.
    old, fresh = _groups(stored, new, KEYS)
    alone = np.logical_and(*(np.bincount(groups, minlength=size)[fresh] == 1 for groups in (old, fresh)))
    candidates = _in_order(old, fresh)
    before, after = stored[list(labels)].reindex(candidates).set_axis(new.index), new[list(labels)]
    claim(candidates, alone & ~(before.notna() & after.notna() & before.ne(after)).any(axis=1).to_numpy())
    return target
