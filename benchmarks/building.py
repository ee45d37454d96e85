"""The first build, and the commands that have nothing to compute."""

import shutil
import sys

import pandas as pd

import featurestore as fs

from .harness import FAST, measured, size
from .images import chart_series, pillow_rate


def build(bench):
    bars = pd.read_parquet(bench.source)
    store = ("--store", bench.folder / "timed")
    bench.command(
        "build", "--universe", "demo", "--pipelines", FAST, "--store", bench.folder / "warm"
    )  # compiles the kernels
    seconds, memory = bench.build(FAST, *store)
    rows, disk = fs.load(store=store[1]).manifest.table("bars").rows, size(store[1])
    bench.compare(
        f"Build indicators, graphs and charts, {rows:,} rows, {seconds:.1f} s",
        rows / seconds,
        "Pillow's charts alone",
        pillow_rate(*chart_series(bars)),
        18,
    )
    bench.limit("That build's memory", memory, 1.5, "GB")
    bench.limit("That build's disk", disk / 1e9, 2.3, "GB")
    bench.limit("Nothing to do", min(bench.command("build", *store)[0] for _ in range(3)), seconds / 50, "s")
    shutil.rmtree(store[1])
    bench.limit(
        "`check leaks`, all five pipelines", bench.command("check", "leaks", bench.snapshot.name)[0], seconds, "s"
    )


def first_run(bench):
    """The demo with no compiled kernel, and again with them. Its encoder is downloaded, but its cache is empty."""

    def demo(name):
        places = "--store", bench.folder / name, "--cache", bench.folder / f"{name}-cache"
        return bench.command("build", "--universe", "demo", *places)[0]

    demo("downloaded")
    with bench.environment({"NUMBA_CACHE_DIR": str(bench.folder / "kernels")}):
        first, later = demo("first"), demo("later")
    bench.add("The demo, as the first build after an install", f"{first:.1f} s", f"compiled: {later:.1f} s", "", "")


def commands(bench):
    name = bench.snapshot.name
    floor = min(measured([sys.executable, "-c", "import typer, rich.console"])[0] for _ in range(5))
    for arguments in (["--help"], ["log", name], ["info", name]):
        seconds = min(bench.command(*arguments)[0] for _ in range(5))
        bench.limit(f"`{arguments[0]}`", seconds, 3 * floor, "s", f"importing Typer and Rich: {floor:.2f} s")
