"""From a delivery to usable bars: timed, finished, one to a key, with the rest set aside under a reason."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from featurestore.errors import FeaturestoreError
from featurestore.market import adjustment, calendars, timing
from featurestore.market.calendars import ROUND_THE_CLOCK
from featurestore.market.raw import PRICES, VALUES, Basis, RawBars, Stamp
from featurestore.market.timing import Clock
from featurestore.numeric.arrays import Array, Rows, changes, take

MISSED_EVENT = "missed adjustment"


@dataclass
class Screened:
    symbols: list[str]
    rows: Rows
    interval: str
    calendar: str
    stamp: Stamp | None
    basis: Basis
    unfinished: int
    faults: list[pd.DataFrame]
    listed: dict[str, np.datetime64]
    notes: list[str] = field(default_factory=list)


@np.errstate(all="ignore")
def screen(
    delivery: RawBars, clock: Clock, interval: str | None, start: np.datetime64 | None, end: np.datetime64 | None
) -> Screened:
    rows = dict(_sorted(delivery.rows))
    rows["zoned"] = ~np.isnan(rows["offset"])
    if rows["zoned"].any():
        shifted = rows["stamp"] - (np.nan_to_num(rows["offset"]).astype(int) * timing.MINUTE)
        rows["zoned"] &= not (rows["stamp"] == rows["stamp"].astype("M8[D]")).all()
        rows["stamp"] = np.where(rows["zoned"], shifted, rows["stamp"])
    for name, unit in zip(("volume", "amount"), delivery.layout.usual_units or (), strict=False):
        rows[name] = np.round(rows[name] * unit, 4)
    delivery = replace(delivery, rows=rows)
    given = delivery.interval or timing.source_interval(rows, interval)
    interval = interval or given
    if timing.MINUTES[given] > timing.MINUTES[interval]:
        raise FeaturestoreError(
            f"The source has {given} bars, which cannot make {interval} ones; give --interval {given}."
        )
    timed = timing.place(delivery, given, clock)
    rows |= {"date": timed.date, "time": timed.time, "opened": timed.opened}
    adjustment.fill_actions(rows)
    basis = adjustment.undo_splits(rows, delivery.layout.basis)

    keep = np.ones(len(timed.date), bool)
    if start is not None:
        keep &= timed.date >= start
    if end is not None:
        keep &= timed.date <= end
    saved = rows.pop("saved")
    unfinished = keep & ((timed.time > calendars.now()) | ((timed.opened <= saved) & (saved < timed.time)))
    keep &= ~unfinished
    faults = _set_aside(delivery.symbols, rows, keep, rows["date"] if given == "1d" else rows["stamp"])
    if not keep.all():
        adjustment.carry_actions(rows, keep)
        rows = take(rows, keep)

    if given != "1d" and keep.any():
        rows = timing.join(rows, changes(rows["symbol"], rows["time"]))
        rows = rows if given == interval else timing.resample(rows, timed.sessions, interval)
    basis, missed = adjustment.add_steps(rows, basis)
    faults += fault_rows(delivery.symbols, rows, missed, MISSED_EVENT)
    name = timed.sessions.name
    screened = Screened(
        delivery.symbols, rows, interval, name, timed.stamp, basis, int(unfinished.sum()), faults, dict(delivery.listed)
    )
    if name in ROUND_THE_CLOCK and given != "1d" and not (clock.stamp or delivery.layout.stamp):
        screened.notes.append("Times are taken to mark each bar's start; give --stamp end if they mark its end.")
    return screened


def fault_rows(symbols: list[str], rows: Rows, which: Array, fault: str) -> list[pd.DataFrame]:
    """Some rows as they go into the `faults` table; nothing if there are none."""
    if not which.any():
        return []
    columns = {name: rows[name][which] for name in ("date", "stamp", *VALUES)}
    return [pd.DataFrame({"symbol": np.array(symbols, object)[rows["symbol"][which]], **columns, "fault": fault})]


def _sorted(rows: Rows) -> Rows:
    """Ordered by symbol and stamp, keeping the order of reading among equals."""
    symbol, stamp = rows["symbol"], rows["stamp"]
    if ((symbol[1:] > symbol[:-1]) | ((symbol[1:] == symbol[:-1]) & (stamp[1:] >= stamp[:-1]))).all():
        return rows
    return take(rows, np.lexsort((stamp, symbol)))


def _set_aside(symbols: list[str], rows: Rows, keep: Array, key: Array) -> list[pd.DataFrame]:
    """Clear `keep` on each unusable row, and return those rows with their faults."""
    priced = np.logical_and.reduce([(rows[name] > 0) & (rows[name] < np.inf) for name in PRICES])
    impossible = (rows["high"] < rows["low"]) | (rows["volume"] < 0) | (rows["volume"] == np.inf)
    faults = []
    for fault, bad in (("no price", ~priced), ("off calendar", np.isnat(rows["time"])), ("impossible bar", impossible)):
        faults += fault_rows(symbols, rows, keep & bad, fault)
        keep &= ~bad
    if changes(rows["symbol"], key).all():
        return faults
    kept = np.flatnonzero(keep)
    repeats = np.flatnonzero(~changes(rows["symbol"][kept], key[kept]))
    earlier, later = kept[repeats - 1], kept[repeats]
    clashes = earlier[rows["close"][earlier] != rows["close"][later]]
    if len(clashes) > max(20, len(kept) / 4):
        raise FeaturestoreError(
            f"{symbols[rows['symbol'][clashes[0]]]} has different bars for one time on {len(clashes):,} rows, such as "
            f"{rows['date'][clashes[0]]}; if the file holds several symbols or times, name that column with --columns."
        )
    keep[earlier] = False
    return faults + fault_rows(symbols, rows, np.isin(np.arange(len(keep)), earlier), "duplicate")
