"""When a backtest decides, and which scores it decides on."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from featurestore.datasets.index import BarIndex
from featurestore.evaluation.quotes import Layout
from featurestore.evaluation.scores import Scores
from featurestore.evaluation.settings import Rebalance
from featurestore.numeric.arrays import Array

NEARBY_STEPS = 41


class Signals(NamedTuple):
    """`scores` is [scoring times, listings], with NaN for no score.

    For each time of the backtest, `latest` is the newest line of `scores`, and `rebalances` says whether the
    strategy decides at that close.
    """

    scores: Array
    latest: Array
    rebalances: Array


def usual_gap(times: Array, otherwise: int) -> int:
    """Return the median number of bars between sorted times, or `otherwise` if there is only one time."""
    return int(np.ceil(np.median(np.diff(times)))) if len(times) > 1 else otherwise


def scoring_steps(scores: Scores, index: BarIndex) -> Array:
    """Return the steps at which the universe was scored.

    Taking each symbol's last row of a month leaves a few stray scores in mid-month, on the last bars of symbols
    that were then halted or delisted. They do not rank the universe, so their steps are passed over.
    """
    following = np.minimum(scores.row + 1, len(index) - 1)
    goes_on = (index.step[following] == scores.step + 1) & (index.age[following] > 0)
    goes_on |= scores.step >= index.known_until[scores.row]
    counts, going_on = np.bincount(scores.step), np.bincount(scores.step, goes_on)
    steps = np.flatnonzero(counts)
    # Such a step has under half the scores of a nearby one, and none of its symbols trades on the next bar.
    nearby = pd.Series(counts[steps]).rolling(NEARBY_STEPS, min_periods=1, center=True).max().to_numpy()
    stray = (going_on[steps] == 0) & (2 * counts[steps] < nearby)
    return steps[~stray]


def read_signals(scores: Scores, steps: Array, layout: Layout, rebalance: Rebalance) -> Signals:
    """Lay out the scores of `steps`. Periodic rebalances are at the first score, and at each period's last close."""
    scoring = np.zeros(len(layout.times), bool)
    scoring[steps - layout.first_step] = True
    latest, time = np.cumsum(scoring) - 1, scores.step - layout.first_step
    used = (time >= 0) & (time < len(layout.times)) & scoring.take(time, mode="clip")
    panel = np.full((len(steps), len(layout.first_rows)), np.nan)
    panel[latest[time[used]], layout.column(scores.row[used])] = scores.value[used]
    if rebalance == "scores":
        return Signals(panel, latest, scoring)
    dates = np.append(layout.dates, layout.next_date)
    days = dates.astype(np.int64)
    # Day 0 is a Thursday, and a week runs from Monday to Sunday.
    period = {"daily": days, "weekly": (days + 3) // 7, "monthly": dates.astype("M8[M]")}[rebalance]
    rebalances = period[1:] != period[:-1]
    rebalances[0] = True
    return Signals(panel, latest, rebalances)
