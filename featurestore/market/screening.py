"""From raw rows to usable bars. `screen` runs the steps, and each row that drops out is entered in the ledger.

1. Sort the rows, and settle the length of a bar (timing.py).
2. Put each symbol on its calendar (placement.py).
3. Leave out what is unfinished or not asked for, and set aside what is unusable or repeated.
4. Convert volume and amount to plain units (units.py).
5. Join short bars into the dataset's longer ones (resampling.py).
6. Check the listed actions against the prices (basis.py), and give each bar its step (adjustment.py).
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from featurestore.errors import FeaturestoreError
from featurestore.market import adjustment, basis, calendars, placement, resampling, timing, units, unusable
from featurestore.market.calendars import ROUND_THE_CLOCK, Sessions
from featurestore.market.conventions import Conventions
from featurestore.market.ledger import Ledger, first_reasons
from featurestore.market.members import ALWAYS
from featurestore.market.placement import Candidate, Placed
from featurestore.market.raw import ACTIONS, RawBars, Stamp
from featurestore.market.symbols import implied_calendar
from featurestore.numeric.arrays import Array, Rows, changes, take

Event = tuple[str, str, float, float]  # A symbol, a date, a split and a dividend.


@dataclass(frozen=True)
class Target:
    """What the dataset and the user say about the rows to be screened. None leaves a setting to the data.

    Attributes
    ----------
    sessions : callable
        Gives a named calendar's sessions between two dates.
    interval, start, end
        The dataset's interval, and the dates that it covers.
    calendar, zone, stamp : str or None
        The user's `--calendar`, `--tz` and `--stamp` for this source.
    usual_zone, usual_stamp : str or None
        The recipe's, which serve a source that has none of its own and has settled none.
    stored : Mapping[str, str]
        The calendar of each symbol that already has bars.
    has_volume, last_date : callable
        Whether a symbol's stored bars have any volume, and the date of the last one.
    """

    sessions: Callable[[str, np.datetime64, np.datetime64], Sessions] = calendars.sessions
    interval: str | None = None
    start: np.datetime64 | None = None
    end: np.datetime64 | None = None
    calendar: str | None = None
    zone: str | None = None
    stamp: Stamp | None = None
    usual_zone: str | None = None
    usual_stamp: Stamp | None = None
    stored: Mapping[str, str] = field(default_factory=dict)
    has_volume: Callable[[str], bool] = lambda symbol: False
    last_date: Callable[[str], np.datetime64] = lambda symbol: ALWAYS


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
    given = raw.interval or timing.source_interval(rows, settled.interval or _expected_interval(rows, target))
    interval = target.interval or given
    if timing.MINUTES[given] > timing.MINUTES[interval]:
        raise FeaturestoreError(
            f"The source has {given} bars, which cannot make {interval} ones; give --interval {given}."
        )
    layout, borrowed, breaks_last_line = raw.layout, settled.layout.borrowed, settled.layout.ends_with_newline
    settled = replace(
        settled,
        # Another source's units stand unless these rows prove others.
        layout=replace(layout, usual_units=settled.units) if borrowed else layout,
        units=None if borrowed else settled.units,
        interval=given,
        zone=target.zone or settled.zone or layout.zone or target.usual_zone,
        stamp=(target.stamp or settled.stamp or layout.stamp or target.usual_stamp) if given != "1d" else None,
    )
    if "unterminated" in rows:
        newest = [target.last_date(symbol) for symbol in raw.symbols] if breaks_last_line else None
        rows["cut"] = unusable.cut_short(rows, newest)
    for placed in _placed(raw, rows, settled, target):
        settled = _settle_times(raw.symbols, placed, settled, target)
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
    """A new source's plain dates are daily bars, and its other stamps probably have the dataset's interval."""
    head = rows["stamp"][:1000]
    return "1d" if target.interval and (head == timing.dates_of(head)).all() else target.interval


def _placed(raw: RawBars, rows: Rows, settled: Conventions, target: Target) -> list[Placed]:
    given, zone, stamp = str(settled.interval), settled.zone, settled.stamp or target.stamp
    first, last = timing.dates_of(np.array([rows["stamp"].min(), rows["stamp"].max()]))

    def time_on(some: Rows, name: str) -> tuple[Sessions, timing.Timed]:
        sessions = target.sessions(name, first, last)
        if given == "1d":
            return sessions, timing.place_daily(some, sessions, zone, stamp, settled.day_starts.get(name))
        return sessions, timing.place_intraday(some, sessions, given, zone, stamp)

    sure_of_clock = given == "1d" or bool(zone) or settled.units is not None or not np.isnan(rows["offset"]).any()
    implied = {symbol: raw.calendars.get(symbol) or implied_calendar(symbol) for symbol in raw.symbols}
    plain = None in implied.values()
    usual = _usual_calendar(settled, target)
    known = target.stored
    candidates = {
        symbol: (Candidate(known[symbol]),)
        if symbol in known
        else placement.candidates_for(
            symbol, implied[symbol], target.calendar, usual, has_plain=plain, can_guess=sure_of_clock
        )
        for symbol in raw.symbols
    }
    found = list(placement.place(raw.symbols, rows, candidates, time_on, trust_hours=given != "1d" and sure_of_clock))
    if target.calendar and not target.stored and plain and all(placed.guessed for placed in found):
        # The bars have contradicted the user's calendar for every symbol, which is for the user to settle.
        stated = dict.fromkeys(raw.symbols, (Candidate(target.calendar),))
        found = list(placement.place(raw.symbols, rows, stated, time_on, trust_hours=False))
    return found


def _usual_calendar(settled: Conventions, target: Target) -> Candidate | None:
    """The calendar of the tickers that name no market: this source's, its headers', or the dataset's."""
    stored = [name for symbol, name in target.stored.items() if not implied_calendar(symbol)]
    name = settled.calendar or settled.layout.calendar or (max(set(stored), key=stored.count) if stored else None)
    return Candidate(name) if name else None


