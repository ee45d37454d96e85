"""Quarters and trailing years from reported figures, as they were known after each filing.

A *figure* is a value for the days from `start` to `end`: a quarter, the year to date, a year or a single day. Days are
whole numbers. Fiscal years of 52 or 53 weeks, and quarters of 12 or 16, are matched by their dates within a tolerance.
"""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from featurestore.errors import FeaturestoreError
from featurestore.numeric.arrays import DAY, Array
from featurestore.numeric.kernels import kernel

DAYS_PER_MONTH = 30.44
LABEL = re.compile(r"(\d{4})(?:\W?([QHSMqhsm]?)(\d\d?))?")
LABEL_MONTHS = {"Q": 3, "H": 6, "S": 6, "M": 1}
# How many days the end of one figure and the start of the next may be apart, and still adjoin.
SLACK = 10


def period_bounds(periods: Iterable[str | None], months: int, *, year_to_date: bool = False) -> tuple[Array, Array]:
    """Give the first and last day of some periods.

    Parameters
    ----------
    periods : iterable of str or None
        Labels such as `2024Q1`, `2024H1`, `2024-03` and `2024`, or the ISO dates on which the periods end.
    months : int
        The length of a period that is given by its date.
    year_to_date : bool
        Whether each period starts on the first of January.

    Returns
    -------
    starts, ends : ndarray of datetime64[D], of shape (periods,)
        NaT for None.

    Examples
    --------
    >>> [str(days[0]) for days in period_bounds(["2024Q1"], 3)]
    ['2024-01-01', '2024-03-31']
    """
    codes, labels = pd.factorize(pd.Series(list(periods), dtype="str"))
    ends = np.array([*(_end_of(label) for label in labels), "NaT"], "M8[D]")
    lengths = np.array([*(_months_of(label) or months for label in labels), 0])
    spans = ((lengths * DAYS_PER_MONTH).astype(int) - 1) * DAY
    starts = ends.astype("M8[Y]").astype("M8[D]") if year_to_date else ends - spans
    return starts[codes], ends[codes]


def usual_months(symbols: Iterable[str], periods: Iterable[str | None]) -> int:
    """Give the length of a table's periods in months: that of its labels, or else the usual step between its dates."""
    rows = pd.DataFrame({"symbol": list(symbols), "period": list(periods)}).dropna().drop_duplicates()
    if labelled := [months for label in rows["period"].unique() if (months := _months_of(label))]:
        return min(labelled)
    rows = rows.assign(end=pd.to_datetime(rows["period"])).sort_values("end")
    steps = rows.groupby("symbol")["end"].diff().dt.days.dropna()
    if len(steps) < 2:  # One step could be a quarter that is missing.
        return 3
    return min((1, 3, 6, 12), key=lambda months: abs(np.log(months * DAYS_PER_MONTH / steps.quantile(0.25))))


def _months_of(label: str) -> int | None:
    if not (match := LABEL.fullmatch(label)):
        return None
    return 12 if not match[3] else LABEL_MONTHS.get(match[2].upper(), 3 if len(match[3]) == 1 else 1)


def _end_of(label: str) -> np.datetime64:
    if match := LABEL.fullmatch(label):
        month = int(match[3] or 1) * (_months_of(label) or 12)
        return (np.datetime64(match[1], "M") + np.timedelta64(month, "M")).astype("M8[D]") - DAY
    try:
        return np.datetime64(label, "D")
    except ValueError:
        raise FeaturestoreError(f"{label!r} is no period; write it as 2024Q1, 2024-03, 2024 or a date.") from None


def as_known(
    times: Array, starts: Array, ends: Array, values: Array, *, months: int, trailing: bool, ago: int, additive: bool
) -> tuple[Array, Array, Array]:
    """Replay one company's figures, and give a period's value after each of them.

    Parameters
    ----------
    times, starts, ends, values : ndarray of shape (figures,)
        When each figure became known, in ascending order, its first and last day, and its value.
    months : int
        The length of one period.
    trailing : bool
        Whether to give the sum over the twelve months that end with the period.
    ago : int
        How many periods before the newest one.
    additive : bool
        Whether a period can be derived from longer ones by subtraction.

    Returns
    -------
    values : ndarray of shape (figures,)
        NaN where a period is missing.
    newest : ndarray of datetime64[D], of shape (figures,)
        The end of the newest period that was known.
    lengths : ndarray of shape (figures,)
        That period's length in months: `months`, or that of the shortest figure if only longer ones are reported.
    """
    last, first = ends.view(np.int64), starts.view(np.int64)
    _, distinct, ids = np.unique(last * 2**20 + first, return_index=True, return_inverse=True)
    days = (last - first)[distinct]
    lengths = np.where(days < 45, days > 0, 3 * np.round(days / (3 * DAYS_PER_MONTH))).astype(np.int64)
    figures = np.stack([last[distinct], first[distinct], lengths])
    result, newest, length = _replay(
        times.view(np.int64).copy(), ids, values.copy(), figures, months, trailing, ago, additive
    )
    return result, newest.view("M8[D]"), length


