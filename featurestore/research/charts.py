"""The geometry of the tear sheet's small charts. The template draws them as SVG, so a thousand factors take seconds."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from featurestore.numeric.arrays import Array

LEFT, RIGHT, TOP, BOTTOM = 46, 352, 8, 140
MOST_POINTS, MOST_LABELS = 80, 8


@dataclass(frozen=True)
class Chart:
    """Everything is in the SVG's own units. `paths` has one path for each series, and `divider` marks the holdout."""

    title: str
    kind: str
    paths: list[str]
    y_ticks: list[tuple[int, str]]
    x_ticks: list[tuple[int, str]]
    zero: int
    slanted: bool = False
    divider: list[int] = field(default_factory=list)


def bars(title: str, labels: Sequence[object], values: Array) -> Chart:
    """Draw a group of bars for each label, from `values` of [series, labels]."""
    y, zero, y_ticks = _vertical(values)
    step = (RIGHT - LEFT) / len(labels)
    width, starts = 0.8 * step / len(values), LEFT + step * (np.arange(len(labels)) + 0.1)
    paths = [
        "".join(
            f"M{x + number * width:.1f} {zero}V{top:.0f}h{width:.1f}V{zero}z"
            for x, top in zip(starts.tolist(), line.tolist(), strict=True)
            if top == top
        )
        for number, line in enumerate(y)
    ]
    slanted = max(len(str(label)) for label in labels) > 4
    every = -(-len(labels) // (3 * MOST_LABELS if slanted else MOST_LABELS))
    x_ticks = [(round(x + 0.4 * step), str(label)[:16]) for x, label in zip(starts, labels, strict=True)][::every]
    return Chart(title, "bars", paths, y_ticks, x_ticks, zero, slanted)


def lines(title: str, times: pd.DatetimeIndex, values: Array, divider: pd.Timestamp | None) -> Chart:
    """Draw a line through the times for each series, from `values` of [series, times]."""
    shown = np.unique(np.linspace(0, len(times) - 1, MOST_POINTS).astype(int))
    y, zero, y_ticks = _vertical(values[:, shown])

    def x(positions: Array) -> list[int]:
        return np.rint(LEFT + positions / max(len(times) - 1, 1) * (RIGHT - LEFT)).astype(int).tolist()

    paths = ["M" + " ".join(f"{a} {b:.0f}" for a, b in zip(x(shown), line.tolist(), strict=True)) for line in y]
    named = np.unique(np.linspace(0.08, 0.92, 4) * (len(times) - 1)).astype(int)
    pattern = "%Y-%m" if times[-1] - times[0] > pd.Timedelta(days=365) else "%Y-%m-%d"
    x_ticks = list(zip(x(named), times[named].strftime(pattern), strict=True))
    return Chart(
        title, "lines", paths, y_ticks, x_ticks, zero, divider=x(times.searchsorted([divider])) if divider else []
    )


def _vertical(values: Array) -> tuple[Array, int, list[tuple[int, str]]]:
    """Return the values' heights, the height of zero, and a few ticks at round values."""
    low, high = np.nanmin(values, initial=0), np.nanmax(values, initial=0)
    span = max(high - low, 1e-9)
    power = 10 ** np.floor(np.log10(span / 4))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= span / 4)

    def height(value: Array) -> Array:
        return BOTTOM - (value - low) / span * (BOTTOM - TOP)

    ticks = np.arange(np.ceil(low / step), np.floor(high / step) + 1) * step + 0.0
    return height(values), round(float(height(np.array(0)))), [(round(float(height(t))), f"{t:.4g}") for t in ticks]
