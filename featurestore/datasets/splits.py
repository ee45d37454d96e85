"""Where to cut time, for one split or for a walk forward. Cuts are dates: each is the first of a later part."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from featurestore.datasets.samples import Samples
from featurestore.errors import FeaturestoreError
from featurestore.numeric.arrays import DAY, Array

Length = int | str
UNITS = {"d": "days", "w": "weeks", "mo": "months", "y": "years"}


def as_day(value: object) -> np.datetime64:
    """Read a date that a user gave."""
    try:
        return np.datetime64(pd.Timestamp(str(value)).date())
    except ValueError, NotImplementedError:
        raise FeaturestoreError(f"{value!r} is no date; write it as 2020-01-31.") from None


def cuts(days: Array, valid: object, test: object) -> list[np.datetime64]:
    """Find the first date of each later part, from dates or from the shares of `days` that the parts should have."""
    given = [value for value in (valid, test) if value is not None]
    if not given:
        raise FeaturestoreError("A split needs `valid`, `test` or both: first dates, or shares such as 0.2.")
    if not len(days):
        raise FeaturestoreError("No sample comes before the test; start it later.")
    shares = [value for value in given if isinstance(value, float)]
    if len(shares) == len(given):
        if min(shares) <= 0 or sum(shares) >= 1:
            raise FeaturestoreError(f"The shares of a split are above 0 and sum to less than 1; got {shares}.")
        return [days[min(round(len(days) * (1 - sum(shares[part:]))), len(days) - 1)] for part in range(len(shares))]
    if len(given) == 2 and isinstance(valid, float) and 0 < valid < 1:  # a share of the dates before the test
        return [*cuts(days[days < as_day(test)], valid, None), as_day(test)]
    found = [as_day(value) for value in given]
    if found != sorted(set(found)):
        raise FeaturestoreError(f"`valid` must start before `test`; got {valid} and {test}.")
    return found


def folds(
    samples: Samples, train: Length | None, valid: Length | float | None, test: Length, start: object, embargo: int
) -> Iterator[list[np.datetime64]]:
    """Yield each fold's first date, its cuts, and the day after its last. Tests with no samples are passed over."""
    days, index, label = samples.days, samples.index, samples.loaded.label
    purged = ((label.horizon if label else 0) + _checked(embargo)) * len(index.sessions.date) // len(index.grid)
    if start is not None:
        first = as_day(start)
    elif train is None:
        raise FeaturestoreError("An expanding walk needs `start`, the first test date; or give `train`, a length.")
    else:
        first = _moved(days, days[0], train, 1)
        first = _moved(days, first, valid, 1) if valid and not isinstance(valid, float) else first
    if first > days[-1]:
        raise FeaturestoreError(
            f"The first test would start after the last sample, on {days[-1]}; shorten the lengths."
        )
    origin, number = first, 0
    while first <= days[-1]:
        number += 1
        after = _moved(days, origin, test, number)
        if days[days.searchsorted(first)] < after:
            middle = [_reaching_back(days, first, valid, purged)] if valid and not isinstance(valid, float) else []
            begin = days[0] if train is None else _reaching_back(days, (middle or [first])[0], train, purged)
            middle = cuts(days[(days >= begin) & (days < first)], valid, None) if isinstance(valid, float) else middle
            yield [begin, *middle, first, after]
        first = after


def purged_parts(samples: Samples, bounds: list[np.datetime64], embargo: int) -> list[Array]:
    """Divide samples by date, and purge those whose label overlaps a later part.

    Parameters
    ----------
    samples : Samples
        The samples to divide.
    bounds : list of datetime64
        Each part's first date, and then the day after the last part.
    embargo : int
        How many more bars of each sample's own calendar must pass between its label's end and the later part.

    Returns
    -------
    list of ndarray
        The rows of each part.
    """
    index, outcome, embargo = samples.index, samples.loaded.outcome, _checked(embargo)
    date = index.date[samples.rows]
    names = ["train", "valid", "test"] if len(bounds) == 4 else ["train", "held-out"]
    parts = []
    for name, first, after in zip(names, bounds, bounds[1:], strict=False):
        rows = samples.rows[(date >= first) & (date < after)]
        if name != names[-1]:
            rows = rows[_ends_before(samples, rows, embargo, _first_bar_time(samples, after))]
            rows = (
                rows[~np.isnan(outcome.value[rows]).any(axis=tuple(range(1, outcome.value.ndim)))] if outcome else rows
            )
        if not len(rows):
            raise FeaturestoreError(
                f"The {name} part, from {first} to before {after}, has no samples; "
                f"they run from {samples.days[0]} to {samples.days[-1]}, so move the split."
            )
        parts.append(rows)
    return parts


def _checked(embargo: int) -> int:
    if not isinstance(embargo, int | np.integer) or embargo < 0:
        raise FeaturestoreError(f"An embargo is a whole number of bars; got {embargo!r}.")
    return int(embargo)


def _ends_before(samples: Samples, rows: Array, embargo: int, boundary: np.datetime64) -> Array:
    """Mark the rows whose label, and the embargo after it, end before a UTC time."""
    index, outcome = samples.index, samples.loaded.outcome
    end = (outcome.end if outcome else index.step)[rows] + min(embargo, max(map(len, index.grids)))
    if len(index.calendars) == 1:  # Steps take less time and memory to compare.
        return np.less(end, index.grid.searchsorted(boundary))
    return index.step_time(rows, end) < boundary


def _first_bar_time(samples: Samples, day: np.datetime64) -> np.datetime64:
    """Find the earliest time at which a bar dated `day` or later closes, on any of the samples' calendars."""
    index, times = samples.index, []
    for number, _ in index.by_calendar(index.symbol[samples.rows]):
        sessions, grid = index.calendars[number], index.grids[number]
        session = min(int(sessions.date.searchsorted(day)), len(sessions.date) - 1)
        times.append(grid[grid.searchsorted(sessions.open[session], side="right")])
    return np.datetime64(min(times), "us")


def _reaching_back(days: Array, end: np.datetime64, length: Length, purged: int) -> np.datetime64:
    """Find the start of a part that ends before `end`, and whose last `purged` sessions will be purged.

    If a closure of the market would leave it empty, it reaches back for as many sessions as that length usually has.
    """
    start = _moved(days, end, length, -1)
    first, after = days.searchsorted(np.array([start, end]))
    if after - first > purged:
        return start
    usual = int(np.median(days.searchsorted(days + (end - start)) - np.arange(len(days))))
    return as_day(min(start, days[max(after - usual, 0)]))


def _moved(days: Array, day: np.datetime64, length: Length, times: int) -> np.datetime64:
    """Move a date by a length, `times` times. A number of sessions counts the samples' dates."""
    if isinstance(length, int) and length > 0:
        at = int(days.searchsorted(day)) + length * times
        return days[max(at, 0)] if at < len(days) else days[-1] + DAY
    if not (match := re.fullmatch(r"([1-9]\d{0,3}) ?(d|w|mo|y)", str(length).lower())):
        raise FeaturestoreError(f"A length is a number of sessions, or like 163d, 10mo or 2y; got {length!r}.")
    return as_day(pd.Timestamp(day) + pd.DateOffset(**{UNITS[match[2]]: int(match[1]) * times}))
