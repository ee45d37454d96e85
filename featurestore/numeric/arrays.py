"""Rows as a dictionary of equally long NumPy arrays: cheap to slice by symbol, unlike a DataFrame."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

DAY = np.timedelta64(1, "D")
Array = NDArray[Any]
Rows = dict[str, Array]


def take(rows: Rows, which: Array | slice) -> Rows:
    """Select the same positions, mask or slice from every column.

    Parameters
    ----------
    rows : dict of str to ndarray
        Columns of one length.
    which : ndarray or slice
        Positions, a mask or a slice.

    Returns
    -------
    dict of str to ndarray

    Examples
    --------
    >>> take({"close": np.array([1.0, 2.0, 3.0])}, slice(1, None))
    {'close': array([2., 3.])}
    """
    return {name: values[which] for name, values in rows.items()}


def concat(pieces: Sequence[Rows]) -> Rows:
    """Join pieces end to end, keeping the columns of the first."""
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}


def changes(*keys: Array) -> Array:
    """Mark the first row, and each row where any key differs from the row before.

    Parameters
    ----------
    *keys : ndarray of shape (rows,)
        The columns to compare.

    Returns
    -------
    ndarray of bool, shape (rows,)

    Examples
    --------
    >>> changes(np.array(["BA", "BA", "KO"])).tolist()
    [True, False, True]
    """
    changed = np.zeros(len(keys[0]), bool)
    changed[:1] = True
    for key in keys:
        changed[1:] |= key[1:] != key[:-1]
    return changed


def runs(*keys: Array) -> Iterator[slice]:
    """Find the stretches of rows over which every key stays the same.

    Parameters
    ----------
    *keys : ndarray of shape (rows,)
        The columns to compare.

    Returns
    -------
    iterator of slice

    Examples
    --------
    >>> list(runs(np.array(["BA", "BA", "KO"])))
    [slice(0, 2, None), slice(2, 3, None)]
    """
    bounds = [*np.flatnonzero(changes(*keys)).tolist(), len(keys[0])]
    return (slice(start, stop) for start, stop in pairwise(bounds))


def ages(first: Array) -> Array:
    """Count, for each row, how many rows have passed since `first` was last true.

    Parameters
    ----------
    first : ndarray of bool, shape (rows,)
        True where a series starts, as `changes` gives it.

    Returns
    -------
    ndarray of int32, shape (rows,)

    Examples
    --------
    >>> ages(np.array([True, False, False, True])).tolist()
    [0, 1, 2, 0]
    """
    index = np.arange(len(first), dtype=np.int32)
    latest = index * first
    index -= np.maximum.accumulate(latest, out=latest)
    return index


def lagged(values: Array, bars: int = 1) -> Array:
    """Move values to later rows.

    It knows nothing of symbols. On a frame's series, blank the rows where `frame.age` is under `bars`.

    Parameters
    ----------
    values : ndarray of shape (rows,)
        The numbers to move.
    bars : int
        How far to move them, from 0.

    Returns
    -------
    ndarray of float64, shape (rows,)
        Its first `bars` values are NaN.

    Examples
    --------
    >>> lagged(np.array([1.0, 2.0, 3.0])).tolist()
    [nan, 1.0, 2.0]
    """
    moved = np.full(len(values), np.nan)
    moved[bars:] = values[: max(len(values) - bars, 0)]
    return moved


def later_period(period: np.datetime64, count: int = 1) -> np.datetime64:
    """Count years, months or days forward, as the unit of `period` is. The result has the same unit."""
    return (period.astype(np.int64) + count).astype(period.dtype)
