"""Changes to the stored bars that come from the recipe or from a rename, and from no source's rows."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace

import numpy as np
import pandas as pd

from featurestore.builder.bars.series import BarSeries
from featurestore.market import editions
from featurestore.market.calendars import Sessions
from featurestore.market.halts import stored_halts
from featurestore.market.ledger import REASONS, Ledger
from featurestore.market.members import ALWAYS, OPEN
from featurestore.market.merging import Background, merge
from featurestore.market.raw import KEPT, kept_columns
from featurestore.market.renames import RENAME_SLACK, Rename, Spans
from featurestore.market.series import as_delivered, only
from featurestore.market.spool import BarSpool
from featurestore.numeric.arrays import Array, Rows


def trim(series: BarSeries, wanted: Set[str] | None, start: np.datetime64 | None, end: np.datetime64 | None) -> None:
    """Drop the stored bars that the recipe no longer covers."""
    for symbol, (first, last) in list(series.spans.items()):
        early, late = start is not None and first < start, end is not None and last > end
        if wanted is not None and symbol not in wanted:
            series.put(symbol, None, ALWAYS)
        elif early or late:
            rows = series[symbol]
            kept = only(rows, (rows["date"] >= (start or ALWAYS)) & (rows["date"] <= (end or OPEN)))
            series.put(symbol, kept, end if end is not None and kept is not None and not early else ALWAYS)


def keep_columns(series: BarSeries, names: Iterable[str]) -> None:
    """Give the stored bars exactly the other columns that the recipe keeps. A new one begins blank."""
    wanted = {KEPT + name for name in names}
    newest = max(series, key=series.last_date, default=None)  # All symbols have the same columns.
    if newest is None or not (differing := wanted ^ set(kept_columns(series.recent(newest, OPEN)))):
        return
    for symbol, rows in series.items():
        blank = {name: np.full(len(rows["time"]), np.nan) for name in differing & wanted}
        series.put(symbol, {name: values for name, values in rows.items() if name not in differing} | blank, ALWAYS)


def remove_halts(series: BarSeries, symbols: Iterable[str]) -> Ledger:
    """Set aside the stored bars that stand for halts.

    Format 1 stored them, and so does any build until it has seen the symbol trade with volume.
    """
    ledger = Ledger()
    for symbol in sorted(symbols):
        if series.summaries[symbol].has_halts:
            halts = stored_halts(rows := series[symbol])
            labelled = rows | {"symbol": np.zeros(len(rows["date"]), np.int32), "stamp": rows["date"].astype("M8[us]")}
            ledger += Ledger.of([symbol], labelled, {"halt": halts})
            series.put(symbol, only(rows, ~halts), rows["date"][halts.argmax()])
    return ledger


def unrelated(renames: Sequence[Rename], series: BarSeries, spools: Sequence[BarSpool]) -> list[Rename]:
    """The renames whose new ticker has earlier bars of another company, so that the two must stay apart."""

    def closes(ticker: str, before: np.datetime64) -> Rows | None:
        for spool in spools:
            if ticker in spool.spans and spool.spans[ticker][0] < before:
                return spool.closes(ticker)
        return series[ticker] if ticker in series and series.spans[ticker][0] < before else None

    def has_earlier_bars(ticker: str, before: np.datetime64) -> bool:
        all_spans = [series.spans, *(spool.spans for spool in spools)]
        return any(ticker in spans and spans[ticker][0] < before for spans in all_spans)

    apart = []
    for rename in renames:
        if has_earlier_bars(rename.old, rename.date) and has_earlier_bars(rename.new, rename.date):
            old, new = closes(rename.old, rename.date), closes(rename.new, rename.date)
            apart += [rename] if old and new and editions.are_two_companies(old, new, rename.date) else []
    return apart


def as_traded(renames: Sequence[Rename], spans: Spans) -> list[Rename]:
    """The renames, each dated after its old ticker's last bar if the vendor kept that ticker a few weeks longer."""
    return [
        replace(rename, date=spans[rename.old][1] + 1)
        if rename.old in spans
        and spans[rename.old][0] < rename.date <= spans[rename.old][1] < rename.date + RENAME_SLACK
        else rename
        for rename in renames
    ]


def refile(series: BarSeries, rename: Rename, sessions: Sessions) -> bool:
    """Move a company's stored bars from its former ticker to its new one. Returns whether there were any to move."""
    if rename.old not in series or series.spans[rename.old][0] >= rename.date:
        return False
    rows = series[rename.old]
    moved, later = only(rows, rows["date"] < rename.date), series.get(rename.new)
    if later is not None:
        merged = merge(moved, as_delivered(later, sessions), Background(sessions, trusted=True))
        if merged.held_back:
            return False
        moved = merged.rows
    series.put(rename.old, only(rows, rows["date"] >= rename.date), ALWAYS)
    series.put(rename.new, moved, ALWAYS)
    return True


def surviving_faults(
    faults: pd.DataFrame,
    delivered: Iterable[Mapping[str, Array]],
    wanted: Set[str] | None,
    start: np.datetime64 | None,
    end: np.datetime64 | None,
) -> pd.DataFrame:
    """The stored faults that the recipe still covers, less those on a date for which usable bars have come again.

    What the build put right on a stored bar stays on record, unless that bar came again with the one before it.
    """
    keep = faults["date"].between(start or ALWAYS, end or OPEN).to_numpy(copy=True)
    if wanted is not None:
        keep &= faults["symbol"].isin(wanted).to_numpy()
    days, rows_of = faults["date"].to_numpy("M8[D]"), faults.groupby("symbol").indices
    repaired = faults["fault"].isin([name for name, reason in REASONS.items() if reason.stored]).to_numpy()
    for dates_by_symbol in delivered:
        for symbol in rows_of.keys() & dates_by_symbol.keys():
            rows, dates = rows_of[symbol], dates_by_symbol[symbol]
            again = dates.take(dates.searchsorted(days[rows]), mode="clip") == days[rows]
            keep[rows[again & ~(repaired[rows] & (days[rows] == dates[0]))]] = False
    return faults[keep]
