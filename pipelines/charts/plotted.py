"""The slow renderer: the same layout drawn by mplfinance, and reduced to the same palette."""

import threading
from typing import Any

import numpy as np
import pandas as pd

from featurestore.plugin import Array, pack

from .layout import BARS, CANDLES, LINE, OHLC, Axis, Layout

MATPLOTLIB = threading.Lock()
TYPES = {LINE: "line", CANDLES: "candle", OHLC: "ohlc"}


class Plotter:
    """Draws one layout, and is called as a `Rasteriser` is."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._palette = layout, np.array(layout.format.palette)

    def scanlines(self, series: Array, rows: Array, out: Array) -> None:
        """Fill `out` with each chart's PNG scanlines, as `Format.render` asks."""
        for row, lines in zip(rows, out, strict=True):
            indices = self._indices(series, row)
            pack(np.pad(indices, ((0, 0), (0, indices.shape[1] % 2))), lines)

    def pixels(self, series: Array, rows: Array) -> Array:
        """Draw charts as uint8 of shape (rows, channels, height, width)."""
        form = self._layout.format
        out = np.empty((len(rows), form.channels, form.height, form.width), np.uint8)
        for row, planes in zip(rows, out, strict=True):
            planes[:] = self._palette.T[: form.channels, self._indices(series, row)]
        return out

    def _indices(self, series: Array, row: int) -> Array:
        with MATPLOTLIB:
            rgb = plot(self._layout, series[:, row - self._layout.window + 1 : row + 1])
        return np.square(rgb[:, :, None].astype(int) - self._palette).sum(axis=-1).argmin(axis=-1).astype(np.uint8)


def plot(layout: Layout, window: Array) -> Array:
    """Draw one window (series, bars) as RGB (height, width, 3). The figure has no pyplot state, so needs no screen."""
    import matplotlib
    import mplfinance
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    height, width = layout.format.height, layout.format.width
    colour = ["#{:02x}{:02x}{:02x}".format(*rgb) for rgb in layout.format.palette]
    bars = pd.DataFrame(
        np.broadcast_to(window[: layout.prices], (4, layout.window)).T,
        pd.date_range("2000-01-01", periods=layout.window),
        ["open", "high", "low", "close"],
    )
    price_mark = next(mark for mark in layout.marks if mark.series == 0)
    colours = mplfinance.make_marketcolors(
        up=colour[price_mark.colour], down=colour[price_mark.falling_colour], inherit=True, alpha=1.0
    )
    with matplotlib.rc_context({"lines.antialiased": False, "patch.antialiased": False}):
        # Matplotlib rounds a figure's size down, so a hair is added.
        figure = Figure(figsize=((width + 1e-6) / 72, (height + 1e-6) / 72), dpi=72, facecolor=colour[0])
        left, across = layout.left / width, layout.window * layout.pitch / width
        panels = [
            figure.add_axes((left, (height - last - 0.5) / height, across, (last - first) / height))
            for first, last, *_ in layout.axes
        ]
        others = [
            mplfinance.make_addplot(
                window[mark.series],
                ax=panels[layout.axis_of[mark.series]],
                color=colour[mark.colour],
                type="bar" if mark.kind == BARS else "line",
                width=1 / layout.pitch if mark.kind == BARS and layout.style == OHLC else 1,
            )
            for mark in layout.marks
            if mark is not price_mark and not np.isnan(window[mark.series]).all()
        ]
        widths: dict[str, Any] = {"candle_width": 0.6, "candle_linewidth": 1, "ohlc_linewidth": 1, "line_width": 1}
        mplfinance.plot(
            bars,
            type=TYPES[layout.style],
            ax=panels[0],
            addplot=others,
            linecolor=colour[price_mark.colour],
            style=mplfinance.make_mpf_style(marketcolors=colours),
            update_width_config=widths,
            warn_too_much_data=layout.window + 1,
        )
        for number, (axes, axis) in enumerate(zip(panels, layout.axes, strict=True)):
            axes.set(xlim=(-0.5, layout.window - 0.5), ylim=_limits(axis, window[np.equal(layout.axis_of, number)]))
            axes.set_axis_off()
            for collection in axes.collections:
                collection.set_antialiased(False)
        canvas = FigureCanvasAgg(figure)
        canvas.draw()
    return np.asarray(canvas.buffer_rgba())[:, :, :3]


def _limits(axis: Axis, values: Array) -> tuple[float, float]:
    known = values[~np.isnan(values) & (not axis.fixed)]
    low, high = known.min(initial=axis.low), known.max(initial=axis.high)
    margin = 1e-6 * abs(high) or 1
    return (low - margin, high + margin) if low <= high else (0, 1)
