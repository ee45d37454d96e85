"""The kernels that cut batches out of whole columns."""

import numpy as np

from featurestore.numeric.arrays import Array
from featurestore.numeric.kernels import kernel, prefetch

AHEAD = 4


@kernel
def windows(
    values: Array,
    factors: Array,
    steps: Array,
    steady: Array,
    units: Array,
    rows: Array,
    shift: Array,
    gain: Array,
    out: Array,
) -> None:
    """Fill `out` [B, T, F] with the windows that end on `rows`, restated to their last bar and then scaled.

    `factors` [steps, 2] are those of prices and shares, from each of the rows `steps` on; `units` [F] indexes them,
    with 2 for no unit. `steady` counts the earlier rows that have each row's factors. `shift` and `gain` are tiled
    to T * F.
    """
    length, width = out.shape[1:]
    source, target, unchanged = values.reshape(-1), out.reshape(len(out), length * width), steady[rows]
    for sample in range(len(rows)):
        if sample + AHEAD < len(rows):  # A shuffled window is a wait for main memory, unless it is asked for early.
            end = (rows[sample + AHEAD] + 1) * width
            for cell in range(end - min(length * width, 1024), end + 15, 16):
                prefetch(source, cell)
        last = rows[sample]
        first = last - length + 1
        window, cells = source[first * width : (last + 1) * width], target[sample]
        for cell in range(len(cells)):
            cells[cell] = (window[cell] - shift[cell]) * gain[cell]
        row = last - unchanged[sample] - 1
        own = step = np.searchsorted(steps, row + 1) if row >= first else 0
        while row >= first:  # Redo each earlier stretch that has other factors.
            step -= 1
            start = max(steps[step], first)
            for column in range(width):
                if units[column] < 2:
                    ratio = np.float32(factors[step, units[column]] / factors[own, units[column]])
                    for cell in range((start - first) * width + column, (row - first + 1) * width, width):
                        cells[cell] = (window[cell] * ratio - shift[column]) * gain[column]
            row = start - 1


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


@kernel
def sequences(
    vectors: Array,
    line: Array,
    known_at: Array,
    time: Array,
    spans: Array,
    earlier: Array,
    rows: Array,
    out: Array,
    mask: Array,
    age: Array,
) -> None:
    """Fill `out` [B, bars, per_bar, width], and the zeros `mask` and `age`, with the events in each bar's span.

    Times are in microseconds, and ages in days. `earlier` counts each row's earlier bars in its listing.
    """
    bars = out.shape[1]
    for sample in range(len(rows)):
        row = rows[sample]
        for bar in range(bars):
            back = bars - 1 - bar
            first, stop = (spans[row - back, 0], spans[row - back, 1]) if back <= earlier[row] else (0, 0)
            padding = out[sample, bar].reshape(-1)[(stop - first) * out.shape[3] :]
            for cell in range(len(padding)):
                padding[cell] = 0
            for event in range(first, stop):
                vector, target = vectors[line[event]], out[sample, bar, event - first]
                for cell in range(len(target)):
                    target[cell] = vector[cell]
                mask[sample, bar, event - first] = True
                age[sample, bar, event - first] = (time[row] - known_at[event]) / 86_400e6
