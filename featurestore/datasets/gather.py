"""The kernels that cut batches out of whole columns."""

import numpy as np

from featurestore.arrays import Array
from featurestore.kernels import kernel


@kernel
def windows(
    values: Array, factors: Array, steady: Array, units: Array, rows: Array, shift: Array, gain: Array, out: Array
) -> None:
    """Fill `out` [B, T, F] with the windows that end on `rows`, restated to their last bar and then scaled.

    `factors` [rows, 2] are those of prices and shares; `units` [F] indexes them, with 2 for no unit.
    `steady` marks the rows whose window has no change of factor. `shift` and `gain` are tiled to T * F.
    """
    length, width = out.shape[1:]
    source, target = values.reshape(-1), out.reshape(len(out), length * width)
    ratio, restated = np.ones(width, np.float32), np.ones(length * width, np.float32)
    for sample in range(len(rows)):
        last = rows[sample]
        first = last - length + 1
        window, cells = source[first * width : (last + 1) * width], target[sample]
        if steady[last]:
            for cell in range(len(cells)):
                cells[cell] = (window[cell] - shift[cell]) * gain[cell]
            continue
        for bar in range(length):
            row, start = first + bar, bar * width
            if bar == 0 or factors[row, 0] != factors[row - 1, 0] or factors[row, 1] != factors[row - 1, 1]:
                for column in range(width):
                    unit = units[column]
                    ratio[column] = factors[row, unit] / factors[last, unit] if unit < 2 else 1
            own = restated[start : start + width]
            for column in range(width):
                own[column] = ratio[column]
        for cell in range(len(cells)):
            cells[cell] = (window[cell] * restated[cell] - shift[cell]) * gain[cell]


@kernel
def adjacency(masks: Array, rows: Array, out: Array) -> None:
    """Fill `out` [B, S, T, T] with the symmetric graph of each series over the windows that end on `rows`."""
    length = out.shape[2]
    for sample in range(len(rows)):
        for series in range(out.shape[1]):
            graph = out[sample, series]
            for bar in range(length):
                mask = masks[rows[sample] - length + 1 + bar, series]
                graph[bar, bar] = 0
                for back in range(1, bar + 1):
                    graph[bar, bar - back] = graph[bar - back, bar] = (mask >> np.uint64(back - 1)) & np.uint64(1)


@kernel
def pooled(vectors: Array, vector_of: Array, spans: Array, out: Array) -> None:
    """Add to each line of `out` the mean vector of the texts in its span."""
    for sample in range(len(spans)):
        line, (first, stop) = out[sample], spans[sample]
        for text in range(first, stop):
            vector = vectors[vector_of[text]]
            for cell in range(len(line)):
                line[cell] += vector[cell] / (stop - first)
