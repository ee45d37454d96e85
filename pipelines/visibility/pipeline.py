"""The `visibility` table."""

from collections import Counter
from typing import Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from featurestore.plugin import Array, Column, Context, Feature, Frame, Options, Pipeline, ages

from .masks import LONGEST_WINDOW, REACH, GraphKind, long_masks, visibility_masks
from .measures import MEASURES, measure


class VisibilityOptions(Options):
    """Which series get a graph, of which kind, and which `measures` of the last `window` bars are stored as numbers."""

    series: tuple[str, ...] = Field(
        ("open", "high", "low", "close", "volume", "amount", "sma_10", "ema_10", "mom_10", "willr_pos_10", "bop"),
        min_length=1,
    )
    kind: GraphKind = "natural"
    measures: tuple[Literal["degree", "clustering", "mean_degree", "mean_clustering"], ...] = ()
    window: int = Field(30, ge=2, le=LONGEST_WINDOW)


class Visibility(Pipeline):
    """A mask for each series, and a column `SERIES_MEASURE` for each measure."""

    name = "visibility"
    Options = VisibilityOptions
    libraries = ("TA-Lib", "numba")

    def __init__(self, options: VisibilityOptions, context: Context) -> None:
        super().__init__(options, context)
        self._words = -(-options.window // REACH) if options.measures else 1
        self.tail: int = REACH * self._words
        found = [context.feature(name) for name in options.series]
        repeated = Counter(series.name for series in found)
        self.series = {one.key.replace(".", "_") if repeated[one.name] > 1 else one.name: one for one in found}
        self.columns = [column for name, series in self.series.items() for column in self._columns(name, series)]

    def compute(self, frame: Frame, rows: Array) -> dict[str, Array | pa.Array]:
        options, computed = self.options, {}
        span, wanted = frame.with_history(rows, self.tail)
        for name, series in self.series.items():
            (values, scale), age = graph_series(frame, series, span), frame.age[span]
            missing = np.isnan(values)
            reach = np.minimum(age, ages(np.append(False, missing[:-1]))) if missing.any() else age
            masks = visibility_masks(values, reach, scale, options.kind)
            computed[name] = pa.array(masks[wanted], mask=missing[wanted])
            if options.measures:
                whole = ~missing[wanted] & (reach[wanted] >= options.window - 1)
                if self._words > 1:
                    masks = long_masks(values, reach, scale, options.kind == "horizontal", self._words)
                measured = np.full((len(MEASURES), len(rows)), np.nan)
                measured[:, whole] = measure(masks.reshape(-1, self._words), wanted[whole], options.window)
                computed |= {f"{name}_{one}": measured[list(MEASURES).index(one)] for one in options.measures}
        return computed

    def _columns(self, name: str, series: Feature) -> list[Column]:
        options = self.options
        how = " horizontally" if options.kind == "horizontal" else ""
        lookback = None if series.lookback is None else series.lookback + self.tail
        graph = f"Bit k-1 is set when this bar's {series.name} sees that of k bars back{how}"
        where = f"in the {options.kind} visibility graph of {options.window} bars of {series.name}"
        return [
            Column(name, graph, "graph", inputs=(series.key,), lookback=lookback),
            *(
                Column(f"{name}_{one}", f"{MEASURES[one]}, {where}", inputs=(series.key,), lookback=lookback)
                for one in dict.fromkeys(options.measures)
            ),
        ]


def graph_series(frame: Frame, series: Feature, rows: Array | slice) -> tuple[Array, Array]:
    """Give the values whose graph is taken, and the size of the numbers that each was computed from."""
    values = frame[series.key][rows]
    if series.neutral is not None and series.lookback is not None:
        values = np.where(np.isnan(values) & (frame.age[rows] >= series.lookback), series.neutral, values)
    if series.unit == "price":  # A difference of prices, such as momentum, carries the rounding of the prices.
        return values, frame["close"][rows]
    # An oscillator divides such differences by a range, which magnifies it.
    return values, np.full(len(values), 0.0 if series.neutral is None else 1000 * max(2 * abs(series.neutral), 1.0))
