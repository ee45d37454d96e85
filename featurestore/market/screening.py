"""From raw rows to usable bars. `screen` runs the steps, and each row that drops out is entered in the ledger.

1. Sort the rows, and settle the length of a bar (timing.py).
2. Put each symbol on its calendar (clocks.py, placement.py).
3. Leave out what is unfinished or not asked for, and set aside what is unusable or repeated (unusable.py,
   levels.py).
4. Convert volume and amount to plain units (units.py).
5. Join short bars into the dataset's longer ones (resampling.py).
6. Check the listed actions against the prices (basis.py), and give each bar its step (adjustment.py).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from featurestore.errors import FeaturestoreError
from featurestore.market import adjustment, basis, calendars, clocks, levels, resampling, timing, units, unusable
from featurestore.market.calendars import Sessions
from featurestore.market.conventions import Conventions
from featurestore.market.ledger import Ledger, first_reasons
from featurestore.market.periods import LONG_INTERVALS
from featurestore.market.placement import Placed
from featurestore.market.raw import ACTIONS, KEPT, RawBars
from featurestore.market.target import Target
from featurestore.numeric.arrays import Array, Rows, changes, take

Event = tuple[str, str, float, float]  # A symbol, a date, a split and a dividend.


@dataclass(frozen=True)
class Screened:
    """The usable bars of the symbols that share a calendar.

    Attributes
    ----------
    rows : Rows
        Sorted by symbol and time, with `date`, `time`, `session`, `adjustment` and its `noise`.
    conventions : Conventions
        What is settled now that these rows have been seen.
    waiting : list
        The events on dropped rows that have no later bar yet, such as a split during a halt.
    """

    symbols: list[str]
    rows: Rows
    sessions: Sessions
    interval: str
    conventions: Conventions
    ledger: Ledger
    waiting: list[Event]


def screen(raw: RawBars, settled: Conventions, target: Target) -> Iterator[Screened]:
    """Screen one layout's rows, and give the result for each calendar among them."""
    rows = adjustment.with_plain_actions(sorted_rows(raw.rows))
    rows = rows | {KEPT + name: np.full(len(raw), np.nan) for name in target.kept if KEPT + name not in rows}
    expected = settled.interval or _expected_interval(rows, target)
    is_newcomer = not settled.interval and bool(target.stored) and target.stored.keys().isdisjoint(raw.symbols)
    given = raw.interval or timing.source_interval(rows, expected, trust_spacing=is_newcomer)
    interval = target.interval or given
    if timing.MINUTES[given] > timing.MINUTES[interval]:
        raise FeaturestoreError(
            f"The source has {given} bars, which cannot make {interval} ones; give --interval {given}."
        )
    if interval in LONG_INTERVALS and given != interval:
        raise FeaturestoreError(
            f"The source has {given} bars, and a dataset of {interval} ones takes only those; build a dataset with "
            f"--interval {given}. On daily or shorter bars, formulas can use weekly(x) and monthly(x)."
        )
    series = target.series or (None if settled.layout.borrowed else settled.series) or raw.layout.series
    if "unterminated" in rows:
        newest = [target.last_date(symbol) for symbol in raw.symbols] if settled.layout.ends_with_newline else None
        rows["cut"] = unusable.cut_short(rows, newest)
    found, settled = clocks.place_rows(raw, rows, replace(settled, interval=given, series=series), target)
    if settled.layout.borrowed:  # Another source's units stand unless these rows prove others.
        settled = replace(settled, layout=replace(raw.layout, usual_units=settled.units), units=None)
    else:
        settled = replace(settled, layout=raw.layout)
    for placed in found:
        settled = clocks.settle_times(raw.symbols, placed, settled, target)
        with np.errstate(all="ignore"):
            screened = _usable_bars(raw, placed, interval, settled, target)
        settled = screened.conventions
        yield screened


def sorted_rows(rows: Rows) -> Rows:
    """Ordered by symbol and instant, keeping the order of reading among equals."""
    symbol, stamp = rows["symbol"], timing.in_utc(rows, "UTC")
    if ((symbol[1:] > symbol[:-1]) | ((symbol[1:] == symbol[:-1]) & (stamp[1:] >= stamp[:-1]))).all():
        return rows
    return take(rows, np.lexsort((stamp, symbol)))


def _expected_interval(rows: Rows, target: Target) -> str | None:
    """A new source's plain dates are daily or longer bars, and other stamps probably have the dataset's interval."""
    if target.interval in LONG_INTERVALS:
        return target.interval
    head = rows["stamp"][:1000]
    return "1d" if target.interval and (head == timing.dates_of(head)).all() else target.interval


