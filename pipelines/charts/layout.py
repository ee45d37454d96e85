"""Turn the description of a chart into pixel positions, axes and a palette, which both renderers follow."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate, cycle
from math import floor, inf, isfinite
from typing import NamedTuple

from featurestore.plugin import Feature, FeaturestoreError, Format

from .options import ChartOptions, Panel

LINE, BARS, CANDLES, OHLC = range(4)
STYLES = {"line": LINE, "candles": CANDLES, "ohlc": OHLC}
MOST_COLOURS, FEWEST_ROWS = 16, 2
PERCENT_OSCILLATOR = re.compile(r"(rsi|mfi|stoch|adx|willr_pos)_\d+")

# Each default colour in a coloured chart, and in a grey one, where rises and falls must stay easy to tell apart.
BACKGROUND, WHITE = ("#000000", "#000000"), ("#ffffff", "#ffffff")
RISE, FALL = ("#00c850", "#ffffff"), ("#f03232", "#6e6e6e")
BAND, VOLUME = ("#4682ff", "#464646"), ("#a0a0a0", "#a0a0a0")
OVERLAYS = (("#ffdc00", "#c8c8c8"), ("#00dcdc", "#969696"), ("#ff8c00", "#e1e1e1"), ("#ffa0c8", "#5a5a5a"))
PANEL_LINES = (("#e66eff", "#e6e6e6"), *OVERLAYS)


class Axis(NamedTuple):
    """The first and last pixel row of a scale, and the values that it always covers. A `fixed` one covers no more."""

    first_row: int
    last_row: int
    low: float = inf
    high: float = -inf
    fixed: bool = False


class Mark(NamedTuple):
    """One thing to draw: its kind, its first series, and its colours. Candles and OHLC bars take four series."""

    kind: int
    series: int
    colour: int
    falling_colour: int = 0


@dataclass(frozen=True)
class Layout:
    """Everything that a renderer needs.

    Attributes
    ----------
    format : Format
        The size and the palette, whose first colour is the background.
    window, pitch, left : int
        The number of bars, the pixel columns of each, and the margin before the first.
    features, axis_of : tuple
        The series to draw, and the position in `axes` of each one's scale.
    marks : tuple of Mark
        In the order of drawing.
    """

    format: Format
    window: int
    pitch: int
    left: int
    style: int
    features: tuple[Feature, ...]
    axis_of: tuple[int, ...]
    axes: tuple[Axis, ...]
    marks: tuple[Mark, ...]

    @property
    def prices(self) -> int:
        """How many of the series, which come first, are the prices."""
        return 1 if self.style == LINE else 4

    @property
    def warm_up(self) -> int:
        """How many earlier bars a chart needs: its window, and before that what its moving windows read."""
        return self.window - 1 + max(feature.lookback or 0 for feature in self.features)


def lay_out(options: ChartOptions, find: Callable[[str], Feature]) -> Layout:
    """Work out a chart's layout. `find` gives the feature that a column's name stands for."""
    height, width = (options.size, options.size) if isinstance(options.size, int) else options.size
    if options.window > width:
        raise FeaturestoreError(f"A chart {width} pixels wide cannot show {options.window} bars; give a larger size.")
    rows, palette, colours = _panel_rows(options, height), _Palette(options.grey), options.colours
    palette.add(colours.background, BACKGROUND)
    style = STYLES[options.style]
    if style == LINE:
        features, marks = [find("close")], [Mark(LINE, 0, palette.add(colours.line, WHITE))]
    else:
        features = [find(name) for name in ("open", "high", "low", "close")]
        marks = [Mark(style, 0, palette.add(colours.rise, RISE), palette.add(colours.fall, FALL))]
    axes, axis_of, next_colour = [Axis(*rows[0])], [0] * len(features), cycle(OVERLAYS)
    behind: list[Mark] = []

    for overlay in options.overlays:
        feature = find(overlay.column)
        is_band = feature.name.startswith("bb_")
        mark = Mark(LINE, len(features), palette.add(overlay.colour, BAND if is_band else next(next_colour)))
        (behind if (is_band if overlay.behind is None else overlay.behind) else marks).append(mark)
        if feature.unit != "price":  # It would squash the prices, so it gets a scale of its own.
            axes.append(Axis(*rows[0]))
        features.append(feature)
        axis_of.append(0 if feature.unit == "price" else len(axes) - 1)

    for panel, own_rows in zip(options.panels, rows[1:], strict=True):
        shown = [find(name) for name in panel.column]
        as_bars = panel.style == "bars" if panel.style else shown[0].name in ("volume", "amount")
        axes.append(_panel_axis(panel, shown, own_rows, as_bars))
        for number, (feature, default) in enumerate(zip(shown, cycle(PANEL_LINES), strict=False)):
            kind = BARS if as_bars and not number else LINE
            given = panel.colour[number] if number < len(panel.colour) else None
            marks.append(Mark(kind, len(features), palette.add(given, VOLUME if kind == BARS else default)))
            features.append(feature)
            axis_of.append(len(axes) - 1)

    # The pitch is whole, since uneven gaps would be a pattern for a network to learn.
    pitch, form = width // options.window, Format(height, width, tuple(palette.colours))
    left = (width - options.window * pitch) // 2
    return Layout(
        form, options.window, pitch, left, style, tuple(features), tuple(axis_of), tuple(axes), (*behind, *marks)
    )


def _panel_rows(options: ChartOptions, height: int) -> list[tuple[int, int]]:
    """Give the first and last pixel row of the prices and of each panel. One empty row lies between two."""
    shares = [panel.height for panel in options.panels]
    gaps = [floor(share * height + 1e-9) for share in accumulate([1 - sum(shares), *shares])][:-1]
    rows = [(above + 1, below - 1) for above, below in zip([-1, *gaps], [*gaps, height], strict=True)]
    if any(last - first + 1 < FEWEST_ROWS for first, last in rows):
        raise FeaturestoreError(
            f"Panels of heights {shares} leave one of them, or the prices, under {FEWEST_ROWS} of the {height} pixel "
            "rows; change the heights, or give a larger size."
        )
    return rows


def _panel_axis(panel: Panel, shown: list[Feature], rows: tuple[int, int], as_bars: bool) -> Axis:
    if panel.range:
        if not (panel.range[0] < panel.range[1] and isfinite(panel.range[1] - panel.range[0])):
            raise FeaturestoreError(f"A panel's range is its lowest and then its highest value; got {panel.range}.")
        if any(feature.unit != "none" for feature in shown):
            raise FeaturestoreError(
                f"The panel of {shown[0].name} is in adjusted units, which a fixed range cannot follow; leave it out."
            )
        return Axis(*rows, *panel.range, fixed=True)
    if all(PERCENT_OSCILLATOR.fullmatch(feature.name) for feature in shown):
        return Axis(*rows, 0.0, 100.0, fixed=True)
    return Axis(*rows, 0.0, 0.0) if as_bars else Axis(*rows)


class _Palette:
    def __init__(self, grey: bool) -> None:
        self.grey = grey
        self.colours: list[tuple[int, int, int]] = []

    def add(self, given: str | None, default: tuple[str, str]) -> int:
        """Give the position of a colour, which is added if it is new."""
        red, green, blue = bytes.fromhex((given or default[self.grey])[1:])
        level = round(0.299 * red + 0.587 * green + 0.114 * blue)
        colour = (level, level, level) if self.grey else (red, green, blue)
        if colour not in self.colours:
            if len(self.colours) == MOST_COLOURS:
                raise FeaturestoreError(f"A chart has at most {MOST_COLOURS} colours; let some lines share one.")
            self.colours.append(colour)
        return self.colours.index(colour)
