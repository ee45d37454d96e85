"""Features for inputs that store nothing. No table imports this module, so that its imports stay out of task keys."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np

from featurestore.plugin import (
    WORKERS,
    Array,
    BarIndex,
    Column,
    Feature,
    FeaturestoreError,
    Frame,
    Preview,
    unknown,
)

CHUNK_ROWS = 200_000


class OnDemand:
    """Computes features on a stored version exactly as a build would, for an input that stores nothing.

    Attributes
    ----------
    preview : Preview
        The version's tables. `preview.context.feature(name)` finds a feature.
    """

    def __init__(self, index: BarIndex) -> None:
        self.index, self.preview = index, Preview(index.store, index.manifest)

    def series(self, features: Sequence[Feature], compute: Callable[[Frame], Sequence[Array]]) -> Array:
        """Run `compute`, which reads `features`, on all bars. Gives float64 of shape (series, rows)."""
        index, bars = self.index, self.preview.bars(self.index)
        for feature in features:
            for symbol in sorted(feature.requires.symbols - set(index.symbols)):
                raise unknown("symbol", symbol, index.symbols, index.manifest.ref)
        cuts = np.array([0, len(index)])
        if all(feature.scope == "symbol" for feature in features):
            cuts = np.union1d(index.starts[index.starts.searchsorted(np.arange(0, len(index), CHUNK_ROWS))], cuts)
        first = compute(self.preview.frame(index, bars, slice(0, cuts[1])))
        out = np.empty((len(first), len(index)))
        out[:, : cuts[1]] = first

        def fill(start: int, stop: int) -> None:
            out[:, start:stop] = compute(self.preview.frame(index, bars, slice(start, stop)))

        with ThreadPoolExecutor(WORKERS) as pool:
            list(pool.map(fill, cuts[1:-1], cuts[2:]))
        return out

    def stored_columns(self, features: Sequence[Feature]) -> list[tuple[str, Column]]:
        """Find the stored columns among some features, so that a trained model notices if one is redefined."""
        found = []
        for feature in features:
            with suppress(FeaturestoreError):  # A feature such as sma_50 need not be stored.
                if feature.table or not feature.inputs:
                    found.append(self.index.manifest.find(f"{feature.table or 'bars'}.{feature.name}", "number"))
        return found
