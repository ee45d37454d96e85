"""Bringing a dataset's bars up to date. Nothing is written to the store here, so bad input leaves no trace.

1. Read the files, get the members, and ask the services for the members' bars (fetching.py, membership.py).
2. Drop what the recipe no longer covers, and file renamed companies under their new tickers (upkeep.py).
3. Lay each source over the bars in turn (layering.py).
4. Work out the calendars and the coverage of the result (coverage.py), and what to tell the user (messages.py).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from featurestore.builder.bars import coverage, messages, records, upkeep
from featurestore.builder.bars.fetching import FetchResult, download_source, is_service, read_source
from featurestore.builder.bars.layering import Layered, lay_over
from featurestore.builder.bars.membership import Membership, load_membership
from featurestore.builder.bars.request import IngestRequest
from featurestore.builder.bars.stored import BarSeries, StoredState
from featurestore.builder.sources import is_gone
from featurestore.errors import FeaturestoreError, some, unknown
from featurestore.formatting import counted
from featurestore.market import calendars, members
from featurestore.market.calendars import Sessions, SymbolCalendars
from featurestore.market.corrections import Corrections
from featurestore.market.ledger import ONE_DAY_MORE, REASONS, Ledger
from featurestore.market.members import OPEN, MembershipInterval
from featurestore.market.periods import by_period
from featurestore.market.raw import KEPT
from featurestore.market.renames import Rename, Spans
from featurestore.market.sources.paths import is_path
from featurestore.market.symbols import is_index
from featurestore.market.target import Target


@dataclass(frozen=True)
class Market:
    """The bars and members of the version to be.

    Attributes
    ----------
    facts : dict
        The manifest's `market`.
    candidates, members : list of MembershipInterval
        The universe, and those of it that `--top` keeps.
    sources : list of str
        For each source that was read, what became of its rows and, if that is new, how it was read.
    notes, problems : list of str
        What to tell the user. A problem makes the build exit with 1.
    repeatable : bool
        Whether the same files will give the same result, so that the next build need not read them.
    """

    series: BarSeries
    facts: dict[str, Any]
    calendars: SymbolCalendars
    candidates: list[MembershipInterval]
    members: list[MembershipInterval]
    sectors: dict[str, str]
    coverage: pa.Table
    faults: list[pd.DataFrame]
    corrections: Corrections
    sources: list[str]
    notes: list[str]
    problems: list[str]
    repeatable: bool


def ingest(request: IngestRequest, stored: StoredState) -> Market:
    """Lay the sources' bars over the stored ones."""
    series, before = stored.series, stored.spans
    fetched, membership, wanted = _fetch(request, stored)
    upkeep.trim(series, wanted, request.start, request.end)
    upkeep.keep_columns(series, request.recipe.kept)
    state = Layered(_kept_records(request, stored), stored.corrections, stored.calendars, request.recipe.interval)
    state = replace(state, interval=state.interval or stored.facts.get("interval"))
    renames = upkeep.as_traded(membership.renames, membership.spans)
    state = _refiled(state, renames, stored)
    old_faults = [] if stored.faults is None else [stored.faults]
    with request.progress.stage("bars"):
        for result in (result for result in fetched if result.bars):
            regular = max(len(request.recipe.sources), 1)
            target = _target(request, result, stored)
            state = lay_over(
                series, state, result, target, wanted, renames, regular_sources=regular, old_faults=old_faults
            )
    ledger = sum(state.ledgers.values(), upkeep.remove_halts(series, before.keys() & series.keys() if fetched else ()))
    _require_progress(request, series, ledger)
    _require_kept(request, state, stored)
    state = replace(state, records=_final_records(state, fetched, changed=bool(series.changed)))

    universe = _universe(request, membership, series.spans)
    top = request.recipe.top
    chosen = members.most_traded(universe, coverage.daily_traded_value(series), top) if top else universe
    voters = sorted({interval.symbol for interval in universe} & series.keys())
    interval = str(state.interval)
    found = coverage.symbol_calendars(series, state.calendars, voters, interval, _calendar_maker(stored))
    covered = coverage.coverage(series, chosen, found)
    notes = [
        *membership.notes,
        *(note for result in fetched for note in result.notes),
        *messages.changes(state, ledger, sorted(series.keys() - before.keys()) if before else []),
        *_idle_note(covered.idle, len(voters), found.main.name, stored.facts.get("last_date")),
        *(note for result in fetched for note in messages.skipped(result)),
    ]
    return Market(
        series,
        _facts(stored, state, fetched, membership, found) | covered.facts,
        found,
        universe,
        chosen,
        membership.sectors,
        covered.table,
        [
            *(upkeep.surviving_faults(f, state.delivered, wanted, request.start, request.end) for f in old_faults),
            *ledger.faults,
        ],
        {symbol: rows for symbol, rows in state.corrections.items() if symbol in series},
        [messages.account(result, state, stored.records) for result in fetched if result.bars],
        notes,
        [*membership.problems, *(text for result in fetched for text in result.problems), *messages.problems(ledger)],
        all(is_path(result.source.name) for result in fetched)
        and not (membership.downloaded or ledger.counts["unfinished"]),
    )


