"""Ten times the data, a thousand versions, a cluster and a bucket: the table of docs/scaling.md."""

import os
import shutil
import sys
from dataclasses import replace
from urllib.request import Request, urlopen

import featurestore as fs
from featurestore.store.task_cache import TaskCache
from featurestore.store.uses import keep_up

from .harness import FAST, TESTS, best, measured
from .reading import COLUMNS
from .simulated import write_bars

MEMORY = 3
SIZES = {"daily": (500, 3780, False), "minute": (50, 103, True)}
FORMULAS = ["--formula", "mom=cs_rank(ref(close, 21) / ref(close, 252))", "--formula", "z=mean(cs_zscore(rsi_14), 5)"]
EPOCH = f"""
import featurestore as fs
train, _ = fs.load('main').dataset({{'x': fs.Window({COLUMNS}, 30)}}, fs.Return(5)).split(test=0.05)
assert sum(len(batch['y']) for batch in train.batches(256, shuffle=True)) == len(train)
"""
SPEC = f"""
inputs.x = {{ type = "window", columns = {COLUMNS} }}
label = {{ type = "rank", horizon = 5 }}
split = {{ test = 0.2 }}
"""


def tenfold(bench):
    (bench.folder / "spec.toml").write_text(SPEC)
    for kind, (symbols, days, minutes) in SIZES.items():
        small, large = (_jobs(bench, count, days, minutes) for count in (symbols, 10 * symbols))
        for job, (seconds, memory) in large.items():
            growth = seconds / small[job][0]
            missed = ", missed" * (growth > 12 or memory > MEMORY)
            cells = (f"{seconds:.1f} s, {memory:.2f} GB", f"a tenth: {small[job][0]:.1f} s, {small[job][1]:.2f} GB")
            bench.add(f"{job}, {kind} bars", *cells, f"{growth:.1f}x", f"at most 12x and {MEMORY} GB{missed}")


def _jobs(bench, symbols, days, minutes):
    source, store = write_bars(bench.folder / "scaled.parquet", symbols, days, minutes), bench.folder / "scaled"
    with bench.using(store):
        flags = "--name", "main", "--universe", "all", "--source", source
        found = {"Build indicators and graphs": bench.command("build", *flags, "--pipelines", "indicators,visibility")}
        found["Add two cross-sectional formulas"] = bench.command("build", "--no-fetch", *FORMULAS)
        found["A shuffled epoch of 30 x 8 windows"] = measured([sys.executable, "-c", EPOCH])
        found["`materialize`, with a rank label"] = bench.command(
            "materialize", bench.folder / "spec.toml", "--out", store / "export"
        )
        recent = fs.load().sql("SELECT DISTINCT date FROM bars ORDER BY 1").date.iloc[-days // 5].date()
        found["Charts of the last fifth"] = bench.command(
            "build", "--from", "main@1", "--name", "charts", "--start", recent, "--pipelines", "charts"
        )
    shutil.rmtree(store)
    return found


def versions(bench):
    """Each version after the first has new parts for its open period, as a nightly append gives."""
    timings = []
    for count in (10, 1000):
        with bench.using(store := bench.folder / f"history-{count}"):
            bench.build("indicators,visibility")
            _append_versions(fs.load(), count)
            commands = {"`info`": ["info"], "`log`": ["log"], "`gc`": ["gc"], "`gc --apply`": ["gc", "--apply"]}
            timings.append({job: min(bench.command(*words)[0] for _ in range(5)) for job, words in commands.items()})
            timings[-1]["`fs.load`"] = best(fs.load, 20)
            timings[-1]["`gc --keep`, expiring one"] = min(
                bench.command("gc", "--keep", count - less, "--apply")[0] for less in (1, 2, 3)
            )
        shutil.rmtree(store)
    for job, few in timings[0].items():
        growth = (many := timings[1][job]) / few
        cells = f"{many * 1000:.1f} ms", f"10 versions: {few * 1000:.1f} ms", f"{growth:.1f}x"
        bench.add(f"{job}, 1,000 versions", *cells, "at most 2x" + ", missed" * (growth > 2))


def _append_versions(first, count):
    store, newest = first.store, first.manifest.table("bars").parts[-1].period

    def renewed(part):
        if part.period != newest:
            return part
        part = replace(part, path=part.path.replace(part.hash, name := os.urandom(16).hex()), bytes=0)
        store.files.write(part.path, b"", durable=False)
        TaskCache(store).record(name, [part])
        return part

    for version in range(2, count + 1):
        tables = {name: replace(t, parts=tuple(map(renewed, t.parts))) for name, t in first.manifest.tables.items()}
        store.commit(replace(first.manifest, version=version, tables=tables))
        keep_up(store, first.name, version)


def elsewhere(bench):
    """On one machine these show what the cluster and the bucket cost, and not what more machines gain."""
    from distributed import LocalCluster

    sys.path.insert(0, str(TESTS))
    from support import s3

    def timed(store, *flags):
        with bench.using(store):
            seconds = bench.build(FAST, *flags)[0]
            return seconds, {part.path for part in fs.load().manifest.parts()}

    local, expected = timed(bench.folder / "threads")
    shutil.rmtree(bench.folder / "threads")

    def add(job, seconds, parts):
        assert parts == expected
        bench.add(job, f"{seconds:.1f} s", f"threads and a folder: {local:.1f} s", f"{seconds / local:.1f}x", "")

    for workers in (1, 2):
        with LocalCluster(
            host="127.0.0.1", processes=True, dashboard_address=None, n_workers=workers, threads_per_worker=1
        ) as cluster:
            found = timed(bench.folder / "dask", "--scheduler", cluster.scheduler_address)
        add(f"Build on Dask, {workers} of its workers with a thread each", *found)
        shutil.rmtree(bench.folder / "dask")
    with s3.server() as url, bench.environment(s3.environment(url)):
        urlopen(Request(f"{url}/bench", method="PUT")).close()
        add("Build into moto's S3 server", *timed("s3://bench/store"))
        query = "SELECT avg(rsi_14) FROM indicators WHERE date >= '2023-01-01'"
        bench.add(
            "There: `sql`, a column since 2023",
            f"{bench.command('sql', query, '--store', 's3://bench/store')[0]:.1f} s",
            "",
            "",
            "",
        )
        bench.add(
            "There: nothing to do", f"{bench.command('build', '--store', 's3://bench/store')[0]:.1f} s", "", "", ""
        )
