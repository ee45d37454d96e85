"""Find the latest value that was known at a time. Every as-of join in the package goes through this module."""

import numpy as np

from featurestore.numeric.arrays import Array


def latest_known(known_at: Array, times: Array, *, max_age: np.timedelta64 | Array | None = None) -> Array:
    """Find the last entry of one series that was known at each of some times.

    An entry is known from its own time on. Of several entries with the same time, the last one is found.

    Parameters
    ----------
    known_at : ndarray of shape (entries,)
        When each entry became known, in ascending order, as datetime64.
    times : ndarray of shape (times,)
        The times to look up, in any order, as datetime64. NaT finds nothing.
    max_age : timedelta64, or ndarray of shape (times,), optional
        An entry that is older than this is not found. One that is exactly this old is.

    Returns
    -------
    ndarray of shape (times,)
        Positions in `known_at`, and -1 where nothing was known.

    Examples
    --------
    >>> known_at = np.array(["2020-01-02", "2020-01-06"], "M8[D]")
    >>> latest_known(known_at, np.array(["2020-01-01", "2020-01-05", "2020-01-06"], "M8[D]")).tolist()
    [-1, 0, 1]
    """
    unit = np.result_type(known_at, times)
    known_at, times = known_at.astype(unit, copy=False), times.astype(unit, copy=False)
    # Integers are searched faster than dates. NaT is the smallest integer, so it comes before every entry.
    positions = known_at.view(np.int64).searchsorted(times.view(np.int64), side="right") - 1
    if max_age is not None and len(known_at):
        positions[times - known_at[positions] > max_age] = -1
    return positions


def latest_known_by_group(
    known_at: Array, starts: Array, groups: Array, times: Array, *, max_age: np.timedelta64 | None = None
) -> Array:
    """Find the last entry that was known at each time, among the entries of that time's own group.

    Parameters
    ----------
    known_at : ndarray of shape (entries,)
        When each entry became known, as datetime64, sorted by group (usually a symbol) and then by time.
    starts : ndarray of shape (number of groups + 1,)
        Group `g` has the entries from `starts[g]` to before `starts[g + 1]`.
    groups : ndarray of shape (times,)
        The group in which to look up each time, in any order. A group of -1 finds nothing.
    times : ndarray of shape (times,)
        The times to look up, as datetime64.
    max_age : timedelta64, optional
        An entry that is older than this is not found.

    Returns
    -------
    ndarray of shape (times,)
        Positions in `known_at`, and -1 where nothing was known.

    Examples
    --------
    >>> known_at = np.array(["2020-01-02", "2020-01-06", "2020-01-03"], "M8[D]")
    >>> times = np.array(["2020-01-07", "2020-01-02"], "M8[D]")
    >>> latest_known_by_group(known_at, np.array([0, 2, 3]), np.array([0, 1]), times).tolist()
    [1, -1]
    """
    unit = np.result_type(known_at, times)
    entries, times = known_at.astype(unit, copy=False).view(np.int64), times.astype(unit, copy=False)
    # Times in ascending order are found several times sooner, and narrow integers sort faster than wide ones.
    order = np.argsort(times.view(np.int64))
    order = order[np.argsort(groups.astype(np.min_scalar_type(-len(starts)))[order], kind="stable")]
    asked, cuts = times.view(np.int64)[order], groups[order].searchsorted(np.arange(len(starts))).tolist()
    known, bounds = np.zeros(len(groups), np.intp), starts.tolist()
    for group in np.flatnonzero(np.diff(cuts)).tolist():
        own = slice(cuts[group], cuts[group + 1])
        known[own] = entries[bounds[group] : bounds[group + 1]].searchsorted(asked[own], "right")
    counts = np.empty_like(known)
    counts[order] = known
    positions = np.where(counts > 0, starts[groups] + counts - 1, -1)
    if max_age is not None and len(known_at):
        positions[times - known_at[positions] > max_age] = -1
    return positions


def values_at(values: Array, positions: Array) -> Array:
    """Pick the numbers at the positions that `latest_known` found.

    Parameters
    ----------
    values : ndarray of shape (entries,)
        One number for each entry.
    positions : ndarray of shape (times,)
        Positions in `values`, or -1.

    Returns
    -------
    ndarray of shape (times,)
        Floats, with NaN where the position is -1.

    Examples
    --------
    >>> values_at(np.array([5.0, 7.0]), np.array([-1, 1])).tolist()
    [nan, 7.0]
    """
    return np.append(values, np.nan)[positions]