# In the kernels, `figures` has the rows end, start and months, sorted by end. `known` is each one's value, or NaN.
END, START, MONTHS = 0, 1, 2
BALANCE = 0  # The months of a figure that is for one day.


@kernel
def _replay(
    times: Array, ids: Array, values: Array, figures: Array, months: int, trailing: bool, ago: int, additive: bool
) -> tuple[Array, Array, Array]:
    count, known = len(times), np.full(figures.shape[1], np.nan)
    result, newest, lengths = np.empty(count), np.empty(count, np.int64), np.empty(count, np.int64)
    restated = np.zeros(figures.shape[1], np.bool_)
    first, latest = 0, figures[END, 0] - 1
    while first < count:
        stop = first + np.searchsorted(times[first:], times[first], side="right")
        filed = ids[first:stop]
        is_amendment = figures[END][filed].max() <= latest
        latest = max(latest, figures[END][filed].max())
        for row in range(first, stop):
            change = values[row] - known[ids[row]]
            if abs(change) > 0:
                restated[ids[row]] = True
                if is_amendment and additive and figures[MONTHS, ids[row]] == months:
                    _amend_totals(figures, known, restated, filed, ids[row], change)
            known[ids[row]] = values[row]
        own, _ = _period(figures, known, latest, months, additive)
        end = _nearest_end(figures, known, latest - round(ago * months * DAYS_PER_MONTH), 13 * months)
        value = _year(figures, known, end, months) if trailing else _period(figures, known, end, months, additive)[0]
        result[first:stop], newest[first:stop] = value, latest
        lengths[first:stop] = 12 if np.isnan(own) or _find(figures, known, latest, BALANCE) >= 0 else months
        first = stop
    return result, newest, lengths


@kernel
def _amend_totals(figures: Array, known: Array, restated: Array, filed: Array, part: int, change: float) -> None:
    """Carry the amendment of one period into the longer figures that contain it and have not been amended."""
    for total in range(len(known)):
        contains = figures[START, total] <= figures[START, part] and figures[END, part] <= figures[END, total]
        if contains and not restated[total] and not (filed == total).any():
            known[total] += change


@kernel
def _nearest_end(figures: Array, known: Array, day: int, tolerance: int) -> int:
    """Give the end of the known figure that is nearest to a day, or the day itself if none is near."""
    best, distance = day, tolerance + 1
    for at in range(np.searchsorted(figures[END], day - tolerance), np.searchsorted(figures[END], day + tolerance + 1)):
        if not np.isnan(known[at]) and abs(figures[END, at] - day) < distance:
            best, distance = figures[END, at], abs(figures[END, at] - day)
    return best


@kernel
def _find(figures: Array, known: Array, end: int, months: int) -> int:
    """Find the known figure of some months that ends at about a day, or -1."""
    found, distance = -1, SLACK + 1
    for at in range(np.searchsorted(figures[END], end - SLACK), np.searchsorted(figures[END], end + SLACK + 1)):
        if figures[MONTHS, at] == months and not np.isnan(known[at]) and abs(figures[END, at] - end) < distance:
            found, distance = at, abs(figures[END, at] - end)
    return found


@kernel
def _period(figures: Array, known: Array, end: int, months: int, additive: bool) -> tuple[float, int]:
    """Give the value of the period that ends on a day, and the end of the period before it."""
    before = _nearest_end(figures, known, end - round(months * DAYS_PER_MONTH), 10 * months)
    direct = _find(figures, known, end, months)
    if direct < 0:
        direct = _find(figures, known, end, BALANCE)
    if direct >= 0:
        return known[direct], before
    if not additive:
        return np.nan, before
    for length in range(2 * months, 13, months):
        total = _find(figures, known, end, length)
        if total < 0:
            continue
        earlier = _find(figures, known, before, length - months)
        if earlier >= 0 and abs(figures[START, earlier] - figures[START, total]) <= SLACK:
            return known[total] - known[earlier], before
        rest, day = known[total], before  # With no earlier total, subtract the earlier periods one by one.
        for _ in range(length // months - 1):
            part = _find(figures, known, day, months)
            if part < 0:
                rest = np.nan
                break
            rest, day = rest - known[part], figures[START, part] - 1
        if not np.isnan(rest):
            return rest, before
    return np.nan, before


@kernel
def _year(figures: Array, known: Array, end: int, months: int) -> float:
    """Give the sum over the twelve months that end on a day."""
    whole = _find(figures, known, end, 12)
    if whole >= 0:
        return known[whole]
    # The last year, plus this year to date, less the same part of the last year. Each filing restates that part, so
    # this stays consistent where the quarters between have not been restated yet.
    for length in range(9, 0, -3):
        to_date = _find(figures, known, end, length)
        if to_date >= 0:
            year = _find(figures, known, figures[START, to_date] - 1, 12)
            earlier = _find(figures, known, end - 365, length)
            if year >= 0 and earlier >= 0:
                return known[year] + known[to_date] - known[earlier]
    total = 0.0
    for _ in range(12 // months):
        if _find(figures, known, end, BALANCE) >= 0:  # A balance on one day has no sum.
            return np.nan
        value, end = _period(figures, known, end, months, True)
        total += value
    return total
