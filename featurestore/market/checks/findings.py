"""Run every check, and give one table of what they find."""

from collections.abc import Callable, Sequence
from operator import attrgetter

import numpy as np
import pandas as pd

from featurestore.market.calendars import Sessions
from featurestore.market.checks.bars import bar_faults
from featurestore.market.checks.dividends import dividend_faults
from featurestore.market.checks.jumps import price_jumps, volume_switches
from featurestore.market.checks.series import DailySeries
from featurestore.market.ledger import REASONS
from featurestore.market.levels import is_rate
from featurestore.numeric.arrays import Rows, changes, runs, take

COLUMNS = ["symbol", "date", "fault", "serious", "detail"]
LONGEST_CLOSURE = np.timedelta64(11, "D")


@np.errstate(all="ignore")
def findings(symbols: Sequence[str], rows: Rows, sessions_of: Callable[[str], Sessions]) -> pd.DataFrame:
    """Find the faults in some symbols' bars.

    Parameters
    ----------
    symbols : sequence of str
        The symbols that `rows["symbol"]` numbers.
    rows : dict of ndarray
        The columns of the table `bars`, sorted by symbol and time.
    sessions_of : callable
        Gives a symbol's calendar.

    Returns
    -------
    DataFrame
        One row for each finding: `symbol`, `date`, `fault`, whether it is `serious`, and a `detail` in words.
    """
    found = []
    for listing in runs(rows["symbol"], rows["listing"]):
        bars, symbol = take(rows, listing), symbols[rows["symbol"][listing.start]]
        sessions = sessions_of(symbol)
        daily = DailySeries.of(bars, sessions)
        faults = [*bar_faults(bars, sessions), *volume_switches(daily), *dividend_faults(daily)]
        jumps = [] if is_rate(symbol, None, bars) else price_jumps(daily)
        # Without a range or a volume, nothing tells a split from a rate that doubles.
        unsure = np.isnan(bars["high"]).all() and np.isnan(bars["volume"]).all()
        faults += [jump._replace(serious=False) if unsure else jump for jump in jumps]
        found += [(symbol, one.date, one.fault, one.serious, one.detail) for one in faults]
    return pd.DataFrame(found, columns=COLUMNS)


def set_aside(faults: pd.DataFrame) -> pd.DataFrame:
    """Give the rows of the table `faults`, which the build set aside or mended, in the form of `findings`.

    A symbol's run of harmless rows with one reason, such as a long halt, is one finding on its first date.
    """
    faults = faults.sort_values(["symbol", "fault", "date"], ignore_index=True)
    reasons = faults["fault"].map(REASONS)
    serious, detail = (reasons.map(attrgetter(name)) for name in ("serious", "detail"))
    found = faults.assign(serious=serious.astype(bool), detail=detail)[COLUMNS]
    begins = changes(found["symbol"].to_numpy(), found["fault"].to_numpy()) | (found["date"].diff() > LONGEST_CLOSURE)
    run = found.groupby((begins | found["serious"]).cumsum())
    found = run.first().assign(rows=run.size(), last=run["date"].max())
    details = [
        row.detail if row.rows == 1 else f"{row.rows:,} rows, to {row.last:%Y-%m-%d}: {row.detail}"
        for row in found.itertuples()
    ]
    return found.assign(detail=details)[COLUMNS]
