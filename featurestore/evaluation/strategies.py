"""Three strategies, each turning scores [times, listings] into orders. None reads a price after its signal."""

import numpy as np
import pandas as pd

from featurestore.evaluation.ledger import Orders, Prices
from featurestore.numeric.arrays import Array


def thresholds(scores: Array, threshold: float) -> Orders:
    """A sleeve for each listing, long from a score above the threshold until one below its negative."""
    wanted = (
        pd.DataFrame(np.where(scores > threshold, 1.0, np.where(scores < -threshold, 0.0, np.nan)))
        .ffill()
        .fillna(0)
        .to_numpy()
    )
    listing, time = np.nonzero(np.diff(wanted, axis=0, prepend=0).T)
    return Orders(scores.shape[1], listing, time, np.where(wanted[time, listing] > 0, listing, -1), np.ones(len(time)))


def top_k(scores: Array, prices: Prices, k: int, stop: float, take: float) -> Orders:
    """k sleeves of one listing each.

    It leaves on a close `stop` below its peak or `take` above its entry; the best other enters.
    """
    held, entry, peak = np.full(k, -1), np.full(k, np.nan), np.full(k, np.nan)
    orders = []
    for time, row in enumerate(scores):
        entering = (held >= 0) & np.isnan(entry)
        entry[entering] = peak[entering] = prices.fill[time - 1 + prices.delay, held[entering]]
        close = prices.mark[time, held]
        peak = np.maximum(peak, close)
        over = (
            np.isnan(entry) | (close <= peak * (1 - stop)) | (close >= entry * (1 + take)) | (prices.last[held] < time)
        )
        if not (vacant := np.flatnonzero(over)).size:
            continue
        candidates = np.setdiff1d(np.flatnonzero(~np.isnan(row)), held)
        best = candidates[np.argsort(-row[candidates], kind="stable")]
        for place, sleeve in enumerate(vacant):
            listing = best[place] if place < len(best) else -1
            orders += [(sleeve, time, listing)] if listing != held[sleeve] else []
            held[sleeve], entry[sleeve] = listing, np.nan
    sleeves, times, listings = np.array(sorted(orders), np.int64).reshape(-1, 3).T.copy()
    return Orders(k, sleeves, times, listings, np.ones(len(times)))


def deciles(scores: Array, hold: int, groups: int) -> Orders:
    """A tranche opens at each time and is held for `hold`: half long the top group, half short the bottom one."""
    count = (~np.isnan(scores)).sum(axis=1)
    ordered, times = np.sort(scores, axis=1), np.arange(len(scores))
    size = np.maximum(count // groups, 1)
    # Ties at a group's edge all belong to it; where the two edges meet, the scores say nothing.
    bottom, top = ordered[times, size - 1][:, None], ordered[times, np.maximum(count - size, 0)][:, None]
    long, short = (scores >= top) & (top > bottom), (scores <= bottom) & (top > bottom)
    weights = 0.5 * (
        long / np.maximum(long.sum(axis=1, keepdims=True), 1) - short / np.maximum(short.sum(axis=1, keepdims=True), 1)
    )
    time, listing = np.nonzero(np.column_stack([np.ones(len(scores)), weights]))
    order = np.argsort(time % hold, kind="stable")
    time, listing = time[order], listing[order] - 1
    return Orders(hold, time % hold, time, listing, weights[time, listing])
