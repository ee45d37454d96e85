"""Laying one source's rows over the bars: each batch is screened, and then merged symbol by symbol."""

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd

from featurestore.builder.bars.fetching import FetchResult
from featurestore.builder.bars.records import Records, SourceRecord, settled_for
from featurestore.builder.bars.series import BarSeries
from featurestore.errors import FeaturestoreError, some
from featurestore.market import corrections, editions, levels
from featurestore.market.continuation import looks_rescaled
from featurestore.market.conventions import Conventions
from featurestore.market.corrections import Corrections
from featurestore.market.ledger import Ledger
from featurestore.market.members import OPEN
from featurestore.market.merging import Background, Merged, merge
from featurestore.market.overlap import Scale
from featurestore.market.raw import RawBars
from featurestore.market.renames import Rename
from featurestore.market.screening import Event, Screened, screen
from featurestore.market.series import need_earlier_splits
from featurestore.market.target import Target
from featurestore.numeric.arrays import Array, Rows, runs, take


@dataclass(frozen=True)
class Layered:
    """All that the sources laid so far have settled and changed, beside the bars themselves.

    Attributes
    ----------
    calendars : Mapping[str, str]
        The calendar of each symbol that has bars.
    delivered : tuple of dict
        For each batch, the dates of each symbol's usable rows. Older faults on those dates no longer hold.
    ledgers : Mapping[str, Ledger]
        What became of each source's rows.
    rescaled : tuple of str
        The symbols whose new bars were chained to the stored ones.
    """

    records: Records
    corrections: Corrections
    calendars: Mapping[str, str]
    interval: str | None
    delivered: tuple[dict[str, Array], ...] = ()
    ledgers: Mapping[str, Ledger] = field(default_factory=dict)
    rescaled: tuple[str, ...] = ()

    def renamed(self, old: str, new: str) -> "Layered":
        """The state with what is remembered about one ticker also under another, unless that has its own."""

        def also[Value](by_symbol: Mapping[str, Value]) -> dict[str, Value]:
            return {**({new: by_symbol[old]} if old in by_symbol else {}), **by_symbol}

        records = {
            name: replace(record, scales=also(record.scales), factors=also(record.factors))
            for name, record in self.records.items()
        }
        return replace(self, records=records, corrections=also(self.corrections), calendars=also(self.calendars))


def lay_over(
    series: BarSeries,
    state: Layered,
    fetched: FetchResult,
    target: Target,
    wanted: Set[str] | None,
    renames: Sequence[Rename],
    *,
    regular_sources: int,
    old_faults: Sequence[pd.DataFrame],
) -> Layered:
    """Lay a source's rows for the `wanted` symbols over `series`, and give the state after it.

    With `regular_sources` and the added ones making more than one, each corrected value is kept in `corrections`.
    """
    source, bars = fetched.source, fetched.bars
    assert bars
    known = state.records.get(source.name)
    record = replace(
        known or SourceRecord(), added=not source.regular, options={} if source.regular else source.options
    )
    state = replace(
        state, records={**state.records, source.name: record}, ledgers={**state.ledgers, source.name: Ledger()}
    )
    shared = regular_sources + sum(record.added for record in state.records.values()) > 1
    layer = _Layer(
        series, source.name, is_new=known is None, shared=shared, first_dates=bars.spans, old_faults=old_faults
    )
    with ThreadPoolExecutor(1) as ahead:  # The stored bars are read while the first batch is screened.
        reading = ahead.submit(series.load_recent, {symbol: span[0] for symbol, span in bars.spans.items()})
        for batch in bars.batches(wanted, {ticker for rename in renames for ticker in (rename.old, rename.new)}):
            for raw in editions.in_turn(batch, renames):
                settled = settled_for(state.records, source.name, raw.layout.key) or Conventions()
                for screened in screen(raw, settled, replace(target, interval=state.interval, stored=state.calendars)):
                    reading.result()
                    state = layer.merge_all(state, screened, raw)
        reading.result()
    ledger = state.ledgers[source.name]
    ledger += Ledger.counting({"of other symbols": bars.rows - ledger.counts.total()})
    return replace(state, ledgers={**state.ledgers, source.name: ledger})


