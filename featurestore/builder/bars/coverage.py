"""What the finished bars cover: each calendar's sessions, and the members that have prices on each date."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from featurestore.builder.bars.series import BarSeries
from featurestore.market import members
from featurestore.market.calendars import ROUND_THE_CLOCK, TIMES, Sessions, SymbolCalendars
from featurestore.market.members import ALWAYS, OPEN, MembershipInterval
from featurestore.market.periods import LONG_INTERVALS, by_period
from featurestore.market.raw import traded_value
from featurestore.market.symbols import implied_calendar
from featurestore.market.timing import MINUTE, MINUTES
from featurestore.numeric.arrays import Array, changes

SATURDAY, SUNDAY = "0000010", "0000001"


def symbol_calendars(
    series: BarSeries,
    names: Mapping[str, str],
    voters: Sequence[str],
    interval: str,
    sessions: Callable[[str, np.datetime64, np.datetime64], Sessions],
) -> SymbolCalendars:
    """The sessions of each symbol's calendar. The main calendar is the commonest among the `voters`.

    With weekly or monthly bars, a session is a whole week or month.
    """
    first, last = min(span[0] for span in series.spans.values()), max(span[1] for span in series.spans.values())
    votes = Counter(names[symbol] for symbol in voters or series)
    main = max(sorted(votes), key=votes.__getitem__)
    found = {}
    for name in sorted({names[symbol] for symbol in series}):
        found[name] = by_period(sessions(name, first, last), interval)
        if name in ROUND_THE_CLOCK and interval not in LONG_INTERVALS:
            found[name] = _as_observed(found[name], series, [s for s in series if names[s] == name], interval)
    others = {symbol: names[symbol] for symbol in sorted(series) if names[symbol] != main}
    return SymbolCalendars(found.pop(main), found, others)


def _as_observed(sessions: Sessions, series: BarSeries, symbols: Sequence[str], interval: str) -> Sessions:
    """A round-the-clock calendar less the days on which its market was shut, which only the bars can show.

    A market that trades on Saturdays never shuts, so a day without bars is an outage and stays a session.
    """
    everyone = [MembershipInterval(symbol, ALWAYS, OPEN) for symbol in symbols]
    traded = _priced(series, everyone, sessions)[(sessions.date - sessions.date[0]).view(np.int64)] > 0
    days = sessions.date[traded]
    shut = ~traded & (sessions.date > days[0]) & (sessions.date < days[-1])
    if sessions.name == "24/7":
        saturday = np.is_busday(sessions.date, SATURDAY)
        if traded[saturday].any() or not shut[saturday].any():
            return sessions
        sunday = np.is_busday(sessions.date, SUNDAY)
        shut |= saturday | (sunday & ~traded[sunday].any())
    sessions = replace(sessions, **{name: getattr(sessions, name)[~shut] for name in ("date", *TIMES)})
    if interval == "1d":
        return sessions
    # Such a market also closes early before a break, and opens late after one.
    times = np.unique(np.concatenate([series[symbol]["time"] for symbol in symbols]))
    before = np.flatnonzero((np.diff(sessions.date) > np.timedelta64(1, "D")) & np.isin(sessions.date[:-1], days[:-1]))
    opens, closes, resumed = (
        sessions.open.copy(),
        sessions.close.copy(),
        times.searchsorted(sessions.close[before], "right"),
    )
    closes[before], opens[before + 1] = times[resumed - 1], times[resumed] - MINUTES[interval] * MINUTE
    return replace(sessions, open=opens, pause=closes, resume=closes, close=closes)


@dataclass(frozen=True)
class Coverage:
    """The `coverage` table, the manifest's summaries of it, and the main calendar's sessions that have no bars."""

    table: pa.Table
    facts: dict[str, Any]
    idle: Array


def coverage(series: BarSeries, intervals: Sequence[MembershipInterval], calendars: SymbolCalendars) -> Coverage:
    """Count, for each date, the members whose market was open and those of them that have no bar."""
    by_calendar: dict[str, list[MembershipInterval]] = {calendars.main.name: []}
    for interval in intervals:
        name = calendars.of(interval.symbol).name if interval.symbol in series else implied_calendar(interval.symbol)
        by_calendar.setdefault(name if name and name in calendars.others else calendars.main.name, []).append(interval)
    counts = {name: _counts(series, own, calendars, name) for name, own in by_calendar.items()}
    total = pd.concat(counts.values()).groupby(level=0).sum()
    days, count = total.index.to_numpy("M8[D]"), total["members"].to_numpy()
    unpriced = count - total["priced"].to_numpy()
    rows = {"first": 0, "worst": int(unpriced.argmax()), "last": -1}
    facts = {
        "unpriced": {name: [str(days[at]), int(unpriced[at]), int(count[at])] for name, at in rows.items()},
        "reached": {
            name: _reached(series, by_calendar[name], own)
            for name, own in counts.items()
            if own["members"].iloc[-1] or name == calendars.main.name
        },
    }
    own, sessions = counts[calendars.main.name].index.to_numpy("M8[D]"), calendars.main.date
    idle = np.setdiff1d(sessions[(sessions > own[0]) & (sessions < own[-1])], own)
    return Coverage(pa.table({"date": days, "members": count, "unpriced": unpriced}), facts, idle)


def _counts(
    series: BarSeries, intervals: Sequence[MembershipInterval], calendars: SymbolCalendars, calendar: str
) -> pd.DataFrame:
    """One calendar's members and priced members, on each date on which any of its symbols in the universe traded."""
    sessions = calendars.by_name[calendar]
    symbols = {one.symbol for one in intervals} & series.keys()
    symbols = symbols or {symbol for symbol in series if calendars.of(symbol).name == calendar}
    traded = _priced(series, [MembershipInterval(symbol, ALWAYS, OPEN) for symbol in symbols], sessions) > 0
    priced, days = _priced(series, intervals, sessions), sessions.date[0] + np.flatnonzero(traded).astype("m8[D]")
    return pd.DataFrame({"members": members.headcount(intervals, days), "priced": priced[traded]}, days.astype("M8[s]"))


