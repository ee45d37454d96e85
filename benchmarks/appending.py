"""The nightly append: beside ArcticDB, on ten times the history, and after a year of nights."""

import shutil
import time
from itertools import pairwise

import pandas as pd

import featurestore as fs
from featurestore.store.manifest import KEYS

from .harness import FAST, best, size
from .simulated import write_bars

NIGHTS = 3  # Timed as a command, and as many again in one process


def _nightly_files(bench, source, count):
    """Write a file for each of the last days, with the day before it. Also give the last day before them all."""
    bars = pd.read_parquet(source)
    dates = pd.to_datetime(bars.date).dt.normalize()
    days, paths = sorted(dates.unique())[-count - 1 :], []
    for previous, day in pairwise(days):
        paths.append(bench.folder / f"night-{day.date()}.parquet")
        bars[dates.between(previous, day)].to_parquet(paths[-1], index=False)
    return days[0].date(), paths


def _time_appends(bench, files):
    """Give the least seconds of an append as a command, and of one that follows another in this process."""
    first = fs.load().version
    command = min(bench.command("build", "--source", path)[0] for path in files[:NIGHTS])
    again = [best(lambda path=path: fs.build(source=path), 1) for path in files[NIGHTS:]]
    assert fs.load().version == first + len(files)
    return command, min(again[1:])


def append(bench):
    """We read a file, check it, and compute three tables. ArcticDB is handed 54 ready columns, split by symbol."""
    end, files = _nightly_files(bench, bench.source, 2 * NIGHTS + 1)
    bench.command("build", "--universe", "demo", "--pipelines", FAST, "--store", bench.folder / "warm")
    with bench.using(store := bench.folder / "appended"):
        full = bench.build(FAST, "--end", end)[0]
        before = size(store)
        whole_file = bench.command("build", "--end", files[0].stem.removeprefix("night-"))[0]
        command, again = _time_appends(bench, files[1:])
        grown, snapshot = (size(store) - before) / len(files), fs.load()
        columns = [column.name for column in snapshot.manifest.table("indicators").columns][:54]
        ready = snapshot.sql(f"SELECT {', '.join([*KEYS[:2], *columns])} FROM indicators ORDER BY symbol, time")
        ready.to_parquet(bench.folder / "ready.parquet")
    shutil.rmtree(store)
    bench.limit("Append a day, from a file of the last days", command, full / 12, "s", f"a full build: {full:.1f} s")
    bench.limit("Append a day, from the whole file", whole_file, full / 12, "s")
    bench.limit("An append's disk", grown / 1e6, 20, "MB")
    if theirs := bench.peer("arctic", "arctic_append.py", bench.folder / "ready.parquet", 2 * NIGHTS):
        way, seconds = min(((way, min(times)) for way, times in theirs.items()), key=lambda found: found[1])
        bench.compare("Appends, as a command", 1 / command, f"ArcticDB, {way}", 1 / seconds, 1)
        bench.compare("Appends, by a later `fs.build` in one process", 1 / again, f"ArcticDB, {way}", 1 / seconds, 2)


def long_history(bench):
    """Minute bars of 50 symbols. The second case has 16 times the buckets, and no charts to add to both times."""
    formulas = {"trend": "ema(close, 30) / close", "ranked": "mean(cs_rank(close / ref(close, 5)), 10)"}
    cases = {
        "indicators, graphs and charts": (10, {"pipelines": FAST}),
        "indicators, graphs and formulas": (40, {"pipelines": "indicators,visibility", "formulas": formulas}),
    }
    for tables, (days, settings) in cases.items():
        (*short, few), (*long, many) = (_append_to(bench, count, settings) for count in (days, 10 * days))
        for way, before, after in zip(("a command", "in one process"), short, long, strict=True):
            growth = after / before
            job, verdict = f"Append a day to {many:,} minute bars: {tables}; {way}", ", missed" * (growth > 1.5)
            bench.add(job, f"{after:.2f} s", f"to {few:,}: {before:.2f} s", f"{growth:.2f}x", f"at most 1.5x{verdict}")


def _append_to(bench, days, settings):
    source = write_bars(bench.folder / "minutes.parquet", 50, days + 2 * NIGHTS, minutes=True)
    end, files = _nightly_files(bench, source, 2 * NIGHTS)
    with bench.using(store := bench.folder / "minutes"):
        rows = fs.build(source=source, end=end, **settings).manifest.table("bars").rows
        found = *_time_appends(bench, files), rows
    shutil.rmtree(store)
    return found


def nights(bench, count=250):
    """A store that grew a night at a time, beside one that was built at once."""
    source = write_bars(bench.folder / "few.parquet", 30, 2500)
    end, files = _nightly_files(bench, source, count)
    grown, at_once = bench.folder / "grown", bench.folder / "at-once"
    fs.build(source=source, end=end, pipelines=FAST, store=grown)
    started = time.perf_counter()
    for path in files:
        fs.build(source=path, store=grown)
        path.unlink()
    bench.add(f"{count} appends in one process, 30 symbols", f"{time.perf_counter() - started:.1f} s", "", "", "")
    fs.build(source=source, pipelines=FAST, store=at_once)
    assert [*fs.load(store=grown).manifest.parts()] == [*fs.load(store=at_once).manifest.parts()]

    def read(store):
        snapshot = fs.load(store=store)
        return snapshot.read(["S00000"], ["close", "rsi_14"]), snapshot.sql("SELECT avg(rsi_14) FROM indicators")

    after, fresh = (best(lambda store=store: read(store), 10) for store in (grown, at_once))
    bench.limit("After them: open, read a symbol, scan a column", 1e3 * after, 1.1e3 * fresh, "ms", "1.1x one build's")
    fs.gc(keep=1, apply=True, store=grown)
    bench.limit("After them and `gc --keep 1`: the store", size(grown) / 1e6, 1.2e-6 * size(at_once), "MB", "1.2x")
