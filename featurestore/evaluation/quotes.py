"""The prices and trading status that a backtest runs on, as arrays of [times, listings]."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from featurestore.datasets.index import BarIndex
from featurestore.errors import FeaturestoreError
from featurestore.evaluation import market_rules
from featurestore.evaluation.scores import shared_calendar, traded
from featurestore.market.calendars import Sessions
from featurestore.numeric.arrays import Array
from featurestore.numeric.kernels import kernel

TRADED, MEMBER, CAN_BUY, CAN_SELL, LAST_BAR = 1, 2, 4, 8, 16


class Quotes(NamedTuple):
    """Adjusted prices and status flags, each [times, listings].

    `fill` is the price at which orders trade. During a halt both prices are the last close, and a member stays one.
    Shares can be sold once `settlement`, which has one value for each time, differs from when they were bought.
    """

    fill: Array
    close: Array
    status: Array
    settlement: Array


@dataclass(frozen=True)
class Layout:
    """Where bars go in the arrays: each bar time of the calendar is a line, and each scored listing a column.

    `times` and `dates` are those of the lines, and `next_date` that of the calendar's following bar.
    """

    index: BarIndex
    sessions: Sessions
    bars_per_session: float
    first_step: int
    times: Array
    dates: Array
    next_date: np.datetime64
    first_rows: Array
    last_rows: Array

    @classmethod
    def of(cls, index: BarIndex, scored_rows: Array, first_step: int, last_step: int) -> "Layout":
        """Cover the listings of the sorted `scored_rows`, up to `last_step` or the end of the data."""
        starts = np.append(np.flatnonzero(index.age == 0), len(index))
        used = np.flatnonzero(np.diff(scored_rows.searchsorted(starts)))
        calendar = shared_calendar(index, starts[used])
        sessions, grid = index.calendars[calendar], index.grids[calendar]
        steps = np.arange(first_step, min(last_step, index.known_until[starts[used]].max()) + 2)
        times = index.step_time(np.full(len(steps) - 1, scored_rows[-1]), steps[:-1])
        dates = sessions.date[sessions.close.searchsorted(grid.take(steps, mode="clip"))]
        listings = starts[used], starts[used + 1] - 1
        return cls(index, sessions, len(grid) / len(sessions.date), first_step, times, dates[:-1], dates[-1], *listings)

    def column(self, rows: Array) -> Array:
        return self.first_rows.searchsorted(rows, side="right") - 1

    def rows(self) -> tuple[Array, Array]:
        """Return the rows within the times, with each listing's last earlier row, and the column of each."""
        pieces = []
        for first, last in zip(self.first_rows.tolist(), self.last_rows.tolist(), strict=True):
            ends = [self.first_step, self.first_step + len(self.times) - 1]
            start, stop = self.index.step[first : last + 1].searchsorted(ends, side="right")
            pieces.append(np.arange(first + max(start - 1, 0), first + stop))
        return np.concatenate(pieces), np.repeat(np.arange(len(pieces)), [len(piece) for piece in pieces])


def read_quotes(layout: Layout, price: str) -> Quotes:
    """Lay out the bars, with fills at the `open` or the `close`."""
    index, calendar, (rows, columns) = layout.index, layout.sessions.name, layout.rows()
    trades = traded(index)[rows]
    upper, lower = market_rules.at_limits(index, calendar, rows, price)
    ends = (rows == layout.last_rows[columns]) & (index.step[rows] < layout.first_step + len(layout.times) - 1)
    flags = {
        TRADED: trades,
        MEMBER: index.member[rows],
        CAN_BUY: trades & ~upper,
        CAN_SELL: trades & ~lower,
        LAST_BAR: ends,
    }
    status = np.bitwise_or.reduce([found * np.uint8(flag) for flag, found in flags.items()])
    factor = index.bars("price_factor")[rows]
    fill, close = index.bars(price)[rows] * factor, index.bars("close")[rows] * factor
    if (unusable := ~((fill > 0) & (close > 0))).any():
        row = unusable.argmax()
        where = f"{index.symbols[index.symbol[rows[row]]]} on {index.date[rows[row]]}"
        if close[row] > 0:
            raise FeaturestoreError(f"There is no open to trade at for {where}; give fill='next_close'.")
        raise FeaturestoreError(f"The close of {where} is no price, since it is not positive; leave out its scores.")
    starts = columns.searchsorted(np.arange(len(layout.first_rows) + 1))
    panels = _spread(len(layout.times), starts, index.step[rows] - np.int64(layout.first_step), fill, close, status)
    settlement = layout.dates if market_rules.sells_next_day(calendar) else layout.times
    return Quotes(*panels, settlement.astype(np.int64))


@kernel
def _spread(
    times: int, starts: Array, time_of: Array, fill: Array, close: Array, status: Array
) -> tuple[Array, Array, Array]:
    shape = times, len(starts) - 1
    fills, closes, statuses = np.empty(shape), np.empty(shape), np.empty(shape, np.uint8)
    upcoming = starts[:-1].copy()
    last_close, last_status = np.full(shape[1], np.nan), np.zeros(shape[1], np.uint8)
    for time in range(times):
        for column in range(shape[1]):
            price, flags = last_close[column], last_status[column] & MEMBER
            while upcoming[column] < starts[column + 1] and time_of[upcoming[column]] <= time:
                at = upcoming[column]
                upcoming[column] += 1
                last_close[column], last_status[column] = close[at], 0 if status[at] & LAST_BAR else status[at]
                flags = status[at] if time_of[at] == time else last_status[column] & MEMBER
                price = fill[at] if flags & TRADED else close[at]
            fills[time, column], closes[time, column], statuses[time, column] = price, last_close[column], flags
    return fills, closes, statuses
