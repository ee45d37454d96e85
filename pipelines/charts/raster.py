"""The fast renderer: a Numba kernel that draws straight into PNG scanlines."""

import numpy as np

from featurestore.plugin import Array, column, height_of, kernel, pack, polyline

from .layout import (
    AVERAGE,
    BAND,
    CANDLES,
    FALL,
    LEFT,
    PITCH,
    PRICE_PANEL,
    RISE,
    RSI,
    RSI_PANEL,
    SIZE,
    VOLUME,
    VOLUME_PANEL,
)


@kernel
def draw(series: tuple[Array, ...], rows: Array, scanlines: Array) -> None:
    """Draw the chart that ends on each of `rows`. `series` are those of layout.SERIES, in adjusted units."""
    opens, highs, lows, closes, volumes, average, upper, lower, rsi = series
    pixels = np.empty((SIZE, SIZE), np.uint8)
    flat = pixels.ravel()
    heights = np.empty(CANDLES, np.int64)
    for chart in range(len(rows)):
        first = rows[chart] - CANDLES + 1
        bottom, top, busiest = np.inf, -np.inf, 0.0
        for bar in range(first, first + CANDLES):
            bottom = min(bottom, lows[bar], lower[bar], opens[bar], closes[bar])
            top = max(top, highs[bar], upper[bar], opens[bar], closes[bar])
            busiest = volumes[bar] if volumes[bar] > busiest else busiest
        flat[:] = 0

        for band in (upper, lower):
            for day in range(CANDLES):
                heights[day] = height_of(band[first + day], bottom, top, PRICE_PANEL)
            polyline(pixels, heights, LEFT + 1, PITCH, BAND)
        for day in range(CANDLES):
            bar, x = first + day, LEFT + day * PITCH
            colour = RISE if closes[bar] >= opens[bar] else FALL
            opened, closed = (
                height_of(opens[bar], bottom, top, PRICE_PANEL),
                height_of(closes[bar], bottom, top, PRICE_PANEL),
            )
            column(
                pixels,
                x + 1,
                height_of(highs[bar], bottom, top, PRICE_PANEL),
                height_of(lows[bar], bottom, top, PRICE_PANEL),
                colour,
            )
            for y in range(min(opened, closed), max(opened, closed) + 1):
                pixels[y, x] = pixels[y, x + 1] = pixels[y, x + 2] = colour
            if volumes[bar] > 0:
                for y in range(height_of(volumes[bar], 0.0, busiest, VOLUME_PANEL), VOLUME_PANEL[1] + 1):
                    pixels[y, x] = pixels[y, x + 1] = pixels[y, x + 2] = VOLUME
            heights[day] = height_of(average[bar], bottom, top, PRICE_PANEL)
        polyline(pixels, heights, LEFT + 1, PITCH, AVERAGE)
        for day in range(CANDLES):
            heights[day] = height_of(rsi[first + day], 0.0, 100.0, RSI_PANEL)
        polyline(pixels, heights, LEFT + 1, PITCH, RSI)
        pack(pixels, scanlines[chart])
