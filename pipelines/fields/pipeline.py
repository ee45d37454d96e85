"""The `fields` table: each bar's matrix as a grey PNG, which an image encoder or a prompt can read."""

import io

import numpy as np
import pyarrow as pa

from featurestore.plugin import Array, Column, Context, Frame, Pipeline

from ..windows import traded_factors, whole_windows
from .matrices import BINS, FieldOptions, matrices

NAMES = {
    "gasf": "Gramian angular summation field",
    "gadf": "Gramian angular difference field",
    "mtf": "Markov transition field",
    "recurrence": "recurrence plot",
}
CELLS_AT_A_TIME = 1 << 20


class FieldTableOptions(FieldOptions):
    """The options of `fs.Field`, and the column of numbers to read."""

    input: str = "close"


class Fields(Pipeline):
    """An 8-bit grey image, `window` pixels square, of the bars up to each bar."""

    name = "fields"
    Options = FieldTableOptions
    libraries = ("TA-Lib", "numba", "pillow")

    def __init__(self, options: FieldTableOptions, context: Context) -> None:
        super().__init__(options, context)
        self.series = series = context.feature(options.input)
        definition = f"The {NAMES[options.kind]} of {options.window} bars of {series.name}"
        definition += f", in {options.bins or BINS} bins" if options.kind == "mtf" else ""
        definition += f", at a threshold of {options.threshold}" if options.threshold else ""
        self.tail = options.window - 1
        lookback = None if series.lookback is None else series.lookback + options.window - 1
        self.columns = [Column("png", definition, "image", inputs=(series.key,), lookback=lookback)]

    def compute(self, frame: Frame, rows: Array) -> dict[str, pa.Array]:
        options = self.options
        span, wanted = frame.with_history(rows, options.window - 1)
        values, factors = frame[self.series.key][None, span], traded_factors(frame, self.series)[None, span]
        ready = whole_windows(values, frame.age[span], options.window)[wanted]
        drawn, step = wanted[ready], max(CELLS_AT_A_TIME // options.window**2, 1)
        files = (
            _png(pixels)
            for start in range(0, len(drawn), step)
            for pixels in grey_levels(options, matrices(options, values, factors, drawn[start : start + step])[:, 0])
        )
        return {"png": pa.array([next(files) if whole else None for whole in ready], pa.large_binary())}


def grey_levels(options: FieldOptions, squares: Array) -> Array:
    """Map matrices to pixels from 0 to 255: Gramian fields from -1 to 1, and the others from 0 to 1.

    A recurrence plot's distances are first divided by the greatest of them.
    """
    if options.kind in ("gasf", "gadf"):
        squares = (squares + 1) / 2
    elif options.kind == "recurrence":
        greatest = squares.max(axis=(1, 2), keepdims=True)
        squares = squares / np.where(greatest > 0, greatest, 1)
    # Prices on a grid often fall exactly between two levels; the small bias keeps rounding noise from choosing.
    return (squares * 255 + 0.5001).clip(0, 255).astype(np.uint8)


def _png(pixels: Array) -> bytes:
    from PIL import Image

    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()
