"""Testing one factor against what is the same for the whole screen."""

import datetime
from dataclasses import dataclass
from typing import Any

import numpy as np

from featurestore.errors import FeaturestoreError
from featurestore.numeric.arrays import Array, changes
from featurestore.research import figures, multiple_tests
from featurestore.research.controls import Controls, read_controls
from featurestore.research.figures import Columns, Sample
from featurestore.research.measures import IC, RANK_IC, measure
from featurestore.research.settings import Screening
from featurestore.research.sources import Factor
from featurestore.research.universe import Universe, read_universe
from featurestore.snapshot import Snapshot

MOST_SERIES_BYTES = 2_000_000_000


@dataclass(frozen=True)
class Tester:
    """All that is the same for every factor of a screen."""

    universe: Universe
    settings: Screening
    sample: Sample
    later: Sample | None
    neutral: Controls | None
    given: tuple[Controls, Controls] | None
    compared_cells: Array

    def test(self, by_row: Array) -> dict[str, Columns]:
        """Return one factor's part of each of the result's tables."""
        universe, sample, cost = self.universe, self.sample, self.settings.cost
        values = by_row.take(universe.rows)
        values = self.neutral.residuals(values) if self.neutral else values
        found = measure(values, universe, self.settings.quantiles)
        summary = figures.summary(found, universe, sample, cost)
        summary["look_ahead"] = np.full(len(universe.horizons), figures.reads_the_future(found))
        over_time = figures.series(found)
        tables = {
            "summary": summary,
            "series": {name: over_time[name] for name in figures.SERIES},
            "quantiles": figures.quantiles(found, sample),
            "decay": figures.decay(found, sample),
            "by_year": figures.by_year(found, sample, np.flatnonzero(changes(universe.dates.astype("M8[Y]")))),
            "by_sector": figures.by_sector(found, sample),
            "compared": {"ranks": found.ranks[self.compared_cells]},
        }
        if self.later:
            tables["holdout"] = figures.summary(found, universe, self.later, cost, summary["direction"])
        if self.given:
            self._add_gain(values, self.given, tables)
        return tables

    def _add_gain(self, values: Array, given: tuple[Controls, Controls], tables: dict[str, Columns]) -> None:
        """Add the IC of what the given factors leave of the values, and the rank IC of what they leave of the ranks."""
        plain, ranked = given
        residuals = {IC: plain.residuals(values), RANK_IC: ranked.residuals(ranked.sections.centred_ranks(values))}
        for kind, left in residuals.items():
            found = measure(left, self.universe, self.settings.quantiles)
            # A factor that the others explain in full has no residual to correlate, and adds nothing.
            explained = (found.sizes > 0).sum(axis=0) == 1
            gain = np.where(
                explained & self.universe.cells.known[: len(found.lags)], 0, found.ic[kind, : len(found.lags)]
            )
            for table, sample in (("summary", self.sample), ("holdout", self.later)):
                if sample:
                    average, _, t, _ = figures.tested(gain, sample.horizons, found.lags)
                    tables[table] |= {f"added_{figures.NAMES[kind]}": average, f"added_{figures.NAMES[kind]}_t": t}


def prepare(
    version: Snapshot, found: list[Factor], settings: Screening, neutralize: Any, given: Any, dialect: str | None
) -> Tester:
    """Lay out the universe, divide it at the holdout, and compute the controls."""
    universe = read_universe(version.index, _rows(version, found, settings), settings.horizons)
    if len(found) * len(universe.times) * len(settings.horizons) * len(figures.SERIES) * 4 > MOST_SERIES_BYTES:
        raise FeaturestoreError(
            f"The series of {len(found):,} factors at {len(universe.times):,} times would take over 2 GB; "
            "test fewer factors, horizons or dates at once."
        )
    split = _holdout_step(universe, settings.holdout) if settings.holdout else np.inf
    sample, later = Sample.between(universe, 0, split), Sample.between(universe, split, np.inf)
    ended = (sample.horizons & universe.cells.known[: len(settings.horizons)]).any(axis=1)
    if not ended.all():
        raise FeaturestoreError(
            f"No return over {settings.horizons[ended.argmin()]} bars ends within the dates to rank on; "
            "give more dates, or shorter horizons."
        )
    neutral, known = (read_controls(own, version, universe, dialect) for own in (neutralize, given))
    cells = multiple_tests.sampled(np.flatnonzero(np.repeat(sample.times, np.diff(universe.cells.starts))))
    both = (known, known.ranked()) if known else None
    return Tester(universe, settings, sample, later if settings.holdout else None, neutral, both, cells)


def _holdout_step(universe: Universe, holdout: datetime.date) -> int:
    """Return the calendar's first step on or after the holdout's date."""
    if not universe.dates[0] < np.datetime64(holdout) <= universe.dates[-1]:
        raise FeaturestoreError(
            f"The holdout must leave dates on both sides; got {holdout}, and the dates run from "
            f"{universe.dates[0]} to {universe.dates[-1]}."
        )
    return int(universe.calendar_dates.searchsorted(np.datetime64(holdout)))


def _rows(version: Snapshot, found: list[Factor], settings: Screening) -> Array:
    """Return the rows of the wanted dates. If all the factors are tables, those are the tables' times and calendar."""
    index = version.index
    wanted = np.ones(len(index), bool)
    if all(factor.rows is not None for factor in found):
        scored = np.concatenate(list({id(factor.rows): factor.rows for factor in found}.values()))
        calendar = index.calendar_number[index.symbol]
        wanted = np.isin(index.moment, index.moment[scored]) & np.isin(calendar, calendar[scored])
    if settings.start:
        wanted &= index.date >= np.datetime64(settings.start)
    if settings.end:
        wanted &= index.date <= np.datetime64(settings.end)
    return np.flatnonzero(wanted)
