"""A described chart, ready to draw. Stored charts and those drawn on demand share it, and so have the same pixels."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from featurestore.plugin import Array, Column, Feature, Frame, widest

from ..windows import whole_windows
from .layout import lay_out
from .options import ChartOptions
from .plotted import Plotter
from .raster import Rasteriser


class Drawing:
    """Draws the charts of one description. `find` gives the feature that a column's name stands for."""

    def __init__(self, options: ChartOptions, find: Callable[[str], Feature]) -> None:
        self.options, self.layout = options, lay_out(options, find)

    @cached_property
    def renderer(self) -> Rasteriser | Plotter:
        """The renderer that the description names."""
        return Rasteriser(self.layout) if self.options.renderer == "fast" else Plotter(self.layout)

    def column(self, name: str, definition: str) -> Column:
        """Describe the column that stores these charts."""
        features = self.layout.features
        reach = widest(feature.lookback for feature in features)
        inputs = tuple(dict.fromkeys(feature.key for feature in sorted(features, key=lambda one: bool(one.inputs))))
        return Column(name, definition, "image", inputs=inputs, lookback=None if reach is None else self.layout.warm_up)

    def series(self, frame: Frame, rows: Array | slice = slice(None)) -> Array:
        """Compute what is drawn, with shape (series, rows). An infinite value counts as null."""
        series = np.array([frame[feature.key][rows] for feature in self.layout.features], float)
        series[np.isinf(series)] = np.nan
        return series

    def ready(self, series: Array, age: Array) -> Array:
        """Mark the rows that have a chart: those with enough earlier bars, and no null price in their window."""
        return (age >= self.layout.warm_up) & whole_windows(series[: self.layout.prices], age, self.layout.window)

    def files(self, series: Array, rows: Array, ready: Array) -> pa.Array:
        """Draw a PNG file for each of `rows` that is `ready`, and give null for the others."""
        return self.layout.format.render(partial(self.renderer.scanlines, series), rows, ready)

    def stored(self, frame: Frame, rows: Array, drawn: Array | bool = True) -> pa.Array:
        """Draw the files that a table stores at some rows of a frame. A row that is false in `drawn` gets a null."""
        span, wanted = frame.with_history(rows, self.layout.window - 1)
        series = self.series(frame, span)
        return self.files(series, wanted, self.ready(series, frame.age[span])[wanted] & drawn)
