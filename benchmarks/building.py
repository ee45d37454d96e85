"""Charts, graphs, the build and its updates."""

import io
import itertools
import shutil
import sys

import numpy as np
import pandas as pd
import talib
from PIL import Image, ImageDraw
from ts2vg import NaturalVG

import featurestore as fs
from featurestore.pipelines.charts import layout, plotted, raster
from featurestore.pipelines.visibility.masks import visibility_masks

from .harness import FAST, best, measured, size


def chart_series(bars):
    bars = bars[bars.symbol == bars.symbol.iloc[len(bars) // 2]][:3600]
    opened, high, low, close, volume = (bars[name].to_numpy(float, copy=True) for name in layout.SERIES[:5])
    upper, average, lower = talib.BBANDS(close, 20)
    return opened, high, low, close, volume, average, upper, lower, talib.RSI(close)


def pillow_chart(series, row):
    """The same chart by ImageDraw, saved at Pillow's fastest setting that compresses."""
    opened, high, low, close, volume, average, upper, lower, rsi = (values[row - 29 : row + 1] for values in series)
    image = Image.new("P", (112, 112))
    image.putpalette([value for colour in layout.PALETTE for value in colour])
    draw, bottom, top = ImageDraw.Draw(image), min(low.min(), lower.min()), max(high.max(), upper.max())
    o, h, lo, c, a, u, d = (
        (66 - (values - bottom) / (top - bottom) * 66).tolist()
        for values in (opened, high, low, close, average, upper, lower)
    )
    xs, bars = range(12, 102, 3), (88 - volume / volume.max() * 20).tolist()
    for x, one, other, highest, lowest, traded in zip(xs, o, c, h, lo, bars, strict=True):
        colour = layout.RISE if other <= one else layout.FALL
        draw.line((x, highest, x, lowest), colour)
        draw.rectangle((x - 1, min(one, other), x + 1, max(one, other)), colour)
        draw.rectangle((x - 1, traded, x + 1, 88), layout.VOLUME)
    for ys, colour in (
        (u, layout.BAND),
        (d, layout.BAND),
        (a, layout.AVERAGE),
        ((111 - rsi * 0.21).tolist(), layout.RSI),
    ):
        draw.line(list(zip(xs, ys, strict=True)), colour)
    image.save(png := io.BytesIO(), "PNG", compress_level=1)
    return png.getvalue()


def pillow_rate(series):
    rows = range(48, len(series[0]))
    return len(rows) / best(lambda: [pillow_chart(series, row) for row in rows])


def chart_rate(series, draw, count=None):
    rows = np.arange(48, len(series[0]))[:count]
    return len(rows) / best(
        lambda: layout.FORMAT.render(lambda some, lines: draw(series, some, lines), rows, rows > 0), 5
    )


def chart_rates(series):
    return chart_rate(series, raster.draw), pillow_rate(series)


def charts(bench):
    ours, pillow = chart_rates(series := chart_series(pd.read_parquet(bench.source)))
    bench.compare("Chart to PNG, one core", ours, "Pillow", pillow, 12)
    bench.compare("Chart to PNG, one core", ours, "mplfinance", chart_rate(series, plotted.draw, 10), 3000)


def graph_rates(close):
    theirs = 5000 / best(lambda: [NaturalVG().build(close[start : start + 30]).edges for start in range(5000)])
    return len(close) / best(lambda: visibility_masks(close)), theirs


def graphs(bench):
    ours, theirs = graph_rates(pd.read_parquet(bench.source, columns=["close"]).close.to_numpy(copy=True))
    bench.compare("Visibility graphs of 30 bars, one core", ours, "ts2vg", theirs, 500)


def build(bench):
    bars = pd.read_parquet(bench.source)
    days = sorted(bars.date.unique())[-4:]
    store = ("--store", bench.folder / "timed")
    bench.command(
        "build", "--universe", "demo", "--pipelines", FAST, "--store", bench.folder / "warm"
    )  # compiles the kernels
    seconds, memory = bench.build(FAST, *store, "--end", days[0])
    rows, disk = fs.load(store=store[1]).manifest.table("bars").rows, size(store[1])
    bench.compare(
        f"Build indicators, graphs and charts, {rows:,} rows, {seconds:.1f} s",
        rows / seconds,
        "Pillow's charts alone",
        pillow_rate(chart_series(bars)),
        18,
    )
    bench.limit("That build's memory", memory, 1.5, "GB")
    bench.limit("That build's disk", disk / 1e9, 2.3, "GB")
    bench.limit(
        "Append a day, from the whole file", bench.command("build", *store, "--end", days[1])[0], seconds / 12, "s"
    )
    before, times = size(store[1]), []
    for previous, day in itertools.pairwise(days[1:]):
        bars[bars.date.isin([previous, day])].to_parquet(bench.folder / "day.parquet")
        times.append(bench.command("build", *store, "--source", bench.folder / "day.parquet")[0])
    assert [entry.change.split()[0][0] for entry in fs.log(store=store[1])] == [
        "+",
        "+",
        "+",
        "f",
    ]  # Each one added bars.
    bench.limit("Append a day, from a file of the last days", min(times), seconds / 12, "s")
    bench.limit("An append's disk", (size(store[1]) - before) / 2e6, 20, "MB")
    bench.command("build", *store, "--source", bench.source)
    bench.limit("Nothing to do", min(bench.command("build", *store)[0] for _ in range(3)), seconds / 50, "s")
    shutil.rmtree(store[1])
    bench.limit(
        "`check leaks`, all five pipelines", bench.command("check", "leaks", bench.snapshot.name)[0], seconds, "s"
    )


def commands(bench):
    name = bench.snapshot.name
    floor = min(measured([sys.executable, "-c", "import typer, rich.console"])[0] for _ in range(5))
    for arguments in (["--help"], ["log", name], ["info", name]):
        seconds = min(bench.command(*arguments)[0] for _ in range(5))
        bench.limit(f"`{arguments[0]}`", seconds, 3 * floor, "s", f"importing Typer and Rich: {floor:.2f} s")
