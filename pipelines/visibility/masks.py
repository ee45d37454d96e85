"""Natural and horizontal visibility graphs, as one 64-bit mask a bar.

Whether two bars see each other depends only on the bars between them, so the masks hold the exact graph of
every window of up to 65 bars. Longer windows are computed bar by bar, by the same rules.
"""

from typing import Literal

import numpy as np

from featurestore.plugin import Array, kernel

GraphKind = Literal["natural", "horizontal"]
REACH = 64
LONGEST_WINDOW = 1024
TOLERANCE = 1e-14
CHUNK = 512


def visibility_masks(
    values: Array, reach: Array | None = None, scale: Array | None = None, kind: GraphKind = "natural"
) -> Array:
    """Find which of the 64 earlier values each value sees.

    Parameters
    ----------
    values : ndarray of shape (n,)
        The series.
    reach : ndarray of shape (n,), optional
        How far back each may see.
    scale : ndarray of shape (n,), optional
        The size of the numbers that each was computed from, which decides what counts as a tie.
    kind : {"natural", "horizontal"}
        Two values see each other if all between lie below the line that joins them, or below them both.

    Returns
    -------
    ndarray of shape (n,)
        uint64, in which bit k-1 is set when a value sees the one k back.
    """
    look, masks = _look_back if kind == "natural" else _look_across, np.empty(len(values), np.uint64)
    values = np.ascontiguousarray(values, float)
    sizes = values if scale is None else np.ascontiguousarray(scale, float)
    look(np.append(np.full(REACH, np.nan), values[:REACH]), np.append(np.zeros(REACH), sizes[:REACH]), masks[:REACH])
    look(values, sizes, masks[REACH:])
    if reach is not None:
        short = np.flatnonzero(reach < REACH)
        masks[short] &= (np.uint64(1) << reach[short].astype(np.uint64)) - np.uint64(1)
    return masks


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


@kernel
def _look_across(values: Array, scale: Array, masks: Array) -> None:
    """Set bit k-1 where every bar between is lower than both ends. Equal values block.

    Only a bar that is higher than all after it can be seen, so each bar links to the nearest earlier one that is
    higher, and a look back follows those links. `values` has REACH rows before those of `masks`.
    """
    higher = np.empty(len(values), np.int64)
    for row in range(len(values)):
        here, earlier, highest, mask = values[row], row - 1, -np.inf, np.uint64(0)
        slack = TOLERANCE * max(abs(here), scale[row])
        while earlier >= 0 and here == here:
            back = values[np.uint64(earlier)]
            sees = (back > highest) & (here > highest) & (row - earlier <= REACH)
            mask |= np.uint64(sees) << np.uint64((row - earlier - 1) & (REACH - 1))
            highest = back + slack if sees else highest
            if back > here:
                break
            earlier = higher[np.uint64(earlier)]
        higher[row] = earlier
        if row >= REACH:
            masks[row - REACH] = mask


@kernel
def window_graphs(values: Array, scale: Array, rows: Array, horizontal: Array, out: Array) -> None:
    """Fill the zeros `out` [B, S, T, T] with the graphs of `values` [S, rows] in the windows that end on `rows`."""
    length = out.shape[2]
    distances = np.empty(length, np.int64)
    for sample in range(len(rows)):
        first = rows[sample] - length + 1
        for series in range(len(values)):
            line, sizes, graph = values[series], scale[series], out[sample, series]
            for bar in range(1, length):
                for found in range(_seen(line, sizes, first + bar, bar, horizontal[series], distances)):
                    graph[bar, bar - distances[found]] = graph[bar - distances[found], bar] = 1


@kernel
def long_masks(values: Array, reach: Array, scale: Array, horizontal: bool, words: int) -> Array:
    """Give masks of shape (n, words), which go on where `visibility_masks` end: word 1 is for 65 to 128 bars back."""
    masks, distances = np.zeros((len(values), words), np.uint64), np.empty(REACH * words, np.int64)
    for row in range(len(values)):
        for found in range(_seen(values, scale, row, min(reach[row], row, REACH * words), horizontal, distances)):
            word, bit = divmod(distances[found] - 1, REACH)
            masks[row, word] |= np.uint64(1) << np.uint64(bit)
    return masks


@kernel
def _seen(values: Array, scale: Array, row: int, reach: int, horizontal: bool, distances: Array) -> int:
    """Write how far back each bar lies that `row` sees, up to `reach`, and return how many there are."""
    here, blocking, count = values[row], -np.inf, 0
    slack = max(abs(here), scale[row])
    for k in range(1, reach + 1):
        back = values[np.uint64(row - k)]
        if horizontal:
            if here <= blocking:
                break
            sees, level = back > blocking, back + TOLERANCE * slack
        else:
            level = (back - here) * (1.0 / k)
            sees = level > blocking + TOLERANCE * max(slack, abs(back))
        if sees:
            distances[count], blocking, count = k, level, count + 1
    return count
