"""Averaging a factor's figures over the times of a sample."""

from dataclasses import dataclass

import numpy as np

from featurestore.evaluation.statistics import overlapping_t, ratio
from featurestore.numeric.arrays import Array
from featurestore.research.measures import IC, RANK_IC, Measures
from featurestore.research.universe import DECAY_LAGS, Universe

NAMES = {IC: "ic", RANK_IC: "rank_ic"}
SERIES = ("ic", "ic_next_open", "rank_ic", "rank_ic_next_open", "spread", "turnover")
# Honest predictions of returns have a rank IC far below this. Beyond it, and beyond luck, a factor knows the future.
IMPLAUSIBLE_IC, BEYOND_LUCK = 0.3, 5
Columns = dict[str, Array]


@dataclass(frozen=True)
class Sample:
    """Which times count: `horizons` is [horizons, times], `decay` is [DECAY_LAGS, times] and `times` is [times]."""

    times: Array
    horizons: Array
    decay: Array

    @classmethod
    def between(cls, universe: Universe, first_step: float, stop_step: float) -> "Sample":
        """Take the times from `first_step`, leaving out those whose return reaches `stop_step`."""
        times = (universe.steps >= first_step) & (universe.steps < stop_step)
        horizons, lags = (np.array(bars)[:, None] for bars in (universe.horizons, DECAY_LAGS))
        return cls(times, times & (universe.steps + horizons < stop_step), times & (universe.steps + lags < stop_step))


@np.errstate(invalid="ignore")
def mean(values: Array, where: Array) -> Array:
    """Average over the last axis where it is wanted and not NaN; give NaN if that is nowhere."""
    counted = where & ~np.isnan(values)
    return np.where(counted, values, 0).sum(axis=-1) / counted.sum(axis=-1)


def series(found: Measures) -> Columns:
    """Return [horizons, times] series. The spread is the highest quantile that is not empty, less the lowest."""
    horizons, times, filled = len(found.lags), np.arange(found.sizes.shape[1]), found.sizes > 0
    bottom, top = filled.argmax(axis=0), len(filled) - 1 - filled[::-1].argmax(axis=0)
    spread = np.where(top > bottom, found.returns[:, top, times] - found.returns[:, bottom, times], np.nan)
    result = {"turnover": (found.turnover[:, top, times] + found.turnover[:, bottom, times]) / 2}
    for name, values in {"ic": found.ic[IC], "rank_ic": found.ic[RANK_IC], "spread": spread}.items():
        result |= {name: values[:horizons], f"{name}_next_open": values[horizons:]}
    return result


def tested(values: Array, where: Array, lags: Array) -> Array:
    """Return the mean, ratio to the deviation, t and p of each line of `values`, as an array of [4, lines]."""
    found = np.full((4, len(values)), np.nan)
    for line, (own, wanted, lag) in enumerate(zip(values, where, lags, strict=True)):
        if len(kept := own[wanted & ~np.isnan(own)]):
            found[0, line] = kept.mean()
        if len(kept) > 1:
            found[1:, line] = ratio(kept.mean(), kept.std(ddof=1)), *overlapping_t(kept, int(lag))
    return found


def summary(
    found: Measures, universe: Universe, sample: Sample, cost: float, direction: Array | None = None
) -> Columns:
    """Return the summary's columns, with a value for each horizon. The direction is the rank IC's, unless given."""
    over_time, result = series(found), Columns()
    for name in ("rank_ic", "rank_ic_next_open", "ic", "ic_next_open"):
        average, information, t, p = tested(over_time[name], sample.horizons, found.lags)
        result |= {name: average, f"{name}_t": t}
        result |= {f"{name}ir": information} if name in NAMES.values() else {}
        result |= {"p_value": p} if name == "rank_ic" else {}
    result["direction"] = np.where(result["rank_ic"] < 0, -1, 1) if direction is None else direction
    result |= {name: mean(over_time[name], sample.horizons) for name in ("spread", "spread_next_open")}
    result["turnover"] = mean(over_time["turnover"], sample.times)
    # Each of the two legs sells the names that left it, and buys those that came.
    result["net_spread"] = result["direction"] * result["spread_next_open"] - 4 * cost * result["turnover"]
    periods = universe.bars_per_year / np.array(universe.horizons)
    result |= {f"annual_{name}": result[name] * periods for name in ("spread", "net_spread")}
    result["autocorrelation"] = mean(found.autocorrelation, sample.times)
    members = np.diff(universe.cells.starts)[sample.times].sum()
    result["coverage"] = np.full(len(periods), np.nansum(found.sizes[:, sample.times]) / members)
    result["times"] = (sample.horizons & ~np.isnan(over_time["rank_ic"])).sum(axis=1)
    result["overlap"] = found.lags
    return result


def decay(found: Measures, sample: Sample) -> Columns:
    average, _, t, _ = tested(found.decay, sample.decay, np.ones(len(DECAY_LAGS)))
    return {"rank_ic": average, "rank_ic_t": t}


def reads_the_future(found: Measures) -> bool:
    """Return whether the factor agrees with any later return better than an honest one can."""
    values = np.concatenate([found.ic[RANK_IC], found.decay])
    lags = np.concatenate([found.lags, found.lags, np.ones(len(DECAY_LAGS))])
    suspect = np.abs(mean(values, np.array(True))) > IMPLAUSIBLE_IC
    _, _, t, _ = tested(values[suspect], ~np.isnan(values[suspect]), lags[suspect])
    # A perfect copy of the future has the same IC at every time, and so has no t.
    constant = np.array([np.nanstd(line) < 1e-9 and (~np.isnan(line)).sum() > 5 for line in values[suspect]], bool)
    return bool(((np.abs(t) > BEYOND_LUCK) | constant).any())


@np.errstate(invalid="ignore")
def quantiles(found: Measures, sample: Sample) -> Columns:
    """Return [horizons, quantiles] columns. The excess is over the mean return of the symbols that have a value."""
    horizons, where = len(found.lags), sample.horizons[:, None]
    returns = found.returns[:horizons]
    market = np.nansum(returns * found.sizes, axis=1, keepdims=True) / found.sizes.sum(axis=0)
    return {
        "return": mean(returns, where),
        "excess_return": mean(returns - market, where),
        "return_next_open": mean(found.returns[horizons:], where),
        "turnover": mean(found.turnover, sample.times),
        "symbols": np.tile(mean(found.sizes, sample.times), (horizons, 1)),
    }


@np.errstate(invalid="ignore")
def by_year(found: Measures, sample: Sample, year_starts: Array) -> Columns:
    """Return [horizons, years] columns. `year_starts` has the first time of each year."""
    result = {}
    for name, values in series(found).items():
        if "ic" in name.split("_"):
            counted = sample.horizons & ~np.isnan(values)
            total, count = (
                np.add.reduceat(a, year_starts, axis=1, dtype=float) for a in (np.where(counted, values, 0), counted)
            )
            result[name] = total / count
    return result


def by_sector(found: Measures, sample: Sample) -> Columns:
    """Return [horizons, sectors] columns."""
    return {name: mean(found.sector_ic[kind], sample.horizons[:, None]) for kind, name in NAMES.items()}
