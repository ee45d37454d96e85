"""Jiang, Kelly and Xiu's price images: white on black, three pixel columns a day."""

from functools import partial
from typing import Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from featurestore.plugin import (
    Array,
    Column,
    Context,
    Format,
    Frame,
    Options,
    Pipeline,
    column,
    height_of,
    kernel,
    pack,
    polyline,
)

# For each number of days: the rows of the whole image, and those of its price panel.
ROWS = {5: (32, 25), 20: (64, 51), 60: (96, 76)}
WHITE = 1


@kernel
def draw(series: tuple[Array, ...], days: int, price_rows: int, rows: Array, scanlines: Array) -> None:
    opens, highs, lows, closes, volumes, average = series
    height = scanlines.shape[1]
    pixels, heights = np.empty((height, 2 * (scanlines.shape[2] - 1)), np.uint8), np.empty(days, np.int64)
    prices, traded = (0, price_rows - 1), (price_rows + 1, height - 1)
    for image in range(len(rows)):
        first = rows[image] - days + 1
        bottom, top, busiest = np.inf, -np.inf, 0.0
        for bar in range(first, first + days):
            bottom, top = min(bottom, lows[bar], average[bar]), max(top, highs[bar], average[bar])
            busiest = volumes[bar] if volumes[bar] > busiest else busiest
        pixels[:] = 0
        for day in range(days):
            bar, x = first + day, 3 * day
            pixels[height_of(opens[bar], bottom, top, prices), x] = WHITE
            column(
                pixels,
                x + 1,
                height_of(highs[bar], bottom, top, prices),
                height_of(lows[bar], bottom, top, prices),
                WHITE,
            )
            pixels[height_of(closes[bar], bottom, top, prices), x + 2] = WHITE
            if volumes[bar] > 0:
                column(pixels, x + 1, height_of(volumes[bar], 0.0, busiest, traded), height - 1, WHITE)
            heights[day] = height_of(average[bar], bottom, top, prices)
        polyline(pixels, heights, 1, 3, WHITE)
        pack(pixels, scanlines[image])


class ImageOptions(Options):
    days: tuple[Literal[5, 20, 60], ...] = Field((5, 20, 60), min_length=1)


class PriceImages(Pipeline):
    name = "jkx"
    Options = ImageOptions
    libraries = ("TA-Lib", "numba")

    def __init__(self, options: ImageOptions, context: Context) -> None:
        super().__init__(options, context)
        self.columns = [
            Column(
                f"jkx_{days}",
                f"{ROWS[days][0]}x{3 * days}: {days} bars, their {days}-bar mean close, and volume",
                "image",
                inputs=("open", "high", "low", "close", "volume", f"sma_{days}"),
                lookback=2 * days - 2,
            )
            for days in options.days
        ]

    def compute(self, frame: Frame, rows: Array) -> dict[str, pa.Array]:
        images = {}
        for days, stored in zip(self.options.days, self.columns, strict=True):
            height, price_rows = ROWS[days]
            drawing = partial(draw, tuple(frame[name] for name in stored.inputs), days, price_rows)
            ready = frame.age[rows] >= 2 * days - 2
            images[stored.name] = Format(height, 3 * days, ((0, 0, 0), (255, 255, 255))).render(drawing, rows, ready)
        return images
