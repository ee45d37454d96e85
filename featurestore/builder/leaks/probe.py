"""Probing one pipeline for leaks.

A probe picks a cut, then either removes all that follows it or makes it wild, computes every column again, and
demands the same values up to the cut.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.builder.jobs.job import equal_values
from featurestore.builder.jobs.stored import StoredColumns
from featurestore.builder.jobs.worker import WorkerContext
from featurestore.builder.leaks.sample import MAX_CALENDARS
from featurestore.builder.plugins.features import Frame
from featurestore.builder.plugins.stages import Pipeline, stored_values
from featurestore.market import members
from featurestore.market.members import MembershipInterval
from featurestore.market.raw import VALUES
from featurestore.market.timing import is_intraday
from featurestore.numeric.arrays import Array, Rows, runs, take
from featurestore.store.manifest import Column
from featurestore.store.parts import TIME

EARLY_ROWS = (1, 9)
COSTLY_ROWS = 6
LOOKS_AHEAD = "changes when later data is"


@dataclass(frozen=True)
class Leak:
    """A column that failed a probe, and `how`. `symbol` and `date` give the first row that differs."""

    table: str
    column: str
    symbol: str
    date: str
    how: str

    @property
    def looks_ahead(self) -> bool:
        """Whether it reads the future, rather than more of the past than it declares."""
        return "look-back" not in self.how


@dataclass(frozen=True)
class _KnownBy:
    """Stored tables, without the events that became known after a time."""

    stored: StoredColumns
    time: np.datetime64

    def take(self, table: str, column: str, positions: Array) -> pa.Array:
        return self.stored.take(table, column, positions)

    def events(self, table: str, columns: Sequence[str] | None, symbols: Sequence[str] | None) -> Iterator[pa.Table]:
        for rows in self.stored.events(table, columns, symbols):
            yield rows.filter(pc.less_equal(rows["known_at"], pa.array(np.array([self.time]), TIME)[0]))


@dataclass(frozen=True)
class Prober:
    """Probes pipelines on the bars of some symbols. Unless `exact`, a difference of rounding is let pass."""

    worker: WorkerContext
    symbols: list[str]
    bars: Rows
    seed: int = 0
    exact: bool = True

    @cached_property
    def stored(self) -> StoredColumns:
        return StoredColumns(self.worker.store, self.worker.draft, self.worker.draft.table("bars").parts)

    def frame(
        self,
        pipeline: Pipeline,
        bars: Rows,
        membership: Sequence[MembershipInterval] | None = None,
        until: np.datetime64 | None = None,
    ) -> Frame:
        """Make a frame as a build would load it, naming only the symbols that have rows."""
        present, code = np.unique(bars["symbol"], return_inverse=True)
        all_intervals, sectors = self.worker.universe
        return Frame(
            [self.symbols[index] for index in present],
            bars | {"symbol": code},
            self.worker.graph.names.feature,
            (all_intervals if membership is None else membership) if pipeline.scope == "date" else None,
            sectors,
            self.stored if until is None else _KnownBy(self.stored, until),
            self.worker.schedule,
        )

    def cuts(self, pipeline: Pipeline, count: int) -> Iterator[Array]:
        """Give each cut as a mask of the rows up to it. A back-fill shows only where the cut falls in its gap."""
        times = np.unique(self.bars["time"])
        spread = (np.arange(count) + np.random.default_rng(self.seed).uniform(0.1, 0.9, count)) / max(count, 1)
        early = EARLY_ROWS if pipeline.scope == "date" else ()
        chosen = times[[*(spread * (len(times) - 1)).astype(int), *(row for row in early if row < len(times))]]
        for time in np.union1d(chosen, self._between_closes()):
            yield self.bars["time"] <= time
        if pipeline.scope == "symbol":
            odd = ~(self.bars["volume"] > 0) | (self.bars["high"] == self.bars["low"])
            for row in (*EARLY_ROWS, None):
                past = np.zeros(len(odd), bool)
                for run in runs(self.bars["symbol"]):
                    past[run][: 1 + (row or odd[run].argmax())] = True
                yield past

    def probe(self, pipeline: Pipeline, cuts: list[Array]) -> list[Leak]:
        """Compute a pipeline with the rows after each cut removed, and made wild, and name the columns that change."""
        rng = np.random.default_rng(self.seed)
        full = self.frame(pipeline, self.bars)
        costly = any(column.kind in ("image", "text", "vector") for column in pipeline.columns)
        everything = None if costly else stored_values(pipeline, full, np.arange(len(full)))
        found: dict[str, tuple[np.datetime64, Leak]] = {}

        def compare(rows: Array, values: dict[str, pa.Array], columns: Sequence[Column], how: str, exact: bool) -> None:
            truth = (
                {c.name: everything[c.name].take(rows) for c in columns}
                if everything
                else stored_values(pipeline, full, rows)
            )
            for column in columns:
                wrong = rows[_differs(truth[column.name], values[column.name], column, exact)]
                if len(wrong):
                    row = wrong[self.bars["time"][wrong].argmin()]
                    symbol, date = self.symbols[self.bars["symbol"][row]], str(self.bars["date"][row])
                    leak = self.bars["time"][row], Leak(pipeline.table, column.name, symbol, date, how)
                    found[column.name] = min(found.get(column.name, leak), leak, key=lambda item: item[0])

        for past in cuts:
            membership = None
            if pipeline.scope == "date":  # A dataset built on that day would not hold the later members.
                membership = members.as_known_on(self.worker.universe[0], self.bars["date"][past].max())
                joined = {interval[0] for interval in membership} | self.worker.graph.requires.symbols
                past = past & np.array([symbol in joined for symbol in self.symbols])[self.bars["symbol"]]
            if not past.any():
                continue
            kept, until = np.flatnonzero(past), self.bars["time"][past].max()
            picks = self._near_the_cut(kept, rng) if costly else np.arange(len(kept))
            cut = stored_values(pipeline, self.frame(pipeline, take(self.bars, past), membership, until), picks)
            wild = stored_values(pipeline, self.frame(pipeline, _corrupted(self.bars, ~past, rng)), kept[picks])
            for values, how in ((cut, "removed"), (wild, "corrupted")):
                compare(
                    kept[picks],
                    values,
                    pipeline.columns,
                    f"{LOOKS_AHEAD} {how}",
                    self.exact and pipeline.scope == "symbol",
                )

        for lookback in {column.lookback for column in pipeline.columns if column.name not in found} - {None}:
            columns = [
                column for column in pipeline.columns if column.lookback == lookback and column.name not in found
            ]
            kept, lasts = self._recent(pipeline, full, lookback or 0, rng)
            if len(kept):
                values = stored_values(pipeline, self.frame(pipeline, take(self.bars, kept)), kept.searchsorted(lasts))
                compare(lasts, values, columns, f"reads more than its declared look-back of {lookback} bars", False)
        return [leak for _, leak in found.values()]

    def _between_closes(self) -> Array:
        """Find times at which one market has closed and another has not, on a date on which the most are open.

        A value that is matched to another calendar's by date, and not by time, changes at such a cut.
        """
        if is_intraday(self.worker.draft.market["interval"]):
            return self.bars["time"][:0]
        times, first = np.unique(self.bars["time"], return_index=True)
        dates, counts = np.unique(self.bars["date"][first], return_counts=True)
        busiest = dates[counts == counts.max()]
        return times[self.bars["date"][first] == busiest[len(busiest) * 3 // 4]][:-1][:MAX_CALENDARS]

    def _near_the_cut(self, kept: Array, rng: np.random.Generator) -> Array:
        picks = [
            np.append(rng.integers(run.start, run.stop, 2), np.arange(run.start, run.stop)[-COSTLY_ROWS:])
            for run in runs(self.bars["symbol"][kept])
        ]
        return np.unique(np.concatenate(picks))

    def _recent(self, pipeline: Pipeline, full: Frame, lookback: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Pick stretches of `lookback` + 1 rows with no missing value, and the last row of each."""
        times = np.unique(self.bars["time"])
        if pipeline.scope == "date":
            span = times[-(lookback + 1) :]
            recent = np.flatnonzero(self.bars["time"] >= span[0])
            # A symbol that was halted meanwhile reaches further back, and the others' ranks depend on it.
            kept = full.with_history(recent, lookback)[0]
            stretches = [recent[run] for run in runs(self.bars["symbol"][recent])]
            if all(
                len(rows) == len(span) or full.age[rows[0]] == 0 or self.bars["time"][rows[-1]] < span[-1]
                for rows in stretches
            ):
                kept = recent
            return kept, recent[self.bars["time"][recent] == span[-1]]
        ends = [
            rng.integers(run.start + lookback, run.stop) for run in full.listings if run.stop - run.start > lookback
        ]
        stretches = [np.arange(end - lookback, end + 1) for end in ends]
        stretches = [rows for rows in stretches if not np.isnan(self.bars["volume"][rows]).any()]
        return np.concatenate([np.zeros(0, int), *stretches]), np.array([rows[-1] for rows in stretches], int)


