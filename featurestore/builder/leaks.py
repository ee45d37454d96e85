"""`check leaks`: evidence that no column reads a later bar, or more earlier ones than it declares.

Each probe picks a cut, then either removes all that follows it or makes it wild, recomputes every column, and
demands the same values up to the cut. Lookups need no probe: a text or vector depends on its prompt alone.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.builder.jobs.crew import WORKERS
from featurestore.builder.jobs.workshop import FRAME_COLUMNS
from featurestore.builder.plugins.context import Context
from featurestore.builder.plugins.features import Frame
from featurestore.builder.plugins.stages import Pipeline, stored_values
from featurestore.errors import FeaturestoreError
from featurestore.locations import Location
from featurestore.market import members
from featurestore.market.members import MembershipInterval
from featurestore.market.raw import VALUES
from featurestore.numeric.arrays import Array, Rows, concat, runs, take
from featurestore.progress import SILENT, Progress
from featurestore.store.manifest import Column, Manifest, by_bucket
from featurestore.store.parts import distinct, read_bars, read_parts
from featurestore.store.versions import Store

EARLY_ROWS = (1, 9)
COSTLY_ROWS = 6


@dataclass(frozen=True)
class Leak:
    """`symbol` and `date` give the first row that differs."""

    table: str
    column: str
    symbol: str
    date: str
    how: str


@dataclass(frozen=True)
class LeakReport:
    version: str
    symbols: int
    columns: int
    probes: int
    leaks: tuple[Leak, ...]


def check_leaks(
    at: str | None = None,
    *,
    symbols: int = 100,
    cuts: int = 5,
    seed: int = 0,
    store: Location = None,
    cache: Location = None,
    progress: Progress = SILENT,
) -> LeakReport:
    """Probe every column on a seeded sample of `symbols` (0 for all), at `cuts` dates and early in each listing."""
    opened = Store.open(store, cache)
    manifest = opened.resolve(at)
    context = Context.of_version(opened, manifest, cache)
    if edited := [path for path, code in context.plugin_code.items() if manifest.files.get(path) != code]:
        raise FeaturestoreError(f"{edited[0]} has changed since {manifest.ref} was built; build again, then check.")
    pipelines = [stage for stage in context.stages(defining=True) if isinstance(stage, Pipeline)]
    spells, sectors = members.from_table(read_parts(opened, manifest.table("members").parts))
    names, bars = _sampled(opened, manifest, symbols, context.needed_symbols, seed)
    prober = _Prober(names, bars, spells, sectors, context, seed)
    plans = [(pipeline, list(prober.cuts(pipeline, cuts))) for pipeline in pipelines]
    with progress.stage("probes", len(plans)) as advance, ThreadPoolExecutor(WORKERS) as pool:
        found = []
        for leaks in pool.map(lambda plan: prober.probe(*plan), plans):
            found += leaks
            advance(1)
    columns = sum(len(pipeline.columns) for pipeline in pipelines)
    return LeakReport(manifest.ref, len(names), columns, 2 * max((len(c) for _, c in plans), default=0), tuple(found))


def _sampled(store: Store, manifest: Manifest, count: int, needed: set[str], seed: int) -> tuple[list[str], Rows]:
    """The bars of some symbols, read a bucket at a time."""
    parts = manifest.table("bars").parts
    everyone = distinct(store, parts, "symbol")["symbol"].to_pylist()
    names = sorted({*np.random.default_rng(seed).permutation(everyone)[: count or None].tolist(), *needed})
    series = {}
    for bucket in by_bucket(parts).values():
        symbols, rows = read_bars(store, bucket, FRAME_COLUMNS)
        for run in runs(rows["symbol"]):
            if (symbol := symbols[rows["symbol"][run.start]]) in names:
                series[symbol] = take(rows, np.arange(run.start, run.stop))
                series[symbol]["symbol"][:] = names.index(symbol)
    return names, concat([series[symbol] for symbol in names])


@dataclass(frozen=True)
class _Prober:
    symbols: list[str]
    bars: Rows
    spells: Sequence[MembershipInterval]
    sectors: dict[str, str]
    context: Context
    seed: int

    def frame(self, pipeline: Pipeline, bars: Rows, spells: Sequence[MembershipInterval] | None = None) -> Frame:
        """As a build would load it: naming only the symbols that have rows."""
        present, code = np.unique(bars["symbol"], return_inverse=True)
        known = (self.spells if spells is None else spells) if pipeline.scope == "date" else None
        return Frame(
            [self.symbols[index] for index in present],
            bars | {"symbol": code},
            self.context.feature,
            known,
            self.sectors,
        )

    def cuts(self, pipeline: Pipeline, count: int) -> Iterator[Array]:
        """Each cut, as a mask of the rows up to it. A back-fill shows only where the cut falls in its gap."""
        times = np.unique(self.bars["time"])
        spread = (np.arange(count) + np.random.default_rng(self.seed).uniform(0.1, 0.9, count)) / max(count, 1)
        early = EARLY_ROWS if pipeline.scope == "date" else ()
        for index in {*(spread * (len(times) - 1)).astype(int), *(row for row in early if row < len(times))}:
            yield self.bars["time"] <= times[index]
        if pipeline.scope == "symbol":
            odd = ~(self.bars["volume"] > 0) | (self.bars["high"] == self.bars["low"])
            for row in (*EARLY_ROWS, None):
                past = np.zeros(len(odd), bool)
                for run in runs(self.bars["symbol"]):
                    past[run][: 1 + (row or odd[run].argmax())] = True
                yield past

    def probe(self, pipeline: Pipeline, cuts: list[Array]) -> list[Leak]:
        rng = np.random.default_rng(self.seed)
        full = self.frame(pipeline, self.bars)
        costly = any(column.kind in ("image", "text") for column in pipeline.columns)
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
            spells = None
            if pipeline.scope == "date":  # A dataset built on that day would not hold the later members.
                spells = members.as_known_on(self.spells, self.bars["date"][past].max())
                joined = {spell[0] for spell in spells} | self.context.needed_symbols
                past = past & np.array([symbol in joined for symbol in self.symbols])[self.bars["symbol"]]
            if not past.any():
                continue
            kept = np.flatnonzero(past)
            picks = self._near_the_cut(kept, rng) if costly else np.arange(len(kept))
            cut = stored_values(pipeline, self.frame(pipeline, take(self.bars, past), spells), picks)
            wild = stored_values(pipeline, self.frame(pipeline, _corrupted(self.bars, ~past, rng)), kept[picks])
            for values, how in ((cut, "removed"), (wild, "corrupted")):
                compare(
                    kept[picks],
                    values,
                    pipeline.columns,
                    f"changes when later data is {how}",
                    pipeline.scope == "symbol",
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

    def _near_the_cut(self, kept: Array, rng: np.random.Generator) -> Array:
        picks = [
            np.append(rng.integers(run.start, run.stop, 2), np.arange(run.start, run.stop)[-COSTLY_ROWS:])
            for run in runs(self.bars["symbol"][kept])
        ]
        return np.unique(np.concatenate(picks))

    def _recent(self, pipeline: Pipeline, full: Frame, lookback: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Stretches of `lookback` + 1 rows with no missing value, and the last row of each."""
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
    wild = {name: bars[name].copy() for name in (*VALUES, "price_factor", "volume_factor")}
    level = np.exp(rng.normal(0, 2, which.sum()))
    for values in wild.values():
        values[which] *= level * rng.uniform(0.9, 1.1, len(level))
    return bars | wild


def _differs(truth: pa.Array, values: pa.Array, column: Column, exact: bool) -> Array:
    """Where not `exact`, a sum taken from another starting row or in another order may round differently."""
    if column.kind == "number":
        a, b = (array.to_numpy(zero_copy_only=False) for array in (truth, values))
        slack = 0 if exact else 1e-5 * (np.abs(a) + 0.1 * np.nanmean(np.abs(np.append(a, 0))))
        return ~((np.abs(a - b) <= slack) | (np.isnan(a) & np.isnan(b)))
    if pa.types.is_dictionary(truth.type):
        truth, values = truth.dictionary_decode(), values.dictionary_decode()
    same = pc.or_(pc.equal(truth, values).fill_null(False), pc.and_(truth.is_null(), values.is_null()))
    differs = ~same.to_numpy(zero_copy_only=False)
    return differs & (exact or differs.mean() > 0.1)
