"""Charts of any layout, fields and graphs."""

import io
import subprocess
import sys

import numpy as np
import pandas as pd
import talib
from PIL import Image, ImageDraw
from ts2vg import HorizontalVG, NaturalVG

import featurestore as fs
from featurestore.pipelines.charts.drawing import Drawing
from featurestore.pipelines.charts.layout import BARS, CANDLES, LINE, OHLC
from featurestore.pipelines.charts.options import ChartOptions
from featurestore.pipelines.fields.matrices import FieldOptions, matrices
from featurestore.pipelines.visibility.masks import visibility_masks

from .harness import best

BIG = {"size": 224, "window": 60}
EPOCH = f"""
import itertools, featurestore as fs
train, _ = fs.load('memory').dataset({{'x': fs.Chart(**{BIG})}}, fs.Return(5)).split(test=0.05)
sum(len(batch['y']) for batch in itertools.islice(train.batches(256, shuffle=True), 200))
print(int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]) * 1024 / 1e9)
"""


def random_layouts(seed, count):
    """Layouts that the rasteriser was not tuned to."""
    rng = np.random.default_rng(seed)
    for number in range(count):
        height, width = rng.integers(48, 320, 2).tolist()
        yield {
            "size": (height, width),
            "window": width // int(rng.integers(2, 9)),
            "style": ("candles", "ohlc", "line")[number % 3],
            "grey": bool(rng.integers(2)),
            "overlays": ["sma_20", "bb_upper_20", "bb_lower_20"][: rng.integers(4)],
            "panels": ["volume", "rsi_14"][: rng.integers(3)],
        }