def _fetch(request: IngestRequest, stored: StoredState) -> tuple[list[FetchResult], Membership, set[str] | None]:
    """Each source's rows in order, the members, and the symbols that the dataset wants; None means all of them."""
    build = request.build
    sources = build.sources if build.run.fetch or build.run.frame is not None else ()
    results = {
        source.name: [result] if (result := read_source(request, source, stored)) else []
        for source in sources
        if not is_service(source)
    }

    def with_bars(membership: Membership) -> Membership:
        spools = [result.bars for listed in results.values() for result in listed if result.bars]
        spans = _joined([stored.spans, *(spool.spans for spool in spools)])
        apart = upkeep.unrelated(membership.with_bars(spans).renames, stored.series, spools)
        return membership.with_bars(spans, apart)

    previous, frozen = None if build.run.reload else request.previous, build.frozen or not build.run.fetch
    membership = with_bars(
        load_membership(request.recipe, previous, stored.store, request.cache, frozen=frozen, spans=stored.spans)
    )
    _require_sectors(request, membership, {*membership.spans, *(_wanted(request, membership) or ())})
    if services := [source for source in sources if is_service(source)]:
        for source in services:
            results[source.name] = [*download_source(request, source, stored, membership, _wanted(request, membership))]
        membership = with_bars(membership)
    else:
        _require_symbols(request, membership)
    return [result for source in sources for result in results[source.name]], membership, _wanted(request, membership)


def _joined(all_spans: Sequence[Spans]) -> Spans:
    joined: dict[str, tuple[np.datetime64, np.datetime64]] = {}
    for spans in all_spans:
        for symbol, span in spans.items():
            joined[symbol] = min(span[0], joined.get(symbol, span)[0]), max(span[1], joined.get(symbol, span)[1])
    return joined


def _wanted(request: IngestRequest, membership: Membership) -> set[str] | None:
    """The symbols to keep bars of. Beside a listed universe, an index in the source is kept as a benchmark."""
    if request.named_symbols:
        return _with_other_tickers(request.named_symbols, membership.renames) | request.needed_symbols
    if membership.intervals is None or request.recipe.universe == "all":
        return None
    return membership.tickers(request.start) | set(filter(is_index, membership.spans)) | request.needed_symbols


def _with_other_tickers(symbols: Sequence[str], renames: Sequence[Rename]) -> set[str]:
    tickers = set(symbols)
    for rename in (*renames, *reversed(renames)):
        tickers |= {rename.old, rename.new} if tickers & {rename.old, rename.new} else set()
    return tickers


def _require_sectors(request: IngestRequest, membership: Membership, symbols: set[str]) -> None:
    if request.recipe.sectors and symbols and not symbols & membership.sectors.keys():
        raise FeaturestoreError(
            f"{Path(request.recipe.sectors).name} has sectors for {some(membership.sectors, 3) or 'nothing'}, and for "
            f"none of the dataset's symbols ({some(sorted(symbols), 3)}); check their spelling."
        )


def _require_symbols(request: IngestRequest, membership: Membership) -> None:
    priced = membership.spans
    for symbol in request.named_symbols or ():
        if not _with_other_tickers([symbol], membership.renames) & priced.keys():
            raise unknown("symbol", symbol, priced, "the source")
    listed = membership.intervals is not None and request.recipe.universe != "all" and not request.named_symbols
    if listed and not (wanted := membership.tickers(request.start)) & priced.keys():
        raise FeaturestoreError(
            f"The source has {some(priced, 3)}, and none of the members ({some(sorted(wanted), 3)}); "
            "check their spelling, or give --universe all."
        )


def _calendar_maker(stored: StoredState) -> Any:
    def sessions(name: str, first: np.datetime64, last: np.datetime64) -> Sessions:
        return calendars.sessions(name, first, last, stored.sessions.get(name))

    return sessions


def _target(request: IngestRequest, result: FetchResult, stored: StoredState) -> Target:
    options: Mapping[str, Any] = result.source.options
    return Target(
        _calendar_maker(stored),
        start=request.start,
        end=request.end,
        calendar=options.get("calendar") or request.index_calendar,
        zone=options.get("tz"),
        stamp=options.get("stamp"),
        usual_zone=request.recipe.tz,
        usual_stamp=request.recipe.stamp,
        has_volume=stored.series.has_volume,
        last_date=stored.series.last_date,
        stored_bars=stored.series.get,
        series=options.get("series"),
        kept=tuple(request.recipe.kept),
    )


def _kept_records(request: IngestRequest, stored: StoredState) -> records.Records:
    """The stored records. A dataset that follows none of the added sources keeps only how they were read."""
    return {
        name: replace(record, added=False, digest=None) if is_path(name) and name not in request.build.added else record
        for name, record in stored.records.items()
    }


