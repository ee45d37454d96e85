"""The slow renderer: the same chart by mplfinance, reduced to the same palette."""

import threading

import numpy as np
import pandas as pd

from featurestore.plugin import Array, pack

from . import layout
from .layout import CANDLES, LEFT, PALETTE, PITCH, SIZE

MATPLOTLIB = threading.Lock()


def draw(series: tuple[Array, ...], rows: Array, scanlines: Array) -> None:
    for row, lines in zip(rows, scanlines, strict=True):
        window = pd.DataFrame(
            {name: values[row - CANDLES + 1 : row + 1] for name, values in zip(layout.SERIES, series, strict=True)}
        )
        with MATPLOTLIB:
            rgb = plot(window.fillna({"volume": 0.0}))
        distance = np.square(rgb[:, :, None].astype(int) - np.array(PALETTE)).sum(axis=-1)
        pack(distance.argmin(axis=-1).astype(np.uint8), lines)


def plot(window: pd.DataFrame) -> Array:
    """One chart as RGB [112, 112, 3]. The figure has no pyplot state, so it needs no screen."""
    import matplotlib
    import mplfinance
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    colour = ["#{:02x}{:02x}{:02x}".format(*rgb) for rgb in PALETTE]
    window = window.set_axis(pd.date_range("2000-01-01", periods=CANDLES))
    with matplotlib.rc_context({"lines.antialiased": False, "patch.antialiased": False}):
        figure = Figure(figsize=(SIZE / 72, SIZE / 72), dpi=72, facecolor=colour[layout.BACKGROUND])
        price, volume, rsi = (
            figure.add_axes((LEFT / SIZE, (SIZE - last - 0.5) / SIZE, CANDLES * PITCH / SIZE, (last - first) / SIZE))
            for first, last in (layout.PRICE_PANEL, layout.VOLUME_PANEL, layout.RSI_PANEL)
        )
        lines = [
            (price, "bb_upper_20", layout.BAND),
            (price, "bb_lower_20", layout.BAND),
            (price, "sma_20", layout.AVERAGE),
        ]
        lines.append((rsi, "rsi_14", layout.RSI))
        colours = mplfinance.make_marketcolors(
            up=colour[layout.RISE],
            down=colour[layout.FALL],
            edge="inherit",
            wick="inherit",
            volume=colour[layout.VOLUME],
            alpha=1.0,
        )
        mplfinance.plot(
            window,
            type="candle",
            ax=price,
            volume=volume if window["volume"].any() else False,
            addplot=[
                mplfinance.make_addplot(window[name], ax=axes, color=colour[ink], width=1) for axes, name, ink in lines
            ],
            style=mplfinance.make_mpf_style(marketcolors=colours),
            update_width_config={"candle_width": 0.6, "candle_linewidth": 1, "volume_width": 1, "volume_linewidth": 0},
        )
        prices = window.drop(columns=["volume", "rsi_14"]).to_numpy()
        margin = 1e-6 * prices.max()
        limits = (prices.min() - margin, prices.max() + margin), (0, window["volume"].max() or 1), (0, 100)
        for axes, limit in zip((price, volume, rsi), limits, strict=True):
            axes.set(xlim=(-0.5, CANDLES - 0.5), ylim=limit)
            axes.set_axis_off()
            for collection in axes.collections:
                collection.set_antialiased(False)
        canvas = FigureCanvasAgg(figure)
        canvas.draw()
    return np.asarray(canvas.buffer_rgba())[:, :, :3]