def _corrupted(bars: Rows, which: Array, rng: np.random.Generator) -> Rows:
    """Scale some rows' bars wildly, and give them the stored values of other rows."""
    wild = {name: bars[name].copy() for name in (*VALUES, "price_factor", "volume_factor")}
    level = np.exp(rng.normal(0, 2, which.sum()))
    for values in wild.values():
        values[which] *= level * rng.uniform(0.9, 1.1, len(level))
    position = bars["position"].copy()
    position[which] = rng.choice(position, which.sum())
    return bars | wild | {"position": position}


def _differs(truth: pa.Array, values: pa.Array, column: Column, exact: bool) -> Array:
    """Compare two columns. Unless `exact`, a sum taken from another starting row may round differently."""
    if column.kind == "vector" and not exact:
        rows = zip(truth.to_pylist(), values.to_pylist(), strict=True)
        return np.array([a != b and (None in (a, b) or not np.allclose(a, b, 1e-5, equal_nan=True)) for a, b in rows])
    if column.kind == "number":
        a, b = (array.to_numpy(zero_copy_only=False) for array in (truth, values))
        slack = 0 if exact else 1e-5 * (np.abs(a) + 0.1 * np.nanmean(np.abs(np.append(a, 0))))
        return ~((np.abs(a - b) <= slack) | (np.isnan(a) & np.isnan(b)))
    differs = ~equal_values(truth, values)
    return differs & (exact or differs.mean() > 0.1)