def _final_records(state: Layered, fetched: Sequence[FetchResult], *, changed: bool) -> records.Records:
    """Note which added sources have been taken in whole. If the bars have `changed`, forget those that have gone."""
    kept = {name: record for name, record in state.records.items() if not (changed and record.added and is_gone(name))}
    for result in fetched:
        if result.digest and result.source.name in kept:
            record, counts = kept[result.source.name], state.ledgers[result.source.name].counts
            left_out = {"of other symbols", "outside the dates", "unfinished"}
            whole = not any(name in left_out or (name in REASONS and REASONS[name].cure) for name in counts)
            # A new digest alone is no reason for a new version.
            kept[result.source.name] = replace(record, digest=result.digest if whole else None) if changed else record
    return kept


def _refiled(state: Layered, renames: Sequence[Rename], stored: StoredState) -> Layered:
    """Move renamed companies' stored bars, and all that is remembered about them, to their new tickers."""
    series, make = stored.series, _calendar_maker(stored)
    for rename in (rename for rename in renames if rename.old in series):
        if upkeep.refile(
            series, rename, by_period(make(state.calendars[rename.old], *series.spans[rename.old]), str(state.interval))
        ):
            state = state.renamed(rename.old, rename.new)
    return state


def _require_progress(request: IngestRequest, series: BarSeries, ledger: Ledger) -> None:
    """Refuse a build that leaves no bars, or whose only news cannot be checked without a longer overlap."""
    findings = ledger.findings()
    cures = {REASONS[reason].cure for reason in findings} - {None}
    if (cures and not series) or (cures == {ONE_DAY_MORE} and not series.changed):
        raise FeaturestoreError(" ".join(messages.problems(ledger)))
    if not series:
        start, end = request.start, request.end
        span = f" between {start or 'the start'} and {end or 'today'}" if start or end else ""
        fault = f" ({next(iter(findings))})" if findings else ""
        raise FeaturestoreError(f"The source has no usable bars{span}{fault}; check --start, --end and the source.")


def _require_kept(request: IngestRequest, state: Layered, stored: StoredState) -> None:
    """Refuse to keep a column that no source has ever had."""
    records = (*state.records.values(), *stored.records.values())
    layouts = [settled.layout for record in records for settled in record.conventions.values()]
    for name, header in request.recipe.kept.items():
        if not any(name in layout.kept for layout in layouts) and not any(
            np.isfinite(stored.series.column(symbol, KEPT + name)).any() for symbol in stored.series
        ):
            unused = [other for layout in layouts for other in layout.unused]
            if header in unused:
                raise FeaturestoreError(
                    f"To keep {header}, the file that has it must be read again; give its --source."
                )
            raise unknown("column", header, unused, "the source")


def _universe(request: IngestRequest, membership: Membership, spans: Spans) -> list[MembershipInterval]:
    """The listed members, or else each symbol from its first bar. One that only a formula reads is no member."""
    intervals = membership.intervals or [MembershipInterval(symbol, spans[symbol][0], OPEN) for symbol in sorted(spans)]
    if request.named_symbols:
        named = _with_other_tickers(request.named_symbols, membership.renames)
        return [interval for interval in intervals if interval.symbol in named]
    return membership.intervals or [interval for interval in intervals if interval.symbol not in request.needed_symbols]


def _idle_note(idle: np.ndarray[Any, Any], symbols: int, calendar: str, since: str | None) -> list[str]:
    """Say which new sessions have no bar at all. With one or two symbols, that may be a halt."""
    days = [day for day in map(str, idle) if since is None or day > since]
    if symbols < 3 or not days:
        return []
    return [
        f"No member has a bar on {counted(len(days), 'session')} of {calendar} ({some(days, 3)}); give those days too."
    ]


def _facts(
    stored: StoredState, state: Layered, fetched: Sequence[FetchResult], membership: Membership, found: SymbolCalendars
) -> dict[str, Any]:
    series = stored.series
    times = {symbol: series.column(symbol, "time")[-1] for symbol in sorted(series)}
    bases = [stored.facts.get("basis", "unknown")]
    bases += [settled.basis for record in state.records.values() for settled in record.conventions.values()]
    downloaded = {symbol: day for result in fetched for symbol, day in result.downloaded.items()}
    return {
        "calendar": found.main.name,
        "zone": found.main.zone,
        "calendars": dict(found.names),
        "interval": state.interval,
        "basis": next((basis for basis in bases if basis != "unknown"), "unknown"),
        "first_date": str(min(first for first, _ in series.spans.values())),
        "last_date": str(max(last for _, last in series.spans.values())),
        "last_time": str(max(times.values())),
        "symbols": len(series),
        "example": max(times, key=times.__getitem__),
        "listed": membership.intervals is not None,
        "downloaded": {**stored.facts.get("downloaded", {}), **downloaded},
        **membership.facts,
        **records.to_json(state.records),
    }