def _settle_times(symbols: Sequence[str], placed: Placed, settled: Conventions, target: Target) -> Conventions:
    """Record the calendar, the zone and the stamp that these rows were read with."""
    name, timed, rows = placed.sessions.name, placed.timed, placed.rows
    if settled.calendar is None and not implied_calendar(symbols[rows["symbol"][0]]):
        settled = replace(settled, calendar=name, guessed=placed.guessed)
    if settled.interval == "1d":
        starts = {} if timed.day_start is None else {name: timed.day_start}
        return replace(settled, day_starts={**settled.day_starts, **starts})
    if timed.stamp == "end" and settled.assumed_start and not target.stamp:
        raise FeaturestoreError(
            "These bars are stamped at their end, and the stored ones, which did not show it, were taken to be stamped "
            "at their start; give --stamp end --reload."
        )
    if timed.stamp is None and name not in ROUND_THE_CLOCK and target.stored and not settled.assumed_start:
        raise FeaturestoreError(
            "These bars reach no session's close, so nothing shows which end of a bar their times mark; "
            "give --stamp start or end."
        )
    return replace(settled, stamp=timed.stamp, assumed_start=timed.stamp is None)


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
    if len(rows["time"]) and settled.interval != "1d":
        rows, joined = _longer_bars(symbols, rows, sessions, None if interval == settled.interval else interval)
        ledger += joined
    if len(rows["time"]):
        rows, settled, checked = _with_steps(symbols, rows | {"session": sessions.find(rows["date"])}, settled)
        ledger += checked
    return Screened(symbols, rows, sessions, interval, settled, ledger, waiting)


def _drop_unusable(
    raw: RawBars, rows: Rows, sessions: Sessions, settled: Conventions, target: Target
) -> tuple[Rows, Ledger, list[Event]]:
    symbols, daily = raw.symbols, settled.interval == "1d"
    doubted = settled.guessed and sessions.name == settled.calendar and bool(target.stored)
    found = unusable.faults(symbols, rows, sessions, target.has_volume, doubt_calendar=doubted)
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


def _with_steps(symbols: Sequence[str], rows: Rows, settled: Conventions) -> tuple[Rows, Conventions, Ledger]:
    rows, misdated = basis.redate_splits(rows)
    settled = basis.settle_actions(rows, settled)
    rows = basis.undo_splits(basis.applicable_actions(rows, settled), settled)
    step, noise, missed = adjustment.steps(rows)
    missed &= "adj_divisor" not in settled.layout.columns  # Such a factor is meant to cover the splits alone.
    step, inconsistent = adjustment.reconciled(rows, step, noise)
    found: dict[str, Array] = {"missed split": misdated, "inconsistent dividend": inconsistent}
    unsteady = basis.unsteady_factors(rows, step, noise)
    if rows.keys() & ACTIONS:
        follows = np.diff(rows["session"], prepend=0) <= 1
        rows, step, refused = adjustment.confirmed(rows, step, adjustment.previous_closes(rows), follows)
        found |= {"missed adjustment": missed & ~refused & ~misdated, "unconfirmed action": refused}
    settled = replace(settled, basis=basis.price_basis(rows, step, settled))
    rows = rows | {"adjustment": step, "noise": noise}
    if "split" not in rows and settled.basis == "traded" and rows.keys() & ACTIONS:
        rows["split"] = adjustment.implied_splits(step, exact="adj_close" in rows and "adj_factor" not in rows)
    if not unsteady.any():
        return rows, settled, Ledger.of(symbols, rows, found)
    found = {reason: which & ~unsteady for reason, which in found.items()} | {"unsteady factor": unsteady}
    return take(rows, ~unsteady), settled, Ledger.of(symbols, rows, found)
