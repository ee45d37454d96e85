"""Daily features from a dataset of shorter bars, such as realised volatility.

Each formula is computed on the other dataset, and its value at each session's last bar becomes an event at that
session's close (`NAME_sessions`). Those events are then put on this dataset's bars by time (`NAME`). An
update computes only the sessions from the first stored period in which the other dataset's bars have changed.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from pydantic import ConfigDict

from featurestore.plugin import (
    FACTORS,
    Array,
    Column,
    Context,
    EventColumn,
    Feature,
    FeaturestoreError,
    FeatureTable,
    Frame,
    GivenRows,
    MarketFacts,
    Options,
    Preview,
    Requirements,
    Stage,
    StaticTable,
    on_calendars,
    some,
    widest,
)

from .formulas.frequencies import RUNNING, session_starts
from .formulas.parser import parse
from .formulas.program import evaluate
from .formulas.values import Value

if TYPE_CHECKING:
    from featurestore.store.manifest import Manifest

# A bar's log return. The session's first is from its own open, so that the night is left out.
RETURN = "log(close / fillna(session_ref(close), open))"
SQUARES = f"session_sum({RETURN} ** 2)"
STANDARD = {
    "realized_volatility": f"sqrt({SQUARES})",
    "downside_share": f"session_sum(less({RETURN}, 0) ** 2) / {SQUARES}",
}
HALF_HOURS = {
    "first_half_hour_return": f"exp(session_sum({RETURN} * (minute_of_session <= 30))) - 1",
    "last_half_hour_return": f"exp(session_sum({RETURN} * (minutes_to_close < 30))) - 1",
    "last_half_hour_volume_share": "session_sum(volume * (minutes_to_close < 30)) / session_sum(volume)",
}
# A daily bar becomes known less than this after its session closes, and the session before closed earlier still.
SAME_SESSION = np.timedelta64(14, "h")
SESSION_OPERATOR = re.compile(rf"\b({'|'.join(RUNNING)})\s*\(", re.IGNORECASE)
LONG_AGO = np.datetime64("1000-01-01", "us")


class IntradayOptions(Options):
    """`dataset` is `NAME`, `NAME@VERSION` or `NAME@TAG`. Every other key is the name of a formula."""

    model_config = ConfigDict(extra="allow")
    dataset: str


class Intraday(StaticTable):
    """The values of some formulas at the end of each session of another dataset."""

    name = "intraday"
    Options = IntradayOptions

    @classmethod
    def implied(cls, context: Context) -> bool:
        return cls.name in context.options

    @classmethod
    def tables(cls, options: IntradayOptions, context: Context) -> Iterator[Stage]:
        yield (sessions := cls(options, replace(context, table=f"{context.table}_sessions")))
        yield OnBars(sessions, context)

    def __init__(self, options: IntradayOptions, context: Context) -> None:
        super().__init__(options, context)
        self._previous, self._values = context.previous, dict[str, Value]()
        stored, store = context.previous.lineage(self.table), context.previous.store
        unchanged = stored.get("options") == options.model_dump()
        self.lineage = {"options": options.model_dump()}
        if unchanged and (context.previous.frozen or not store.versions(options.dataset.partition("@")[0])):
            assert context.previous.manifest
            self.columns, self._source = context.previous.manifest.table(self.table).columns, None
            return
        self._source = store.resolve(options.dataset)
        if (interval := self._source.market["interval"]) in ("1d", "1w", "1mo"):
            raise FeaturestoreError(
                f"[{context.table.removesuffix('_sessions')}] needs a dataset of bars shorter than a day, and "
                f"{options.dataset} has {interval} ones; name another."
            )
        formulas = options.model_extra or STANDARD | (HALF_HOURS if interval != "1h" else {})
        self._preview = Preview(store, self._source)
        for name, text in formulas.items():
            self._values[name] = parse(name, text, self._preview.context, self._values)
        self._reach = _earlier_sessions(formulas, self._preview.context)
        self.columns = [Column(name, formulas[name], unit=value.unit) for name, value in self._values.items()]

    def load(self, market: MarketFacts) -> GivenRows:
        if self._source is None:
            if (rows := self._previous.rows(self.table)) is None:
                raise FeaturestoreError(f"The table {self.table} is damaged; build again with {self.options.dataset}.")
            gone = f"There is no dataset {self.options.dataset} now, so the stored rows of {self.table} were kept."
            follows = self._previous.lineage(self.table)["follows"]
            return GivenRows(rows, [] if self._previous.frozen else [gone], {"follows": follows})
        follows = {"dataset": self.options.dataset, "version": self._source.ref, "created": self._source.created}
        until = np.datetime64(self._source.market["last_time"])
        if (rows := self._updated_rows(self._source, until)) is None:
            frames = self._preview.frames(across=any(value.across for value in self._values.values()))
            rows = pa.concat_tables(_at_session_ends(self._values, frame, until) for frame in frames)
        rows = rows.sort_by([("symbol", "ascending"), ("known_at", "ascending")]).combine_chunks()
        theirs = rows["symbol"].unique().to_pylist()
        if theirs and market.zones.keys().isdisjoint(theirs):
            raise FeaturestoreError(
                f"{self.options.dataset} has {some(theirs, 3)}, and none of this dataset's symbols "
                f"({some(sorted(market.zones), 3)}); name another dataset."
            )
        return GivenRows(rows, state={"follows": follows})

    def _updated_rows(self, source: "Manifest", until: np.datetime64) -> pa.Table | None:
        """Give the stored rows with the changed sessions computed again, or None if all sessions must be."""
        earlier = self._followed_version() if self.is_unchanged and self._reach is not None else None
        since = _first_changed_date(earlier, source) if earlier else None
        if since is None or self._reach is None or (stored := self._previous.rows(self.table)) is None:
            return None
        start = since - np.timedelta64(2 * self._reach + 10 if self._reach else 0, "D")
        pieces = []
        for frame in self._preview.frames(across=False, since=start):
            if start > np.datetime64(source.market["first_date"]) and not _has_history(frame, since, self._reach):
                return None
            pieces.append(_at_session_ends(self._values, frame, until, since))
        return pa.concat_tables([_before(stored, since, frame), *pieces]) if pieces else None

    def _followed_version(self) -> "Manifest | None":
        """Find the version that the stored rows were computed from, unless `gc` or `drop` has removed it."""
        follows = self._previous.lineage(self.table)["follows"]
        with suppress(FeaturestoreError):
            found = self._previous.store.resolve(follows["version"])
            return found if found.created == follows["created"] else None
        return None


def _earlier_sessions(formulas: Mapping[str, str], context: Context) -> int | None:
    """Give the most earlier sessions that some formulas can read, or None if they need whole histories.

    An operator within the session reads no earlier one, and each bar of any other look-back crosses at most one night.
    """
    plain: dict[str, Value] = {}
    for name, text in formulas.items():
        plain[name] = parse(name, SESSION_OPERATOR.sub("abs(", text), context, plain)
    tables = {
        table for value in plain.values() for name in value.inputs for table in context.feature(name).requires.tables
    }
    if tables - {"bars"} or any(value.across for value in plain.values()):
        return None
    return widest(value.lookback for value in plain.values())


def _first_changed_date(earlier: "Manifest", source: "Manifest") -> np.datetime64 | None:
    """Give the first day on which two versions' sessions may differ, or None if they are not defined alike."""
    if _definitions(earlier) != _definitions(source):
        return None
    changed = set(earlier.table("bars").parts) ^ set(source.table("bars").parts)
    # A session that was still open at either version's last bar has no row in that version.
    last_days = [np.datetime64(one.market["last_time"], "D") - np.timedelta64(1, "D") for one in (earlier, source)]
    return min([*last_days, *(np.datetime64(part.period).astype("M8[D]") for part in changed)])


