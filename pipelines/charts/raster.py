"""The fast renderer: Numba kernels that draw any layout, as PNG scanlines or as a batch of pixels.

A chart is drawn in two steps. `_place` turns each value into a pixel row, and `_paint` draws the marks at those rows.
"""

import numpy as np

from featurestore.plugin import Array, borrowed, height_of, kernel, pack

from .layout import BARS, CANDLES, LINE, OHLC, Layout

NOTHING = -1  # The pixel row of a null.


class Rasteriser:
    """Draws one layout. `series` has shape (series, rows), in adjusted units, and a chart ends on each of `rows`.

    The prices in a chart's window must not be null.
    """

    def __init__(self, layout: Layout) -> None:
        self._format = form = layout.format
        centre = layout.left + (layout.pitch - 1) // 2
        # A body is an odd number of pixels wide, with a gap to the next once there is room for one.
        before = 0 if layout.pitch < 3 else max((layout.pitch - 2) // 2, 1)
        after = 1 if layout.pitch == 2 else before
        bar_sides = (0, 0) if layout.style == OHLC else (before, after)
        self._geometry = (layout.window, centre, layout.pitch, before, after, *bar_sides)
        self._plan = np.array(layout.axes, float), np.array(layout.axis_of), np.array(layout.marks)
        self._inks = np.array(form.palette, np.uint8).T[: form.channels].copy()

    def scanlines(self, series: Array, rows: Array, out: Array) -> None:
        """Fill `out` with each chart's PNG scanlines, as `Format.render` asks."""
        _draw_scanlines(series, rows.astype(np.intp, copy=False), *self._plan, self._geometry, out)

    def pixels(self, series: Array, rows: Array) -> Array:
        """Draw charts as uint8 of shape (rows, channels, height, width)."""
        out = np.empty((len(rows), len(self._inks), self._format.height, self._format.width), np.uint8)
        _draw_pixels(series, rows.astype(np.intp, copy=False), *self._plan, self._geometry, self._inks, out)
        return out


@kernel
def _draw_scanlines(
    series: Array, rows: Array, axes: Array, axis_of: Array, marks: Array, geometry: tuple[int, ...], out: Array
) -> None:
    pixels, inks = np.empty((out.shape[1], 2 * (out.shape[2] - 1)), np.uint8), np.arange(16).astype(np.uint8)
    heights, limits = np.empty((len(series), geometry[0] + 1), np.int64), np.empty((len(axes), 2))
    for chart in range(len(rows)):
        first = rows[chart] - geometry[0] + 1
        _place(series, first, axes, axis_of, limits, heights)
        _paint(series, first, heights, marks, geometry, inks, pixels)
        pack(pixels, out[chart])


@kernel
def _draw_pixels(
    series: Array,
    rows: Array,
    axes: Array,
    axis_of: Array,
    marks: Array,
    geometry: tuple[int, ...],
    inks: Array,
    out: Array,
) -> None:
    """Paint each channel directly, which is quicker than looking up the colour of every pixel."""
    heights, limits = np.empty((len(series), geometry[0] + 1), np.int64), np.empty((len(axes), 2))
    for chart in range(len(rows)):
        first = rows[chart] - geometry[0] + 1
        _place(series, first, axes, axis_of, limits, heights)
        for channel in range(len(inks)):
            _paint(series, first, heights, marks, geometry, inks[channel], out[chart, channel])


@kernel
def _place(series: Array, first: int, axes: Array, axis_of: Array, limits: Array, heights: Array) -> None:
    """Scale each axis to the window, and fill `heights` with each value's pixel row, and last with that of zero."""
    window, series, heights = heights.shape[1] - 1, borrowed(series), borrowed(heights)
    for axis in range(len(axes)):
        limits[axis, 0], limits[axis, 1] = axes[axis, 2], axes[axis, 3]
    for number in range(len(series)):
        axis, values = axis_of[number], series[number, first : first + window]
        if not axes[axis, 4]:
            low, high = limits[axis, 0], limits[axis, 1]
            for value in values:  # A null fails both comparisons.
                low, high = value if value < low else low, value if value > high else high
            limits[axis, 0], limits[axis, 1] = low, high
    for number in range(len(series)):
        axis, values, placed = axis_of[number], series[number, first : first + window], heights[number]
        low, high, panel = limits[axis, 0], limits[axis, 1], (int(axes[axis, 0]), int(axes[axis, 1]))
        for day in range(window):
            value = values[day]
            placed[day] = height_of(min(max(value, low), high), low, high, panel) if value == value else NOTHING
        placed[window] = height_of(min(max(0.0, low), high), low, high, panel) if low <= high else NOTHING


@kernel
def _paint(
    series: Array, first: int, heights: Array, marks: Array, geometry: tuple[int, ...], inks: Array, pixels: Array
) -> None:
    window, centre, pitch, before, after, bar_before, bar_after = geometry
    series, heights, width = borrowed(series), borrowed(heights), pixels.shape[1]
    flat, background = borrowed(pixels).reshape(-1), inks[0]
    for at in range(len(flat)):
        flat[at] = background
    for mark in range(len(marks)):
        kind, number, ink = marks[mark, 0], marks[mark, 1], inks[marks[mark, 2]]
        ys = heights[number]
        if kind == LINE:
            _line(flat, width, ys[:window], centre, pitch, ink)
            continue
        for day in range(window):
            x = centre + day * pitch
            if kind == BARS:
                if ys[day] != NOTHING and series[number, first + day] != 0:
                    _box(flat, width, x - bar_before, x + bar_after, ys[day], ys[window], ink)
                continue
            opened, high, low, closed = ys[day], heights[1, day], heights[2, day], heights[3, day]
            colour = ink if series[3, first + day] >= series[0, first + day] else inks[marks[mark, 3]]
            _box(flat, width, x, x, high, low, colour)
            if kind == CANDLES:
                _box(flat, width, x - before, x + after, opened, closed, colour)
            else:
                _box(flat, width, x - before, x - 1, opened, opened, colour)
                _box(flat, width, x + 1, x + after, closed, closed, colour)


@kernel
def _box(flat: Array, width: int, left: int, right: int, one_end: int, other_end: int, ink: int) -> None:
    """Fill a rectangle, with its edges. Unsigned positions spare each pixel the test for a negative index."""
    start, stop = np.uint64(min(one_end, other_end) * width + left), np.uint64(max(one_end, other_end) * width + left)
    across, down, one = np.uint64(max(right - left + 1, 0)), np.uint64(width), np.uint64(1)
    while start <= stop:
        if across == 1:
            flat[start] = ink
        elif across == 3:
            flat[start] = flat[start + one] = flat[start + one + one] = ink
        else:
            for at in range(start, start + across):
                flat[at] = ink
        start += down


@kernel
def _line(flat: Array, width: int, ys: Array, left: int, pitch: int, ink: int) -> None:
    """Join points that are `pitch` columns apart with an unbroken line, which stops at a null."""
    y = NOTHING
    for point in range(len(ys)):
        x = left + point * pitch
        if ys[point] == NOTHING or y == NOTHING:
            y = ys[point]
            if y != NOTHING:
                flat[np.uint64(y * width + x)] = ink
            continue
        start, rise = y, ys[point] - y
        for step in range(1, pitch + 1):
            reached, column = int(start + rise * step / pitch + 0.5), x - pitch + step
            flat[np.uint64(reached * width + column)] = ink
            for between in range(min(y, reached) + 1, max(y, reached)):
                flat[np.uint64(between * width + column)] = ink
            y = reached
