"""Put each event's numbers on the bars that follow it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.market.events.settings import EVERY_SYMBOL, KEYS
from featurestore.numeric.arrays import Array, Rows, runs
from featurestore.numeric.point_in_time import latest_known, values_at

# A company reports its first figures shortly before it lists. Anything earlier is about the ticker's former holder.
BEFORE_LISTING = np.timedelta64(30, "D")


def values_at_bars(
    events: pa.Table, column: str, symbols: Sequence[str], bars: Rows, max_age: np.timedelta64 | None = None
) -> Array:
    """Give a column's latest known value on each bar.

    A blank cell leaves the earlier value standing. A revision of an older period does not replace a newer period.
    A value does not cross into a later listing of the ticker, unless it is market-wide.

    Parameters
    ----------
    events : pyarrow.Table
        The rows of `update_events`.
    column : str
        A column of numbers.
    symbols : sequence of str
        The symbols that `bars["symbol"]` numbers.
    bars : dict of ndarray
        The `symbol`, `listing` and `time` of the whole history of some symbols, sorted by symbol and time.
    max_age : timedelta64, optional
        A value that is older than this is not given.

    Returns
    -------
    ndarray of shape (bars,)
        Floats, with NaN where nothing was known.
    """
    known = events.select([*KEYS, column, *(["period"] if "period" in events.column_names else [])])
    wanted = pc.is_in(known["symbol"], pa.array([*symbols, EVERY_SYMBOL]))
    known = known.filter(pc.and_(wanted, known[column].is_valid()))
    times, values = known["known_at"].to_numpy(), known[column].to_numpy()
    periods = pd.factorize(known["period"].to_pandas(), sort=True)[0] if "period" in known.column_names else None
    rows_of = pd.Series(times).groupby(known["symbol"].to_pandas()).indices
    nothing = np.zeros(0, int)
    market_wide = rows_of.get(EVERY_SYMBOL, nothing)

    result = np.full(len(bars["time"]), np.nan)
    for listing in runs(bars["symbol"], bars["listing"]):
        first = listing.start
        rows = rows_of.get(symbols[bars["symbol"][first]], nothing)
        if first and bars["symbol"][first - 1] == bars["symbol"][first]:
            rows = rows[times[rows] > max(bars["time"][first - 1], bars["time"][first] - BEFORE_LISTING)]
        if len(market_wide):
            rows = np.concatenate([market_wide, rows])
            rows = rows[np.argsort(times[rows], kind="stable")]
        if periods is not None:  # A row that names no period is taken for the newest.
            rows = rows[(periods[rows] < 0) | (periods[rows] == np.maximum.accumulate(periods[rows]))]
        result[listing] = values_at(values[rows], latest_known(times[rows], bars["time"][listing], max_age=max_age))
    return result