def _priced(series: BarSeries, intervals: Sequence[MembershipInterval], sessions: Sessions) -> Array:
    """Count, for each calendar day from the first session to the last, the intervals whose symbol has a bar on it."""
    first, known = sessions.date[0], [interval for interval in intervals if interval.symbol in series]
    dates = np.array([(series.spans[symbol][0], start, end) for symbol, start, end in known], "M8[D]")
    counts = np.zeros(int((sessions.date[-1] - first).astype(int)) + 1, np.int64)
    for interval, (listed, start, end) in zip(known, (dates - first).view(np.int64).tolist(), strict=True):
        start = max(start, listed)
        traded = series.summaries[interval.symbol].traded[start - listed : max(end - listed, 0)]
        counts[start : start + len(traded)] += traded
    return counts


def _reached(series: BarSeries, intervals: Sequence[MembershipInterval], counts: pd.DataFrame) -> dict[str, Any]:
    """How far one calendar's members have come, for `--require-fresh`."""
    symbols = {one.symbol for one in intervals} & series.keys() or series.keys()
    unpriced = (counts["members"] - counts["priced"]).to_numpy()
    return {
        "date": str(counts.index[-1].date()),
        "time": str(max(series.summaries[symbol].last_time for symbol in symbols)),
        "members": int(counts["members"].iloc[-1]),
        "priced": int(counts["priced"].iloc[-1]),
        "lost": int(unpriced[-1] - unpriced[-2:][0]),
        "most_priced": int(counts["priced"].max()),
    }


def daily_traded_value(series: BarSeries) -> pd.DataFrame:
    """The value traded, with a row for each date and a column for each symbol."""
    columns = {}
    for symbol, rows in series.items():
        firsts = np.flatnonzero(changes(rows["date"]))
        columns[symbol] = pd.Series(np.add.reduceat(traded_value(rows), firsts), rows["date"][firsts].astype("M8[s]"))
    return pd.DataFrame(columns).sort_index()
