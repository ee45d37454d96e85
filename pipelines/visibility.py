"""Natural visibility graphs, as one 64-bit mask a bar.

Whether two bars see each other depends only on the bars between them, so the masks hold the exact graph of
every window of up to 65 bars.
"""

from collections import Counter

import numpy as np
import pyarrow as pa
from pydantic import Field

from featurestore.plugin import Array, Column, Context, Feature, Frame, Options, Pipeline, ages, kernel

REACH = 64
TOLERANCE = 1e-14
CHUNK = 512


@kernel
def _look_back(values: Array, scale: Array, masks: Array) -> None:
    """Set bit k-1 where the line to the bar k back is steeper than to every bar between. Collinear points block.

    `values` has REACH rows before those of `masks`. The inner loop runs over bars, so that it vectorises.
    """
    steepest, slack = np.empty(CHUNK), np.empty(CHUNK)
    for start in range(0, len(masks), CHUNK):
        out = masks[start : start + CHUNK]
        here, size = values[REACH + start :], scale[REACH + start :]
        for t in range(len(out)):
            out[t], steepest[t], slack[t] = 0, -np.inf, max(abs(here[t]), size[t])
        for k in range(1, REACH + 1):
            back, bit, per_bar = values[REACH + start - k :], np.uint64(1) << np.uint64(k - 1), 1.0 / k
            for t in range(len(out)):
                slope = (back[t] - here[t]) * per_bar
                sees = slope > steepest[t] + TOLERANCE * max(slack[t], abs(back[t]))
                out[t] |= bit if sees else np.uint64(0)
                steepest[t] = slope if sees else steepest[t]


def visibility_masks(values: Array, reach: Array | None = None, scale: Array | None = None) -> Array:
    """A mask for each value. `reach` limits how far back each may see; `scale` is the size of its rounding."""
    padded = np.concatenate([np.full(REACH, np.nan), values])
    masks = np.empty(len(values), np.uint64)
    _look_back(padded, np.zeros(len(padded)) if scale is None else np.concatenate([np.zeros(REACH), scale]), masks)
    if reach is not None:
        short = np.flatnonzero(reach < REACH)
        masks[short] &= (np.uint64(1) << reach[short].astype(np.uint64)) - np.uint64(1)
    return masks


class VisibilityOptions(Options):
    series: tuple[str, ...] = Field(
        ("open", "high", "low", "close", "volume", "amount", "sma_10", "ema_10", "mom_10", "willr_pos_10", "bop"),
        min_length=1,
    )


class Visibility(Pipeline):
    name = "visibility"
    Options = VisibilityOptions
    libraries = ("TA-Lib", "numba")

    def __init__(self, options: VisibilityOptions, context: Context) -> None:
        super().__init__(options, context)
        found = [context.feature(name) for name in options.series]
        repeated = Counter(series.name for series in found)
        self.series = {one.key.replace(".", "_") if repeated[one.name] > 1 else one.name: one for one in found}
        self.columns = [
            Column(
                name,
                f"Bit k-1 is set when this bar's {series.name} sees that of k bars back",
                "graph",
                inputs=(series.key,),
                lookback=None if series.lookback is None else series.lookback + REACH,
            )
            for name, series in self.series.items()
        ]

    def compute(self, frame: Frame, rows: Array) -> dict[str, pa.Array]:
        span, wanted = frame.with_history(rows, REACH)
        return {name: _masks(frame, series, span, wanted) for name, series in self.series.items()}


def _masks(frame: Frame, series: Feature, span: Array, wanted: Array) -> pa.Array:
    values, age = frame[series.key][span], frame.age[span]
    if series.neutral is not None and series.lookback is not None:
        values = np.where(np.isnan(values) & (age >= series.lookback), series.neutral, values)
    missing = np.isnan(values)
    reach = np.minimum(age, ages(np.append(False, missing[:-1]))) if missing.any() else age
    scale = None
    if series.unit == "price":  # A difference of prices, such as momentum, carries the rounding of the prices.
        scale = frame["close"][span]
    elif series.neutral is not None:  # An oscillator divides such differences by a range, which magnifies it.
        scale = np.full(len(span), 1000 * max(2 * abs(series.neutral), 1.0))
    return pa.array(visibility_masks(values, reach, scale)[wanted], mask=missing[wanted])