def _usable_bars(raw: RawBars, placed: Placed, interval: str, settled: Conventions, target: Target) -> Screened:
    symbols, sessions = raw.symbols, placed.sessions
    left_out, wanted = first_reasons(unusable.not_wanted(placed.rows, target.start, target.end, calendars.now()))
    ledger, rows = Ledger.counting({reason: which.sum() for reason, which in left_out.items()}), placed.rows
    if left_out:
        rows = take(basis.undo_later_splits(rows, wanted, settled), wanted)
    waiting: list[Event] = []
    if len(rows["time"]):
        rows, dropped, waiting = _drop_unusable(raw, rows, sessions, settled, target)
        ledger += dropped
    if len(rows["time"]):
        powers = units.powers_of_ten(rows)
        chosen = settled.units or units.choose_units(rows, powers, settled.layout)
        settled = replace(settled, units=chosen)
        rows, converted = units.convert(rows, powers, chosen)
        ledger += Ledger.of(symbols, rows, {"volume unit": converted})
    if len(rows["time"]) and timing.is_intraday(settled.interval):
        rows, joined = _longer_bars(symbols, rows, sessions, None if interval == settled.interval else interval)
        ledger += joined
    if len(rows["time"]):
        rows, settled, checked = _with_steps(
            symbols, rows | {"session": sessions.find(rows["date"])}, settled, correctable=raw.interval is None
        )
        ledger += checked
    return Screened(symbols, rows, sessions, interval, settled, ledger, waiting)


def _drop_unusable(
    raw: RawBars, rows: Rows, sessions: Sessions, settled: Conventions, target: Target
) -> tuple[Rows, Ledger, list[Event]]:
    symbols, daily = raw.symbols, not timing.is_intraday(settled.interval)
    doubted = settled.guessed and sessions.name == settled.calendar and bool(target.stored)
    if not (priced := unusable.fully_priced(rows)).all():
        priced |= levels.also_usable(raw, rows, priced, settled.series, target.stored_bars)
    found = unusable.faults(symbols, rows, priced, sessions, target.has_volume, doubt_calendar=doubted)
    reasons, keep = first_reasons(found)
    rows, repeated = unusable.duplicates(raw, rows, keep, rows["date"] if daily else timing.in_utc(rows, "UTC"))
    reasons |= repeated
    for which in repeated.values():
        keep &= ~which
    ledger = Ledger.of(symbols, rows, reasons)
    if keep.all():
        return rows, ledger, []
    carried = unusable.eventful(rows, reasons, keep)
    moved, waiting = adjustment.carry_actions(rows, keep, carried)
    splits, dividends = rows.get("split", np.ones(len(keep))), rows.get("dividend", np.zeros(len(keep)))
    events = [
        (symbols[rows["symbol"][row]], str(rows["date"][row]), float(splits[row]), float(dividends[row]))
        for row in np.flatnonzero(waiting)
    ]
    return take(moved, keep), ledger, events


def _longer_bars(symbols: Sequence[str], rows: Rows, sessions: Sessions, interval: str | None) -> tuple[Rows, Ledger]:
    """Join an opening auction to the first bar and, if the dataset has a longer `interval`, resample to that."""
    ledger = Ledger()
    if interval:
        begins, ends = resampling.longer_bars(rows, sessions, interval)
        partial = resampling.incomplete(rows, sessions, begins, ends)
        ledger = Ledger.of(symbols, rows, {"incomplete bar": partial})
        rows = take(rows | {"time": ends}, ~partial)
    bars = resampling.join(rows, changes(rows["symbol"], rows["time"]))
    return bars, ledger + Ledger.counting({"joined to a longer bar": len(rows["time"]) - len(bars["time"])})


def _with_steps(
    symbols: Sequence[str], rows: Rows, settled: Conventions, *, correctable: bool
) -> tuple[Rows, Conventions, Ledger]:
    """Give the rows their steps. A misfit action is held back only if the user can correct it, as in a file.

    A service's bars are kept, and `check data` reports the jump.
    """
    rows, misdated = basis.redate_splits(rows)
    settled, listed = basis.settle_actions(rows, settled), rows.get("split", 1.0) != 1
    rows = basis.undo_splits(basis.applicable_actions(rows, settled), settled)
    step, noise, missed = adjustment.steps(rows)
    missed &= "adj_divisor" not in settled.layout.columns  # Such a factor is meant to cover the splits alone.
    step, inconsistent = adjustment.reconciled(rows, step, noise)
    found: dict[str, Array] = {"missed split": misdated, "inconsistent dividend": inconsistent}
    held = {"unsteady factor": basis.unsteady_factors(rows, step, noise)}
    if rows.keys() & ACTIONS:
        follows = np.diff(rows["session"], prepend=0) <= 1
        claimed = adjustment.implied_splits(step, exact=True) != 1
        rows, step, refused = adjustment.confirmed(rows, step, adjustment.previous_closes(rows), follows)
        found |= {"missed adjustment": missed & ~refused & ~misdated, "unconfirmed action": refused}
        if correctable:
            held["misfit action"] = basis.misfit_actions(rows, step, follows & (listed | claimed))
    settled = replace(settled, basis=basis.price_basis(rows, step, settled))
    rows = rows | {"adjustment": step, "noise": noise}
    if "split" not in rows and settled.basis == "traded" and rows.keys() & ACTIONS:
        rows["split"] = adjustment.implied_splits(step, exact="adj_close" in rows and "adj_factor" not in rows)
    held, usable = first_reasons(held)
    found = {reason: which & usable for reason, which in found.items()} | held
    return take(rows, usable) if held else rows, settled, Ledger.of(symbols, rows, found)
