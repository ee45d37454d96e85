"""The `charts` table."""

from typing import Literal

import pyarrow as pa

from featurestore.plugin import Array, Context, Frame, Pipeline, Requirements, Sessions, ends_period, on_calendars

from .drawing import Drawing
from .options import ChartOptions

STANDARD = "112x112: 30 candles, SMA20, Bollinger bands, volume and RSI14"


class ChartTableOptions(ChartOptions):
    """With `every`, only the bars that end a week or a month get a chart, which leaves an encoder far less to do."""

    every: Literal["week", "month"] | None = None


class Charts(Pipeline):
    """A PNG chart of the bars up to each bar, as `ChartOptions` describes it."""

    name = "charts"
    Options = ChartTableOptions

    def __init__(self, options: ChartTableOptions, context: Context) -> None:
        super().__init__(options, context)
        self.drawing = Drawing(options, context.feature)
        when = f", at the end of each {options.every}" if options.every else ""
        self.columns = [self.drawing.column("png", self._definition() + when)]
        self.tail = self.drawing.layout.window - 1
        self.requires = Requirements(calendar=bool(options.every))
        self.libraries = ("TA-Lib", *(("numba",) if options.renderer == "fast" else ("mplfinance", "matplotlib")))

    def compute(self, frame: Frame, rows: Array) -> dict[str, pa.Array]:
        def ends(sessions: Sessions, own: Array) -> Array:
            return ends_period(sessions, self.options.every, frame.bars["time"][own], frame.bars["date"][own])

        return {
            "png": self.drawing.stored(frame, rows, on_calendars(frame, ends)[rows] if self.options.every else True)
        }

    def _definition(self) -> str:
        if self.options == ChartTableOptions(renderer=self.options.renderer, every=self.options.every):
            return STANDARD
        layout = self.drawing.layout
        shown = "".join(f", {feature.name}" for feature in layout.features[layout.prices :])
        return f"{layout.format.height}x{layout.format.width}: {layout.window} bars as {self.options.style}{shown}"
