"""Find the splits that a company's filings show and its bars do not.

Many sources adjust prices for splits without listing them. Figures that were filed before such a split must be restated
too, or a market value would be wrong by its ratio.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from featurestore.market.adjustment import nearest_ratio
from featurestore.numeric.arrays import DAY, Array, Rows, changes, lagged

SMALLEST_SPLIT = np.log(1.2)


def with_split_factors(rows: pa.Table, bars: Rows) -> pa.Table:
    """Fill in one company's `split_factor`: the product of the later splits that its bars do not show.

    Parameters
    ----------
    rows : pyarrow.Table
        The company's figures, in order of time.
    bars : dict of ndarray
        Its `date`, `close` and `split`. The prices are taken to allow for splits up to their last date, and no later.

    Returns
    -------
    pyarrow.Table
    """
    factors, times = np.ones(len(rows)), rows["known_at"].to_numpy()
    on_cover = rows["counted_on"].is_valid().to_numpy()
    for before, after, ratio, restated_at in _filed_splits(rows):
        first, last = (np.datetime64(rows["period"][row].as_py()) for row in (before, after))
        if last <= bars["date"][-1] and not _shows_split(bars, first - 100 * DAY, last + 45 * DAY, ratio):
            # One filing can have a balance from before a split and, on its cover, a count from after it.
            counted_before = (times <= times[before]) & (rows["period"].to_numpy() < str(last))
            factors[np.where(on_cover, counted_before, times < restated_at)] *= ratio
    return rows.set_column(rows.column_names.index("split_factor"), "split_factor", pa.array(factors))


def _filed_splits(rows: pa.Table) -> Iterator[tuple[int, int, float, np.datetime64]]:
    """Give the rows of the share counts around each split, its ratio, and when earnings were first restated for it.

    A merger can double the shares too, so it is a split only if past earnings per share change by the same ratio.
    """
    shares, times = rows["shares"].to_numpy(), rows["known_at"].to_numpy()
    counts = np.flatnonzero(shares > 0)
    ends = rows["period"].take(counts).cast(pa.date32()).to_numpy()
    counts = counts[ends == np.maximum.accumulate(ends)]
    steps = shares[counts[1:]] / shares[counts[:-1]]
    for at in np.flatnonzero(np.abs(np.log(steps)) > SMALLEST_SPLIT):
        before, after = counts[at : at + 2].tolist()
        filed_at, restated_at, ratios = _restatements(rows)
        fits = (np.abs(np.log(ratios / steps[at])) < 0.12) & (restated_at >= times[before])
        fits &= restated_at < times[after] + np.timedelta64(400, "D")
        if fits.any():
            ratio = float(nearest_ratio(np.array([np.median(ratios[fits])]))[0])
            # The filing with the new count has new earnings too, unless they were restated for this split later on.
            since = max(min(restated_at[fits].min(), times[after]), filed_at[fits].max() + np.timedelta64(1, "us"))
            yield before, after, ratio, since


def _restatements(rows: pa.Table) -> tuple[Array, Array, Array]:
    """For each restatement of earnings per share, give the times of the old value and the new, and their ratio."""
    eps = rows.select(["known_at", "period", "period_start", "eps"]).drop_null()
    eps = eps.sort_by([("period", "ascending"), ("period_start", "ascending")])  # The sort is stable.
    values, is_new = eps["eps"].to_numpy(), changes(eps["period"].to_numpy(), eps["period_start"].to_numpy())
    restated = np.flatnonzero(~is_new & (values * lagged(values) > 0))
    times = eps["known_at"].to_numpy()
    return times[restated - 1], times[restated], values[restated - 1] / values[restated]


def _shows_split(bars: Rows, first: np.datetime64, last: np.datetime64, ratio: float) -> bool:
    """Say whether the bars between two dates list a split of about this ratio, or jump by it."""
    span = slice(*bars["date"].searchsorted([first, last]))
    steps = np.log(np.r_[bars["split"][span], bars["close"][span][:-1] / bars["close"][span][1:]])
    return bool((np.abs(steps - np.log(ratio)) < min(0.15, abs(np.log(ratio)) / 5)).any())
