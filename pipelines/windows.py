"""Series for whatever is made from a window of bars, whether a build stores it or a dataset makes it on demand."""

import numpy as np

from featurestore.plugin import (
    FACTORS,
    Array,
    Feature,
    Frame,
    ages,
)


def whole_windows(values: Array, age: Array, length: int) -> Array:
    """Mark the rows whose last `length` rows lie in one listing and have only finite `values` (series, rows)."""
    missing: Array = np.logical_or.reduce(~np.isfinite(values))
    return ~missing & (np.minimum(age, ages(np.append(False, missing[:-1]))) >= length - 1)


def traded_factors(frame: Frame, feature: Feature) -> Array:
    """Give what divides a feature's adjusted values into each row's traded units."""
    return frame.bars[FACTORS[feature.unit]] if feature.unit in FACTORS else np.ones(len(frame))
