"""The `charts` table."""

import pyarrow as pa

from featurestore.plugin import Array, Context, Frame, Pipeline

from .drawing import Drawing
from .options import ChartOptions

STANDARD = "112x112: 30 candles, SMA20, Bollinger bands, volume and RSI14"


class Charts(Pipeline):
    """A PNG chart of the bars up to each bar, as `ChartOptions` describes it."""

    name = "charts"
    Options = ChartOptions

    def __init__(self, options: ChartOptions, context: Context) -> None:
        super().__init__(options, context)
        self.drawing = Drawing(options, context.feature)
        self.columns = [self.drawing.column("png", self._definition())]
        self.libraries = ("TA-Lib", *(("numba",) if options.renderer == "fast" else ("mplfinance", "matplotlib")))

    def compute(self, frame: Frame, rows: Array) -> dict[str, pa.Array]:
        return {"png": self.drawing.stored(frame, rows)}

    def _definition(self) -> str:
        if self.options == ChartOptions(renderer=self.options.renderer):
            return STANDARD
        layout = self.drawing.layout
        shown = "".join(f", {feature.name}" for feature in layout.features[layout.prices :])
        return f"{layout.format.height}x{layout.format.width}: {layout.window} bars as {self.options.style}{shown}"
