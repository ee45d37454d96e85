"""Where to cut time, for one split or for a walk forward. Cuts are dates: each is the first of a later part."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from featurestore.errors import FeaturestoreError
from featurestore.numeric.arrays import Array

Length = int | str
UNITS = {"d": "days", "w": "weeks", "mo": "months", "y": "years"}


def as_day(value: object) -> np.datetime64:
    try:
        return np.datetime64(pd.Timestamp(str(value)).date())
    except (ValueError, NotImplementedError):
        raise FeaturestoreError(f"{value!r} is no date; write it as 2020-01-31.") from None


def cuts(days: Array, valid: object, test: object) -> list[np.datetime64]:
    """From first dates, or from the shares of the dates that the parts should have."""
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
    days: Array, train: Length | None, valid: Length | float | None, test: Length, start: object
) -> Iterator[list[np.datetime64]]:
    """Each fold's first date, its cuts, and the day after its last. Tests follow one another with no gap."""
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
        middle = [_moved(days, first, valid, -1)] if valid and not isinstance(valid, float) else []
        begin = days[0] if train is None else _moved(days, (middle or [first])[0], train, -1)
        middle = cuts(days[(days >= begin) & (days < first)], valid, None) if isinstance(valid, float) else middle
        after = _moved(days, origin, test, number)
        yield [begin, *middle, first, after]
        first = after


def _moved(days: Array, day: np.datetime64, length: Length, times: int) -> np.datetime64:
    if isinstance(length, int) and length > 0:
        at = int(days.searchsorted(day)) + length * times
        return days[max(at, 0)] if at < len(days) else days[-1] + 1
    if not (match := re.fullmatch(r"([1-9]\d{0,3}) ?(d|w|mo|y)", str(length).lower())):
        raise FeaturestoreError(f"A length is a number of sessions, or like 163d, 10mo or 2y; got {length!r}.")
    return as_day(pd.Timestamp(day) + pd.DateOffset(**{UNITS[match[2]]: int(match[1]) * times}))