@dataclass(frozen=True)
class _Layer:
    """One source during one build. `seen` has the origin and the dates of each symbol that it has given so far."""

    series: BarSeries
    name: str
    is_new: bool
    shared: bool
    first_dates: Mapping[str, tuple[np.datetime64, np.datetime64]]
    old_faults: Sequence[pd.DataFrame]
    seen: dict[str, tuple[RawBars, np.datetime64, np.datetime64]] = field(default_factory=dict)

    def merge_all(self, state: Layered, screened: Screened, raw: RawBars) -> Layered:
        record = state.records[self.name]
        scales, factors, replaced = dict(record.scales), dict(record.factors), dict(state.corrections)
        delivered, rescaled, outcomes = {}, [], {"new": 0, "corrected": 0, "unchanged": 0}
        found: dict[str, Array] = {}
        origin = replace(raw, rows={})
        for symbol, run, merged in self._merged(state, screened, raw):
            rows = take(screened.rows, run)
            if merged.held_back or merged.unconfirmed:
                which = found.setdefault(
                    merged.held_back or "unconfirmed action", np.zeros(len(screened.rows["time"]), bool)
                )
                which[run][slice(None) if merged.held_back else merged.unconfirmed] = True
            if merged.held_back:
                continue
            outcomes["new"] += merged.added
            outcomes["corrected"] += merged.corrected
            outcomes["unchanged"] += len(rows["time"]) - merged.added - merged.corrected
            delivered[symbol] = rows["date"]
            rescaled += [symbol] * (merged.rescaled and merged.since is not None)
            if merged.since is not None:
                self.series.put_recent(symbol, merged.rows, merged.since)
            if merged.replaced is not None and self.shared:
                replaced[symbol] = corrections.with_more(replaced.get(symbol), merged.replaced, self.name)
            if rows["time"][-1] == merged.rows["time"][-1] or merged.rescaled:
                scales[symbol] = merged.scale
            if "adj_factor" in rows and rows["adj_factor"][-1] > 0:
                latest = rows["time"][-1], float(rows["adj_factor"][-1])
                factors[symbol] = (
                    latest if symbol not in factors or latest[0] >= factors[symbol][0] else factors[symbol]
                )
            self.seen[symbol] = origin, rows["date"][0], rows["date"][-1]
        conventions = replace(screened.conventions, layout=replace(raw.layout, borrowed=False))
        record = replace(
            record,
            conventions={**record.conventions, raw.layout.key: conventions},
            scales={symbol: scale for symbol, scale in scales.items() if scale != Scale()},
            factors=factors,
            waiting=self._still_waiting([*record.waiting, *screened.waiting]),
        )
        ledger = screened.ledger + Ledger.counting(outcomes) + Ledger.of(screened.symbols, screened.rows, found)
        return Layered(
            {**state.records, self.name: record},
            replaced,
            {**dict.fromkeys(delivered, screened.sessions.name), **state.calendars},
            screened.interval if delivered else state.interval,
            (*state.delivered, delivered),
            {**state.ledgers, self.name: state.ledgers[self.name] + ledger},
            (*state.rescaled, *rescaled),
        )

    def _merged(self, state: Layered, screened: Screened, raw: RawBars) -> Iterator[tuple[str, slice, Merged]]:
        record, settled = state.records[self.name], screened.conventions
        alike = [other for other in state.records.values() if raw.layout.key in other.conventions]
        faults = [*self.old_faults, *sum(state.ledgers.values(), screened.ledger).faults]
        waiting: dict[str, list[Event]] = {}
        for event in record.waiting:
            waiting.setdefault(event[0], []).append(event)
        summaries = self.series.summaries
        for run in runs(screened.rows["symbol"]):
            symbol = screened.symbols[screened.rows["symbol"][run.start]]
            rows = self._with_waiting(symbol, take(screened.rows, run), waiting.get(symbol, ()))
            others = [other.scales[symbol] for other in state.records.values() if symbol in other.scales]
            was_rate = symbol in summaries and summaries[symbol].first_nonpositive < OPEN
            background = Background(
                screened.sessions,
                traded=settled.basis == "traded",
                adjusted=settled.is_restated(rows) and symbol not in self.seen,
                scales=list(dict.fromkeys([record.scales.get(symbol, Scale()), *others, Scale()])),
                factor=next((other.factors[symbol] for other in (record, *alike) if symbol in other.factors), None),
                replaced=None if self.is_new else corrections.by_others(state.corrections.get(symbol), self.name),
                listed=raw.listed.get(symbol),
                trusted=levels.may_double(symbol, settled.series, rows),
                rate=was_rate or levels.is_rate(symbol, settled.series, rows),
                halts=partial(_halts, symbol, faults),
            )
            yield symbol, run, self._agreed(symbol, raw, self._merge(symbol, rows, background, len(raw.files)))

    def _merge(self, symbol: str, rows: Rows, background: Background, files: int) -> Merged:
        """Merge a symbol's rows with as few of its stored bars as give the same result as all of them."""
        if symbol not in self.series:
            return merge(None, rows, background)
        start = rows["date"][0]
        if background.factor and "adj_factor" in rows:
            start = min(start, background.factor[0].astype("M8[D]"))
        stored = self.series.recent(symbol, start)
        if files > 1 and not (background.rate or background.trusted) and _new_file_hides_a_split(stored, rows):
            return Merged(stored, held_back="no overlap")
        continued = bool(stored["date"][0] > self.series.spans[symbol][0])
        merged = merge(stored, rows, replace(background, continued=continued))
        if continued and merged.since is not None and need_earlier_splits(merged.rows):
            return merge(self.series[symbol], rows, background)
        return merged

    def _agreed(self, symbol: str, raw: RawBars, merged: Merged) -> Merged:
        """Refuse a correction of what the same source has just given in files with other headers."""
        if symbol in self.seen and merged.replaced is not None:
            earlier, first, last = self.seen[symbol]
            days = merged.replaced["time"].astype("M8[D]")
            if earlier.layout.key != raw.layout.key and ((first <= days) & (days <= last)).any():
                files = f"{some(earlier.files, 2)} and in {some(raw.files, 2)}"
                raise FeaturestoreError(
                    f"{symbol} has different bars for one time in {files}; "
                    "delete one of them, or give the newer file as a --source of its own."
                )
        return merged

    def _with_waiting(self, symbol: str, rows: Rows, events: Sequence[Event]) -> Rows:
        """Put the events that have waited for this symbol's next bar on it, unless the source gives them again."""
        for _, day, split, dividend in events:
            if symbol in self.first_dates and np.datetime64(day) < self.first_dates[symbol][0]:
                folds: list[tuple[str, Callable[..., float], float]]
                folds = [("split", np.multiply, split), ("dividend", np.add, dividend)]
                rows = rows | {
                    name: np.append(fold(rows[name][0], value), rows[name][1:])
                    for name, fold, value in folds
                    if name in rows
                }
        return rows

    def _still_waiting(self, events: list[Event]) -> tuple[Event, ...]:
        spans = self.series.spans
        latest = {event[:2]: event for event in events}
        return tuple(
            event for (symbol, day), event in sorted(latest.items()) if symbol in spans and str(spans[symbol][1]) < day
        )


def _halts(symbol: str, faults: Sequence[pd.DataFrame]) -> Array:
    days = [rows["date"][(rows["symbol"] == symbol) & (rows["fault"] == "halt")].to_numpy("M8[D]") for rows in faults]
    return np.concatenate([np.array([], "M8[D]"), *days])


def _new_file_hides_a_split(stored: Rows, rows: Rows) -> bool:
    """Whether the new bars begin with a file of their own, at a split's ratio from the last bar of the one before."""
    first = int(rows["time"].searchsorted(stored["time"][-1], side="right"))
    if not 0 < first < len(rows["time"]) or rows["file"][first] == rows["file"][first - 1]:
        return False
    previous = rows["close"][first - 1] / np.nan_to_num(rows["adjustment"][first], nan=1.0)
    return looks_rescaled(previous, rows["open"][first], rows["close"][first])
