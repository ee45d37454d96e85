"""One pass over one factor, which gives every figure of every cross-section."""

from typing import NamedTuple

import numpy as np

from featurestore.evaluation.schedule import usual_gap
from featurestore.numeric.arrays import Array
from featurestore.numeric.kernels import kernel
from featurestore.research.ranks import (
    FEWEST,
    assign_quantiles,
    centre,
    centred_ranks,
    pearson,
    sorted_slots,
    spearman,
)
from featurestore.research.universe import DECAY_LAGS, Cells, Universe

IC, RANK_IC = 0, 1


class Measures(NamedTuple):
    """A factor's figures at each time, which is the last axis. A figure that is undefined is NaN.

    An "entry" is 0 for returns from the close, and 1 for those from the next open. `lags` is each horizon counted in
    the factor's own scoring times, and `ranks` has each cell's rank from -0.5 to 0.5.
    """

    lags: Array  # [horizons]
    ic: Array  # [IC and RANK_IC, entries x horizons, times]
    sector_ic: Array  # [IC and RANK_IC, horizons, sectors, times]
    decay: Array  # [DECAY_LAGS, times]
    sizes: Array  # [quantiles, times]
    returns: Array  # [entries x horizons, quantiles, times]
    turnover: Array  # [horizons, quantiles, times]
    autocorrelation: Array  # [horizons, times]
    ranks: Array  # [cells]


def measure(values: Array, universe: Universe, quantiles: int) -> Measures:
    """Measure a factor that has a value, or NaN, for each cell."""
    cells, horizons, times = universe.cells, len(universe.horizons), len(universe.times)
    counts = np.add.reduceat(np.isfinite(values), cells.starts[:-1], dtype=np.int32)
    gap = usual_gap(universe.steps[counts >= FEWEST], 1)
    lags = np.array([min(max(round(horizon / gap), 1), times) for horizon in universe.horizons])
    shapes = [(2, 2 * horizons), (2, horizons, len(universe.sectors)), (len(DECAY_LAGS),), (quantiles,)]
    shapes += [(2 * horizons, quantiles), (horizons, quantiles), (horizons,)]
    figures = [np.full((*shape, times), np.nan) for shape in shapes]
    found = Measures._make([lags, *figures, np.full(len(values), np.nan, np.float32)])
    # The last few cross-sections, by listing. A quantile of -1 marks a listing that had no value.
    shape = lags.max() + 1, int(cells.listing.max()) + 1
    past = np.zeros(shape, np.int32), np.full(shape, -1, np.int32)
    _measure(values.astype(float, copy=False), sorted_slots(values, cells.starts), counts, cells, *past, found)
    return found


@kernel
def _measure(
    values: Array, order: Array, counts: Array, cells: Cells, past_ranks: Array, past_quantiles: Array, found: Measures
) -> None:
    depth, scored = len(past_ranks), 0
    for time in range(len(counts)):
        if counts[time] < FEWEST:
            continue
        own = slice(cells.starts[time], cells.starts[time + 1])
        marked = order[own][: counts[time]]
        slots = np.empty(len(marked), np.uint32)
        present, ranks = np.zeros(len(values[own]), np.uint8), np.zeros(len(values[own]), np.int32)
        for place in range(len(marked)):
            slots[place] = max(marked[place], ~marked[place])
            present[slots[place]] = 1
        squares = centred_ranks(values[own], slots, ranks)
        _correlations(values[own], ranks, present, squares, cells, time, found)
        _sector_correlations(values[own], slots, present, cells, time, found)
        quantile = np.full(len(ranks), -1, np.int32)
        assign_quantiles(ranks, slots, len(found.sizes), quantile)
        _quantile_returns(quantile, cells, time, found)
        for horizon, lag in enumerate(found.lags):
            if scored >= lag:
                line = (scored - lag) % depth
                _persistence(ranks, quantile, past_ranks[line], past_quantiles[line], cells, time, horizon, found)
        line, scored, scale = scored % depth, scored + 1, 0.5 / len(slots)
        past_quantiles[line] = -1
        for slot, listing in enumerate(cells.listing[own]):
            past_ranks[line, listing], past_quantiles[line, listing] = ranks[slot], quantile[slot]
            found.ranks[own.start + slot] = ranks[slot] * scale if present[slot] else np.nan


