"""Bringing a dataset's bars up to date. Nothing is written to the store here, so bad input leaves no trace."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featurestore.builder.bars import blocks
from featurestore.builder.bars.acquire import Acquired, Held, acquire
from featurestore.builder.bars.request import IngestRequest
from featurestore.builder.identity import library_version
from featurestore.errors import FeaturestoreError, some
from featurestore.market import calendars, members
from featurestore.market.members import ALWAYS, OPEN, MembershipInterval
from featurestore.market.merging import from_date, merge
from featurestore.market.screening import MISSED_EVENT, Screened, fault_rows, screen
from featurestore.market.timing import Clock, named_calendar
from featurestore.numeric.arrays import Rows, runs, take
from featurestore.numeric.shelf import Shelf
from featurestore.store.integrity import damage
from featurestore.store.manifest import Manifest, by_bucket
from featurestore.store.parts import read_parts
from featurestore.store.versions import Store


@dataclass
class Market:
    """`changed` gives, for each symbol whose stored bars no longer hold, the first date that differs."""

    series: Shelf
    rows: int = 0
    changed: dict[str, np.datetime64] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)
    faults: list[pd.DataFrame] = field(default_factory=list)
    spells: list[MembershipInterval] = field(default_factory=list)
    sessions: calendars.Sessions | None = None
    got: Acquired = field(default_factory=Acquired)

    @property
    def sectors(self) -> dict[str, str]:
        return self.got.sectors

    @property
    def notes(self) -> list[str]:
        return self.got.notes

    @property
    def problems(self) -> list[str]:
        return self.got.problems

    @property
    def repeatable(self) -> bool:
        return self.got.repeatable


def ingest(context: IngestRequest, stored: tuple[Market, Held]) -> Market:
    """Lay the source's bars over the stored ones."""
    recipe = context.recipe
    start = np.datetime64(recipe.start) if recipe.start else None
    market, held, run = *stored, context.build.run
    end, frame, spool = np.datetime64(run.end) if run.end else None, run.frame, context.downloads if run.fetch else None
    got = market.got = acquire(context, held, frame, spool)
    _trim(market, start, end)
    if got.bars:
        with context.progress.stage("bars"):
            _lay_over(market, _screened(context, market, recipe.interval or held.interval, start, end))
    if not market.series:
        span = f" between {start or 'the start'} and {end or 'today'}" if start or end else ""
        fault = f" ({market.faults[0]['fault'].iloc[0]})" if market.faults else ""
        raise FeaturestoreError(f"The source has no usable bars{span}{fault}; check --start, --end and the source.")

    # A symbol that only a formula reads, such as an index, has bars but is no member.
    chosen = set(got.named or market.series.keys() - context.needed_symbols)
    ends = {}
    for symbol in sorted(market.series):
        dates = market.series.column(symbol, "date")
        ends[symbol], market.rows = (
            (dates[0], dates[-1], market.series.column(symbol, "time")[-1]),
            market.rows + len(dates),
        )
    market.spells = got.spells or [(symbol, first, OPEN) for symbol, (first, _, _) in ends.items()]
    if got.named or not got.spells:
        market.spells = [spell for spell in market.spells if spell[0] in chosen]
    market.facts |= got.facts | {
        "first_date": str(min(first for first, _, _ in ends.values())),
        "last_date": str(max(last for _, last, _ in ends.values())),
        "last_time": str(max(time for _, _, time in ends.values())),
        "symbols": len(ends),
        "example": max(ends, key=lambda symbol: ends[symbol][2]),
        "listed": got.spells is not None,
        "downloaded": got.downloaded,
    }
    first, last = (np.datetime64(market.facts[key]) for key in ("first_date", "last_date"))
    market.sessions = calendars.sessions(market.facts["calendar"], first, last, market.sessions)
    market.facts["zone"] = market.sessions.zone
    return market


def read_stored(store: Store, base: Manifest | None, cache: Path) -> tuple[Market, Held]:
    series, spans = Shelf(cache), {}
    if base is None:
        return Market(series), Held()
    for parts in by_bucket(base.table("bars").parts).values():
        for symbol, rows in blocks.read_series(store, parts).items():
            series[symbol], spans[symbol] = rows, (rows["date"][0], rows["date"][-1])
    faults = read_parts(store, base.table("faults").parts).to_pandas(date_as_object=False)
    facts = base.market
    held = replace(stored_members(store, base), spans=spans, downloaded=facts["downloaded"])
    held.calendar, held.interval = facts["calendar"], facts["interval"]
    calendar = base.table("sessions")
    current = calendar.lineage["libraries"] == calendar_library() and not damage(store, calendar.parts[0])
    sessions = (
        calendars.from_table(read_parts(store, calendar.parts), facts["calendar"], facts["zone"]) if current else None
    )
    return Market(series, facts=dict(facts), faults=[faults] if len(faults) else [], sessions=sessions), held


