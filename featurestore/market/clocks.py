"""Settling a source's zone, stamp and calendars, and checking what is settled against each update's times."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from featurestore.errors import FeaturestoreError
from featurestore.market import long_bars, placement, timing
from featurestore.market.calendars import ROUND_THE_CLOCK, Sessions
from featurestore.market.conventions import Conventions
from featurestore.market.periods import LONG_INTERVALS
from featurestore.market.placement import Candidate, Placed
from featurestore.market.raw import RawBars, Stamp
from featurestore.market.symbols import implied_calendar
from featurestore.market.target import Target
from featurestore.numeric.arrays import Rows

# Exchanges whose own tickers are numbers, so that a ticker of letters beside them is probably from abroad.
NUMBERED = ("XSHG", "XHKG", "XTKS", "XKRX", "XTAI")


def place_rows(raw: RawBars, rows: Rows, settled: Conventions, target: Target) -> tuple[list[Placed], Conventions]:
    """Time sorted rows on their calendars. Also returns the conventions with the zone and the stamp that were used.

    The user's options stand, and so does what was settled for this source. What comes from another source, or from
    the recipe, stands only while these rows do not contradict it.
    """
    layout, borrowed = raw.layout, settled.layout.borrowed
    own_zone = target.zone or layout.zone or (None if borrowed else settled.zone)
    stamp = target.stamp or settled.stamp or layout.stamp or target.usual_stamp
    seen_before = settled.units is not None and not borrowed
    settled = replace(settled, zone=own_zone or settled.zone or target.usual_zone, stamp=stamp)
    if settled.interval == "1d":
        return _on_calendars(raw, rows, settled, target, sure=True), replace(settled, stamp=None)
    if settled.interval in LONG_INTERVALS:  # Which day stamps a week differs among files with the same headers.
        settled = replace(settled, stamp=target.stamp or (None if borrowed else stamp))
        return _on_calendars(raw, rows, settled, target, sure=True), settled
    sure = bool(own_zone) or seen_before or not np.isnan(rows["offset"]).any()
    found = None
    for zone in (settled.zone, None) if settled.zone and not sure else ():
        with suppress(FeaturestoreError):
            found, settled = _on_calendars(raw, rows, replace(settled, zone=zone), target), replace(settled, zone=zone)
            break
    found = found or _on_calendars(raw, rows, settled, target, sure=sure or bool(settled.zone))
    if not target.stamp and (shown := _contrary_stamp(found, settled)):
        if seen_before:
            raise FeaturestoreError(
                f"These bars are stamped at their {shown}, and this source's earlier ones at their {settled.stamp}; "
                f"give the file under another name, with --stamp {shown}."
            )
        settled = replace(settled, stamp=shown)
        found = _on_calendars(raw, rows, settled, target, sure=sure or bool(settled.zone))
    return found, settled


def _contrary_stamp(found: Sequence[Placed], settled: Conventions) -> Stamp | None:
    """The other end, if the rows hold whole sessions that only it explains."""
    length = timing.MINUTES[str(settled.interval)] * timing.MINUTE
    for placed in (placed for placed in found if settled.stamp and placed.sessions.name not in ROUND_THE_CLOCK):
        sessions = placed.sessions
        stamps = np.unique(timing.in_utc(placed.rows, settled.zone or sessions.zone))
        opens, second, last, closes = (
            np.isin(edge, stamps)
            for edge in (sessions.open, sessions.open + length, sessions.close - length, sessions.close)
        )
        breaks = np.isin(sessions.pause[sessions.pause < sessions.close], stamps)
        if settled.stamp == "end" and (opens & last).any() and not closes.any() and not breaks.any():
            return "start"
        outside = np.isin(sessions.open - length, stamps) | np.isin(sessions.close + length, stamps)
        if settled.stamp == "start" and (second & closes).any() and not opens.any() and not outside.any():
            return "end"
    return None


def _on_calendars(
    raw: RawBars, rows: Rows, settled: Conventions, target: Target, *, sure: bool = False
) -> list[Placed]:
    """With `sure`, the rows' clock is beyond doubt, so that bars outside an exchange's hours are extended trading."""
    interval, zone, stamp = str(settled.interval), settled.zone, settled.stamp
    first, last = timing.dates_of(np.array([rows["stamp"].min(), rows["stamp"].max()]))

    def time_on(some: Rows, name: str) -> tuple[Sessions, timing.Timed]:
        sessions = target.sessions(name, first, last)
        if interval in LONG_INTERVALS:
            return long_bars.place_long(some, sessions, interval, zone, stamp)
        if interval == "1d":
            return sessions, timing.place_daily(some, sessions, zone, stamp, settled.day_starts.get(name))
        return sessions, timing.place_intraday(some, sessions, interval, zone, stamp)

    candidates = _candidates(raw, settled, target, can_guess=sure)
    trust_hours = timing.is_intraday(interval) and sure
    found = list(placement.place(raw.symbols, rows, candidates, time_on, trust_hours=trust_hours))
    if target.calendar and not target.stored and all(placed.guessed for placed in found):
        # The bars have contradicted the user's calendar for every symbol, which is for the user to settle.
        stated = dict.fromkeys(raw.symbols, (Candidate(target.calendar),))
        found = list(placement.place(raw.symbols, rows, stated, time_on, trust_hours=False))
    return found


def _candidates(
    raw: RawBars, settled: Conventions, target: Target, *, can_guess: bool
) -> dict[str, tuple[Candidate, ...]]:
    """The calendars to try for each symbol. One that has stored bars keeps their calendar."""
    new = {s: raw.calendars.get(s) or implied_calendar(s) for s in raw.symbols if s not in target.stored}
    found: dict[str, tuple[Candidate, ...]]
    found = {symbol: (Candidate(target.stored[symbol]),) for symbol in raw.symbols if symbol not in new}
    usual, has_plain = _usual_calendar(raw, settled, target) if new else None, None in new.values()
    home = target.calendar or (usual and usual.name)
    numbered = home in NUMBERED and any(symbol[0].isdigit() for symbol in (*raw.symbols, *target.stored))
    for symbol, implied in new.items():
        abroad = (Candidate("XNYS", guess=True),) * (numbered and implied is None and not symbol[0].isdigit())
        found[symbol] = abroad + placement.candidates_for(
            symbol, implied, target.calendar, usual, has_plain=has_plain, can_guess=can_guess
        )
    return found


def _usual_calendar(raw: RawBars, settled: Conventions, target: Target) -> Candidate | None:
    """The calendar of the tickers that name no market: this source's, its headers', or the dataset's."""
    stored = [name for symbol, name in target.stored.items() if not implied_calendar(symbol)]
    name = settled.calendar or raw.layout.calendar or (max(set(stored), key=stored.count) if stored else None)
    return Candidate(name) if name else None


def settle_times(symbols: Sequence[str], placed: Placed, settled: Conventions, target: Target) -> Conventions:
    """Record the calendar and the stamp that these rows were read with."""
    name, timed, rows = placed.sessions.name, placed.timed, placed.rows
    if settled.calendar is None and not implied_calendar(symbols[rows["symbol"][0]]):
        settled = replace(settled, calendar=name, guessed=placed.guessed)
    if settled.interval in LONG_INTERVALS:
        return replace(settled, stamp=timed.stamp)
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
