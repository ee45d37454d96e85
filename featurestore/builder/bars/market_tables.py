"""Writing the tables that every dataset has, and saying what they cannot promise."""

from collections.abc import Collection, Iterator
from concurrent.futures import Executor
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from featurestore.builder.bars import blocks
from featurestore.builder.bars.ingest import Market
from featurestore.builder.bars.stored import calendar_library
from featurestore.builder.recipe import Recipe
from featurestore.market import calendars, corrections, members
from featurestore.market.members import ALWAYS, OPEN, MembershipInterval
from featurestore.market.raw import PRICES, VALUES
from featurestore.store.manifest import Column, Part, Table, bucket_count, by_bucket
from featurestore.store.parts import write_part
from featurestore.store.versions import Store

BARS = (
    *(Column(name, f"The {name} price, unadjusted", unit="price", lookback=0) for name in PRICES),
    Column("volume", "Shares traded, unadjusted", unit="shares", lookback=0),
    Column("amount", "Value traded, in the currency of the prices; null where the source has none", lookback=0),
    Column("price_factor", "Multiplies prices into adjusted ones; 1 on a listing's first bar"),
    Column("volume_factor", "Multiplies volume into the shares of the listing's first bar"),
    Column("adjustment", "This bar's step in price_factor, from a split or dividend", lookback=1),
    Column("split", "New shares per old share on this bar", lookback=1),
    Column("listing", "0, and one more each time that the ticker is reused"),
)
MEMBERS = (
    Column("end", "The first date outside the universe; null while a member"),
    Column("sector", "Sector", "text"),
)
SESSIONS = tuple(
    Column(name, f"The time of the {name}; with no break, pause and resume equal the close") for name in calendars.TIMES
)
COVERAGE = (Column("members", "Members on this date"), Column("unpriced", "Those of them with no bar"))
FAULTS = (Column("date", "Date"), *(Column(name, f"The {name} as given") for name in VALUES))
ZONE = Column("zone", "The time zone of the calendar's exchange", "text")
CORRECTIONS = tuple(Column(name, f"The {name} before the correction; null if it stayed") for name in corrections.FIELDS)
FAULT_SCHEMA = pa.schema(
    {"symbol": pa.string(), "stamp": pa.timestamp("us"), "fault": pa.string(), "date": pa.date32()}
    | dict.fromkeys(VALUES, pa.float64())
)
BASIS_CAVEATS = {
    "split-adjusted": "The source's prices may already allow for later splits: returns are right, but a level may "
    "differ from what was traded.",
    "adjusted": "The source's prices already allow for later splits and dividends: returns are right, but levels "
    "are not as traded.",
    "unknown": "The source shows no splits or dividends, so its prices are taken as already adjusted.",
}


def write_market(
    store: Store, market: Market, recipe: Recipe, reusable: Collection[Part], pool: Executor
) -> dict[str, Table]:
    """`reusable` are the sound bars parts of the version that `market` was laid over."""
    facts, written = market.facts, _write_bars(store, market, reusable, pool)
    tables = _small_tables(store, market, recipe)
    source = ", ".join(recipe.sources) or "the default service"
    lineage = {"source": source, "basis": facts["basis"], "calendar": facts["calendar"]}
    return {
        "bars": Table((*BARS, *_kept(recipe)), tuple(part for parts in written for part in parts), lineage=lineage),
        **tables,
    }


