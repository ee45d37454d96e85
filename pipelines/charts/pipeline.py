"""The `charts` table."""

from typing import Literal

import pyarrow as pa

from featurestore.plugin import Array, Column, Context, Frame, Options, Pipeline

from . import plotted, raster
from .layout import CANDLES, FORMAT, SERIES

WARM_UP = CANDLES - 1 + 19  # The first candle needs its 20-bar average too.


class ChartOptions(Options):
    renderer: Literal["fast", "mplfinance"] = "fast"


class Charts(Pipeline):
    name = "charts"
    Options = ChartOptions
    columns = (Column("png", "112x112: 30 candles, SMA20, Bollinger bands, volume and RSI14", "image", inputs=SERIES),)

    def __init__(self, options: ChartOptions, context: Context) -> None:
        super().__init__(options, context)
        fast = options.renderer == "fast"
        self.draw = raster.draw if fast else plotted.draw
        self.libraries = ("TA-Lib", *(("numba",) if fast else ("mplfinance", "matplotlib")))

    def compute(self, frame: Frame, rows: Array) -> dict[str, pa.Array]:
        series = tuple(frame[name] for name in SERIES)
        return {
            "png": FORMAT.render(lambda some, lines: self.draw(series, some, lines), rows, frame.age[rows] >= WARM_UP)
        }