def chart_series(bars, **options):
    """A drawing, and its series for one symbol."""
    bars = bars[bars.symbol == bars.symbol.iloc[len(bars) // 2]][:3600]
    values = {name: bars[name].to_numpy(float, copy=True) for name in ("open", "high", "low", "close", "volume")}
    values["bb_upper_20"], values["sma_20"], values["bb_lower_20"] = talib.BBANDS(values["close"], 20)
    values["rsi_14"] = talib.RSI(values["close"])
    units = {"volume": "shares", "rsi_14": "none"}
    drawing = Drawing(
        ChartOptions(**options), lambda name: fs.Feature(name, "", None, unit=units.get(name, "price"), lookback=19)
    )
    return drawing, np.array([values[feature.name] for feature in drawing.layout.features])


def pillow_chart(layout, series, row):
    """The same chart by ImageDraw, saved at Pillow's fastest setting that compresses."""
    window, ys = series[:, row - layout.window + 1 : row + 1], [None] * len(series)
    for number, axis in enumerate(layout.axes):
        own = [at for at, which in enumerate(layout.axis_of) if which == number]
        values = window[own[0] : own[-1] + 1]
        low, high = axis[2:4] if axis.fixed else (min(values.min(), axis.low), max(values.max(), axis.high))
        scale = (axis.last_row - axis.first_row) / (high - low or 1)
        ys[own[0] : own[-1] + 1] = (axis.last_row - (values - low) * scale).tolist()
    image = Image.new("P", (layout.format.width, layout.format.height))
    image.putpalette([value for colour in layout.format.palette for value in colour])
    draw, side = ImageDraw.Draw(image), max((layout.pitch - 2) // 2, 1)
    xs = range(layout.left + (layout.pitch - 1) // 2, layout.left + layout.window * layout.pitch, layout.pitch)
    for kind, number, ink, falling in layout.marks:
        if kind == LINE:
            draw.line(list(zip(xs, ys[number], strict=True)), ink)
        elif kind == BARS:
            bottom, half = layout.axes[layout.axis_of[number]].last_row, side * (layout.style != OHLC)
            for x, y in zip(xs, ys[number], strict=True):
                draw.rectangle((x - half, y, x + half, bottom), ink)
        else:
            for x, opened, high, low, closed in zip(xs, *ys[:4], strict=True):
                colour = ink if closed <= opened else falling
                draw.line((x, high, x, low), colour)
                if kind == CANDLES:
                    draw.rectangle((x - side, min(opened, closed), x + side, max(opened, closed)), colour)
                else:
                    draw.line((x - side, opened, x, opened, x, closed, x + side, closed), colour)
    image.save(png := io.BytesIO(), "PNG", compress_level=1)
    return png.getvalue()


def pillow_rate(drawing, series):
    rows = range(drawing.layout.warm_up, series.shape[1], 4)
    return len(rows) / best(lambda: [pillow_chart(drawing.layout, series, row) for row in rows])


def chart_rate(drawing, series, count=None):
    rows = np.arange(drawing.layout.warm_up, series.shape[1])[:count]
    return len(rows) / best(lambda: drawing.files(series, rows, rows > 0), 5)


def chart_rates(bars, **options):
    return chart_rate(*(chart := chart_series(bars, **options))), pillow_rate(*chart)


def charts(bench):
    ours, pillow = chart_rates(bars := pd.read_parquet(bench.source))
    bench.compare("Chart to PNG, one core", ours, "Pillow", pillow, 12)
    slow = chart_rate(*chart_series(bars, renderer="mplfinance"), 10)
    bench.compare("Chart to PNG, one core", ours, "mplfinance", slow, 3000)
    for options in (BIG, *random_layouts(seed=2027, count=6)):
        layout, (ours, pillow) = chart_series(bars, **options)[0].layout, chart_rates(bars, **options)
        job = f"{layout.format.height}x{layout.format.width}, {layout.window} bars as {options.get('style', 'candles')}"
        bench.compare(f"Chart to PNG, {job}", ours, "Pillow", pillow, 12)


def drawn_charts(bench):
    bars = pd.read_parquet(bench.source)
    bars = bars[bars.symbol.isin(bars.symbol.unique()[:12])]
    tables = {"small": {"pipeline": "charts"}, "big": {"pipeline": "charts", **BIG}}
    snapshot = fs.build(name="drawn", source=bars, universe="all", pipelines=[], tables=tables)

    def rate(chart):
        dataset = snapshot.dataset({"x": chart})
        return len(dataset) / best(lambda: [len(batch["x"]) for batch in dataset.batches(256, shuffle=True)])

    for name, options in (("small", {"size": 112}), ("big", BIG)):
        job = f"Shuffled charts of {options['size']} pixels, drawn on demand"
        bench.compare(job, rate(fs.Chart(**options)), "stored", rate(fs.Chart(name)), 1)
    bench.command("build", *bench.flags, "--name", "memory", "--pipelines", "")
    peak = float(subprocess.run([sys.executable, "-c", EPOCH], stdout=subprocess.PIPE, check=True).stdout)
    bench.limit("Peak memory, drawing 224x224 charts of every bar on demand", peak, 2, "GB")


def big_charts(bench):
    recipe = bench.folder / "big.toml"
    recipe.write_text('pipelines = ["charts"]\n[charts]\nsize = 224\nwindow = 60\n')
    seconds, memory = bench.command("build", recipe, *bench.flags, "--name", "big")
    bench.limit(f"Peak memory, storing 224x224 charts of every bar, in {seconds:.0f} s", memory, 2, "GB")


def fields(bench):
    from pyts.image import GramianAngularField, MarkovTransitionField, RecurrencePlot

    close = pd.read_parquet(bench.source, columns=["close"]).close.to_numpy(float)[:30_000]
    batches = np.random.default_rng(0).permutation(np.arange(29, len(close)))[: 100 * 256].reshape(-1, 256)
    windows, factors = np.lib.stride_tricks.sliding_window_view(close, 30), np.ones((1, len(close)))
    for kind, name, peer, target in (
        ("gasf", "Gramian fields", GramianAngularField(), 3),
        ("mtf", "Markov transition fields", MarkovTransitionField(), None),
        ("recurrence", "Recurrence plots", RecurrencePlot(), None),
    ):
        options = FieldOptions(kind=kind)
        ours = best(lambda o=options: [len(matrices(o, close[None], factors, rows)) for rows in batches])
        theirs = best(lambda p=peer: [len(p.transform(windows[rows - 29])) for rows in batches])
        job = f"{name}, 30 x 30, 256 at a time, one core"
        bench.compare(job, batches.size / ours, "pyts", batches.size / theirs, target)


def graph_rates(close, kind="natural"):
    peer = NaturalVG if kind == "natural" else HorizontalVG
    theirs = 5000 / best(lambda: [peer().build(close[start : start + 30]).edges for start in range(5000)])
    return len(close) / best(lambda: visibility_masks(close, kind=kind)), theirs


def graphs(bench):
    close = pd.read_parquet(bench.source, columns=["close"]).close.to_numpy(copy=True)
    for kind, name in (("natural", "Visibility"), ("horizontal", "Horizontal visibility")):
        ours, theirs = graph_rates(close, kind)
        bench.compare(f"{name} graphs of 30 bars, one core", ours, "ts2vg", theirs, 500)
