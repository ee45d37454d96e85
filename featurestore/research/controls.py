"""Removing from a factor what sectors, size or other factors already say."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from featurestore.errors import FeaturestoreError
from featurestore.numeric.arrays import Array
from featurestore.numeric.sections import Sections
from featurestore.research.sources import batches, read_factors
from featurestore.research.universe import Universe
from featurestore.snapshot import Snapshot

SECTOR = ("sector", "sectors")
MARKET_VALUES = ("cap", "market_cap", "market_value", "total_mv")
MOST_CONTROLS = 50


@dataclass(frozen=True)
class Controls:
    """The regressors of each cross-section: a value for each cell of every exposure, and optionally its sector."""

    sections: Sections
    exposures: Sequence[Array]
    sectors: Array | None

    def residuals(self, values: Array) -> Array:
        return self.sections.residuals(values, self.exposures, self.sectors)

    def ranked(self) -> "Controls":
        """Return the same controls, with each exposure replaced by its ranks."""
        return Controls(self.sections, [self.sections.centred_ranks(own) for own in self.exposures], self.sectors)


def as_list(given: Any) -> list[Any]:
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def read_controls(given: Any, snapshot: Snapshot, universe: Universe, dialect: str | None) -> Controls | None:
    """Compute the regressors that `given` names: "sector", "size", or factors in any form."""
    if not as_list(given):
        return None
    by_sector, items, cells = False, [], universe.cells
    for item in as_list(given):
        word = item if isinstance(item, str) else None
        by_sector |= word in SECTOR
        items += [] if word in SECTOR else [_size_formula(snapshot) if word == "size" else item]
    if by_sector and not universe.sectors:
        raise FeaturestoreError(f"{snapshot.manifest.ref} has no sectors; build it with --sectors FILE.")
    factors = read_factors(items, snapshot) if items else []
    if len(factors) > MOST_CONTROLS:
        raise FeaturestoreError(f"A factor is regressed on at most {MOST_CONTROLS} others; got {len(factors)}.")
    return Controls(
        Sections(np.repeat(np.arange(len(universe.times)), np.diff(cells.starts))),
        [values[universe.rows] for batch in batches(factors, snapshot, dialect) for values in batch],
        np.where(cells.sector < len(universe.sectors), cells.sector.astype(np.int32), -1) if by_sector else None,
    )


def _size_formula(snapshot: Snapshot) -> str:
    """Return what "size" stands for: a column of that name, or the logarithm of a market value."""
    names = {column.name for _, column in snapshot.manifest.columns("bar")}
    if "size" in names:
        return "size"
    if value := next((name for name in MARKET_VALUES if name in names), None):
        return f"log({value})"
    raise FeaturestoreError(
        f"{snapshot.manifest.ref} has no market value to measure size by; add a column called "
        f"{' or '.join(MARKET_VALUES)}, or give a formula such as log(mean(close * volume, 63))."
    )
