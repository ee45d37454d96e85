"""`fs.Chart`: a stored image, or a chart that is drawn for each batch."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, Literal

import numpy as np

from featurestore.plugin import (
    Array,
    BarIndex,
    Batch,
    FeaturestoreError,
    ImageReader,
    Input,
    Reader,
    Scaler,
    StoredImage,
)

from ..on_demand import OnDemand
from .drawing import Drawing
from .options import ChartOptions


@dataclass(frozen=True)
class Chart(Input):
    """An image of each bar, as [B, 3, height, width] uint8 RGB, or with one channel if it is grey.

    With no description, it reads a stored column. With any part of one, it draws each batch's charts on demand, and
    gives the very pixels that a `charts` table of that description would store.

    Parameters
    ----------
    column : str, optional
        A stored image column, or a table that has one. Its images may be any PNG or JPEG, all of one size. By default
        it is the standard chart, `png`.
    size : int or (int, int), optional
        The side of a square, or the height and the width. By default 112.
    window : int, optional
        How many bars. By default 30.
    style : {"candles", "ohlc", "line"}, optional
        How the prices are drawn.
    grey : bool, optional
        Draw in shades of grey.
    colours : mapping, optional
        `background`, `rise`, `fall` and `line`, each as "#rrggbb".
    overlays : sequence, optional
        Lines over the prices. Each is a column's name, or a mapping of `column`, `colour` and `behind`.
    panels : sequence, optional
        Panels below the prices. Each is a column's name, or a mapping of `column`, `height`, `style`, `range` and
        `colour`.
    renderer : {"fast", "mplfinance"}, optional
        What draws it.

    Examples
    --------
    >>> snap.dataset({"stored": fs.Chart("big.png"), "drawn": fs.Chart(size=224, window=60, panels=["volume"])})
    """

    column: str | None = None
    _: KW_ONLY
    size: int | tuple[int, int] | None = None
    window: int | None = None
    style: Literal["candles", "ohlc", "line"] | None = None
    grey: bool | None = None
    colours: Mapping[str, str] | None = None
    overlays: Sequence[str | Mapping[str, Any]] | None = None
    panels: Sequence[str | Mapping[str, Any]] | None = None
    renderer: Literal["fast", "mplfinance"] | None = None

    def __post_init__(self) -> None:
        StoredImage(self.column)
        if self._options() and self.column:
            raise FeaturestoreError(
                f"{self.column} is stored as it was drawn; give its name or a description, not both."
            )

    def open(self, index: BarIndex) -> Reader:
        options = self._options()
        return DrawnChartReader(index, options) if options else StoredImage(self.column).open(index)

    def _options(self) -> ChartOptions | None:
        given = {field.name: getattr(self, field.name) for field in fields(self)[1:]}
        given = {name: value for name, value in given.items() if value is not None}
        return ChartOptions.parse(given, "Chart") if given else None


class DrawnChartReader(ImageReader):
    """Holds a chart's series for all bars, and draws from them."""

    def __init__(self, index: BarIndex, options: ChartOptions) -> None:
        source = OnDemand(index)
        self._drawing = drawing = Drawing(options, source.preview.context.feature)
        self._series = source.series(drawing.layout.features, lambda frame: list(drawing.series(frame)))
        self.ready, self.located = (
            drawing.ready(self._series, index.age),
            source.stored_columns(drawing.layout.features),
        )

    def read(self, name: str, rows: Array, scaler: Scaler | None) -> Batch:
        return {name: self._drawing.renderer.pixels(self._series, rows)}

    def encoded(self, rows: Array) -> list[bytes]:
        return self._drawing.files(self._series, rows, np.ones(len(rows), bool)).to_pylist()