def _definitions(version: "Manifest") -> object:
    """Give what decides a formula's values besides the bars: the plug-ins, the pipelines' options and the calendars."""
    options = {name: table for name, table in version.recipe.items() if isinstance(table, dict)}
    return version.files, options, version.market.get("calendar"), version.market.get("calendars")


def _has_history(frame: Frame, since: np.datetime64, sessions: int) -> bool:
    """Say whether each symbol that has a bar from `since` on has at least so many earlier sessions in the frame."""
    symbols, is_earlier = frame.bars["symbol"], frame.bars["date"] < since
    counts = np.bincount(symbols[session_starts(frame) & is_earlier], minlength=len(frame.symbols))
    return bool((counts[symbols[~is_earlier]] >= sessions).all())


def _before(stored: pa.Table, since: np.datetime64, frame: Frame) -> pa.Table:
    """Keep the stored rows of the sessions before a date, on each symbol's own calendar."""
    symbols = stored["symbol"].combine_chunks().dictionary_encode()
    calendars = map(frame.schedule.sessions, symbols.dictionary.to_pylist())
    last_closes = np.array([np.append(LONG_AGO, one.close[one.date < since])[-1] for one in calendars], "M8[us]")
    return stored.filter(stored["known_at"].to_numpy() <= last_closes[symbols.indices.to_numpy()])


def _at_session_ends(
    values: Mapping[str, Value], frame: Frame, until: np.datetime64, since: np.datetime64 = LONG_AGO
) -> pa.Table:
    """Compute formulas, in traded units, at each symbol's last bar of each session that had closed by `until`."""
    dates = frame.bars["date"]
    closes = on_calendars(frame, lambda sessions, rows: sessions.close[sessions.find(dates[rows])])
    lasts = np.flatnonzero(np.roll(session_starts(frame), -1) & (closes <= until) & (dates >= since))
    with np.errstate(all="ignore"):
        computed = evaluate([value.traded().term for value in values.values()], frame, lasts)
    keys = {
        "symbol": pa.array(frame.symbols).take(frame.bars["symbol"][lasts]),
        "known_at": pa.array(closes[lasts], pa.timestamp("us", "UTC")),
    }
    return pa.table(keys | {name: pa.array(x, mask=~np.isfinite(x)) for name, x in zip(values, computed, strict=True)})


class OnBars(FeatureTable):
    """Each session's values, on the bar that ends with it. A session that the other dataset lacks is null."""

    def __init__(self, sessions: Intraday, context: Context) -> None:
        super().__init__(Options(), context)
        requires = Requirements(events=frozenset([sessions.table]))
        self.store_features(
            [
                Feature(
                    column.name,
                    f"{column.definition}, at the end of the session in {sessions.options.dataset}",
                    partial(_on_bars, sessions.table, column),
                    unit=column.unit,
                    requires=requires,
                    table=self.table,
                )
                for column in sessions.columns
            ]
        )


def _on_bars(table: str, column: Column, frame: Frame) -> Array:
    values = EventColumn(table, column.name, max_age=SAME_SESSION).latest(
        frame.event_batches(table, [column.name]), frame.symbols, frame.bars
    )
    return values * frame.bars[FACTORS[column.unit]] if column.unit in FACTORS else values
