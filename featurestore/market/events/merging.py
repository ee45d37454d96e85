"""Lay new events over stored ones. A new row repeats a stored row, corrects it, or is added; none is dropped.

Several rows may share a symbol and a time, such as the filings of three insiders, so that pair is no unique key.
Where it is unclear whether a row is a correction, it is added, and the as-of join prefers it to the older row.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from featurestore.market.events.settings import KEYS
from featurestore.numeric.arrays import Array

# Rows that differ in one of these are different events, whatever else they share.
IDENTIFYING = ("period", "text_id")


@dataclass(frozen=True)
class Merged:
    """The updated rows, in order of symbol and time, and what became of the new ones."""

    rows: pd.DataFrame
    added: int
    corrected: int
    repeated: int


def merge_events(stored: pd.DataFrame, new: pd.DataFrame) -> Merged:
    """Lay new rows over stored ones.

    Parameters
    ----------
    stored, new : DataFrame
        Events with the columns `symbol` and `known_at`. Each may have columns that the other lacks.

    Returns
    -------
    Merged
        A correction replaces the values that it has, and leaves the others. Rows with one symbol and time are in the
        order of `new`, after those that only `stored` has.
    """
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
    rows = rows.sort_values([*KEYS, *(["period"] if "period" in rows else [])], kind="stable", ignore_index=True)
    return Merged(rows, int((~matched).sum()), int(changed.sum()), int((matched & ~changed).sum()))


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