def stored_members(store: Store, base: Manifest) -> Held:
    """Nothing, if their part is damaged."""
    parts = base.tables.get("candidates", base.table("members")).parts
    if damage(store, parts[0]):
        return Held()
    spells, sectors = members.from_table(read_parts(store, parts))
    return Held(spells=spells if base.market["listed"] else None, sectors=sectors, store=store)


def calendar_library() -> dict[str, str]:
    return {"exchange_calendars": library_version("exchange_calendars")}


def _trim(market: Market, start: np.datetime64 | None, end: np.datetime64 | None) -> None:
    """Drop the stored rows that the recipe no longer covers."""
    wanted = market.got.wanted
    for symbol in list(market.series):
        dates = market.series.column(symbol, "date")
        late, early = end is not None and dates[-1] > end, start is not None and dates[0] < start
        if not late and not early and (wanted is None or symbol in wanted):
            continue
        kept: Rows | None = take(market.series.pop(symbol), dates <= end if late else slice(None))
        kept = from_date(kept, start) if kept and early and start is not None else kept
        if kept and len(kept["date"]) and (wanted is None or symbol in wanted):
            market.series[symbol] = kept
        market.changed[symbol] = end if end is not None and not early and symbol in market.series else ALWAYS
    market.faults = [
        faults[faults["date"].between(start or ALWAYS, end or OPEN) & (wanted is None or faults["symbol"].isin(wanted))]
        for faults in market.faults
    ]


def _screened(
    context: IngestRequest, market: Market, interval: str | None, start: np.datetime64 | None, end: np.datetime64 | None
) -> Iterator[Screened]:
    """The first delivery settles the clock for all."""
    got, recipe = market.got, context.recipe
    assert got.bars
    symbols = [symbol for symbol in got.bars.first_dates if got.wanted is None or symbol in got.wanted]
    clock = Clock(
        got.calendar or (named_calendar(symbols) if symbols else None), recipe.tz, recipe.stamp, market.sessions
    )
    for delivery in got.bars.deliveries(got.wanted):
        yield (new := screen(delivery, clock, interval, start, end))
        clock, interval = replace(clock, calendar=new.calendar, stamp=new.stamp), new.interval


def _lay_over(market: Market, deliveries: Iterable[Screened]) -> None:
    got, old = market.got, set(market.series)
    corrected, unfinished, rescaled, conflicts, fresh = 0, 0, [], [], []
    counts: Counter[str] = Counter()
    for new in deliveries:
        where = {new.symbols[new.rows["symbol"][run.start]]: run for run in runs(new.rows["symbol"])}
        market.faults = [_not_redelivered(faults, new.rows, where) for faults in market.faults]
        for symbol, run in where.items():
            rows = take(new.rows, run)
            merged = merge(market.series.get(symbol), rows, new.listed.get(symbol))
            corrected += merged.corrected
            if merged.since is not None:
                market.series[symbol] = merged.rows
                market.changed[symbol] = min(merged.since, market.changed.get(symbol, OPEN))
                rescaled += [symbol] * (merged.overlap == "rescaled")
            if merged.overlap == "conflict":
                conflicts.append(symbol)
                fresh += fault_rows(new.symbols, rows, np.ones(len(rows["time"]), bool), "conflict")
        fresh += new.faults
        basis = market.facts.get("basis", "unknown")
        market.facts |= {
            "calendar": new.calendar,
            "interval": new.interval,
            "basis": new.basis if basis == "unknown" else basis,
        }
        counts.update(fault for faults in new.faults for fault in faults["fault"])
        unfinished, got.notes = unfinished + new.unfinished, got.notes + new.notes
    market.faults += fresh
    newcomers = sorted(market.series.keys() - old) if old else []
    repaired = counts.pop(MISSED_EVENT, 0)
    aside = ", ".join(f"{count:,} {fault}" for fault, count in counts.items())
    notes = (
        (counts, f"Set aside {counts.total():,} rows ({aside}); they are in the table `faults`."),
        (repaired, f"Applied {repaired:,} dividends or splits that the source lists but did not adjust for."),
        (unfinished, f"Left out {unfinished:,} unfinished bars."),
        (newcomers, f"New symbols: {some(newcomers)}."),
        (corrected, f"Corrected {corrected:,} stored bars."),
        (rescaled, f"The source has rescaled {some(rescaled)}; the new bars are chained to the stored ones."),
    )
    got.notes += [note for reason, note in notes if reason]
    got.repeatable &= not unfinished
    if conflicts:
        got.problems.append(
            f"The source contradicts the stored bars of {some(conflicts)}, so its rows were set aside in `faults`; "
            "give --reload to replace all stored bars with the source's."
        )


def _not_redelivered(faults: pd.DataFrame, rows: Rows, where: dict[str, slice]) -> pd.DataFrame:
    """Old faults, less those on a date for which usable bars have now come."""
    again = np.zeros(len(faults), bool)
    days = faults["date"].to_numpy("M8[D]")
    for symbol, index in faults.groupby("symbol").indices.items():
        if symbol in where:
            again[index] = np.isin(days[index], rows["date"][where[symbol]])
    return faults[~again]
