"""Getting what a recipe names: its members, and new bars from files or a service."""

import datetime
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from featurestore.builder.bars.membership import load_membership
from featurestore.builder.bars.request import IngestRequest
from featurestore.errors import FeaturestoreError, some, unknown
from featurestore.market import calendars, timing
from featurestore.market.consignment import Consignment
from featurestore.market.members import OPEN, MembershipInterval
from featurestore.market.raw import RawBars
from featurestore.market.sources.files import Hints, read_files, read_frame
from featurestore.market.sources.paths import STORED, is_path, source_files
from featurestore.market.sources.service import download
from featurestore.market.universes import INDICES, listed_symbols
from featurestore.store.versions import Store

DEFAULT_START = datetime.date(2010, 1, 1)
OVERLAP = datetime.timedelta(10)
UNKNOWN = "unknown"


@dataclass
class Held:
    """What the previous version has: each symbol's first and last date, and how far back it was `downloaded`."""

    spans: Mapping[str, tuple[np.datetime64, np.datetime64]] = field(default_factory=dict)
    spells: list[MembershipInterval] | None = None
    sectors: dict[str, str] = field(default_factory=dict)
    downloaded: dict[str, str] = field(default_factory=dict)
    calendar: str | None = None
    interval: str | None = None
    store: Store | None = None


@dataclass
class Acquired:
    """`spells` is None where the universe has no list, and `wanted` is None where it is every symbol.

    `named` are the symbols of a universe that spells them out.
    """

    bars: Consignment | None = None
    named: list[str] | None = None
    spells: list[MembershipInterval] | None = None
    sectors: dict[str, str] = field(default_factory=dict)
    wanted: set[str] | None = None
    calendar: str | None = None
    downloaded: dict[str, str] = field(default_factory=dict)
    facts: dict[str, object] = field(default_factory=dict)
    repeatable: bool = True
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def acquire(context: IngestRequest, held: Held, frame: pd.DataFrame | None, spool: Path | None) -> Acquired:
    """With no `spool` for downloads, nothing is fetched: the stored bars and members stay."""
    recipe = context.recipe
    listed = None if recipe.members and "," not in recipe.universe else listed_symbols(recipe.universe)
    index = INDICES.get(recipe.universe)
    got = Acquired(
        calendar=recipe.calendar or held.calendar or (index.calendar if index else None), downloaded=held.downloaded
    )
    got.named = listed
    hints = Hints(
        recipe.columns,
        recipe.date_format,
        recipe.decimal,
        listed[0] if listed and not listed[1:] and not context.needed_symbols else None,
    )
    if frame is not None:
        got.bars, got.repeatable = Consignment([read_frame(frame, hints, calendars.now())], context.cache), False
    elif spool and recipe.source and is_path(recipe.source):
        pieces = read_files(source_files(recipe.source), hints, progress=context.progress)
        got.bars = Consignment((piece for piece in pieces if isinstance(piece, RawBars)), context.cache)
    priced = (got.bars.first_dates if got.bars else {}) | {symbol: span[0] for symbol, span in held.spans.items()}
    spans = {symbol: (first, OPEN) for symbol, first in priced.items()}
    previous = None if context.build.run.reload else context.previous
    membership = load_membership(
        recipe, previous, held.store, context.cache, frozen=context.build.frozen or not spool, spans=spans
    )
    got.spells, got.sectors, got.facts = membership.intervals, membership.sectors, membership.facts
    got.notes, got.problems = membership.notes, membership.problems
    got.repeatable &= not membership.downloaded
    if listed or (got.spells is not None and recipe.universe != "all"):
        got.wanted = set(listed or membership.tickers(np.datetime64(recipe.start) if recipe.start else None))
    if recipe.sectors and (known := {*priced, *(got.wanted or ())}) and not known & got.sectors.keys():
        raise FeaturestoreError(
            f"{Path(recipe.sectors).name} has sectors for {some(got.sectors, 3) or 'nothing'}, and for none of the "
            f"dataset's symbols ({some(sorted(known), 3)}); check their spelling."
        )
    if got.wanted is not None:
        got.wanted |= context.needed_symbols
    if spool and got.bars is None and recipe.source != STORED:
        _download(context, held, got, spool, strict=bool(listed))
    elif missing := [symbol for symbol in listed or () if symbol not in priced]:
        raise unknown("symbol", missing[0], priced, "the source")
    elif got.wanted is not None and not got.wanted & priced.keys():
        raise FeaturestoreError(
            f"The source has {some(priced, 3)}, and none of the members ({some(sorted(got.wanted), 3)}); "
            "check their spelling, or give --universe all."
        )
    return got


def _download(context: IngestRequest, held: Held, got: Acquired, spool: Path, *, strict: bool) -> None:
    recipe = context.recipe
    if got.wanted is None:
        raise FeaturestoreError("--universe all means every symbol of a file; give --source FILE.")
    got.calendar = (
        got.calendar
        or timing.named_calendar(sorted(got.wanted - context.needed_symbols or got.wanted), "XNYS")
        or "XNYS"
    )
    name = recipe.source or ("tushare" if got.calendar == "XSHG" else "yahoo")
    if name not in context.services:
        raise unknown("source", name, [*context.services, *(path.name for path in Path().glob("*"))])
    start = recipe.start or DEFAULT_START
    former = set()
    if got.spells is not None and not strict:
        got.wanted &= {symbol for symbol, _, end in got.spells if end > np.datetime64(start)} | {
            *held.spans,
            *context.needed_symbols,
        }
        former = got.wanted - {symbol for symbol, _, end in got.spells if end == OPEN}
    starts = {}
    for symbol in sorted(got.wanted):
        reached = held.downloaded.get(symbol, UNKNOWN)
        if symbol in held.spans and reached != UNKNOWN and reached <= str(start):
            starts[symbol] = max(start, datetime.date.fromisoformat(str(held.spans[symbol][1])) - OVERLAP)
        elif symbol not in former or held.downloaded.get(symbol) != UNKNOWN:
            starts[symbol] = start
    interval = recipe.interval or held.interval or "1d"
    result = download(context.services[name](), starts, interval, got.calendar, spool, context.progress)

    got.bars = Consignment(result.deliveries, context.cache) if result.having("data") else None
    got.repeatable = False
    got.downloaded = held.downloaded | dict.fromkeys(result.having("data"), str(start))
    got.downloaded |= {symbol: UNKNOWN for symbol in result.having("unknown") if symbol not in held.spans}
    if strangers := [symbol for symbol in result.having("unknown") if strict and symbol not in held.spans]:
        raise FeaturestoreError(f"{name} does not know {some(strangers)}; check the spelling.")
    if strangers := result.having("unknown"):
        got.notes.append(f"{name} does not know {some(strangers)}.")
    for outcome, label in (("throttled", "Throttled"), ("outage", "Outage")):
        if failed := result.having(outcome):  # type: ignore[arg-type]
            got.problems.append(f"{label} for {some(failed)} ({result.reason}); run the build again to fetch the rest.")
    if got.problems and not got.bars:
        raise FeaturestoreError(" ".join(got.problems))