def _write_bars(store: Store, market: Market, reusable: Collection[Part], pool: Executor) -> Iterator[list[Part]]:
    """Start to write each bucket's periods that have changed, and give all its parts."""
    series, facts = market.series, market.facts
    spans = blocks.periods(np.datetime64(facts["first_date"]), np.datetime64(facts["last_date"]), facts["interval"])
    count = bucket_count(sum(int(summary.bars) for summary in series.summaries.values()))
    old = by_bucket(reusable) if count == bucket_count(sum(part.rows for part in reusable)) else {}
    symbols: list[list[str]] = [[] for _ in range(count)]
    for symbol in dict.fromkeys((*series, *series.changed)):
        symbols[blocks.bucket_of(symbol, count)].append(symbol)
    starts, periods = np.array(spans, "M8[D]"), set(map(str, spans))

    def first_to_write(bucket: int) -> np.datetime64:
        """Give the start of the first period that has changed, or that was cut otherwise before."""
        changed = (series.changed.get(symbol, OPEN) for symbol in symbols[bucket])
        recut = (np.datetime64(part.period, "D") for part in old.get(bucket, ()) if part.period not in periods)
        since = min((*changed, *recut), default=OPEN) if bucket in old else ALWAYS
        return since if since == OPEN else starts[max(starts.searchsorted(since, side="right") - 1, 0)]

    firsts = [first_to_write(bucket) for bucket in range(count)]
    series.load({symbol: first for own, first in zip(symbols, firsts, strict=True) for symbol in own})

    def write_bucket(bucket: int) -> list[Part]:
        unchanged = set(map(str, spans[: starts.searchsorted(firsts[bucket])]))
        kept = {part.period: part for part in old.get(bucket, ()) if part.period in unchanged}
        own = {symbol: rows for symbol in symbols[bucket] if (rows := series.loaded(symbol))}
        return blocks.write_bucket(store, bucket, own, spans, kept)

    return pool.map(write_bucket, range(count))


def _kept(recipe: Recipe) -> tuple[Column, ...]:
    return tuple(
        Column(name, f"The source's {header}, as given", lookback=0) for name, header in sorted(recipe.kept.items())
    )


def _small_tables(store: Store, market: Market, recipe: Recipe) -> dict[str, Table]:
    def table(name: str, rows: pa.Table, columns: tuple[Column, ...], *keys: str, **lineage: Any) -> Table:
        return Table(columns, (write_part(store, name, rows),), keys, lineage)

    def membership(intervals: list[MembershipInterval]) -> Table:
        source = recipe.members or ("downloaded list" if market.facts["listed"] else "the bars")
        return table("members", members.to_table(intervals, market.sectors), MEMBERS, "symbol", "start", source=source)

    found = market.calendars
    tables = {"candidates": membership(market.candidates)} if recipe.top else {}
    tables |= {
        "members": membership(market.members),
        "coverage": table("coverage", market.coverage, COVERAGE, "date"),
        "faults": table("faults", _faults(market), FAULTS, "symbol", "stamp", "fault"),
        "sessions": table("sessions", calendars.to_table(found.main), SESSIONS, "date", libraries=calendar_library()),
    }
    if found.others:
        rows = calendars.other_sessions_table(found.others.values())
        tables["other_sessions"] = table("sessions", rows, (ZONE, *SESSIONS), "calendar", "date")
    if market.corrections:
        rows = corrections.to_table(market.corrections, sorted(recipe.kept))
        tables["corrections"] = table("corrections", rows, (*CORRECTIONS, *_kept(recipe)), "symbol", "time", "source")
    return tables


def caveats(market: Market) -> list[str]:
    found = [BASIS_CAVEATS.get(market.facts["basis"])]
    if not market.facts["listed"] or all(start == ALWAYS for _, start, _ in market.members):
        found.append(
            "The symbols have no dated membership; if they were chosen with hindsight, results carry that bias."
        )
    unpriced = market.facts["unpriced"]
    if unpriced["worst"][1]:
        days = {
            day: f"{missing} of {count} on {day}"
            for day, missing, count in map(unpriced.get, ("first", "worst", "last"))
        }
        found.append(f"Members with no prices: {', '.join(days.values())}. The table `coverage` has every date.")
    if not unpriced["last"][2]:
        ended = max(end for _, _, end in market.members)
        found.append(f"Members: the list has none from {ended} on, so later bars give no samples.")
    if market.sectors:
        found.append("Sectors are those of one list, and are applied to all dates.")
    return [caveat for caveat in found if caveat]


def _faults(market: Market) -> pa.Table:
    if not market.faults:
        return FAULT_SCHEMA.empty_table()
    faults = pd.concat(market.faults).drop_duplicates().sort_values(["symbol", "stamp", "fault"], kind="stable")
    return pa.table([pa.array(faults[field.name]).cast(field.type) for field in FAULT_SCHEMA], schema=FAULT_SCHEMA)