@kernel
def _correlations(
    values: Array, ranks: Array, present: Array, squares: float, cells: Cells, time: int, found: Measures
) -> None:
    own, centred = slice(cells.starts[time], cells.starts[time + 1]), np.empty(len(values))
    spread = centre(values, present, centred)
    for series in range(len(cells.returns)):
        if cells.known[series, time]:
            found.ic[IC, series, time] = pearson(centred, present, spread, cells.returns[series][own])
            found.ic[RANK_IC, series, time] = spearman(ranks, present, squares, cells.order[series][own])
    for lag in range(len(cells.decay_order)):
        if cells.known[len(cells.returns) + lag, time]:
            found.decay[lag, time] = spearman(ranks, present, squares, cells.decay_order[lag][own])


@kernel
def _sector_correlations(values: Array, slots: Array, present: Array, cells: Cells, time: int, found: Measures) -> None:
    first, starts = cells.starts[time], cells.sector_starts[time]
    by_sector, ends = np.empty(len(values), np.uint32), np.empty(len(starts), np.int64)
    for sector in range(len(starts)):
        ends[sector] = starts[sector] - first
    for slot in slots:  # Dealing the sorted slots out to their sectors keeps each sector sorted.
        sector = cells.sector[first + slot]
        by_sector[ends[sector]] = slot
        ends[sector] += 1
    ranks, centred = np.zeros(len(values), np.int32), np.empty(len(values))
    for sector in range(found.sector_ic.shape[2]):
        own, part = slice(starts[sector], starts[sector + 1]), slice(starts[sector] - first, starts[sector + 1] - first)
        if ends[sector] - part.start < FEWEST:
            continue
        squares = centred_ranks(values, by_sector[part.start : ends[sector]], ranks)
        spread = centre(values[part], present[part], centred[part])
        for horizon in range(len(found.lags)):
            if cells.known[horizon, time]:
                returns, order = cells.returns[horizon][own], cells.sector_order[horizon][own]
                found.sector_ic[IC, horizon, sector, time] = pearson(centred[part], present[part], spread, returns)
                found.sector_ic[RANK_IC, horizon, sector, time] = spearman(ranks[part], present[part], squares, order)


@kernel
def _quantile_returns(quantile: Array, cells: Cells, time: int, found: Measures) -> None:
    returns = cells.returns[:, cells.starts[time] :]
    sizes, totals = np.zeros(len(found.sizes) + 1, np.int64), np.zeros((len(found.sizes) + 1, len(returns)))
    for slot in range(len(quantile)):
        line = np.uint32(quantile[slot] + 1)
        sizes[line] += 1
        for series in range(len(returns)):
            totals[line, series] += returns[series, slot]
    for number in range(len(found.sizes)):
        found.sizes[number, time] = sizes[number + 1]
        for series in range(len(cells.returns)):
            mean = totals[number + 1, series] / sizes[number + 1]
            found.returns[series, number, time] = mean if cells.known[series, time] else np.nan


@kernel
def _persistence(
    ranks: Array,
    quantile: Array,
    past_ranks: Array,
    past_quantile: Array,
    cells: Cells,
    time: int,
    horizon: int,
    found: Measures,
) -> None:
    """Find the share of each quantile that is new, and the correlation of the ranks with the earlier ones."""
    new = np.zeros(len(found.sizes) + 1, np.int64)
    count = x = y = xx = yy = xy = 0
    for slot, listing in enumerate(cells.listing[cells.starts[time] : cells.starts[time + 1]]):
        new[np.uint32(quantile[slot] + 1)] += past_quantile[listing] != quantile[slot]
        if quantile[slot] >= 0 and past_quantile[listing] >= 0:
            now, then = ranks[slot], past_ranks[listing]
            count, x, y, xx, yy, xy = count + 1, x + now, y + then, xx + now * now, yy + then * then, xy + now * then
    for number in range(len(found.sizes)):
        found.turnover[horizon, number, time] = new[number + 1] / found.sizes[number, time]
    if count >= FEWEST:
        spread = (xx - x * (x / count)) * (yy - y * (y / count))
        found.autocorrelation[horizon, time] = (xy - x * (y / count)) / np.sqrt(spread) if spread > 0 else np.nan
