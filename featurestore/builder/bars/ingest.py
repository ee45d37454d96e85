"""Bringing a dataset's bars up to date. Nothing is written to the store here, so bad input leaves no trace.

1. Read the files, get the members, and ask the services for the members' bars (gathering.py).
2. Drop what the recipe no longer covers, and file renamed companies under their new tickers (upkeep.py).
3. Lay each source over the bars in turn (layering.py).
4. Work out the calendars and the coverage of the result (coverage.py), and what to tell the user (messages.py).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from featurestore.builder.bars import coverage, messages, records, upkeep
from featurestore.builder.bars.fetching import FetchResult
from featurestore.builder.bars.gathering import gather, universe_of
from featurestore.builder.bars.layering import Layered, lay_over
from featurestore.builder.bars.membership import Membership
from featurestore.builder.bars.request import IngestRequest
from featurestore.builder.bars.series import BarSeries
from featurestore.builder.bars.stored import StoredState
from featurestore.builder.bars.unlisted_splits import unlisted_splits
from featurestore.builder.sources import is_gone
from featurestore.errors import FeaturestoreError, unknown
from featurestore.market import members
from featurestore.market.calendars import SymbolCalendars
from featurestore.market.corrections import Corrections
from featurestore.market.ledger import ONE_DAY_MORE, REASONS, Ledger
from featurestore.market.members import MembershipInterval
from featurestore.market.periods import by_period
from featurestore.market.raw import KEPT
from featurestore.market.renames import Rename
from featurestore.market.sources.paths import is_path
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
    fetched, membership, wanted = gather(request, stored)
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
    state = replace(state, records=_final_records(state, fetched, stored.records, changed=bool(series.changed)))

    universe = universe_of(request, membership, series.spans)
    top = request.recipe.top
    chosen = members.most_traded(universe, coverage.daily_traded_value(series), top) if top else universe
    voters = sorted({interval.symbol for interval in universe} & series.keys())
    interval = str(state.interval)
    found = coverage.symbol_calendars(series, state.calendars, voters, interval, stored.sessions_between)
    covered = coverage.coverage(series, chosen, found)
    notes = [
        *membership.notes,
        *(note for result in fetched for note in result.notes),
        *messages.changes(state, ledger, sorted(series.keys() - before.keys()) if before else []),
        *messages.idle_sessions(covered.idle, len(voters), found.main.name, stored.facts.get("last_date")),
        *(note for result in fetched for note in messages.skipped(result)),
    ]
    facts = _facts(stored, state, fetched, membership, found) | covered.facts
    problems = [
        *membership.problems,
        *(text for result in fetched for text in result.problems),
        *messages.problems(ledger),
        *(unlisted_splits(series, found) if facts["basis"] == "unknown" and fetched else ()),
    ]
    return Market(
        series,
        facts,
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
        problems,
        all(is_path(result.source.name) for result in fetched)
        and not (membership.downloaded or ledger.counts["unfinished"]),
    )


def _target(request: IngestRequest, result: FetchResult, stored: StoredState) -> Target:
    options: Mapping[str, Any] = result.source.options
    return Target(
        stored.sessions_between,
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


def _final_records(
    state: Layered, fetched: Sequence[FetchResult], before: records.Records, *, changed: bool
) -> records.Records:
    """Note which added sources have been taken in whole. If the bars have `changed`, forget those that have gone.

    A new file whose rows were all held back is not followed, so that it cannot fail every later build.
    """
    kept = {name: record for name, record in state.records.items() if not (changed and record.added and is_gone(name))}
    for result in (result for result in fetched if result.digest and result.source.name in kept):
        name, outcomes = result.source.name, state.ledgers[result.source.name].counts.keys()
        held_back = any(outcome in REASONS and REASONS[outcome].cure for outcome in outcomes)
        if held_back and name not in before and not outcomes & {"new", "corrected", "unchanged"}:
            del kept[name]
        elif changed:  # A new digest alone is no reason for a new version.
            whole = not held_back and not outcomes & {"of other symbols", "outside the dates", "unfinished"}
            kept[name] = replace(kept[name], digest=result.digest if whole else None)
    return kept


def _refiled(state: Layered, renames: Sequence[Rename], stored: StoredState) -> Layered:
    """Move renamed companies' stored bars, and all that is remembered about them, to their new tickers."""
    for rename in (rename for rename in renames if rename.old in stored.series):
        sessions = stored.sessions_between(state.calendars[rename.old], *stored.series.spans[rename.old])
        if upkeep.refile(stored.series, rename, by_period(sessions, str(state.interval))):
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
            np.isfinite(rows[KEPT + name]).any() for rows in stored.series.values()
        ):
            unused = [other for layout in layouts for other in layout.unused]
            if header in unused:
                raise FeaturestoreError(
                    f"To keep {header}, the file that has it must be read again; give its --source."
                )
            raise unknown("column", header, unused, "the source")


def _facts(
    stored: StoredState, state: Layered, fetched: Sequence[FetchResult], membership: Membership, found: SymbolCalendars
) -> dict[str, Any]:
    series = stored.series
    times = {symbol: series.summaries[symbol].last_time for symbol in sorted(series)}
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
