"""A bar's market state in a few words. Equal states share one prompt, and so one reply."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from featurestore.plugin import Array, Family, Feature, Frame

TIE = 1e-9  # On a flat stretch, rounding alone separates a price from its average.


@dataclass(frozen=True)
class State:
    """`tests` gives a condition for each label but the last; the first that holds decides."""

    definition: str
    inputs: tuple[str, ...]
    labels: tuple[str, ...]
    tests: Callable[..., list[Array]]


def _near_extremes(close: Array, high: Array, low: Array) -> list[Array]:
    place = (close - low) / (high - low)
    return [place >= 0.8, place <= 0.2]


STATES = {
    "trend": State(
        "The close against its 20-bar average, and that against the 50-bar one",
        ("close_sma_ratio_20", "sma_20", "sma_50"),
        ("uptrend", "pullback", "rebound", "downtrend", "sideways"),
        lambda gap, short, long: [
            (side * gap > TIE) & (slope * (short / long - 1) > TIE)
            for side, slope in ((1, 1), (-1, 1), (1, -1), (-1, -1))
        ],
    ),
    "momentum": State(
        "The signs of the MACD line and its histogram",
        ("macd_ratio", "macd_hist_ratio"),
        ("positive and building", "positive but fading", "negative but recovering", "negative and worsening", "flat"),
        lambda line, change: [(a * line > TIE) & (b * change > TIE) for a, b in ((1, 1), (1, -1), (-1, 1), (-1, -1))],
    ),
    "rsi_zone": State(
        "rsi_14, cut at 30, 45, 55 and 70",
        ("rsi_14",),
        ("overbought", "firm", "neutral", "soft", "oversold"),
        lambda rsi: [rsi >= 70, rsi >= 55, rsi > 45, rsi > 30],
    ),
    "volatility": State(
        "The mean true range of 10 bars over that of 48, cut at 0.8 and 1.25",
        ("atr_ratio_10", "atr_ratio_48"),
        ("expanding", "contracting", "steady"),
        lambda short, long: [short > 1.25 * long + TIE, short < 0.8 * long - TIE],
    ),
    "band": State(
        "The close against its 20-bar Bollinger bands",
        ("bb_upper_ratio_20", "bb_lower_ratio_20"),
        ("above", "below", "inside"),
        lambda upper, lower: [upper < -TIE, lower > TIE],
    ),
    "level": State(
        "Whether the close is in the top or bottom fifth of the 20-bar range",
        ("close", "highest_20", "lowest_20"),
        ("near resistance", "near support", "mid-range"),
        _near_extremes,
    ),
}


def find(name: str) -> Feature | None:
    if (state := STATES.get(name.removeprefix("state_"))) is None or not name.startswith("state_"):
        return None

    def compute(frame: Frame) -> Array:
        series = [frame[source] for source in state.inputs]
        code = np.select(state.tests(*series), range(len(state.labels) - 1), len(state.labels) - 1)
        return np.where(np.isnan(sum(series)), np.nan, code)

    return Feature(name, f"{state.definition}: an index into {', '.join(state.labels)}", compute, state.inputs, tail=0)


STATE_FAMILY = Family(find, lambda: [f"state_{name}" for name in STATES])
