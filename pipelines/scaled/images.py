"""Jiang, Kelly and Xiu's price images: white on black, three pixel columns a day."""

from typing import Literal

import pyarrow as pa
from pydantic import Field

from featurestore.plugin import Array, Context, Frame, Options, Pipeline

from ..charts.drawing import Drawing
from ..charts.options import ChartOptions

HEIGHTS = {5: 32, 20: 64, 60: 96}
WHITE = "#ffffff"


def described(days: int) -> ChartOptions:
    """Describe the paper's image of some days: OHLC bars, their mean close, and volume in the bottom fifth."""
    return ChartOptions.parse(
        {
            "size": (HEIGHTS[days], 3 * days),
            "window": days,
            "style": "ohlc",
            "colours": {"rise": WHITE, "fall": WHITE},
            "overlays": [{"column": f"sma_{days}", "colour": WHITE}],
            "panels": [{"column": "volume", "colour": WHITE}],
        }
    )


class ImageOptions(Options):
    """Which of the paper's three images to store."""

    days: tuple[Literal[5, 20, 60], ...] = Field((5, 20, 60), min_length=1)


class PriceImages(Pipeline):
    """The table `jkx`, with a column for each number of days."""

    name = "jkx"
    Options = ImageOptions
    libraries = ("TA-Lib", "numba")

    def __init__(self, options: ImageOptions, context: Context) -> None:
        super().__init__(options, context)
        self.drawings = {days: Drawing(described(days), context.feature) for days in options.days}
        self.columns = [
            drawing.column(
                f"jkx_{days}", f"{HEIGHTS[days]}x{3 * days}: {days} bars, their {days}-bar mean close, and volume"
            )
            for days, drawing in self.drawings.items()
        ]

    def compute(self, frame: Frame, rows: Array) -> dict[str, pa.Array]:
        return {f"jkx_{days}": drawing.stored(frame, rows) for days, drawing in self.drawings.items()}
