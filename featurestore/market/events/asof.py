"""Put the numbers of a table of events on the bars that follow them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.market.events.periods import DAYS_PER_MONTH, as_known, period_bounds
from featurestore.market.events.settings import EVERY_SYMBOL, KEYS
from featurestore.market.events.units import EventUnit, SplitBasis
from featurestore.numeric.arrays import DAY, Array, Rows, changes, runs
from featurestore.numeric.point_in_time import latest_known, values_at

# A company reports its first figures shortly before it lists. Anything earlier is about the ticker's former holder.
BEFORE_LISTING = np.timedelta64(30, "D")
# A value that is published this shortly before a bar closes is in that session's shares.
SAME_SESSION = np.timedelta64(8, "h")
# A period is stale once the next one has been over for this long, and has still not been reported.
OVERDUE_DAYS = 190
LONG_BATCH = 100_000


@dataclass(frozen=True)
class EventColumn:
    """A column of numbers in a table of events, with all that is needed to put it on the bars.

    Each method takes the table's rows in batches, with the columns that it `reads`, and the `symbols` and `bars` of a
    frame: whole histories, sorted by symbol and time. It gives a float for each bar, with NaN where nothing was known.
    A value does not cross into a later listing of its ticker, unless it is market-wide.

    Parameters
    ----------
    table, name : str
        The table, and the column in it.
    unit : {"per-share", "shares", "money", "none"}, optional
        None if it is not known. Values per share and numbers of shares are restated through the splits since they
        became known, and are given in adjusted units, like prices and volumes.
    max_age : timedelta64, optional
        A value that is older than this is not given.
    period_months : int, optional
        The length of a period, if the table has periods.
    year_to_date : bool
        Whether each value of a user's table is the sum since the first of January.
    as_filed : bool
        Whether the table holds statements as filed, with the columns `period_start`, `counted_on` and `split_factor`.
    is_balance : bool
        Whether the values are those of one day, such as assets, which have no sum over time.
    basis : {"published", "adjusted", "filed"}
        Which splits the values allow for. Those that are "adjusted" like the prices are not restated.
    """

    table: str
    name: str
    unit: EventUnit | None = None
    max_age: np.timedelta64 | None = None
    period_months: int | None = None
    year_to_date: bool = False
    as_filed: bool = False
    is_balance: bool = False
    basis: SplitBasis = "published"

    @property
    def reads(self) -> list[str]:
        """The columns of the table that it needs after the keys."""
        filed = ["period_start", "counted_on", "split_factor"] if self.as_filed else []
        return [self.name, *(["period"] if self.period_months else []), *filed]

    def latest(self, events: Iterable[pa.Table], symbols: Sequence[str], bars: Rows) -> Array:
        """Give the latest known value. A blank cell leaves the earlier one standing, as does a revised older period."""
        if self.as_filed or self.year_to_date:
            return self.of_period(events, symbols, bars)
        result, known = np.full(len(bars["time"]), np.nan), self._known(events, symbols, bars)
        times = known["known_at"].to_numpy()
        periods = pd.factorize(known["period"].to_pandas(), sort=True)[0] if self.period_months else None
        for listing, rows in _listings(known, symbols, bars):
            if periods is not None:  # A row that names no period is taken for the newest.
                rows = rows[(periods[rows] < 0) | (periods[rows] == np.maximum.accumulate(periods[rows]))]
            values = known[self.name].to_numpy()[rows] * self._to_first_shares(times[rows], bars, listing)
            result[listing] = values_at(values, latest_known(times[rows], bars["time"][listing], max_age=self.max_age))
        return self._adjusted(result, bars)

    def of_period(
        self, events: Iterable[pa.Table], symbols: Sequence[str], bars: Rows, *, ago: int = 0, trailing: bool = False
    ) -> Array:
        """Give the value of the period `ago` periods before the newest, or with `trailing` the year that ends with it.

        Each period has its latest known value. The result is NaN if a period is missing, or the newest is stale.
        """
        result, known = np.full(len(bars["time"]), np.nan), self._known(events, symbols, bars)
        known, months = known.filter(known["period"].is_valid()), self.period_months or 3
        times, numbers = known["known_at"].to_numpy(), known[self.name].to_numpy()
        counted = times
        if self.as_filed:
            starts, ends, dated = (_days(known[name]) for name in ("period_start", "period", "counted_on"))
            starts, counted = np.where(np.isnat(starts), ends, starts), np.where(np.isnat(dated), times, dated + DAY)
            numbers = numbers * known["split_factor"].to_numpy() ** self._power_of_shares
        else:
            starts, ends = period_bounds(known["period"].to_pylist(), months, year_to_date=self.year_to_date)
        for listing, rows in _listings(known, symbols, bars):
            values = numbers[rows] * self._to_first_shares(counted[rows], bars, listing)
            values, newest, lengths = as_known(
                times[rows], starts[rows], ends[rows], values,
                months=months, trailing=trailing, ago=ago, additive=self.unit != "shares",
            )  # fmt: skip
            now = bars["time"][listing]
            found = latest_known(times[rows], now, max_age=self.max_age)
            stale_on = (newest + ((lengths * DAYS_PER_MONTH).astype(int) + OVERDUE_DAYS) * DAY).astype(now.dtype)
            result[listing] = np.where(now < stale_on[found], values_at(values, found), np.nan)
        return self._adjusted(result, bars)

    def days_since(self, events: Iterable[pa.Table], symbols: Sequence[str], bars: Rows) -> Array:
        """Give the time since the latest row that has a value in this column, in days and fractions of a day."""
        result, known = np.full(len(bars["time"]), np.nan), self._known(events, symbols, bars)
        times = known["known_at"].to_numpy()
        for listing, rows in _listings(known, symbols, bars):
            found = latest_known(times[rows], now := bars["time"][listing])
            result[listing] = np.where(found >= 0, (now - times[rows][found]) / np.timedelta64(1, "D"), np.nan)
        return result

    @property
    def _power_of_shares(self) -> int:
        return {"shares": 1, "per-share": -1}.get(self.unit or "none", 0)

    def _known(self, events: Iterable[pa.Table], symbols: Sequence[str], bars: Rows) -> pa.Table:
        """Collect these symbols' rows that have a value. Of a long table, keep only the last before each close."""
        found, wanted = [], pa.array([*symbols, EVERY_SYMBOL])
        for batch in events:
            rows = batch.select([*KEYS, *self.reads])
            rows = rows.filter(pc.and_(pc.is_in(rows["symbol"], wanted), rows[self.name].is_valid()))
            if len(batch) > LONG_BATCH and not self.period_months:
                closes = np.unique(bars["time"]).searchsorted(rows["known_at"].to_numpy())
                rows = rows.filter(np.roll(changes(pd.factorize(rows["symbol"].to_pandas())[0], closes), -1))
            rows = rows.set_column(0, "symbol", rows["symbol"].cast(pa.string()))
            found.append(rows.set_column(2, self.name, rows[self.name].cast(pa.float64(), safe=False)))
        return pa.concat_tables(found).combine_chunks()

    def _to_first_shares(self, counted: Array, bars: Rows, listing: slice) -> Array | float:
        """Give the factors that restate values, each in the shares of its own time, in those of the first bar."""
        if not self._power_of_shares or self.basis == "adjusted":
            return 1.0
        closes = bars["time"][listing]
        bar = closes.searchsorted(counted).clip(max=len(closes) - 1)
        bar -= (closes[bar] - counted >= SAME_SESSION) & (bar > 0)
        return bars["volume_factor"][listing][bar] ** self._power_of_shares

    def _adjusted(self, in_first_shares: Array, bars: Rows) -> Array:
        if self.basis == "adjusted":
            return in_first_shares * bars["price_factor" if self.unit == "per-share" else "volume_factor"]
        if self.unit == "per-share":
            return in_first_shares * bars["volume_factor"] * bars["price_factor"]
        return in_first_shares


def _days(texts: pa.ChunkedArray) -> Array:
    return texts.cast(pa.date32()).to_numpy().astype("M8[D]")


def _listings(known: pa.Table, symbols: Sequence[str], bars: Rows) -> Iterator[tuple[slice, Array]]:
    """Give each listing's bars, with the positions of the rows that hold for it, in order of time."""
    times, nothing = known["known_at"].to_numpy(), np.zeros(0, int)
    rows_of = pd.Series(times).groupby(known["symbol"].to_pandas()).indices
    market_wide = rows_of.get(EVERY_SYMBOL, nothing)
    for listing in runs(bars["symbol"], bars["listing"]):
        first = listing.start
        rows = rows_of.get(symbols[bars["symbol"][first]], nothing)
        if first and bars["symbol"][first - 1] == bars["symbol"][first]:
            rows = rows[times[rows] > max(bars["time"][first - 1], bars["time"][first] - BEFORE_LISTING)]
        if len(market_wide):
            rows = np.concatenate([market_wide, rows])
            rows = rows[np.argsort(times[rows], kind="stable")]
        if len(rows):
            yield listing, rows
